"""The errors of a model with fixed effects, as far as they can be kept without rows.

The slopes are `root` times some coordinates, which have the variance of a model without effects. Each effect is its
`loadings` times those coordinates and further independent ones, plus a part of its own. An effect whose loadings would
give rows away, or would be too many, has none, and whatever depends on it has no error.
"""

import dataclasses
import functools
import itertools
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
import numpy as np

from slopewise import limits
from slopewise.absorbed.effects import dense
from slopewise.absorbed.factors import Factors
from slopewise.absorbed.fit import AbsorbedFit
from slopewise.absorbed.jacobian import RowGradients
from slopewise.absorbed.predictor import AbsorbedRegression
from slopewise.absorbed.variance import AbsorbedModelVariance, AbsorbedSandwich, OfRows
from slopewise.arrays import Array
from slopewise.data.block import Block
from slopewise.errors import SlopewiseError
from slopewise.estimates.variance import Variance, signed_root
from slopewise.sampling.covariance import Covariance
from slopewise.sampling.sandwich_variance import SandwichVariance
from slopewise.sampling.survey_variance import ReplicateVariance
from slopewise.saved import schema
from slopewise.saved.consistency import require
from slopewise.saved.covariances import (
    coefficient_gradients,
    plain_dof,
    read_root,
    read_variance,
    sandwich_record,
    triangular,
    write_covariance,
)
from slopewise.saved.fixed_effects import as_written, joined
from slopewise.saved.leverages import MOST_EXACT, coefficient_dof, tells_no_rows, with_moments
from slopewise.saved.variables import NO_GROUP_ERRORS

_MOST_JOINT = 300  # effects, whose whole covariance is kept
_MOST_LOADINGS = 100_000  # beyond those on the slopes


def _needs_data(job: str) -> SlopewiseError:
    return SlopewiseError(f"With fixed effects, {job} needs the rows of the fit. Load the model with its data.")


@dataclass(frozen=True, eq=False)
class SavedEffectVariance(OfRows):
    """Its gradients are in all the parameters."""

    slopes: Variance  # of the first coordinates
    slope_root: Array  # (slopes, first coordinates)
    loadings: Array  # (effects, all coordinates)
    own: Array  # (effects,): variances
    is_unknown: Array  # (effects,)
    effect_dof: Array | None  # (effects,), under CR2

    def _coordinates(self, slopes: Array, effects: Array) -> tuple[Array, Array]:
        """The first and the further ones, from gradients in the slopes and those in the effects times the loadings."""
        first, further = np.split(effects, [self.slope_root.shape[1]], axis=1)
        return slopes @ self.slope_root + first, further

    def _split(self, gradients: Array) -> tuple[Array, Array, Array]:
        """Into the first coordinates, the further ones and the effects. The first are NaN if an effect is unknown."""
        slopes, effects = np.split(gradients, [len(self.slope_root)], axis=1)
        first, further = self._coordinates(slopes, effects @ self.loadings)
        is_known = ~(effects.any(axis=1, where=self.is_unknown) | np.isnan(effects).any(axis=1))
        return np.where(is_known[:, None], first, np.nan), further, effects

    def of(self, gradients: Array) -> Array:
        first, further, effects = self._split(gradients)
        return self.slopes.of(first) + np.square(further).sum(axis=1) + np.square(effects) @ self.own

    def matrix(self, gradients: Array) -> Array:
        first, further, effects = self._split(gradients)
        return self.slopes.matrix(first) + further @ further.T + (effects * self.own) @ effects.T

    @property
    def uses_t(self) -> bool:
        return self.slopes.uses_t

    @property
    def common_dof(self) -> float | None:
        return self.slopes.common_dof

    def _dof(self, first: Array, of_effects: Array) -> Array:
        """With any effect, half the fewer of the two parts' own: the half allows for unequal leverage."""
        found = self.slopes.dof(first)
        halved = np.maximum(np.minimum(found, of_effects) / 2, 1)
        return np.where(np.isinf(of_effects), found, halved)

    def dof(self, gradients: Array) -> Array:
        first, _, effects = self._split(gradients)
        if self.effect_dof is None:
            return self.slopes.dof(first)
        shares = np.square(effects) / (self.effect_dof + 1)  # as their variances are under the model
        total = shares.sum(axis=1)
        return self._dof(first, np.where(total > 0, total / (shares @ (1 / self.effect_dof) + 1e-300), np.inf))

    def of_rows(self, rows: RowGradients) -> tuple[Array, Array]:
        first, further = self._coordinates(rows.slopes, rows.effects_times(self.loadings))
        has_effects = rows.in_effects != 0
        first[has_effects & self.is_unknown[rows.places].any(axis=0)] = np.nan
        own = np.square(rows.in_effects) * self.own[rows.places].sum(axis=0)
        variances = self.slopes.of(first) + np.square(further).sum(axis=1) + own
        if self.effect_dof is None:
            return variances, self.slopes.dof(first)
        return variances, self._dof(first, np.where(has_effects, self.effect_dof[rows.places].min(axis=0), np.inf))

    def draws(self, rng: np.random.Generator, count: int) -> Array:
        raise _needs_data("a simulation")

    def _restricted(self, gradients: Array) -> Array:
        first, _, effects = self._split(gradients)
        if effects.any() and isinstance(self.slopes, SandwichVariance):
            raise _needs_data("a robust joint test that rests on them")
        return first

    def check_restrictions(self, gradients: Array) -> None:
        self.slopes.check_restrictions(self._restricted(gradients))

    def joint_test(self, gradients: Array, rank: int) -> tuple[float, float | None]:
        return self.slopes.joint_test(self._restricted(gradients), rank)


