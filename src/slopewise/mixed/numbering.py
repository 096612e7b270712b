"""Groups that are numbered 1, 2, ... within others, such as classes in schools, and so only look crossed."""

import numpy as np
from scipy.special import fdtrc

from slopewise.data.block import OUTCOME, Block
from slopewise.mixed.terms import Groups

_SHARED = 0.01  # a p-value under which groups with one number do have something in common


def _chance_of_nothing_shared(outer: Groups, inner: Groups, block: Block) -> float:
    """0 unless each outer group has the first few of the inner ones, with several rows of each.

    A crossed design may have that layout too. So this is then the p-value of the inner grouping in a two-way analysis
    of the cells' means.
    """
    first, second, counts = outer.codes(block.columns), inner.codes(block.columns), block.counts()
    if inner.count * outer.count > 20 * block.size:
        return 0.0
    cells, shape = first * (inner.count + 1) + second, (outer.count + 1, inner.count + 1)
    sizes, sums = (
        np.bincount(cells, own, shape[0] * shape[1]).reshape(shape)[:-1, :-1]
        for own in (counts, counts * block.columns[OUTCOME])
    )
    occurs = sizes > 0
    starts_afresh = (occurs[:, 1:] <= occurs[:, :-1]).all(axis=1)
    if starts_afresh.mean() < 0.9 or np.median(sizes[occurs]) < 2 or occurs.sum() <= max(outer.count, inner.count):
        return 0.0
    means = np.where(occurs, sums / np.maximum(sizes, 1), 0)
    means -= occurs * (means.sum(axis=1) / occurs.sum(axis=1))[:, None]
    shared = np.sum(means.sum(axis=0) ** 2 / occurs.sum(axis=0))
    dof = inner.count - 1, occurs.sum() - outer.count - inner.count + 1
    return float(np.nan_to_num(fdtrc(*dof, shared / dof[0] / ((np.sum(means**2) - shared) / dof[1]))))


def numbered_within(first: Groups, second: Groups, block: Block) -> tuple[Groups, Groups] | None:
    """The outer grouping and the inner one, if either seems to be numbered within the other."""
    pairs = [(first, second), (second, first)]
    pairs = [(outer, inner) for outer, inner in pairs if len(inner.variables) == 1]
    return next((pair for pair in pairs if _chance_of_nothing_shared(*pair, block) > _SHARED), None)
