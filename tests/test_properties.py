"""Seeded properties: what must change nothing, over random formulas and tables; and fuzzing of the parsers."""

import contextlib
import subprocess
import sys
import tracemalloc

import formulaic
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from support import IN_PARTS, MODELS, assert_limits_hold, assert_same, column, fit, table, table_in_parts

import slopewise as sw
from slopewise.engine import averages
from slopewise.fitting import likelihood, rank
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
PROBLEMS = st.tuples(st.lists(st.sampled_from(TERMS), max_size=3, unique=True), st.integers(0, 10**6))
FEW, EVERY_MODEL = settings(max_examples=3, phases=[Phase.generate]), pytest.mark.parametrize("name", MODELS)


def table_of(name, problem):
    return table_in_parts(800 if name in IN_PARTS else 400, problem[1])


def fitted(name, problem, data):
    # A nonparallel b that also enters products can give negative probabilities, which are refused.
    terms = [term for term in problem[0] if "b" not in term.split() or not name.startswith("nonparallel")]
    return fit(name, data, " + ".join(["x + z + g + b", *terms]))


def effects(name, problem, change=lambda data: data):
    model = fitted(name, problem, change(table_of(name, problem)))
    return sw.avg_slopes(model, {"x": None, "z": None, "g": ["a", "c"]}, by="h", vcov="robust"), sw.slopes(model, "x")


@EVERY_MODEL
@FEW
@given(PROBLEMS, st.floats(1e-4, 1e6))
def test_rescaling_changes_no_test(name, problem, factor):
    scaled = effects(name, problem, lambda data: data.assign(x=data.x * factor, z=data.z / factor))
    np.testing.assert_allclose(
        column(scaled[0], "statistic"), column(effects(name, problem)[0], "statistic"), rtol=1e-5, atol=1e-7
    )


@EVERY_MODEL
@FEW
@given(PROBLEMS)
def test_shuffling_and_recoding_change_nothing(name, problem):
    def recode(data):
        return data.sample(frac=1, random_state=1).assign(
            g=lambda d: d.g.astype("category").cat.reorder_categories(["c", "a", "b"])
        )

    assert_same(effects(name, problem, recode)[0], effects(name, problem)[0], rtol=1e-6)


@EVERY_MODEL
@FEW
@given(PROBLEMS, st.integers(40, 390))
def test_block_size_changes_nothing_and_threads_not_a_digit(name, problem, size):
    usual, found = effects(name, problem), []
    with pytest.MonkeyPatch.context() as patch:
        for module in (regression, likelihood, rank):
            patch.setattr(module, "block_rows", lambda *_: size)
        patch.setattr(averages, "_BATCH_NUMBERS", size)
        for threads in "13":
            patch.setenv("SLOPEWISE_THREADS", threads)
            found.append(effects(name, problem))
    for one, three, expected in zip(*found, usual, strict=True):
        assert one.to_polars().equals(three.to_polars())
        assert_same(one, expected, rtol=1e-7)


def results(model, **options):
    """One of each kind."""
    options |= {"by": "h"}
    yield sw.predictions(model, vcov=options.get("vcov"))
    yield sw.avg_predictions(model, at={"x": [-30, 0, 2]}, **options)
    yield sw.avg_slopes(model, hypothesis="sequential", **options)
    yield sw.avg_interactions(model, ["x", "g"], **options)
    yield sw.avg_comparisons(model, transform=lambda change: 1 / change, **options)
    yield sw.hypotheses(sw.avg_predictions(model, "g", **options), multcomp="sup-t")
    for comparison in ("ratio", "lift"):
        yield sw.avg_comparisons(model, "g", comparison=comparison, **options)
    yield model.coefficients()


@EVERY_MODEL
@FEW
@given(PROBLEMS, st.sampled_from([None, "CR1~firm+year", sw.Simulation(40, 1)]), st.sampled_from([0.5, 0.95, 0.999]))
def test_limits_hold_their_estimate(name, problem, vcov, level):
    found = list(results(fitted(name, problem, table_of(name, problem)), vcov=vcov, conf_level=level))
    assert sum(map(assert_limits_hold, found)) > 0.8 * sum(map(len, found))
    assert sum(assert_limits_hold(result) > 0 for result in found) >= len(found) - 1


