"""Draws of the parameters: simulated from their covariance, or refitted to resampled rows."""

import dataclasses
import functools
import itertools
import numbers as abstract
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, TypeVar

import numpy as np

from slopewise import limits
from slopewise.arrays import Array
from slopewise.data.block import CLUSTER, COUNT, Block, spans
from slopewise.data.merging import merge_identical
from slopewise.data.rows import BLOCK_ROWS, MemoryRows, Rows, add, in_memory
from slopewise.errors import SlopewiseError
from slopewise.fitting.solve import Fit
from slopewise.inference.covariance import own_clusters
from slopewise.inference.sandwich import cluster_names, with_clusters
from slopewise.model import Model
from slopewise.runtime.parallel import numerics, ordered_map
from slopewise.sources.streams import Merge

T = TypeVar("T")
D = TypeVar("D", bound="_Drawn")
_MOST_FAILED = 0.5
_MOST_HELD_COUNTS = 1 << 21


@dataclass(frozen=True)
class _Drawn:
    draws: int = 1000
    seed: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.draws, abstract.Integral) or self.draws < 2:
            raise SlopewiseError(f"draws is {self.draws!r}. Give a whole number from 2; 1,000 is usual.")
        limits.DRAWS.check(self.draws, f"The {type(self).__name__.lower()}", "Ask for fewer.")
        if self.seed is not None and (not isinstance(self.seed, abstract.Integral) or self.seed < 0):
            raise SlopewiseError(f"seed is {self.seed!r}. Give a whole number from 0, or None.")


@dataclass(frozen=True)
class Simulation(_Drawn):
    """Pass as `vcov`: `draws` of the coefficients from their normal distribution, repeatable with a `seed`."""


@dataclass(frozen=True)
class Bootstrap(_Drawn):
    """Pass as `vcov`: resample rows, or the clusters of the column `cluster`, refit and ask again, `draws` times.

    Without `cluster`, a model that was fitted with clustered errors is resampled by its clusters.
    """

    cluster: str | None = None
    merges_rows: ClassVar[bool] = True


class SharedBootstrap(Bootstrap):
    """One seed redraws the same rows for every model of them, because none is first merged in a way of its own."""

    merges_rows = False


def seeded(request: D) -> D:
    """With a seed, so that each use of it gives the same draws."""
    seed = int(np.random.default_rng().integers(2**31)) if request.seed is None else request.seed
    return dataclasses.replace(request, seed=seed)


class Batch(NamedTuple):
    """Some draws that share their gaps."""

    model: Model
    numbers: Sequence[int]  # their places among all the draws
    parameters: Array  # (size, draws)
    rows: Rows | None  # the estimation rows as each draw weights them, if it does


class Drawer(ABC):
    label: str
    notes: list[str]  # complete once the batches have run out

    @abstractmethod
    def batches(self, size: int) -> Iterator[Batch]:
        """All the draws, at most `size` at a time."""


class Simulator(Drawer):
    def __init__(self, model: Model, request: Simulation) -> None:
        covariance = model.covariance
        if covariance is None:
            raise SlopewiseError(
                "Simulation draws from the model's covariance, and this model has none. Supply vcov= to it."
            )
        root = covariance.root[:, covariance.signs > 0]
        noise = np.random.default_rng(request.seed).standard_normal((request.draws, root.shape[1]))
        self.model, self.parameters = model, model.parameters[:, None] + root @ noise.T
        self.label, self.notes = f"{request.draws:,} simulated draws, {covariance.label}", list(covariance.notes)

    def batches(self, size: int) -> Iterator[Batch]:
        for part in spans(self.parameters.shape[1], size):
            yield Batch(self.model, range(part.start, part.stop), self.parameters[:, part], None)


@dataclass(frozen=True)
class _Reweighted(MemoryRows):
    """Rows whose blocks, and the design matrices on them, outlive each change of the counts."""

    parts: tuple[Block, ...] = ()

    def with_counts(self, counts: Array) -> "_Reweighted":
        ends, parts = itertools.accumulate(part.size for part in self.parts), []
        for part, end in zip(self.parts, ends, strict=True):
            parts.append(part.with_columns({COUNT: counts[..., end - part.size : end]}))
            parts[-1].memo = part.memo
        return _Reweighted(self.block.with_columns({COUNT: counts}), self.source, None, tuple(parts))

    def reduce(self, visit: Callable[[Block], T], merge: Merge[T] = add, block_rows: int = BLOCK_ROWS) -> T:
        if self.parts[0].size > 2 * block_rows:
            return super().reduce(visit, merge, block_rows)
        return functools.reduce(merge, ordered_map(visit, self.parts))


