"""The table in docs/reference/what-works.md. A "yes" agrees with the oracle, and a "no" is refused by name.

Each cell is tried in one family. With EVERY_FAMILY=1 in the environment, it is tried in all that its kind lists.
"""

import functools
import os
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import pytest
from kinds import KINDS, REPLICATES, RIGHT, imputations, panel, reloaded
from numpy.testing import assert_allclose
from oracle import COUNTS, crossed, derivative, difference, jacobian, rubin, weighted_sum
from scipy import optimize, special, stats
from support import MODELS, column, refuses

import slopewise as sw

PAGE = Path(__file__).parents[1] / "docs/reference/what-works.md"
LEVEL, B = [(1, [])], difference("b", 0, 1)
SMALL = "b + x + z"
BINARY = ("logit", "scaled_probit")


@dataclass(frozen=True)
class Cell:
    """A kind of model in one family, with the means to ask it and its oracle the same question."""

    kind: str
    family: str
    fitted_errors: bool = False  # give `vcov` to the fit, and not to the question

    @property
    def data(self):
        return panel(self.kind in ("Conditional logit", "Random effects"))

    @property
    def type(self):
        return "link" if self.kind == "Conditional logit" else "response"

    @property
    def options(self):
        """What every question to this kind must say."""
        return {"Conditional logit": {"type": "link"}, "Loaded": {"newdata": self.data}}.get(self.kind, {})

    def build(self, data=None, right=RIGHT, **options):
        return KINDS[self.kind].build(self.family, self.data if data is None else data, right, **options)

    def model(self, right=RIGHT):
        return _model(self.kind, self.family, right)

    def oracles(self, right=RIGHT, weights=None, repeated=False, imputed=False):
        """One, or one for each imputation."""
        return _oracles(self.kind, self.family, right, weights, repeated, imputed or self.kind == "Imputed")

    def effect(self, model=None, vcov=None, **options):
        """The average effect of b."""
        if self.fitted_errors:
            model, vcov = self.build(vcov=vcov), None
        return sw.avg_comparisons(model or self.model(), "b", vcov=vcov, **self.options | options)

    def average(self, oracle, steps=B, vcov="model", rows=1, at=None, combine=lambda value: value):
        return oracle.average([weighted_sum(oracle, steps, at or {}, self.type)], combine, vcov, rows)

    def expected(self, steps=B, vcov="model", **options):
        return rubin([self.average(oracle, steps, vcov) for oracle in self.oracles(**options)])

    def tolerance(self, vcov):
        """A mixed model's CR2 takes its leverages from a working information, and the oracle's from the observed."""
        is_cr2 = vcov in ("robust", "unconditional") or vcov.startswith("~")
        return 0.02 if self.kind == "Random effects" and is_cr2 else 1e-5

    def agrees(self, result, estimate, std_error, rtol=1e-5):
        assert_allclose(column(result), estimate, rtol=1e-5, atol=1e-8)
        if self.kind == "Black box" and rtol < 0.1:  # it has errors only by the bootstrap
            rows = result if isinstance(result, pl.DataFrame) else result.to_polars()
            assert all(own.get("std_error") is None for own in rows.to_dicts())
        else:
            assert_allclose(column(result, "std_error"), std_error, rtol=rtol, atol=1e-8)


@functools.cache
def _model(kind, family, right):
    return Cell(kind, family).build(right=right)


@functools.cache
def _oracle(make, family, is_nested, right, weights, repeated, imputation):
    data = imputations(panel(is_nested))[imputation]
    data = data.loc[data.index.repeat(data.fw)].reset_index(drop=True) if repeated else data
    return make(family, data, weights=weights, right=right)


def _oracles(kind, family, right, weights, repeated, imputed):
    make, is_nested = KINDS[kind].oracle, Cell(kind, family).data is panel(True)
    return [_oracle(make, family, is_nested, right, weights, repeated, k) for k in range(2 if imputed else 1)]


class Job(NamedTuple):
    check: object
    words: str  # by which a refusal may name it
    families: tuple | None  # those that it has a meaning in


