"""A way to fit a model again that is not ours, and so tells nothing but the result. The bootstrap needs no more."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator

from slopewise.arrays import Array
from slopewise.predictors.function import FailedRefit
from slopewise.predictors.regression import Regression


class Learner(ABC):
    @abstractmethod
    def refit(self, counts: Array, seed: int) -> Regression:
        """To the estimation rows, each as many times as (rows,) says. `seed` is for any chance in the fit."""

    def refits(self, draws: Iterable[tuple[Array, int]], key: object) -> Iterator[Regression | FailedRefit]:
        """For each draw of counts and a seed. Two runs with one `key`, other than None, have the same draws."""
        for counts, seed in draws:
            try:
                yield self.refit(counts, seed)
            except FailedRefit as error:
                yield error
