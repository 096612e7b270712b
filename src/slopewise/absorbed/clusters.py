"""One division into clusters of the rows that inform a fit, and the sums over each cluster that every job needs."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from slopewise import limits
from slopewise.absorbed.hat_blocks import USE_CR1
from slopewise.absorbed.information import Information
from slopewise.absorbed.members import Members, appended, in_whole_clusters
from slopewise.absorbed.parts import Parts, Sums
from slopewise.absorbed.solvers import DenseSolver
from slopewise.arrays import Array
from slopewise.data.codes import renumbered
from slopewise.data.rows import add


def require_leverages(
    information: Information, job: str = "For CR2, HC2 or HC3, the model", remedy: str = USE_CR1
) -> None:
    levels = information.effects.rest - len(information.effects.spans[1:])  # each has one to spare
    limits.LEVERAGED_LEVELS.check(levels, job, remedy)


class _Census(NamedTuple):
    """All but `owners` are (clusters,)."""

    sizes: Array
    copies: Array
    of_slopes: Array
    of_effects: Array
    owners: Array


def _counted(information: Information, has_leverages: bool, own: Members) -> tuple[Sums, Sums]:
    ones, rows = np.ones(len(own)), own.rows
    of_effects = rows.effect_leverages(information) if has_leverages else ones
    each = [ones, ones if own.copies is None else own.copies, rows.slope_leverages(information), of_effects]
    ids, places = own.clusters
    sums = np.column_stack([np.bincount(places, values, len(ids)) for values in each])
    labels = own.codes if own.copies is None else np.where(own.copies == 1, own.codes, -1)
    return Sums.of(own.count, ids, sums), rows.dummies.part_owners(labels)


@dataclass(frozen=True, eq=False)
class Clusters:
    information: Information
    members: Parts[Members]
    count: int  # of the values that the codes can take
    is_corrected: bool  # by Bell and McCaffrey's method

    @property
    def has_leverages(self) -> bool:
        """Of the effects. With very many levels they take long, and are found only for the correction."""
        return self.is_corrected or isinstance(self.information.effects.solver, DenseSolver)

    @functools.cached_property
    def _census(self) -> _Census:
        if self.is_corrected:
            require_leverages(self.information)
        if self.has_leverages:
            self.information.effects.prepare_variances()
        sums, owners = self.members.reduce(functools.partial(_counted, self.information, self.has_leverages))
        sizes, copies, of_slopes, of_effects = sums.total().T
        return _Census(sizes, copies / np.maximum(sizes, 1), of_slopes, of_effects, owners.total())

    @property
    def sizes(self) -> Array:
        """(clusters,): their rows."""
        return self._census.sizes

    @property
    def copies(self) -> Array:
        """(clusters,): how many identical ones each stands for."""
        return self._census.copies

    @functools.cached_property
    def present(self) -> int:
        return int(np.count_nonzero(self.sizes))

    @functools.cached_property
    def is_by_row(self) -> bool:
        return bool(self.sizes.max() <= 1)

    @property
    def owners(self) -> Array:
        """(effects,): the cluster that holds all of a group; -1 if it is shared, and below that if it has no rows."""
        return self._census.owners

    @property
    def slope_leverages(self) -> Array:
        """(clusters,): the part of the trace of H_gg that they owe to X."""
        return self._census.of_slopes

    @functools.cached_property
    def effect_leverages(self) -> Array:
        """(clusters,): the other part or a bound on it, less 1 for each of the first factor's groups that it owns."""
        owners = self.owners[: self.information.effects.first]
        return self._census.of_effects - np.bincount(owners[owners >= 0], minlength=self.count)

    def gathered(self, is_wanted: Array) -> list[Members]:
        """Rows that stand for those of the clusters marked in (clusters,), in parts that split no cluster."""
        if not is_wanted.any():
            return []
        merge: Any = appended if self.members.is_streamed else add
        return in_whole_clusters(self.members.reduce(lambda own: [own.among(is_wanted).merged()], merge))

    def leverage_numbers(self, each: Sequence[Members]) -> int:
        """How many pairs of levels meet in the cells of these rows, as `HatBlocks` spells them out."""
        effects = self.information.effects
        if not effects.rest:
            return 0
        levels = np.ravel((effects.means > 0).sum(axis=1))  # of the rest, that each of the first factor's groups meets
        cells = (renumbered(own.codes * np.int64(effects.first) + own.rows.dummies.places[0])[0] for own in each)
        return sum(int(levels[own % effects.first].sum()) for own in cells)
