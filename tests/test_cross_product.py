"""Models, awkward data, weights, kinds of error, questions, scales and shapes of result, against the dense oracle.

The whole product is too large to run, so a seeded sample is, in which every two choices that can meet do.
"""

import functools
import itertools
import random
from typing import NamedTuple

import numpy as np
import polars as pl
import pytest
from oracle import COUNTS, crossed, derivative, difference, oracle_of, refusal_or, weighted_sum
from support import IN_PARTS, MODELS, RIGHT, assert_limits_hold, column, fit, refuses, table_in_parts

import slopewise as sw

WEIGHTS = {"unweighted": {}, "frequency": {"freq_weights": "fw"}, "sampling": {"sample_weights": "pw"}}
VCOVS = ["model", "robust", "HC0", "HC1", "HC2", "HC3", "CR1~firm", "CR1~firm+year", "unconditional"]
AT = {"observed": [], "one_value": [2.0], "three_values": [1.5, 2.0, 3.0]}  # of z
TWO_PARTS = [name for name, (*_, options) in IN_PARTS.items() if "zero" in options]
WITH_COUNTS = [name for name in MODELS if name.endswith(("poisson", "negbin"))]
WITH_CURVES = [name for name in MODELS if name.endswith(("logit", "probit", "cloglog", "beta"))]
WITH_ODDS = [name for name in MODELS if name.endswith(("logit", "multinomial", "beta"))]
WITH_LOG_LINKS = ["loglinear", "poisson", "negbin", "gamma"]
WITH_LEVERAGES = ["logit", "probit", "cloglog", "linear", "loglinear", "poisson", "negbin", "gamma"]
WITH_LOWEST_OUTCOME = [n for n in MODELS if n.endswith(("logit", "probit", "cloglog", "multinomial"))] + WITH_COUNTS[:4]
KINDS = {"response": MODELS, "link": MODELS, "counts": WITH_COUNTS} | dict.fromkeys(
    ("zero", "count", "positive"), TWO_PARTS
)


class Question(NamedTuple):
    verb: str
    arguments: tuple
    outputs: list  # for each, the weighted sums of predictions that are averaged and then combined
    combine: object = lambda value: value
    options: dict = {}  # noqa: RUF012


PLUS_ONE, X, B = difference("x", lambda v: v, lambda v: v + 1), derivative("x"), difference("b", 0, 1)
SIDES = [[(1, [("b", value)])] for value in (0, 1)]
# These have a row-level form, and an average with `avg_`.
LINEAR = {
    "predictions": Question("predictions", (), [[[(1, [])]]]),
    "slopes": Question("slopes", (["x", "b"],), [[X], [B]]),
    "plus_one": Question("comparisons", ("x",), [[PLUS_ONE]]),
    "pairwise": Question(
        "comparisons", ({"g": "pairwise"},), [[difference("g", *pair)] for pair in itertools.combinations("abc", 2)]
    ),
    "two_slopes": Question("interactions", (["x", "z"],), [[crossed(X, derivative("z"))]]),
    "slope_by_level": Question(
        "interactions", ({"x": None, "g": ["a", "c"]},), [[crossed(X, difference("g", "a", "c"))]]
    ),
    "two_changes": Question("interactions", ({"b": None, "x": [-1, 1]},), [[crossed(B, difference("x", -1.0, 1.0))]]),
}
NONLINEAR = {
    "ratio": Question("comparisons", ("b",), [SIDES], lambda lo, hi: hi / lo, {"comparison": "ratio"}),
    "function": Question(
        "comparisons", ("b",), [SIDES], lambda lo, hi: hi * hi - lo, {"comparison": lambda hi, lo: hi * hi - lo}
    ),
    "semi_elasticity": Question(
        "slopes", ("x",), [[X, [(1, [])]]], lambda slope, mean: slope / mean, {"slope": "eydx"}
    ),
}
COMBINED_IN_EACH_ROW = ("function", "semi_elasticity")
QUESTIONS = LINEAR | NONLINEAR


@functools.cache
def awkward(kind):
    """The table, the terms that are added to the formula, and the oracle's arguments."""
    data = table_in_parts(400, 1)
    is_odd = data.index < (6 if kind == "rare" else 20)
    data = data.assign(k=np.where(is_odd, "odd", "usual"), many=1000 * data.fw)  # so the odd level is the reference
    if kind == "rare":
        data.loc[is_odd, ["y", "vote", "level", "grade"]] = [[k % 2, k % 2, k % 3, k % 3] for k in range(6)]
        return data, " + k", {"right": RIGHT + " + k"}
    if kind == "collinear":
        return data.assign(twin=np.where(is_odd, 3.5, -1)), " + k + twin", {"right": RIGHT + " + k"}
    if kind == "separated":
        data.loc[is_odd, ["y", "vote", "level", "grade", "count", "visits"]] = 0
        return data, " + k", {"separated": is_odd}
    return data, "", {}