JOBS = {}


def job(title, words="^$", families=None):
    def register(check):
        JOBS[title] = Job(check, words, families)

    return register


# Standard errors


def has_errors(*kinds):
    def check(cell):
        for vcov in kinds:
            cell.agrees(cell.effect(vcov=vcov), *cell.expected(vcov=vcov), cell.tolerance(vcov))

    return check


job("Model-based", "vcov='model'")(has_errors("model"))
job("Robust", "robust")(has_errors("robust"))
job("HC0, HC1", "robust|HC0")(has_errors("HC0", "HC1"))
job("HC2, HC3", "robust|HC2")(has_errors("HC2", "HC3"))
job("Unconditional", "unconditional")(has_errors("unconditional"))
# The oracle's CR2 does not centre a scale equation.
UNSCALED = tuple(name for name in MODELS if not name.startswith("scaled") and name != "loglinear")
job("Clusters", "cluster", UNSCALED)(has_errors("CR1~firm", "~firm"))


@job("Two-way clusters", "cluster", UNSCALED)
def _(cell):
    has_errors("CR1~firm+year")(cell)

    def largest(oracle):
        (estimate, firm), (_, year), (_, both) = (
            cell.average(oracle, B, f"~{way}") for way in ("firm", "year", "cell")
        )
        return estimate, np.sqrt(np.max([firm**2, year**2, firm**2 + year**2 - both**2], axis=0))

    cell.agrees(cell.effect(vcov="~firm+year"), *rubin(list(map(largest, cell.oracles()))), cell.tolerance("~firm"))


@job("Your own matrix", "matrix", ("logit", "poisson", "hurdle_poisson"))
def _(cell):
    oracle = cell.oracles()[0]
    estimate, std_error = cell.expected(vcov="robust")
    cell.agrees(cell.effect(vcov=4 * oracle.covariance("robust")), estimate, 2 * std_error)


@job("Simulation", "[Ss]imulation")
def _(cell):
    cell.agrees(cell.effect(vcov=sw.Simulation(400, 1)), *cell.expected(), rtol=0.15)


@job("Bootstrap", "bootstrap", ("logit", "poisson", "linear", "hurdle_poisson"))
def _(cell):
    cell.agrees(cell.effect(vcov=sw.Bootstrap(60, 1)), *cell.expected(vcov="unconditional"), rtol=0.3)


# Weights and data


@job("Frequency weights", "freq_weights")
def _(cell):
    weights = {"wts": "fw"} if cell.kind == "Loaded" else {}  # new rows have no weights of their own
    cell.agrees(cell.effect(cell.build(freq_weights="fw"), **weights), *cell.expected(repeated=True))


@job("Sampling weights", "sample_weights", ("logit", "hurdle_poisson"))
def _(cell):
    weights = {"wts": "pw"} if cell.kind == "Loaded" else {}
    model = cell.build(
        sample_weights="pw", **({} if cell.kind in ("Black box", "Coefficients") else {"vcov": "robust"})
    )
    errors = {"vcov": "robust"} if cell.kind == "Other library" else {}
    cell.agrees(cell.effect(model, **weights, **errors), *cell.expected(vcov="robust", weights="pw"))


@job("Trials", "trials|a row for each", BINARY)
def _(cell):
    won = cell.data[MODELS[cell.family][0]] * cell.data.fw
    model = cell.build(cell.data.assign(won=won), successes="won", trials="fw")
    cell.agrees(cell.effect(model, wts="fw"), *cell.expected(repeated=True))


@job("Survey strata", "survey")
def _(cell):
    model = cell.build(survey=sw.Survey("pw", "stratum", "unit"))
    if cell.kind == "Loaded":  # new rows are held fixed
        found = [oracle.errors(averaged(cell, oracle), "survey") for oracle in cell.oracles(weights="pw")]
        cell.agrees(cell.effect(model, wts="pw"), *rubin(found))
    else:
        cell.agrees(cell.effect(model), *cell.expected(vcov="survey", weights="pw"))


