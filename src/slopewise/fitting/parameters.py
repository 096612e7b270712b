"""The order of a parameter vector: for each design column its equations, and then the ancillaries."""

from dataclasses import dataclass

import numpy as np

from slopewise.arrays import Array
from slopewise.design.design import OFFSET, PADDING, Design
from slopewise.families.base import Family


@dataclass(frozen=True)
class Layout:
    width: int
    equations: int
    extras: int

    @classmethod
    def of(cls, design: Design, family: Family) -> "Layout":
        return cls(design.width, len(family.equations), len(family.extra_names))

    @property
    def linear(self) -> int:
        return self.width * self.equations

    @property
    def size(self) -> int:
        return self.linear + self.extras

    def unpack(self, parameters: Array, offset: float = 1.0) -> tuple[Array, Array]:
        """(size, ...) to padded coefficients (equations, ..., slots) and ancillaries (extras, ...).

        A direction in parameter space, unlike a point, leaves the offsets out with `offset=0`.
        """
        batch = parameters.shape[1:]
        coefficients = np.zeros((self.equations, *batch, self.width + PADDING))
        by_column = parameters[: self.linear].reshape(self.width, self.equations, *batch)
        coefficients[..., : self.width] = by_column.transpose(*range(1, by_column.ndim), 0)
        coefficients[..., OFFSET] = offset
        return coefficients, parameters[self.linear :]

    def of_predictor(self, index: int) -> slice:
        """The parameters behind one of a row's predictors: an equation's coefficients, or a single ancillary."""
        if index < self.equations:
            return slice(index, self.linear, self.equations)
        return slice(self.linear + index - self.equations, self.linear + index - self.equations + 1)