@functools.cache
def pair(name, table, weights):
    (data, terms, own), options = awkward(table), WEIGHTS.get(weights, {"freq_weights": weights})
    oracle = oracle_of(name, data, options.get("freq_weights"), options.get("sample_weights"), **own)
    return fit(name, data, RIGHT + terms, vcov="model", **options), oracle


def covering(cases):
    """Some of the cases, which between them hold every two values that any case holds together."""
    holders = {}
    for case in cases:
        for two in itertools.combinations(enumerate(case), 2):
            holders.setdefault(two, []).append(case)
    chosen, unseen = [], set(holders)
    for two in sorted(holders, key=lambda two: len(holders[two])):
        if two in unseen:
            news = {case: unseen.intersection(itertools.combinations(enumerate(case), 2)) for case in holders[two][:30]}
            chosen.append(max(news, key=lambda case: len(news[case])))
            unseen -= news[chosen[-1]]
    return sorted(chosen)


def applies(name, table, weights, vcov, question, kind, at, shape):
    if name not in KINDS[kind] or (vcov in ("HC2", "HC3") and name not in WITH_LEVERAGES):
        return False
    if (vcov, shape) == ("unconditional", "rows") or (question in NONLINEAR and kind == "link"):
        return False
    # A separated row has no finite link, and no ratio.
    return table != "separated" or (kind in ("response", "counts") and question in LINEAR)


def sampled_cases():
    rng = random.Random(0)
    every = list(itertools.product(MODELS, ("ordinary", "rare", "collinear", "separated"), WEIGHTS))
    rng.shuffle(every)
    fits = covering([each for each in every if each[1] != "separated" or each[0] in WITH_LOWEST_OUTCOME])
    choices = [list(each) for each in (VCOVS, QUESTIONS, KINDS, AT, ("average", "by", "rows"))]
    drawn = ((*rng.choice(fits), *map(rng.choice, choices)) for _ in range(30_000))
    return covering([case for case in drawn if applies(*case)])


def expected(oracle, question, kind, at, vcov, rows):
    """Estimates and errors, by output, then by outcome. `rows` are those averaged, or None for each in turn."""
    found, asked = [], QUESTIONS[question]
    for sums in asked.outputs:
        sides, combine = [weighted_sum(oracle, steps, at, kind) for steps in sums], asked.combine

        def in_each_row(theta, sides=sides):
            return asked.combine(*(side(theta) for side in sides))

        if rows is None:
            found.append(oracle.errors(lambda theta, f=in_each_row: f(theta).T, vcov))
        elif question in COMBINED_IN_EACH_ROW:
            found.append(oracle.average([in_each_row], lambda value: value, vcov, rows))
        else:
            found.append(oracle.average(sides, combine, vcov, rows))
    return map(np.concatenate, zip(*found, strict=True))


def cells(result, data, at, shape):
    """The parts of a result, found by their labels, each with its `at` and the rows that it averages."""
    table, seen = result.to_polars(), 0
    for z, h in itertools.product(AT[at] or [None], "uv" if shape == "by" else [None]):
        part = table.filter(True, *(pl.col(name) == value for name, value in {"z": z, "h": h}.items() if value))
        rows = data.h.eq(h).to_numpy() if h else np.ones(len(data))
        seen += len(part)
        yield part, {"z": z} if z else {}, None if shape == "rows" else rows
    assert seen == len(table)


def ask(model, question, kind, at, shape, vcov):
    verb, arguments, _, _, options = QUESTIONS[question]
    options = options | ({"counts": COUNTS} if kind == "counts" else {"type": kind})
    options |= {"at": {"z": AT[at]} if AT[at] else None, "by": "h" if shape == "by" else None}
    return getattr(sw, verb if shape == "rows" else f"avg_{verb}")(model, *arguments, vcov=vcov, **options)


def assert_agrees(result, estimate, std_error):
    scale = np.abs(estimate).max() + np.nan_to_num(std_error).max() + 1e-3
    np.testing.assert_allclose(column(result), estimate, rtol=2e-6, atol=2e-7 * scale)
    # Where nothing can vary, the sign of a two-way variance is mere rounding.
    found = np.where(std_error == 0, np.nan_to_num(column(result, "std_error")), column(result, "std_error"))
    np.testing.assert_allclose(found, std_error, rtol=2e-6, atol=2e-7 * scale)


@pytest.mark.parametrize("case", sampled_cases(), ids="-".join)
def test_answers(case):
    name, table, weights, vcov, question, kind, at, shape = case
    model, oracle = pair(name, table, weights)
    result = ask(model, question, kind, at, shape, vcov)
    assert_limits_hold(result)
    for part, values, rows in cells(result, oracle.data, at, shape):
        estimate, std_error = expected(oracle, question, kind, values, vcov, rows)
        if table == "separated" and shape == "rows":
            std_error[np.resize(oracle.data.k == "odd", len(std_error))] = np.nan
        assert_agrees(part, estimate, std_error)


