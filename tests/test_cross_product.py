"""Every verb, by every family, by every kind of error, by weights, by `at` and `by`, against the dense oracle."""

import functools
import itertools

import numpy as np
import pytest
from oracle import CDFS, Oracle, crossed, derivative, difference, refusal_or, weighted_sum
from support import OUTCOMES, column, fit, table

import slopewise as sw

DATA = table(240)
WEIGHTS = {"none": {}, "frequency": {"freq_weights": "fw"}, "sampling": {"sample_weights": "pw"}}
VCOVS = ["model", "robust", "HC0", "HC1", "HC2", "HC3", "~firm", "~firm+year", "unconditional"]
PLUS_ONE = difference("x", lambda v: v, lambda v: v + 1)
# The verb, its arguments, and each row's value as a weighted sum of predictions.
LINEAR = [
    ("predictions", (), [(1, [])]),
    ("slopes", ("x",), derivative("x")),
    ("slopes", ("b",), difference("b", 0, 1)),
    ("comparisons", ("x",), PLUS_ONE),
    ("comparisons", ({"g": ["c", "b"]},), difference("g", "c", "b")),
    ("interactions", (["x", "z"],), crossed(derivative("x"), derivative("z"))),
    ("interactions", ({"x": None, "g": ["a", "c"]},), crossed(derivative("x"), difference("g", "a", "c"))),
    ("interactions", ({"b": None, "x": [-1, 1]},), crossed(difference("b", 0, 1), difference("x", -1.0, 1.0))),
]
EVERY_FIT = pytest.mark.parametrize(("family", "weights"), list(itertools.product(OUTCOMES, WEIGHTS)))


@functools.cache
def pair(family, weights):
    options = WEIGHTS[weights]
    return fit(family, DATA, **options), Oracle(
        family, DATA, options.get("freq_weights"), options.get("sample_weights")
    )


def assert_agrees(result, estimate, std_error):
    scale = np.abs(estimate).max() + np.abs(std_error).max() + 1e-3
    np.testing.assert_allclose(column(result), estimate, rtol=2e-6, atol=2e-7 * scale)
    known = ~np.isnan(column(result, "std_error"))  # two-way clustering can give a negative variance
    assert known.all() or any("not positive definite" in note for note in result.notes)
    np.testing.assert_allclose(column(result, "std_error")[known], std_error[known], rtol=2e-6, atol=2e-7 * scale)


def check_averages(oracle, ask, sides, combine):
    for vcov, by in itertools.product(VCOVS, (None, "h")):
        result = refusal_or(lambda vcov=vcov, by=by: ask(vcov=vcov, by=by))
        if vcov in ("HC2", "HC3") and OUTCOMES[oracle.family] == "level":
            assert "leverages" in str(result)
            continue
        groups = [DATA.h.eq(level).to_numpy() for level in "uv"] if by else [np.ones(len(DATA))]
        assert_agrees(
            result,
            *map(np.concatenate, zip(*(oracle.average(sides, combine, vcov, rows) for rows in groups), strict=True)),
        )


@EVERY_FIT
def test_averages(family, weights):
    model, oracle = pair(family, weights)
    for (verb, arguments, steps), at in zip(LINEAR * 2, [{}, {"z": 2.0}] * 4 + [{"z": 2.0}, {}] * 4, strict=True):
        ask = functools.partial(getattr(sw, f"avg_{verb}"), model, *arguments, at=at)
        check_averages(oracle, ask, [weighted_sum(oracle, steps, at)], lambda value: value)


@EVERY_FIT
def test_rows(family, weights):
    model, oracle = pair(family, weights)
    for (verb, arguments, steps), at, link in itertools.product(LINEAR, ({}, {"z": 2.0}), (False, True)):
        rows = weighted_sum(oracle, steps, at, link)
        for vcov in ("model", "~firm"):
            result = getattr(sw, verb)(model, *arguments, at=at, vcov=vcov, type="link" if link else "response")
            assert_agrees(result, *oracle.errors(lambda theta, rows=rows: rows(theta).T, vcov))


