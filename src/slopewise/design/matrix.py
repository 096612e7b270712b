"""The design matrix of a block, offered only through its products."""

import math
from collections.abc import Collection

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import Block, Shares
from slopewise.data.groups import Segments
from slopewise.design.design import PADDING, Design
from slopewise.design.terms import Piece


def _dense(design: Design, block: Block) -> Array:
    """Columns by rows, so that each column is contiguous."""
    dense, row = np.empty((len(design.dense_columns), block.size)), 0
    for term, cells, parts in design.dense_layout:
        piece, target = term.piece(block.columns), dense[row : row + len(parts)]
        row += len(parts)
        values = piece.values
        if values is not None:
            values = values[:, 0] if len(values) == 1 else values[parts, 0]
        if not term.factors:
            target[:] = 1 if values is None else values
        elif values is None:
            target[:] = piece.cell.astype(np.int8) == cells
        else:
            np.multiply(piece.cell.astype(np.int8) == cells, values, out=target)
    return dense


class Matrix:
    """Narrow terms are spelt out in `dense`; wide factors and offsets stay as `pieces`, by term."""

    __slots__ = ("columns", "dense", "pieces", "size", "width")

    def __init__(self, design: Design, block: Block, conditioner: Array | None = None) -> None:
        """`conditioner` mixes the dense columns into better-behaved ones."""
        spelt: Collection[int] = design.dense_terms
        self.size, self.width = block.size, design.width
        if any(isinstance(column, Shares) for column in block.columns.values()):
            spelt, self.columns, self.dense = (), design.dense_columns[:0], np.empty((0, block.size))
        else:
            self.columns, self.dense = design.dense_columns, _dense(design, block)
        if conditioner is not None:
            self.dense = conditioner.T @ self.dense
        spelt = set(spelt)
        self.pieces = {i: term.piece(block.columns) for i, term in enumerate(design.terms) if i not in spelt}

    @classmethod
    def of(cls, design: Design, block: Block, conditioner: Array | None = None) -> "Matrix":
        """Built once for each block, however often the block is reweighted."""
        key = (design, id(conditioner))
        if key not in block.memo:
            block.memo[key] = cls(design, block, conditioner), conditioner  # held, so that its id stays its own
        return block.memo[key][0]

    def _pieces(self, without: Collection[int]) -> list[Piece]:
        return [piece for index, piece in self.pieces.items() if index not in without]

    def times(self, coefficients: Array, without: Collection[int] = ()) -> Array:
        """(..., slots) to (..., 1, rows). `without` are terms whose dense coefficients the caller has zeroed."""
        lead = coefficients.shape[:-1]
        flat = coefficients.take(self.columns, axis=-1).reshape(math.prod(lead), -1)
        result = np.dot(flat, self.dense).reshape(*lead, 1, self.size)
        for piece in self._pieces(without):
            result += piece.times(coefficients)
        return result

    def pull(self, weights: Array, segments: Segments, without: Collection[int] = ()) -> Array:
        """Weighted sums of the columns: (m, scenarios, rows) to (segments, m, scenarios, slots)."""
        shape = (len(segments), *weights.shape[:2])
        sums = np.zeros((*shape, self.width + PADDING))
        if weights.shape[-1] != self.size:
            weights = np.repeat(weights, self.size, axis=-1)
        sums[..., self.columns] = segments.dot(weights.reshape(-1, self.size), self.dense).reshape(*shape, -1)
        for piece in self._pieces(without):
            piece.pull(weights, segments, sums)
        return sums

    def sums(self, weights: Array) -> Array:
        """X'w for each of m rows of weights: (m, columns)."""
        return self.pull(weights[:, None], Segments.whole(self.size))[0, :, 0, : self.width]

    def gram(self, weights: Array | None) -> Array:
        """X' diag(w) X."""
        if weights is None:
            square = np.dot(self.dense, self.dense.T)
        elif (is_positive := weights.min() >= 0) or weights.max() <= 0:
            rooted = self.dense * np.sqrt(np.abs(weights))  # a product with its own transpose costs half as much
            square = np.dot(rooted, rooted.T) * (1 if is_positive else -1)
        else:
            square = np.dot(self.dense * weights, self.dense.T)
        if len(self.columns) == self.width:
            return square
        return self._wide_gram(square, np.ones(self.size) if weights is None else weights)

    def _wide_gram(self, square: Array, weights: Array) -> Array:
        slots = self.width + PADDING
        gram = np.zeros((slots, slots))
        gram[np.ix_(self.columns, self.columns)] = square
        entries = [
            (np.broadcast_to(p.slots[:, j].take(p.cell[0]), self.size), 1.0 if p.values is None else p.values[j, 0])
            for p in self.pieces.values()
            for j in range(p.slots.shape[1])
        ]
        for columns, values in entries:
            weighted = weights * values
            for column, dense in zip(self.columns, self.dense, strict=True):
                cross = np.bincount(columns, weighted * dense, slots)
                gram[column] += cross
                gram[:, column] += cross
            for other_columns, other_values in entries:
                np.add.at(gram.ravel(), columns * slots + other_columns, weighted * other_values)
        return gram[: self.width, : self.width]


def block_rows(design: Design, depth: int = 1) -> int:
    """Rows in a block: few enough that it stays in cache, and enough to outweigh the cost of each call.

    `depth` is how many further arrays of that length the job holds at once.
    """
    is_wide = design.width - len(design.dense_columns) > 200  # each block then pays for sums as wide as the design
    return max(1024, min(1 << (16 if is_wide else 15), (1 << 21) // (len(design.dense_columns) + depth)))
