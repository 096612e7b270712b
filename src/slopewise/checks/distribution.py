"""Checks of what a model assumes besides its mean: dispersion, zeros and proportional odds."""

import functools
from collections.abc import Iterator

import numpy as np

from slopewise.arrays import Array
from slopewise.checks.deletion import LEVERAGE, copies, with_leverages
from slopewise.checks.finding import LEVEL, Finding, least_of, title_of
from slopewise.checks.moments import moment_test
from slopewise.checks.nesting import WITH_ALPHA, columns_of, family_name
from slopewise.data.block import OUTCOME, WEIGHT, Block
from slopewise.data.inventory import TRIALS
from slopewise.design.design import Design
from slopewise.errors import SlopewiseError, listing
from slopewise.families.base import Family
from slopewise.families.negbin import NegativeBinomial
from slopewise.families.poisson import Poisson
from slopewise.fitting.at_peak import AtPeak
from slopewise.inference.fitted_likelihood import FittedLikelihood
from slopewise.public.model import Model

WIDE = 12  # columns, beyond which a factor is taken as a set of controls, and its levels are not examined one by one


def _kinds(block: Block) -> Array:
    """How many outcomes are fractions, how many exceed 1, and how many rows have several trials."""
    y, trials = block.columns[OUTCOME], block.columns.get(TRIALS, np.ones(1))
    return np.array([np.count_nonzero(y % 1), np.count_nonzero(y > 1), np.count_nonzero(trials > 1)])


def _are_counts(model: Model) -> bool:
    fractions, large, _ = model.estimated("This check")[1].rows.reduce(_kinds)
    return bool(large and not fractions)


def _extra_variance(family: Family, block: Block, eta: list[Array]) -> Array:
    """Chesher's (1984) score for a random term in the linear predictor, scaled so that no large row rules it."""
    found, trials = family.contributions(eta, block.columns[OUTCOME]), block.columns.get(TRIALS, 1)
    leverage = block.columns.get(LEVERAGE, 0)
    left = 1 - leverage  # of the variance, given the total of a row's group
    if family.outcome_kind == "binary":
        expected, left = family.fisher_weights(eta), left / np.maximum(1 - leverage / trials, 1e-9)
        size = trials * (0.25 if expected is None else expected)
    else:
        size = np.exp(eta[0][0])
    return (((trials * found.score[0]) ** 2 - left * trials * found.curvature[0, 0]) / (1 + size))[None]


def _centers(at: AtPeak, block: Block) -> Array:
    squares = at.contributions(block).score[0] ** 2 * block.columns.get(WEIGHT, 1)
    left = 1 - block.columns.get(LEVERAGE, np.zeros(block.size))
    return np.array([left, squares, left * at.eta(block)[0][0]]) @ copies(block)


def _variance_trend(family: Family, variance: float, center: float, block: Block, eta: list[Array]) -> Array:
    """Koenker's (1981) form of Breusch and Pagan's test, along the fitted values."""
    score = family.contributions(eta, block.columns[OUTCOME]).score[0]
    expected = variance * (1 - block.columns.get(LEVERAGE, 0))
    return ((score**2 - expected / block.columns.get(WEIGHT, 1)) * (eta[0][0] - center))[None]


def _unequal_variance(model: Model) -> Iterator[Finding]:
    likelihood = FittedLikelihood.of(model, "This check")
    size, squares, eta = likelihood.sample.rows.reduce(functools.partial(_centers, likelihood.at))
    if model.specification.designs[0].is_constant:
        return
    (z,), (p,) = moment_test(model, functools.partial(_variance_trend, model.family, squares / size, eta / size))
    fault = f"The residuals spread {'more' if z > 0 else 'less'} at high fitted values than the errors assume."
    yield Finding.of("dispersion", p < LEVEL, fault, "Use vcov='HC3'.", statistic=z, p_value=p)