class _Effects(NamedTuple):
    loadings: Array  # (effects, all coordinates)
    own: Array | None = None  # (effects,)


class _Coordinates(NamedTuple):
    """In which the slopes' information is the identity. A smearing factor, which has none, is itself."""

    root: Array  # (slopes, coordinates)
    gradients: Array  # (coordinates, parameters): of each one

    @classmethod
    def of(cls, fit: AbsorbedFit) -> "_Coordinates":
        information, moments = fit.information, fit.predictor.specification.moments
        root, kept = information.root.copy(), [*information.kept, *moments]
        root[moments, moments] = 1
        gradients = np.zeros((len(kept), len(fit.predictor.parameters)))
        gradients[:, kept] = np.linalg.inv(root[np.ix_(kept, kept)].T).T
        return cls(root[:, kept], gradients)


def _cell_sizes(factors: Factors, block: Block) -> Array:
    """In how many rows each two groups meet. Of a single row, a meat would hold the squared score."""
    pairs = itertools.combinations(factors.places(block.columns), 2)
    cells = [one * _MOST_JOINT + other for one, other in pairs]
    return np.bincount(np.array(cells, dtype=np.intp).ravel(), minlength=_MOST_JOINT**2)


def _jointly(fit: AbsorbedFit, variance: Variance, coordinates: _Coordinates, root: Array) -> _Effects:
    """From their whole covariance. `root` is the slopes' in the file, where `coordinates` are in that too."""
    explained, width = fit.information.explained, root.shape[1]
    beside_slopes = np.hstack([explained, np.eye(len(explained))])  # the effects, if the slopes were known
    vetted = variance.for_averages if isinstance(variance, SandwichVariance) else variance
    matrix = vetted.matrix(np.vstack([coordinates.gradients, beside_slopes]))
    regression = matrix[width:, :width] @ np.linalg.pinv(matrix[:width, :width], 1e-12, hermitian=True)
    residual = matrix[width:, width:] - regression @ matrix[:width, width:]
    scale = np.sqrt(np.maximum(matrix.diagonal()[width:], 1e-300))
    values, vectors = np.linalg.eigh(residual / scale / scale[:, None])
    further = scale[:, None] * (vectors * np.sqrt(np.maximum(values, 0)))[:, values > 1e-13]
    return _Effects(np.hstack([regression - explained @ root, further]))


