"""Seeded properties: what must change nothing, over random formulas and tables; and fuzzing of the parsers."""

import contextlib
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import OUTCOMES, assert_same, column, fit, table

import slopewise as sw
from slopewise.engine import averages
from slopewise.fitting import likelihood, search
from slopewise.predictors import regression

# Each spans the same space after x and z are rescaled, and after g's reference changes.
TERMS = [
    "x * g",
    "z * h",
    "I(x**2)",
    "log(z)",
    "bs(x, df=4)",
    "cr(z, df=3)",
    "x:z",
    "b * h",
    "g * b",
    "poly(z, 2)",
    "scale(x) * b",
]
PROBLEMS = st.tuples(
    st.sampled_from(list(OUTCOMES)), st.lists(st.sampled_from(TERMS), max_size=3, unique=True), st.integers(0, 10**6)
)
FEW = settings(max_examples=25)


def effects(problem, change=lambda data: data):
    family, terms, seed = problem
    model = fit(family, change(table(400, seed)), " + ".join(["x + z + g", *terms]))
    return sw.avg_slopes(model, {"x": None, "z": None, "g": ["a", "c"]}, by="h", vcov="robust"), sw.slopes(model, "x")


@FEW
@given(PROBLEMS, st.floats(1e-4, 1e6))
def test_rescaling_changes_no_test(problem, factor):
    scaled = effects(problem, lambda data: data.assign(x=data.x * factor, z=data.z / factor))
    np.testing.assert_allclose(
        column(scaled[0], "statistic"), column(effects(problem)[0], "statistic"), rtol=1e-5, atol=1e-7
    )


@FEW
@given(PROBLEMS)
def test_shuffling_and_recoding_change_nothing(problem):
    def recode(data):
        return data.sample(frac=1, random_state=1).assign(
            g=lambda d: d.g.astype("category").cat.reorder_categories(["c", "a", "b"])
        )

    assert_same(effects(problem, recode)[0], effects(problem)[0], rtol=1e-6)


@FEW
@given(PROBLEMS, st.integers(40, 390))
def test_block_size_changes_nothing_and_threads_not_a_digit(problem, size):
    usual, found = effects(problem), []
    with pytest.MonkeyPatch.context() as patch:
        for module in (regression, likelihood, search):
            patch.setattr(module, "block_rows", lambda *_: size)
        patch.setattr(averages, "_BATCH_NUMBERS", size)
        for threads in "13":
            patch.setenv("SLOPEWISE_THREADS", threads)
            found.append(effects(problem))
    for one, three, expected in zip(*found, usual, strict=True):
        assert one.to_polars().equals(three.to_polars())
        assert_same(one, expected, rtol=1e-7)


PIECES = [
    *"xzgb()+-*/:^,=<>|&~.`'\"[]{}01 \\\n",
    "**",
    "I(",
    "C(",
    "log(",
    "bs(",
    "cr(",
    "poly(",
    "offset(",
    "scale(",
    "Q(",
    "df=",
    "ref=",
    "knots=",
]
PIECES += ["2", "4", "1e999", "0.5", "'a'", "True", "Treatment(", "np.", "abs(", "exp(", "==", "b0", "b1", "é"]
TEXT = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)
EXPRESSIONS = st.recursive(
    st.sampled_from(["x", "z", "g", "b", "b0", "b1", "0", "1", "3", "-1", "1e999", "'a'", "[1, 2]", "True"]),
    lambda inner: st.one_of(
        st.builds("({} {} {})".format, inner, st.sampled_from(["+", "-", "*", "/", ":", "**", "==", "<", "&"]), inner),
        st.builds(
            "{}({})".format, st.sampled_from(["I", "C", "log", "abs", "offset", "scale", "poly", "bs", "Q"]), inner
        ),
        st.builds(
            "{}({}, {}{})".format,
            st.sampled_from(["C", "poly", "bs", "cr"]),
            inner,
            st.sampled_from(["", "df=", "knots=", "ref=", "levels="]),
            inner,
        ),
    ),
    max_leaves=6,
)
SMALL = table(80)


@settings(max_examples=600)
@given(st.one_of(TEXT, EXPRESSIONS), st.sampled_from(["y ~ {}", "y ~ x + I({})", "{} ~ z", "{}"]))
def test_any_formula_fits_or_is_refused(text, template):
    with contextlib.suppress(sw.SlopewiseError):
        model = sw.fit(template.format(text), SMALL, "linear")
        assert repr(model) and sw.avg_slopes(model).explain()


@settings(max_examples=600)
@given(st.one_of(TEXT, EXPRESSIONS))
def test_any_hypothesis_is_tested_or_refused(model, text):
    with contextlib.suppress(sw.SlopewiseError):
        assert repr(sw.hypotheses(model, text))


PAST_THE_LIMITS = """
import resource, numpy as np, slopewise as sw
n = 200_000
rng = np.random.default_rng(0)
data = {"y": rng.integers(0, 2, n), "id": [f"p{k}" for k in range(n)]}
data |= {"k": rng.integers(0, 2000, n), "j": rng.integers(0, 2000, n)}
data |= {f"x{j}": rng.normal(size=n) for j in range(30)}
model = sw.fit("y ~ x0 + x1 + x2", data)
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
values = np.arange(1000.0)
for call in [
    lambda: sw.fit("y ~ id", data),
    lambda: sw.fit("id ~ x0", data, "multinomial"),
    lambda: sw.fit("k ~ x0", data, "multinomial"),
    lambda: sw.fit("y ~ C(k):C(j)", data),
    lambda: sw.fit("y ~ " + "(" * 1000 + "x0" + ")" * 1000, data),
    lambda: sw.fit("y ~ I(" + "-" * 1000 + "x0)", data),
    lambda: sw.fit("y ~ " + "x0 + " * 100_000 + "x1", data),
    lambda: sw.fit("y ~ " + "*".join(f"x{j}" for j in range(30)), data),
    lambda: sw.fit("y ~ (" + "+".join(f"x{j}" for j in range(30)) + ")**7", data),
    lambda: sw.fit("y ~ bs(x0, df=1000000000)", data),
    lambda: sw.datagrid(model, x0=values, x1=values, x2=values),
    lambda: sw.avg_slopes(model, at={"x0": range(10**9)}),
    lambda: sw.predictions(model, at={"x0": values}),
    lambda: sw.avg_predictions(model, at={"x0": values}, by="id"),
    lambda: sw.hypotheses(sw.predictions(model), "pairwise"),
    lambda: sw.hypotheses(model, "(" * 1000 + "b0" + ")" * 1000),
    lambda: sw.predictions(model).vcov,
    lambda: sw.Simulation(10**9),
    lambda: sw.avg_predictions(model, by="id", vcov="simulation"),
    lambda: sw.avg_predictions(model, by="id", vcov="unconditional"),
]:
    try:
        call()
    except sw.SlopewiseError as error:
        print("limit is" in str(error))
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 1_000_000)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads memory as Linux counts it")
def test_refusals_past_the_limits_are_quick_and_small():
    capped = f"import resource; resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))\n{PAST_THE_LIMITS}"
    done = subprocess.run([sys.executable, "-c", capped], capture_output=True, text=True, timeout=120, check=False)
    assert done.stdout.split() == ["True"] * 21, done.stderr


def test_an_average_needs_no_memory_that_grows_with_the_rows(monkeypatch):
    monkeypatch.setenv("SLOPEWISE_THREADS", "1")
    peaks = []
    for rows in (65_000, 520_000):
        model = sw.fit("y ~ x * g + z", table(rows))
        tracemalloc.start()
        sw.avg_slopes(model, vcov="robust")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]