def _within_groups(model: Model) -> Iterator[Finding]:
    """Given the fitted random effects, as the default errors test it."""
    from slopewise.inference import mixed  # only then, for the sake of a cold start

    is_poisson = family_name(model) == "poisson" and _are_counts(model)
    if is_poisson or model.estimated("This check")[1].rows.reduce(_kinds)[2]:
        reason = mixed.reason_for_sandwich(model)
        remedy = "Use family='negbin'." if is_poisson else "Add a random effect for each row."
        yield Finding.of("dispersion", reason is not None, f"Within groups, {reason and reason.text}.", remedy)


def dispersion(model: Model) -> Iterator[Finding]:
    sample, own, name = model.estimated("This check")[1], model.covariance, family_name(model)
    is_assumed = own is None or own.is_model_based
    if model.predictor.groupings and not model.family.has_dispersion:
        yield from _within_groups(model)
        return
    if model.family.has_dispersion:
        yield from _unequal_variance(with_leverages(model)) if is_assumed else ()
        return
    if name in WITH_ALPHA and _are_counts(model):
        subject, assumed, other = "counts", "a Poisson model assumes", f"family='{WITH_ALPHA[name]}'"
    elif TRIALS in sample.roles.weights and sample.rows.reduce(_kinds)[2]:
        subject, assumed, other = "successes", "independent trials would", ""
    else:
        return
    (z,), (p,) = moment_test(with_leverages(model), functools.partial(_extra_variance, model.family))
    fault = f"The {subject} vary {'more' if z > 0 else 'less'} than {assumed}."
    is_allowed = own is not None and (not own.is_model_based or own.dispersion not in (None, 1))
    remedy = "The errors already allow for that." if is_allowed else "Leave vcov out, for robust errors."
    if other and z > 0:
        remedy += f" For the probabilities of counts, use {other}."
    yield Finding.of("dispersion", p < LEVEL, fault, remedy, statistic=z, p_value=p)


def _extra_zeros(family: Family, block: Block, eta: list[Array]) -> Array:
    logs = family.contributions(eta, np.zeros(block.size)).objective
    if LEVERAGE in block.columns and isinstance(family, Poisson):  # given its group's total, a count is binomial
        share = np.clip(block.columns[LEVERAGE], 1e-12, 1 - 1e-12)
        logs = logs * -np.log1p(-share) / share
    expected = np.exp(logs)
    return ((block.columns[OUTCOME] == 0) - expected)[None]


def _zero_totals(at: AtPeak, block: Block) -> Array:
    extra = _extra_zeros(at.family, block, at.eta(block))[0]
    is_zero = block.columns[OUTCOME] == 0
    return np.array([is_zero, is_zero - extra]) @ block.fit_weights_or_ones()


def zeros(model: Model) -> Iterator[Finding]:
    name = family_name(model)
    if name not in ("poisson", "negbin") or not _are_counts(model):
        return
    if isinstance(model.family, NegativeBinomial) and FittedLikelihood.of(model, "This check").is_crowded:
        raise SlopewiseError("With so few rows to a parameter alpha is biased, and so are the zeros that it predicts.")
    model = with_leverages(model)
    fit, sample = model.estimated("This check")
    totals = sample.rows.reduce(functools.partial(_zero_totals, FittedLikelihood.of(model, "This check").at))
    seen, expected = totals / fit.total_weight
    if max(seen, expected) * sample.nobs < 5:  # too few to have a distribution
        yield Finding.of("zeros", False, "", f"Use family='hurdle_{name}'.")
        return
    (z,), (p,) = moment_test(model, functools.partial(_extra_zeros, model.family))
    fault = f"{seen:.1%} of the counts are 0, and the model expects {expected:.1%}."
    others = [f"hurdle_{name}"]
    if z > 0:
        others = [*(["negbin"] if name == "poisson" else []), f"zero_inflated_{name}", *others]
    remedy = f"Use family={' or '.join(map(repr, others))}."
    if model.predictor.absorbed:  # which no model in two parts takes
        remedy = "Cluster the errors, so that effects on the mean do not rest on the distribution."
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
