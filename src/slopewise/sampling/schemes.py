"""Independent rows, or clusters: the units that a sandwich sums over, and that a bootstrap redraws."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import CLUSTER, COUNT, PLACE, PLACE_BITS, Block, ValuesOf
from slopewise.data.inventory import TRIALS
from slopewise.data.rows import Rows
from slopewise.errors import SlopewiseError
from slopewise.sources.table import Level, level_text

Resample = Callable[[np.random.Generator], Array]
"""Gives (rows,): how many observations each row stands for in one draw."""
StreamResample = Callable[[np.random.Generator], ValuesOf]
"""Gives a function that finds those for a batch of a stream, alike on every pass."""


class Sampling(ABC):
    @property
    def columns(self) -> tuple[str, ...]:
        """Of the table, that it reads."""
        return ()

    @property
    def weight_columns(self) -> tuple[str, ...]:
        """Those that it reads besides, as numbers."""
        return ()

    @property
    def clusters(self) -> "Clustered | None":
        """The groups of rows that were drawn together, if they are known."""
        return None

    def require(self, job: str, remedy: str) -> "Sampling":
        """Itself, if a job can repeat what it assumes."""
        return self

    def with_units(self, rows: Rows) -> Rows:
        """With the columns that `resampler` needs."""
        return rows

    @abstractmethod
    def resampler(self, block: Block) -> tuple[Resample, str]:
        """For a block of all the observations; and what is redrawn, in words."""

    def stream_resampler(self, rows: Rows) -> tuple[StreamResample, str]:
        """The same for a stream of them, with PLACE."""
        raise NotImplementedError


def _poisson_counts(seed: int, are_trials_together: bool, batch: Block) -> Array:
    """A row's count in a resample of very many is Poisson, whatever the others' are (Hanley and MacGibbon 2006)."""
    rng = np.random.default_rng([seed, int(batch.columns[PLACE][0]) >> PLACE_BITS])
    trials = batch.columns[TRIALS] if are_trials_together else 1.0
    return rng.poisson(batch.columns.get(COUNT, 1.0) / trials, batch.size) * trials


def _poisson_resample(rng: np.random.Generator, *, are_trials_together: bool = False) -> ValuesOf:
    return functools.partial(_poisson_counts, int(rng.integers(2**63)), are_trials_together)


def _times_drawn(rng: np.random.Generator, size: int) -> Array:
    """(size,): how often each unit comes up in as many draws."""
    return np.bincount(rng.integers(0, size, size), minlength=size)


@dataclass(frozen=True)
class Independent(Sampling):
    def resampler(self, block: Block) -> tuple[Resample, str]:
        counts, size = block.counts(), block.size
        if COUNT in block.columns:
            total, shares = round(counts.sum()), counts / counts.sum()
            return lambda rng: rng.multinomial(total, shares).astype(float), "rows"
        return lambda rng: _times_drawn(rng, size).astype(float), "rows"

    def stream_resampler(self, rows: Rows) -> tuple[StreamResample, str]:
        return _poisson_resample, "rows"


@dataclass(frozen=True)
class RowsOfTrials(Sampling):
    """As for independent rows, but all the trials of a row are drawn together."""

    def resampler(self, block: Block) -> tuple[Resample, str]:
        trials = block.columns[TRIALS]
        of_rows, _ = Independent().resampler(block.with_columns({COUNT: block.counts() / trials}))
        return lambda rng: of_rows(rng) * trials, "rows of trials"

    def stream_resampler(self, rows: Rows) -> tuple[StreamResample, str]:
        return functools.partial(_poisson_resample, are_trials_together=True), "rows of trials"


@dataclass(frozen=True)
class Unrepeatable(Sampling):
    """What another library's errors allow for, and no sandwich or resample here does."""

    description: str
    read: tuple[str, ...] = ()

    @property
    def columns(self) -> tuple[str, ...]:
        return self.read

    def require(self, job: str, remedy: str) -> Sampling:
        raise SlopewiseError(f"The fit's errors rest on {self.description}, which {job} would ignore. {remedy}.")

    def resampler(self, block: Block) -> tuple[Resample, str]:
        raise NotImplementedError


@dataclass(frozen=True)
class Way:
    """One division of the rows into clusters."""

    key: str  # the blocks' column of codes, which number the combinations of the levels
    levels: Mapping[str, Sequence[Level]]  # of each column
    sign: int = 1  # -1 for the intersections of two ways, which both of those have counted

    @property
    def name(self) -> str:
        return ":".join(self.levels)

    @property
    def sizes(self) -> list[int]:
        return [len(levels) for levels in self.levels.values()]

    @property
    def size(self) -> int:
        """How many values the codes can take."""
        return math.prod(self.sizes)

    def described(self, cluster: int) -> str:
        pairs = zip(self.levels.items(), np.unravel_index(cluster, self.sizes), strict=True)
        return " and ".join(f"{name} = {level_text(levels[int(code)])}" for (name, levels), code in pairs)