def _by_elimination(fit: AbsorbedFit, variance: AbsorbedModelVariance, root: Array) -> _Effects | None:
    """Under the model, the largest factor's effects are independent, given the slopes and the other factors'."""
    information, effects = variance.information, variance.information.effects
    if effects.size * effects.rest > _MOST_LOADINGS:
        return None
    rest = signed_root(effects.solver.inverse * variance.dispersion)[0] if effects.rest else np.empty((0, 0))
    own = np.pad(effects.reciprocals[: effects.first] * variance.dispersion, (0, effects.rest))
    return _Effects(np.hstack([-information.explained @ root, np.vstack([-dense(effects.means) @ rest, rest])]), own)


def _model_based(fit: AbsorbedFit, variance: AbsorbedModelVariance) -> tuple[Array, schema.Variance, _Effects | None]:
    coordinates = _Coordinates.of(fit)
    inner = signed_root(variance.matrix(coordinates.gradients))[0]
    root, effects = coordinates.root @ inner, None
    if variance.smearing is None:
        effects = _by_elimination(fit, variance, root)
    elif fit.predictor.factors.size <= _MOST_JOINT:
        effects = _jointly(fit, variance, _Coordinates(root, np.linalg.pinv(inner) @ coordinates.gradients), root)
    return root, schema.Plain(plain_dof(variance)), effects


def _way(fit: AbsorbedFit, variance: AbsorbedSandwich, number: int, coordinates: _Coordinates) -> schema.Way:
    units, predictor, information = variance.units[number], fit.predictor, variance.information
    way = schema.Way((coordinates.gradients @ units.lone.probes).T.tolist())
    if not variance.is_corrected:
        return way
    width, sizes = len(coordinates.gradients), units.sizes.astype(int)
    directions = information.solve(information.as_sums(coordinates.gradients))
    is_exact = width <= MOST_EXACT and tells_no_rows(np.minimum(sizes[sizes > 0], width), width)
    if is_exact and (moments := units.meat_moments(directions)) is not None:
        return with_moments(way, moments)
    coefficients = coefficient_gradients(predictor, np.eye(information.slopes))
    dof = coefficient_dof(variance, number, np.pad(coefficients, [(0, 0), (0, predictor.factors.size)]))
    expectation, bound = units.meat_bound(directions)
    return schema.Way(way.lone, dof, expectation.tolist(), bound=bound.tolist())


def _sandwich(
    fit: AbsorbedFit, variance: AbsorbedSandwich, may_be_joint: bool
) -> tuple[Array, schema.Variance, _Effects | None]:
    coordinates, has_two_ways = _Coordinates.of(fit), len(variance.units) > 1
    ways = [_way(fit, variance, number, coordinates) for number in range(len(variance.units))]
    if has_two_ways:
        meats = list(variance._meat_products(coordinates.gradients))
    else:
        meats = [variance.for_averages.matrix(coordinates.gradients)]
    is_joint = may_be_joint and not has_two_ways and not ways[0].lone
    effects = _jointly(fit, variance, coordinates, coordinates.root) if is_joint else None
    return coordinates.root, sandwich_record(variance, meats, ways), effects


def _replicated(
    root: Array, variance: ReplicateVariance, count: int, may_be_joint: bool
) -> tuple[Array, schema.Variance, _Effects | None]:
    """`count` is that of the slopes."""
    deviations, unsettled = np.split(root, [variance.replicates], axis=1)
    is_joint = may_be_joint and not unsettled.size
    lower = triangular(deviations if is_joint else deviations[:count])
    record = schema.Replicates(variance.replicates, unsettled.shape[1])
    return np.hstack([lower[:count, :count], unsettled[:count]]), record, _Effects(lower[count:]) if is_joint else None


def _rows_or_none(matrix: Array, is_kept: Array) -> list[list[float] | None]:
    return [row if kept else None for row, kept in zip(matrix.tolist(), is_kept.tolist(), strict=True)]


