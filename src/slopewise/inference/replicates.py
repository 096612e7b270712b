"""Errors from replicate weights: the fit, redone with each column."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import OUTCOME
from slopewise.data.held import HeldRows
from slopewise.errors import SlopewiseError, listing
from slopewise.inference.draws import is_alike
from slopewise.inference.resamples import with_every_level
from slopewise.inference.surveys import survey_label
from slopewise.inference.vcov import CR1
from slopewise.model import FittedModel
from slopewise.notes import Note, Topic
from slopewise.predictors.regression import Regression
from slopewise.runtime.progress import progress
from slopewise.sampling.covariance import Covariance
from slopewise.sampling.designs import Replicated
from slopewise.sampling.survey_variance import ReplicateVariance

_ROW = "\0row"
_JACKKNIFE_SCALE = 0.25  # above this a replicate lies so near the full fit that a refit's first step would pass


@dataclass(frozen=True, eq=False)
class ReplicateCovariance(Covariance):
    refits: Sequence[Regression] = ()


def _infinite_cuts(full: Regression, levels: Array | None, counts: Array) -> Array:
    """(parameters, directions): those past which an ordered outcome's `levels` have no `counts`. Both are (rows,)."""
    if levels is None:
        return np.empty((len(full.parameters), 0))
    identity = np.eye(len(full.parameters))
    is_found = np.bincount(levels, counts) != 0
    is_infinite = (np.cumsum(is_found) == 0)[:-1] | (np.cumsum(is_found[::-1]) == 0)[::-1][1:]
    cuts = full.specification.by_equation(np.arange(len(identity)))[1]
    return identity[:, cuts[:, is_infinite].ravel()]


def _refits(model: FittedModel, design: Replicated) -> Iterator[tuple[Regression, Array]]:
    """Each with its `_infinite_cuts`."""
    fit, sample = model.estimated("A design of replicate weights")
    rows = design.held(sample.rows)
    observed = design.held(sample.observations(rows.with_values(_ROW, np.arange(rows.size))))
    held, block = HeldRows.of(observed, fit.block_rows), observed.block
    levels = block.columns[OUTCOME].astype(np.intp) if model.family.outcome_kind == "ordered" else None
    with progress(design.described, len(design.names)) as advance:
        for number, (name, scale) in enumerate(zip(design.names, design.scales, strict=True)):
            counts = block.counts() * design.multipliers(rows, number)[block.columns[_ROW]]
            if not counts.any():
                raise SlopewiseError(
                    f"The replicate {name!r} gives no weight to any row of the fit. Fit a wider subpopulation."
                )
            if model.predictor.absorbed and counts.min() < 0:
                raise SlopewiseError(f"The replicate {name!r} has negative weights, which fixed effects do not take.")
            weighted = held.with_counts(with_every_level(levels, counts))
            try:
                found = fit.refit(weighted)
                found = found.refit(weighted) if scale > _JACKKNIFE_SCALE and not model.predictor.absorbed else found
            except SlopewiseError as error:
                raise SlopewiseError(f"The fit with the replicate weights {name!r} failed. {error}") from error
            advance(1)
            yield found.predictor, _infinite_cuts(fit.predictor, levels, counts)


def _deviation(refit: Regression, full: Regression) -> tuple[Array, Array]:
    """How the (parameters,) differ; and the (parameters, directions) along which the refit does not tell."""
    size = len(full.parameters)
    if full.absorbed:
        from slopewise.absorbed.predictor import deviation as with_effects

        return with_effects(refit, full)
    if is_alike(refit, full):
        return refit.parameters - full.parameters, np.empty((size, 0))
    # A refit that has become a simpler family has lost an equation.
    pairs = zip(full.specification.equations, full.specification.parameter_spans, strict=True)
    spans = {equation.name: span for equation, span in pairs}
    places = np.concatenate([np.arange(size)[spans[each.name]] for each in refit.specification.equations])
    deviation, identity = np.zeros(size), np.eye(size)
    deviation[places] = refit.parameters - full.parameters[places]
    unseen = np.empty((len(places), 0)) if refit.estimability is None else refit.estimability.unseen
    return deviation, np.hstack([identity[:, places] @ unseen, np.delete(identity, places, axis=1)])


def _as_long_as_errors(directions: Array, root: Array) -> Array:
    """Each of (parameters, directions) scaled to move no parameter by over its error, from (parameters, replicates)."""
    errors = np.linalg.norm(root, axis=1, keepdims=True)
    lengths = np.divide(np.abs(directions), errors, out=np.zeros_like(directions), where=errors > 0).max(axis=0)
    return directions / np.where(lengths > 0, lengths, 1)


def replicate_covariance(model: FittedModel, design: Replicated) -> ReplicateCovariance:
    (refits, cuts), full = zip(*_refits(model, design), strict=True), model.estimated("This vcov")[0].predictor
    deviations, unseen = zip(*(_deviation(refit, full) for refit in refits), strict=True)
    unsettled = [np.hstack(pair) for pair in zip(unseen, cuts, strict=True)]
    root, notes = np.column_stack(deviations) * np.sqrt(design.scales), []
    known = 0 if full.estimability is None else full.estimability.unseen.shape[1]
    if names := [name for name, own in zip(design.names, unsettled, strict=True) if own.shape[1] > known]:
        directions = np.hstack(unsettled)
        # An effect that a replicate has lost is arbitrary there, so it is no measure of the errors.
        root = np.hstack(
            [root, 100 * np.abs(root).max() * directions if full.absorbed else _as_long_as_errors(directions, root)]
        )
        text = (
            f"Some replicates ({listing(names, 3)}) cannot estimate every coefficient, as when a level is lost or "
            "separated. An estimate that rests on those has no standard error."
        )
        notes.append(Note(Topic.NULLS, text))
    label, variance = survey_label([model], design.described, design.dof), ReplicateVariance(len(refits))
    return ReplicateCovariance(root, variance, label, design, correction=CR1, null_notes=tuple(notes), refits=refits)


def with_one_variance(covariances: Sequence[ReplicateCovariance]) -> list[Covariance]:
    """Of models of one design, so that their estimates are paired replicate by replicate."""
    variance, count = covariances[0].variance, len(covariances[0].refits)
    ends = np.cumsum([own.root.shape[1] - count for own in covariances])
    found: list[Covariance] = []
    for own, end in zip(covariances, ends, strict=True):
        unsettled = own.root[:, count:]
        root = np.hstack([own.root[:, :count], np.pad(unsettled, [(0, 0), (end - unsettled.shape[1], ends[-1] - end)])])
        found.append(dataclasses.replace(own, root=root, variance=variance))
    return found
