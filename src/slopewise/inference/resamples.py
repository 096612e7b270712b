"""The bootstrap's resamples, as counts for the rows, and the refits to them: in memory, or in passes over a stream."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import COUNT, OUTCOME, Block, ValuesOf, spans
from slopewise.data.held import HeldRows
from slopewise.data.rows import MemoryRows, Rows
from slopewise.data.shared_passes import in_shared_passes
from slopewise.data.streamed import StreamedRows
from slopewise.errors import SlopewiseError
from slopewise.fitting.fit import Estimator
from slopewise.runtime.parallel import numerics, ordered_map
from slopewise.sampling.schemes import Resample, StreamResample

_TRACE = 1e-5  # of one observation
_MOST_HELD_COUNTS = 1 << 21
_MOST_SHARING, _MOST_SUMS = 32, 1 << 22  # the draws that share a pass, and the numbers in their informations

Refit = Estimator | SlopewiseError


def _traces(drawn: Array, rows: Array) -> Array:
    """An ordered level that was not drawn has a probability of 0, where its cuts meet or are infinite.

    A trace of its rows keeps the cuts apart and finite, and leaves all else as in the fit without that level.
    From each level's total count, (..., levels), and its rows, (levels,), to the count to add to each of those.
    """
    return np.where(drawn == 0, _TRACE / np.maximum(rows, 1), 0)


def with_every_level(levels: Array | None, counts: Array) -> Array:
    """Both are (rows,); `levels` is None unless the outcome is ordered."""
    return counts if levels is None else counts + _traces(np.bincount(levels, counts), np.bincount(levels))[levels]


def _refit(fit: Estimator, rows: Rows) -> Refit:
    try:
        with numerics():
            return fit.refit(rows)
    except SlopewiseError as error:
        return error


class Resamples(ABC):
    most: int  # to be taken at once

    @abstractmethod
    def refits(self, rng: np.random.Generator, total: int) -> Iterator[tuple[Refit, Any]]:
        """Each with its resample, in the form that `rows_of` takes."""

    @abstractmethod
    def rows_of(self, resamples: Sequence[Any]) -> Rows:
        """With COUNT as (draws, 1, rows)."""


class HeldResamples(Resamples):
    def __init__(self, fit: Estimator, rows: MemoryRows, resample: Resample) -> None:
        self.fit, self.resample, self.most = fit, resample, 1 + _MOST_HELD_COUNTS // rows.size
        self.rows = HeldRows.of(rows, fit.block_rows)
        is_ordered = fit.predictor.family.outcome_kind == "ordered"
        self.levels = rows.block.columns[OUTCOME].astype(np.intp) if is_ordered else None  # (rows,)

    def refits(self, rng: np.random.Generator, total: int) -> Iterator[tuple[Refit, Array]]:
        for _ in range(total):
            counts = self.resample(rng)
            yield _refit(self.fit, self.rows.with_counts(with_every_level(self.levels, counts))), counts

    def rows_of(self, resamples: Sequence[Array]) -> Rows:
        return self.rows.with_counts(np.array(resamples)[:, None])


def _with_counts(resamples: Sequence[ValuesOf], block: Block) -> Block:
    counts = np.empty((len(resamples), 1, block.size))
    for number, own in enumerate(ordered_map(lambda resample: resample(block), resamples)):
        counts[number] = own
    return block.with_columns({COUNT: counts})


def _level_totals(levels: int, block: Block) -> tuple[Array, Array]:
    codes = block.columns[OUTCOME].astype(np.intp)
    drawn = [np.bincount(codes, counts, levels) for counts in block.columns[COUNT][:, 0]]
    return np.array(drawn), np.bincount(codes, minlength=levels)


def _of_one_draw(number: int, traces: Array | None, block: Block) -> Block:
    """`traces` is (draws, levels), for an ordered outcome."""
    counts = block.columns[COUNT][number, 0]
    if traces is not None:
        counts = counts + traces[number].take(block.columns[OUTCOME].astype(np.intp))
    own = block.with_columns({COUNT: counts})
    own.memo = block.memo  # the draws share the design matrix
    return own


class StreamedResamples(Resamples):
    """A resample is a function that gives a batch its counts, the same on every pass."""

    def __init__(self, fit: Estimator, rows: StreamedRows, resample: StreamResample) -> None:
        self.fit, self.rows, self.resample = fit, rows, resample
        self.most = min(_MOST_SHARING, 1 + _MOST_SUMS // len(fit.predictor.parameters) ** 2)

    def _refit_one(self, number: int, traces: Array | None, rows: Rows) -> Refit:
        return _refit(self.fit, rows.mapped(functools.partial(_of_one_draw, number, traces)))

    def refits(self, rng: np.random.Generator, total: int) -> Iterator[tuple[Refit, ValuesOf]]:
        family = self.fit.predictor.family
        for span in spans(total, self.most):
            resamples = [self.resample(rng) for _ in range(span.start, span.stop)]
            rows, traces = self.rows_of(resamples), None
            if family.outcome_kind == "ordered":
                traces = _traces(*rows.reduce(functools.partial(_level_totals, len(family.levels))))
            jobs = [functools.partial(self._refit_one, number, traces) for number in range(len(resamples))]
            yield from zip(in_shared_passes(rows, jobs), resamples, strict=True)

    def rows_of(self, resamples: Sequence[ValuesOf]) -> StreamedRows:
        return self.rows.mapped(functools.partial(_with_counts, resamples))
