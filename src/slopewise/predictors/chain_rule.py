"""A regression's predictions on a block, their slopes, and the Jacobians of both, by the chain rule.

With f the response function, eta = Xb, and X_x the derivative of the design in the variable x (Ai and Norton 2003):

    prediction          f(eta)
    slope               f' . eta_x                                where eta_x = X_x b
    cross-derivative    f'' . eta_x . eta_z  +  f' . eta_xz

Each is a sum of terms f^(k) . d_1 ... d_k. By the product rule, such a term depends on b through eta, with derivative
f^(k+1) . d_1 ... d_k, and through each d_i, with the derivative that is left when d_i is struck out.
"""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import Block
from slopewise.data.groups import Segments
from slopewise.design.design import ABSENT, PADDING
from slopewise.design.expressions import Scope
from slopewise.design.terms import TermValues, Undefined
from slopewise.families.curves import LinearPredictor
from slopewise.families.equations import Quantity
from slopewise.families.responses import ByEquation, Expansion, added
from slopewise.predictors.base import BlockPredictor, Jacobian, Target
from slopewise.predictors.estimability import DRIFT, Estimability
from slopewise.predictors.interpolation import Interpolation
from slopewise.predictors.jacobian import MixtureJacobian, RegressionJacobian, ScaledMatrix
from slopewise.predictors.scenario_matrix import ScenarioMatrix, UntouchedTerms
from slopewise.predictors.scenarios import OneAtATime, Scenarios
from slopewise.predictors.separation import saturated
from slopewise.predictors.specification import Specification


class Point(NamedTuple):
    """The rows under some scenarios."""

    scope: Scope
    matrices: Sequence[ScenarioMatrix]  # X, by equation
    expansion: Expansion  # f, around eta


class _Direction(NamedTuple):
    """How the linear predictors change with a variable."""

    matrices: Sequence[ScenarioMatrix | None]  # X_x, by equation; None where the variable is absent
    change: ByEquation  # eta_x


def _scaled(matrices: Sequence[ScenarioMatrix | None], derivatives: ByEquation) -> list[ScaledMatrix]:
    return [
        ScaledMatrix(equation, matrix, derivative)
        for equation, (matrix, derivative) in enumerate(zip(matrices, derivatives, strict=False))
        if matrix is not None and derivative is not None
    ]


def _pushed(eta: LinearPredictor, side: Array) -> LinearPredictor:
    """`side` is (predictors, scenarios|1, rows|1)."""
    return LinearPredictor(saturated(eta.total, side if eta.total.ndim == 3 else side[:, None]))


