"""Which columns of a design the rows can tell apart, and a change of basis for those that are nearly collinear.

The method is Gram-Schmidt in formula order, on a square root of X'X. A column's `pivot` is the share of its length that
lies outside the earlier columns. X'X alone resolves pivots only down to 1e-8, so an ill-conditioned design is measured
a second time after a rough whitening (shifted CholeskyQR; Fukaya et al. 2020).

Throughout, `gram` is X'X: (columns, columns).
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import Block, WeightsOf
from slopewise.data.rows import Rows
from slopewise.design.design import Design
from slopewise.design.matrix import Matrix, block_rows
from slopewise.errors import SlopewiseError, listing

_WELL_CONDITIONED = 1e-3  # pivots above this need no more care
_ALIASED = 1e-7  # the rounding of a file: a pivot this much smaller than it should be is no information
_ROUNDING = 1e-12  # a pivot below this is lost in floating point
_TAKES_PART = 1e-3  # the least coefficient, between columns of length 1, of one that helps to explain another


@dataclass(frozen=True, eq=False)
class ColumnSpace:
    """The fit works in the columns `kept` of X times `conditioner`, which mixes dense columns only."""

    design: Design
    kept: Array  # (rank,)
    conditioner: Array | None  # (dense columns, dense columns)
    gram: Array  # (columns, columns): X'X of the conditioned columns, for each unit of weight
    lengths: Array  # (columns,): root mean squares of the original columns
    null_space: Array  # (columns, dropped columns): the changes of coefficients that change no fitted value

    def least_squares(self, products: Array) -> Array:
        """Coefficients (columns, targets), from the mean products of the conditioned columns with the targets."""
        solution, scale = np.zeros(products.shape), column_lengths(self.gram)[self.kept, None]
        unit = self.gram[square_of(self.kept, len(self.gram))] / (scale * scale.T)
        solution[self.kept] = np.linalg.solve(unit, products[self.kept] / scale) / scale
        return solution

    def to_original(self, coefficients: Array) -> Array:
        """Coefficients (columns, ...) of the conditioned columns, to those of the design's own."""
        if self.conditioner is None:
            return coefficients
        original, dense = coefficients.copy(), self.design.dense_columns
        original[dense] = np.tensordot(self.conditioner, coefficients[dense], 1)
        return original


def square_of(positions: Array, size: int) -> Any:
    """The index of these rows and columns of a (size, size) matrix. `positions` is (any,), and ascends."""
    return np.ix_(positions, positions) if len(positions) < size else ...


def column_lengths(gram: Array) -> Array:
    """(columns, columns) to (columns,), with 1 for a column of zeros."""
    return np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1.0))


def _unit_diagonal(gram: Array) -> Array:
    lengths = column_lengths(gram)
    return gram / np.outer(lengths, lengths)


def inverse_root(gram: Array) -> Array:
    """An upper triangular R, with R R' the inverse of a positive definite (columns, columns)."""
    scale = 1 / np.sqrt(gram.diagonal())
    return np.triu(np.linalg.inv(np.linalg.cholesky(gram * scale * scale[:, None])).T) * scale[:, None]


def is_well_conditioned(gram: Array) -> bool:
    try:
        pivots = np.diag(np.linalg.cholesky(_unit_diagonal(gram)))
    except np.linalg.LinAlgError:
        return False
    return bool((pivots > _WELL_CONDITIONED).all())


def _square_root(gram: Array) -> Array:
    """R with R'R = gram, leaving out what is only rounding."""
    values, vectors = np.linalg.eigh(gram)
    return (vectors * np.sqrt(np.where(values > 1e-13 * values.max(initial=0), values, 0))).T


class Dependence(NamedTuple):
    kept: Array  # (rank,)
    null_space: Array  # (columns, dropped columns), between columns of length 1
    frailties: Array  # (dropped columns,): the least pivot among the columns that each is made of


