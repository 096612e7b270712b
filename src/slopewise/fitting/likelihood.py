"""A specification's likelihood, summed over blocks."""

import functools
import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import OUTCOME, Block
from slopewise.data.groups import Segments
from slopewise.data.rows import Rows
from slopewise.design.matrix import Matrix, block_rows
from slopewise.families.base import Contributions, Family
from slopewise.predictors.separation import Separation, saturated
from slopewise.predictors.specification import Specification


class Evaluation(NamedTuple):
    objective: float
    score: Array  # (parameters,)
    information: Array  # (parameters, parameters): observed
    weight: float  # of all the rows


def evaluation_rows(specification: Specification) -> int:
    """How many to take at once, where each has a curvature for every pair of linear predictors."""
    return block_rows(specification.designs, 2 * specification.predictor_count**2)


@dataclass(frozen=True, eq=False)
class Likelihood:
    """`theta` is always (parameters,), and belongs to the conditioned columns; see `rank.py`."""

    specification: Specification
    conditioners: tuple[Array | None, ...]  # by equation
    separation: Separation

    @property
    def family(self) -> Family:
        return self.specification.family

    @functools.cached_property
    def block_rows(self) -> int:
        return evaluation_rows(self.specification)

    def matrices(self, block: Block) -> list[Matrix]:
        pairs = zip(self.specification.designs, self.conditioners, strict=True)
        return [Matrix.of(design, block, conditioner) for design, conditioner in pairs]

    def times(self, block: Block, parameters: Array, offset: float = 1.0) -> list[Array]:
        """Xb for each equation: (parameters, ...) to (predictors, ..., rows|1)."""
        pairs = zip(self.matrices(block), self.specification.padded(parameters, offset), strict=True)
        return [matrix.times(own)[..., 0, :] for matrix, own in pairs]

    def eta(self, block: Block, theta: Array) -> list[Array]:
        """The linear predictors, with those of separated rows at infinity."""
        eta = self.times(block, theta)
        if eta[0].shape[1] != block.size:
            eta[0] = np.broadcast_to(eta[0], (len(eta[0]), block.size))
        if self.separation:
            sides = self.separation.row_sides(block)
            for equation in self.separation.equations:
                eta[equation] = saturated(eta[equation], sides[self.specification.predictor_spans[equation]])
        return eta

    def contributions(self, block: Block, theta: Array) -> Contributions:
        """Of one observation in each row."""
        found = self.family.contributions(self.eta(block, theta), block.columns[OUTCOME])
        if not self.separation:
            return found
        # A row that a bootstrap draw left out may be impossible in that draw's fit.
        return Contributions(*(np.where(block.counts() != 0, part, 0) for part in found))

    def sum_scores(self, block: Block, scores: Array, segments: Segments) -> Array:
        """X's: (all predictors, rows) to (segments, parameters)."""
        parts = []
        for matrix, span in zip(self.matrices(block), self.specification.predictor_spans, strict=True):
            if len(segments) == 1:
                sums = matrix.sums(scores[span])[None]
            else:
                sums = matrix.segment_sums(scores[span, None], segments)[:, :, 0, : matrix.width]
            parts.append(sums.swapaxes(1, 2).reshape(len(segments), -1))
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    def sum_curvatures(self, block: Block, curvature: Array) -> Array:
        """X'WX: (all predictors, all predictors, rows) to (parameters, parameters)."""
        specification, matrices = self.specification, self.matrices(block)
        if len(curvature) == 1:
            return matrices[0].gram(curvature[0, 0])
        total = np.empty((specification.size, specification.size))
        spans, predictors = specification.parameter_spans, specification.predictor_spans
        for a, b in itertools.combinations_with_replacement(range(len(matrices)), 2):
            total[spans[a], spans[b]] = _cross(
                matrices[a], matrices[b], curvature[predictors[a], predictors[b]], a == b
            )
            if a == b:
                continue
            below = curvature[predictors[b], predictors[a]]
            if specification.is_likelihood:
                total[spans[b], spans[a]] = total[spans[a], spans[b]].T
            else:
                total[spans[b], spans[a]] = _cross(matrices[a], matrices[b], below.swapaxes(0, 1), False).T
        return total

    def summed(self, block: Block, rows: Contributions) -> tuple[float, Array, Array, float]:
        weights = block.fit_weights()
        objective, score, curvature = rows if weights is None else (part * weights for part in rows)
        return (
            objective.sum(),
            self.sum_scores(block, score, Segments.whole(block.size))[0],
            self.sum_curvatures(block, curvature),
            block.size if weights is None else weights.sum(),
        )

    def _evaluate_block(self, theta: Array, block: Block) -> tuple[float, Array, Array, float]:
        return self.summed(block, self.contributions(block, theta))

    def evaluate(self, rows: Rows, theta: Array) -> Evaluation:
        return Evaluation(*rows.reduce(functools.partial(self._evaluate_block, theta), block_rows=self.block_rows))

    def along(self, block: Block, scores: Array, directions: Array) -> Array:
        """Each row's score (all predictors, rows) along (parameters, directions): (directions, rows)."""
        changes = self.times(block, directions, offset=0)
        parts = [
            np.einsum("pn,pdn->dn", scores[span], change) if change.shape[-1] > 1 else change[..., 0].T @ scores[span]
            for change, span in zip(changes, self.specification.predictor_spans, strict=True)
        ]
        return functools.reduce(np.add, parts)

    @functools.cached_property
    def is_sparse(self) -> bool:
        """Whether there is one linear predictor, and a row has few of its columns, as with a factor of many levels."""
        design = self.specification.designs[0]
        entries = len(design.dense_columns) + len(design.terms) - len(design.dense_terms)
        return self.specification.predictor_count == 1 and design.width > 40 + 4 * entries

    def squared_lengths(self, block: Block, root: Array) -> Array:
        """(rows,): x' R R' x in the first linear predictor, for R of (parameters, directions)."""
        projected = self.times(block, root, offset=0)[0][0]
        return np.broadcast_to(np.einsum("dn,dn->n", projected, projected), block.size)


def _cross(first: Matrix, second: Matrix, weights: Array, is_symmetric: bool) -> Array:
    """The block of X'WX for two equations. `weights` is (the first's predictors, the second's predictors, rows)."""
    shape = weights.shape[:2]
    product = np.empty((first.width, shape[0], second.width, shape[1]))
    if second.is_constant:
        product[:, :, 0] = first.sums(weights.reshape(-1, first.size)).T.reshape(first.width, *shape)
    else:
        for j, k in np.ndindex(shape):
            is_known = is_symmetric and k < j
            product[:, j, :, k] = product[:, k, :, j] if is_known else first.cross(second, weights[j, k])
    return product.reshape(first.width * shape[0], second.width * shape[1])
