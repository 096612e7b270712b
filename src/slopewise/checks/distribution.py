"""Checks of what a model assumes besides its mean: dispersion, zeros and proportional odds."""

import functools
from collections.abc import Iterator

import numpy as np

from slopewise.arrays import Array
from slopewise.checks.deletion import copies
from slopewise.checks.finding import LEVEL, Finding, least_of, title_of
from slopewise.checks.likelihood_ratio import WITH_ALPHA, columns_of, family_name
from slopewise.checks.moments import moment_test
from slopewise.data.block import OUTCOME, WEIGHT, Block
from slopewise.data.inventory import TRIALS
from slopewise.design.design import Design
from slopewise.errors import listing
from slopewise.families.base import Family
from slopewise.fitting.likelihood import Likelihood
from slopewise.public.model import Model

WIDE = 12  # columns, beyond which a factor is taken as a set of controls, and its levels are not examined one by one


def _kinds(block: Block) -> Array:
    """How many outcomes are fractions, how many exceed 1, and how many rows have several trials."""
    y, trials = block.columns[OUTCOME], block.columns.get(TRIALS, np.ones(1))
    return np.array([np.count_nonzero(y % 1), np.count_nonzero(y > 1), np.count_nonzero(trials > 1)])


def _are_counts(model: Model) -> bool:
    fractions, large, _ = model.fitted("This check")[1].rows.reduce(_kinds)
    return bool(large and not fractions)


def _extra_variance(family: Family, block: Block, eta: list[Array]) -> Array:
    """Chesher's (1984) score for a random term in the linear predictor, scaled so that no large row rules it."""
    found, trials = family.contributions(eta, block.columns[OUTCOME]), block.columns.get(TRIALS, 1)
    if family.outcome_kind == "binary":
        expected = family.fisher_weights(eta)
        size = trials * (0.25 if expected is None else expected)
    else:
        size = np.exp(eta[0][0])
    return (((trials * found.score[0]) ** 2 - trials * found.curvature[0, 0]) / (1 + size))[None]


def _centers(likelihood: Likelihood, theta: Array, block: Block) -> Array:
    squares = likelihood.contributions(block, theta).score[0] ** 2 * block.columns.get(WEIGHT, 1)
    return np.array([np.ones(block.size), squares, likelihood.eta(block, theta)[0][0]]) @ copies(block)


def _variance_trend(family: Family, variance: float, center: float, block: Block, eta: list[Array]) -> Array:
    """Koenker's (1981) form of Breusch and Pagan's test, along the fitted values."""
    score = family.contributions(eta, block.columns[OUTCOME]).score[0]
    return ((score**2 - variance / block.columns.get(WEIGHT, 1)) * (eta[0][0] - center))[None]


def _unequal_variance(model: Model) -> Iterator[Finding]:
    fit, sample = model.fitted("This check")
    size, squares, eta = sample.rows.reduce(functools.partial(_centers, fit.problem.likelihood, fit.theta))
    if model.specification.designs[0].is_constant:
        return
    (z,), (p,) = moment_test(model, functools.partial(_variance_trend, model.family, squares / size, eta / size))
    fault = f"The residuals spread {'more' if z > 0 else 'less'} at high fitted values than the errors assume."
    yield Finding.of("dispersion", p < LEVEL, fault, "Use vcov='HC3'.", statistic=z, p_value=p)


def dispersion(model: Model) -> Iterator[Finding]:
    sample, own, name = model.fitted("This check")[1], model.covariance, family_name(model)
    is_assumed = own is None or own.is_model_based
    if model.family.has_dispersion:
        yield from _unequal_variance(model) if is_assumed else ()
        return
    if name in WITH_ALPHA and _are_counts(model):
        subject, assumed, other = "counts", "a Poisson model assumes", f"family='{WITH_ALPHA[name]}'"
    elif TRIALS in sample.roles.weights and sample.rows.reduce(_kinds)[2]:
        subject, assumed, other = "successes", "independent trials would", ""
    else:
        return
    (z,), (p,) = moment_test(model, functools.partial(_extra_variance, model.family))
    fault = f"The {subject} vary {'more' if z > 0 else 'less'} than {assumed}."
    is_allowed = own is not None and (not own.is_model_based or own.dispersion not in (None, 1))
    remedy = "The errors already allow for that." if is_allowed else "Leave vcov out, for robust errors."
    if other and z > 0:
        remedy += f" For the probabilities of counts, use {other}."
    yield Finding.of("dispersion", p < LEVEL, fault, remedy, statistic=z, p_value=p)


