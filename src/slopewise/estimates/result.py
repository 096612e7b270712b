"""The record of an answer: its table, its joint uncertainty, and what it means."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import polars as pl

from slopewise import limits
from slopewise.arrays import Array
from slopewise.errors import SlopewiseError, require_choice
from slopewise.estimates.meaning import Meaning
from slopewise.estimates.numbers import STATISTICS, Numbers
from slopewise.notes import Topic, is_about
from slopewise.runtime.forks import fork_guarded

DATED = {"estimate": "estimate_date", "conf_low": "conf_low_date", "conf_high": "conf_high_date"}
RESERVED = frozenset(
    [
        *STATISTICS,
        "df",
        "missing_information",
        "rowid",
        "model",
        "equation",
        "outcome",
        "term",
        "contrast",
        "predicted_lo",
        "predicted_hi",
        "p_value_equiv",
    ]
) | {"predicted", "naive", "approximate"}


def column_name(name: str, others: Iterable[str] = (), reserved: frozenset[str] = RESERVED) -> str:
    """What a data column is called in a result: with a trailing underscore if the name is taken."""
    if name not in reserved and not (name.startswith("^") and name.endswith("$")):  # polars reads that as a pattern
        return name
    taken = {name, *others, *reserved}
    while name in taken:
        name += "_"
    return name


def number_series(name: str, values: Array) -> pl.Series:
    return pl.Series(name, values, nan_to_null=bool(np.isnan(values).any()))


class RealChange(NamedTuple):
    """What a number's change between two values does, in the rows that its slopes have."""

    result: "Result"
    ends: str  # such as "its quartiles"


class RealChangesByName(Protocol):
    def get(self, name: str, /) -> RealChange | None: ...


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """A table of estimates with their uncertainty.

    Attributes:
        notes: What a reader should know about these numbers.
    """

    _table: pl.DataFrame
    keys: tuple[str, ...]  # the columns that label the rows
    numbers: Numbers | None
    meaning: Meaning
    notes: tuple[str, ...] = ()
    real_changes: RealChangesByName | None = field(default=None, kw_only=True)  # for the sentences about slopes

    @classmethod
    def of(
        cls,
        keys: Sequence[pl.Series],
        numbers: Numbers,
        meaning: Meaning,
        notes: Iterable[str] = (),
        after: Sequence[pl.Series] = (),
    ) -> Self:
        statistics = [number_series(name, values) for name, values in numbers.columns().items()]
        table = pl.DataFrame([*keys, *statistics, *after])
        if numbers.is_drawn:
            notes = (note for note in notes if not is_about(note, Topic.NO_ERRORS))
        return cls(table, tuple(key.name for key in keys), numbers, meaning, tuple(dict.fromkeys(notes)))

    @classmethod
    def of_record(cls, record: "Result") -> Self:
        return cls(record._table, record.keys, record.numbers, record.meaning, record.notes)

    def __len__(self) -> int:
        return self._table.height

    def __getitem__(self, column: str) -> pl.Series:
        return self._table.get_column(require_choice("result column", column, self.columns))

    def __contains__(self, column: object) -> bool:
        return column in self.columns

    @property
    def columns(self) -> list[str]:
        """The names of the table's columns."""
        return self._table.columns

    @property
    def vcov(self) -> Array | None:
        """The covariance matrix of the estimates, in row order; None if they have no standard errors."""
        if self.numbers is None or self.numbers.spread is None or self.numbers.transform is not None:
            return None
        limits.JOINT_ESTIMATES.check(len(self), "The covariance matrix", "Ask for fewer rows, or for averages.")
        unknown = np.isnan(self.numbers.std_error)
        with np.errstate(all="ignore"):
            return np.where(unknown | unknown[:, None], np.nan, self.numbers.covariance())

    @property
    def no_effect(self) -> float | Array:
        """0, or 1 for a ratio. Hypotheses may mix the two, and then it is (estimates,)."""
        assert self.numbers is not None
        return self.numbers.null if isinstance(self.numbers.null, np.ndarray) else self.numbers.scale.null

    def to_polars(self) -> pl.DataFrame:
        """The table as a polars DataFrame."""
        return self._table.clone()

    @fork_guarded
    def to_pandas(self) -> Any:
        """The table as a pandas DataFrame, with NaN for null."""
        import pandas as pd

        return pd.DataFrame({column.name: column.to_numpy() for column in self._table})

    @fork_guarded
    def summary(self) -> pl.DataFrame:
        """For each term and contrast, the rows that are significantly positive, significantly negative and neither."""
        if self.numbers is None or self.numbers.transform is not None:
            raise SlopewiseError(
                "A joint test or a transformed result has no signs to count. Drop transform= or joint=."
            )
        # The limits become distances from no effect, which may differ by row.
        table = self._table.with_columns(self[end] - self.no_effect for end in ("conf_low", "conf_high"))
        estimate, is_above, is_below = pl.col("estimate"), pl.col("conf_low") > 0, pl.col("conf_high") < 0
        passes_infinity = (is_above & is_below).sum()  # as the interval of a number needed may
        positive, negative = is_above.sum() - passes_infinity, is_below.sum() - passes_infinity
        counts = {
            "rows": pl.len(),
            "positive": positive,
            "negative": negative,
            "neither": pl.len() - positive - negative,
        }
        counts |= {"mean": estimate.mean(), "min": estimate.min(), "max": estimate.max()}
        keys = [key for key in self.keys if key != "rowid" and key not in self.meaning.by]
        if not keys:
            return table.select(**counts)
        labels = [pl.nth(self.columns.index(key)).alias(column_name(key, keys, frozenset(counts))) for key in keys]
        return table.group_by(labels, maintain_order=True).agg(**counts)


def rows_by(result: Result, keys: Sequence[str]) -> dict[tuple[Any, ...], list[int]]:
    """The positions of the rows that have each combination of those labels, in order."""
    found: dict[tuple[Any, ...], list[int]] = {}
    for row, labels in enumerate(zip(*(result[key] for key in keys), strict=True) if keys else [()] * len(result)):
        found.setdefault(labels, []).append(row)
    return found


def floats(result: Result, *columns: str) -> list[Array]:
    """Each is (estimates,), with NaN for null."""
    return [result[name].to_numpy().astype(float) for name in columns]
