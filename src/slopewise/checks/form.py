"""Checks of the form of the mean. Each adds terms that the model says are needless, and tests them."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy import special

from slopewise.builders.refit import Product, own_errors, quoted, refit
from slopewise.checks.distribution import WIDE
from slopewise.checks.finding import LEVEL, Finding, least_of, title_of
from slopewise.checks.likelihood_ratio import p_value_of
from slopewise.checks.nesting import family_name
from slopewise.data.block import Block
from slopewise.data.summaries import distribution
from slopewise.data.variables import Variable
from slopewise.design import bases
from slopewise.design.expressions import Column, Expression, times
from slopewise.design.terms import Categorical, Component, Numeric
from slopewise.errors import SlopewiseError, listing
from slopewise.estimates.gradients import Gradients
from slopewise.estimates.multiplicity import wald
from slopewise.estimates.numbers import Numbers
from slopewise.estimates.spread import DeltaMethod
from slopewise.families.links import LOGIT
from slopewise.fitting.at_peak import AtPeak
from slopewise.inference.fitted_likelihood import FittedLikelihood
from slopewise.inference.vcov import CR2, Default, NoErrors, Sandwich, Vcov
from slopewise.predictors.base import LINK, Predictor
from slopewise.predictors.quoting import Quoted
from slopewise.predictors.regression import Regression
from slopewise.public.model import Model

OTHER_LINKS = {
    "logit": ("probit", "cloglog"),
    "probit": ("logit", "cloglog"),
    "cloglog": ("logit", "probit"),
    "ordered_logit": ("ordered_probit",),
    "ordered_probit": ("ordered_logit",),
}
# Harrell's quantiles for the knots of a natural spline.
_FOUR_KNOTS, _FIVE_KNOTS = (0.05, 0.35, 0.65, 0.95), (0.05, 0.275, 0.5, 0.725, 0.95)
_MOST_PREDICTORS = 4  # of a multinomial model, each of whose curves goes into every equation


def _errors_for_tests(model: Model) -> Vcov:
    """The model's own kind; but of its sandwiches, the one whose joint tests hold their level."""
    errors = own_errors(model, "sw.check")
    if isinstance(errors, Sandwich):
        return Sandwich(errors.sampling, CR2)
    return Default() if isinstance(errors, NoErrors) else errors


def _test_added(model: Model, products: Sequence[Product]) -> dict[str, float] | None:
    """By the likelihood ratio if the errors are model-based, and else by Wald's test. None if they add nothing."""
    vcov = _errors_for_tests(model)
    try:
        larger = refit(model, products=products, vcov=vcov)
    except SlopewiseError as error:  # whose advice is for a model that the user never wrote
        raise SlopewiseError("These data cannot bear the larger model that the test needs.") from error
    small, large = (FittedLikelihood.of(own, "This check") for own in (model, larger))
    errors, listed = larger.covariance, Quoted(larger.predictor.of_coefficients)
    assert errors is not None
    before = {(each.equation, each.term) for each in Quoted(model.predictor).coefficients}
    values, designs = listed.estimates(), larger.specification.designs
    is_new = np.array(
        [
            (each.equation, each.term) not in before and not designs[each.equation].is_constant
            for each in listed.coefficients
        ]
    )
    is_new &= ~listed.is_dropped
    if not (df := int(is_new.sum())):
        return None
    if errors.is_model_based and not large.fit.is_firth and not model.predictor.groupings:  # whose groups may be few
        statistic = max(2 * (large.objective - small.objective), 0)
        if not larger.family.has_dispersion and errors.dispersion in (None, 1):
            p_value = p_value_of(statistic, df, small, large, is_adjusted=large.is_crowded or large.is_corrected)
            return {"statistic": statistic, "df": df, "p_value": p_value}
        statistic /= df * large.fit.dispersion(large.sample)
        p_value = special.fdtrc(df, large.fit.residual_dof(large.sample.nobs), statistic)
        return {"statistic": statistic, "df": df, "p_value": p_value}
    gradients = listed.changes(larger.predictor.coefficient_changes(errors.root))
    is_new &= np.isfinite(values + errors.variance.of(gradients))
    if not is_new.any():
        raise SlopewiseError("The terms that it adds rest on single rows or clusters.")
    found = wald(Numbers(values[is_new], DeltaMethod(Gradients(gradients[is_new]), errors.variance)), 0)
    return {"statistic": found.statistic, "df": found.rank, "p_value": found.p_value}


