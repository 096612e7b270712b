"""Where along a moderator an average slope can be told from zero (Johnson and Neyman 1936)."""

import functools
from typing import Any, Unpack

import numpy as np
import polars as pl

from slopewise.arrays import Array
from slopewise.checks.finding import title_of
from slopewise.checks.tabulated import Tabulated
from slopewise.errors import SlopewiseError, checks_keywords, unknown
from slopewise.estimates.result import DATED, column_name
from slopewise.inference.vcov import Drawn, parse_vcov
from slopewise.present.numerals import Text, label, percent
from slopewise.public.estimates import Estimates
from slopewise.public.model import Model
from slopewise.questions.effects import avg_slopes
from slopewise.questions.grids import moments_of
from slopewise.questions.options import Options, asked_of, settings_of, without_options

_POINTS = 201
_SIGNS = {1: "positive", -1: "negative", 0: "unclear"}
_WORDS = {1: "positive", -1: "negative", 0: "not distinguishable from 0"}


def _limits(result: Estimates) -> Array:
    """(2, estimates)."""
    return np.array([result[end].to_numpy().astype(float) for end in ("conf_low", "conf_high")])


class _Regions(Tabulated):
    def explain(self) -> str:
        """The regions, in sentences."""
        return Text("\n".join(self.notes))


@checks_keywords
@without_options("hypothesis", "transform")
def johnson_neyman(model: Model | Any, variable: str, moderator: str, **options: Unpack[Options]) -> Estimates:
    """The values of a moderator, within its observed range, at which the interval of an average slope meets 0.

    Each row has that value as `estimate`, and what the slope is just `below` and `above` it: positive, negative or
    unclear. A note describes the regions, also where there is no such value. `plot_slopes` shades them.

    Args:
        model: A `Model` or a statsmodels result.
        variable: Whose slope it is; for a factor, its contrasts.
        moderator: A number in the model, which is set for every row.
        **options: See `Options`.

    Example:
        >>> model = sw.fit("sex ~ bill_length_mm * body_mass_g", "example:penguins")
        >>> regions = sw.johnson_neyman(model, "bill_length_mm", "body_mass_g")
    """
    from scipy.optimize import brentq

    model, at = asked_of(model, options), settings_of(options)
    for name in (variable, moderator):
        if not isinstance(name, str) or name not in model.variables:
            raise unknown("variable", name, model.variables)
    own, errors = model.variables[moderator], parse_vcov(options.get("vcov"))
    if own.is_discrete:
        raise SlopewiseError(
            f"{moderator} has levels, so there is no value between them to find. "
            f"Use sw.avg_slopes(model, {variable!r}, at={{{moderator!r}: None}})."
        )
    moments, _ = moments_of(model, moderator, f"The range of {moderator}")
    if moderator in at:
        raise SlopewiseError(f"{moderator} is the moderator, so at= cannot fix it. Drop it from at.")
    if isinstance(errors, Drawn):  # the limits must be the same function at every step of the search
        options["vcov"] = errors.seeded()

    def slopes(values: Array) -> Estimates:
        settings: Options = {**options, "at": {**at, moderator: own.settings(values)}}
        return avg_slopes(model, variable, **settings)

    def limit(end: int, series: int, value: float) -> float:
        return float(_limits(slopes(np.array([value])))[end, series])

    grid = np.linspace(moments.low, moments.high, _POINTS)
    along = slopes(grid)
    if np.isnan(limits := _limits(along)).all():
        raise SlopewiseError(
            f"The slope of {variable} has no interval, so it has no regions. Give a vcov that has one."
        )
    keys = [key for key in along.keys if key != column_name(moderator)]
    series = along.to_polars().select(keys).with_row_index("\0row").group_by(keys, maintain_order=True).agg("\0row")
    found, notes, subject, axis = [], [], title_of(model, variable), title_of(model, moderator)
    for index, (*names, rows) in enumerate(series.iter_rows()):
        ends = limits[:, rows]
        first = np.flatnonzero(np.isfinite(ends).all(axis=0))[:1]
        if not len(first):
            continue
        crossings = []
        for end, sign in enumerate((1, -1)):
            is_clear = sign * ends[end] > 0
            for step in np.flatnonzero((is_clear[1:] != is_clear[:-1]) & np.isfinite(np.diff(ends[end]))):
                bracket = grid[step : step + 2]
                value = brentq(functools.partial(limit, end, index), *bracket, xtol=1e-8 * np.ptp(bracket))
                crossings.append((value, *((sign, 0) if is_clear[step] else (0, sign))))
        crossings.sort()
        found += [(index, value, _SIGNS[below], _SIGNS[above]) for value, below, above in crossings]
        signs = [int(ends[0, first[0]] > 0) - int(ends[1, first[0]] < 0), *(above for _, _, above in crossings)]
        marks = [own.text(value, 4) for value in (grid[0], *(value for value, _, _ in crossings), grid[-1])]
        regions = [f"{_WORDS[sign]} from {marks[i]} to {marks[i + 1]}" for i, sign in enumerate(signs)]
        shown = along.meaning.labelled(dict(zip(keys, names, strict=True)))
        varying = [label(name) for key, name in shown.items() if series[key].n_unique() > 1]
        which = f" ({', '.join(varying)})" if varying else ""
        notes.append(f"Along {axis}, the effect of {subject}{which} is {'; '.join(regions)}.")
    schema: Any = {"series": pl.UInt32, "estimate": pl.Float64, "below": pl.String, "above": pl.String}
    values = pl.DataFrame(found, schema, orient="row")
    columns = [*series.select(keys)[values["series"]], *values.drop("series")]
    if own.clock:
        columns.append(own.decode(values["estimate"].to_numpy()).alias(DATED["estimate"]))
    level = percent(options.get("conf_level") or 0.95)
    heading = f"Values of {axis} where the {level} interval of the effect of {subject} meets 0"
    table = pl.DataFrame(columns)
    return _Regions.titled(
        table, model, heading, [*notes, *along.notes], errors=along.meaning.errors, changes=along.meaning.changes
    )
