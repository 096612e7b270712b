"""A design matrix under scenarios. Only the terms that a scenario touches are built again."""

import functools
from collections.abc import Sequence

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import Block
from slopewise.data.groups import Segments
from slopewise.design.design import PADDING, Design
from slopewise.design.matrix import Matrix
from slopewise.design.terms import TermValues
from slopewise.families.curves import LinearPredictor


class UntouchedTerms:
    """The block's own design matrix, less the terms `touched`."""

    def __init__(self, design: Design, block: Block, touched: tuple[int, ...]) -> None:
        self.matrix, self.touched, self.replaced = Matrix.of(design, block), touched, design.columns_of(touched)
        self._products: dict[int, tuple[Array, Array]] = {}

    def times(self, coefficients: Array) -> Array:
        """(..., slots) to (..., 1, rows|1). It is kept, for the next scenarios that touch the same terms."""
        if id(coefficients) not in self._products:
            others = coefficients.copy()
            others[..., self.replaced] = 0
            self._products[id(coefficients)] = coefficients, self.matrix.times(others, self.touched)
        return self._products[id(coefficients)][1]

    def segment_sums(self, weights: Array, segments: Segments) -> Array:
        """(m, scenarios, rows) to (segments, m, scenarios, slots), with 0 for the touched terms."""
        sums = self.matrix.segment_sums(weights, segments, self.touched)
        sums[..., self.replaced] = 0
        return sums


class ScenarioMatrix:
    """X under each scenario: `terms` as they are there, plus the untouched ones.

    The derivative of X in a variable is such a matrix too, with the terms' derivatives and nothing untouched.
    """

    def __init__(self, width: int, terms: Sequence[TermValues], untouched: UntouchedTerms | None = None) -> None:
        self.width, self.terms, self.untouched = width, terms, untouched

    def coded_terms(self) -> Sequence[TermValues]:
        """All but the untouched ones that are spelt out."""
        if (untouched := self.untouched) is None:
            return self.terms
        return [*self.terms, *(own for index, own in untouched.matrix.coded.items() if index not in untouched.touched)]

    def times(self, coefficients: Array) -> LinearPredictor:
        """Xb, for coefficients (predictors, ..., slots)."""
        own = [term.times(coefficients) for term in self.terms]
        shift = functools.reduce(np.add, own) if own else None
        if self.untouched is not None:
            return LinearPredictor(self.untouched.times(coefficients), shift)
        assert shift is not None
        return LinearPredictor(shift)

    def segment_sums(self, weights: Array, segments: Segments, scenarios: int) -> Array:
        """X'w within each segment: (m, scenarios|1, rows) to (segments, m, scenarios, columns)."""
        if self.untouched is None:
            sums = np.zeros((len(segments), len(weights), scenarios, self.width + PADDING))
        else:
            sums = self.untouched.segment_sums(weights, segments)
            sums = sums if weights.shape[1] == scenarios else sums.repeat(scenarios, axis=2)
        for term in self.terms:
            term.add_sums(weights, segments, sums)
        return sums[..., : self.width]
