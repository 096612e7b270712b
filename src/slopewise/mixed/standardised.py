"""A mixed problem in units in which one search suits all data, so that nobody need rescale anything.

The columns of x, and of each term's z, are orthonormal, and a linear model's outcome is its least-squares residual in
standard deviations. Rows are sorted by the grouping with the most groups. The parameters, `theta`, are the
coefficients, the ancillaries, and the lower triangle of each term's Cholesky root. A root's entries may have either
sign, so a variance of 0 or a correlation of 1 is an ordinary peak, and the search needs no bounds.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from slopewise.arrays import Array
from slopewise.data.codes import sorting_order
from slopewise.errors import SlopewiseError
from slopewise.fitting.rank import inverse_root
from slopewise.mixed.curvature import Structure
from slopewise.mixed.layers import Grouping, Layer, Loadings
from slopewise.mixed.outcomes import Conditional, conditional_of
from slopewise.mixed.problem import MixedProblem, RandomTerm


class Entry(NamedTuple):
    """A parameter in a Cholesky root. It adds `column` times the effects of a layer to the linear predictors."""

    term: int
    row: int
    layer: int
    column: Array  # (rows|1,): of z
    is_diagonal: bool


def _orthonormal_basis(columns: Array, shares: Array | None) -> Array:
    """(columns, columns), upper triangular, from (columns, rows) and each row's share of the weight (rows,)."""
    gram = columns @ columns.T / columns.shape[1] if shares is None else columns * shares @ columns.T
    return inverse_root(gram)


def _term_basis(term: RandomTerm, shares: Array | None) -> Array:
    """(columns, columns). It is lower triangular, so that it takes a Cholesky root to a Cholesky root."""
    try:
        basis = _orthonormal_basis(term.columns[::-1], shares)[::-1, ::-1]
        if (np.abs(basis).max(axis=1) * np.sqrt(np.mean(term.columns**2, axis=1)) < 3e6).all():
            return basis
    except np.linalg.LinAlgError:
        pass
    raise SlopewiseError(
        f"A random slope by {term.name} is constant, or is a combination of the term's other columns. Leave it out."
    )


