"""Pairs of levels, or of rows, to compare."""

import numpy as np

from slopewise import limits
from slopewise.arrays import Array

SCHEMES = ("reference", "sequential", "pairwise")


def pairs(scheme: str, count: int) -> Array:
    """Rows of (earlier, later) positions. Pairwise runs 2-1, 3-1, 3-2, 4-1, ..."""
    later = np.arange(1, count)
    if scheme == "pairwise":
        limits.GRID_CELLS.check(count * (count - 1) // 2, "Comparing all pairs", "Use 'reference' or 'sequential'.")
        later, earlier = np.tril_indices(count, -1)
    else:
        earlier = later - 1 if scheme == "sequential" else np.zeros_like(later)
    return np.column_stack([earlier, later])
