"""Draws of the parameters: simulated from their covariance, or refitted to resampled rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from slopewise import limits
from slopewise.arrays import Array
from slopewise.data.block import OUTCOME, spans
from slopewise.data.held import HeldRows
from slopewise.data.inventory import TRIALS
from slopewise.data.merging import merge_identical
from slopewise.data.rows import MemoryRows, Rows, in_memory
from slopewise.errors import SlopewiseError
from slopewise.estimates.gradients import Gradients
from slopewise.families.conditional_logit import ConditionalLogit
from slopewise.inference.sandwich import own_sandwich
from slopewise.inference.surveys import survey_of
from slopewise.inference.vcov import Bootstrap, SharedBootstrap, Simulation
from slopewise.model import FittedModel
from slopewise.notes import Note, Topic
from slopewise.predictors.base import Predictor
from slopewise.predictors.regression import Regression
from slopewise.runtime.parallel import numerics
from slopewise.sampling.covariance import Covariance
from slopewise.sampling.designs import NO_BOOTSTRAP
from slopewise.sampling.sandwich_variance import SandwichVariance
from slopewise.sampling.schemes import Clustered, Independent, Resample, Sampling, resampler_of_trials

_MOST_FAILED = 0.5
_TRACE = 1e-5  # of one observation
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
    notes: list[Note]  # complete once the batches have run out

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
        limits.STORED_DRAWS.check(
            len(model.predictor.parameters) * request.draws, "The simulation", "Ask for fewer draws."
        )
        self.coordinates = covariance.variance.draws(np.random.default_rng(request.seed), request.draws)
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


def with_every_level(levels: Array | None, counts: Array) -> Array:
    """An ordered level that was not drawn has a probability of 0, where its cuts meet or are infinite.

    A trace of its rows keeps the cuts apart and finite, and leaves all else as in the fit without that level.
    Both arrays are (rows,); `levels` is None unless the outcome is ordered.
    """
    if levels is None:
        return counts
    is_lost = np.bincount(levels, counts)[levels] == 0
    return np.where(is_lost, _TRACE / np.bincount(levels)[levels], counts)


def is_alike(refit: Regression, full: Regression) -> bool:
    """Whether they differ only in their parameters."""
    return refit.specification is full.specification and refit.estimability is full.estimability and not full.absorbed


class _Refit(NamedTuple):
    number: int
    parameters: Array
    counts: Array  # (rows,)


_IN_MEMORY = "The bootstrap", "Use vcov='unconditional' or 'simulation'"


def resampled(model: FittedModel, request: Bootstrap) -> Sampling:
    """What the bootstrap redraws, if it can run at all."""
    if survey_of(model) is not None:
        raise SlopewiseError(NO_BOOTSTRAP)
    in_memory(model.estimated("The bootstrap")[1].rows, *_IN_MEMORY)
    if isinstance(model.family, ConditionalLogit):
        raise SlopewiseError("A conditional logit has no bootstrap. Use vcov='robust', or clusters.")
    if request.cluster:
        return Clustered.parse(request.cluster)
    remedy = "Use vcov='simulation', or name independent clusters with sw.Bootstrap(cluster=...)"
    return own_sandwich(model, "the bootstrap", remedy).sampling


def _keeps_trials_together(model: FittedModel, sampling: Sampling) -> bool:
    """As the model's own errors do, where the data reject independent trials."""
    variance = model.covariance.variance if model.covariance else None
    has_trials = model.sample is not None and TRIALS in model.sample.roles.weights
    return has_trials and sampling == Independent() and isinstance(variance, SandwichVariance) and variance.is_corrected


def _resampled_among(sampling: Sampling, rows: MemoryRows, places: Array) -> Resample:
    """Redraws the rows of several models, and gives the counts of those at `places`, (rows,)."""
    if TRIALS in rows.block.columns:
        raise SlopewiseError("The bootstrap cannot match trials in models of different rows. Use vcov='unconditional'.")
    with_units = sampling.with_units(rows)
    assert isinstance(with_units, MemoryRows)
    resample, _ = sampling.resampler(with_units.block)
    return lambda rng: resample(rng)[places]


class Bootstrapped(ParameterDraws):
    """Efron's (1979) method."""

    def __init__(self, model: FittedModel, request: Bootstrap, rows: Rows | None, notes: Sequence[Note]) -> None:
        """`rows` are the estimation rows with the columns of a question, if it averages over them."""
        self.fit, sample = model.estimated("The bootstrap")
        self.seed, self.total = request.seed, request.draws
        self.is_averaged, self.notes = rows is not None, list(notes)
        self.source = request if isinstance(request, SharedBootstrap) else self.fit
        sampling = resampled(model, request)
        units, keeps_trials = sampling.with_units(rows or sample.rows), _keeps_trials_together(model, sampling)
        observed = in_memory(units if keeps_trials else sample.observations(units), *_IN_MEMORY)
        if not isinstance(request, SharedBootstrap):
            observed = observed.mapped(merge_identical)
        self.rows = HeldRows.of(observed, self.fit.block_rows)
        is_ordered = model.family.outcome_kind == "ordered"
        self.levels = observed.block.columns[OUTCOME].astype(np.intp) if is_ordered else None  # (rows,)
        self.resample, drawn = (resampler_of_trials if keeps_trials else sampling.resampler)(observed.block)
        if isinstance(request, SharedBootstrap) and request.among is not None:
            self.resample = _resampled_among(sampling, *request.among)
        self.label = f"{request.draws:,} bootstrap draws of {drawn}"

    def _refits(self) -> Iterator[tuple[Predictor | None, _Refit]]:
        rng, failed = np.random.default_rng(self.seed), 0
        for number in range(self.total):
            counts = self.resample(rng)
            try:
                with numerics():
                    fit = self.fit.refit(self.rows.with_counts(with_every_level(self.levels, counts)))
            except SlopewiseError as error:
                if (failed := failed + 1) > _MOST_FAILED * self.total:
                    raise SlopewiseError(f"Over half of the bootstrap refits failed. The last said: {error}") from error
                continue
            found = fit.predictor
            yield None if is_alike(found, self.fit.predictor) else found, _Refit(number, found.parameters, counts)
        if failed:
            self.notes.append(
                Note(Topic.ERRORS, f"{failed:,} of {self.total:,} bootstrap refits failed, and are left out.")
            )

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
