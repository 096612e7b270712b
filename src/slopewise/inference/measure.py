"""An estimand's values with the kind of uncertainty that was asked for."""

import dataclasses
from dataclasses import dataclass

from slopewise import limits
from slopewise.arrays import Array
from slopewise.data.rows import MemoryRows
from slopewise.engine.averages import Plan, average, outputs
from slopewise.engine.estimand import Estimand
from slopewise.engine.rowwise import RowResults
from slopewise.errors import SlopewiseError
from slopewise.estimates.gradients import Gradients
from slopewise.estimates.numbers import Numbers
from slopewise.estimates.scales import Scale
from slopewise.estimates.spread import DeltaMethod, Draws, Separate, Spread
from slopewise.inference.covariance import covariance
from slopewise.inference.draws import Bootstrapped, ParameterDraws, Simulated
from slopewise.inference.replay import draw_averages, draw_rows
from slopewise.inference.unconditional import unconditional
from slopewise.inference.vcov import Bootstrap, Drawn, Simulation, Unconditional, Vcov
from slopewise.model import FittedModel
from slopewise.runtime.parallel import numerics
from slopewise.sampling.covariance import Covariance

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
    return Bootstrapped(model, vcov, population.rows if averaged and population.is_sample else None)


def measure_averages(model: FittedModel, estimand: Estimand, vcov: Vcov, conf_level: float, scale: Scale) -> Measured:
    predictor, own = model.predictor, None if vcov.belongs_to_question else covariance(model, vcov)
    with numerics():
        plan = Plan(predictor, estimand)
        with_jacobian = own is not None or isinstance(vcov, Unconditional) or not predictor.is_estimable
        averages = average(plan, estimand, with_jacobian=with_jacobian)
        found, compared = outputs(plan, averages), plan.compared(averages.values).reshape(2, -1)
        plain = Measured(Numbers(found.values, None, conf_level, scale), compared=compared, groups=averages.groups)
        if isinstance(vcov, Drawn):
            draws = _parameter_draws(model, vcov, estimand, averaged=True)
            matrix = draw_averages(predictor, estimand, averages.groups, draws, ~found.has_no_error)
            dof = model.covariance.variance.common_dof if model.covariance else None
            return plain.with_spread(Draws(matrix, draws.source, dof), draws)
        if isinstance(vcov, Unconditional):
            own = unconditional(model, plan, estimand, averages, found)
            return plain.with_spread(DeltaMethod(Gradients(own.root), own.variance), own)
        return plain if own is None or found.gradients is None else plain.with_spread(own.spread(found.gradients), own)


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
        own = None if predictor.is_estimable else model.covariance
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
    return measured.with_spread(draw_rows(predictor, estimand, measured.numbers, draws, room), draws)
