"""How a predictor was learnt: all that errors of any kind need to know of an estimator."""

from abc import ABC, abstractmethod

from slopewise.arrays import Array
from slopewise.data.rows import Rows
from slopewise.data.sample import Sample
from slopewise.predictors.regression import Regression
from slopewise.sampling.influence import Scores


class Fit(ABC):
    """The estimator solves sum(score) = 0, so a row moves the parameters by its score over the information."""

    @property
    @abstractmethod
    def predictor(self) -> Regression: ...

    @abstractmethod
    def scores(self, sample: Sample, leverage_power: float = 0) -> Scores:
        """Each observation's, over (1 - leverage) to that power."""

    @abstractmethod
    def model_root(self, sample: Sample, dispersion: float | None = None) -> Array:
        """(parameters, coordinates): a root of the covariance if the model is true, with this dispersion."""

    @abstractmethod
    def residual_dof(self, nobs: int) -> int: ...

    @abstractmethod
    def refit(self, rows: Rows) -> "Fit":
        """To the same rows with other counts."""