@EVERY_MODEL
@FEW
@given(PROBLEMS, st.sampled_from(["csv", "tsv", "parquet"]), st.booleans())
def test_a_file_gives_the_results_of_its_table(tmp_path_factory, name, problem, ending, stream):
    data, path = table_of(name, problem), tmp_path_factory.mktemp("files") / f"table.{ending}"
    data.loc[::17, "z"], data.loc[::23, "g"] = np.nan, None
    if ending == "parquet":
        data.to_parquet(path, row_group_size=150)
    else:
        data.to_csv(path, sep="," if ending == "csv" else "\t", index=False)
    read, held = (fitted(name, problem, source) for source in (sw.read(path, stream=stream), data))
    assert read.nobs == held.nobs < len(data)
    for verb in (sw.avg_predictions, sw.avg_slopes, sw.avg_comparisons):
        assert_same(verb(read, by="h", vcov="CR1~firm"), verb(held, by="h", vcov="CR1~firm"), rtol=1e-6)


UNUSED = [[None, 1.5], [np.inf, np.nan], ["Total", "total", "15%"], [[1], [2, 3]], [1, "one"], [np.datetime64("NaT")]]


@EVERY_MODEL
@FEW
@given(PROBLEMS, st.sampled_from(UNUSED), st.sampled_from(["X", "x ", "estimate", "Intercept", "log(z)", "g[b]"]))
def test_an_unused_column_changes_nothing(name, problem, cells, label):
    data = table_of(name, problem)
    wider = data.copy()
    wider.insert(0, label, [cells[row % len(cells)] for row in data.index])
    for one, other in zip(*(results(fitted(name, problem, each)) for each in (wider, data)), strict=True):
        assert one.to_polars().equals(other.to_polars()) and one.notes == other.notes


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
def test_any_text_fits_or_is_refused(text, template):
    with contextlib.suppress(sw.SlopewiseError):
        model = sw.fit(template.format(text), SMALL, "linear")
        assert repr(model) and sw.avg_slopes(model).explain()


ATOMS = ["x", "z", "b", "g", "h", "C(fw)", "log(z)", "I(x**2)", "I(x * z - 1 / 2)", "I(z > 2)", "scale(pw)"]
FORMULAS = st.recursive(
    st.sampled_from(ATOMS),
    lambda inner: st.builds("({} {} {})".format, inner, st.sampled_from("+*:"), inner),
    max_leaves=4,
)


@settings(max_examples=150)
@given(FORMULAS, st.sampled_from(["", " - 1"]))
def test_any_sound_formula_fits_as_formulaic_reads_it(terms, intercept):
    data = table()
    x = np.asarray(formulaic.model_matrix(terms + intercept, data), dtype=float)
    model = sw.fit(f"amount ~ {terms}{intercept}", data, "linear")
    fitted_values = x @ np.linalg.lstsq(x, data.amount, rcond=None)[0]
    np.testing.assert_allclose(column(sw.predictions(model)), fitted_values, rtol=1e-7, atol=1e-9)
    assert sw.avg_slopes(model).explain()
    assert repr(model)


SUMS = st.recursive(
    st.sampled_from(["b0", "b1", "b2", "b3"]),
    lambda inner: st.builds("({} {} {})".format, inner, st.sampled_from("+-*"), st.one_of(inner, st.just("1.5"))),
    max_leaves=6,
)


@given(SUMS)
def test_any_sound_hypothesis_has_the_value_that_python_gives_it(model, text):
    values = {f"b{row}": value for row, value in enumerate(column(model.coefficients()))}
    assert sw.hypotheses(model, f"{text} + b4")["estimate"][0] == pytest.approx(eval(f"{text} + b4", values))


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
