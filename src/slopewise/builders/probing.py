"""Trying a black box on rows: whether its predictions are sound, and which columns it heeds."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import Block
from slopewise.data.inputs import Inputs
from slopewise.data.sample import Sample
from slopewise.data.variables import Variable
from slopewise.errors import SlopewiseError
from slopewise.predictors.function import Function, are_alike, rows_per_call
from slopewise.runtime.chance import apart_from_data

_TRIED_ROWS = 200


def in_calls(function: Function, size: int, columns: int, table_of: Callable[[Array], Any]) -> Array:
    """(columns, rows), for a table that is given by the positions of its rows."""
    parts: list[Array] = []
    for start in range(0, size, most := rows_per_call(columns)):
        places = np.arange(start, min(start + most, size))
        parts.append(function(table_of(places), len(places)))
        function = dataclasses.replace(function, width=len(parts[0]))
    return np.concatenate(parts, axis=1)


def witnesses(sample: Sample, block: Block) -> Array:
    """The (rows,) places of some rows, in another order than their own, and with every level among them."""
    chosen = [apart_from_data().choice(block.size, min(_TRIED_ROWS, (block.size + 1) // 2), replace=False)]
    for name, variable in sample.variables.items():
        if variable.kind == "factor":
            chosen.append(np.unique(block.columns[name], return_index=True)[1])
    return np.unique(np.concatenate(chosen))[::-1]


def prove(function: Function, inputs: Inputs, block: Block, expected: Array) -> None:
    """On some rows, as they will be handed, the function must give the (columns, rows) that it gave among all."""
    first, second = (_called(function, inputs, block.columns, block.size) for _ in range(2))
    if not are_alike(first, second) and np.isfinite(first).all():
        raise SlopewiseError(
            f"{function.name} gives different predictions for the same rows, so its effects would be noise. "
            "Remove the randomness, as by turning dropout off, or return the expected value."
        )
    if not are_alike(expected, first):
        raise SlopewiseError(
            f"{function.name} gives a row another prediction among other rows, as it does if it centres, ranks, sorts "
            "or encodes the table that it is handed. Make each prediction depend on its own row alone."
        )


def _called(function: Function, inputs: Inputs, columns: Mapping[str, Array], size: int) -> Array:
    names = inputs.likes
    return in_calls(function, size, len(names), lambda at: inputs.table({name: columns[name][at] for name in names}))


def _other_values(variable: Variable | None, values: Array, rng: np.random.Generator) -> Iterator[Array]:
    """Three (rows,), which between them take each row to another value of the column."""
    yield values[rng.permutation(len(values))]
    if variable is None:
        yield from (np.roll(values, shift) for shift in (1, -1))
    elif variable.moments is None:
        yield from ((values.astype(np.intp) + shift) % len(variable.levels) for shift in (1, -1))
    else:
        yield from (np.full(len(values), end) for end in (variable.moments.low, variable.moments.high))


def _heeds(function: Function, inputs: Inputs, block: Block, own: Array, names: Sequence[str]) -> bool:
    """Whether changing these columns, all at once, changes any of the block's (columns, rows) predictions `own`."""
    rng = apart_from_data()
    others = [_other_values(inputs.variables.get(name), block.columns[name], rng) for name in names]
    scopes = ({**block.columns, **dict(zip(names, each, strict=True))} for each in zip(*others, strict=True))
    try:
        return any(not np.array_equal(own, _called(function, inputs, scope, block.size)) for scope in scopes)
    except SlopewiseError:
        return True


def _idle(heeds: Callable[[Sequence[str]], bool], names: Sequence[str]) -> list[str]:
    """Those that change nothing. They are tried in groups, since a wide table may have hundreds."""
    if not names or not heeds(names):
        return list(names)
    size = math.ceil(len(names) / 8)
    groups = (names[start : start + size] for start in range(0, len(names), size)) if len(names) > 1 else ()
    return [name for group in groups for name in _idle(heeds, group)]


def unheeded(function: Function, inputs: Inputs, names: Sequence[str], blocks: Sequence[Block]) -> Sequence[str]:
    """Of these columns. The first block is small, and shows most of those that matter."""
    for block in blocks:
        if names:
            own = _called(function, inputs, block.columns, block.size)
            names = _idle(functools.partial(_heeds, function, inputs, block, own), names)
    return names
