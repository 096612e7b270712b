"""Imputed data: the coverage of 95% intervals for data missing at random, and the time that m imputations take.

python benchmarks/imputations.py [replications]
"""

import sys
import time

import numpy as np
import polars as pl
from scipy.special import expit

import slopewise as sw

FORMULA, ROWS, IMPUTATIONS = "y ~ x + z", 400, 10
SHIFT, LOADING = 0.7, 0.5  # x is normal given y and z, so the logit and the imputation model are both true


def sample(rng, rows):
    z = rng.integers(0, 2, rows)
    y = (rng.random(rows) < 0.3 + 0.25 * z) * 1
    return {"y": y, "z": z, "x": SHIFT * y + LOADING * z + rng.normal(size=rows)}


def impute(rng, data, count):
    """Hides about 40% of x, by y and z, and draws it from its Bayesian linear regression."""
    x, design = data["x"], np.column_stack([np.ones(len(data["x"])), data["y"], data["z"]])
    is_lost = rng.random(len(x)) < expit(design @ [-1.2, 1.0, 0.7])
    seen = design[~is_lost]
    beta, (squares,), *_ = np.linalg.lstsq(seen, x[~is_lost], rcond=None)
    root, tables = np.linalg.cholesky(np.linalg.inv(seen.T @ seen)), []
    for _ in range(count):
        sigma = np.sqrt(squares / rng.chisquare(len(seen) - 3))
        drawn = design @ (beta + sigma * root @ rng.normal(size=3)) + sigma * rng.normal(size=len(x))
        tables.append(pl.DataFrame(data | {"x": np.where(is_lost, drawn, x)}))
    return tables


QUESTIONS = {
    "average slope": lambda model: sw.avg_slopes(model, "x"),
    "odds ratio": lambda model: sw.odds_ratios(model, "x"),
    "risk ratio": lambda model: sw.avg_comparisons(model, "z", comparison="ratio"),
    "margin": lambda model: sw.avg_predictions(model, at={"x": 1}),
    "slope where x > 0": lambda model: sw.avg_slopes(model, "x", where="x > 0"),
    "midpoint": lambda model: sw.midpoint(model, "x", at={"z": 1}),
}


def coverage(replications):
    rng = np.random.default_rng(0)
    population = sw.fit(FORMULA, pl.DataFrame(sample(rng, 2_000_000)))
    truths = {name: ask(population)["estimate"][0] for name, ask in QUESTIONS.items()}
    _, slope, effect = population.coefficients()["estimate"]
    covered = dict.fromkeys([*QUESTIONS, "joint test"], 0)
    for _ in range(replications):
        model = sw.fit(FORMULA, impute(rng, sample(rng, ROWS), IMPUTATIONS))
        for name, ask in QUESTIONS.items():
            found = ask(model)
            covered[name] += found["conf_low"][0] <= truths[name] <= found["conf_high"][0]
        covered["joint test"] += (
            sw.hypotheses(model, [f"x = {slope}", f"z = {effect}"], joint=True)["p_value"][0] > 0.05
        )
    print(f"Coverage in {replications:,} samples, give or take {2 * np.sqrt(0.05 * 0.95 / replications):.1%}")
    for name, count in covered.items():
        print(f"  {name:20}{count / replications:.1%}")


def seconds(formula, data):
    times = []
    for _ in range(5):
        start = time.process_time()
        sw.fit(formula, data)
        times.append(time.process_time() - start)
    return min(times)


def speed():
    print(f"The fit of {IMPUTATIONS} imputations, in plain fits")
    rng = np.random.default_rng(0)
    for rows in (1_000, 20_000, 200_000):
        others = {f"w{k}": rng.normal(size=rows) for k in range(8)} | {"g": rng.choice(list("abcde"), rows)}
        tables = impute(rng, sample(rng, rows) | others, IMPUTATIONS)
        long = pl.concat(table.with_columns(pl.lit(k).alias(".imp")) for k, table in enumerate(tables, 1))
        as_list, as_long = (seconds("y ~ .", data) / seconds("y ~ .", tables[0]) for data in (tables, long))
        print(f"  {rows:>7,} rows: {as_list:.1f} as a list, {as_long:.1f} as a long table")


if __name__ == "__main__":
    speed()
    coverage(int(sys.argv[1]) if len(sys.argv) > 1 else 2_000)
