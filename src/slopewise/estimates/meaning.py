"""What the numbers of a result stand for: all that titles, sentences and axis labels need."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class Change:
    """How one variable is changed. `low` and `high` are values or levels as text; a step has its size in `high`."""

    variable: str
    kind: Literal["slope", "step", "percent", "values", "levels"]
    low: str = ""
    high: str = ""


@dataclass(frozen=True)
class Meaning:
    verb: str
    quantity: str = "value"  # such as "probability of sex = male"; with several outcomes, the level is added to it
    outcome: str = "outcome"
    is_probability: bool = False
    population: str = ""  # such as "averaged over 333 rows"
    comparison: str = "difference"
    errors: str = ""
    at: tuple[str, ...] = ()
    by: tuple[str, ...] = ()
    per_row: bool = False
    is_transformed: bool = False
    held: str = ""  # what is held fixed
    titles: Mapping[str, str] = field(default_factory=dict)  # of variables, where they have labels
    in_days: frozenset[str] = frozenset()  # the variables that are dates, times or durations
    changes: Mapping[tuple[str, str], tuple[Change, ...]] = field(default_factory=dict)  # by term and contrast
    first_differences: tuple[tuple[float, float], ...] = ()  # for each row of second differences: from and to
    inputs: tuple[Path, ...] = ()  # data files, which no output may overwrite
