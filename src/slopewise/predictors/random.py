"""What every layer may know of random effects: what `random=` takes, and the rows that they add to a table."""

from dataclasses import dataclass
from typing import Literal, get_args

from slopewise.arrays import Array
from slopewise.data.codebook import Codebook
from slopewise.predictors.base import Target

Random = Literal["average", "zero", "fitted"]
RANDOM: tuple[Random, ...] = get_args(Random)

# What the shortcuts that work on the link scale need in its place, once the curve has been averaged.
LINK_OF_AVERAGE = Target("link_of_average")  # for a midpoint
STEEPEST_LINE = Target("steepest_line")  # whose slope is the averaged curve's steepest
LOG_OF_AVERAGE = Target("log_of_average")  # for a percent change


@dataclass(frozen=True, eq=False)
class VarianceComponent:
    """A standard deviation of random effects, or the correlation of two."""

    kind: Literal["sd", "cor"]
    columns: tuple[str, ...]
    groups: str | None  # None for the residual
    value: float
    gradient: Array  # (parameters,). NaN on a boundary, where it has no error

    def title(self, codebook: Codebook) -> str:
        groups = "" if self.groups is None else "|" + ":".join(map(codebook.title, self.groups.split(":")))
        return f"{self.kind}({','.join(map(codebook.term, self.columns))}{groups})"

    @property
    def term(self) -> str:
        groups = "" if self.groups is None else f"|{self.groups}"
        return f"{self.kind}({','.join(self.columns)}{groups})"
