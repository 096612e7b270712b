"""A family's likelihood on a design, summed over blocks."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import OUTCOME, Block, product
from slopewise.data.groups import Segments
from slopewise.data.rows import Rows
from slopewise.design.design import Design
from slopewise.design.matrix import Matrix, block_rows
from slopewise.families.base import Contributions, Family
from slopewise.fitting.parameters import Layout
from slopewise.fitting.separation import Separated


class Evaluation(NamedTuple):
    objective: float
    score: Array
    information: Array
    weight: float


class OnBlock(NamedTuple):
    matrix: Matrix
    eta: Array
    rows: Contributions  # of one observation in each row; zero for separated rows


@dataclass(frozen=True, eq=False)
class Likelihood:
    """Parameters here are those of the conditioned columns."""

    design: Design
    family: Family
    conditioner: Array | None = None
    separated: Separated = dataclasses.field(default_factory=Separated)
    firth_root: Array | None = None  # of the inverse information: adds Firth's correction to the logit's score

    @functools.cached_property
    def layout(self) -> Layout:
        return Layout.of(self.design, self.family)

    @property
    def block_rows(self) -> int:
        return block_rows(self.design, 2 * (self.layout.equations + self.layout.extras) ** 2)

    def matrix(self, block: Block) -> Matrix:
        return Matrix.of(self.design, block, self.conditioner)

    def on(self, block: Block, theta: Array) -> OnBlock:
        matrix, y = self.matrix(block), block.columns[OUTCOME]
        coefficients, extra = self.layout.unpack(theta)
        eta = matrix.times(coefficients)[:, 0]
        rows = self.family.contributions(eta, extra, y)
        if self.separated:
            is_live = self.separated.side(block.columns) == 0
            rows = Contributions(*(np.where(is_live, part, 0) for part in rows))
        if self.firth_root is not None:
            leverage = rows.curvature[0, 0] * self.squared_lengths(matrix, self.firth_root)
            half_less_p = 0.5 - y + rows.score
            rows = Contributions(rows.objective, rows.score + leverage * half_less_p, rows.curvature * (1 + leverage))
        return OnBlock(matrix, eta, rows)

    def squared_lengths(self, matrix: Matrix, root: Array) -> Array:
        """x' R R' x for each row of a single equation."""
        projected = matrix.times(self.layout.unpack(root, offset=0)[0])[0, :, 0]
        return np.einsum("rn,rn->n", projected, projected)

    def gradient(self, matrix: Matrix, scores: Array, segments: Segments) -> Array:
        """(Z, rows) scores of the predictors to (segments, size) scores of the parameters."""
        layout = self.layout
        sums = matrix.pull(scores[: layout.equations, None], segments)[:, :, 0, : layout.width]
        linear = sums.swapaxes(1, 2).reshape(len(segments), -1)
        return np.hstack([linear, segments.sum(scores[layout.equations :])]) if layout.extras else linear

    def square(self, matrix: Matrix, curvature: Array) -> Array:
        """Likewise (Z, Z, rows) to (size, size)."""
        layout = self.layout
        if len(curvature) == 1:
            return matrix.gram(curvature[0, 0])
        square, equations, extras = np.empty((layout.size, layout.size)), layout.equations, slice(layout.linear, None)
        for first in range(equations):
            own = layout.of_predictor(first)
            for second in range(first + 1):
                other = layout.of_predictor(second)
                square[own, other] = square[other, own] = matrix.gram(curvature[first, second])
            if layout.extras:
                square[own, extras] = matrix.sums(curvature[first, equations:]).T
                square[extras, own] = matrix.sums(curvature[equations:, first])
        square[extras, extras] = curvature[equations:, equations:].sum(axis=-1)
        return square

    def _evaluate_block(self, theta: Array, block: Block) -> tuple[float, Array, Array, float]:
        matrix, _, rows = self.on(block, theta)
        weights = block.fit_weights()
        objective, score, curvature = rows if weights is None else (part * weights for part in rows)
        gradient = self.gradient(matrix, score, Segments.whole(block.size))[0]
        return (
            objective.sum(),
            gradient,
            self.square(matrix, curvature),
            block.size if weights is None else weights.sum(),
        )

    def evaluate(self, rows: Rows, theta: Array) -> Evaluation:
        return Evaluation(*rows.reduce(functools.partial(self._evaluate_block, theta), block_rows=self.block_rows))

    def live_weights(self, block: Block) -> Array | None:
        is_live = (self.separated.side(block.columns) == 0).astype(float) if self.separated else None
        return product(block.fit_weights(), is_live)
