"""A result that is a plain table, and no set of estimates with a joint uncertainty."""

import dataclasses
from collections.abc import Iterable
from typing import Any, Self

import polars as pl

from slopewise.errors import SlopewiseError
from slopewise.predictors.base import LINK, RESPONSE, Target
from slopewise.present.numerals import Text
from slopewise.public.estimates import Estimates
from slopewise.public.model import Model


def main_target(model: Model) -> Target:
    """A conditional logit predicts nothing but its link."""
    return RESPONSE if RESPONSE.name in model.family.quantities else LINK


class Tabulated(Estimates):
    """It prints and exports as every result does."""

    @classmethod
    def titled(cls, table: pl.DataFrame, model: Model, heading: str, notes: Iterable[str] = (), **more: Any) -> Self:
        meaning = dataclasses.replace(
            model.meaning("table", main_target(model)), **{"heading": heading, "errors": "", **more}
        )
        keys = tuple(column.name for column in table if not column.dtype.is_float())
        return cls(table.fill_nan(None), keys, None, meaning, tuple(dict.fromkeys(notes)))

    def explain(self) -> Any:
        """What the table holds."""
        return Text(" ".join([f"{self.meaning.heading}.", *self.notes]))

    def plot(self, ax: Any = None) -> Any:
        raise SlopewiseError(
            "This table has no picture of its own. sw.check(model).plot() shows residuals and remedies, and "
            "sw.plot_slopes shades the Johnson-Neyman regions."
        )