def write_effect_errors(fit: AbsorbedFit, covariance: Covariance) -> schema.Covariance:
    predictor, variance = fit.predictor, covariance.variance
    factors, rows = predictor.factors, fit.panels.rows
    sizes = rows.reduce(lambda block: factors.dummies(block).part_sums(np.ones(block.size))).total()
    own: schema.Variance
    is_kept, dof = sizes != 1, None  # a singleton's loadings are its row's predictors
    may_be_joint = factors.size <= _MOST_JOINT and not (rows.reduce(functools.partial(_cell_sizes, factors)) == 1).any()
    is_lone = np.zeros(factors.size, dtype=bool)
    if not len(fit.information.kept):  # every slope was dropped
        root, effects = np.zeros((predictor.specification.size, 1)), None
        own = schema.Plain(plain_dof(variance) or (1.0 if variance.uses_t else None))
    elif isinstance(variance, AbsorbedModelVariance):
        root, own, effects = _model_based(fit, variance)
    elif isinstance(variance, AbsorbedSandwich):
        root, own, effects = _sandwich(fit, variance, may_be_joint)
        is_lone = np.any([units.owners >= 0 for units in variance.units], axis=0)
        is_kept &= ~is_lone
        dof = variance.units[0].dof_of_effects if effects and variance.is_corrected else None
    else:
        assert isinstance(variance, ReplicateVariance)
        root, own, effects = _replicated(covariance.root, variance, predictor.specification.size, may_be_joint)
    had_errors = not any(is_lone[span][:-1].all() for span in factors.spans)  # some rows' predictions, in the fit
    if had_errors and (effects is None or not (is_kept | is_lone).all()):
        covariance = dataclasses.replace(covariance, null_notes=(*covariance.null_notes, NO_GROUP_ERRORS))
    record, correction = write_covariance(covariance, root, own), predictor.correction
    if effects is None:
        return record
    groups = [
        schema.GroupErrors(
            _rows_or_none(effects.loadings[span], is_kept[span]),
            None if effects.own is None else (effects.own * is_kept)[span].tolist(),
            None if dof is None else np.minimum(dof[span], 1e9).tolist(),
            None if correction is None else _rows_or_none(correction.explained[span], is_kept[span]),
        )
        for span in as_written(predictor.factors)
    ]
    return msgspec.structs.replace(record, groups=groups)


def read_effect_errors(record: schema.Covariance, predictor: AbsorbedRegression) -> tuple[Any, SavedEffectVariance]:
    """The root, which is a sparse identity as in the fit, and the variance."""
    from scipy.sparse import eye_array

    factors, root = predictor.factors, read_root(record, predictor.specification.size)
    slopes, identity = (
        read_variance(record.variance, root, predictor),
        eye_array(len(predictor.parameters), format="csr"),
    )
    known = [row for own in record.groups or () for row in own.loadings if row is not None]
    if record.groups is None or not known:
        none = np.broadcast_to(0.0, (factors.size, root.shape[1]))
        return identity, SavedEffectVariance(slopes, root, none, none[:, 0], np.ones(factors.size, dtype=bool), None)
    groups, width = record.groups, len(known[0])
    require(root.shape[1] <= width, "the loadings")
    limits.MODEL_FILE_VALUES.check(width * factors.size, "The loadings, with those that are null,", "")
    blank = [np.nan] * width
    loadings = joined(factors, [[row or blank for row in own.loadings] for own in groups], "the loadings", width)
    own = joined(factors, [each.own_variances or [0.0] * len(each.loadings) for each in groups], "the variances")
    is_corrected = isinstance(slopes, SandwichVariance) and slopes.is_corrected
    dof = joined(factors, [each.df or [] for each in groups], "the degrees of freedom") if is_corrected else None
    return identity, SavedEffectVariance(slopes, root, np.nan_to_num(loadings), own, np.isnan(loadings[:, 0]), dof)
