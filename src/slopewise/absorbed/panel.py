"""The rows of a fit as arrays, in parts; and those of them that no group predicts perfectly."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from slopewise.absorbed.factors import Factors
from slopewise.absorbed.information import Weighted
from slopewise.absorbed.parts import PART_ROWS, Parts, Sums
from slopewise.arrays import Array
from slopewise.data.block import COUNT, OUTCOME, WEIGHT, Block, spans
from slopewise.data.codes import ascending_order, is_ascending
from slopewise.data.inventory import TRIALS
from slopewise.data.rows import MemoryRows, Rows, in_one_block, row_hashes
from slopewise.data.sample import split_trials
from slopewise.design.matrix import Matrix
from slopewise.errors import SlopewiseError
from slopewise.families.base import Contributions, Family
from slopewise.predictors.specification import Specification
from slopewise.runtime.parallel import ordered_map

ROW = "\0row"
_MOST_HELD = 1 << 26  # numbers. Past that, building the parts on each pass takes longer but halves the memory
_NUMBERS_EACH = 10  # that a row holds beside X
_LONGEST_GROUP = 1 << 12  # rows, up to which a group is kept within one part


def observations(rows: Rows) -> Rows:
    """Rows of trials are split in two. In memory, they keep their number under ROW."""
    if isinstance(rows, MemoryRows) and TRIALS in rows.block.columns:
        rows = rows.with_values(ROW, np.arange(rows.size))
    return rows.mapped(_split)


def _split(block: Block) -> Block:
    return split_trials(block) if TRIALS in block.columns else block


def in_fixed_order(rows: MemoryRows, keys: Collection[str]) -> MemoryRows:
    """A stream may come in any order, so what was collected from it is sorted by these columns."""
    hashes = row_hashes((rows.block.columns[key] for key in sorted(keys)), np.ones(rows.size, dtype=np.uint64))
    return in_one_block(rows.block.take(np.argsort(hashes, kind="stable")))


def spelt_out(specification: Specification, block: Block) -> tuple[Array, Array]:
    """The first equation's X, (rows, columns), and its offset, (rows,)."""
    design = specification.designs[0]
    columns = np.empty((block.size, design.width))
    offset = np.empty(block.size) if design.offsets else _constant(0.0, block.size)
    identity = specification.padded(np.eye(specification.size, design.width), offset=0)[0]
    for span in spans(block.size, 1 << 14):
        matrix = Matrix.of(design, block.take(span))
        columns[span] = (matrix.times(identity)[0, :, 0] if matrix.coded else matrix.dense).T
        if design.offsets:
            offset[span] = matrix.times(specification.padded(np.zeros(specification.size))[0])[0, 0]
    return columns, offset


def _constant(value: float, size: int) -> Array:
    """(size,), in the memory of one number."""
    return np.broadcast_to(value, size)


def _taken(values: Array, rows: Array) -> Array:
    """Of (rows,). A `_constant` stays one."""
    return values[: len(rows)] if values.strides == (0,) else values.take(rows)


@dataclass(frozen=True, eq=False)
class Panel(Weighted):
    """Its `weights` are counts times sampling weights. The rest is all (rows,)."""

    offset: Array
    y: Array
    counts: Array | None
    sampling_weights: Array | None
    positions: Array  # in the block that they came from

    @classmethod
    def of(cls, specification: Specification, factors: Factors, block: Block) -> "Panel":
        (columns, offset), weights, own = spelt_out(specification, block), block.fit_weights(), block.columns
        weights = _constant(1.0, block.size) if weights is None else weights
        others = own[OUTCOME], own.get(COUNT), own.get(WEIGHT), np.arange(block.size)
        return cls(factors.dummies(block), columns, weights, offset, *others)

    def take(self, rows: Array) -> "Panel":
        weights, offset, y, positions = (
            _taken(own, rows) for own in (self.weights, self.offset, self.y, self.positions)
        )
        counts, sampling_weights = (None if own is None else own[rows] for own in (self.counts, self.sampling_weights))
        columns = self.columns.take(rows, axis=0)
        return Panel(self.dummies.take(rows), columns, weights, offset, y, counts, sampling_weights, positions)

    def where(self, is_kept: Array) -> "Panel | None":
        """The rows marked in (rows,), or None if there are none."""
        if is_kept.all():
            return self
        return self.take(np.flatnonzero(is_kept)) if is_kept.any() else None

    def eta(self, parameters: Array) -> Array:
        """(parameters,) to (rows,)."""
        found = self.changes(parameters)
        found += self.offset
        return found

    def contributions(self, family: Family, eta: Array, ancillary: Array) -> Contributions:
        """Of all the observations in each row. `eta` is (rows,), and `ancillary` holds one parameter or none."""
        found = family.contributions([eta[None], *ancillary.reshape(-1, 1, 1)], self.y)
        if self.counts is None and self.sampling_weights is None:
            return found
        return Contributions(*(part * self.weights for part in found))