# The correction leaves out a smearing factor, and depends on how a scale equation is centred.
LIKE_THE_ORACLE = [name for name in MODELS if name != "loglinear" and not name.startswith("scaled")]


@pytest.mark.parametrize(("name", "weights"), list(zip(LIKE_THE_ORACLE, itertools.cycle(WEIGHTS))))
def test_bell_and_mccaffreys_errors(name, weights):
    model, oracle = pair(name, "collinear", weights)
    found = ask(model, "slopes", "response", "observed", "average", "~firm")
    assert_agrees(found, *expected(oracle, "slopes", "response", {}, "~firm", np.ones(len(oracle.data))))


@pytest.mark.parametrize("name", MODELS)
def test_shortcuts(name):
    model, oracle = pair(name, "ordinary", "many")
    on_link, everyone = weighted_sum(oracle, PLUS_ONE, {}, "link"), np.ones(len(oracle.data))
    change = oracle.average([weighted_sum(oracle, PLUS_ONE, {})], lambda value: value, "robust", everyone)
    assert_agrees(sw.changes(model, "x", amounts="+1", vcov="robust"), *change)
    before, after = (oracle.under(changes, {}) for _, changes in PLUS_ONE)
    logs = (lambda theta: np.log(after(theta) / before(theta))) if name in TWO_PARTS else on_link
    for verb, models, combine in (
        (sw.odds_ratios, WITH_ODDS, np.exp),
        (sw.percent_changes, WITH_ODDS + WITH_LOG_LINKS + TWO_PARTS, lambda d: 100 * (np.exp(d) - 1)),
    ):
        if name in models:
            assert_agrees(verb(model, "x", vcov="CR1~firm"), *oracle.average([logs], combine, "CR1~firm", everyone))
        else:
            with refuses(MODELS[name][1]):
                verb(model)
    if name not in WITH_LEVERAGES:
        with refuses("leverages"):
            sw.avg_slopes(model, vcov="HC3")


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    ("vcov", "like"),
    [(sw.Simulation(1500, 1), "model"), (sw.Bootstrap(60, 1), "unconditional")],
    ids=["simulation", "bootstrap"],
)
def test_draws_of_a_large_sample_agree_with_the_delta_method(name, vcov, like):
    model, oracle = pair(name, "ordinary", "many")
    noise = (2 * vcov.draws) ** -0.5  # the relative error of a standard deviation of that many draws
    for part, values, rows in cells(
        ask(model, "slopes", "response", "three_values", "by", vcov), oracle.data, "three_values", "by"
    ):
        estimate, std_error = expected(oracle, "slopes", "response", values, like, rows)
        np.testing.assert_allclose(column(part), estimate, rtol=1e-5, atol=1e-8)
        np.testing.assert_allclose(column(part, "std_error"), std_error, rtol=4 * noise)


@pytest.mark.parametrize(
    ("name", "vcov"),
    list(
        zip(MODELS, itertools.cycle([None, False, "~firm", "unconditional", sw.Simulation(20, 1), sw.Bootstrap(4, 1)]))
    ),
    ids=str,
)
def test_every_call_answers_in_words_and_tables_unless_it_cannot(name, vcov):
    model = fit(name, awkward("ordinary")[0], "x * g + I(x**2) + z + b", freq_weights="fw")
    has_one_curve, of_rows = name in WITH_CURVES, {asked.verb: asked.arguments for asked in LINEAR.values()}
    calls = of_rows | {f"avg_{verb}": arguments for verb, arguments in of_rows.items()}
    calls |= {"changes": (), "odds_ratios": (), "percent_changes": (), "midpoint": ("z",), "max_slopes": ("z",)}
    for (verb, arguments), options in itertools.product(
        calls.items(), ({}, {"at": {"b": [0, 1]}, "by": "h"}, {"newdata": "atmeans"})
    ):
        result = refusal_or(functools.partial(getattr(sw, verb), model, *arguments, vcov=vcov, **options))
        if isinstance(result, sw.Estimates):
            assert result.explain() and "Estimate" in repr(result)
            assert_limits_hold(result)
            continue
        cannot = {
            "odds_ratios": name not in WITH_ODDS,
            "percent_changes": name not in WITH_ODDS + WITH_LOG_LINKS + TWO_PARTS,
            "midpoint": not has_one_curve or "by" in options or vcov == "unconditional",
            "max_slopes": not has_one_curve or options or vcov == "unconditional" or "scale" in MODELS[name][2],
        }
        is_about_sample = "newdata" not in options and verb not in of_rows
        assert cannot.get(verb) or (vcov == "unconditional" and not is_about_sample), (verb, options, result)
