"""The design matrix of a block, offered only through its products."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import Block, Shares
from slopewise.data.groups import Segments
from slopewise.design.design import PADDING, Design
from slopewise.design.terms import TermValues

_FEW_PRODUCTS = 3


def _dense(design: Design, block: Block) -> Array:
    """(dense columns, rows), so that each column is contiguous."""
    dense, row = np.empty((len(design.dense_columns), block.size)), 0
    for term, cells, parts in design.dense_layout:
        target, row = dense[row : row + len(parts)], row + len(parts)
        if (name := term.bare_variable) is not None:  # most terms are, and this runs under the interpreter's lock
            column = block.columns[name]
            target[:] = column.astype(np.int8, copy=False) == cells if term.factors else column
            continue
        found = term.on(block.columns)
        values = found.values
        if values is not None:
            values = values[:, 0] if len(values) == 1 else values[parts, 0]
        if not term.factors:
            target[:] = 1 if values is None else values
        elif values is None:
            target[:] = found.cell.astype(np.int8) == cells
        else:
            np.multiply(found.cell.astype(np.int8) == cells, values, out=target)
    return dense


class Matrix:
    """X. Narrow terms are spelt out in `dense`; wide factors and offsets stay as codes in `coded`, by term."""

    __slots__ = ("_spans", "coded", "columns", "dense", "is_constant", "size", "width")

    def __init__(self, design: Design, block: Block, conditioner: Array | None = None) -> None:
        """`conditioner` is (dense columns, dense columns), and mixes them into better-behaved ones."""
        spelt: Collection[int] = design.dense_terms
        self.size, self.width = block.size, design.width
        self.is_constant = design.is_constant and conditioner is None
        if any(isinstance(block.columns[name], Shares) for name in design.variables):
            spelt, self.columns, self.dense = (), design.dense_columns[:0], np.empty((0, block.size))
        else:
            self.columns, self.dense = design.dense_columns, _dense(design, block)
        if conditioner is not None:
            self.dense = conditioner.T @ self.dense
        self._spans = design.dense_spans if spelt else {}
        spelt = set(spelt)
        self.coded = {i: term.on(block.columns) for i, term in enumerate(design.terms) if i not in spelt}

    @classmethod
    def of(cls, design: Design, block: Block, conditioner: Array | None = None) -> "Matrix":
        """Built once for each block, however often the block is reweighted."""
        key = (design, id(conditioner))
        if (held := block.memo.get(key)) is None:
            held = block.memo[key] = cls(design, block, conditioner), conditioner  # so that its id stays its own
        return held[0]

    def _coded(self, without: Collection[int]) -> list[TermValues]:
        return [term for index, term in self.coded.items() if index not in without]

    def _runs(self, without: Collection[int]) -> list[slice]:
        """Of the rows of `dense`. They skip the widest of those terms, if that saves enough to pay for two products."""
        spans = [self._spans[index] for index in without if index in self._spans]
        start, stop = max(spans, key=lambda span: span[1] - span[0], default=(0, 0))
        runs = [run for run in (slice(0, start), slice(stop, len(self.dense))) if run.start < run.stop]
        return runs if 10 * (stop - start) >= len(runs) ** 2 * len(self.dense) > 0 else [slice(None)]

    def times(self, coefficients: Array, without: Collection[int] = ()) -> Array:
        """Xb: (..., slots) to (..., 1, rows|1). `without` are terms whose dense coefficients the caller has zeroed."""
        if self.is_constant:
            return coefficients[..., :1, None]
        lead = coefficients.shape[:-1]
        flat = coefficients.take(self.columns, axis=-1).reshape(math.prod(lead), -1)
        result = np.dot(flat, self.dense).reshape(*lead, 1, self.size)
        for term in self._coded(without):
            result += term.times(coefficients)
        return result

    def segment_sums(self, weights: Array, segments: Segments, without: Collection[int] = ()) -> Array:
        """X'w within each segment: (m, scenarios, rows) to (segments, m, scenarios, slots)."""
        shape = (len(segments), *weights.shape[:2])
        sums = np.zeros((*shape, self.width + PADDING))
        if self.is_constant:
            sums[..., 0] = segments.sum(weights)
            return sums
        flat = weights.reshape(-1, self.size)
        for run in self._runs(without) if len(flat) > _FEW_PRODUCTS else [slice(None)]:
            sums[..., self.columns[run]] = segments.dot(flat, self.dense[run]).reshape(*shape, -1)
        for term in self._coded(without):
            term.add_sums(weights, segments, sums)
        return sums

    def sums(self, weights: Array) -> Array:
        """X'w: (m, rows) to (m, columns)."""
        if self.coded:
            return self.segment_sums(weights[:, None], Segments.whole(self.size))[0, :, 0, : self.width]
        return np.dot(weights, self.dense.T)

    def gram(self, weights: Array | None) -> Array:
        """X' diag(w) X: (rows,) to (columns, columns)."""
        if weights is None:
            square = np.dot(self.dense, self.dense.T)
        elif weights[0] == weights[-1] and (weights == weights[0]).all():  # as in least squares
            square = np.dot(self.dense, self.dense.T) * weights[0]
        elif weights.min() >= 0:
            rooted = self.dense * np.sqrt(weights)  # a product with its own transpose costs half as much
            square = np.dot(rooted, rooted.T)
        elif weights.max() <= 0:
            return -self.gram(-weights)
        else:
            square = np.dot(self.dense * weights, self.dense.T)
        return self._with_coded(self, square, weights)

    def cross(self, other: "Matrix", weights: Array) -> Array:
        """X' diag(w) Z: (rows,) to (columns, the other's columns)."""
        if other is self:
            return self.gram(weights)
        return self._with_coded(other, np.dot(self.dense, (other.dense * weights).T), weights)

    def coded_entries(self) -> list[tuple[Array, Any]]:
        """The terms that are not spelt out, as one entry in each row: its slot (rows,), and its value (rows,) or 1."""
        return [
            (
                np.broadcast_to(term.slots[:, j].take(term.cell[0]), self.size),
                1.0 if term.values is None else term.values[j, 0],
            )
            for term in self.coded.values()
            for j in range(term.slots.shape[1])
        ]

    def quadratic(self, inner: Array) -> Array:
        """(rows,): x'Ax for a symmetric A of (columns, columns), from each row's few entries."""
        inner, entries = np.pad(inner, (0, PADDING)), self.coded_entries()
        of_dense = inner[self.columns]
        products = of_dense[:, self.columns] @ self.dense
        total = np.zeros(self.size)
        for slots, values in entries:
            products += of_dense.take(slots, axis=1) * (2 * values)
            for other_slots, other_values in entries:
                total += inner[slots, other_slots] * values * other_values
        return total + np.einsum("cn,cn->n", products, self.dense)

    def _with_coded(self, other: "Matrix", dense_product: Array, weights: Array | None) -> Array:
        """Completes (dense columns, the other's dense columns) with the products that involve a wide factor."""
        if dense_product.shape == (self.width, other.width):
            return dense_product
        weights = np.ones(self.size) if weights is None else weights
        product = np.zeros((self.width + PADDING, other.width + PADDING))
        product[np.ix_(self.columns, other.columns)] = dense_product
        own_entries, other_entries = self.coded_entries(), other.coded_entries()
        for slots, values in own_entries:
            weighted = weights * values
            for column, dense in zip(other.columns, other.dense, strict=True):
                product[:, column] += np.bincount(slots, weighted * dense, len(product))
            for other_slots, other_values in other_entries:
                np.add.at(product.ravel(), slots * product.shape[1] + other_slots, weighted * other_values)
        if other is self:
            product[self.columns] = product[:, self.columns].T
        else:
            for slots, values in other_entries:
                for column, dense in zip(self.columns, self.dense, strict=True):
                    product[column] += np.bincount(slots, weights * values * dense, product.shape[1])
        return product[: self.width, : other.width]


def block_rows(designs: Collection[Design], depth: int = 1) -> int:
    """Rows in a block: few enough that it stays in cache, and enough to outweigh the cost of each call.

    `depth` is how many further arrays of that length the job holds at once.
    """
    dense = sum(len(design.dense_columns) for design in set(designs))
    is_wide = sum(design.width for design in set(designs)) - dense > 200  # each block then pays for sums that wide
    return max(1024, min(1 << (16 if is_wide else 15), (1 << 21) // (dense + depth)))