def _runs(factors: Factors, block: Block) -> list[slice | Array]:
    """The rows of each part. Sorted by the largest factor, a part meets few of its groups, and so has short sums."""
    first, rest = factors.spans[0].stop, factors.size - factors.spans[0].stop
    runs = spans(block.size, max(PART_ROWS, 4 * rest))
    if block.size <= PART_ROWS or first * max(rest, 8) <= PART_ROWS:
        return [slice(0, block.size)] if block.size <= PART_ROWS // 2 else [*runs]
    codes = factors.ordered[0].codes(block.columns)
    order = None if is_ascending(codes) else ascending_order(codes)
    starts = np.array([run.start for run in runs])
    ends = np.searchsorted(codes, codes[starts if order is None else order[starts]], sorter=order)
    cuts = itertools.pairwise(np.union1d(np.where(starts - ends <= _LONGEST_GROUP, ends, starts), block.size).tolist())
    return [slice(*cut) if order is None else order[slice(*cut)] for cut in cuts]


def panels_of(rows: Rows, factors: Factors, width: int, build: Callable[[Block], Panel | None]) -> Parts[Panel]:
    """`width` is that of X."""
    if not isinstance(rows, MemoryRows):
        return Parts(rows, build)
    block = rows.block
    runs = _runs(factors, block)
    if block.size * (width + _NUMBERS_EACH) > _MOST_HELD:
        return Parts(in_one_block(block), build, runs=[run if isinstance(run, slice) else np.sort(run) for run in runs])

    def part(run: slice | Array) -> Panel | None:
        if (own := build(block.take(run))) is None:
            return None
        return dataclasses.replace(
            own, positions=own.positions + run.start if isinstance(run, slice) else run[own.positions]
        )

    return Parts(in_one_block(block), build, [own for own in ordered_map(part, runs) if own is not None])


def all_panels(specification: Specification, factors: Factors, rows: Rows) -> Parts[Panel]:
    return panels_of(rows, factors, specification.designs[0].width, functools.partial(Panel.of, specification, factors))


def nothing_left() -> SlopewiseError:
    return SlopewiseError(
        "Every row is predicted perfectly, by its groups or by the predictors within them, so nothing is left to "
        "estimate. Absorb fewer factors, drop terms, or use family='linear'."
    )


def open_sides(family: Family, y: Array) -> Array:
    """(rows,): the way, -1 or 1, in which each row's likelihood rises without end; 0 where it has a peak."""
    sides = np.zeros(len(y))
    for boundary in family.boundaries:
        if boundary.equation == 0:
            sides += boundary.suits.hold(y) * boundary.direction[0]
    return sides


def _is_informative(is_pushed: Array, panel: Panel) -> Array:
    """(effects,) to (rows,): true for those that have weight, and are in no such group."""
    return (panel.weights > 0) & ~is_pushed.take(panel.dummies.places).any(axis=0)


def _informative(is_pushed: Array, panel: Panel) -> Panel | None:
    return panel.where(_is_informative(is_pushed, panel))


def without_perfect_groups(panels: Parts[Panel], family: Family, factors: Factors) -> tuple[Parts[Panel], Array]:
    """With the push, (effects,), of each group whose rows all rise one way.

    Without those rows other groups may be found, whose push is weaker.
    """
    pushes, strength = np.zeros(factors.size), 1.0

    def sums(is_pushed: Array, panel: Panel) -> tuple[Sums, Sums]:
        is_left, dummies = _is_informative(is_pushed, panel) * 1.0, panel.dummies
        return dummies.part_sums(open_sides(family, panel.y) * is_left), dummies.part_sums(is_left)

    while family.boundaries:
        totals, counts = (own.total() for own in panels.reduce(functools.partial(sums, pushes != 0)))
        if not counts.any():
            raise nothing_left()
        if not (is_perfect := (counts > 0) & (np.abs(totals) == counts)).any():
            break
        pushes[is_perfect] = strength * np.sign(totals[is_perfect])
        strength = max(strength / (len(factors.written) + 1), 1e-300)
    return panels.mapped(functools.partial(_informative, pushes != 0)), pushes
