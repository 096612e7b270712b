"""What goes into a sandwich, and what comes out for each division of the rows."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import Block, consecutive
from slopewise.data.groups import Grouped
from slopewise.data.rows import Rows
from slopewise.sampling.influence import Averaging, Scores
from slopewise.sampling.leverage import Leverage, Spectra

EXACT_UNITS = 1_000  # up to this many clusters or rows, the leverage of each is worked out in full
LITTLE_LEVERAGE = 0.004  # past that, those below this are pooled; each moves a limit by under 0.25% of the width


def whole_block(block: Block) -> Block:
    return block


def whitened_scores(scores: Array, design: Array) -> Array:
    """(all predictors, rows) and (all predictors, coordinates, rows) to (coordinates, rows)."""
    return scores[0] * design[0] if len(design) == 1 else np.einsum("an,acn->cn", scores, design)


@dataclass(frozen=True, eq=False)
class Member:
    """One of the fits that share a sandwich."""

    scores: Scores
    own_block: Callable[[Block], Block] = whole_block  # its columns, where a block has those of several fits

    @property
    def width(self) -> int:
        """Its number of coordinates."""
        return self.scores.whitening.shape[1]

    def spelt_out_rows(self) -> int:
        """Rows in a block whose design is spelt out."""
        return min(self.scores.block_rows, max(256, (1 << 19) // len(self.scores.whitening)))

    def influences(self, block: Block) -> Array:
        """(coordinates, rows): the whitened score of one observation in each row."""
        own = self.own_block(block)
        return whitened_scores(self.scores.of_predictors(own), self.scores.design(own, whitened=True))

    def uncorrected(self, lone: Sequence[Spectra] = ()) -> Leverage:
        """For a sandwich without Bell and McCaffrey's correction, which needs only the units that are `lone`."""
        return Leverage(lone, np.eye(self.width))


@dataclass(frozen=True, eq=False)
class Ingredients:
    members: Sequence[Member]
    is_corrected: bool  # by Bell and McCaffrey's method
    averaging: Averaging | None = None

    @property
    def spans(self) -> list[slice]:
        """Each member's coordinates."""
        return consecutive(member.width for member in self.members)

    @property
    def width(self) -> int:
        """The number of coordinates, with those of any averages."""
        return self.spans[-1].stop + (0 if self.averaging is None else len(self.averaging.group_of_estimates))

    def spelt_out_rows(self) -> int:
        """In a block whose influences are spelt out."""
        return min(self.block_rows, *(member.spelt_out_rows() for member in self.members))

    @property
    def block_rows(self) -> int:
        sizes = [member.scores.block_rows for member in self.members]
        return min(sizes if self.averaging is None else [*sizes, self.averaging.block_rows])

    def summed_rows(self, units: int) -> int:
        """In a block that is summed by unit."""
        sizes = [member.scores.block_rows for member in self.members]
        return min(sizes if self.averaging is None else [*sizes, self.averaging.summed_rows(units)])


class Meat(NamedTuple):
    """The sum of the outer products of the units' influences: each member's whitened scores, then any averages'."""

    matrix: Array  # (coordinates, coordinates)
    leverages: Sequence[Leverage]  # by member. Without the correction, only of the units that settle something alone
    units: int  # that inform the fit
    share_moments: Array | None = None  # (2, groups): the sums over units of their shares squared, and to the fourth
    totals: Grouped | None = None  # the influences themselves, of clusters


def residual_sums(scores: Scores, block: Block) -> Array:
    """(2, rows): sums whose ratio is about what each eigenvalue of a meat should be."""
    squares = scores.of_predictors(block)[0] ** 2
    return np.array([squares, np.abs(scores.curvatures(block)[0, 0, 0])]) * block.counts()


def is_singular(meat: Array, residuals: Array) -> bool:
    """If it is not, no direction can rest on one unit, since the scores along such a direction are all zero."""
    return bool(np.linalg.eigvalsh(meat).min(initial=np.inf) <= 1e-9 * residuals[0] / residuals[1])


def _working_block(member: Member, block: Block) -> Array:
    own = member.own_block(block)
    return member.scores.sum_curvatures(own, member.scores.curvatures(own)[-1] * block.counts())


def working_variance(member: Member, rows: Rows, *, is_weighted: bool) -> Array:
    """O: (coordinates, coordinates), the variance of the whitened scores' sum under the model."""
    whitening = member.scores.whitening
    if not is_weighted:
        return np.eye(whitening.shape[1])
    total = rows.reduce(functools.partial(_working_block, member), block_rows=member.scores.block_rows)
    return whitening.T @ total @ whitening


def undo_centring(shares: Array) -> Array:
    """An average shrinks a unit's deviation from it, just as a fit does. `shares` is any shape."""
    return np.where(shares < 1 - 1e-9, 1 / np.sqrt(np.maximum(1 - shares, 1e-9)), 0)
