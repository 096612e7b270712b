"""How often 95% intervals cover, with fixed effects: a binary model's coefficient and average effect, or alpha.

python benchmarks/absorbed_coverage.py [SAMPLES] [logit|probit|cloglog|negbin] [PERIODS...]
"""

import itertools
import sys

import numpy as np
import polars as pl
from scipy import stats

import slopewise as sw

PEOPLE, SLOPE, ALPHA = 300, 0.7, 0.5
# The distribution of each link's latent error; and a scale and a shift that give all about the same probabilities.
LINKS = {"logit": (stats.logistic, 1, 0), "probit": (stats.norm, 0.6, 0), "cloglog": (stats.gumbel_l, 0.7, -0.4)}


def draw(rng, family, people, periods, of_periods):
    person, period = np.divmod(np.arange(people * periods), periods)
    own = rng.normal(0, 0.7, people)[person]
    x = rng.normal(size=len(own)) + own / 2
    index, data = SLOPE * x + own + of_periods[period], pl.DataFrame({"x": x, "person": person, "period": period})
    if family == "negbin":
        return data.with_columns(y=rng.poisson(np.exp(1 + index) * rng.gamma(1 / ALPHA, ALPHA, len(x)))), None
    error, scale, shift = LINKS[family]
    data = data.with_columns(y=(rng.random(len(x)) < error.cdf(scale * index + shift)) * 1)
    return data, scale * SLOPE * np.mean(error.pdf(scale * index + shift))


def covers(result, truth):
    return result["conf_low"][-1] <= truth <= result["conf_high"][-1]


def hits_of(model, family, in_sample, population):
    if family == "negbin":
        return [covers(sw.avg_slopes(model, type="link"), SLOPE), covers(model.coefficients(), ALPHA)]
    slope = LINKS[family][1] * SLOPE
    found = [covers(sw.avg_slopes(model, type="link", vcov=vcov), slope) for vcov in (None, "~person")]
    # The model's own errors hold the rows fixed. Clustered ones count their sampling.
    return [*found, covers(sw.avg_slopes(model), in_sample), covers(sw.avg_slopes(model, vcov="~person"), population)]


def main(samples=1000, family="logit", *lengths):
    columns = "coefficient: plain, clustered   average effect: plain, clustered"
    print("periods  ways ", "coefficient, alpha" if family == "negbin" else columns)
    for periods, ways in itertools.product(map(int, lengths or (4, 8, 20)), (1, 2)):
        rng = np.random.default_rng(periods + ways)
        of_periods = np.linspace(-0.4, 0.4, periods) * (ways - 1)
        population, hits = draw(rng, family, 100_000, periods, of_periods)[1], []
        for _ in range(int(samples)):
            data, in_sample = draw(rng, family, PEOPLE, periods, of_periods)
            model = sw.fit(f"y ~ x | {' + '.join(['person', 'period'][:ways])}", data, family)
            hits.append(hits_of(model, family, in_sample, population))
        print(f"{periods:7} {ways:5}", *(f"{share:14.1%}" for share in np.mean(hits, axis=0)), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