def _dependence(root: Array, has_intercept: bool) -> Dependence:
    """Of `root`, which is (any, columns) with columns of length 1 or 0. It is the later of two twins that goes."""
    from scipy.linalg import solve_triangular

    width = root.shape[1]
    orthonormal, triangle = np.empty((width, len(root))), np.zeros((width, width))
    kept: list[int] = []
    null_vectors, frailties = [], []
    for index, column in enumerate(root.T):
        rank, rest, parts = len(kept), column, np.zeros(len(kept))
        for _ in range(2):  # once more, to remove what rounding left
            projection = orthonormal[:rank] @ rest
            rest, parts = rest - projection @ orthonormal[:rank], parts + projection
        pivot = np.linalg.norm(rest)
        if pivot <= _ALIASED:
            # That is small, but a power of the calendar year is as small beside the lower powers, and is real.
            coefficients = solve_triangular(triangle[:rank, :rank], parts) if rank else parts
            frailty = triangle.diagonal()[:rank][np.abs(coefficients) > _TAKES_PART].min(initial=1)
            spread = np.hypot(np.linalg.norm(parts[1:]), pivot) if has_intercept else 1
            if pivot <= max(_ALIASED * min(frailty, spread), _ROUNDING):
                null_vector = np.zeros(width)
                null_vector[kept], null_vector[index] = -coefficients, 1
                null_vectors.append(null_vector)
                frailties.append(frailty)
                continue
        orthonormal[rank], triangle[:rank, rank], triangle[rank, rank] = rest / pivot, parts, pivot
        kept.append(index)
    return Dependence(np.array(kept, dtype=np.intp), np.reshape(null_vectors, (-1, width)).T, np.array(frailties))


def dependence_in(gram: Array) -> Dependence:
    """From a Gram matrix alone, for columns that are already conditioned. The null space is in their own units."""
    found = _dependence(_square_root(_unit_diagonal(gram)), has_intercept=False)
    return found._replace(null_space=found.null_space / column_lengths(gram)[:, None])


def _block_gram(design: Design, conditioner: Array | None, weights: WeightsOf, block: Block) -> tuple[Array, float]:
    own = weights(block)
    return Matrix.of(design, block, conditioner).gram(own), block.size if own is None else float(own.sum())


def _precise_root(design: Design, gram: Array, measure: Callable[[Array], Array]) -> Array:
    """A square root of X'X for columns of length 1, with the digits that `gram` has lost."""
    dense, lengths = design.dense_columns, column_lengths(gram)
    ridge = 1e-12 * max(1, len(dense) / 10) * np.eye(len(dense))
    rough = np.eye(design.width)
    rough[np.ix_(dense, dense)] = triangle = np.linalg.cholesky(_unit_diagonal(gram)[np.ix_(dense, dense)] + ridge).T
    whitened = measure(np.linalg.inv(triangle) / lengths[dense, None])
    scale = lengths.copy()
    scale[dense] = 1
    return _square_root(whitened / np.outer(scale, scale)) @ rough


def _refuse_frail(design: Design, found: Dependence) -> None:
    """Past this, a column that looks collinear may well not be, and dropping it would change the model."""
    frail = found.null_space[:, found.frailties < _ALIASED]
    if frail.size:
        names = [design.names[column] for column in np.flatnonzero(np.abs(frail[:, 0]) > _TAKES_PART)]
        raise SlopewiseError(
            f"{listing(names)} are too nearly collinear for floating point to tell whether they differ. "
            "Centre the variable first, or write its powers with poly(x, degree)."
        )


def find_column_space(design: Design, rows: Rows, weights: WeightsOf, *, centred: bool = False) -> ColumnSpace:
    """With `centred`, the dense columns are made orthogonal to the intercept even where they need not be."""

    def measure(conditioner: Array | None) -> Array:
        visit = functools.partial(_block_gram, design, conditioner, weights)
        gram, total = rows.reduce(visit, block_rows=block_rows([design]))
        return gram / (total or 1)

    gram = np.ones((1, 1)) if design.is_constant else measure(None)
    if huge := [design.names[column] for column in np.flatnonzero(~np.isfinite(gram.diagonal()))]:
        raise SlopewiseError(f"The values of {listing(huge)} are too large to square. Change their units.")
    lengths, dense = column_lengths(gram), design.dense_columns
    if design.is_constant or (not centred and is_well_conditioned(gram)):
        return ColumnSpace(design, np.arange(design.width), None, gram, lengths, np.empty((design.width, 0)))
    root = _precise_root(design, gram, measure)
    found = _dependence(root, design.names[0] == "Intercept")
    _refuse_frail(design, found)
    # Among frail columns a real dependence is that much fainter, so those directions are magnified.
    null_space = np.where(np.abs(found.null_space) < 1e-9 * found.frailties, 0, found.null_space)
    null_space /= np.linalg.norm(null_space, axis=0) * found.frailties
    conditioner, is_kept = np.zeros((len(dense), len(dense))), np.isin(dense, found.kept)
    triangle = np.linalg.qr(root[:, dense[is_kept]], mode="r")
    conditioner[np.ix_(is_kept, is_kept)] = np.linalg.inv(triangle) / lengths[dense[is_kept], None]
    return ColumnSpace(design, found.kept, conditioner, measure(conditioner), lengths, null_space / lengths[:, None])