def averaged(cell, oracle):
    """The average effect of b, as a function of the parameters."""
    each = weighted_sum(oracle, B, {}, cell.type)
    return lambda theta: oracle.w @ each(theta) / oracle.w.sum()


@job("Replicate weights", "survey", ("logit", "hurdle_poisson"))
def _(cell):
    model = cell.build(survey=sw.Survey("pw", replicates="again*", scales=0.5))

    def replicated(full, *others):
        estimate = averaged(cell, full)(full.theta)
        if cell.kind == "Loaded":  # the delta method, with the replicates' covariance
            gaps = [jacobian(averaged(cell, full), full.theta) @ (own.theta - full.theta) for own in others]
        else:
            gaps = [averaged(cell, own)(own.theta) - estimate for own in others]
        return estimate, np.sqrt(0.5 * np.square(gaps).sum(axis=0))

    oracles = [cell.oracles(weights=name) for name in ["pw", *(f"again{r}" for r in range(REPLICATES))]]
    weights = {"wts": "pw"} if cell.kind == "Loaded" else {}
    cell.agrees(cell.effect(model, **weights), *rubin(list(map(replicated, *oracles))))


@job("Imputations", "[Ii]mputations|list is not a table")
def _(cell):
    model = cell.build(imputations(cell.data))
    if cell.kind == "Loaded":  # every imputation's fit is asked about the same rows
        first, second = cell.oracles(imputed=True)
        found = [own.errors(averaged(cell, first), "model") for own in (first, second)]
        cell.agrees(cell.effect(model), *rubin(found))
    else:
        cell.agrees(cell.effect(model), *cell.expected(imputed=True))


@job("Streams", "stream|LazyFrame")
def _(cell):
    cell.data.to_parquet("rows.parquet", row_group_size=100)
    cell.agrees(cell.effect(cell.build(pl.scan_parquet("rows.parquet"))), *cell.expected())


# Questions


def in_both_forms(cell, verb, arguments, steps):
    """Row by row, and averaged."""
    rows = [own.errors(weighted_sum(own, steps, {}, cell.type), "model") for own in cell.oracles()]
    cell.agrees(getattr(sw, verb)(cell.model(), *arguments, **cell.options), *rubin(rows))
    cell.agrees(getattr(sw, f"avg_{verb}")(cell.model(), *arguments, **cell.options), *cell.expected(steps))


PLUS_ONE = difference("x", lambda value: value, lambda value: value + 1)


@job("`predictions`, `comparisons`")
def _(cell):
    in_both_forms(cell, "predictions", (), LEVEL)
    in_both_forms(cell, "comparisons", ("x",), PLUS_ONE)
    cell.agrees(sw.changes(cell.model(), "x", amounts="+1", **cell.options), *cell.expected(PLUS_ONE))


@job("`slopes`, `interactions`")
def _(cell):
    step = cell.data.x.std() / 2
    centred = [(sign / step, [("x", lambda value, sign=sign: value + sign * step / 2)]) for sign in (-1, 1)]
    slope = centred if cell.kind == "Black box" else derivative("x")
    in_both_forms(cell, "slopes", ("x",), slope)
    in_both_forms(cell, "interactions", ({"x": None, "z": [1.5, 3]},), crossed(slope, difference("z", 1.5, 3.0)))


@job("`at`, `by`, `where`, `wts`")
def _(cell):
    options, data = {"at": {"z": 3.5}, "by": "h", "where": "g != 'a'", "wts": "pw"}, cell.data
    result = sw.avg_comparisons(cell.model(), "x", **cell.options, **options)
    weights = [(data.pw * (data.h == h) * (data.g != "a")).to_numpy() for h in result["h"]]
    found = [rubin([cell.average(own, PLUS_ONE, rows=w, at={"z": 3.5}) for own in cell.oracles()]) for w in weights]
    cell.agrees(result, *np.hstack(found))


def log_ratio(cell):
    """The average change that b makes to the link, with its error."""
    return rubin([own.average([weighted_sum(own, B, {}, "link")], np.copy, "model", 1) for own in cell.oracles()])


