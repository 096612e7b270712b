"""What the numbers of a result stand for: all that titles, sentences and axis labels need.

Code chooses its words by the kinds and flags here. The fields that hold phrases are only ever printed.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from slopewise.data.codebook import Codebook
from slopewise.data.variables import Variable
from slopewise.sources.table import level_text

_CLUSTERS = re.compile(r"\S+(?= \(\d)")  # a column, before the number of its clusters


@dataclass(frozen=True)
class Change:
    """How one variable is changed. `low` and `high` are values or levels as text."""

    variable: str
    kind: Literal["slope", "step", "percent", "values", "levels"]
    low: str = ""
    high: str = ""  # of a step or a percent: its size as text, without the sign
    size: float = 0.0  # of a step or a percent

    @property
    def contrast(self) -> str:
        """As the column `contrast` has it."""
        if self.kind in ("step", "percent"):
            return f"{'+' if self.size > 0 else '-'}{self.high}{'%' if self.kind == 'percent' else ''}"
        return "dY/dX" if self.kind == "slope" else f"{self.high} - {self.low}"


@dataclass(frozen=True)
class Regressor:
    """The column behind a coefficient: a product of parts, each a variable or an expression."""

    parts: tuple[str, ...]
    levels: tuple[str | None, ...]  # of each part that is a factor, or the column of a basis
    variables: frozenset[str]
    reference: str | None = None  # of a lone factor

    def title(self, codebook: Codebook, joiner: str = " × ") -> str:
        whole = codebook.titles.get("".join(":".join(self.parts).split()))
        return whole or joiner.join(map(codebook.term, self.parts)) or codebook.title("Intercept")

    def level(self, codebook: Codebook, joiner: str = " × ") -> str:
        pairs = zip(self.parts, self.levels, strict=True)
        return joiner.join(codebook.level(part, level) for part, level in pairs if level is not None)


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

    random: str = ""  # as `random=` has it, or "within" for a ratio that holds within a group
    groupings: tuple[str, ...] = ()  # those with random effects

    # What is done with it.
    comparison: str = "difference"
    changes: Mapping[tuple[str, str], tuple[Change, ...]] = field(default_factory=dict)  # by term and contrast
    first_differences: tuple[tuple[float, float], ...] = ()  # for each row of second differences: from and to
    ancillary_rows: frozenset[int] = frozenset()  # of coefficients: cut points and the like, never exponentiated
    components: int = 0  # how many of those, at the end, are of random effects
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
    levels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # their labels, by variable and level
    outcome_levels: Mapping[str, str] = field(default_factory=dict)  # labels, also of the cuts between them
    regressors: Mapping[str, Regressor] = field(default_factory=dict)  # of coefficients, by term
    variables: Mapping[str, Variable] = field(default_factory=dict)  # for the order of levels, and numbers' spreads
    nobs: int | None = None  # of the model
    nobs_by_model: Mapping[str, int | None] = field(default_factory=dict)  # where models are compared
    inputs: tuple[Path, ...] = ()  # data files, which no output may overwrite

    @property
    def noun(self) -> str:
        """The quantity where no verb follows, so that an aside such as ", given more than zero," needs no closing."""
        return self.quantity.rstrip(",")

    @property
    def population(self) -> str:
        return f"averaged over {self.averaged_over}" if self.averaged_over else self.profile

    @property
    def codebook(self) -> Codebook:
        return Codebook(self.titles, self.levels)

    def is_indicator(self, name: str) -> bool:
        """Whether it is a variable that holds 0 and 1."""
        return name in self.variables and self.variables[name].kind == "binary"

    def is_in_days(self, name: str) -> bool:
        """Whether it is a date, a time or a duration."""
        return name in self.variables and self.variables[name].clock is not None

    @property
    def labelled_errors(self) -> str:
        return _CLUSTERS.sub(lambda match: self.codebook.title(match[0]), self.errors)

    def title(self, name: str) -> str:
        return self.titles.get(name, name)

    def level_labels(self, column: str) -> Mapping[str, str]:
        """Of the values in a result's column. A variable whose name is taken there has a trailing underscore."""
        if column == "outcome":
            return self.outcome_levels
        if column in ("term", "contrast", "model", "equation") or not self.levels:
            return {}
        is_renamed = column not in self.levels and column in (*self.at, *self.by)
        return self.levels.get(column.removesuffix("_") if is_renamed else column, {})

    def _term(self, term: str, changes: tuple[Change, ...]) -> str:
        codebook, regressor = self.codebook, self.regressors.get(term)
        if len(changes) > 1 and any(change.variable in self.titles for change in changes):
            joiner = " × " if self.verb == "interactions" else ", "
            return joiner.join(codebook.title(change.variable) for change in changes)
        if regressor is None:
            return self.titles.get(term) or self.outcome_levels.get(term, term)
        title, level = regressor.title(codebook), regressor.level(codebook)
        if (title, level) == (regressor.title(Codebook()), regressor.level(Codebook())):
            return term
        return f"{title}: {level}" if level else title

    def _contrast(self, contrast: str, changes: tuple[Change, ...]) -> str:
        done, rest = "", contrast
        for change in changes:
            before, pair, after = rest.partition(f"{change.high} - {change.low}")
            if pair and change.kind in ("levels", "values"):
                high, low = (self.codebook.level(change.variable, level) for level in (change.high, change.low))
                done, rest = f"{done}{before}{high} - {low}", after
        return done + rest

    def labelled(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """Some columns of a result's row, with labels in place of raw names and levels."""
        shown = dict(row)
        for column, value in row.items():
            if value is not None and (labels := self.level_labels(column)):
                shown[column] = labels.get(level_text(value), value)
        if "term_" in row and self.verb == "hypotheses":  # the term that the hypotheses are within
            shown["term_"] = self._term(row["term_"], ())
        term, contrast = row.get("term"), row.get("contrast")
        # A legend may name a term without its contrast, or the reverse.
        matching = (own for key, own in self.changes.items() if term in (key[0], None) and contrast in (key[1], None))
        changes = self.changes.get((term or "", contrast or "")) or next(matching, ())
        if term is not None:
            shown["term"] = self._term(term, changes)
        if contrast is not None:
            shown["contrast"] = self._contrast(contrast, changes)
        return shown
