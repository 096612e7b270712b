"""How often a survey's 95% intervals cover the values in its population. Prints a Markdown table.

The population has 24 strata of 80 PSUs of 100 people. Strata and PSUs differ in their level and in the effect of `t`.
Each sample takes PSUs from every stratum, and then people, more often those with the outcome. The truth is the same
model fitted to everyone.
"""

import argparse
import functools
import multiprocessing
import os

import numpy as np
import polars as pl
from scipy.linalg import hadamard
from scipy.special import expit

os.environ["SLOPEWISE_THREADS"] = "1"
import slopewise as sw

STRATA, PSUS, PEOPLE = 24, 80, 100
FORMULA, DOMAIN = "y ~ t + x + small", "small == 1"
LINEARISED = sw.Survey("w", "stratum", "psu")
# The PSUs drawn from each stratum, the design, and the subpopulation that is fitted and that is averaged over.
DESIGNS = {
    "2 PSUs in each of 24 strata": (2, LINEARISED, None, None),
    "32 of 80 PSUs in each, with `fpc`": (32, sw.Survey("w", "stratum", "psu", PSUS), None, None),
    "A domain of 8%, averaged over": (2, LINEARISED, None, DOMAIN),
    "A domain of 8%, fitted alone": (2, LINEARISED, DOMAIN, None),
    "32 Fay replicates": (2, sw.Survey("w", replicates="r*", method="brr", fay=0.5), None, None),
    "48 jackknife replicates": (2, sw.Survey("w", replicates="r*", method="jackknife", scales=0.5), None, None),
    "50 bootstrap replicates": (4, sw.Survey("w", replicates="r*", method="bootstrap"), None, None),
}


@functools.cache
def population():
    rng, cluster = np.random.default_rng(0), np.repeat(np.arange(STRATA * PSUS), PEOPLE)

    def shocks(between_strata, between_psus):
        of_strata = rng.normal(0, between_strata, STRATA)[cluster // PSUS]
        return of_strata + rng.normal(0, between_psus, STRATA * PSUS)[cluster]

    x = shocks(0.3, 0.5) + rng.normal(size=len(cluster))
    t, small = (rng.random(len(x)) < expit(base + shocks(0.3, 0.7)) for base in (0, -2.7))
    y = rng.random(len(x)) < expit(x / 2 + (0.5 + shocks(0.2, 0.4)) * t + 0.3 * small - 0.8 + shocks(0.5, 0.5))
    return pl.DataFrame({"y": y * 1, "t": t * 1, "x": x, "small": small * 1, "stratum": cluster // PSUS})


def multipliers(rng, method, psus):
    """(replicates, strata, PSUs)."""
    if method == "brr":
        return 1 + hadamard(32)[:, 1 : STRATA + 1, None] * np.array([0.5, -0.5])
    if method == "jackknife":
        return 1 + np.kron(np.eye(STRATA), [[-1, 1], [1, -1]]).reshape(-1, STRATA, 2)
    return rng.multinomial(psus - 1, np.full(psus, 1 / psus), (50, STRATA)) * psus / (psus - 1)  # Rao and Wu (1988)


def draw(rng, psus, design):
    chosen = np.array([stratum * PSUS + rng.choice(PSUS, psus, replace=False) for stratum in range(STRATA)])
    rows = population()[(chosen[..., None] * PEOPLE + np.arange(PEOPLE)).ravel()]
    # A correction for a finite population of PSUs is exact only if everyone in them is taken.
    chance = np.ones(len(rows)) if design.fpc else 0.4 + 0.3 * rows["y"].to_numpy()
    place, weights = np.arange(len(rows)) // PEOPLE, PSUS / psus / chance
    columns = {"psu": place % psus, "w": weights}
    if design.replicates:
        columns |= {
            f"r{r}": weights * own.ravel()[place] for r, own in enumerate(multipliers(rng, design.method, psus))
        }
    return rows.with_columns(**columns).filter(rng.random(len(rows)) < chance)


def answers(data, design, fitted, averaged):
    model = sw.fit(FORMULA.removesuffix(" + small") if fitted else FORMULA, data, survey=design, where=fitted)
    results = sw.avg_predictions(model, where=averaged), sw.avg_slopes(model, ["t", "x"], where=averaged)
    return np.vstack([own.to_polars().select("estimate", "conf_low", "conf_high").to_numpy() for own in results]).T


@functools.cache
def truth(fitted, averaged):
    return answers(population(), None, fitted, averaged)[0]


def covers(job):
    name, seed = job
    psus, design, *domains = DESIGNS[name]
    _, low, high = answers(draw(np.random.default_rng(seed), psus, design), design, *domains)
    return (low <= truth(*domains)) & (truth(*domains) <= high)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=1000)
    parser.add_argument("-k", default="", help="only the designs whose name holds this text")
    given = parser.parse_args()
    print("| Design | Prevalence | Effect of `t` | Slope of `x` |\n|---|--:|--:|--:|")
    with multiprocessing.get_context("spawn").Pool() as pool:
        for name in (name for name in DESIGNS if given.k in name):
            found = np.mean(pool.map(covers, [(name, seed) for seed in range(given.samples)], chunksize=25), axis=0)
            print("|", " | ".join([name, *(f"{100 * share:.1f}" for share in found)]), "|", flush=True)


if __name__ == "__main__":
    main()
