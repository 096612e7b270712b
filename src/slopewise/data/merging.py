"""Merging identical rows. Tables of factors and whole numbers often shrink tenfold, and no sum changes."""

import numpy as np

from slopewise.data.block import COUNT, Block

_LEAST_ROWS = 2_000
_PROBE_ROWS = 256


def merge_identical(block: Block) -> Block:
    """The distinct rows with their counts, if every column holds whole numbers and that halves the block."""
    columns = block.columns
    if block.size < _LEAST_ROWS or any((own % 1).any() for own in block.take(slice(_PROBE_ROWS)).columns.values()):
        return block
    lows, spans, cells = dict[str, int](), dict[str, int](), 1
    for name, values in columns.items():
        lows[name] = int(values.min())
        spans[name] = int(values.max()) - lows[name] + 1
        cells *= spans[name]
        if cells * (1 + max(map(abs, lows.values()))) >= 2**53:  # the keys are built in floating point
            return block
    keys, origin = np.zeros(block.size), 0
    for name, values in columns.items():
        if values.dtype.kind == "f" and (np.floor(values) != values).any():
            return block
        keys *= spans[name]
        keys += values
        origin = origin * spans[name] + lows[name]
    keys, counts = np.unique((keys - origin).astype(np.int32 if cells < 2**31 else np.int64), return_counts=True)
    if 2 * len(keys) > block.size:
        return block
    merged = {}
    for name in reversed(list(columns)):
        rest = keys // spans[name]
        merged[name], keys = (keys - rest * spans[name] + np.int64(lows[name])).astype(columns[name].dtype), rest
    merged[COUNT] = merged.get(COUNT, 1.0) * counts
    return Block(merged, len(counts))
