"""What all families of counts share: the probability of each count."""

import functools
import math
from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from slopewise import limits
from slopewise.arrays import Array
from slopewise.families import autodiff
from slopewise.families.autodiff import Taylor
from slopewise.families.base import DifferentiatedFamily
from slopewise.families.equations import Quantity
from slopewise.families.responses import Differentiated

_SMALL_TAIL = 1e-7  # below this, one less the rest has lost half of its digits


class Counts(DifferentiatedFamily):
    """Its `log_density` is the logarithm of a count's probability times y!."""

    requirement = "counts from 0"

    @abstractmethod
    def log_density(self, y: Array, *eta: Taylor) -> Taylor: ...

    def admits(self, low: float, high: float) -> bool:
        return low >= 0

    def constant(self, y: Array) -> Array:
        from scipy.special import gammaln

        return -gammaln(y + 1)

    def probability(self, count: int, *eta: Taylor) -> Taylor:
        return autodiff.exp(self.log_density(np.array([float(count)]), *eta) - math.lgamma(count + 1))

    def _others(self, first: int, last: int | None, *eta: Taylor) -> Taylor:
        """The probability of a count outside `first` to `last`, or, where `last` is None, below `first`."""
        below = sum((self.probability(count, *eta) for count in range(first)), 0 * eta[0])
        return below if last is None else below + self.at_least(last + 1, *eta)

    def at_least(self, least: int, *eta: Taylor) -> Taylor:
        tail = 1 - self._others(least, None, *eta)
        is_small = tail.value < _SMALL_TAIL
        if not is_small.any():
            return tail
        series = self.probability(least, *eta)
        for count in range(least + 1, least + limits.COUNT.most):
            term = self.probability(count, *eta)
            series = series + term
            if not (is_small & (term.value > 1e-12 * series.value)).any():
                break
        return autodiff.where(is_small, series, tail)

    def _probabilities(self, counts: Sequence[int | str], *eta: Taylor) -> list[Taylor]:
        return [
            self.probability(count, *eta) if isinstance(count, int) else self.at_least(int(count[:-1]), *eta)
            for count in counts
        ]

    def _complements(self, counts: Sequence[int | str], *eta: Taylor) -> list[Taylor]:
        return [
            self._others(count, count, *eta) if isinstance(count, int) else self._others(int(count[:-1]), None, *eta)
            for count in counts
        ]

    def count_probabilities(self, counts: Sequence[int | str]) -> Quantity:
        """Each of `counts` is a whole number, or text such as "2+" for that many or more."""
        formulas = functools.partial(self._probabilities, counts), functools.partial(self._complements, counts)
        return Quantity(Differentiated(*formulas), "probability", "probability of {}", tuple(map(str, counts)))
