"""Weighted summaries of a column that merge across blocks. Given `values` and `weights` are (rows,)."""

import math
from dataclasses import dataclass

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import ValuesOf, WeightsOf
from slopewise.data.rows import MemoryRows, Rows
from slopewise.runtime.parallel import numerics

SKETCH_POINTS = 1 << 16


@dataclass(frozen=True)
class Moments:
    weight: float
    mean: float
    squares: float  # about the mean
    low: float
    high: float
    two_valued: bool  # nothing lies between `low` and `high`

    @classmethod
    def of(cls, values: Array, weights: Array | None) -> "Moments":
        low, high = float(values.min()), float(values.max())
        weight = float(len(values) if weights is None else weights.sum())
        mean = float(values.sum() if weights is None else values @ weights) / weight
        gaps = values - mean
        squares = float(gaps @ (gaps if weights is None else gaps * weights))
        two_valued = all(((part == low) | (part == high)).all() for part in (values[:64], values))
        return cls(weight, mean, squares, low, high, two_valued)

    def __add__(self, other: "Moments") -> "Moments":
        """Chan, Golub and LeVeque (1983)."""
        weight, gap = self.weight + other.weight, other.mean - self.mean
        squares = self.squares + other.squares + gap * gap * self.weight * other.weight / weight
        ends = {self.low, self.high, other.low, other.high}
        two_valued = self.two_valued and other.two_valued and len(ends) <= 2
        return Moments(weight, self.mean + gap * other.weight / weight, squares, min(ends), max(ends), two_valued)

    def sd(self, nobs: float, ddof: int = 1) -> float:
        return math.sqrt(self.squares / self.weight * nobs / max(nobs - ddof, 1))


@dataclass(frozen=True)
class Distribution:
    """Distinct values in ascending order, with their weights."""

    values: Array  # (distinct values,)
    weights: Array  # (distinct values,)

    @classmethod
    def of(cls, values: Array, weights: Array | None) -> "Distribution":
        if weights is None:
            distinct, counts = np.unique(values, return_counts=True)
            return cls(distinct, counts.astype(float))
        distinct, index = np.unique(values, return_inverse=True)
        return cls(distinct, np.bincount(index, weights))

    def with_all_of(self, *others: "Distribution") -> "Distribution":
        values, weights = zip(*((own.values, own.weights) for own in (self, *others)), strict=True)
        return Distribution.of(np.concatenate(values), np.concatenate(weights))

    def sketch_with(self, other: "Distribution") -> "Distribution":
        """Exact up to SKETCH_POINTS distinct values; past that, neighbours pool into points of equal weight."""
        both = self.with_all_of(other)
        if len(both.values) <= SKETCH_POINTS:
            return both
        middle = (np.cumsum(both.weights) - both.weights / 2) / both.weights.sum()
        bins = (middle * (SKETCH_POINTS - 2)).astype(np.intp) + 1
        bins[0], bins[-1] = 0, SKETCH_POINTS
        starts = np.flatnonzero(np.diff(bins, prepend=-1))
        weights = np.add.reduceat(both.weights, starts)
        return Distribution(np.add.reduceat(both.values * both.weights, starts) / weights, weights)

    def quantile(self, probability: float, nobs: float) -> float:
        """NumPy's default quantile of the `nobs` observations that the weights stand for."""
        edges = np.concatenate([[0], np.cumsum(self.weights)]) * (nobs / self.weights.sum())
        position = probability * (nobs - 1)
        overlap = np.diff(np.clip(edges, position, position + 1))
        return float(overlap @ self.values / overlap.sum())


def moments(rows: Rows, column: ValuesOf, weights: WeightsOf) -> Moments:
    return rows.reduce(lambda block: Moments.of(column(block), weights(block)), block_rows=1 << 16)


def distribution(rows: Rows, column: ValuesOf, weights: WeightsOf) -> Distribution:
    """Exact in memory; a sketch for streams."""
    if isinstance(rows, MemoryRows):
        with numerics():
            return Distribution.of(column(rows.block), weights(rows.block))
    return rows.reduce(lambda block: Distribution.of(column(block), weights(block)), Distribution.sketch_with, 1 << 18)
