"""An estimand's values with the kind of uncertainty that was asked for."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from slopewise import limits
from slopewise.arrays import Array
from slopewise.data.block import Shares
from slopewise.data.rows import MemoryRows
from slopewise.engine.averages import Plan, average, outputs
from slopewise.engine.estimand import Estimand
from slopewise.engine.rowwise import RowArrays, RowResults
from slopewise.errors import SlopewiseError
from slopewise.estimates.gradients import Gradients
from slopewise.estimates.numbers import Numbers
from slopewise.estimates.scales import Scale
from slopewise.estimates.spread import DeltaMethod, Draws, Separate, Spread
from slopewise.inference import lone_clusters
from slopewise.inference.covariance import covariance
from slopewise.inference.draws import Bootstrapped, ParameterDraws, Simulated, resampled
from slopewise.inference.relearnt import Relearnt, relearnt_rows
from slopewise.inference.replay import draw_averages, draw_rows
from slopewise.inference.replicated_averages import replicated_averages
from slopewise.inference.replicates import ReplicateCovariance
from slopewise.inference.sandwich import own_sandwich
from slopewise.inference.unconditional import Averaged, unconditional
from slopewise.inference.vcov import CR2, Bootstrap, Conditional, Drawn, Sandwich, Simulation, Unconditional, Vcov
from slopewise.model import FittedModel
from slopewise.notes import Note
from slopewise.predictors.regression import Regression
from slopewise.runtime.parallel import numerics
from slopewise.sampling.covariance import Covariance, explaining_nulls
from slopewise.sampling.designs import SurveyDesign
from slopewise.sampling.sandwich_variance import SandwichVariance

_KEPT_NUMBERS = 4_000_000  # a row-level result keeps its joint uncertainty up to this size


class Request(NamedTuple):
    model: FittedModel
    estimand: Estimand
    scale: Scale


@dataclass(frozen=True, eq=False)
class Measured:
    """Its estimates are flat over (outputs, groups, outcomes) or, row by row, over (outputs, outcomes, rows)."""

    numbers: Numbers
    errors: str = ""
    notes: tuple[Note, ...] = ()
    compared: Array | None = None  # (2, estimates): the low and the high prediction behind each
    groups: Array | None = None  # (groups,): their ids

    def with_spread(self, spread: Spread, source: Covariance | ParameterDraws) -> "Measured":
        numbers = dataclasses.replace(self.numbers, spread=spread)
        notes = (*source.notes, *explaining_nulls(source.null_notes, numbers))
        return dataclasses.replace(self, numbers=numbers, errors=source.label, notes=notes)


def _parameter_draws(
    model: FittedModel,
    own: Covariance | None,
    vcov: Drawn,
    estimand: Estimand,
    first_orders: Sequence[Spread | None],
    *,
    averaged: bool,
) -> ParameterDraws:
    draws: ParameterDraws
    if isinstance(vcov, Simulation):
        draws = Simulated(model, own or model.covariance, vcov, first_orders)
    else:
        assert isinstance(vcov, Bootstrap)
        population = estimand.population
        kind = Relearnt if model.learner else Bootstrapped
        draws = kind(model, vcov, population.whole if averaged and population.is_sample else None)
    draws.null_notes = own.null_notes if own else ()
    return draws


def _needs_unconditional(asked: Averaged, spread: DeltaMethod, own: Covariance) -> bool:
    """Whether some averages depend on effects that the clusters have of their own."""
    return (
        asked.estimand.population.is_sample
        and lone_clusters.have_own_effects(own)
        and bool((lone_clusters.lone_shares(spread) > 1e-10).any())
    )


def _first_order(
    asked: Sequence[Averaged], covariances: Sequence[Covariance], vcov: Vcov
) -> list[tuple[DeltaMethod, Covariance]]:
    """By the delta method, and unconditional where that is asked for or needed. The `covariances` share a variance."""
    found = [(own.spread(each.gradients), own) for each, own in zip(asked, covariances, strict=True)]
    is_needed = (
        not isinstance(vcov, Conditional)
        and sum(len(each.gradients) for each in asked) <= limits.JOINT_ESTIMATES.most
        and any(_needs_unconditional(each, *pair) for each, pair in zip(asked, found, strict=True))
    )
    is_of_survey = isinstance(covariances[0].sampling, SurveyDesign) and asked[0].estimand.population.is_sample
    if is_needed or isinstance(vcov, Unconditional) or (is_of_survey and not isinstance(vcov, Conditional)):
        if replicated := [own for own in covariances if isinstance(own, ReplicateCovariance)]:
            return [replicated_averages(each, own) for each, own in zip(asked, replicated, strict=True)]
        model = dataclasses.replace(asked[0].model, covariance=covariances[0])
        remedy = "Keep the fit's errors, or use vcov='simulation'"
        found = unconditional(asked, own_sandwich(model, "vcov='unconditional'", remedy))
    return [(lone_clusters.settled(spread, own, each), own) for each, (spread, own) in zip(asked, found, strict=True)]


def beside_draws(model: FittedModel, vcov: Drawn) -> Covariance | None:
    """The sandwich, if any, that shows what draws cannot: what rests on one unit, and the degrees of freedom."""
    own = model.covariance
    is_sandwich = own is not None and isinstance(own.variance, SandwichVariance)
    if not isinstance(vcov, Bootstrap):
        return own if is_sandwich or (own and own.variance.draws_use_t) else None
    if model.learner:
        return None
    sampling = resampled(model, vcov)
    if own and is_sandwich and own.sampling == sampling and (own.variance.draws_use_t or not sampling.clusters):
        return own
    if sampling.clusters:
        with contextlib.suppress(SlopewiseError):  # past the limits of CR2, where the clusters are many
            return covariance(model, Sandwich(sampling, CR2))
    return covariance(model, Sandwich(sampling))


def _with_first_order(spread: Spread, first_order: Spread | None, own: Covariance | None) -> Spread:
    """Draws take the degrees of freedom of a corrected sandwich: their spread is as uncertain as its variance."""
    if (
        first_order is None
        or own is None
        or not (isinstance(own.variance, SandwichVariance) or own.variance.draws_use_t)
    ):
        return spread
    uses_t = own.variance.draws_use_t
    if isinstance(spread, Draws) and isinstance(first_order, DeltaMethod):
        return dataclasses.replace(spread, first_order=first_order, uses_t=uses_t)
    if isinstance(spread, Separate) and uses_t:
        return dataclasses.replace(spread, own_dof=first_order.dof)
    return spread


def _covariance_of_averages(model: FittedModel, vcov: Vcov) -> Covariance | None:
    """That with which the delta method starts, if it is needed."""
    if isinstance(vcov, Drawn):
        return beside_draws(model, vcov)
    if isinstance(vcov, Unconditional):
        return model.covariance or covariance(model, Sandwich())
    return covariance(model, vcov)


def _averaged(model: FittedModel, estimand: Estimand, *, with_errors: bool) -> Averaged:
    plan = Plan(model.predictor, estimand)
    averages = average(plan, estimand, with_jacobian=with_errors or not model.predictor.is_estimable)
    return Averaged(model, estimand, plan, averages, outputs(plan, averages))


def _drawn(
    asked: Averaged,
    vcov: Drawn,
    first_order: DeltaMethod | None,
    own: Covariance | None,
    every: Sequence[Spread | None],
) -> tuple[Spread, ParameterDraws]:
    """`every` holds the `first_order` of each model that shares the variance."""
    model, estimand = asked.model, asked.estimand
    draws = _parameter_draws(model, own, vcov, estimand, every, averaged=True)
    is_known = ~asked.outputs.has_no_error if first_order is None else ~np.isnan(first_order.std_error)
    matrix = draw_averages(model.predictor, estimand, asked.averages.groups, draws, is_known)
    if isinstance(draws, Simulated) and first_order is not None:
        matrix += draws.sampling_of_rows(first_order.gradients)
    if isinstance(draws, Relearnt):
        return draws.spread(matrix), draws
    spread = Draws(matrix, draws.source, model.covariance.variance.common_dof if model.covariance else None)
    return _with_first_order(spread, first_order, own), draws


def measure_averages(requests: Sequence[Request], vcov: Vcov, conf_level: float) -> list[Measured]:
    """Models that share a variance still do if their errors become unconditional."""
    for request in requests:
        request.model.require_single("This question")
    covariances = [_covariance_of_averages(request.model, vcov) for request in requests]
    known = [own for own in covariances if own is not None]
    if len({own.variance if own else None for own in covariances}) > 1:
        return [measure_averages([request], vcov, conf_level)[0] for request in requests]
    with numerics():
        asked = [_averaged(request.model, request.estimand, with_errors=bool(known)) for request in requests]
        first_orders = _first_order(asked, known, vcov) if known else [(None, None)] * len(asked)
        found = []
        for request, each, (spread, own) in zip(requests, asked, first_orders, strict=True):
            numbers = Numbers(each.outputs.values, None, conf_level, request.scale)
            compared = each.plan.compared(each.averages.values).reshape(2, -1)
            measured = Measured(numbers, compared=compared, groups=each.averages.groups)
            if isinstance(vcov, Drawn):
                measured = measured.with_spread(*_drawn(each, vcov, spread, own, [pair[0] for pair in first_orders]))
            elif spread is not None and own is not None:
                measured = measured.with_spread(spread, own)
            found.append(measured)
        return found


def _row_arrays(
    predictor: Regression, vcov: Vcov
) -> Callable[[Regression, Estimand, Covariance | None, bool], RowArrays]:
    """The kind that suits it. Those for the effects of groups are imported late, for the sake of a cold start."""
    if predictor.random == "fitted":
        from slopewise.engine.fitted_rows import FittedRowResults

        return FittedRowResults
    if predictor.random or predictor.of_coefficients is predictor:  # it has no effects beside its coefficients
        return RowResults
    if isinstance(vcov, Bootstrap):
        raise SlopewiseError("With fixed effects, the bootstrap is for averages. Use the avg_ verb, or leave vcov out.")
    from slopewise.engine.absorbed_rows import AbsorbedRowResults

    return AbsorbedRowResults


def measure_rows(
    model: FittedModel, estimand: Estimand, vcov: Vcov, conf_level: float, scale: Scale, *, keep_joint: bool = False
) -> Measured:
    model.require_single("This question")
    if isinstance(vcov, Unconditional):
        raise SlopewiseError("vcov='unconditional' is for averages. Use the avg_ form of the verb, or vcov='robust'.")
    rows, predictor = estimand.population.rows, model.predictor
    assert isinstance(rows, MemoryRows)
    if predictor.absorbed and any(isinstance(column, Shares) for column in rows.block.columns.values()):
        # A row at the means has a share in every group's effect, as an average has.
        return dataclasses.replace(
            measure_averages([Request(model, estimand, scale)], vcov, conf_level)[0], groups=None
        )
    if not isinstance(vcov, Drawn):
        own = covariance(model, vcov)
    else:  # the delta method shows which rows can have no error
        own = beside_draws(model, vcov) or (None if predictor.is_estimable else model.covariance)
    size, width = estimand.outputs * estimand.outcomes * rows.size, own.root.shape[1] if own else 0
    room = limits.STORED_DRAWS.most if keep_joint else _KEPT_NUMBERS
    if keep_joint:
        numbers = size * (vcov.draws if isinstance(vcov, Drawn) else width)
        limits.STORED_DRAWS.check(numbers, "The question", "Ask for fewer rows or draws.")
    results = _row_arrays(predictor, vcov)(predictor, estimand, own, size * width <= room).run(rows)
    compared = None if results.compared is None else results.compared.reshape(2, -1)
    measured = Measured(Numbers(results.values.ravel(), None, conf_level, scale), compared=compared)
    if own and results.gradients is not None:
        joint = DeltaMethod(Gradients(results.gradients.reshape(size, -1)), own.variance)
        if results.std_errors is not None:
            joint.knowing(results.std_errors.ravel(), None if results.dof is None else results.dof.ravel())
        measured = measured.with_spread(joint, own)
    elif own and results.std_errors is not None:
        dof = None if results.dof is None else results.dof.ravel()
        measured = measured.with_spread(Separate(results.std_errors.ravel(), dof), own)
    if not isinstance(vcov, Drawn):
        return dataclasses.replace(measured, notes=(*measured.notes, *results.notes))
    draws = _parameter_draws(model, own, vcov, estimand, [measured.numbers.spread], averaged=False)
    if isinstance(draws, Relearnt):
        return measured.with_spread(relearnt_rows(estimand, draws), draws)
    spread = draw_rows(predictor, estimand, measured.numbers, draws, room)
    return measured.with_spread(_with_first_order(spread, measured.numbers.spread, own), draws)
