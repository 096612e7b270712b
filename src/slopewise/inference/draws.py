"""Draws of the parameters: simulated from their covariance, or refitted to resampled rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import spans
from slopewise.data.held import HeldRows
from slopewise.data.merging import merge_identical
from slopewise.data.rows import Rows, in_memory
from slopewise.errors import SlopewiseError
from slopewise.estimates.gradients import Gradients
from slopewise.inference.sandwich import own_sandwich
from slopewise.inference.vcov import Bootstrap, SharedBootstrap, Simulation
from slopewise.model import FittedModel
from slopewise.predictors.base import Predictor
from slopewise.runtime.parallel import numerics
from slopewise.sampling.covariance import Covariance
from slopewise.sampling.sandwich_variance import SandwichVariance
from slopewise.sampling.schemes import Clustered

_MOST_FAILED = 0.5
_MOST_HELD_COUNTS = 1 << 21


class Batch(NamedTuple):
    numbers: Sequence[int]  # their places among all the draws
    parameters: Array  # (parameters, draws)
    rows: Rows | None  # the estimation rows as each draw weights them, if it does
    refit: Predictor | None = None  # of a single draw that settles less than the model does, or has another family


class ParameterDraws(ABC):
    label: str
    total: int
    source: object  # what two results must share for their draws to go together
    notes: list[str]  # complete once the batches have run out

    @abstractmethod
    def batches(self, size: int) -> Iterator[Batch]:
        """All the draws, at most `size` at a time."""


class Simulated(ParameterDraws):
    """Krinsky and Robb's (1986) method."""

    def __init__(self, model: FittedModel, covariance: Covariance | None, request: Simulation) -> None:
        if covariance is None:
            raise SlopewiseError(
                "Simulation draws from the model's covariance, and this model has none. Supply vcov= to it."
            )
        root = covariance.variance.root()
        noise = np.random.default_rng(request.seed).standard_normal((request.draws, root.shape[1]))
        self.coordinates = root @ noise.T  # (coordinates, draws)
        self.parameters = model.predictor.parameters[:, None] + covariance.root @ self.coordinates
        self.label, self.notes = f"{request.draws:,} simulated draws, {covariance.label}", list(covariance.notes)
        self.total, self.source = request.draws, covariance.variance

    def sampling_of_rows(self, gradients: Gradients) -> Array | float:
        """(estimates, draws): what an unconditional variance adds to averages, beside the draws of the parameters."""
        if not isinstance(self.source, SandwichVariance) or self.source.averaged is None:
            return 0.0
        span = self.source.averaged.span
        return gradients.take()[:, span] @ self.coordinates[span]

    def batches(self, size: int) -> Iterator[Batch]:
        for part in spans(self.total, size):
            yield Batch(range(part.start, part.stop), self.parameters[:, part], None)


class _Refit(NamedTuple):
    number: int
    parameters: Array
    counts: Array  # (rows,)


class Bootstrapped(ParameterDraws):
    """Efron's (1979) method."""

    def __init__(self, model: FittedModel, request: Bootstrap, rows: Rows | None) -> None:
        """`rows` are the estimation rows with the columns of a question, if it averages over them."""
        self.fit, sample = model.fitted("The bootstrap")
        self.seed, self.total, self.is_averaged, self.notes = request.seed, request.draws, rows is not None, []
        self.source = request if isinstance(request, SharedBootstrap) else self.fit
        remedy = "Use vcov='simulation', or name independent clusters with sw.Bootstrap(cluster=...)"
        sampling = (
            Clustered.parse(request.cluster)
            if request.cluster
            else own_sandwich(model, "the bootstrap", remedy).sampling
        )
        job = "The bootstrap", "Use vcov='unconditional' or 'simulation'"
        observed = in_memory(sample.observations(sampling.with_units(in_memory(rows or sample.rows, *job))), *job)
        if not isinstance(request, SharedBootstrap):
            observed = observed.mapped(merge_identical)
        self.rows = HeldRows.of(observed, self.fit.likelihood.block_rows)
        self.resample, units = sampling.resampler(observed.block)
        self.label = f"{request.draws:,} bootstrap draws of {units}"

    def _refits(self) -> Iterator[tuple[Predictor | None, _Refit]]:
        rng, failed = np.random.default_rng(self.seed), 0
        for number in range(self.total):
            counts = self.resample(rng)
            try:
                with numerics():
                    fit = self.fit.refit(self.rows.with_counts(counts))
            except SlopewiseError as error:
                if (failed := failed + 1) > _MOST_FAILED * self.total:
                    raise SlopewiseError(f"Over half of the bootstrap refits failed. The last said: {error}") from error
                continue
            found, own = fit.predictor, self.fit.predictor
            is_alike = found.specification is own.specification and found.estimability is own.estimability
            yield None if is_alike else found, _Refit(number, found.parameters, counts)
        if failed:
            self.notes.append(f"{failed:,} of {self.total:,} bootstrap refits failed, and are left out.")

    def _batch(self, refits: Sequence[_Refit], refit: Predictor | None = None) -> Batch:
        numbers, parameters, counts = zip(*refits, strict=True)
        rows = self.rows.with_counts(np.array(counts)[:, None]) if self.is_averaged else None
        return Batch(numbers, np.column_stack(parameters), rows, refit)

    def batches(self, size: int) -> Iterator[Batch]:
        size, waiting = min(size, 1 + _MOST_HELD_COUNTS // self.rows.size), []
        for predictor, refit in self._refits():
            if predictor is None:
                waiting.append(refit)
            else:
                yield self._batch([refit], predictor)
            if len(waiting) == size:
                yield self._batch(waiting)
                waiting = []
        if waiting:
            yield self._batch(waiting)
