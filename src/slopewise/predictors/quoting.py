"""A regression's parameters as a table of coefficients quotes them: alpha and not its logarithm, and so on."""

import functools
from dataclasses import dataclass

import numpy as np

from slopewise.arrays import Array
from slopewise.families.equations import ANCILLARY, Intercept
from slopewise.predictors.regression import Regression
from slopewise.sources.table import Level

_UNQUOTED = (Intercept.ABSORBED, Intercept.UNIT, Intercept.MOMENT)


@dataclass(frozen=True)
class Coefficient:
    position: int  # among the parameters
    equation: int
    column: int
    outcome: Level  # its linear predictor's label, where the equation has several
    term: str
    role: Intercept  # ORDINARY for all that are not intercepts


@dataclass(frozen=True, eq=False)
class Quoted:
    regression: Regression

    @functools.cached_property
    def _every(self) -> list[Coefficient]:
        specification, found = self.regression.specification, list[Coefficient]()
        for index, (equation, design) in enumerate(zip(specification.equations, specification.designs, strict=True)):
            for column, name in enumerate(design.names):
                role = equation.intercept if column == 0 else Intercept.ORDINARY
                for label in equation.labels:
                    term = equation.name if role in ANCILLARY else label if role is Intercept.CUT_POINT else name
                    outcome = None if role is Intercept.CUT_POINT else label
                    found.append(Coefficient(len(found), index, column, outcome, term, role))
        return found

    @functools.cached_property
    def coefficients(self) -> list[Coefficient]:
        """Those that are listed."""
        return [each for each in self._every if each.role not in _UNQUOTED]

    @functools.cached_property
    def positions(self) -> Array:
        return np.array([each.position for each in self.coefficients], dtype=np.intp)

    def _has_role(self, role: Intercept) -> Array:
        return np.array([each.role is role for each in self._every])

    @functools.cached_property
    def _unit(self) -> tuple[int, Array] | None:
        """The position of a log scale's intercept, and which parameters it divides."""
        unit = next((each for each in self._every if each.role is Intercept.UNIT), None)
        if unit is None:
            return None
        return unit.position, np.array([each.equation != unit.equation for each in self._every])

    @functools.cached_property
    def _values_and_slopes(self) -> tuple[Array, Array]:
        """Both (parameters,): each as quoted, and the derivative of that in itself."""
        parameters, is_log = self.regression.parameters, self._has_role(Intercept.LOGARITHM)
        slopes = np.where(self._has_role(Intercept.CUT_POINT), -1.0, 1.0)
        if self._unit is not None:
            position, is_divided = self._unit
            slopes[is_divided] *= np.exp(-parameters[position])
        values = slopes * parameters
        values[is_log] = slopes[is_log] = np.exp(parameters[is_log])
        return values, slopes

    @property
    def values(self) -> Array:
        """(coefficients,), as they are stored: an aliased one is 0, and a separated one is arbitrary."""
        return self._values_and_slopes[0][self.positions]

    def changes(self, changes: Array) -> Array:
        """The Jacobian times (parameters, directions), which is (coefficients, directions)."""
        values, slopes = self._values_and_slopes
        quoted = slopes[:, None] * changes
        if self._unit is not None:
            position, is_divided = self._unit
            quoted[is_divided] -= np.outer(values[is_divided], changes[position])
        return quoted[self.positions]

    def parameter_changes(self, changes: Array) -> Array:
        """The reverse: (coefficients, directions) to (parameters, directions)."""
        found = np.zeros((len(self._every), changes.shape[1]))
        found[self.positions] = changes / self._values_and_slopes[1][self.positions, None]
        return found

    @property
    def is_dropped(self) -> Array:
        """(coefficients,): whether its column is collinear with earlier ones."""
        estimability = self.regression.estimability
        return np.zeros(len(self.positions), bool) if estimability is None else estimability.dropped[self.positions]

    def estimates(self) -> Array:
        """A dropped column has no coefficient, and the others are given its absence, as in R and Stata."""
        estimability, values = self.regression.estimability, self.values
        if estimability is None:
            return values
        gradients = self.changes(np.eye(len(self._every)))
        # With the dropped columns gone, the others are settled: so the aliased changes must not count against them.
        (dropped,) = np.nonzero(estimability.dropped)
        if len(dropped):
            gradients[:, dropped] -= np.linalg.solve(
                estimability.aliased[dropped].T, (gradients @ estimability.aliased).T
            ).T
        settled = estimability.estimable(values, gradients, is_linear=True)[0]
        return np.where(self.is_dropped, np.nan, settled)
