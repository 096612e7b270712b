"""An estimand asked again at each draw of the parameters."""

import dataclasses

import numpy as np

from slopewise import limits
from slopewise.arrays import Array
from slopewise.data.block import COUNT, Block
from slopewise.data.rows import MemoryRows
from slopewise.engine.averages import Plan, average, outputs, replay
from slopewise.engine.estimand import Estimand
from slopewise.engine.evaluate import Site
from slopewise.engine.rowwise import for_each_block, single_sweeps
from slopewise.estimates.numbers import Numbers
from slopewise.estimates.spread import Draws, Separate, Spread
from slopewise.inference.resampling import Batch, Drawer
from slopewise.model import Model
from slopewise.runtime.progress import progress

_BATCH_NUMBERS = 1 << 17


def _replay(estimand: Estimand, groups: Array, plan: Plan, batch: Batch) -> Array:
    rows = batch.rows or estimand.population.merged
    if batch.model.gaps is plan.model.gaps:
        return replay(plan, estimand, rows, batch.parameters, groups)
    # A refit with gaps of its own is asked with gradients, which show what it no longer identifies.
    model = dataclasses.replace(batch.model, parameters=batch.parameters[:, 0])
    if isinstance(batch.rows, MemoryRows):
        rows = MemoryRows(batch.rows.block, batch.rows.source).mapped(_drawn_rows)
    population = dataclasses.replace(estimand.population, merged=rows)
    own, asked = Plan(model, estimand), dataclasses.replace(estimand, population=population)
    averages = average(own, asked, jacobian=True)
    values = np.full((estimand.outputs, len(groups), estimand.outcomes, 1), np.nan)
    values[:, np.searchsorted(groups, averages.groups), :, 0] = outputs(model, own, averages)[0]
    return values


def _drawn_rows(block: Block) -> Block:
    counts = block.counts().ravel()
    return block.with_columns({COUNT: counts}).take(np.flatnonzero(counts))


def draw_averages(
    model: Model, estimand: Estimand, groups: Array, drawer: Drawer, total: int, is_known: Array
) -> Draws:
    count = estimand.outputs * len(groups) * estimand.outcomes
    limits.STORED_DRAWS.check(count * total, "The question", "Ask for fewer draws, groups or values.")
    rows = estimand.population.rows
    # A pass over a stream is dear, so it serves many draws; in memory, what fits in cache is best.
    size = _BATCH_NUMBERS // (rows.size * estimand.outcomes) if isinstance(rows, MemoryRows) else 250
    size = min(max(size, 16), total, max(1, (1 << 22) // count))
    plan, draws, made = Plan(model, estimand, size), np.full((count, total), np.nan), 0
    with progress(drawer.label, total) as advance:
        for batch in drawer.batches(size):
            draws[:, batch.numbers] = _replay(estimand, groups, plan, batch).reshape(count, -1)
            advance(len(batch.numbers))
            made += len(batch.numbers)
    if (undefined := (~np.isfinite(draws[is_known])).sum(axis=1).max(initial=0) - (total - made)) > 0:
        drawer.notes.append(
            f"Some estimates were undefined or infinite in up to {undefined:,} draws, which their errors leave out."
        )
    return Draws(np.where(is_known[:, None], draws, np.nan))


def _all_draws(model: Model, drawer: Drawer, total: int) -> list[Batch]:
    """One batch for all the usual draws, and one for each refit that has gaps of its own."""
    usual: list[Batch] = []
    others: list[Batch] = []
    with progress(drawer.label, total) as advance:
        for batch in drawer.batches(50):
            (usual if batch.model is model else others).append(batch)
            advance(len(batch.numbers))
    return [Batch(model, (), np.hstack([batch.parameters for batch in usual]), None), *others] if usual else others


def _summary(plug_in: Numbers, estimates: Array, draws: Array) -> Array:
    spread = Draws(draws.reshape(estimates.size, -1))
    columns = dataclasses.replace(plug_in, estimate=estimates.ravel(), spread=spread).columns()
    return np.stack([columns[name] for name in ("std_error", "conf_low", "conf_high", "p_value")], axis=-1)


def draw_rows(model: Model, estimand: Estimand, plug_in: Numbers, drawer: Drawer, total: int, room: int) -> Spread:
    """Each block is summarised as soon as it is drawn, unless the draws are few enough to keep."""
    rows, batches = estimand.population.rows, _all_draws(model, drawer, total)
    assert isinstance(rows, MemoryRows)
    count, sweeps = sum(batch.parameters.shape[1] for batch in batches), single_sweeps(model, estimand)
    shape, keep = (len(sweeps), estimand.outcomes, rows.size), plug_in.estimate.size * count <= room
    estimates = np.where(np.isnan(plug_in.std_error) & bool(model.gaps), np.nan, plug_in.estimate).reshape(shape)
    results = np.empty((*shape, count if keep else 4))

    def visit(block: Block, place: slice) -> None:
        sites = [Site(batch.model, block, batch.parameters) for batch in batches]
        for index, sweep in enumerate(sweeps):
            parts = [site.evaluate(sweep, gradients=False).value[:, :, 0] for site in sites]
            by_draw = np.concatenate([np.broadcast_to(p, (*p.shape[:2], block.size)) for p in parts], axis=1)
            own = estimates[index, :, place]
            draws = np.where(np.isnan(own)[..., None], np.nan, by_draw.swapaxes(1, 2))
            results[index, :, place] = draws if keep else _summary(plug_in, own, draws).reshape(*own.shape, -1)

    with progress(drawer.label, rows.size) as advance:
        for done in for_each_block(rows, max(16, 2 * _BATCH_NUMBERS // (count * estimand.outcomes)), visit):
            advance(done)
    flat = results.reshape(plug_in.estimate.size, -1)
    return Draws(flat) if keep else Separate(flat[:, 0], (flat[:, 1], flat[:, 2], flat[:, 3]))
