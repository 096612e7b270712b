"""How often 95% intervals cover a logit's odds ratio and average effect, with fixed effects.

python benchmarks/absorbed_coverage.py [SAMPLES]
"""

import itertools
import sys

import numpy as np
import polars as pl

import slopewise as sw

PEOPLE, SLOPE = 300, 0.7


def draw(rng, people, periods, of_periods):
    person, period = np.divmod(np.arange(people * periods), periods)
    own = rng.normal(0, 0.7, people)[person]
    x = rng.normal(size=len(own)) + own / 2
    p = 1 / (1 + np.exp(-(SLOPE * x + own + of_periods[period])))
    data = pl.DataFrame({"y": (rng.random(len(p)) < p) * 1, "x": x, "person": person, "period": period})
    return data, SLOPE * np.mean(p * (1 - p))


def covers(result, truth):
    return result["conf_low"][0] <= truth <= result["conf_high"][0]


def main(samples):
    print("periods  ways  odds ratio: plain, clustered   average effect: plain, clustered")
    for periods, ways in itertools.product((4, 8, 20), (1, 2)):
        rng = np.random.default_rng(periods + ways)
        of_periods = np.linspace(-0.4, 0.4, periods) * (ways - 1)
        population, hits = draw(rng, 100_000, periods, of_periods)[1], []
        for _ in range(samples):
            data, in_sample = draw(rng, PEOPLE, periods, of_periods)
            model = sw.fit(f"y ~ x | {' + '.join(['person', 'period'][:ways])}", data)
            ratios = [covers(sw.odds_ratios(model, vcov=vcov), np.exp(SLOPE)) for vcov in (None, "~person")]
            # The model's own errors hold the rows fixed. Clustered ones count their sampling.
            effects = [
                covers(sw.avg_slopes(model), in_sample),
                covers(sw.avg_slopes(model, vcov="~person"), population),
            ]
            hits.append(ratios + effects)
        print(f"{periods:7} {ways:5}", *(f"{share:14.1%}" for share in np.mean(hits, axis=0)), flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1000)
