"""How much each observation moves some estimates."""

from abc import ABC, abstractmethod

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import Block
from slopewise.data.groups import Segments


class Influence(ABC):
    @property
    @abstractmethod
    def block_rows(self) -> int: ...

    @abstractmethod
    def each(self, block: Block) -> Array:
        """(estimates, rows), for one observation in each row."""

    def square(self, block: Block) -> Array:
        """(estimates, estimates): the sum of its outer products over observations."""
        rooted = self.each(block) * np.sqrt(block.counts())
        return rooted @ rooted.T

    def sums(self, block: Block, segments: Segments) -> Array:
        """(segments, estimates)."""
        return segments.sum(self.each(block) * block.counts())
