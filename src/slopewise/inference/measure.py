"""An estimand's values with the kind of uncertainty that was asked for."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from slopewise import limits
from slopewise.arrays import Array
from slopewise.data.rows import MemoryRows
from slopewise.engine.averages import Averages, Outputs, Plan, average, outputs
from slopewise.engine.estimand import Estimand
from slopewise.engine.rowwise import RowResults
from slopewise.errors import SlopewiseError
from slopewise.estimates.gradients import Gradients
from slopewise.estimates.numbers import Numbers
from slopewise.estimates.scales import Scale
from slopewise.estimates.spread import DeltaMethod, Draws, Separate, Spread
from slopewise.inference import lone_clusters
from slopewise.inference.covariance import covariance
from slopewise.inference.draws import Bootstrapped, ParameterDraws, Simulated
from slopewise.inference.replay import draw_averages, draw_rows
from slopewise.inference.sandwich import own_sandwich
from slopewise.inference.unconditional import unconditional
from slopewise.inference.vcov import Bootstrap, Drawn, Sandwich, Simulation, Unconditional, Vcov
from slopewise.model import FittedModel
from slopewise.runtime.parallel import numerics
from slopewise.sampling.covariance import Covariance
from slopewise.sampling.sandwich_variance import SandwichVariance

_KEPT_NUMBERS = 4_000_000  # a row-level result keeps its joint uncertainty up to this size


@dataclass(frozen=True, eq=False)
class Measured:
    """Its estimates are flat over (outputs, groups, outcomes) or, row by row, over (outputs, outcomes, rows)."""

    numbers: Numbers
    errors: str = ""
    notes: tuple[str, ...] = ()
    compared: Array | None = None  # (2, estimates): the low and the high prediction behind each
    groups: Array | None = None  # (groups,): their ids

    def with_spread(self, spread: Spread, source: Covariance | ParameterDraws) -> "Measured":
        numbers = dataclasses.replace(self.numbers, spread=spread)
        return dataclasses.replace(self, numbers=numbers, errors=source.label, notes=tuple(source.notes))


def _parameter_draws(model: FittedModel, vcov: Drawn, estimand: Estimand, *, averaged: bool) -> ParameterDraws:
    if isinstance(vcov, Simulation):
        return Simulated(model, vcov)
    assert isinstance(vcov, Bootstrap)
    population = estimand.population
    return Bootstrapped(model, vcov, population.whole if averaged and population.is_sample else None)


def _averages_spread(
    model: FittedModel, own: Covariance, plan: Plan, estimand: Estimand, averages: Averages, found: Outputs, vcov: Vcov
) -> tuple[DeltaMethod, Covariance]:
    """By the delta method, with the covariance `own`, and unconditional where that is asked for or needed."""
    assert found.gradients is not None
    spread, is_sample = own.spread(found.gradients), estimand.population.is_sample
    is_needed = (
        is_sample
        and not isinstance(vcov, Drawn)
        and lone_clusters.have_own_effects(own)
        and len(found.values) <= limits.JOINT_ESTIMATES.most
        and (lone_clusters.lone_shares(spread) > 1e-10).any()
    )
    if is_needed or isinstance(vcov, Unconditional):
        remedy = "Keep the fit's errors, or use vcov='simulation'"
        kind = own_sandwich(dataclasses.replace(model, covariance=own), "vcov='unconditional'", remedy)
        spread, own = unconditional(model, kind, plan, estimand, averages, found.gradients)
    if is_sample and lone_clusters.lone_variance(own) is not None:
        spread = lone_clusters.settled(spread, lone_clusters.has_no_error(spread, own, plan, estimand, vcov))
    return spread, own


def _is_sandwich(covariance: Covariance | None) -> bool:
    """Whether draws from it need the delta method beside them, for degrees of freedom or for what has no error."""
    variance = covariance.variance if covariance else None
    return isinstance(variance, SandwichVariance) and (variance.is_corrected or variance.has_lone_directions)


def _with_t(spread: Spread, first_order: Spread | None, vcov: Drawn) -> Spread:
    """A simulation from a corrected sandwich takes its degrees of freedom. The bootstrap has no need of them."""
    if not isinstance(vcov, Simulation) or first_order is None or first_order.dof is None:
        return spread
    if isinstance(spread, Separate):
        return dataclasses.replace(spread, own_dof=first_order.dof)
    assert isinstance(spread, Draws)
    return dataclasses.replace(spread, first_order=first_order) if isinstance(first_order, DeltaMethod) else spread


def measure_averages(model: FittedModel, estimand: Estimand, vcov: Vcov, conf_level: float, scale: Scale) -> Measured:
    predictor = model.predictor
    if isinstance(vcov, Drawn):
        own = model.covariance if _is_sandwich(model.covariance) else None
    elif isinstance(vcov, Unconditional):
        own = model.covariance or covariance(model, Sandwich())
    else:
        own = covariance(model, vcov)
    with numerics():
        plan = Plan(predictor, estimand)
        averages = average(plan, estimand, with_jacobian=own is not None or not predictor.is_estimable)
        found, compared = outputs(plan, averages), plan.compared(averages.values).reshape(2, -1)
        measured = Measured(Numbers(found.values, None, conf_level, scale), compared=compared, groups=averages.groups)
        if own is not None:
            measured = measured.with_spread(*_averages_spread(model, own, plan, estimand, averages, found, vcov))
        if not isinstance(vcov, Drawn):
            return measured
        draws = _parameter_draws(model, vcov, estimand, averaged=True)
        is_known = ~found.has_no_error if own is None else ~np.isnan(measured.numbers.std_error)
        matrix = draw_averages(predictor, estimand, averages.groups, draws, is_known)
        spread = Draws(matrix, draws.source, model.covariance.variance.common_dof if model.covariance else None)
        return measured.with_spread(_with_t(spread, measured.numbers.spread, vcov), draws)


def measure_rows(
    model: FittedModel, estimand: Estimand, vcov: Vcov, conf_level: float, scale: Scale, *, keep_joint: bool = False
) -> Measured:
    if isinstance(vcov, Unconditional):
        raise SlopewiseError("vcov='unconditional' is for averages. Use the avg_ form of the verb, or vcov='robust'.")
    rows, predictor = estimand.population.rows, model.predictor
    assert isinstance(rows, MemoryRows)
    if not isinstance(vcov, Drawn):
        own = covariance(model, vcov)
    else:  # the delta method shows which rows can have no error
        own = model.covariance if _is_sandwich(model.covariance) or not predictor.is_estimable else None
    size, width = estimand.outputs * estimand.outcomes * rows.size, own.root.shape[1] if own else 0
    room = limits.STORED_DRAWS.most if keep_joint else _KEPT_NUMBERS
    if keep_joint:
        numbers = size * (vcov.draws if isinstance(vcov, Drawn) else width)
        limits.STORED_DRAWS.check(numbers, "The question", "Ask for fewer rows or draws.")
    results = RowResults(predictor, estimand, own, is_joint=size * width <= room).run(rows)
    compared = None if results.compared is None else results.compared.reshape(2, -1)
    measured = Measured(Numbers(results.values.ravel(), None, conf_level, scale), compared=compared)
    if own and results.gradients is not None:
        measured = measured.with_spread(DeltaMethod(Gradients(results.gradients.reshape(size, -1)), own.variance), own)
    elif own and results.std_errors is not None:
        dof = None if results.dof is None else results.dof.ravel()
        measured = measured.with_spread(Separate(results.std_errors.ravel(), dof), own)
    if not isinstance(vcov, Drawn):
        return measured
    draws = _parameter_draws(model, vcov, estimand, averaged=False)
    spread = draw_rows(predictor, estimand, measured.numbers, draws, room)
    return measured.with_spread(_with_t(spread, measured.numbers.spread if _is_sandwich(own) else None, vcov), draws)