class Standardised:
    """The problem's own parameters are `shift + transform @ theta`."""

    def __init__(self, problem: MixedProblem) -> None:
        self.problem, self.family, terms = problem, problem.family, problem.terms
        finest = max(terms, key=lambda term: term.count)
        self.order = order = sorting_order(finest.groups, finest.count)
        self.weights = None if problem.weights is None else problem.weights[order].astype(float)
        self.total_weight = float(len(order) if self.weights is None else self.weights.sum())
        self.offset = None if problem.offset is None else problem.offset[order]
        self.outcome = problem.y[order].astype(float)
        shares = None if problem.weights is None else problem.weights / self.total_weight

        self.bases = [_term_basis(term, shares) for term in terms]
        self.term_columns = [self._in_basis(term.columns, basis) for term, basis in zip(terms, self.bases, strict=True)]
        self.layers = self._layers()
        self.structure = Structure(self.layers)
        places = {(layer.term, layer.column): place for place, layer in enumerate(self.layers)}
        self.entries = [
            Entry(term, row, places[term, column], z[row], row == column)
            for term, z in enumerate(self.term_columns)
            for row, column in zip(*map(np.ndarray.tolist, np.tril_indices(len(z))), strict=True)
        ]

        is_ordered, width = self.family.outcome_kind == "ordered", problem.columns.shape[1]
        ancillaries = 1 if self.family.is_least_squares else sum(len(each.labels) for each in self.family.equations[1:])
        self.coefficients, self.ancillaries = slice(0, width), slice(width, width + ancillaries)
        self.size = self.ancillaries.stop + len(self.entries)
        self.variances = slice(self.ancillaries.stop, self.size)
        self.locations = slice(0, width + ancillaries if is_ordered else width)  # what moves the linear predictors
        self.shift, self.transform = np.zeros(self.size), np.eye(self.size)

        columns = problem.columns.T
        means = np.average(columns, axis=1, weights=shares) if is_ordered and width else None
        if means is not None:  # the cuts take the place of an intercept
            columns = columns - means[:, None]
        basis = self.transform[:width, :width] = _orthonormal_basis(columns, shares)
        self.columns = (basis.T @ columns).take(order, axis=1)  # (coefficients, rows)
        if means is not None:
            self.transform[self.ancillaries, :width] = -means @ basis
        for (i, one), (j, other) in itertools.product(enumerate(self.entries, self.variances.start), repeat=2):
            self.transform[i, j] = self.bases[one.term][one.row, other.row] if one.layer == other.layer else 0
        self.unit = self._standardise_outcome() if self.family.is_least_squares else 1.0
        self._kind, self._y = conditional_of(self.family, self.outcome)

    def _in_basis(self, columns: Array, basis: Array) -> Array:
        """(columns, rows|1). An intercept alone stays one number."""
        if len(columns) == 1 and columns.min() == columns.max():
            return basis.T @ columns[:, :1]
        return (basis.T @ columns).take(self.order, axis=1)

    def _layers(self) -> list[Layer]:
        terms, layers, groupings, size = self.problem.terms, [], {}, 0
        first_of = {term.name: place for place, term in reversed(list(enumerate(terms)))}
        for place, term in sorted(enumerate(terms), key=lambda pair: (-pair[1].count, first_of[pair[1].name])):
            if term.name not in groupings:
                groupings[term.name] = Grouping(term.groups[self.order].astype(np.intp), term.count)
            for column in range(len(term.columns)):
                layers.append(Layer(place, column, groupings[term.name], slice(size, size + term.count)))
                size += term.count
        return layers

    def _standardise_outcome(self) -> float:
        y = self.outcome if self.offset is None else self.outcome - self.offset
        coefficients = self.regression(y)
        residual = y - coefficients @ self.columns
        unit = math.sqrt(np.average(residual**2, weights=self.weights))
        if not unit > 1e-13 * np.abs(y).max():
            raise SlopewiseError("The predictors fit the outcome exactly, so no variance is left for random effects.")
        self.outcome, self.offset = residual / unit, None
        self.shift[self.coefficients] = self.transform[self.coefficients, self.coefficients] @ coefficients
        self.shift[self.ancillaries] = math.log(unit)
        self.transform[self.coefficients] *= unit
        self.transform[self.variances] *= unit
        return unit

    def regression(self, values: Array) -> Array:
        """(..., coefficients): the least-squares fit of (..., rows)."""
        return (values if self.weights is None else values * self.weights) @ self.columns.T / self.total_weight

    @property
    def grouping(self) -> Grouping:
        """The one with the most groups, by which the rows are sorted."""
        return self.layers[0].grouping

    @property
    def has_one_grouping(self) -> bool:
        return all(layer.grouping is self.grouping for layer in self.layers)

    def roots(self, theta: Array) -> list[Array]:
        """(columns, columns) for each term, from (parameters,)."""
        found = [np.zeros((len(z), len(z))) for z in self.term_columns]
        for entry, value in zip(self.entries, theta[self.variances], strict=True):
            found[entry.term][entry.row, self.layers[entry.layer].column] = value
        return found

    def loadings(self, theta: Array) -> Loadings:
        by_term = [root.T @ z for root, z in zip(self.roots(theta), self.term_columns, strict=True)]
        return Loadings(self.layers, [by_term[layer.term][layer.column] for layer in self.layers])

    def fixed_part(self, theta: Array) -> Array:
        """(rows,): the linear predictors with every random effect at 0."""
        eta = theta[self.coefficients] @ self.columns
        return eta if self.offset is None else eta + self.offset

    def conditional(self, eta: Array, theta: Array, rows: slice = slice(None)) -> Conditional:
        """`eta` is (..., rows)."""
        weights = None if self.weights is None else self.weights[rows]
        return self._kind(self.family, self._y[rows], weights, eta, theta[self.ancillaries])

    @property
    def constant(self) -> float:
        """The part of the log likelihood that no parameter touches."""
        own = np.average(self.family.constant(self.outcome), weights=self.weights) - math.log(self.unit)
        return float(own * self.total_weight)