def _bend(model: Model, label: str, argument: Expression, quantiles: Sequence[float]) -> Numeric | None:
    """The curves that make a natural spline of a straight line. None where there are too few values to bend."""
    sample = model.estimated("This check")[1]
    found = distribution(sample.compact, Numeric(label, argument).column, Block.fit_weights)
    values = found.values[np.append(True, np.diff(found.values) > 1e-9 * np.ptp(found.values))]
    knots = np.unique([found.quantile(share, sample.nobs) for share in quantiles])
    if len(values) < 3:
        return None
    if len(knots) < 3 or len(values) <= len(quantiles) or np.diff(knots).min() < 1e-6 * np.ptp(knots):
        knots = np.quantile(values, [0, 0.5, 1])
    curves = bases.natural_splines(knots, np.eye(len(knots))[:, 1:-1])
    return Numeric(f"spline({label})", bases.Basis(curves, argument), len(knots) - 2)


def _add_index(at: AtPeak, names: Sequence[str], block: Block) -> Block:
    eta = np.where(at.is_separated(block), 0, at.eta(block)[0])  # those rows have no say in any fit
    return block.with_columns(dict(zip(names, eta, strict=True)))


def _add_own_index(predictor: Predictor, name: str, block: Block) -> Block:
    eta = predictor.values(block, LINK)[0]
    return block.with_columns({name: np.broadcast_to(np.nan_to_num(eta), block.size)})


def _with_index(model: Model) -> tuple[Model, list[str]]:
    """With the main equation's linear predictors as further variables of its sample."""
    likelihood = FittedLikelihood.of(model, "This check")
    sample = likelihood.sample
    names = [f"\0index{number}" for number in range(len(model.specification.equations[0].labels))]
    # Outside the logit, a short panel's effects carry each row's own noise, and their curves would seem to fit it.
    is_noisy = model.family.link not in (None, LOGIT) and bool(model.predictor.absorbed) and likelihood.is_crowded
    if likelihood.by_rows is None or is_noisy:  # then the effects are left out
        own = model.predictor.of_coefficients
        add = functools.partial(_add_own_index, Regression(own.specification, np.nan_to_num(own.parameters)), names[0])
    else:
        add = functools.partial(_add_index, likelihood.at, names)
    variables = {**sample.variables, **{name: Variable(name, "number") for name in names}}
    glimpsed = np.zeros(max(map(len, sample.glimpse.values()), default=0))  # no link to another column is meant
    sample = dataclasses.replace(sample, glimpse={**sample.glimpse, **dict.fromkeys(names, glimpsed)})
    sample = dataclasses.replace(
        sample, rows=sample.rows.mapped(add), compact=sample.compact.mapped(add), variables=variables
    )
    return dataclasses.replace(model, sample=sample), names


def _test_index(model: Model, term: Callable[[Model, str], Numeric | None]) -> dict[str, float] | None:
    model, names = _with_index(model)
    if len(names) > _MOST_PREDICTORS:
        raise SlopewiseError(f"It takes an outcome of up to {_MOST_PREDICTORS + 1} levels.")
    products: list[Product] = [(part,) for name in names if (part := term(model, name))]
    return _test_added(model, products) if products else None


def calibration(model: Model) -> Iterator[Finding]:
    found = _test_index(model, lambda wider, name: _bend(wider, name, Column(name), _FIVE_KNOTS))
    if found is not None:
        fault = "Over some range of the predictions, the outcomes run above or below them."
        yield Finding.of("calibration", found["p_value"] < LEVEL, fault, "Add splines or product terms.", None, **found)