@job("`counts`", "counts|no probabilities", ("poisson", "hurdle_poisson", "zero_inflated_negbin"))
def _(cell):
    options = {**cell.options, "counts": COUNTS}
    sums = [(own, weighted_sum(own, PLUS_ONE, {}, "counts")) for own in cell.oracles()]
    cell.agrees(
        sw.avg_comparisons(cell.model(), "x", **options),
        *rubin([own.average([f], np.copy, "model", 1) for own, f in sums]),
    )
    rows = [own.errors(lambda theta, f=f: f(theta).T, "model") for own, f in sums]
    cell.agrees(sw.comparisons(cell.model(), "x", **options), *rubin(rows))


@job("`odds_ratios`", "odds|link", ("logit", "scaled_beta"))
def _(cell):
    estimate, std_error = log_ratio(cell)
    cell.agrees(sw.odds_ratios(cell.model(), "b", **cell.options), np.exp(estimate), np.exp(estimate) * std_error)


@job("`percent_changes`", "[Pp]ercent|link", ("logit", "poisson", "gamma", "scaled_beta"))
def _(cell):
    estimate, std_error = log_ratio(cell)
    result = sw.percent_changes(cell.model(), "b", **cell.options)
    cell.agrees(result, 100 * np.expm1(estimate), 100 * np.exp(estimate) * std_error)


PROFILE = {"z": 1.0, "b": 0, "site": 0}


def profile(cell):
    return {name: value for name, value in PROFILE.items() if name != "site" or cell.kind == "Fixed effects"}


def curve(oracle):
    """The probability as a function of the parameters and x, at the profile. The design is linear in x."""
    start, end = oracle.design(oracle.data[:2].assign(x=[0.0, 1.0], **PROFILE))
    return lambda theta, x: oracle.mean(theta, (start + x * (end - start))[None])[0]


@job("`midpoint`", "midpoint|probabilities", BINARY)
def _(cell):
    def crossing(oracle):
        x = optimize.brentq(lambda x: curve(oracle)(oracle.theta, x)[0] - 0.6, -2, 2, xtol=1e-13)
        slope = np.imag(curve(oracle)(oracle.theta, x + 1e-30j)) / 1e-30
        return [x], oracle.errors(lambda theta: curve(oracle)(theta, x), "model")[1] / np.abs(slope)

    result = sw.midpoint(cell.model(), "x", probability=0.6, at=profile(cell))
    cell.agrees(result, *rubin(list(map(crossing, cell.oracles()))))


@job("`max_slopes`", "max_slopes|steepest|probabilities", BINARY)
def _(cell):
    def steepest(oracle):
        start, end = oracle.design(oracle.data[:2].assign(x=[0.0, 1.0], **PROFILE))

        def slope(theta):  # where the linear predictor is 0
            low, high = (oracle.eta(theta, row[None])[0, 0] for row in (start, end))
            middle = -low / (high - low)
            return (curve(oracle)(theta, middle + 1e-4) - curve(oracle)(theta, middle - 1e-4)) / 2e-4

        return oracle.errors(slope, "model")

    cell.agrees(sw.max_slopes(cell.model(), "x", at=profile(cell)), *rubin(list(map(steepest, cell.oracles()))))


@job("`johnson_neyman`", families=("logit", "linear", "scaled_beta"))
def _(cell):
    errors, rtol = ({"vcov": sw.Bootstrap(30, 1)}, 0.4) if cell.kind == "Black box" else ({}, 1e-4)
    edges = column(sw.johnson_neyman(cell.model(), "x", "z", **cell.options, **errors))
    assert len(edges) == 2
    for z in edges:
        estimate, std_error = rubin([cell.average(own, derivative("x"), at={"z": z}) for own in cell.oracles()])
        (row,) = sw.avg_slopes(cell.model(), "x", at={"z": z}, **cell.options).to_polars().to_dicts()
        assert_allclose(abs(estimate) / std_error, stats.t.ppf(0.975, row.get("df") or np.inf), rtol=rtol)