def _crossed(keys: Sequence[str], sizes: Sequence[int], into: str, block: Block) -> Block:
    codes = block.columns[keys[0]].astype(np.int64, copy=False)
    for key, size in zip(keys[1:], sizes[1:], strict=True):
        codes = codes * size + block.columns[key]
    return block.with_columns({into: codes})


@dataclass(frozen=True)
class Clustered(Sampling):
    ways: tuple[tuple[str, ...], ...]  # one or two, each the columns whose combinations are its clusters

    @classmethod
    def parse(cls, text: str) -> "Clustered":
        """Such as "~firm", "~firm+year" or "~stratum:psu". A name that holds + or : goes in backticks."""
        parts = _split(text.strip().removeprefix("~"), "+")
        ways = tuple(dict.fromkeys(tuple(dict.fromkeys(n.strip().strip("`") for n in _split(p, ":"))) for p in parts))
        if not all(name for way in ways for name in way) or len(ways) > 2:
            raise SlopewiseError(
                f"vcov={text!r} must name one or two columns to cluster on, as in '~firm' or '~firm+year'."
            )
        return cls(ways)

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for way in self.ways for name in way))

    @property
    def clusters(self) -> "Clustered":
        return self

    def coded(self, rows: Rows, known: Mapping[str, Sequence[Level]] | None = None) -> tuple[Rows, list[Way]]:
        """With a column of codes for each way and, where there are two, for their intersections.

        `known` has the levels of columns that the rows hold already, coded as `with_factor` would.
        """
        found, keys = {}, {name: name if known and name in known else f"{CLUSTER}:{name}" for name in self.columns}
        for name in self.columns:
            if known and name in known:
                found[name] = known[name]
                continue
            rows, levels = rows.with_factor(keys[name], name)
            if levels[-1] is None:
                raise SlopewiseError(
                    f"The cluster column {name!r} is missing in some of the model's rows. "
                    f"Fill it in, or fit with vcov='~{name}', which drops those rows."
                )
            found[name] = levels
        ways = []
        for number, names in enumerate([*self.ways, *([self.columns] if len(self.ways) == 2 else [])]):
            way = Way(f"{CLUSTER}{number}", {name: found[name] for name in names}, -1 if number == 2 else 1)
            if way.size < 2:
                raise SlopewiseError(
                    f"All rows are in one cluster of {way.name!r}. Cluster on a column with several values."
                )
            if way.size >= 2**62:
                raise SlopewiseError(f"{way.name} has too many combinations to number. Make one column of them.")
            rows = rows.mapped(functools.partial(_crossed, [keys[name] for name in names], way.sizes, way.key))
            ways.append(way)
        return rows, ways

    def with_units(self, rows: Rows) -> Rows:
        if len(self.ways) > 1:
            raise SlopewiseError(
                "The bootstrap resamples one kind of cluster. Choose it with sw.Bootstrap(cluster=...)."
            )
        return self.coded(rows)[0]

    def resampler(self, block: Block) -> tuple[Resample, str]:
        counts, (distinct, codes) = block.counts(), np.unique(block.columns[f"{CLUSTER}0"], return_inverse=True)
        return lambda rng: counts * _times_drawn(rng, len(distinct)).take(codes), self._unit

    def effective_count(self, block: Block) -> float:
        """How many equal clusters would tell as much of a mean, for the block that `resampler` takes (Kish 1965)."""
        sizes = np.bincount(np.unique(block.columns[f"{CLUSTER}0"], return_inverse=True)[1], block.counts())
        return float(sizes.sum() ** 2 / (sizes @ sizes))

    def stream_resampler(self, rows: Rows) -> tuple[StreamResample, str]:
        distinct = rows.reduce(lambda block: np.unique(block.columns[f"{CLUSTER}0"]), np.union1d, 1 << 18)
        return lambda rng: functools.partial(_cluster_counts, distinct, _times_drawn(rng, len(distinct))), self._unit

    @property
    def _unit(self) -> str:
        return f"clusters of {':'.join(self.ways[0])}"


def _cluster_counts(clusters: Array, times: Array, batch: Block) -> Array:
    """From the clusters' ascending codes and how often each was drawn, both (clusters,), to (rows,)."""
    return batch.counts() * times.take(np.searchsorted(clusters, batch.columns[f"{CLUSTER}0"]))


def _split(text: str, mark: str) -> list[str]:
    """At each mark that is outside backticks."""
    parts, is_quoted = [""], False
    for character in text:
        is_quoted ^= character == "`"
        if character == mark and not is_quoted:
            parts.append("")
        else:
            parts[-1] += character
    return parts
