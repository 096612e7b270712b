"""An estimand asked again at each draw of the parameters."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from slopewise import limits
from slopewise.arrays import Array
from slopewise.data.block import COUNT, Block
from slopewise.data.rows import MemoryRows, count_rows
from slopewise.data.selection import inside
from slopewise.engine.averages import Plan, average, outputs, replay
from slopewise.engine.estimand import Estimand
from slopewise.engine.evaluate import evaluate
from slopewise.engine.rowwise import RowEvaluator, for_each_block
from slopewise.errors import SlopewiseError
from slopewise.estimates.numbers import Numbers
from slopewise.estimates.spread import Draws, Separate, Spread
from slopewise.inference.draws import Batch, ParameterDraws
from slopewise.notes import Note, Topic
from slopewise.predictors.base import Predictor
from slopewise.predictors.function import FailedRefit
from slopewise.runtime.progress import progress

_BATCH_NUMBERS = 1 << 17


def _answerable(draws: ParameterDraws, size: int, estimand: Estimand) -> Iterator[Batch]:
    """Without the refits whose simpler family does not have what is asked for."""
    with progress(draws.label, draws.total) as advance:
        for batch in draws.batches(size):
            advance(len(batch.numbers))
            try:
                if batch.refit is not None:
                    batch.refit.quantity(estimand.effects[0].target)
            except SlopewiseError:
                continue
            yield batch


def _drawn_rows(block: Block) -> Block:
    block = inside(block)
    counts = block.counts().ravel()
    return block.with_columns({COUNT: counts}).take(np.flatnonzero(counts))


def _averages_of_refit(refit: Predictor, batch: Batch, estimand: Estimand, groups: Array) -> Array:
    """(outputs, groups, outcomes), for the ids (groups,). Gradients show what the refit no longer settles."""
    rows = estimand.population.merged if batch.rows is None else batch.rows.mapped(_drawn_rows)
    asked = dataclasses.replace(estimand, population=dataclasses.replace(estimand.population, merged=rows))
    values = np.full((estimand.outputs, len(groups), estimand.outcomes), np.nan)
    if not rows.size or not rows.reduce(count_rows):  # no row inside `where` was drawn
        return values
    plan = Plan(refit, asked)
    averages = average(plan, asked, with_jacobian=not refit.is_estimable)
    values[:, np.searchsorted(groups, averages.groups)] = outputs(plan, averages).values.reshape(
        estimand.outputs, -1, estimand.outcomes
    )
    return values


def draw_averages(
    predictor: Predictor, estimand: Estimand, groups: Array, draws: ParameterDraws, is_known: Array
) -> Array:
    """(estimates, draws), of the estimates that are `is_known`, which is (estimates,)."""
    count, rows = len(is_known), estimand.population.rows
    limits.STORED_DRAWS.check(count * draws.total, "The question", "Ask for fewer draws, groups or values.")
    # A pass over a stream is dear, so it serves many draws; in memory, what fits in cache is best.
    size = _BATCH_NUMBERS // (rows.size * estimand.outcomes) if isinstance(rows, MemoryRows) else 250
    size = min(max(size, 16), draws.total, max(1, (1 << 22) // count))
    plan, found, made = Plan(predictor, estimand, size), np.full((count, draws.total), np.nan), 0
    for batch in _answerable(draws, size, estimand):
        if batch.refit is None:
            drawn = batch.rows or estimand.population.merged
            drawn = drawn.mapped(inside) if batch.rows and estimand.population.with_outside else drawn
            values = replay(plan, estimand, drawn, batch.parameters, groups)
        else:
            try:
                values = _averages_of_refit(batch.refit, batch, estimand, groups)
            except FailedRefit as error:
                draws.failed(error)
                continue
        found[:, batch.numbers] = values.reshape(count, -1)
        made += len(batch.numbers)
    found[~is_known] = np.nan
    if (undefined := made - np.isfinite(found).sum(axis=1)[is_known].min(initial=made)) > 0:
        text = f"Some estimates were undefined or infinite in up to {undefined:,} draws, which their errors leave out."
        draws.notes.append(Note(Topic.ERRORS, text))
    return found


def _summary(plug_in: Numbers, estimates: Array, draws: Array) -> Array:
    """From (...) and (..., draws) to (..., 4): the error, both limits and the p-value."""
    spread = Draws(draws.reshape(estimates.size, -1))
    columns = dataclasses.replace(plug_in, estimate=estimates.ravel(), spread=spread).columns()
    summary = [columns[name] for name in ("std_error", "conf_low", "conf_high", "p_value")]
    return np.stack(summary, axis=-1).reshape(*estimates.shape, -1)


def draw_rows(predictor: Predictor, estimand: Estimand, plug_in: Numbers, draws: ParameterDraws, room: int) -> Spread:
    """Each block is summarised as soon as it is drawn, unless there is `room` to keep the draws."""
    rows, effects = estimand.population.rows, estimand.single_outputs()
    assert isinstance(rows, MemoryRows)
    batches = [batch._replace(rows=None) for batch in _answerable(draws, 50, estimand)]
    usual = [batch.parameters for batch in batches if batch.refit is None]
    parameters = np.hstack(usual) if usual else None
    refits = [RowEvaluator(batch.refit, effects, None) for batch in batches if batch.refit is not None]
    count = sum(len(batch.numbers) for batch in batches)
    shape, keep = (len(effects), estimand.outcomes, rows.size), plug_in.estimate.size * count <= room
    has_no_error = np.isnan(plug_in.std_error) & (plug_in.spread is not None)
    estimates = np.where(has_no_error, np.nan, plug_in.estimate).reshape(shape)
    results = np.empty((*shape, count if keep else 4))

    def visit(block: Block, place: slice) -> None:
        at_usual, at_refits = predictor.on(block, parameters), [refit.on(block) for refit in refits]
        for index, effect in enumerate(effects):
            found = np.empty((estimand.outcomes, block.size, count))
            for number, pending in enumerate(at_refits):
                found[..., number] = next(pending).values
            if parameters is not None:
                value = evaluate(at_usual, block, effect, with_jacobian=False).value
                found[..., len(refits) :] = value[:, :, 0].swapaxes(1, 2)
            own = estimates[index, :, place]
            found[np.isnan(own)] = np.nan
            results[index, :, place] = found if keep else _summary(plug_in, own, found)

    with progress(draws.label, rows.size) as advance:
        for done in for_each_block(rows, max(16, 2 * _BATCH_NUMBERS // (count * estimand.outcomes)), visit):
            advance(done)
    flat = results.reshape(plug_in.estimate.size, -1)
    if keep:
        return Draws(flat, draws.source)
    return Separate(flat[:, 0], from_draws=(flat[:, 1], flat[:, 2], flat[:, 3]))
