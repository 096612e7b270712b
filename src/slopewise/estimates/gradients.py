"""A matrix with a row for each estimate, which stays a product for as long as spelling it out would be large.

The pairwise contrasts of 660 levels are 217,000 rows, but each is the difference of two among 660.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.arrays import Array

_MOST_NUMBERS = 1 << 21


@dataclass(frozen=True, eq=False)
class Gradients:
    """`weights @ base`, or `base` itself."""

    base: Array  # (any number of rows, coordinates)
    weights: Any = None  # a sparse (estimates, rows of the base)

    def __len__(self) -> int:
        return len(self.base) if self.weights is None else self.weights.shape[0]

    def take(self, rows: slice | Array = slice(None)) -> Array:
        """Those rows, spelt out: (estimates, coordinates)."""
        return self.base[rows] if self.weights is None else self.weights[rows] @ self.base

    def chunks(self) -> Iterator[tuple[slice, Array]]:
        step = max(1, _MOST_NUMBERS // max(self.base.shape[1], 1))
        for start in range(0, max(len(self), 1), step):
            yield slice(start, start + step), self.take(slice(start, start + step))

    def times(self, matrix: Array) -> "Gradients":
        """In other coordinates: `matrix` is (coordinates, new coordinates)."""
        return Gradients(self.base @ matrix, self.weights)

    def combined(self, inputs: Array, partials: Array) -> "Gradients":
        """The chain rule. Both are (new estimates, k): each is a function of k rows, with these partial derivatives."""
        if self.weights is None and len(inputs) * self.base.shape[1] <= _MOST_NUMBERS:
            total = partials[:, :1] * self.base[inputs[:, 0]]
            for own in range(1, inputs.shape[1]):
                total += partials[:, own, None] * self.base[inputs[:, own]]
            return Gradients(total)
        from scipy.sparse import csr_array

        starts = np.arange(0, inputs.size + 1, inputs.shape[1])
        weights = csr_array((partials.ravel(), inputs.ravel(), starts), (len(inputs), len(self)))
        if self.weights is not None:
            return Gradients(self.base, weights @ self.weights)
        return Gradients(weights @ self.base) if len(inputs) <= len(self.base) else Gradients(self.base, weights)

    def scaled(self, factors: Array) -> "Gradients":
        """Each row times its entry of (estimates,)."""
        if self.weights is None:
            return Gradients(self.base * factors[:, None])
        return self.combined(np.arange(len(self))[:, None], factors[:, None])


def stacked(parts: Sequence[Gradients]) -> Gradients:
    """One after another. They have the same coordinates."""
    if all(part.weights is None for part in parts):
        return Gradients(np.concatenate([part.base for part in parts]))
    from scipy.sparse import block_diag, eye_array

    weights = [eye_array(len(part)) if part.weights is None else part.weights for part in parts]
    return Gradients(np.concatenate([part.base for part in parts]), block_diag(weights, "csr"))
