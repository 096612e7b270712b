"""The groups of a model with fixed effects, and their effects."""

import dataclasses
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.absorbed.factors import Factor, Factors
from slopewise.absorbed.jacobian import Correction
from slopewise.absorbed.predictor import AbsorbedRegression, Unsettled
from slopewise.arrays import Array
from slopewise.data.sample import Sample
from slopewise.predictors.specification import Specification
from slopewise.saved import schema
from slopewise.saved.components import Variables
from slopewise.saved.consistency import array, cells_of, mask, named, require
from slopewise.saved.estimability import read_separation, write_separation


def write_grouping(factor: Factor) -> schema.Grouping:
    names = [variable.name for variable in factor.variables]
    if factor.cells is None:
        return schema.Grouping(names)
    return schema.Grouping(names, np.column_stack(np.unravel_index(factor.cells, factor.radices)).tolist())


def read_grouping(record: schema.Grouping, known: Variables, in_terms: Collection[str]) -> Factor:
    variables = [named(known, name) for name in record.variables]
    require(0 < len(variables) < 32 and all(own.kind == "factor" for own in variables), "an absorbed factor")
    own = tuple(dataclasses.replace(each, takes_new_levels=each.name not in in_terms) for each in variables)
    if len(own) == 1:
        return Factor(own)
    return Factor(own, cells_of(record.combinations or [], Factor(own).radices))


def as_written(factors: Factors) -> list[slice]:
    """Each factor's place among the effects, in the order of the formula and of the file."""
    return [factors.spans[factors.ordered.index(factor)] for factor in factors.written]


def joined(factors: Factors, parts: Sequence[Any], what: str, width: int | None = None) -> Array:
    """(effects,) or (effects, width), from a list for each factor."""
    require(len(parts) == len(factors.written), "the number of absorbed factors")
    lists = dict(zip(factors.written, parts, strict=True))
    shapes = ([factor.groups + 1] + ([] if width is None else [width]) for factor in factors.ordered)
    return np.concatenate([array(lists[own], shape, what) for own, shape in zip(factors.ordered, shapes, strict=True)])


@dataclass(frozen=True, eq=False)
class SavedCorrection(Correction):
    """`explained` holds the groups' means of the predictors, so it is kept only for the groups that have errors."""

    of_effects: Array  # (effects,): their shift

    def applied(self, parameters: Array, plain: Array) -> Array:
        assert parameters is plain, "There are no draws without the rows."
        return plain + np.concatenate([self.shift, self.of_effects])


def write_effects(predictor: AbsorbedRegression, sample: Sample | None) -> schema.FixedEffects:
    count, unsettled, correction = predictor.specification.size, predictor.unsettled, predictor.correction
    shift = None if correction is None else -correction.explained @ correction.shift
    groups = [
        schema.GroupEffects(
            predictor.parameters[count:][span].tolist(),
            tuple(unsettled.probes[count:][span].T.tolist()),
            unsettled.pushes[span].astype(float).tolist() if unsettled.has_pushes else None,
            [escape[count:][span].tolist() for escape in unsettled.escapes],
            None if shift is None else shift[span].tolist(),
        )
        for span in as_written(predictor.factors)
    ]
    return schema.FixedEffects(
        groups,
        int(unsettled.rank),
        unsettled.lengths.tolist(),
        np.flatnonzero(unsettled.dropped).tolist(),
        unsettled.null_space.T.tolist(),
        tuple(unsettled.probes[:count].T.tolist()),
        [escape[:count].tolist() for escape in unsettled.escapes],
        write_separation(predictor.pure_cells, sample),
        schema.BiasCorrection(correction.shift.tolist(), correction.derivative.tolist()) if correction else None,
    )


def _unsettled(record: schema.FixedEffects, factors: Factors, count: int) -> Unsettled:
    def direction(slopes: list[float], effects: list[list[float]]) -> Array:
        return np.concatenate([array(slopes, [count], "a direction"), joined(factors, effects, "a direction")])

    groups, dropped = record.groups, mask(record.dropped, count, "the dropped columns")
    require(all(len(own.divergences) == len(record.divergences) for own in groups), "the directions of divergence")
    aliased = array(record.aliased, [int(dropped.sum()), count], "the aliased directions").T
    require(not dropped.any() or np.linalg.slogdet(aliased[dropped])[0], "the aliased directions")
    return Unsettled(
        record.rank,
        dropped,
        aliased,
        array(record.column_scales, [count], "the columns' scales"),
        np.column_stack([direction(record.unidentified[k], [own.unidentified[k] for own in groups]) for k in (0, 1)]),
        joined(factors, [own.separated or [0.0] * len(own.estimates) for own in groups], "the separated groups"),
        [direction(slopes, [own.divergences[k] for own in groups]) for k, slopes in enumerate(record.divergences)],
    )


def _correction(fit: schema.Fit, record: schema.FixedEffects, factors: Factors) -> SavedCorrection | None:
    if record.bias_correction is None:
        return None
    count, explained = len(fit.parameters), np.broadcast_to(0.0, (factors.size, len(fit.parameters)))
    if fit.covariance is not None and fit.covariance.groups is not None:
        rows = [[row or [0.0] * count for row in own.bias_loadings or ()] for own in fit.covariance.groups]
        explained = joined(factors, rows, "the correction's loadings", count)
    return SavedCorrection(
        array(record.bias_correction.shift, [count], "the correction"),
        array(record.bias_correction.derivative, [count, count], "the correction"),
        explained,
        joined(factors, [own.bias_shift or [] for own in record.groups], "the correction"),
    )


def read_effects(fit: schema.Fit, specification: Specification, factors: Factors, slopes: Array) -> AbsorbedRegression:
    record = fit.fixed_effects
    is_single = all(each.argument is None for each in specification.equations[1:]) and not specification.family.levels
    require(record is not None and is_single, "the fixed effects")
    assert record is not None
    effects = joined(factors, [own.estimates for own in record.groups], "the fixed effects")
    return AbsorbedRegression(
        specification,
        np.concatenate([slopes, effects]),
        factors=factors,
        unsettled=_unsettled(record, factors, len(slopes)),
        correction=_correction(fit, record, factors),
        pure_cells=read_separation(record.separation, specification) or None,
    )