def _extra_zeros(family: Family, block: Block, eta: list[Array]) -> Array:
    expected = np.exp(family.contributions(eta, np.zeros(block.size)).objective)
    return ((block.columns[OUTCOME] == 0) - expected)[None]


def _zero_totals(likelihood: Likelihood, theta: Array, block: Block) -> Array:
    extra = _extra_zeros(likelihood.family, block, likelihood.eta(block, theta))[0]
    is_zero = block.columns[OUTCOME] == 0
    return np.array([is_zero, is_zero - extra]) @ block.fit_weights_or_ones()


def zeros(model: Model) -> Iterator[Finding]:
    (fit, sample), name = model.fitted("This check"), family_name(model)
    if name not in ("poisson", "negbin") or not _are_counts(model):
        return
    totals = sample.rows.reduce(functools.partial(_zero_totals, fit.problem.likelihood, fit.theta))
    seen, expected = totals / fit.at.weight
    if max(seen, expected) * sample.nobs < 5:  # too few to have a distribution
        yield Finding.of("zeros", False, "", f"Use family='hurdle_{name}'.")
        return
    (z,), (p,) = moment_test(model, functools.partial(_extra_zeros, model.family))
    fault = f"{seen:.1%} of the counts are 0, and the model expects {expected:.1%}."
    others = [f"hurdle_{name}"]
    if z > 0:
        others = [*(["negbin"] if name == "poisson" else []), f"zero_inflated_{name}", *others]
    remedy = f"Use family={' or '.join(map(repr, others))}."
    yield Finding.of("zeros", p < LEVEL, fault, remedy, statistic=z, p_value=p)


def _cut_scores(family: Family, design: Design, columns: Array, cuts: int, block: Block, eta: list[Array]) -> Array:
    """The score for giving each column a coefficient of its own at each cut, by column and then by cut."""
    scores = family.contributions(eta, block.columns[OUTCOME]).score[1 : 1 + cuts]
    return (columns_of(design, block)[0][columns, None] * scores).reshape(-1, block.size)


def proportional_odds(model: Model) -> Iterator[Finding]:
    design = model.specification.designs[0]
    if model.family.outcome_kind != "ordered":
        return
    narrow = [index for index, group in enumerate(design.groups) if index and len(group.columns) <= WIDE]
    if not narrow:
        return
    columns, cuts = design.columns_of(narrow), len(model.family.levels) - 1
    cuts = 1 if cuts == 2 else cuts  # the scores of two cuts add up to 0, and so are one test
    moment = functools.partial(_cut_scores, model.family, design, columns, cuts)
    z, p = (own.reshape(-1, cuts) for own in moment_test(model, moment, len(columns) * cuts))
    tests = int(np.isfinite(p).sum())
    for index in narrow:
        own = np.isin(columns, design.groups[index].columns)
        if np.isnan(p[own]).all():
            continue
        p_value, statistic = least_of(np.nanmin(p[own]), tests), np.nanmax(np.abs(z[own]))
        names = sorted(design.terms[index].variables)
        fault = f"The effect of {listing(title_of(model, name) for name in names)} differs between the cuts."
        remedy = f"Use nonparallel={names!r}, or family='multinomial'."
        term = design.groups[index].label
        yield Finding.of(
            "proportional odds", p_value < LEVEL, fault, remedy, term, statistic=statistic, p_value=p_value
        )