@EVERY_FIT
def test_ratios_elasticities_and_shortcuts(family, weights):
    model, oracle = pair(family, weights)
    sides = [oracle.under([("b", value)], {}) for value in (0, 1)]
    check_averages(
        oracle, functools.partial(sw.avg_comparisons, model, "b", comparison="ratio"), sides, lambda lo, hi: hi / lo
    )
    own = functools.partial(sw.avg_comparisons, model, "b", comparison=lambda hi, lo: hi * hi - lo)
    check_averages(oracle, own, [lambda theta: sides[1](theta) ** 2 - sides[0](theta)], lambda value: value)
    slope, level = weighted_sum(oracle, derivative("z"), {}), oracle.under([], {})
    elasticity = [lambda theta: slope(theta) * DATA[["z"]].to_numpy() / level(theta)]
    check_averages(oracle, functools.partial(sw.avg_slopes, model, "z", slope="eyex"), elasticity, lambda value: value)
    check_averages(
        oracle,
        functools.partial(sw.changes, model, "x", amounts="+1"),
        [weighted_sum(oracle, PLUS_ONE, {})],
        lambda v: v,
    )
    on_link, has_odds = (
        [weighted_sum(oracle, PLUS_ONE, {}, link=True)],
        family in ("logit", "multinomial", "ordered_logit"),
    )
    for verb, applies, combine in (
        (sw.odds_ratios, has_odds, np.exp),
        (
            sw.percent_changes,
            has_odds or family in ("loglinear", "poisson", "negbin", "gamma"),
            lambda d: 100 * (np.exp(d) - 1),
        ),
    ):
        if applies:
            check_averages(oracle, functools.partial(verb, model, "x"), on_link, combine)
        else:
            assert family.removeprefix("log") in str(refusal_or(lambda verb=verb: verb(model)))


@EVERY_FIT
def test_draws_are_near_the_oracle_or_refused(family, weights):
    model, oracle = pair(family, weights)
    slope, everyone = [weighted_sum(oracle, difference("b", 0, 1), {})], np.ones(len(DATA))
    for vcov, like in ((sw.Simulation(400, 1), "model"), (sw.Bootstrap(150, 1), "unconditional")):
        estimate, error = oracle.average(slope, lambda value: value, like, everyone)
        result = sw.avg_slopes(model, "b", vcov=vcov)
        np.testing.assert_allclose(column(result), estimate, rtol=1e-6)
        np.testing.assert_allclose(column(result, "std_error"), error, rtol=0.25, atol=0.1 * error.max())


@pytest.mark.parametrize("family", OUTCOMES)
@pytest.mark.parametrize(
    "vcov", [None, False, "~firm", "unconditional", sw.Simulation(20, 1), sw.Bootstrap(8, 1)], ids=str
)
def test_every_call_answers_in_words_and_tables_or_refuses(family, vcov):
    model, has_curve = pair(family, "frequency")[0], family.removeprefix("ordered_") in CDFS
    calls = [(getattr(sw, prefix + verb), arguments) for verb, arguments, _ in LINEAR[::2] for prefix in ("", "avg_")]
    calls += [
        (sw.changes, ()),
        (sw.odds_ratios, ()),
        (sw.percent_changes, ()),
        (sw.midpoint, ("z",)),
        (sw.max_slopes, ()),
    ]
    answered = set()
    for (verb, arguments), options in itertools.product(
        calls, ({}, {"at": {"b": [0, 1]}, "by": "h"}, {"newdata": "atmeans"})
    ):
        result = refusal_or(functools.partial(verb, model, *arguments, vcov=vcov, **options))
        if isinstance(result, sw.Estimates):
            answered.add(verb.__name__)
            assert result.explain() and "Estimate" in repr(result)
    assert {"avg_predictions", "avg_slopes", "avg_interactions", "changes"} <= answered
    assert ("midpoint" in answered) == (has_curve and vcov != "unconditional")
