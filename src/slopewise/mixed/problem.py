"""A mixed model as arrays: eta = offset + x'b + z'u, where each group's u is normal with mean 0."""

from dataclasses import dataclass

from slopewise.arrays import Array
from slopewise.families.base import Family


@dataclass(frozen=True, eq=False)
class RandomTerm:
    """Effects that are correlated within a group. `(x || g)` is two terms with one name."""

    name: str  # of the grouping, such as "school"
    groups: Array  # (rows,): codes below `count`, each of which occurs
    count: int
    columns: Array  # (columns, rows): z


@dataclass(frozen=True, eq=False)
class MixedProblem:
    family: Family
    y: Array  # (rows,)
    columns: Array  # (rows, coefficients): x, of full rank and with no separation
    offset: Array | None  # (rows,)
    weights: Array | None  # (rows,): how many times a row occurs in its group, or its trials
    terms: tuple[RandomTerm, ...]
