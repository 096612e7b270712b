"""What the numbers of a result stand for: all that titles, sentences and axis labels need.

Code chooses its words by the kinds and flags here. The fields that hold phrases are only ever printed.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class Change:
    """How one variable is changed. `low` and `high` are values or levels as text."""

    variable: str
    kind: Literal["slope", "step", "percent", "values", "levels"]
    low: str = ""
    high: str = ""  # of a step or a percent: its size as text, without the sign
    size: float = 0.0  # of a step or a percent


@dataclass(frozen=True)
class Meaning:
    verb: str
    heading: str = ""  # the title of a table that answers no verb, such as one of residuals

    # What is predicted.
    quantity: str = "value"  # such as "probability of sex = male"; with several outcomes, the level is added to it
    outcome: str = "outcome"
    event: str = "outcome"  # such as "sex = male", or else the outcome
    outcome_kind: str = "number"  # as the family has it
    base_level: str = ""  # of a multinomial outcome
    is_probability: bool = False
    is_expectation: bool = False
    is_plural: bool = False
    is_cumulative: bool = False  # the column `outcome` holds cuts, such as "above low", and not levels

    # What is done with it.
    comparison: str = "difference"
    changes: Mapping[tuple[str, str], tuple[Change, ...]] = field(default_factory=dict)  # by term and contrast
    first_differences: tuple[tuple[float, float], ...] = ()  # for each row of second differences: from and to
    ancillary_rows: frozenset[int] = frozenset()  # of coefficients: cut points and the like, never exponentiated
    probability: float = 0.5  # that a midpoint reaches
    denominator_dof: float | None = None  # of a joint test, which without them is chi-squared
    is_transformed: bool = False
    errors: str = ""
    conf_level: float = 0.95  # of limits in a table that has no `Numbers`

    # For which rows.
    averaged_over: str = ""  # such as "333 rows"
    profile: str = ""  # where nothing is averaged, such as "at the means"
    where: str = ""  # the condition that the rows meet, which the two phrases above already state
    held: str = ""  # how the other predictors are held, such as "as observed"
    is_same_for_all_rows: bool = False  # so that none of those three is worth saying
    at: tuple[str, ...] = ()
    by: tuple[str, ...] = ()
    per_row: bool = False

    # Of the data.
    titles: Mapping[str, str] = field(default_factory=dict)  # of variables, where they have labels
    in_days: frozenset[str] = frozenset()  # the variables that are dates, times or durations
    inputs: tuple[Path, ...] = ()  # data files, which no output may overwrite

    @property
    def noun(self) -> str:
        """The quantity where no verb follows, so that an aside such as ", given more than zero," needs no closing."""
        return self.quantity.rstrip(",")

    @property
    def population(self) -> str:
        return f"averaged over {self.averaged_over}" if self.averaged_over else self.profile
