"""An estimand's values with the kind of uncertainty that was asked for."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise import limits
from slopewise.data.block import COUNT, Array, Block
from slopewise.data.parallel import numerics
from slopewise.data.progress import progress
from slopewise.data.rows import MemoryRows
from slopewise.engine.averages import Averages, Plan, average, replay
from slopewise.engine.estimand import Estimand
from slopewise.engine.evaluate import Site
from slopewise.engine.rowwise import RowResults, for_each_block, single_sweeps
from slopewise.errors import SlopewiseError
from slopewise.estimates.numbers import Numbers
from slopewise.estimates.scales import Scale
from slopewise.estimates.spread import Covariance, Draws, Loadings, Separate, Spread
from slopewise.inference.covariance import covariance
from slopewise.inference.resampling import Batch, Bootstrap, Drawer, Simulation, bootstrap, simulate
from slopewise.inference.unconditional import unconditional
from slopewise.model import Model

_KEPT_NUMBERS = 4_000_000  # a row-level result keeps its joint uncertainty up to this size
_BATCH_NUMBERS = 1 << 17


@dataclass(frozen=True, eq=False)
class Measured:
    """Flat over outputs, then groups and outcomes, or outcomes and rows."""

    numbers: Numbers
    errors: str = ""
    notes: tuple[str, ...] = ()
    compared: Array | None = None  # the low and the high prediction behind each
    groups: Array | None = None
    jacobian: Array | None = None


def drawing(vcov: Any) -> Simulation | Bootstrap | None:
    if isinstance(vcov, str):
        return Simulation() if vcov == "simulation" else Bootstrap() if vcov == "bootstrap" else None
    return vcov if isinstance(vcov, Simulation | Bootstrap) else None


def is_unconditional(vcov: Any) -> bool:
    return isinstance(vcov, str) and vcov == "unconditional"


def _drawer(model: Model, request: Simulation | Bootstrap, estimand: Estimand, averaged: bool) -> Drawer:
    if isinstance(request, Simulation):
        return simulate(model, request)
    population = estimand.population
    return bootstrap(model, request, population.rows if averaged and population.is_sample else None)


def _undefined_note(draws: Array, estimates: Array) -> list[str]:
    undefined = (~np.isfinite(draws[np.isfinite(estimates)])).sum(axis=1).max(initial=0)
    text = f"Some estimates were undefined or infinite in up to {undefined:,} draws, which their errors leave out."
    return [text] if undefined else []


def _outputs(model: Model, plan: Plan, averages: Averages) -> tuple[Array, Array | None]:
    values = plan.finish(averages.values)
    if averages.jacobian is None:
        return values, None
    jacobian = plan.finish_gradients(averages.values, averages.jacobian)
    if model.gaps is not None:
        is_linear = all(step.response.is_linear for step in plan.steps)
        return model.gaps.identify(values, jacobian, model.layout, is_linear)
    return values, jacobian


def _replay(estimand: Estimand, groups: Array, plan: Plan, batch: Batch) -> Array:
    rows = batch.rows or estimand.population.merged
    if batch.model.gaps is plan.model.gaps:
        return replay(plan, estimand, rows, batch.parameters, groups)
    # A refit with gaps of its own is asked with gradients, which show what it no longer identifies.
    model = dataclasses.replace(batch.model, parameters=batch.parameters[:, 0])
    if isinstance(batch.rows, MemoryRows):
        rows = MemoryRows(batch.rows.block, batch.rows.source).mapped(_drawn_rows)
    own, asked = (
        Plan(model, estimand),
        dataclasses.replace(estimand, population=dataclasses.replace(estimand.population, merged=rows)),
    )
    averages = average(own, asked, jacobian=True)
    values = np.full((estimand.outputs, len(groups), estimand.outcomes, 1), np.nan)
    values[:, np.searchsorted(groups, averages.groups), :, 0] = _outputs(model, own, averages)[0]
    return values


def _drawn_rows(block: Block) -> Block:
    counts = block.counts().ravel()
    return block.with_columns({COUNT: counts}).take(np.flatnonzero(counts))


def _draw_averages(model: Model, estimand: Estimand, groups: Array, drawer: Drawer, total: int) -> Array:
    count = estimand.outputs * len(groups) * estimand.outcomes
    limits.STORED_DRAWS.check(count * total, "The question", "Ask for fewer draws, groups or values.")
    population = estimand.population
    # A pass over a stream is dear, so it serves many draws; in memory, what fits in cache is best.
    size = (
        _BATCH_NUMBERS // (population.rows.size * estimand.outcomes) if isinstance(population.rows, MemoryRows) else 250
    )
    size = min(max(size, 16), total, max(1, (1 << 22) // count))
    plan, parts = Plan(model, estimand, size), []
    with progress(drawer.label, total) as advance:
        for batch in drawer.batches(size):
            parts.append(_replay(estimand, groups, plan, batch).reshape(count, -1))
            advance(batch.parameters.shape[1])
    return np.hstack(parts)


def _dof(model: Model) -> float | None:
    return model.covariance.dof if model.covariance else None


def measure_averages(model: Model, estimand: Estimand, vcov: Any, conf_level: float, scale: Scale) -> Measured:
    request = drawing(vcov)
    found = None if request or is_unconditional(vcov) else covariance(model, vcov)
    with numerics():
        plan = Plan(model, estimand)
        averages = average(plan, estimand, jacobian=bool(found or model.gaps or is_unconditional(vcov)))
        shaped, gradients = _outputs(model, plan, averages)
        values, jacobian = shaped.ravel(), None if gradients is None else gradients.reshape(shaped.size, -1)
        spread: Spread | None = None
        if request:
            drawer = _drawer(model, request, estimand, averaged=True)
            draws = _draw_averages(model, estimand, averages.groups, drawer, request.draws)
            known = values if jacobian is None else values + 0 * jacobian.sum(axis=1)
            found = Covariance(
                draws, np.ones(0), drawer.label, _dof(model), notes=(*drawer.notes, *_undefined_note(draws, known))
            )
            spread = Draws(np.where(np.isnan(known)[:, None], np.nan, draws))
        elif jacobian is not None and is_unconditional(vcov):
            found = unconditional(model, plan, estimand, averages, jacobian)
            spread = Loadings(found.root, found.signs)
        elif jacobian is not None and found:
            spread = Loadings(jacobian @ found.root, found.signs)
        compared = plan.compared(averages.values).reshape(2, -1)
    numbers = Numbers(values, spread, found.dof if found else None, conf_level, scale)
    return Measured(
        numbers, found.label if found else "", found.notes if found else (), compared, averages.groups, jacobian
    )


def _draw_rows(model: Model, estimand: Estimand, plug_in: Numbers, drawer: Drawer, total: int, room: int) -> Spread:
    """Each block is summarised as soon as it is drawn, unless the draws are few enough to keep."""
    rows, batches = estimand.population.rows, []
    assert isinstance(rows, MemoryRows)
    with progress(drawer.label, total) as advance:
        for batch in drawer.batches(50):
            batches.append(batch)
            advance(batch.parameters.shape[1])
    usual = [batch.parameters for batch in batches if batch.model is model]
    batches = [
        *([Batch(model, np.hstack(usual), None)] if usual else []),
        *(b for b in batches if b.model is not model),
    ]
    count, sweeps = sum(batch.parameters.shape[1] for batch in batches), single_sweeps(model, estimand)
    shape, keep = (len(sweeps), estimand.outcomes, rows.size), plug_in.estimate.size * count <= room
    estimates = np.where(np.isnan(plug_in.std_error) & bool(model.gaps), np.nan, plug_in.estimate).reshape(shape)
    results = np.empty((*shape, count if keep else 4))

    def visit(block: Block, place: slice) -> None:
        sites = [Site(batch.model, block, batch.parameters) for batch in batches]
        for index, sweep in enumerate(sweeps):
            parts = [site.evaluate(sweep, gradients=False).value[:, :, 0] for site in sites]
            draws = np.concatenate([np.broadcast_to(p, (*p.shape[:2], block.size)) for p in parts], axis=1).swapaxes(
                1, 2
            )
            center = estimates[index, :, place]
            draws = np.where(np.isnan(center)[..., None], np.nan, draws)
            if not keep:
                own = dataclasses.replace(
                    plug_in, estimate=center.ravel(), spread=Draws(draws.reshape(-1, count))
                ).columns()
                draws = np.stack([own[name] for name in ("std_error", "conf_low", "conf_high", "p_value")], axis=-1)
            results[index, :, place] = draws.reshape(estimand.outcomes, block.size, -1)

    with progress(drawer.label, rows.size) as advance:
        for done in for_each_block(rows, max(16, 2 * _BATCH_NUMBERS // (count * estimand.outcomes)), visit):
            advance(done)
    flat = results.reshape(plug_in.estimate.size, -1)
    return Draws(flat) if keep else Separate(flat[:, 0], (flat[:, 1], flat[:, 2], flat[:, 3]))


def measure_rows(
    model: Model, estimand: Estimand, vcov: Any, conf_level: float, scale: Scale, *, keep_joint: bool = False
) -> Measured:
    if is_unconditional(vcov):
        raise SlopewiseError("vcov='unconditional' is for averages. Use the avg_ form of the verb, or vcov='robust'.")
    rows, request = estimand.population.rows, drawing(vcov)
    assert isinstance(rows, MemoryRows)
    found = (model.covariance if model.gaps else None) if request else covariance(model, vcov)
    root, signs = (found.root, found.signs) if found else (None, np.ones(0))
    size = estimand.outputs * estimand.outcomes * rows.size
    room = limits.STORED_DRAWS.most if keep_joint else _KEPT_NUMBERS
    if keep_joint:
        limits.STORED_DRAWS.check(
            size * (request.draws if request else len(signs)), "The question", "Ask for fewer rows or draws."
        )
    results = RowResults(model, estimand, root, signs, size * len(signs) <= room).run(rows)
    spread: Spread | None = None
    if results.loadings is not None:
        spread = Loadings(results.loadings.reshape(size, -1), signs)
    elif results.std_errors is not None:
        spread = Separate(results.std_errors.ravel())
    numbers = Numbers(results.values.ravel(), spread, found.dof if found else None, conf_level, scale)
    compared = None if results.compared is None else results.compared.reshape(2, -1)
    if request:
        drawer = _drawer(model, request, estimand, averaged=False)
        spread = _draw_rows(model, estimand, numbers, drawer, request.draws, room)
        return Measured(
            dataclasses.replace(numbers, spread=spread, dof=_dof(model)), drawer.label, tuple(drawer.notes), compared
        )
    return Measured(numbers, found.label if found else "", found.notes if found else (), compared)