class RegressionOnBlock(BlockPredictor):
    def __init__(
        self,
        specification: Specification,
        parameters: Array,
        estimability: Estimability | None,
        quantity: Callable[[Target], Quantity],
        block: Block,
    ) -> None:
        """`parameters` is (parameters,) or (parameters, draws)."""
        self.specification, self.parameters, self.estimability = specification, parameters, estimability
        self.quantity, self.block = quantity, block
        self.separation = None if estimability is None else estimability.separation
        self.coefficients = specification.padded(parameters)
        self._untouched: dict[int, UntouchedTerms] = {}
        self._points: dict[tuple[Scenarios, Target, int], Point] = {}

    def _matrix(self, equation: int, scenarios: Scenarios, scope: Scope) -> ScenarioMatrix:
        design = self.specification.designs[equation]
        touched = design.touching(self.specification.links.moved_by(scenarios.names))
        if equation not in self._untouched or self._untouched[equation].touched != touched:
            self._untouched[equation] = UntouchedTerms(design, self.block, touched)
        terms = [design.terms[index].on(scope) for index in touched]
        if isinstance(scenarios, OneAtATime):  # X gains each one's change, in its variable's column
            columns = np.array([self.specification.plain_columns[name][equation] for name in scenarios.variables])
            slots = np.where(columns < 0, design.width + PADDING + ABSENT, columns)[:, None]
            terms.append(TermValues(scenarios.changes(self.block)[None], np.arange(scenarios.count)[:, None], slots))
        return ScenarioMatrix(design.width, terms, self._untouched[equation])

    def _scenario_matrices(self, scenarios: Scenarios) -> tuple[Scope, list[ScenarioMatrix]]:
        scope = scenarios(self.block, self.specification.links)
        return scope, [self._matrix(equation, scenarios, scope) for equation in range(len(self.coefficients))]

    def _settled(
        self, eta: Sequence[LinearPredictor], matrices: Sequence[ScenarioMatrix], scope: Scope, quantity: Quantity
    ) -> list[LinearPredictor]:
        """The linear predictors, infinite for rows in a separated cell, and NaN where the data say nothing.

        A probe is a change of the coefficients that leaves the likelihood as it is, and a row's drift is how far that
        moves its linear predictor. A row is open if its drifts, taken together, move the quantity (Searle 1971, 5.4).
        """
        estimability, specification = self.estimability, self.specification
        assert estimability is not None
        separation, settled = estimability.separation, list(eta)
        sides = separation.sides(scope)
        if quantity.support == "any":  # it has no bound to reach
            sides = np.where(sides == 0, 0, np.nan)
        drifts = {}  # by equation: (predictors, probes, scenarios|1, rows|1)
        for equation, probes in enumerate(specification.padded(estimability.unseen_probes, offset=0)):
            side = sides[specification.predictor_spans[equation]]
            if equation in separation.equations:
                settled[equation] = _pushed(eta[equation], side)
            if probes.any():
                drift = matrices[equation].times(probes).total
                drift = np.where((np.abs(drift) > DRIFT) & (side[:, None] == 0), drift, 0)
                if drift.any():
                    drifts[equation] = drift
        if not drifts:
            return settled
        is_open = self._is_moved(quantity, settled, drifts)
        for equation, drift in drifts.items():
            settled[equation] = _pushed(settled[equation], np.where(is_open & drift.any(axis=1), np.nan, 0))
        return settled

    def _is_moved(self, quantity: Quantity, eta: Sequence[LinearPredictor], drifts: dict[int, Array]) -> Array:
        """(scenarios|1, rows|1), from (predictors, probes, scenarios|1, rows|1) for each equation that drifts.

        One equation's drift may cancel another's, or be moot where another is infinite.
        """
        by_draw = [LinearPredictor(own.total if own.total.ndim == 4 else own.total[:, None]) for own in eta]
        f = quantity.response.at([LinearPredictor(own.total[:, :1]) for own in by_draw], 1)
        changes = [f.along([*[None] * equation, drift]) for equation, drift in drifts.items()]
        is_moved = np.asarray(np.abs(sum(changes)) > DRIFT * sum(np.abs(own) for own in changes))
        return np.asarray(is_moved.any(axis=(0, 1)))

    def _linear_predictors(
        self, matrices: Sequence[ScenarioMatrix], scope: Scope, quantity: Quantity
    ) -> list[LinearPredictor]:
        eta = [matrix.times(own) for matrix, own in zip(matrices, self.coefficients, strict=True)]
        if self.estimability is None or quantity.response.is_linear:
            return eta
        return self._settled(eta, matrices, scope, quantity)

    def _point(self, scenarios: Scenarios, target: Target, order: int, *, keep: bool) -> Point:
        if (key := (scenarios, target, order)) in self._points:
            return self._points[key]
        quantity, (scope, matrices) = self.quantity(target), self._scenario_matrices(scenarios)
        point = Point(scope, matrices, quantity.response.at(self._linear_predictors(matrices, scope, quantity), order))
        if keep:
            self._points[key] = point
        return point

    def _direction(self, names: Sequence[str], scope: Scope, held: Collection[str]) -> _Direction:
        matrices = [
            ScenarioMatrix(design.width, [term.on(scope) for term in terms]) if terms else None
            for design, terms in zip(
                self.specification.designs, self.specification.derivative(names, held), strict=True
            )
        ]
        pairs = zip(matrices, self.coefficients, strict=True)
        return _Direction(matrices, [None if matrix is None else matrix.times(own).total for matrix, own in pairs])

    def _terms(self, wrt: Sequence[str], scope: Scope, held: Collection[str]) -> list[list[_Direction]]:
        """The directions d_1 ... d_k of each term in the table above."""
        each = [self._direction([name], scope, held) for name in wrt]
        return [each, [self._direction(wrt, scope, held)]] if len(wrt) == 2 else [each]

    def _jacobian(self, point: Point, terms: Sequence[Sequence[_Direction]], scenarios: int) -> RegressionJacobian:
        f, parts = point.expansion, []
        through_eta: ByEquation = []
        for term in terms:
            changes = [direction.change for direction in term]
            through_eta = added(through_eta, f.gradient(*changes))
            for index, direction in enumerate(term):
                parts += _scaled(direction.matrices, f.gradient(*changes[:index], *changes[index + 1 :]))
        parts += _scaled(point.matrices, through_eta)
        return RegressionJacobian(self.specification, parts, len(f.value), scenarios)

    def predict(
        self, scenarios: Scenarios, target: Target, wrt: Sequence[str], *, with_jacobian: bool
    ) -> tuple[Array, Jacobian | None]:
        try:
            # Every variable's slope is taken at the same point, so that one is kept.
            point = self._point(scenarios, target, len(wrt) + with_jacobian, keep=bool(wrt) and scenarios.count == 1)
            terms = self._terms(wrt, point.scope, scenarios.fixed)
        except Undefined as error:
            raise Undefined(error.args[0], scenarios if scenarios.names else None) from None
        f = point.expansion
        value = functools.reduce(np.add, [f.along(*(d.change for d in term)) for term in terms]) if wrt else f.value
        if not with_jacobian:
            return value, None
        spelt_out = functools.partial(self._jacobian, point, terms, scenarios.count)
        if f.mixture is not None and not wrt and not self.separation:
            return value, MixtureJacobian(f, point.matrices[0], scenarios.count, spelt_out)
        jacobian = spelt_out()
        if self.separation:
            # A row that is put in a separated cell is at a bound, where the delta method sees no uncertainty at all.
            is_put = self.separation.set_by(point.scope, self.specification.links.moved_by(scenarios.fixed))
            jacobian = jacobian.scaled(np.where(is_put & jacobian.is_zero(), np.nan, 1.0))
        return value, self._in_all_parameters(jacobian, point)

    def _in_all_parameters(self, jacobian: RegressionJacobian, point: Point) -> Jacobian:
        """For a predictor that has more of them than its specification does."""
        return jacobian

    def _only_shifts(self, scenarios: Scenarios) -> bool:
        """Whether each adds the same amount to the first linear predictor in every row, and changes nothing else."""
        specification = self.specification
        (design, *others), moved = specification.designs, specification.links.moved_by(scenarios.names)
        if scenarios.moves or len(specification.equations[0].labels) > 1:
            return False
        terms = [design.terms[index] for index in design.touching(moved)]
        is_alone = bool(terms) and not any(other.touching(moved) for other in others)
        return is_alone and all(term.variables <= scenarios.fixed.keys() for term in terms)

    def _is_ordinary(self, shifts: Scenarios) -> Array:
        """(scenarios,): whether `_settled` would leave every row as it is."""
        found = np.ones(shifts.count, dtype=bool)
        if self.estimability is None:
            return found
        scope, matrices = self._scenario_matrices(shifts)
        if any(v.name not in shifts.fixed for cells in self.estimability.separation.crosses for v in cells.variables):
            return ~found
        found &= (self.estimability.separation.sides(scope) == 0).all(axis=(0, 2))
        for matrix, probes in zip(matrices, self.specification.padded(self.estimability.unseen_probes, 0), strict=True):
            if probes.any():
                drift = matrix.times(probes)
                for end in (drift.base.min(axis=-1, keepdims=True), drift.base.max(axis=-1, keepdims=True)):
                    found &= (np.abs(LinearPredictor(end, drift.shift).total) <= DRIFT).all(axis=(0, 1, 3))
        return found

    def sum_shifts(
        self, scenarios: Scenarios, target: Target, weights: Array | None, segments: Segments
    ) -> tuple[Array, Array] | None:
        """A sum of f(eta + d) is a smooth function of the shift d, and so is its gradient. So those of hundreds of
        levels follow from a few dozen shifts. A scenario's own columns add x times the sum of f'."""
        try:
            if not self._only_shifts(scenarios) or not len(ordinary := np.flatnonzero(self._is_ordinary(scenarios))):
                return None
            scope, matrices = self._scenario_matrices(scenarios.take(ordinary))
        except Undefined:  # which `predict` will explain
            return None
        eta, own = [matrix.times(b) for matrix, b in zip(matrices, self.coefficients, strict=True)], matrices[0]
        assert eta[0].shift is not None
        if (interpolation := Interpolation.at(eta[0].shift.ravel())) is None:
            return None
        eta[0] = LinearPredictor(eta[0].base, interpolation.nodes[None, :, None])
        matrices[0], f = ScenarioMatrix(own.width, [], own.untouched), self.quantity(target).response.at(eta, 1)
        # The sum, its gradient, and last the sum of f'.
        sums = np.zeros((len(segments), len(interpolation.nodes), len(f.value), 2 + self.specification.size))
        for place, values in ((0, f.value), (-1, f.along([np.ones((1, 1, 1))]))):
            sums[..., place] = segments.weighted_sum(values, weights).swapaxes(1, 2)
        if not interpolation.is_exact(np.moveaxis(sums[..., [0, -1]], 1, -1)):
            return None
        jacobian = self._jacobian(Point(scope, matrices, f), [[]], len(interpolation.nodes))
        jacobian.add_sums(weights, segments, sums[..., 1:-1])
        sums = interpolation(sums)
        x = ScenarioMatrix(own.width, own.terms).segment_sums(np.ones((1, 1, 1)), Segments.whole(1), len(ordinary))
        sums[..., 1 : 1 + own.width] += sums[..., -1:] * x[0, 0, :, None]
        return ordinary, sums[..., :-1]

    def sum_plain_slopes(
        self, scenario: Scenarios, target: Target, names: Sequence[str], weights: Array | None, segments: Segments
    ) -> Array:
        """A variable that is a plain column has the slope b_j f', summed over the linear predictors that hold it.

        So f' is summed once for all of them, as S with gradient G. Then b_j S has the gradient b_j G, plus S at b_j.
        `weights` is (rows,), and the result (segments, names, outcomes, 1 + parameters): each sum, then its gradient.
        """
        specification, parameters = self.specification, self.parameters
        point = self._point(scenario, target, 2, keep=True)
        sums = np.zeros((len(segments), len(names), len(point.expansion.value), 1 + specification.size))
        for equation, positions in enumerate(specification.by_equation(np.arange(specification.size))):
            columns = np.array([specification.plain_columns[name][equation] for name in names])
            (holders,) = np.nonzero(columns >= 0)  # the variables that are in this equation
            if not len(holders):
                continue
            # For each linear predictor in turn: a step of 1 in it alone, and the position of each holder's b_j.
            for unit, own in zip(np.eye(positions.shape[1]), positions[columns[holders]].T, strict=True):
                step = _Direction([], [*[None] * equation, unit[:, None, None]])
                S = segments.weighted_sum(point.expansion.along(step.change), weights)[..., 0]
                G = np.zeros((len(segments), 1, *sums.shape[2:]))  # S in its first place, so that b_j scales both
                G[:, 0, :, 0] = S
                self._jacobian(point, [[step]], 1).add_sums(weights, segments, G[..., 1:])
                sums[:, holders] += parameters[own, None, None] * G
                for holder, position in zip(holders, own, strict=True):
                    sums[:, holder, :, 1 + position] += S
        return sums
