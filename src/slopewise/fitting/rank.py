"""Which columns the rows can tell apart, and a change of basis for those that are nearly collinear."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import Block
from slopewise.data.rows import Rows
from slopewise.design.design import PADDING, Design
from slopewise.design.matrix import Matrix, block_rows

_WELL_CONDITIONED = 1e-3  # least share of a column's length that lies outside the earlier columns
_ALIASED = 1e-7  # of a column's spread about its mean
_ROUNDING = 1e-12  # of a column's length

Weights = Callable[[Block], Array | None]


@dataclass(frozen=True, eq=False)
class Basis:
    """The fit works in the columns `kept` of X times `conditioner`, which mixes dense columns only."""

    kept: Array
    conditioner: Array | None
    gram: Array  # of the conditioned columns, for each unit of weight
    lengths: Array  # root mean squares of the original columns
    null: Array  # columns span the coefficient changes that change no fitted value
    regression: Array  # of the target on the conditioned columns

    def solve(self, sums: Array) -> Array:
        """Least-squares coefficients, from the mean products of the conditioned columns with some targets."""
        return _solve(self.gram, sums, self.kept)

    def to_original(self, design: Design, coefficients: Array) -> Array:
        """Coefficients of the conditioned columns, along the first axis, to those of the design's own."""
        if self.conditioner is None:
            return coefficients
        original = coefficients.copy()
        original[design.dense_columns] = np.tensordot(self.conditioner, coefficients[design.dense_columns], 1)
        return original


def _moments(
    design: Design, conditioner: Array | None, weights: Weights, target: Callable[[Block], Array], block: Block
) -> tuple[Array, Array, float]:
    matrix, weight = Matrix.of(design, block, conditioner), weights(block)
    offset = matrix.times(np.eye(1, design.width + PADDING, design.width + PADDING - 1))[0, 0]
    aim = target(block) - offset if design.offsets else target(block)
    total = block.size if weight is None else float(weight.sum())
    return matrix.gram(weight), matrix.sums((aim if weight is None else aim * weight)[None])[0], total


def _lengths(gram: Array) -> Array:
    return np.where(np.diag(gram) > 0, np.sqrt(np.abs(np.diag(gram))), 1.0)


def _is_well_conditioned(gram: Array) -> bool:
    try:
        pivots = np.diag(np.linalg.cholesky(gram / np.outer(_lengths(gram), _lengths(gram))))
    except np.linalg.LinAlgError:
        return False
    return bool((pivots > _WELL_CONDITIONED).all())


def _independent(root: Array, has_intercept: bool) -> Array:
    """Gram-Schmidt in formula order on unit columns, so that it is the later of two twins that goes."""
    found = np.empty((root.shape[1], len(root)))
    kept: list[int] = []
    for index, column in enumerate(root.T):
        spread = np.linalg.norm(column - found[0] * (found[0] @ column)) if has_intercept and kept else 1.0
        rest = column
        for _ in range(2):
            rest = rest - (found[: len(kept)] @ rest) @ found[: len(kept)]
        if (length := np.linalg.norm(rest)) > max(_ALIASED * spread, _ROUNDING):
            found[len(kept)] = rest / length
            kept.append(index)
    return np.array(kept, dtype=np.intp)


def _solve(gram: Array, sums: Array, kept: Array) -> Array:
    solution, scale = np.zeros(sums.shape), _lengths(gram)[kept]
    unit = gram[np.ix_(kept, kept)] / np.outer(scale, scale)
    solution[kept] = (np.linalg.solve(unit, (sums[kept].T / scale).T).T / scale).T
    return solution


def find_basis(design: Design, rows: Rows, weights: Weights, target: Callable[[Block], Array]) -> Basis:
    def measure(conditioner: Array | None) -> tuple[Array, Array]:
        visit = functools.partial(_moments, design, conditioner, weights, target)
        gram, sums, total = rows.reduce(visit, block_rows=block_rows(design))
        return gram / (total or 1), sums / (total or 1)

    width, dense = design.width, design.dense_columns
    gram, sums = measure(None)
    lengths, every = _lengths(gram), np.arange(width)
    if _is_well_conditioned(gram):
        return Basis(every, None, gram, lengths, np.empty((width, 0)), _solve(gram, sums, every))
    # A Gram matrix squares the condition number. A second one, of roughly whitened columns, wins the digits back.
    unit = (gram / np.outer(lengths, lengths))[np.ix_(dense, dense)]
    rough = np.linalg.cholesky(unit + 1e-12 * max(1, len(dense) / 10) * np.eye(len(dense))).T
    undo = np.diag(lengths)
    undo[np.ix_(dense, dense)] = rough * lengths[dense]
    whiten = np.linalg.inv(undo / lengths) / lengths[:, None]
    second, _ = measure(whiten[np.ix_(dense, dense)])
    scale = np.where(np.isin(every, dense), 1, lengths)
    values, vectors = np.linalg.eigh(second / np.outer(scale, scale))
    root = (vectors * np.sqrt(np.where(values > 1e-13 * values.max(), values, 0))).T @ (undo / lengths)
    kept = _independent(root, design.names[0] == "Intercept")
    dropped = np.setdiff1d(every, kept)
    null = np.zeros((width, len(dropped)))
    null[dropped, np.arange(len(dropped))] = 1
    null[kept] = -np.linalg.lstsq(root[:, kept], root[:, dropped], rcond=0)[0]
    null[np.abs(null) < 1e-9] = 0
    conditioner, live = np.zeros((len(dense), len(dense))), np.isin(dense, kept)
    triangle = np.linalg.qr(root[:, dense[live]], mode="r")
    conditioner[np.ix_(live, live)] = np.linalg.inv(triangle) / lengths[dense[live], None]
    gram, sums = measure(conditioner)
    return Basis(kept, conditioner, gram, lengths, null / lengths[:, None], _solve(gram, sums, kept))
