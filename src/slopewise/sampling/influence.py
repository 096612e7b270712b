"""The two ways in which an observation moves an estimate: through the parameters, and by being averaged over."""

from abc import ABC, abstractmethod

from slopewise.arrays import Array
from slopewise.data.block import Block
from slopewise.data.groups import Segments


class Scores(ABC):
    """An estimator's scores, X's, and their derivatives, X'WX. Each row's are those of one observation in it."""

    whitening: Array  # (parameters, coordinates): R', where R H R' = I for the information H
    root: Array  # (parameters, coordinates): from whitened scores to the change of the predictor's parameters

    @property
    @abstractmethod
    def block_rows(self) -> int: ...

    @abstractmethod
    def of_predictors(self, block: Block) -> Array:
        """s: (all predictors, rows), with the sampling weights."""

    @abstractmethod
    def curvatures(self, block: Block) -> Array:
        """W: (1, all predictors, all predictors, rows). Sampling weights add a second, in which they are squared."""

    @abstractmethod
    def design(self, block: Block, *, whitened: bool) -> Array:
        """X, spelt out: (all predictors, parameters or coordinates, rows)."""

    @abstractmethod
    def sum_scores(self, block: Block, scores: Array, segments: Segments) -> Array:
        """X's: (all predictors, rows) to (segments, parameters)."""

    @abstractmethod
    def sum_curvatures(self, block: Block, curvature: Array) -> Array:
        """X'WX: (all predictors, all predictors, rows) to (parameters, parameters)."""

    @abstractmethod
    def informs(self, block: Block) -> Array:
        """(rows,): false for those that take no part in the fit, as separated ones do not."""


class Averaging(ABC):
    """The direct part that rows play in some averages."""

    block_rows: int
    groups: int
    group_of_estimates: Array  # (estimates,): positions among the groups

    @abstractmethod
    def influence(self, block: Block) -> Array:
        """(estimates, rows), for one observation in each row."""

    def sum_influences(self, block: Block, segments: Segments) -> Array:
        """(segments, estimates), of all their observations."""
        return segments.sum(self.influence(block) * block.counts())

    @abstractmethod
    def shares(self, block: Block) -> Array:
        """(groups, rows): each observation's share in the weight of each group."""
