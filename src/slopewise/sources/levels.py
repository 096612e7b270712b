"""One order of levels for a column whose chunks each declare their own."""

import graphlib
import heapq
import itertools
from collections.abc import Iterable

from slopewise.sources.table import Level


def merged_levels(orders: Iterable[tuple[Level, ...]]) -> tuple[Level, ...]:
    """Keeps every chunk's order, and sorts what they leave open. If they disagree, the first to appear comes first."""
    distinct = list(dict.fromkeys(orders))
    if len(distinct) == 1:
        return distinct[0]
    levels = tuple(dict.fromkeys(itertools.chain(*distinct)))
    sorter = graphlib.TopologicalSorter(dict.fromkeys(levels, ()))
    for order in distinct:
        for earlier, later in itertools.pairwise(order):
            sorter.add(later, earlier)
    try:
        sorter.prepare()
    except graphlib.CycleError:
        return levels
    merged: list[Level] = []
    ready: list[tuple[bool, Level]] = []
    while sorter.is_active():
        for level in sorter.get_ready():
            heapq.heappush(ready, (isinstance(level, str), level))  # text and numbers do not compare
        merged.append(heapq.heappop(ready)[1])
        sorter.done(merged[-1])
    return tuple(merged)
