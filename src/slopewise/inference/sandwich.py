"""Sums of squares of influences, over observations or over clusters."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import CLUSTER, WEIGHT, Block, product
from slopewise.data.groups import Segments, sum_by
from slopewise.data.rows import Rows
from slopewise.data.sample import Sample
from slopewise.errors import SlopewiseError
from slopewise.fitting.likelihood import Likelihood
from slopewise.fitting.solve import Fit


class Influence(ABC):
    """How much each observation moves some estimates."""

    block_rows: int

    @abstractmethod
    def each(self, block: Block) -> Array:
        """(estimates, rows), for one observation in each row."""

    def square(self, block: Block) -> Array:
        rooted = self.each(block) * np.sqrt(block.counts())
        return rooted @ rooted.T

    def sums(self, block: Block, segments: Segments) -> Array:
        return segments.sum(self.each(block) * block.counts())


@dataclass(frozen=True, eq=False)
class Scores(Influence):
    """The scores of a fit's parameters, which the design sums without spelling them out."""

    likelihood: Likelihood
    theta: Array
    leverage_root: Array | None = None
    leverage_power: float = 0.0

    @property
    def block_rows(self) -> int:  # type: ignore[override]
        return self.likelihood.block_rows

    def _of_predictors(self, block: Block) -> Array:
        likelihood, weights = self.likelihood, block.columns.get(WEIGHT, 1.0)
        matrix, eta, rows = likelihood.on(block, self.theta)
        if self.leverage_root is None:
            return rows.score * weights
        fisher = likelihood.family.expected_curvature(eta, self.theta[likelihood.layout.linear :])
        room = 1 - weights * fisher * likelihood.squared_lengths(matrix, self.leverage_root)
        room = np.where(likelihood.separated.side(block.columns) == 0, room, 1)
        if room.min() < 1e-9:
            raise SlopewiseError(
                "HC2 and HC3 are undefined here: a row has leverage 1, as the only row of a level does. "
                "Merge that level with another, or use vcov='HC1'."
            )
        return rows.score * weights * room**-self.leverage_power

    def each(self, block: Block) -> Array:
        return self.along(block, np.eye(len(self.theta)))

    def along(self, block: Block, directions: Array) -> Array:
        """The scores times the columns of `directions`: (columns, rows)."""
        scores = self._of_predictors(block)
        coefficients, extra = self.likelihood.layout.unpack(directions, offset=0)
        linear = np.einsum(
            "en,eqn->qn", scores[: len(coefficients)], self.likelihood.matrix(block).times(coefficients)[:, :, 0]
        )
        return linear + extra.T @ scores[len(coefficients) :] if len(extra) else linear

    def square(self, block: Block) -> Array:
        scores = self._of_predictors(block)
        return self.likelihood.square(self.likelihood.matrix(block), scores[:, None] * scores * block.counts())

    def sums(self, block: Block, segments: Segments) -> Array:
        return self.likelihood.gradient(
            self.likelihood.matrix(block), self._of_predictors(block) * block.counts(), segments
        )


def expected_information(fit: Fit, rows: Rows) -> Array | None:
    """Of the coefficients of a single equation."""
    likelihood, linear = fit.setup.likelihood, fit.setup.likelihood.layout.linear
    if likelihood.family.expected_curvature(np.zeros((1, 1)), fit.theta[linear:]) is None:
        return None
    return rows.reduce(functools.partial(_expected_block, likelihood, fit.theta), block_rows=likelihood.block_rows)


def _expected_block(likelihood: Likelihood, theta: Array, block: Block) -> Array:
    matrix, eta, _ = likelihood.on(block, theta)
    fisher = likelihood.family.expected_curvature(eta, theta[likelihood.layout.linear :])
    return matrix.gram(product(fisher, likelihood.live_weights(block)))


def cluster_names(text: str) -> tuple[str, ...]:
    names = tuple(dict.fromkeys(name.strip().strip("`") for name in text.strip().removeprefix("~").split("+")))
    if not all(names) or len(names) > 2:
        raise SlopewiseError(
            f"vcov={text!r} must name one or two columns to cluster on, as in '~firm' or '~firm+year'."
        )
    return names


def _crossed(count: int, block: Block) -> Block:
    first, second = (block.columns[f"{CLUSTER}{way}"].astype(np.int64) for way in (0, 1))
    return block.with_columns({f"{CLUSTER}2": first * count + second})


def with_clusters(rows: Rows, names: Sequence[str]) -> tuple[Rows, list[int]]:
    """Adds a column of codes for each way of clustering, and gives the number of clusters in each."""
    counts = []
    for way, name in enumerate(names):
        rows, levels = rows.with_factor(f"{CLUSTER}{way}", name)
        if levels[-1] is None:
            raise SlopewiseError(
                f"The cluster column {name!r} is missing in some of the model's rows. "
                f"Fill it in, or fit with vcov='~{name}', which drops those rows."
            )
        if len(levels) < 2:
            raise SlopewiseError(f"All rows are in one cluster of {name!r}. Cluster on a column with several values.")
        counts.append(len(levels))
    return rows, counts


@dataclass(frozen=True)
class Meat:
    matrix: Array  # with the factor G/(G-1) or n/(n-1)
    clusters: int | None  # the smaller count
    label: str


def meat(
    influence: Influence,
    sample: Sample,
    rows: Rows,
    merged: Rows,
    clusters: Sequence[str],
    prepare: Callable[[Block], Block] | None = None,
) -> Meat:
    """`rows` has one row for each data row; `merged` is their observations, perhaps with identical ones merged.

    `prepare` adds to the observations of `rows` whatever else `merged` has.
    """
    if not clusters:
        square = merged.reduce(influence.square, block_rows=influence.block_rows)
        return Meat(square * sample.nobs / max(sample.nobs - 1, 1), None, "robust")
    rows, counts = with_clusters(rows, clusters)
    label = "clustered by " + " and ".join(f"{name} ({n:,} clusters)" for name, n in zip(clusters, counts, strict=True))
    ways = [(count, 1) for count in counts]
    if len(counts) == 2:
        rows, ways = rows.mapped(functools.partial(_crossed, counts[1])), [*ways, (counts[0] * counts[1], -1)]
    total, rows = 0.0, sample.observations(rows).mapped(prepare) if prepare else sample.observations(rows)
    for way, (most, sign) in enumerate(ways):
        sums = sum_by(rows, f"{CLUSTER}{way}", most, influence.sums, influence.block_rows).sums
        total = total + sign * len(sums) / (len(sums) - 1) * (sums.T @ sums)
    return Meat(np.asarray(total), min(counts), label)
