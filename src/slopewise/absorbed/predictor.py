"""A regression with fixed effects as a predictor. Its parameters are the regression's, and then the effects."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.absorbed.effects import dense
from slopewise.absorbed.factors import Factors
from slopewise.absorbed.jacobian import AbsorbedJacobian, Correction, Membership
from slopewise.arrays import Array
from slopewise.data.block import Block
from slopewise.data.groups import Segments
from slopewise.data.variables import Variable
from slopewise.design.expressions import Scope
from slopewise.families.curves import LinearPredictor
from slopewise.families.equations import Quantity
from slopewise.predictors.base import BlockPredictor, Jacobian, Target
from slopewise.predictors.chain_rule import Point, RegressionOnBlock
from slopewise.predictors.estimability import DRIFT, Estimability
from slopewise.predictors.jacobian import RegressionJacobian
from slopewise.predictors.regression import Regression
from slopewise.predictors.scenario_matrix import ScenarioMatrix
from slopewise.predictors.scenarios import UNCHANGED, Scenarios
from slopewise.predictors.separation import Separation, saturated


@dataclass(frozen=True, eq=False)
class Unsettled:
    """What the data leave open, beside the level that any two factors can pass between them."""

    rank: int  # of the parameters that they do settle
    dropped: Array  # (slopes,): the columns that the effects and earlier columns explain
    null_space: Array  # (slopes, directions): the changes that the effects can undo
    lengths: Array  # (slopes,): the columns' magnitudes
    probes: Array  # (parameters, 2): random changes that move the likelihood of no row
    pushes: Array  # (effects,): signed, for the groups that are predicted perfectly; larger for those found first
    escapes: Sequence[Array] = ()  # each (parameters,): other directions in which the likelihood rises without end

    @functools.cached_property
    def has_pushes(self) -> bool:
        return bool(self.pushes.any())

    @functools.cached_property
    def each_probe(self) -> Array:
        """(2, parameters)."""
        return np.ascontiguousarray(self.probes.T)

    @functools.cached_property
    def directions(self) -> Array:
        """(parameters, directions): the two probes, the pushes, and then the escapes."""
        return np.column_stack([self.probes, np.pad(self.pushes, (len(self.dropped), 0)), *self.escapes])

    @property
    def is_separated(self) -> bool:
        return self.has_pushes or bool(self.escapes)


@dataclass(frozen=True, eq=False, kw_only=True)
class AbsorbedRegression(Regression):
    factors: Factors
    unsettled: Unsettled
    correction: Correction | None = None
    pure_cells: Separation | None = None  # the levels of the terms that separate the outcome, as with dummies

    @functools.cached_property
    def variables(self) -> Mapping[str, Variable]:
        return {**self.specification.variables, **self.factors.variables}

    @property
    def explanatory(self) -> tuple[str, ...]:
        return tuple(name for name in super().explanatory if name not in self.factors.variables)

    @property
    def absorbed(self) -> Mapping[str, int]:
        return {factor.name: factor.groups for factor in self.factors.written}

    def is_new(self, block: Block, provided: Collection[str]) -> Mapping[str, Array]:
        given = [own for own in self.factors.written if not any(each.name in provided for each in own.variables)]
        return {own.name: own.codes(block.columns) == own.groups for own in given}

    @property
    def is_separated(self) -> bool:
        return self.unsettled.is_separated

    @functools.cached_property
    def corrected(self) -> Array:
        return self.parameters if self.correction is None else self.correction.applied(self.parameters, self.parameters)

    def on(self, block: Block, draws: Array | None = None) -> BlockPredictor:
        return _OnEitherScale(self, block, draws)

    def plain_slopes(self, names: Sequence[str]) -> Sequence[str]:
        plain = [name for name in names if self.specification.plain_columns.get(name, [-1])[0] >= 0]
        return plain if len(plain) > 1 and not (self.unsettled.escapes or self.unsettled.dropped.any()) else ()

    def block_rows(self, depth: int) -> int:
        """Each block pays for sums as long as the effects, so it has more rows than those, if memory allows."""
        width = self.specification.designs[0].width
        return max(super().block_rows(depth), min(2 * self.factors.size, (1 << 23) // (width + depth)))

    @property
    def is_estimable(self) -> bool:
        return False

    def estimable(self, values: Array, gradients: Array, is_linear: bool) -> tuple[Array, Array]:
        directions = self.unsettled.directions
        changes, sizes = gradients @ directions, np.abs(gradients) @ np.abs(directions)
        # An average over groups that run to both infinities has no value.
        is_torn = np.abs(changes[..., 2]) < 0.999999 * sizes[..., 2]
        changes[..., 2] = np.where(is_torn, 0, changes[..., 2])
        changes[..., 3:] = np.where((is_torn & (sizes[..., 2] > 1e-9))[..., None], 0, changes[..., 3:])
        return self.settled(values, changes, sizes, np.asarray(gradients.any(axis=-1)), is_linear)

    def settled(
        self, values: Array, changes: Array, sizes: Array, varies: Array, is_linear: bool
    ) -> tuple[Array, Array]:
        """As `estimable`, from the gradients times `Unsettled.directions`, and the same of their magnitudes."""
        # The effects cancel from a ratio of means, and leave a gradient of rounding error.
        rounding = 0 if is_linear else 1e-11 * np.abs(values)[..., None]
        signs = np.where(np.abs(changes) > 1e-7 * sizes + rounding, np.sign(changes), 0)
        values = np.where(signs[..., :2].any(axis=-1), np.nan, values)
        for place in reversed(range(2, signs.shape[-1] if is_linear else 2)):  # the first to be found prevails
            values = np.where(signs[..., place] != 0, np.copysign(np.inf, signs[..., place]), values)
        # A value made only of separated rows has a gradient of zero, which is not the same as being certain.
        return values, ~np.isfinite(values) | (self.is_separated & ~varies)

    @functools.cached_property
    def of_coefficients(self) -> Regression:
        count, unsettled, estimability = self.specification.size, self.unsettled, None
        if unsettled.dropped.any():
            estimability = Estimability.of_collinear(
                self.specification, unsettled.lengths, unsettled.dropped, unsettled.null_space
            )
        is_infinite = np.any([escape[:count] != 0 for escape in unsettled.escapes], axis=0) & ~unsettled.dropped
        return Regression(self.specification, np.where(is_infinite, np.nan, self.corrected[:count]), estimability)

    def coefficient_changes(self, changes: Any) -> Array:
        own = dense(changes[: self.specification.size])
        return own if self.correction is None else own + self.correction.derivative @ own


def deviation(refit: Regression, full: Regression) -> tuple[Array, Array]:
    """How the (parameters,) differ; and (parameters, directions) that move whatever the refit alone leaves open."""
    assert isinstance(refit, AbsorbedRegression) and isinstance(full, AbsorbedRegression)
    count, size = refit.specification.size, full.specification.size
    shared = np.r_[: min(count, size), -full.factors.size : 0]  # either may have lost a negative binomial's alpha
    found, unseen = np.zeros(len(full.parameters)), np.zeros((len(full.parameters), 2))
    found[shared], unseen[shared] = refit.parameters[shared] - full.parameters[shared], refit.unsettled.probes[shared]
    unseen[count:size] = 1
    return found, unseen if refit.unsettled.rank < full.unsettled.rank or count < size else unseen[:, :0]


class AbsorbedOnBlock(RegressionOnBlock):
    def __init__(self, predictor: AbsorbedRegression, block: Block, parameters: Array, is_corrected: bool) -> None:
        """`parameters` is (parameters,) or (parameters, draws)."""
        count = predictor.specification.size
        super().__init__(predictor.specification, parameters[:count], None, predictor.quantity, block)
        self.factors, self.unsettled, self.effects = predictor.factors, predictor.unsettled, parameters[count:]
        self.correction, self.separation = predictor.correction if is_corrected else None, predictor.pure_cells
        self._of_own_groups: dict[str, Array] = {}

    def _members(self, scope: Scope) -> Membership:
        if any(scope[name] is not self.block.columns[name] for name in self.factors.variables):
            return Membership.of(self.factors, scope)
        if self.factors not in self.block.memo:
            self.block.memo[self.factors] = Membership.of(self.factors, scope)
        return self.block.memo[self.factors]

    def _once(self, members: Membership, key: str, find: Callable[[], Array]) -> Array:
        """What depends on the groups alone is the same in every scenario that leaves them as they are."""
        if members is not self.block.memo.get(self.factors):
            return find()
        if key not in self._of_own_groups:
            self._of_own_groups[key] = find()
        return self._of_own_groups[key]

    def _moved(self, matrix: ScenarioMatrix, members: Membership, changes: Array) -> Array:
        """(parameters, ...) to the change of eta, (..., scenarios|1, rows|1)."""
        count = self.specification.size
        found = members.times(changes[count:])
        if not changes[:count].any():
            return found
        return found + matrix.times(self.specification.padded(changes[:count], offset=0)[0]).total[0]

    def _sides(self, matrix: ScenarioMatrix, members: Membership, scope: Scope) -> Array:
        """(scenarios|1, rows|1): the sign of an infinite eta, NaN for one that the data leave open, and else 0."""
        unsettled, observed = self.unsettled, self.block.columns
        sides = np.zeros((1, 1))
        if unsettled.has_pushes and not members.shares:
            sides = self._once(members, "pushes", lambda: np.sign(members.times(unsettled.pushes)))
        if self.separation:
            of_cells = self.separation.sides(scope)[0]
            sides = np.where(sides * of_cells < 0, np.nan, np.sign(sides + of_cells))
        for escape in () if members.shares else unsettled.escapes:
            # Several directions may separate the same rows, so only a row that stays where it was is known to run off.
            own = self._moved(self._matrix(0, UNCHANGED, observed), self._members(observed), escape)
            push = self._moved(matrix, members, escape)
            sides = np.where((sides == 0) & (np.abs(push) > DRIFT) & (np.abs(push - own) < DRIFT), np.sign(push), sides)

        def find_open() -> Array:
            return functools.reduce(
                np.logical_or, (np.abs(self._moved(matrix, members, own)) > DRIFT for own in unsettled.each_probe)
            )

        is_open = find_open() if unsettled.dropped.any() else self._once(members, "open", find_open)
        return np.where((sides == 0) & is_open, np.nan, sides) if is_open.any() else sides

    def _only_shifts(self, scenarios: Scenarios) -> bool:
        return False  # `sum_shifts` knows nothing of the effects

    def _linear_predictors(
        self, matrices: Sequence[ScenarioMatrix], scope: Scope, quantity: Quantity
    ) -> list[LinearPredictor]:
        eta, *others = super()._linear_predictors(matrices, scope, quantity)
        members = self._members(scope)
        base = eta.base + self._once(members, "effects", lambda: members.times(self.effects))
        if quantity.response.is_linear or not (sides := self._sides(matrices[0], members, scope)).any():
            return [LinearPredictor(base, eta.shift), *others]
        if quantity.support == "any":  # it has no bound to reach
            sides = np.where(sides == 0, 0, np.nan)
        return [LinearPredictor(saturated(LinearPredictor(base, eta.shift).total, sides)), *others]

    def sum_plain_slopes(
        self, scenario: Scenarios, target: Target, names: Sequence[str], weights: Array | None, segments: Segments
    ) -> Array:
        """The effects' part of the gradient of b_j S is b_j times that of S, which is the sum of f'' by group."""
        of_slopes = super().sum_plain_slopes(scenario, target, names, weights, segments)
        point, count = self._point(scenario, target, 2, keep=True), self.specification.size
        found = np.zeros((*of_slopes.shape[:3], 1 + count + len(self.effects)))
        found[..., : 1 + count] = of_slopes
        if (bend := point.expansion.gradient([np.ones((1, 1, 1))])) and bend[0] is not None and bend[0].any():
            sums = np.zeros((len(segments), 1, found.shape[2], len(self.effects)))
            for outcome, values in enumerate(bend[0][:, 0] if weights is None else bend[0][:, 0] * weights):
                self._members(point.scope).add_sums(values, 1, segments, sums[:, :, outcome])
            columns = [self.specification.plain_columns[name][0] for name in names]
            np.multiply(self.parameters[columns, None, None], sums, out=found[..., 1 + count :])
        if self.correction is not None:
            self.correction.add_pull(found[..., 1:])
        return found

    def _in_all_parameters(self, jacobian: RegressionJacobian, point: Point) -> Jacobian:
        """An effect moves a prediction just as a column of ones would."""
        in_effects = next((part.derivative[:, 0] for part in jacobian.parts if part.matrix is point.matrices[0]), None)
        return AbsorbedJacobian(jacobian, in_effects, self._members(point.scope), self.correction)