def _resampler(block: Block, clusters: int | None) -> Callable[[np.random.Generator], Array]:
    counts = block.counts()
    if clusters is not None:
        codes = block.columns[f"{CLUSTER}0"]
        return lambda rng: counts * np.bincount(rng.integers(0, clusters, clusters), minlength=clusters).take(codes)
    if COUNT in block.columns:
        total = round(counts.sum())
        return lambda rng: rng.multinomial(total, counts / counts.sum()).astype(float)
    return lambda rng: np.bincount(rng.integers(0, block.size, block.size), minlength=block.size).astype(float)


def _cluster_of(model: Model, request: Bootstrap) -> tuple[str, ...]:
    remedy = "Use vcov='simulation', or name independent clusters with sw.Bootstrap(cluster=...)"
    names = cluster_names(request.cluster) if request.cluster else own_clusters(model, "the bootstrap", remedy)
    if len(names) > 1:
        raise SlopewiseError("The bootstrap resamples one kind of cluster. Choose it with sw.Bootstrap(cluster=...).")
    return names


class _Refit(NamedTuple):
    number: int
    parameters: Array
    counts: Array


class Refitter(Drawer):
    def __init__(self, model: Model, request: Bootstrap, rows: Rows | None) -> None:
        """`rows` are the estimation rows with the columns of a question, if it averages over them."""
        self.model, self.request, self.is_averaged = model, request, rows is not None
        (self.fit, sample), names = model.fitted("The bootstrap"), _cluster_of(model, request)
        job = "The bootstrap", "Use vcov='unconditional' or 'simulation'"
        base, clusters = with_clusters(in_memory(rows or sample.rows, *job), names)
        observed = in_memory(sample.observations(base), *job)
        block = merge_identical(observed.block) if request.merges_rows else observed.block
        self.rows = _Reweighted(block, observed.source, None, tuple(block.split(self.fit.setup.likelihood.block_rows)))
        self.resample = _resampler(block, clusters[0] if names else None)
        self.label = f"{request.draws:,} bootstrap draws of {f'clusters of {names[0]}' if names else 'rows'}"
        self.notes = []

    def _refits(self) -> Iterator[tuple[Fit, _Refit]]:
        rng, draws, failed = np.random.default_rng(self.request.seed), self.request.draws, 0
        for number in range(draws):
            counts = self.resample(rng)
            try:
                with numerics():
                    fit = self.fit.refit(self.rows.with_counts(counts))
            except SlopewiseError as error:
                if (failed := failed + 1) > _MOST_FAILED * draws:
                    raise SlopewiseError(f"Over half of the bootstrap refits failed. The last said: {error}") from error
                continue
            # A refit that turned into a simpler family lacks an ancillary, which no prediction uses.
            yield fit, _Refit(number, np.append(fit.parameters, self.model.parameters[len(fit.theta) :]), counts)
        if failed:
            self.notes.append(f"{failed:,} of {draws:,} bootstrap refits failed, and are left out.")

    def _batch(self, model: Model, refits: Sequence[_Refit]) -> Batch:
        numbers, parameters, counts = zip(*refits, strict=True)
        rows = self.rows.with_counts(np.array(counts)[:, None]) if self.is_averaged else None
        return Batch(model, numbers, np.column_stack(parameters), rows)

    def batches(self, size: int) -> Iterator[Batch]:
        size, waiting = min(size, 1 + _MOST_HELD_COUNTS // self.rows.size), []
        for fit, refit in self._refits():
            if fit.setup.gaps is self.model.gaps:
                waiting.append(refit)
            else:
                yield self._batch(dataclasses.replace(self.model, gaps=fit.setup.gaps), [refit])
            if len(waiting) == size:
                yield self._batch(self.model, waiting)
                waiting = []
        if waiting:
            yield self._batch(self.model, waiting)
