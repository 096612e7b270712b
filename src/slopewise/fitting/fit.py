"""How a predictor was learnt: all that errors of any kind need to know of an estimator."""

import math
from abc import ABC, abstractmethod

from slopewise.data.rows import BLOCK_ROWS, Rows
from slopewise.data.sample import Sample
from slopewise.predictors.regression import Regression

Statistics = dict[str, float | None]


def information_criteria(log_likelihood: float, parameters: int, nobs: int) -> Statistics:
    return {"aic": 2 * parameters - 2 * log_likelihood, "bic": math.log(nobs) * parameters - 2 * log_likelihood}


class Estimator(ABC):
    """What every kind of fit can say of itself."""

    is_firth: bool = False

    @property
    def description(self) -> str:
        """Of its method, where the family does not settle that."""
        return ""

    @property
    @abstractmethod
    def predictor(self) -> Regression: ...

    @property
    @abstractmethod
    def total_weight(self) -> float: ...

    @property
    @abstractmethod
    def mean_parameters(self) -> int:
        """How many the first equation has, that are neither redundant nor infinite."""

    @abstractmethod
    def residual_dof(self, nobs: int) -> int: ...

    def dispersion(self, sample: Sample) -> float:
        """The estimated scale of the variance, such as Pearson's statistic over the residual degrees of freedom."""
        return 1.0

    def statistics(self, sample: Sample) -> Statistics:
        raise NotImplementedError

    def in_full(self, sample: Sample) -> "Estimator | None":
        """Itself, unless it was read from a file."""
        return self

    @abstractmethod
    def refit(self, rows: Rows) -> "Estimator":
        """To the same rows with other counts."""

    @property
    def block_rows(self) -> int:
        """How many rows a refit takes at once."""
        return BLOCK_ROWS
