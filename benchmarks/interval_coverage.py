"""How often 95% intervals really cover the truth, for each kind of error. Seeded; prints a Markdown table.

Rows are independent, so every kind of error is valid. The truth of an average is that over the rows in hand, except
for unconditional errors and the bootstrap, which aim at the average over the population.
"""

import argparse
import multiprocessing
import os

import numpy as np
from scipy.special import expit

import slopewise as sw

COMMON = {"Intercept": -0.5, "x": 0.8, "b": 0.6, "x:b": -0.4}
RARE = {"Intercept": -3.3, "x": 0.5}
KINDS = [
    "model",
    "robust",
    "HC0",
    "HC1",
    "HC2",
    "HC3",
    "CR1~first",
    "CR1~first+second",
    "unconditional",
    "simulation",
    "bootstrap",
]
OF_POPULATION = ("unconditional", "bootstrap")
DRAWS = 399
QUESTIONS = {
    "Average slope": lambda common, rare, vcov: sw.avg_slopes(common, "x", vcov=vcov),
    "Risk ratio": lambda common, rare, vcov: sw.avg_comparisons(common, "b", comparison="ratio", vcov=vcov),
    "Rare probability": lambda common, rare, vcov: sw.avg_predictions(rare, vcov=vcov),
    "Interaction": lambda common, rare, vcov: sw.avg_interactions(common, ["x", "b"], vcov=vcov),
    "Midpoint": lambda common, rare, vcov: sw.midpoint(common, "x", at={"b": 0}, vcov=vcov),
}


def sample(rows, rng):
    x, b = rng.normal(size=rows), rng.integers(0, 2, rows)
    eta = COMMON["Intercept"] + COMMON["x"] * x + COMMON["b"] * b + COMMON["x:b"] * x * b
    outcomes = {"y": rng.random(rows) < expit(eta), "rare": rng.random(rows) < expit(RARE["Intercept"] + RARE["x"] * x)}
    clusters = {name: rng.integers(0, min(rows // 4, 200), rows) for name in ("first", "second")}
    return {"x": x, "b": b, **outcomes, **clusters}


def truths(data):
    models = [sw.from_coefficients(coefficients, data=data) for coefficients in (COMMON, RARE)]
    return [ask(*models, False)["estimate"][0] for ask in QUESTIONS.values()]


def or_none(call, *arguments):
    try:
        return call(*arguments)
    except sw.SlopewiseError:
        return None


def replicate(rows, seed, population, kinds):
    """1 for covered, 0 for missed, and NaN where there is no interval."""
    data = sample(rows, np.random.default_rng([rows, seed]))
    models, own = [or_none(sw.fit, formula, data) for formula in ("y ~ x * b", "rare ~ x")], truths(data)
    covered = np.full((len(KINDS), len(QUESTIONS)), np.nan)
    for kind in kinds:
        vcov = {"simulation": sw.Simulation(DRAWS, seed), "bootstrap": sw.Bootstrap(DRAWS, seed)}.get(kind, kind)
        for place, (ask, truth) in enumerate(
            zip(QUESTIONS.values(), population if kind in OF_POPULATION else own, strict=True)
        ):
            result = or_none(ask, *models, vcov)
            if result is not None and result["conf_low"][0] is not None:
                covered[KINDS.index(kind), place] = result["conf_low"][0] <= truth <= result["conf_high"][0]
    return covered


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=2000)
    parser.add_argument("--bootstrap-samples", type=int, default=1000, help="how many of them also get the bootstrap")
    parser.add_argument("--rows", type=int, nargs="+", default=[100, 2000])
    given = parser.parse_args()
    os.environ |= {"SLOPEWISE_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "POLARS_MAX_THREADS": "1"}
    population = truths(sample(4_000_000, np.random.default_rng(0)))
    print(f"| Rows | `vcov` | {' | '.join(QUESTIONS)} |\n|--:|---|{'--:|' * len(QUESTIONS)}")
    with multiprocessing.get_context("spawn").Pool() as pool:
        for rows in given.rows:
            work = [
                (rows, seed, population, KINDS if seed < given.bootstrap_samples else KINDS[:-1])
                for seed in range(given.samples)
            ]
            found = np.ma.masked_invalid(pool.starmap(replicate, work, chunksize=5))
            for kind, shares in zip(KINDS, found.mean(axis=0).filled(np.nan), strict=True):
                cells = ("n/a" if np.isnan(share) else f"{100 * share:.1f}" for share in shares)
                print(f"| {rows:,} | `{kind}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
