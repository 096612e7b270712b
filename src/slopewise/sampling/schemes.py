"""Independent rows, or clusters: the meat of a sandwich, and the resamples of a bootstrap."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import CLUSTER, COUNT, Block
from slopewise.data.groups import sum_by
from slopewise.data.rows import Rows
from slopewise.data.sample import Sample
from slopewise.errors import SlopewiseError
from slopewise.sampling.influence import Influence

Resample = Callable[[np.random.Generator], Array]
"""Gives (rows,): how many observations each row stands for in one draw."""


@dataclass(frozen=True)
class Meat:
    matrix: Array  # (estimates, estimates), with the factor G / (G - 1) or n / (n - 1)
    clusters: int | None  # the smaller count
    label: str


@dataclass(frozen=True)
class Observations:
    """The rows over which an influence is summed."""

    sample: Sample
    rows: Rows  # one for each data row, with any columns that the influence needs
    merged: Rows | None = None  # the same observations, with identical ones merged

    @classmethod
    def of(cls, sample: Sample) -> "Observations":
        return cls(sample, sample.rows, sample.compact)


class Sampling(ABC):
    @property
    def columns(self) -> tuple[str, ...]:
        """Of the table, that it reads."""
        return ()

    def require(self, job: str, remedy: str) -> "Sampling":
        """Itself, if a job can repeat what it assumes."""
        return self

    @abstractmethod
    def meat(self, influence: Influence, observations: Observations) -> Meat: ...

    def with_units(self, rows: Rows) -> Rows:
        """With the columns that `resampler` needs."""
        return rows

    @abstractmethod
    def resampler(self, block: Block) -> tuple[Resample, str]:
        """For a block of all the observations; and what is redrawn, in words."""


@dataclass(frozen=True)
class Independent(Sampling):
    def meat(self, influence: Influence, observations: Observations) -> Meat:
        """White's (1980)."""
        sample = observations.sample
        merged = observations.merged or sample.observations(observations.rows)
        square = merged.reduce(influence.square, block_rows=influence.block_rows)
        return Meat(square * sample.nobs / max(sample.nobs - 1, 1), None, "robust")

    def resampler(self, block: Block) -> tuple[Resample, str]:
        counts, size = block.counts(), block.size
        if COUNT in block.columns:
            total, shares = round(counts.sum()), counts / counts.sum()
            return lambda rng: rng.multinomial(total, shares).astype(float), "rows"
        return lambda rng: np.bincount(rng.integers(0, size, size), minlength=size).astype(float), "rows"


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

    def meat(self, influence: Influence, observations: Observations) -> Meat:
        raise NotImplementedError

    def resampler(self, block: Block) -> tuple[Resample, str]:
        raise NotImplementedError


@dataclass(frozen=True)
class Way:
    """One division of the rows into clusters."""

    name: str
    key: str  # the blocks' column of codes
    size: int  # how many values the codes can take
    sign: int = 1  # -1 for the intersections of two ways, which both of those have counted


def _crossed(keys: Sequence[str], sizes: Sequence[int], into: str, block: Block) -> Block:
    codes = block.columns[keys[0]].astype(np.int64)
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

    def coded(self, rows: Rows) -> tuple[Rows, list[Way]]:
        """With a column of codes for each way and, where there are two, for their intersections."""
        sizes = {}
        for name in self.columns:
            rows, levels = rows.with_factor(f"{CLUSTER}:{name}", name)
            if levels[-1] is None:
                raise SlopewiseError(
                    f"The cluster column {name!r} is missing in some of the model's rows. "
                    f"Fill it in, or fit with vcov='~{name}', which drops those rows."
                )
            sizes[name] = len(levels)
        ways = []
        for number, names in enumerate([*self.ways, *([self.columns] if len(self.ways) == 2 else [])]):
            own = [sizes[name] for name in names]
            way = Way(":".join(names), f"{CLUSTER}{number}", int(np.prod(own, dtype=float)), -1 if number == 2 else 1)
            if way.size < 2:
                raise SlopewiseError(
                    f"All rows are in one cluster of {way.name!r}. Cluster on a column with several values."
                )
            if way.size >= 2**62:
                raise SlopewiseError(f"{way.name} has too many combinations to number. Make one column of them.")
            rows = rows.mapped(functools.partial(_crossed, [f"{CLUSTER}:{name}" for name in names], own, way.key))
            ways.append(way)
        return rows, ways

    def meat(self, influence: Influence, observations: Observations) -> Meat:
        """Liang and Zeger's (1986) and, for two ways, Cameron, Gelbach and Miller's (2011)."""
        rows, ways = self.coded(observations.rows)
        rows, total, counts = observations.sample.observations(rows), np.zeros(()), {}
        for way in ways:
            sums = sum_by(rows, way.key, way.size, influence.sums, influence.block_rows).sums
            total = total + way.sign * len(sums) / (len(sums) - 1) * (sums.T @ sums)
            if way.sign > 0:
                counts[way.name] = len(sums)
        return Meat(total, min(counts.values()), clustered_label(counts))

    def with_units(self, rows: Rows) -> Rows:
        if len(self.ways) > 1:
            raise SlopewiseError(
                "The bootstrap resamples one kind of cluster. Choose it with sw.Bootstrap(cluster=...)."
            )
        return self.coded(rows)[0]

    def resampler(self, block: Block) -> tuple[Resample, str]:
        counts, (distinct, codes) = block.counts(), np.unique(block.columns[f"{CLUSTER}0"], return_inverse=True)
        size, unit = len(distinct), f"clusters of {':'.join(self.ways[0])}"
        return lambda rng: counts * np.bincount(rng.integers(0, size, size), minlength=size).take(codes), unit


def clustered_label(counts: dict[str, int]) -> str:
    return "clustered by " + " and ".join(f"{name} ({count:,} clusters)" for name, count in counts.items())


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
