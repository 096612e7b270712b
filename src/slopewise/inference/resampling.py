"""Draws of the parameters: simulated from their covariance, or refitted to resampled rows."""

import dataclasses
import functools
import itertools
import numbers as abstract
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from slopewise import limits
from slopewise.data.block import CLUSTER, COUNT, Array, Block, spans
from slopewise.data.merging import merge_identical
from slopewise.data.parallel import numerics, ordered_map
from slopewise.data.rows import BLOCK_ROWS, MemoryRows, Rows, add, in_memory
from slopewise.data.streams import Merge
from slopewise.errors import SlopewiseError
from slopewise.inference.sandwich import cluster_names, with_clusters
from slopewise.model import Model

T = TypeVar("T")
D = TypeVar("D", bound="_Drawn")
_MOST_FAILED = 0.5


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


@dataclass
class Drawer:
    """Yields draws in batches of at most the size asked for. `notes` is complete once they have run out."""

    batches: Callable[[int], Iterator[Batch]]
    label: str
    notes: list[str]


def simulate(model: Model, request: Simulation) -> Drawer:
    covariance = model.covariance
    if covariance is None:
        raise SlopewiseError(
            "Simulation draws from the model's covariance, and this model has none. Supply vcov= to it."
        )
    root = covariance.root[:, covariance.signs > 0]
    noise = np.random.default_rng(request.seed).standard_normal((request.draws, root.shape[1]))
    parameters = model.parameters[:, None] + root @ noise.T

    def batches(size: int) -> Iterator[Batch]:
        return (
            Batch(model, range(request.draws)[part], parameters[:, part], None) for part in spans(request.draws, size)
        )

    return Drawer(batches, f"{request.draws:,} simulated draws, {covariance.label}", list(covariance.notes))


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


def bootstrap(model: Model, request: Bootstrap, rows: Rows | None) -> Drawer:
    """`rows` are the estimation rows with the columns of a question, if it averages over them."""
    fit, sample = model.fitted("The bootstrap")
    base: Rows = in_memory(rows or sample.rows, "The bootstrap", "Use vcov='unconditional' or 'simulation'")
    names = cluster_names(request.cluster) if request.cluster else model.covariance.clusters if model.covariance else ()
    if len(names) > 1:
        raise SlopewiseError("The bootstrap resamples one kind of cluster. Choose it with sw.Bootstrap(cluster=...).")
    base, counts = with_clusters(base, names)
    observed: Any = sample.observations(base)
    observed = observed.mapped(merge_identical) if request.merges_rows else observed
    held = _Reweighted(
        observed.block, observed.source, None, tuple(observed.block.split(fit.setup.likelihood.block_rows))
    )
    resample, rng = _resampler(held.block, counts[0] if names else None), np.random.default_rng(request.seed)
    unit = f"clusters of {names[0]}" if names else "rows"
    drawer = Drawer(lambda size: batches(size), f"{request.draws:,} bootstrap draws of {unit}", [])

    def batch(own: Model, refits: list[tuple[int, Array, Array]]) -> Batch:
        numbers, parameters, weights = zip(*refits, strict=True)
        return Batch(
            own, numbers, np.column_stack(parameters), held.with_counts(np.array(weights)[:, None]) if rows else None
        )

    def batches(size: int) -> Iterator[Batch]:
        failed, waiting = 0, []
        for number in range(request.draws):
            weights = resample(rng)
            try:
                with numerics():
                    refit = fit.refit(held.with_counts(weights))
            except SlopewiseError as error:
                if (failed := failed + 1) > _MOST_FAILED * request.draws:
                    raise SlopewiseError(f"Over half of the bootstrap refits failed. The last said: {error}") from error
                continue
            if refit.setup.gaps is model.gaps and refit.setup.likelihood.family == model.family:
                waiting.append((number, refit.parameters, weights))
            else:
                own = dataclasses.replace(model, gaps=refit.setup.gaps)
                yield batch(own, [(number, np.append(refit.parameters, model.parameters[len(refit.theta) :]), weights)])
            if len(waiting) == size:
                yield batch(model, waiting)
                waiting = []
        if waiting:
            yield batch(model, waiting)
        if failed:
            drawer.notes.append(f"{failed:,} of {request.draws:,} bootstrap refits failed, and are left out.")

    return drawer
