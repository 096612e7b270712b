"""Each job as each tool does it. Run by `run.py`, in that tool's environment: jobs.py TOOL JOB DATA.

A job takes the table and the formula, does what is not timed, and returns the call that is.
"""

import ast
import gc
import json
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
import warnings
from pathlib import Path

import numpy as np
import workloads
from memory import Peak

GRID = {"yds_needed": list(range(1, 21)), "score_is": ["ahead", "behind"]}
DRAWS = 1000
BUDGET = 1.5  # seconds, within which further calls are started
ZERO = "x0 + x1 + region"
PSCL = """
given <- commandArgs(TRUE)
data <- read.csv(given[1], stringsAsFactors = TRUE)
fit <- function(rows) pscl::zeroinfl(as.formula(given[2]), rows, dist = "negbin")
invisible(loadNamespace("pscl"))
cat(system.time(fit(data))[["elapsed"]])
"""


def _choice(formula):
    return formula.replace("y ~", "choice ~")


def slopewise(job, data, formula):
    import slopewise as sw

    if job == "fit":
        return lambda: sw.fit(formula, data).coefficients().to_polars()
    if job in ("linearised", "replicates"):
        fay = sw.Survey("w", replicates="r*", method="brr", fay=0.5)
        design = fay if job == "replicates" else sw.Survey("w", "stratum", "psu")
        return lambda: sw.avg_slopes(sw.fit(formula, data, survey=design)).to_polars()
    if job == "inflated":
        return lambda: sw.avg_slopes(sw.fit(formula, data, "zero_inflated_negbin", zero=f"~ {ZERO}")).to_polars()
    model = sw.fit(_choice(formula), data, "multinomial") if job == "multinomial" else sw.fit(formula, data)
    ask = {
        "effects": lambda: sw.avg_slopes(model),
        "multinomial": lambda: sw.avg_slopes(model),
        "grid": lambda: sw.avg_predictions(model, at=GRID),
        "rows": lambda: sw.slopes(model),
        "bootstrap": lambda: sw.avg_slopes(model, vcov=sw.Bootstrap(DRAWS, seed=1)),
        "cross": lambda: sw.avg_interactions(model, ["x1", "x2"]),
    }[job]
    return lambda: ask().to_polars()


def _logit(data, formula):
    import statsmodels.formula.api as smf

    return smf.logit(formula, data).fit(disp=0)


def statsmodels(job, data, formula):
    import statsmodels.api as sm

    result = _logit(data, formula)
    if job == "effects":
        return lambda: result.get_margeff(dummy=True).summary_frame()
    y, x, rng = result.model.endog, result.model.exog, np.random.default_rng(1)

    def refit(rows):
        """From the arrays and from a warm start, which is the quickest that a user could write it."""
        return sm.Logit(y[rows], x[rows]).fit(start_params=result.params, disp=0).get_margeff(dummy=True).margeff

    return lambda: np.std([refit(rng.integers(0, len(y), len(y))) for _ in range(DRAWS)], axis=0)


def marginaleffects(job, data, formula):
    import marginaleffects as me

    result = _logit(data, formula)
    return lambda: (me.slopes if job == "rows" else me.avg_slopes)(result)


def smmargins(job, data, formula):
    import statsmodels.formula.api as smf
    from smmargins import Margins

    if job == "grid":
        result = _logit(data, formula)
        return lambda: Margins(result).predict(atexog=GRID).summary()
    result = smf.mnlogit(_choice(formula), data).fit(disp=0)
    return lambda: Margins(result).dydx([name for name in data if name not in ("y", "choice")]).summary()


def glum(job, data, formula):
    from glum import GeneralizedLinearRegressor

    def fit():
        model = GeneralizedLinearRegressor(family="binomial", alpha=0, formula=formula, drop_first=True, robust=False)
        return model.fit(data, store_covariance_matrix=True).covariance_matrix_

    return fit


def svy(job, data, formula):
    """It has no formulas, so the square is a column. Its own kind of table is made beforehand."""
    import polars as pl
    from svy import Cat, Cross, Design, Sample

    numbers, factors = [f"x{k}" for k in range(8)], ["school", "region", "job"]
    table = pl.from_pandas(data[["y", "w", "stratum", "psu", *numbers, *factors]])
    table = table.with_columns(pl.col(factors).cast(pl.String), square=pl.col("x0") ** 2)
    terms = [*numbers, "square", *map(Cat, factors), Cross("x1", "x2"), Cross("x3", Cat("school"))]
    design = Design(stratum="stratum", psu="psu", wgt="w")
    return lambda: Sample(table, design).glm.fit("y", x=terms, family="binomial").margins()


def plain(job, data, formula):
    """One look at every value that the model reads, and one exponential for each row."""
    columns = [
        column.cat.codes.to_numpy() if column.dtype == "category" else column.to_numpy() for _, column in data.items()
    ]
    first = columns[0].astype(float)
    return lambda: ([column.sum() for column in columns], np.exp(first).sum())


def load(workload):
    call = ast.parse(workload, mode="eval").body
    return getattr(workloads, call.func.id)(*map(ast.literal_eval, call.args))


def measure_pscl(rscript, workload):
    """The fit alone, as R times it."""
    table, formula = load(workload)
    with tempfile.TemporaryDirectory() as folder:
        script, rows = Path(folder) / "fit.R", Path(folder) / "rows.csv"
        script.write_text(PSCL)
        table.write_csv(rows)
        done = subprocess.run([rscript, script, rows, f"{formula} | {ZERO}"], check=True, stdout=subprocess.PIPE)
    return {"seconds": float(done.stdout)}


def measure(tool, job, workload):
    """The median over freshly fitted models. One call on a small table comes first, so that imports are not timed."""
    table, formula = load(workload)
    data, prepare = workloads.as_pandas(table), globals()[tool]
    if job != "bootstrap":
        prepare(
            job,
            data.sample(min(len(data), 3000), random_state=1) if workload != "flights()" else data.iloc[::3],
            formula,
        )()
    seconds, peaks, started = [], [], time.perf_counter()
    while len(seconds) < 15 and (not seconds or time.perf_counter() - started < BUDGET):
        timed = prepare(job, data, formula)
        gc.collect()
        with Peak(trim=not seconds) as peak:
            start = time.perf_counter()
            timed()
            seconds.append(time.perf_counter() - start)
        peaks.append(peak.added)
    found = {"seconds": statistics.median(seconds), "megabytes": peaks[0]}
    if tool == "slopewise":
        found["plain"] = statistics.median(timeit.repeat(plain(job, data, formula), number=1, repeat=9))
    return found


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps(measure(*sys.argv[1:])))
