"""A likelihood along one combination of its parameters, with all else at its best."""

import math
from abc import ABC, abstractmethod

from slopewise.arrays import Array


class Profile(ABC):
    """The highest likelihood at each value of `gradient @ theta`. It climbs from the nearest value that it has met."""

    def __init__(self, gradient: Array, theta: Array, covariances: Array) -> None:
        """All are (parameters,). The last is the inverse information times the gradient."""
        self.gradient, self.theta = gradient, theta
        self.start, self.error = float(gradient @ theta), math.sqrt(abs(gradient @ covariances))
        self.trace = covariances / (gradient @ covariances)  # how the other parameters follow, to first order
        self.met: dict[float, tuple[Array, float]] = {}

    @abstractmethod
    def _climbed(self, theta: Array) -> tuple[Array, float]:
        """The peak among the parameters that have the same value, and its height."""

    def height(self, value: float) -> float:
        if value not in self.met:
            near = self.met[min(self.met, key=lambda met: abs(met - value))][0] if self.met else self.theta
            theta, height = self._climbed(near + self.trace * (value - self.gradient @ near))
            if not math.isfinite(height):
                return -math.inf
            self.met[value] = theta, height
        return self.met[value][1]
