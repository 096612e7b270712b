"""A fit that was read from a file."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from slopewise.arrays import Array
from slopewise.data.rows import Rows
from slopewise.data.sample import Sample
from slopewise.fitting.fit import Estimator, Statistics
from slopewise.predictors.regression import Regression
from slopewise.sampling.covariance import Covariance


@dataclass(frozen=True, eq=False)
class SavedFit(Estimator):
    """It knows its statistics. `FittedModel.estimated` has it repeated, once, for the first job that needs more."""

    regression: Regression
    measures: Statistics
    is_firth: bool = False
    method: str = ""
    profile: dict[str, Array] | None = None  # the columns of its table of coefficients at 95%, if they are not Wald's
    by_random: Mapping[str, tuple[Regression, Covariance | None]] | None = None  # of a mixed model
    alpha_bias: tuple[float, float] | None = None  # see `inference/alpha_limits.py`
    repeat: Callable[[Sample], Estimator] | None = None
    _repeated: list[Estimator] = field(default_factory=list, init=False)

    def in_full(self, sample: Sample) -> Estimator | None:
        if self.repeat is not None and not self._repeated:
            self._repeated.append(self.repeat(sample))
        return self._repeated[0] if self._repeated else None

    @property
    def description(self) -> str:
        return self.method

    @property
    def predictor(self) -> Regression:
        return self.regression

    @property
    def total_weight(self) -> float:
        raise NotImplementedError

    @property
    def mean_parameters(self) -> int:
        raise NotImplementedError

    def residual_dof(self, nobs: int) -> int:
        raise NotImplementedError

    def refit(self, rows: Rows) -> Estimator:
        raise NotImplementedError