@job("`compare_models`", "compare_models", UNSCALED)
def _(cell):
    def stacked(small, large):
        """Each model's effect, and their difference."""
        (low, low_error), (high, high_error) = (cell.average(own, B, "robust") for own in (small, large))
        first, second = (
            (own.bell_mccaffrey("unit") if cell.kind == "Random effects" else own.influence)
            @ jacobian(averaged(cell, own), own.theta)[0]
            for own in (small, large)
        )
        correlation = first @ second / np.linalg.norm(first) / np.linalg.norm(second)
        gap_error = np.sqrt(low_error**2 + high_error**2 - 2 * correlation * low_error * high_error)
        return np.hstack([low, high, high - low]), np.hstack([low_error, high_error, gap_error])

    result = sw.compare_models({"small": cell.model(SMALL), "large": cell.model()}, "b", **cell.options)
    estimate, std_error = rubin(list(map(stacked, cell.oracles(SMALL), cell.oracles())))
    cell.agrees(result, estimate[:2], std_error[:2], cell.tolerance("robust"))
    cell.agrees(sw.hypotheses(result, "b1 - b0 = 0"), estimate[2:], std_error[2:], cell.tolerance("robust"))


# A beta model does not reproduce a group's mean.
@job("`exposure`", "exposure|probabilities", tuple(name for name in MODELS if "beta" not in name))
def _(cell):
    rows = sw.exposure(cell.model(), "b").to_polars().filter(measure="difference")
    crude, adjusted = (rows.filter(model=name) for name in ("crude", "adjusted"))
    cell.agrees(adjusted, *cell.expected())
    if cell.kind == "Random effects":  # which the crude model keeps
        cell.agrees(crude, *cell.expected(right="b"))
    else:
        raw = cell.data.groupby("b")[MODELS[cell.family][0]].mean().diff()[1]
        assert_allclose(crude["estimate"], raw, rtol=1e-6)


# Tests and checks


@job("Coefficients and their tests", "coefficients", UNSCALED)
def _(cell):
    oracles, table = cell.oracles(), cell.model().coefficients().to_polars()
    found = rubin([own.errors(weighted_sum(own, B, {}, "link"), "model") for own in oracles])
    estimate, std_error = (own[:1] for own in found)  # the same in every row
    cell.agrees(table.filter(term="b"), estimate, std_error)
    test = sw.hypotheses(cell.model(), "b", joint=True)
    assert_allclose(test["statistic"], (estimate / std_error) ** 2, rtol=1e-5)


def log_likelihood(oracle, theta=None):
    total = oracle.w @ oracle.log_likelihoods(oracle.theta if theta is None else theta)
    return -oracle.n / 2 * np.log(-total) if oracle.is_linear else total


@job("Profile limits", "profile", ("logit", "poisson", "hurdle_poisson"))
def _(cell):
    (row,) = cell.model().coefficients(limits="profile").to_polars().filter(term="b").to_dicts()
    oracle = cell.oracles()[0]
    place = np.flatnonzero(np.isclose(oracle.theta, row["estimate"], rtol=1e-5)).item()
    for limit in (row["conf_low"], row["conf_high"]):

        def loss(others, limit=limit):
            return -log_likelihood(oracle, np.insert(others, place, limit))

        held = optimize.minimize(loss, np.delete(oracle.theta, place), jac=functools.partial(jacobian, loss))
        assert_allclose(2 * (log_likelihood(oracle) + held.fun), special.chdtri(1, 0.05), rtol=1e-4)


@job("`lr_test`", "likelihood-ratio", ("logit", "poisson", "linear", "scaled_beta", "hurdle_poisson"))
def _(cell):
    result = sw.lr_test(cell.model(SMALL), cell.model())
    gain = log_likelihood(cell.oracles()[0]) - log_likelihood(cell.oracles(SMALL)[0])
    assert_allclose([result["statistic"][0], result["df"][0]], [2 * gain, 1], rtol=1e-6)


