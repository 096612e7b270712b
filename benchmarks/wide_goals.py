"""The jobs that are hard because they are wide, each against its goal. `wide.py` runs each in a process of its own.

A measure takes a folder for its files, and yields the job, what was found, the goal, and whether that is met.
"""

import functools
import os
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import polars as pl
import workloads
from memory import Peak

import slopewise as sw

# On one thread the processor's time says the same as the clock, and a busy machine does not change it.
clock = time.process_time if os.environ.get("SLOPEWISE_THREADS") == "1" else time.perf_counter


def seconds(call, repeats=3):
    """The least of several."""
    found = []
    for _ in range(repeats):
        start = clock()
        call()
        found.append(clock() - start)
    return min(found)


def against(job, call, other, other_call, most):
    own, others = seconds(call), seconds(other_call)
    return job, f"{own / others:.2f} times {other} ({own:.3f} s, {others:.3f} s)", f"{most} times", own <= most * others


def many_predictors(rows, width):
    rng = np.random.default_rng(6)
    x = rng.normal(size=(width, rows))
    return pl.DataFrame(x.T).with_columns(y=rng.random(rows) < 1 / (1 + np.exp(x[1] - x[0])))


def odds_ratios(folder):
    model = sw.fit("y ~ .", many_predictors(20_000, 600))
    asked = (functools.partial(verb, model) for verb in (sw.odds_ratios, sw.avg_slopes))
    yield against("`odds_ratios`, 600 predictors", next(asked), "`avg_slopes`", next(asked), 2)


def unconditional(folder):
    data, formula = workloads.survey(100_000)
    model = sw.fit(formula, data.with_columns(county=np.random.default_rng(5).integers(0, 1000, len(data))))
    asked = (functools.partial(sw.avg_slopes, model, "x0", by="county", vcov=v) for v in ("unconditional", "robust"))
    yield against("Unconditional errors by 1,000 groups", next(asked), "robust", next(asked), 4)


def contrasts(folder):
    data = workloads.survey(100_000)[0].with_columns(county=np.random.default_rng(5).integers(0, 800, 100_000))
    fit = functools.partial(sw.fit, "y ~ x0 + x1 + C(county)", data)
    asked = functools.partial(sw.avg_comparisons, fit(), "county")
    yield against("Contrasts of an 800-level factor", asked, "its fit", fit, 1.5)


def printing(folder):
    data, formula = workloads.survey(2_000_000)
    fit = functools.partial(sw.fit, formula, data)
    yield against("`print(model)`, 2 million rows", functools.partial(str, fit()), "its fit", fit, 0.4)
    model = sw.fit("y ~ .", many_predictors(10_000_000, 3))
    with Peak() as peak:
        str(model)
    yield "`print(model)`, 10 million rows", f"{peak.added:,.0f} MB", "100 MB", peak.added <= 100


def parquet(folder):
    data, formula = workloads.survey(2_000_000)
    data.write_parquet(path := folder / "data.parquet")
    fits = (functools.partial(sw.fit, formula, source) for source in (sw.read(path, stream=True), data))
    yield against("A fit streamed from Parquet", next(fits), "in memory", next(fits), 2)


def wide_csv(folder):
    data = many_predictors(4_000, 4_999).with_columns(pl.col("y").cast(pl.Int8))
    data.write_csv(wide := folder / "wide.csv", float_precision=3)
    data.select("y", "column_0", "column_1").write_csv(narrow := folder / "narrow.csv")
    del data
    sw.fit("y ~ column_0 + column_1", narrow)
    with Peak() as peak:
        sw.fit("y ~ column_0 + column_1", wide)
    yield "A CSV of 5,000 columns, 3 used", f"{peak.added:,.0f} MB", "60 MB, of a 130 MB file", peak.added <= 60


def wide_fit(folder):
    """With a missing value, so that the rows of the fit are not those of the table."""
    data = many_predictors(1_000_000, 200)
    data = data.with_columns(data["column_5"].scatter(0, None))
    with Peak() as peak:
        sw.fit("y ~ .", data)
    copies = peak.added / (data.estimated_size() / 1e6)
    yield "A fit of 200 predictors on a million rows", f"{copies:.2f} copies", "the snapshot alone", copies < 1.15


def on_streams(folder):
    import dask.dataframe as dd

    data, formula = workloads.survey(600_000)  # too large for the bootstrap to bring it into memory
    data.write_parquet(path := folder / "data.parquet")

    def bootstrap(source):
        return sw.avg_slopes(sw.fit(formula, source), "x0", vcov=sw.Bootstrap(16, seed=1))["std_error"][0]

    def compared(source):
        models = {family: sw.fit(formula, source, family) for family in ("logit", "linear")}
        return sw.compare_models(models, "x0", hypothesis="pairwise")["std_error"][0]

    for job, call, tolerance in (("The bootstrap, 16 draws,", bootstrap, 0.6), ("`compare_models`", compared, 1e-6)):
        expected = call(data)
        for kind, source in (("a stream", sw.read(path, stream=True)), ("Dask", dd.read_parquet(path))):
            start = clock()
            is_right = abs(call(source) / expected - 1) < tolerance
            yield f"{job} on {kind}", f"{clock() - start:.2f} s", "works", is_right


def second_core(folder):
    data, formula = workloads.survey()
    model = sw.fit(formula, data)
    jobs = {
        "fit": lambda: sw.fit(formula, data),
        "`avg_slopes`": lambda: sw.avg_slopes(model),
        "`slopes`": lambda: sw.slopes(model, "x4"),
    }
    for job, call in jobs.items():
        found = {"1": np.inf, "2": np.inf}
        for threads in [*found] * 4:
            os.environ["SLOPEWISE_THREADS"], start = threads, time.perf_counter()
            call()
            found[threads] = min(found[threads], time.perf_counter() - start)
        gain = found["1"] / found["2"]
        yield f"A second core: {job}, a million rows", f"{gain:.2f} times", "1.7 times", gain >= 1.7


_ALL = odds_ratios, unconditional, contrasts, printing, parquet, wide_csv, wide_fit, on_streams, second_core
MEASURES = {measure.__name__: measure for measure in _ALL}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as temporary:
        for *cells, is_met in MEASURES[sys.argv[1]](Path(temporary)):
            print("|", " | ".join([*cells, "yes" if is_met else "no"]), "|", flush=True)
