"""CR2's degrees of freedom without the rows. `sampling/leverage.py` has the definitions.

A cluster's own leverage would give its rows away, so only sums over clusters are kept. The degrees of freedom of an
estimated variance d are 2 E(d)² / Var(d), and so follow exactly from the mean and covariance of the meat's entries.
Where those would be too many, or would tell too much, two lower bounds take their place.
"""

import dataclasses
import functools
from dataclasses import dataclass

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import spans
from slopewise.sampling.leverage import Leverage, MeatMoments, quadratic
from slopewise.sampling.sandwich_variance import FindDof, SandwichVariance
from slopewise.saved import schema
from slopewise.saved.consistency import array, require

MOST_EXACT = 24  # coordinates, whose meat has 300 entries
_CHUNK_NUMBERS = 1 << 20


def _products(first: Array, second: Array) -> Array:
    """Two of (estimates, coordinates) to the (estimates, entries) weights of r'Vs on the lower triangle of V."""
    rows, columns = np.tril_indices(first.shape[1])
    return (first[:, rows] * second[:, columns] + first[:, columns] * second[:, rows]) / (1 + (rows == columns))


@dataclass(frozen=True, eq=False)
class SummedLeverage:
    """It stands in for a `Leverage`."""

    alone: tuple[Array, Array]
    expectation: Array  # (coordinates, coordinates): of the meat
    covariance: Array | None  # (entries, entries): of its lower triangle
    bound: Array | None  # as `Leverage.bound`
    coefficients: Array  # (coefficients, coordinates): their gradients
    coefficient_dof: Array  # (coefficients,)

    def _variances(self, first: Array, second: Array) -> Array:
        """(estimates,): of the estimated covariances of two sets of (estimates, coordinates)."""
        assert self.covariance is not None
        parts = spans(len(first), max(1, _CHUNK_NUMBERS // len(self.covariance)))
        each = (quadratic(_products(first[part], second[part]), self.covariance) for part in parts)
        return np.concatenate([np.empty(0), *each])

    @functools.cached_property
    def _as_coefficients(self) -> tuple[Array, Array]:
        """Their gradients at length 1, and the pseudo-inverse of those."""
        units = self.coefficients / np.linalg.norm(self.coefficients, axis=1, keepdims=True)
        return units, np.linalg.pinv(units)

    def _by_triangle(self, gradients: Array) -> Array:
        """(estimates,): at least sum(M²), whose fourth root is a norm. It is exact for a coefficient."""
        units, inverse = self._as_coefficients
        weights = gradients @ inverse
        norms = np.sqrt(np.abs(quadratic(units, self.expectation))) / self.coefficient_dof**0.25
        rest = np.sqrt(np.abs(quadratic(gradients - weights @ units, self.expectation)))  # on one degree of freedom
        return (np.abs(weights) @ norms + rest) ** 4

    def dof(self, gradients: Array) -> Array:
        """(estimates, coordinates) to (estimates,)."""
        if self.covariance is not None:
            squares = self._variances(gradients, gradients) / 2
        else:
            squares = self._by_triangle(gradients)
        if self.bound is not None:
            squares = np.fmin(squares, np.square(gradients).sum(axis=1) * quadratic(gradients, self.bound))
        return np.where(squares > 0, np.maximum(quadratic(gradients, self.expectation) ** 2 / squares, 1), np.inf)

    def joint_dof(self, gradients: Array) -> float:
        values, vectors = np.linalg.eigh(gradients @ self.expectation @ gradients.T)
        if values.min() <= 0:
            return 0.0
        gradients, count = (vectors / np.sqrt(values)).T @ gradients, len(gradients)
        if self.covariance is None:  # each entry's variance is bounded by Cauchy and Schwarz's inequality
            total = 2 * np.sum(self.dof(gradients) ** -0.5) ** 2
        else:
            total = self._variances(np.repeat(gradients, count, axis=0), np.tile(gradients, (count, 1))).sum()
        return float(count * (count + 1) / total)


@dataclass(frozen=True, eq=False)
class SummedSandwich(SandwichVariance):
    """Its leverages are `SummedLeverage`s."""

    def dof_by_model(self, way: int, gradients: Array, find: FindDof) -> list[Array]:
        return [self.models[0].leverages[way].dof(gradients)]


def tells_no_rows(ranks: Array, width: int) -> bool:
    """Whether the moments of a meat hide the rows of clusters with these (clusters,) ranks.

    They do if the clusters' leverages have more unknowns than the moments have numbers, or if each mixes several rows.
    """
    entries = width * (width + 1) // 2
    unknowns = np.sum(ranks * width - ranks * (ranks - 1) // 2)
    return bool(unknowns > entries * (entries + 1) // 2 or ranks.min(initial=width) >= 3)


def _ranks(leverage: Leverage) -> Array:
    """(clusters,), of those that inform the fit. The pooled ones count as single rows."""
    own = [np.count_nonzero(np.abs(spectra.values) > 1e-9, axis=1) for spectra in leverage.spectra]
    pooled = round(1 / leverage.pooled.concentration) if leverage.pooled.total else 0
    ranks = np.concatenate([*own, np.ones(min(pooled, 1 << 16), dtype=np.intp)])
    return ranks[ranks > 0]


def with_moments(way: schema.Way, moments: MeatMoments) -> schema.Way:
    """`moments` are in the coordinates of the file."""
    i, j = (index[:, None] for index in np.tril_indices(len(moments.expectation)))
    covariance = moments.products[i, i.T, j, j.T] + moments.products[i, j.T, j, i.T]
    return schema.Way(way.lone, expectation=moments.expectation.tolist(), covariance=covariance.tolist())


def coefficient_dof(variance: SandwichVariance, number: int, coefficients: Array) -> list[float | None]:
    """In way `number`, from their gradients, (coefficients, coordinates)."""
    dof, is_known = np.full(len(coefficients), np.nan), coefficients.any(axis=1)
    dof[is_known] = variance.dof_by_model(number, coefficients[is_known], Leverage.dof)[0]
    return [own if np.isfinite(own) else None for own in dof.tolist()]


def write_way(variance: SandwichVariance, number: int, coefficients: Array) -> schema.Way:
    """Of a model without fixed effects. `coefficients` is (coefficients, coordinates)."""
    leverage, width = variance.models[0].leverages[number], coefficients.shape[1]
    way = schema.Way(leverage.alone[0].tolist())
    if not variance.is_corrected:
        return way
    if width <= MOST_EXACT and tells_no_rows(_ranks(leverage), width):
        return with_moments(way, leverage.meat_moments())
    working = None if np.array_equal(leverage.working, np.eye(width)) else leverage.working.tolist()
    return schema.Way(way.lone, coefficient_dof(variance, number, coefficients), working, bound=leverage.bound.tolist())


def read_way(record: schema.Way, coefficients: Array) -> SummedLeverage:
    """`coefficients` is (coefficients, coordinates)."""
    width = coefficients.shape[1]
    lone = array(record.lone, [None, width], "the lone directions")
    given = [None] * len(coefficients) if record.coefficient_df is None else record.coefficient_df
    dof = array(given, [len(coefficients)], "the degrees of freedom")
    is_known = ~np.isnan(dof) & np.isfinite(coefficients).all(axis=1) & (np.linalg.norm(coefficients, axis=1) > 0)
    found = SummedLeverage(
        (lone, np.arange(len(lone))), np.eye(width), None, None, coefficients[is_known], dof[is_known]
    )
    sizes = {"expectation": width, "covariance": width * (width + 1) // 2, "bound": width}
    matrices = {
        name: array(matrix, [size, size], f"the meat's {name}")
        for name, size in sizes.items()
        if (matrix := getattr(record, name)) is not None
    }
    require(record.covariance is None or record.expectation is not None, "the moments of the meat")
    return dataclasses.replace(found, **matrices)  # type: ignore[arg-type]
