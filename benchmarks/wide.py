"""Times every job at three sizes and on awkward shapes, and then holds the widest against their goals."""

import argparse
import functools
import io
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import polars as pl
import wide_goals
import workloads
from memory import Peak

import slopewise as sw

SPLINES = "y ~ bs(x0, df=6) + cr(x1, df=5) + poly(x2, 3) + region"
WITH_ZEROS = "visits ~ x0 + x1 + x2 + x3 + school"


def table(rows):
    data, formula = workloads.survey(rows)
    rng = np.random.default_rng(5)
    mean = np.exp(0.3 * data["x0"].to_numpy() + 0.5)
    extra = {
        "count": rng.poisson(mean * rng.gamma(2, 0.5, rows)),
        "amount": mean * rng.gamma(2, 0.5, rows),
        "ten": rng.integers(0, 10, rows),
        "firm": rng.integers(0, min(10_000, rows // 10), rows),
        "year": rng.integers(0, 30, rows),
        "county": rng.integers(0, min(1000, rows // 50), rows),
    }
    extra["weight"] = rng.lognormal(0, 0.5, rows)
    extra["visits"] = rng.poisson(3 * mean * rng.gamma(2, 0.5, rows)) * (rng.random(rows) < 0.7)
    return data.with_columns(**extra), formula


def drawn(figure):
    figure.savefig(io.BytesIO(), format="png")


def command(*words):
    subprocess.run([sys.executable, "-m", "slopewise", *map(str, words)], check=True, capture_output=True)


def jobs(rows, folder, **fit_options):
    """Pairs of a name and a call. What comes between the yields is not timed."""
    data, formula = table(rows)
    fit = functools.partial(sw.fit, **fit_options)
    right = formula.removeprefix("y")
    yield "fit: logit", lambda: fit(formula, data)
    model = fit(formula, data)
    yield "print(model)", lambda: str(model)
    for verb in (sw.avg_predictions, sw.avg_slopes, sw.avg_comparisons, sw.changes, sw.odds_ratios, sw.predictions):
        yield verb.__name__, lambda verb=verb: verb(model)
    for verb in (sw.slopes, sw.comparisons, sw.max_slopes, sw.midpoint):
        yield f"{verb.__name__} of one variable", lambda verb=verb: verb(model, "x4")
    for verb in (sw.avg_interactions, sw.interactions):
        yield verb.__name__, lambda verb=verb: verb(model, ["x1", "x2"])
    yield "avg_slopes by up to 10,000 groups", lambda: sw.avg_slopes(model, by="firm")
    for vcov in ("robust", "HC3", "~firm", "~firm+year", "unconditional"):
        yield f"avg_slopes, {vcov}", lambda vcov=vcov: sw.avg_slopes(model, vcov=vcov)
    for kind in (sw.Simulation, sw.Bootstrap):
        yield (
            f"one slope, 100 draws of {kind.__name__}",
            lambda kind=kind: sw.avg_slopes(model, "x0", vcov=kind(100, 1)),
        )
    other = fit(formula, data, "linear")
    yield "compare_models", lambda: sw.compare_models({"logit": model, "linear": other})
    shapes = {
        **{family: (formula, data, family) for family in ("probit", "cloglog", "linear")},
        **{family: (f"count{right}", data, family) for family in ("poisson", "negbin")},
        **{family: (WITH_ZEROS, data, family) for family in ("zero_inflated_negbin", "hurdle_negbin")},
        "gamma": (f"amount{right}", data, "gamma"),
        "log-linear": (f"log(amount){right}", data, "linear"),
        **{family: (f"choice{right}", data, family) for family in ("multinomial", "ordered_logit", "ordered_probit")},
        "10 outcomes": ("ten ~ x0 + x1 + x2 + region", data, "multinomial"),
        "splines": (SPLINES, data),
        "up to 1,000 levels": ("y ~ x0 + x1 + C(county)", data),
        "pandas text": (formula, workloads.as_pandas(data, object)),
    }
    width = min(200, rows // 20)
    many = pl.DataFrame(np.random.default_rng(6).normal(size=(width, rows)).T).with_columns(data["y"])
    for name, arguments in {**shapes, "up to 200 predictors": ("y ~ .", many)}.items():
        fitted = []
        yield f"{name}: fit", lambda arguments=arguments, fitted=fitted: fitted.append(fit(*arguments))
        yield (
            f"{name}: avg_slopes",
            lambda fitted=fitted, arguments=arguments: sw.avg_slopes(fitted[0] if fitted else fit(*arguments)),
        )
    del many, shapes, fitted
    yield "fit: Firth", lambda: fit(formula, data, firth=True)
    yield from foreign(data)
    yield from further_kinds(data, formula)
    yield "check", lambda: sw.check(model)
    yield "residuals", lambda: sw.residuals(model)
    yield "table", lambda: str(sw.table({"logit": model, "linear": other}))
    yield "save and load", lambda: (model.save(folder / "model.json"), sw.load(folder / "model.json"))
    yield "plot_predictions", lambda: drawn(sw.plot_predictions(model, ["x0", "school"]))
    yield "plot_slopes", lambda: drawn(sw.plot_slopes(model))
    yield "plot_curve", lambda: drawn(sw.plot_curve(model, "x4"))
    yield "plot_interactions", lambda: drawn(sw.plot_interactions(model, ["x1", "x2"]))
    yield "slopes(...).plot()", lambda: drawn(sw.slopes(model, "x4").plot())
    yield "report", lambda: sw.report(model, folder / "report.html")
    data.write_csv(folder / "data.csv")
    data.write_parquet(folder / "data.parquet")
    for ending in ("csv", "parquet"):
        yield (
            f"slopewise explain, {ending}",
            lambda ending=ending: command("explain", folder / f"data.{ending}", formula),
        )


def further_kinds(data, formula):
    """Each is fitted, and asked for all its average effects."""
    few = "y ~ x0 + x1 + x2 + school"
    kinds = {
        "sampling weights, up to 1,000 levels": lambda: sw.fit(f"{few} + C(county)", data, sample_weights="weight"),
        "survey": lambda: sw.fit(formula, data, survey=sw.Survey("weight", "region", "year")),
        "5 imputations": lambda: sw.fit(few, [data] * 5),
        "fixed effects": lambda: sw.fit(f"{few} | firm + year", data),
        "random effects": lambda: sw.fit(f"{few} + (1 | firm)", data),
        "a function": lambda: sw.from_function(lambda rows: np.tanh(rows["x0"] * rows["x1"]), data["x0", "x1"]),
    }
    for name, make in kinds.items():
        yield f"{name}: fit and avg_slopes", lambda make=make: sw.avg_slopes(make())


def foreign(data):
    import statsmodels.formula.api as smf
    from sklearn.linear_model import LogisticRegression

    frame = workloads.as_pandas(data)
    result = smf.logit("y ~ x0 + I(x0**2) + x1 * x2 + region", frame).fit(disp=0)
    yield "from_statsmodels", lambda: sw.from_statsmodels(result)
    x = frame[["x0", "x1", "x2"]]
    estimator = LogisticRegression(C=np.inf).fit(x, frame.y)
    yield "from_sklearn", lambda: sw.from_sklearn(estimator, x, frame.y)


def goals(wanted):
    print("| Job | Found | Goal | Met |\n|---|---|---|---|", flush=True)
    for name in wide_goals.MEASURES:
        if wanted in name:
            subprocess.run([sys.executable, wide_goals.__file__, name], check=True)


def sizes(all_rows, wanted):
    cells = {}
    warnings.simplefilter("ignore")
    for rows in [1_000, *all_rows]:  # the first round loads the libraries, and is overwritten or left out
        with tempfile.TemporaryDirectory() as folder:
            for name, call in jobs(rows, Path(folder)):
                if wanted in name:
                    with Peak() as peak:
                        start = time.perf_counter()
                        call()
                        seconds = time.perf_counter() - start
                    cells.setdefault(name, {})[rows] = f"{seconds:.3f}", f"{peak.added:,.0f}"
    print(f"| Job | {' | '.join(f'{rows:,} rows (s)' for rows in all_rows)} | Added memory, largest (MB) |")
    print("|---|" + "--:|" * (len(all_rows) + 1))
    for name, found in cells.items():
        print(f"| {name} | {' | '.join(found[rows][0] for rows in all_rows)} | {found[all_rows[-1]][1]} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000, 100_000, 1_000_000])
    parser.add_argument("--only", choices=["sizes", "goals"], help="one of the two tables")
    parser.add_argument("-k", default="", help="only the jobs whose name holds this text")
    given = parser.parse_args()
    if given.only != "goals":
        sizes(given.rows, given.k)
    if given.only is None:
        print()
    if given.only != "sizes":
        goals(given.k)


if __name__ == "__main__":
    main()