@job("`check`", "check")
def _(cell):
    checked = sw.check(cell.model(), "b")
    cell.agrees(checked.effects.to_polars()[:1], *cell.expected())


@job("`residuals`", "residuals")
def _(cell):
    result, oracle = sw.residuals(cell.model()), cell.oracles()[0]
    fitted = oracle.at_modes() if cell.kind == "Random effects" else oracle.mean(oracle.theta, oracle.x)[:, 0]
    assert_allclose(result["fitted"], fitted, rtol=1e-5, atol=1e-8)
    if cell.kind not in ("Several parts", "Random effects"):
        assert_allclose(result["leverage"], oracle.leverage(), rtol=1e-5)


# Output


def shown(cell, text):
    """Whether the text holds the average effect of b, as tables round it."""
    (estimate,), _ = cell.expected()
    return any(f"{estimate:.{digits}f}" in text for digits in (2, 3, 4))


@job("Plots and `table`")
def _(cell):
    figure = sw.plot_predictions(cell.model(), "b", **cell.options)
    found = [rubin([cell.average(own, LEVEL, at={"b": b}) for own in cell.oracles()]) for b in (0, 1)]
    cell.agrees(figure.estimates, *np.hstack(found))
    assert shown(cell, sw.table([cell.model()], **cell.options).to_markdown())


@job("`report`", "report|probabilities")
def _(cell):
    sw.report(cell.model(), "report.html")
    tables = "".join(
        part.partition("</table>")[0] for part in Path("report.html").read_text("utf-8").split("<table")[1:]
    )
    assert shown(cell, tables)


@job("`sink_rows`", "sink_rows")
def _(cell):
    sw.sink_rows("rows.parquet", sw.comparisons, cell.model(), "b", **cell.options)
    oracle = cell.oracles()[0]
    cell.agrees(pl.read_parquet("rows.parquet"), *oracle.errors(weighted_sum(oracle, B, {}, cell.type), "model"))


@job("`model.save`", "saved")
def _(cell):
    result, oracles = cell.effect(reloaded(cell.model()), newdata=cell.data), cell.oracles()
    cell.agrees(result, *rubin([own.errors(averaged(cell, oracles[0]), "model") for own in oracles]))


def table():
    """{(job, kind): what the page says}. Its footnote marks are dropped, and its subheadings have empty cells."""
    lines = PAGE.read_text(encoding="utf-8").split("\n| |")[1].split("\n\n")[0].splitlines()
    heading, _, *rows = ([own.strip(" ¹²³⁴⁵⁶⁷⁸⁹") for own in line.strip("|").split("|")] for line in lines)
    return {(row[0], kind): word for row in rows for kind, word in zip(heading, row[1:], strict=True) if word}


def cases():
    """Each cell in one family. A kind's families take turns, among those in which the job has a meaning."""
    for (title, kind), word in table().items():
        suitable = [name for name in KINDS[kind].families if name in (JOBS[title].families or MODELS)]
        suitable = suitable or KINDS[kind].families  # then the job must be refused
        chosen = [suitable[list(JOBS).index(title) % len(suitable)]]
        for family in suitable if os.environ.get("EVERY_FAMILY") else chosen:
            yield pytest.param(title, kind, family, word, id=f"{title}-{kind}-{family}".replace("`", ""))


@pytest.mark.parametrize("family", KINDS["Random effects"].families)
def test_the_random_effects_matter(family):
    assert Cell("Random effects", family).oracles()[0].theta[-1] > 0.3


def test_the_table_is_whole():
    assert table().keys() == {(title, kind) for title in JOBS for kind in KINDS}
    assert set(table().values()) == {"yes", "no", "if saved"}


@pytest.mark.parametrize(("title", "kind", "family", "word"), list(cases()))
def test_cell(title, kind, family, word, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    check, words, _ = JOBS[title]
    if word == "yes":
        check(Cell(kind, family))
        return
    with refuses(f"{words}|{KINDS[kind].words}"):
        check(Cell(kind, family))
    if word == "if saved":
        check(Cell(kind, family, fitted_errors=True))
