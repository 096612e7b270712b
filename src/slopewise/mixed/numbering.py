"""Groups that are numbered 1, 2, ... within others, such as classes in schools, and so only look crossed.

A crossed design can have the same layout. So the outcomes decide, by a two-way analysis of the cells' means: groups
that are truly crossed have something in common across the other grouping, and groups that merely share a number do not.
"""

import numpy as np
from scipy.special import fdtrc

from slopewise.arrays import Array
from slopewise.data.block import OUTCOME, Block
from slopewise.mixed.terms import Groups

# P-values for a common effect: past the first there is no sign of one, and past the second no clear one.
_NO_SIGN, _UNCLEAR = 0.25, 0.01
_CELLS_DIFFER = 0.05
_FEW = 5  # outer groups, with fewer of which a common effect seldom shows


def _is_numbered_within(outer: Groups, inner: Groups, block: Block) -> bool:
    if len(inner.variables) > 1 or inner.count * outer.count > 20 * block.size:
        return False
    if outer.count < min(inner.count, _FEW):
        return False
    y, shape = block.columns[OUTCOME], (outer.count + 1, inner.count + 1)
    cells = outer.codes(block.columns) * shape[1] + inner.codes(block.columns)

    def by_cell(values: Array) -> Array:
        return np.bincount(cells, values, shape[0] * shape[1]).reshape(shape)[:-1, :-1]

    sizes = by_cell(block.counts())
    occurs = sizes > 0
    starts_afresh = (occurs[:, 1:] <= occurs[:, :-1]).all(axis=1)
    dof = occurs.sum() - outer.count - inner.count + 1
    if starts_afresh.mean() < 0.9 or np.median(sizes[occurs]) < 2 or dof < 1:
        return False
    sums, squares = (by_cell(block.counts() * own) for own in (y, y * y))
    means, spare = sums / np.maximum(sizes, 1), sizes.sum() - occurs.sum()
    noise = np.sum(squares - sums * means) / spare * np.mean(1 / sizes[occurs])  # the variance of a cell's mean
    means -= occurs * (means.sum(axis=1) / occurs.sum(axis=1))[:, None]
    common = np.sum(means.sum(axis=0) ** 2 / occurs.sum(axis=0))
    of_cells = (np.sum(means**2) - common) / dof
    p_common = fdtrc(inner.count - 1, dof, common / (inner.count - 1) / of_cells)
    has_other_sign = occurs.mean() < 0.9 or fdtrc(dof, spare, of_cells / noise) < _CELLS_DIFFER
    return bool(p_common > (_UNCLEAR if has_other_sign else _NO_SIGN))


def numbered_within(first: Groups, second: Groups, block: Block) -> tuple[Groups, Groups] | None:
    """The outer grouping and the inner one, if either seems to be numbered within the other."""
    pairs = sorted([(first, second), (second, first)], key=lambda pair: pair[1].count)
    return next((pair for pair in pairs if _is_numbered_within(*pair, block)), None)
