"""Draws of the parameters: simulated from their covariance, or refitted to resampled rows."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from slopewise import limits
from slopewise.arrays import Array
from slopewise.data.block import PLACE, spans
from slopewise.data.inventory import TRIALS
from slopewise.data.merging import merge_identical
from slopewise.data.rows import MemoryRows, Rows, collected
from slopewise.data.streamed import StreamedRows
from slopewise.errors import SlopewiseError
from slopewise.estimates.gradients import Gradients
from slopewise.estimates.spread import DeltaMethod, Spread
from slopewise.families.conditional_logit import ConditionalLogit
from slopewise.fitting.maximum_likelihood import MaximumLikelihood
from slopewise.inference.resamples import HeldResamples, Resamples, StreamedResamples
from slopewise.inference.sandwich import own_sandwich
from slopewise.inference.surveys import survey_of
from slopewise.inference.vcov import Bootstrap, SharedBootstrap, Simulation
from slopewise.model import FittedModel
from slopewise.notes import Note, Topic
from slopewise.predictors.base import Predictor
from slopewise.predictors.regression import Regression
from slopewise.sampling.covariance import Covariance
from slopewise.sampling.designs import NO_BOOTSTRAP
from slopewise.sampling.sandwich_variance import SandwichVariance
from slopewise.sampling.schemes import Clustered, Independent, Resample, RowsOfTrials, Sampling

_MOST_FAILED = 0.5
_MOST_COLLECTED = 1 << 24  # numbers in the design matrix of a stream that is resampled in memory
_MOST_MATCHED = 2_000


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
    null_notes: Sequence[Note] = ()  # as a covariance's

    def failed(self, error: SlopewiseError) -> None:
        """Takes note of a refit that could not answer."""
        raise error

    @abstractmethod
    def batches(self, size: int) -> Iterator[Batch]:
        """All the draws, at most `size` at a time."""


def _known_gradients(first_orders: Sequence[Spread | None]) -> Array:
    """(estimates, coordinates), of those that have an error."""
    joint = [own for own in first_orders if isinstance(own, DeltaMethod)]
    if len(joint) < len(first_orders) or sum(len(own.gradients) for own in joint) > _MOST_MATCHED:
        raise SlopewiseError(
            "With fixed effects, simulation from two-way clusters or a survey's design is for averages or a few rows, "
            f"up to {_MOST_MATCHED:,} estimates. Ask for fewer, or leave vcov out."
        )
    return np.concatenate([own.gradients.take()[~np.isnan(own.std_error)] for own in joint])


class Simulated(ParameterDraws):
    """Krinsky and Robb's (1986) method."""

    def __init__(
        self,
        model: FittedModel,
        covariance: Covariance | None,
        request: Simulation,
        first_orders: Sequence[Spread | None],
    ) -> None:
        """`first_orders` are the spreads, by the delta method, of all that is asked of this covariance's variance."""
        if covariance is None:
            raise SlopewiseError(
                "Simulation draws from the model's covariance, and this model has none. Supply vcov= to it."
            )
        limits.STORED_DRAWS.check(
            len(model.predictor.parameters) * request.draws, "The simulation", "Ask for fewer draws."
        )
        rng, gradients = np.random.default_rng(request.seed), functools.partial(_known_gradients, first_orders)
        self.coordinates = covariance.variance.draws_for(rng, request.draws, gradients)
        self.parameters = model.predictor.moved(covariance.root @ self.coordinates)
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


def require_most_refits(failed: int, total: int, last: SlopewiseError) -> None:
    if failed > _MOST_FAILED * total:
        raise SlopewiseError(f"Over half of the bootstrap refits failed. The last said: {last}") from last


def is_alike(refit: Regression, full: Regression) -> bool:
    """Whether they differ only in their parameters."""
    return refit.specification is full.specification and refit.estimability is full.estimability and not full.absorbed


class _Refit(NamedTuple):
    number: int
    parameters: Array
    resample: Any


def resampled(model: FittedModel, request: Bootstrap) -> Sampling:
    """What the bootstrap redraws, if it can run at all."""
    if survey_of(model) is not None:
        raise SlopewiseError(NO_BOOTSTRAP)
    model.estimated("The bootstrap")
    if isinstance(model.family, ConditionalLogit):
        raise SlopewiseError("A conditional logit has no bootstrap. Use vcov='robust', or clusters.")
    if model.predictor.random == "fitted":
        raise SlopewiseError(
            "The bootstrap redraws the groups, and random='fitted' is about these very ones. Use vcov='simulation'."
        )
    if request.cluster:
        return Clustered.parse(request.cluster)
    remedy = "Use vcov='simulation', or name independent clusters with sw.Bootstrap(cluster=...)"
    return own_sandwich(model, "the bootstrap", remedy).sampling


