"""One variable's average effect under each remedy, beside the original."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np
import polars as pl

from slopewise.arrays import Array
from slopewise.builders.imputations import pooled_model
from slopewise.builders.refit import refit
from slopewise.checks import form, support
from slopewise.checks.deletion import Deletion
from slopewise.checks.finding import title_of
from slopewise.checks.influence import cluster_shifts, clusters_of
from slopewise.checks.nesting import WITH_ALPHA, family_name
from slopewise.checks.tabulated import Tabulated, main_target
from slopewise.data.block import COUNT
from slopewise.data.inventory import TRIALS
from slopewise.data.rows import MemoryRows, in_memory
from slopewise.errors import SlopewiseError, counted
from slopewise.estimates.spread import DeltaMethod
from slopewise.estimates.variance import SumOfSquares
from slopewise.families.conditional_logit import ConditionalLogit
from slopewise.inference.pooling import each_imputation
from slopewise.inference.vcov import CR2, Sandwich
from slopewise.public.estimates import Estimates
from slopewise.public.model import Model
from slopewise.questions.effects import avg_slopes
from slopewise.sampling.covariance import Covariance

ORIGINAL = "As fitted"
_MOST_ROWS = 5
_SHOWN = ("estimate", "std_error", "conf_low", "conf_high")

Remedy = tuple[str, Callable[[], Model]]


def _effect(model: Model, focus: str, conf_level: float = 0.95) -> Estimates:
    return avg_slopes(model, focus, type=main_target(model).name, conf_level=conf_level)


def _jacobian(model: Model, focus: str) -> Array:
    """(estimates, parameters), of the average effects."""
    from scipy.sparse import eye_array

    size = len(model.predictor.parameters)
    unit = Covariance(eye_array(size, format="csr"), SumOfSquares(np.ones(size)), "")
    numbers = _effect(dataclasses.replace(model, covariance=unit), focus).numbers
    assert numbers is not None and isinstance(numbers.spread, DeltaMethod)
    return np.nan_to_num(numbers.spread.gradients.take())


def _pull(shifts: Array) -> Array:
    """(estimates, units) to (units,): each one's largest share in the variation of an estimate."""
    return np.nan_to_num(shifts**2 / np.nansum(shifts**2, axis=1, keepdims=True)).max(axis=0)


def _rows(model: Model) -> MemoryRows:
    return in_memory(model.estimated("This check")[1].rows, "Leaving rows out", "Check a part of the data")


def _without_rows(model: Model, focus: str, count: int) -> Model:
    rows, deletion = _rows(model), Deletion.of(model, _jacobian(model, focus))
    shifts = np.hstack([deletion.on(block).shifts for block in rows.block.split(deletion.block_rows)])
    # A row with a frequency weight loses only as many of its observations as are still to go.
    trials, order = rows.block.columns.get(TRIALS, 1), np.argsort(-_pull(shifts), kind="stable")
    left = rows.block.counts() / trials
    left[order] = np.clip(np.cumsum(left[order]) - count, 0, left[order])
    if COUNT in rows.block.columns:
        sample = dataclasses.replace(model.estimated("This check")[1], rows=rows.with_values(COUNT, left * trials))
        model = dataclasses.replace(model, sample=sample)
    return refit(model, keep=left > 0)


def _without_cluster(model: Model, key: str, code: int) -> Model:
    clusters = clusters_of(model)
    assert clusters is not None
    rows = clusters.coded(_rows(model))[0]
    assert isinstance(rows, MemoryRows)
    return refit(model, keep=rows.block.columns[key] != code)


def _with_overlap(model: Model, focus: str) -> Model:
    keep = ~support.lacks_overlap(support.propensities(model, focus) or [], _rows(model).block)
    if not keep.any():
        raise SlopewiseError("There are none.")
    return refit(model, keep=keep)


def _other_families(model: Model, flagged: Collection[str]) -> list[str]:
    name = family_name(model)
    others = [] if model.estimated("This check")[0].is_firth else [*form.OTHER_LINKS.get(name, ())]
    if name == "linear" and model.outcome.event is not None:
        others.append("logit")
    if name == "gamma":
        others.append("linear")
    if "dispersion" in flagged and name in WITH_ALPHA:
        others.append(WITH_ALPHA[name])
    if "zeros" in flagged and not model.predictor.absorbed:
        others.append(f"hurdle_{name}")
    return others


def _remedies(model: Model, focus: str, flagged: Collection[str]) -> Iterator[Remedy]:
    def changed(**changes: Any) -> Callable[[], Model]:
        return functools.partial(refit, model, **changes)

    sample = model.estimated("This check")[1]
    for family in _other_families(model, flagged):
        yield f"With the {family} family", changed(family=family)
    if bends := form.splines(model):
        yield "With splines", changed(products=[(bend,) for bend in bends.values()])
    if products := form.focus_products(model, focus):
        yield "With product terms", changed(products=products)
    if model.family.outcome_kind == "ordered" and not model.family.is_in_parts and not model.predictor.groupings:
        yield "With nonparallel cuts", changed(nonparallel=[focus])
    if model.covariance is None or model.covariance.is_model_based:
        yield "With robust errors", changed(vcov=Sandwich(correction=CR2))
    if isinstance(model.family, ConditionalLogit):  # whose rows have no influence of their own
        return
    count = min(_MOST_ROWS, max((sample.rows.size if TRIALS in sample.roles.weights else sample.nobs) // 100, 1))
    if not model.predictor.groupings:
        yield f"Without {counted(count, 'most influential row')}", functools.partial(_without_rows, model, focus, count)
    if clusters_of(model) is not None:
        for way, codes, shifts in cluster_shifts(model, _jacobian(model, focus)):
            code = codes[_pull(shifts.T).argmax()]
            yield f"Without {way.described(code)}", functools.partial(_without_cluster, model, way.key, code)
    if "overlap" in flagged:
        yield "In the rows with overlap", functools.partial(_with_overlap, model, focus)


def _pooled_remedies(model: Model, focus: str, flagged: Collection[str]) -> Iterator[Remedy]:
    """Those that every imputation calls for, each applied within all of them."""

    def apply(name: str) -> Model:
        return pooled_model(each_imputation(lambda own: own[name](), each), model.sample)

    each = [dict(_remedies(one, focus, flagged)) for one in model.fits]
    return ((name, functools.partial(apply, name)) for name in each[0] if all(name in own for own in each))


def effects_under_remedies(model: Model, focus: str, flagged: Collection[str], conf_level: float) -> Tabulated:
    """`shift` is how far each estimate lies from the original, in the larger of their standard errors."""
    original = _effect(model, focus, conf_level)
    results, notes = {ORIGINAL: original}, []
    for name, make in (_pooled_remedies if model.imputations else _remedies)(model, focus, flagged):
        try:
            results[name] = _effect(make(), focus, conf_level)
        except SlopewiseError as error:
            notes.append(f"{name}, there is no estimate. {error}")
    shift = (pl.col("estimate") - original["estimate"]) / pl.max_horizontal("std_error", pl.lit(original["std_error"]))
    tables = [
        own.to_polars()
        .select(pl.lit(name).alias("remedy"), *original.keys, *_SHOWN, shift=shift)
        .with_row_index("\0order")
        for name, own in results.items()
    ]
    table = pl.concat(tables).sort("\0order", maintain_order=True).drop("\0order")
    heading = f"Average effect of {title_of(model, focus)} on the {original.meaning.noun}, under each remedy"
    errors, changes = original.meaning.errors, original.meaning.changes
    return Tabulated.titled(table, model, heading, notes, errors=errors, changes=changes, conf_level=conf_level)
