"""The user's function from a table to predictions, called so that whatever goes wrong is said in its terms."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.arrays import Array
from slopewise.errors import SlopewiseError, counted

MOST_ROWS = 1 << 15  # in one call, since a network or a kernel holds hundreds of numbers for each
_MOST_CELLS = 1 << 22
_SLACK = 1e-4  # in a sum of probabilities, which may be in single precision
_one_at_a_time = threading.RLock()


class FailedRefit(SlopewiseError):
    """Of one resample, as when it lacks a rare level. The bootstrap goes on without it."""


def rows_per_call(columns: int) -> int:
    return max(1, min(MOST_ROWS, _MOST_CELLS // columns))


def cause(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:300]}"


def are_alike(first: Array, second: Array) -> bool:
    """Two sets of (columns, rows) predictions, but for sums taken in another order, perhaps in single precision."""
    slack = 1e-4 * first.std() + 1e-6 * np.abs(first).max()
    return first.shape == second.shape and bool((np.abs(first - second) <= slack).all())


@dataclass(frozen=True, eq=False)
class Function:
    predict: Callable[[Any], Any]
    name: str = "predict"  # in messages
    width: int | None = None  # the numbers that it gives for each row, once that is known
    remedy: str = "It must take any rows of the data, with fractions in whole numbers that a question moves"
    failure: type[SlopewiseError] = SlopewiseError  # what an exception of its own becomes

    def raw(self, table: Any) -> Any:
        try:
            with _one_at_a_time:
                return self.predict(table)
        except Exception as error:
            text = f"{self.name} failed on a {type(table).__name__} ({cause(error)}). {self.remedy}."
            raise self.failure(text) from error

    def numbers(self, returned: Any, rows: int) -> Array:
        """(columns, rows), perhaps with NaN."""
        try:
            if np.iscomplexobj(returned) or returned is None:
                raise TypeError
            values = np.array(returned, dtype=float, order="F")
        except (TypeError, ValueError):
            raise SlopewiseError(
                f"{self.name} returned a {type(returned).__name__} that is not numbers. Return one number, or a "
                "probability for each class, per row; for a classifier, use predict_proba."
            ) from None
        if values.ndim not in (1, 2) or len(values) != rows or not values.size:
            raise SlopewiseError(
                f"{self.name} returned an array of shape {values.shape} for {counted(rows, 'row')}. Return one "
                "number, or a probability for each class, per row, in the order of the rows, and drop none."
            )
        values = np.ascontiguousarray(values.reshape(rows, -1).T)
        if self.width not in (None, len(values)):
            raise SlopewiseError(
                f"{self.name} returned {counted(len(values), 'column')}, but {self.width} for the data. "
                "Return a probability for every class, even one that the rows do not have."
            )
        if len(values) > 1:
            self._require_probabilities(values)
        return values

    def _require_probabilities(self, values: Array) -> None:
        with np.errstate(invalid="ignore"):
            is_wrong = (np.abs(values.sum(axis=0) - 1) > _SLACK) | (values < -_SLACK).any(axis=0)
        if is_wrong.any():
            row = ", ".join(f"{value:.4g}" for value in values[:6, is_wrong.argmax()])
            raise SlopewiseError(
                f"{self.name} returned {len(values)} columns that are not probabilities which sum to 1, such as "
                f"{row}. Return a probability for each class, or make a model of each column."
            )

    def __call__(self, table: Any, rows: int) -> Array:
        return self.numbers(self.raw(table), rows)
