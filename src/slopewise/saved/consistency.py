"""What the schema cannot say: that sizes agree, and that names refer to something."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from slopewise.arrays import Array
from slopewise.errors import SlopewiseError

T = TypeVar("T")


class Inconsistent(SlopewiseError):
    """The message is a clause, to follow the name of the file."""


def require(is_so: object, what: str) -> None:
    if not is_so:
        raise Inconsistent(f"{what} cannot be right")


def array(values: Any, shape: Sequence[int | None], what: str) -> Array:
    """Nested lists of this shape, in which None is any length. An empty list has none along such an axis."""
    try:
        found = np.array(values, dtype=float)
    except ValueError:  # its rows differ in length
        raise Inconsistent(f"the size of {what} cannot be right") from None
    if found.shape == (0,) and not shape[0]:
        return found.reshape([length or 0 for length in shape])
    fits = found.ndim == len(shape) and all(want in (None, own) for want, own in zip(shape, found.shape, strict=True))
    require(fits, f"the size of {what}")
    return found


def mask(positions: Sequence[int], size: int, what: str) -> Array:
    """(size,): true at those positions."""
    require(max(positions, default=-1) < size, what)
    return np.isin(np.arange(size), positions)


def cells_of(combinations: Sequence[Sequence[int]], radices: Sequence[int]) -> Array:
    """(groups,): their ascending numbers. The last code of each radix is for a level that is new, which none has."""
    codes = array(combinations, [None, len(radices)], "the combinations")
    require(len(codes) and math.prod(radices) < 2**62 and (codes + 1 < radices).all(), "the combinations")
    cells = np.ravel_multi_index(tuple(codes.astype(np.int64).T), radices)
    require((cells[1:] > cells[:-1]).all(), "the order of the combinations")
    return cells


def named(items: Mapping[str, T], name: str, what: str = "variable") -> T:
    if name not in items:
        raise Inconsistent(f"it refers to the {what} {name[:80]!r}, which is unknown")
    return items[name]


def unsaveable(cause: str, remedy: str) -> SlopewiseError:
    return SlopewiseError(f"This model cannot be saved, because {cause}. {remedy}.")
