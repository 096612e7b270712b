"""Newton's method on a mixed model's likelihood, with a cheap guess of the information until the peak is near."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from slopewise.arrays import Array

_NUDGE = 1e-5  # in standard errors
_SECANTS = 4


class Point(ABC):
    """A likelihood at some parameters."""

    theta: Array  # (parameters,)

    @property
    @abstractmethod
    def value(self) -> float: ...

    @property
    @abstractmethod
    def gradient(self) -> Array:
        """(parameters,): exact."""

    @abstractmethod
    def rough_information(self) -> Array:
        """(parameters, parameters)."""

    @abstractmethod
    def moved(self, step: Array, *, is_nudge: bool = False) -> Self | None:
        """None where the likelihood cannot be had."""

    def information(self) -> Array:
        """(parameters, parameters): observed, by differences of the exact gradient.

        Each nudge is about equally small in standard errors, so neither the units nor correlations cost digits.
        """
        values, vectors = np.linalg.eigh(self.rough_information())
        lengths = _NUDGE / np.sqrt(np.abs(values) + 1)
        changes = np.full(vectors.shape, np.nan)
        for change, nudge in zip(changes, (vectors * lengths).T, strict=True):
            if (point := self.moved(nudge, is_nudge=True)) is not None:
                change[:] = self.gradient - point.gradient
        found = changes @ vectors / lengths[:, None]
        # Of an entry's two versions, the longer nudge's has the less rounding error.
        shares = lengths[:, None] ** 2 / (lengths[:, None] ** 2 + lengths**2)
        return vectors @ (shares * found + (shares * found).T) @ vectors.T


class Climb(NamedTuple):
    point: Point
    step: Array  # (parameters,): the one that would come next
    information: Array  # (parameters, parameters)
    is_peak: bool
    first_length: float  # of the first step, in standard errors

    @property
    def height(self) -> float:
        return self.point.value + (float(self.step @ self.point.gradient) / 2 if self.is_peak else 0)


def _uphill(information: Array, gradient: Array) -> tuple[Array, bool]:
    """Newton's step, and whether the likelihood is concave here.

    Where it is convex the step goes uphill all the same, and at least a little, since the gradient is exactly 0 at a
    variance of 0 even where that is a trough.
    """
    scale = 1 / np.sqrt(np.abs(information.diagonal()) + 1e-3)
    values, vectors = np.linalg.eigh(information * scale * scale[:, None])
    sizes = np.maximum(np.abs(values), 1e-12)
    along = (gradient * scale) @ vectors / sizes
    is_convex = values < -1e-7
    along[is_convex] = np.copysign(np.maximum(np.abs(along), 0.3 / np.sqrt(sizes)), along)[is_convex]
    return vectors @ along * scale, not is_convex.any()


def _with_secants(information: Array, secants: list[tuple[Array, Array]]) -> Array:
    """Corrected by BFGS to agree with how the gradient fell along the last few steps."""
    for step, fall in secants[-_SECANTS:]:
        expected = information @ step
        if 0 < 0.05 * (step @ expected) < step @ fall:
            information = information - np.outer(expected, expected) / (step @ expected)
            information += np.outer(fall, fall) / (step @ fall)
    return information


def _halved(point: Point, step: Array) -> Point | None:
    """The point after a step of (parameters,), which is halved until it is not downhill."""
    step = step / max(1, (np.abs(step) / (1 + np.abs(point.theta) / 2)).max())
    for _ in range(25):
        trial = point.moved(step)
        if trial is not None and trial.value >= point.value - 1e-12 * abs(point.value):
            return trial
        step = step / 2
    return None


def climb(point: Point, tolerance: float, steps: int, *, is_rough: bool, has_run_off: Callable[[Array], bool]) -> Climb:
    """Until a step would be shorter than `tolerance` standard errors.

    It must be short in the parameters too: on the way to an infinite variance the errors grow faster than the steps.
    """
    secants: list[tuple[Array, Array]] = []
    lengths: list[float] = []
    while True:
        if not is_rough:
            information = point.information()
        else:
            if not lengths or lengths[-1] > 1:  # after a shorter step the secants tell more than a new guess would
                guess = point.rough_information()
            information = _with_secants(guess, secants)
        if not np.isfinite(information).all() or not np.isfinite(point.gradient).all():
            return Climb(point, np.zeros(len(point.theta)), information, False, math.inf)
        step, is_concave = _uphill(information, point.gradient)
        lengths.append(math.sqrt(abs(step @ point.gradient)))
        is_short = lengths[-1] < tolerance and (np.abs(step) < 30 * tolerance * (1 + np.abs(point.theta))).all()
        is_peak = bool(is_short and is_concave)
        if is_peak or len(lengths) > steps or has_run_off(point.theta) or (following := _halved(point, step)) is None:
            return Climb(point, step, information, is_peak, lengths[0])
        secants.append((following.theta - point.theta, point.gradient - following.gradient))
        point = following