class _OnEitherScale(BlockPredictor):
    """Takes the corrected parameters for the link, and the plain ones for the response."""

    def __init__(self, predictor: AbsorbedRegression, block: Block, draws: Array | None) -> None:
        self.predictor, self.block, self.draws = predictor, block, draws
        self.scales: dict[bool, AbsorbedOnBlock] = {}

    def _on_scale(self, target: Target) -> AbsorbedOnBlock:
        predictor, correction = self.predictor, self.predictor.correction
        is_corrected = correction is not None and predictor.quantity(target).response.is_linear
        if is_corrected not in self.scales:
            parameters = predictor.parameters if self.draws is None else self.draws
            if correction is not None and is_corrected:
                is_own = self.draws is None
                parameters = predictor.corrected if is_own else correction.applied(parameters, predictor.parameters)
            self.scales[is_corrected] = AbsorbedOnBlock(predictor, self.block, parameters, is_corrected)
        return self.scales[is_corrected]

    def predict(
        self, scenarios: Scenarios, target: Target, wrt: Sequence[str], *, with_jacobian: bool
    ) -> tuple[Array, Jacobian | None]:
        return self._on_scale(target).predict(scenarios, target, wrt, with_jacobian=with_jacobian)

    def sum_plain_slopes(
        self, scenario: Scenarios, target: Target, names: Sequence[str], weights: Array | None, segments: Segments
    ) -> Array:
        return self._on_scale(target).sum_plain_slopes(scenario, target, names, weights, segments)