def link(model: Model) -> Iterator[Finding]:
    """Pregibon's (1980) test, which for least squares is Ramsey's."""
    found = _test_index(model, lambda _, name: Numeric(f"square({name})", times(Column(name), Column(name))))
    if found is not None:
        fault = "The square of the linear predictor improves the fit, so the link is wrong or a term is missing."
        others = OTHER_LINKS.get(family_name(model))
        other = f"try family={' or '.join(map(repr, others))}" if others else "model the outcome on another scale"
        yield Finding.of(
            "link", found["p_value"] < LEVEL, fault, f"Add splines or product terms, or {other}.", None, **found
        )


def main_terms(model: Model) -> dict[frozenset[str], Component]:
    """The first part in which each variable, or each function of several, enters the main equation.

    A column that was made from others is left out, as their powers and products in the formula are.
    """
    found: dict[frozenset[str], Component] = {}
    for product in model.specification.designs[0].products:
        for part in product:
            if part.variables.isdisjoint(model.specification.links.unlisted):
                found.setdefault(part.variables, part)
    return found


def splines(model: Model) -> dict[str, Numeric]:
    """For each number that has no spline or polynomial yet, by the label of its term."""
    parts = [part for product in model.specification.designs[0].products for part in product]
    flexible = {part.variables for part in parts if isinstance(part, Numeric) and part.width is not None}
    return {
        part.label: bend
        for names, part in main_terms(model).items()
        if isinstance(part, Numeric) and names not in flexible
        if not all(model.variables[name].is_discrete for name in names)
        if (bend := _bend(model, part.label, part.expression, _FOUR_KNOTS))
    }


def _written(model: Model, label: str) -> str:
    return quoted(label) if label in model.variables else label


def linearity(model: Model) -> Iterator[Finding]:
    tested = {}
    for label, bend in (bends := splines(model)).items():
        try:
            if (found := _test_added(model, [(bend,)])) is not None:
                tested[label] = found
        except SlopewiseError as error:
            yield Finding("linearity", None, f"For {title_of(model, label)}. {error}", "", label)
    for label, found in tested.items():
        found["p_value"] = least_of(found["p_value"], len(tested))
        fault = f"The effect of {title_of(model, label)} bends in a way that the formula does not allow."
        remedy = f"Use a spline: cr({_written(model, label)}, df={len(bends[label].column_names) + 2})."
        yield Finding.of("linearity", found["p_value"] < LEVEL, fault, remedy, label, **found)


def other_terms(model: Model, focus: str) -> list[Component]:
    """The main terms that stay as they are when the focus changes."""
    moved = model.specification.links.moved_by([focus])
    return [part for names, part in main_terms(model).items() if names.isdisjoint(moved)]


def is_wide(part: Component) -> bool:
    return isinstance(part, Categorical) and len(part.levels) > WIDE


def focus_products(model: Model, focus: str) -> list[Product]:
    """Those with each other variable that the model lacks, apart from factors of many levels."""
    terms = main_terms(model)
    if (own := terms.get(frozenset([focus]))) is None or is_wide(own):
        return []
    present = {frozenset(product) for product in model.specification.designs[0].products}
    pairs = [(own, part) for part in other_terms(model, focus) if not is_wide(part)]
    return [pair for pair in pairs if frozenset(pair) not in present]


def products(model: Model, focus: str) -> Iterator[Finding]:
    if (added := focus_products(model, focus)) and (found := _test_added(model, added)) is not None:
        others = [product[1].label for product in added]
        named = listing(title_of(model, label) for label in others)
        fault = f"The coefficient of {title_of(model, focus)} varies with {'some of ' if others[1:] else ''}{named}."
        terms = " + ".join(_written(model, label) for label in others)
        remedy = f"Add {_written(model, added[0][0].label)}:{f'({terms})' if others[1:] else terms}."
        yield Finding.of("products", found["p_value"] < LEVEL, fault, remedy, focus, **found)