def _keeps_trials_together(model: FittedModel, sampling: Sampling) -> bool:
    """As the model's own errors do, where the data reject independent trials."""
    variance = model.covariance.variance if model.covariance else None
    has_trials = model.sample is not None and TRIALS in model.sample.roles.weights
    return has_trials and sampling == Independent() and isinstance(variance, SandwichVariance) and variance.is_corrected


def resampled_among(sampling: Sampling, own: MemoryRows, rows: Rows, places: Array | None) -> Resample:
    """Redraws the rows of several models, and gives the counts of those that are `own`, at `places` (own rows,)."""
    every = collected(sampling.with_units(rows.with_places() if isinstance(rows, StreamedRows) else rows)).block
    if TRIALS in every.columns:
        raise SlopewiseError("The bootstrap cannot match trials in models of different rows. Use vcov='unconditional'.")
    found = np.searchsorted(every.columns[PLACE], own.block.columns[PLACE]) if places is None else places
    resample, _ = sampling.resampler(every)
    return lambda rng: resample(rng)[found]


def _resamples(model: FittedModel, request: Bootstrap, rows: Rows | None) -> tuple[Resamples, str]:
    """With what is redrawn, in words. A small stream is brought into memory, and so has the same draws as there."""
    fit, sample = model.estimated("The bootstrap")
    sampling = resampled(model, request)
    if keeps_trials := _keeps_trials_together(model, sampling):
        sampling = RowsOfTrials()
    units = sampling.with_units(rows or sample.rows)
    is_shared, among = (True, request.among) if isinstance(request, SharedBootstrap) else (False, None)
    is_large = isinstance(fit, MaximumLikelihood) and units.size * len(fit.theta) > _MOST_COLLECTED
    if isinstance(units, StreamedRows) and (is_large or is_shared):
        units = units.with_places()
    observed = units if is_large else collected(units)
    observed = observed if keeps_trials else sample.observations(observed)
    if isinstance(observed, StreamedRows):
        if among is not None:
            raise SlopewiseError(
                "On a large stream, the bootstrap needs models of the same rows. Use vcov='unconditional'."
            )
        of_batches, drawn = sampling.stream_resampler(observed)
        return StreamedResamples(fit, observed, of_batches), drawn
    assert isinstance(observed, MemoryRows)
    if not is_shared:
        observed = observed.mapped(merge_identical)
    resample, drawn = sampling.resampler(observed.block)
    return HeldResamples(fit, observed, resampled_among(sampling, observed, *among) if among else resample), drawn


class Bootstrapped(ParameterDraws):
    """Efron's (1979) method."""

    def __init__(self, model: FittedModel, request: Bootstrap, rows: Rows | None) -> None:
        """`rows` are the estimation rows with the columns of a question, if it averages over them."""
        self.fit = model.estimated("The bootstrap")[0]
        self.seed, self.total = request.seed, request.draws
        self.is_averaged, self.notes = rows is not None, []
        self.source = request if isinstance(request, SharedBootstrap) else self.fit
        self.resamples, drawn = _resamples(model, request, rows)
        self.label = f"{request.draws:,} bootstrap draws of {drawn}"

    def _refits(self) -> Iterator[tuple[Predictor | None, _Refit]]:
        failed = 0
        for number, (fit, resample) in enumerate(self.resamples.refits(np.random.default_rng(self.seed), self.total)):
            if isinstance(fit, SlopewiseError):
                failed += 1
                require_most_refits(failed, self.total, fit)
                continue
            found = fit.predictor
            yield None if is_alike(found, self.fit.predictor) else found, _Refit(number, found.parameters, resample)
        if failed:
            self.notes.append(
                Note(Topic.ERRORS, f"{failed:,} of {self.total:,} bootstrap refits failed, and are left out.")
            )

    def _batch(self, refits: Sequence[_Refit], refit: Predictor | None = None) -> Batch:
        numbers, parameters, resamples = zip(*refits, strict=True)
        rows = self.resamples.rows_of(resamples) if self.is_averaged else None
        return Batch(numbers, np.column_stack(parameters), rows, refit)

    def batches(self, size: int) -> Iterator[Batch]:
        size, waiting = min(size, self.resamples.most), []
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
