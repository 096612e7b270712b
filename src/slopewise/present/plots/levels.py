"""Estimates above the periods or ordered levels of a variable, as in a difference-in-differences or an event study."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from slopewise.arrays import Array
from slopewise.data.variables import Variable
from slopewise.estimates.result import Result, column_name, rows_by
from slopewise.present import order
from slopewise.present.numerals import label, with_minus
from slopewise.present.plots import drawing, style
from slopewise.sources.table import level_text

_MOST_UNEVEN = 6  # the widest gap over the narrowest, past which levels are spaced evenly
_CHARACTERS = 11  # of a tick's label, to the inch


@dataclass(frozen=True)
class LevelAxis:
    """The levels on an x axis, each as its text."""

    title: str
    places: dict[str, float]  # in order, with the nearest two 1 apart
    names: dict[str, str]
    reference: str | None = None

    @classmethod
    def of(
        cls, title: str, places: dict[str, float], names: dict[str, str], reference: str | None = None
    ) -> "LevelAxis":
        texts = sorted(names, key=places.__getitem__)
        gaps = np.diff([places[text] for text in texts])
        is_even = not len(gaps) or gaps.max() > _MOST_UNEVEN * gaps.min()
        spaced = range(len(texts)) if is_even else [0.0, *np.cumsum(gaps / gaps.min())]
        return cls(title, dict(zip(texts, map(float, spaced), strict=True)), names, reference)

    @property
    def length(self) -> float:
        return max(self.places.values())


def scale_of(result: Result, name: str) -> LevelAxis | None:
    """Of a column of `at` or `by`, unless its levels are three or more names in no order."""
    column = result[name].unique(maintain_order=True)
    if name == "rowid" or column.null_count():
        return None
    texts, variable = [level_text(level) for level in column], result.meaning.variables.get(name)
    places: dict[str, float] | None
    if column.dtype.is_numeric() or column.dtype.is_temporal():
        places = dict(zip(texts, drawing.along_axis(column).tolist(), strict=True))
    else:
        is_known = variable is not None and {*texts} <= {*map(level_text, variable.levels)}
        places = order.places(variable if variable and is_known else Variable(name, "factor", tuple(texts)))
    if places is None and len(texts) == 2:
        places = {texts[0]: 0, texts[1]: 1}
    names = {level_text(level): label(result.meaning.labelled({name: level})[name]) for level in column}
    return None if places is None else LevelAxis.of(result.meaning.title(name), places, names)


def _width(scale: LevelAxis) -> float:
    """In inches."""
    word = max(len(word) for name in scale.names.values() for word in name.split() or [""])
    return float(np.clip((scale.length + 1) * (word + 1) / _CHARACTERS + 1, style.PANEL[0], 7.5))


def _ticks(ax: Axes, scale: LevelAxis, inches: float) -> None:
    """Numbers and dates are thinned until they fit, keeping the reference. Words wrap, or else slant."""
    texts, room = list(scale.places), _CHARACTERS * inches / (scale.length + 1)
    names = {text: with_minus(name) for text, name in scale.names.items()}
    word = max(len(word) for name in names.values() for word in name.split() or [""])
    is_thinned = len(texts) > drawing.FEW_LEVELS and any(mark.isdigit() for mark in names[texts[1]])
    every = int(np.ceil((word + 1) / room)) if is_thinned else 1
    shown = texts[texts.index(scale.reference or texts[0]) % every :: every]
    is_slanted = word > room * every
    look: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"} if is_slanted else {}
    width = 24 if is_slanted else max(int(room * every), 5)
    ax.set_xticks([scale.places[text] for text in shown], [style.text(names[text], width) for text in shown], **look)
    ax.set_xlim(-0.6, scale.length + 0.6)


def _mark_reference(ax: Axes, place: float, no_effect: float) -> None:
    ax.axvline(place, color=style.GREY, linewidth=0.8, linestyle=":", zorder=1)
    ax.plot(place, no_effect, marker="o", markersize=5.5, color="black", markerfacecolor="white", zorder=4)


def upright(
    result: Result, x: str, scale: LevelAxis, color_keys: Sequence[str], panel_keys: Sequence[str], ax: Any
) -> drawing.Panels:
    by_panel, by_color = rows_by(result, panel_keys), rows_by(result, color_keys)
    drawing.FOREST_ROWS.check(len(scale.places), "The figure", "Plot fewer levels at a time.")
    shares_units, width = "term" not in panel_keys or result["term"].n_unique() == 1, _width(scale)
    axes = style.panels(len(by_panel), ax, (width, style.PANEL[1]), sharex=True, sharey=shares_units)
    place: Array = np.array([scale.places[level_text(level)] for level in result[x]])
    # Lines are for following groups from one level to the next.
    is_joined = len(by_color) > 1 and scale.reference is None
    drawn = drawing.Panels(
        dict(zip(by_panel, axes, strict=True)),
        {},
        panel_keys,
        color_keys,
        {(level,): scale.places[level_text(level)] for level in result[x]},
        is_upright=True,
    )
    handles = drawing.intervals(result, drawn, place, is_joined=is_joined)
    for own in axes:
        if scale.reference is not None and not result.meaning.is_transformed:
            _mark_reference(own, scale.places[scale.reference], float(result.no_effect))
        _ticks(own, scale, (width - 0.9) * (1 if len(axes) == 1 else 0.85))
    aside = () if scale.reference is None else (f"(reference: {with_minus(scale.names[scale.reference])})",)
    drawing.label_axes(axes, ax is None, x=(scale.title, *aside), y=style.value_label(result.meaning))
    return drawing.finish(result, drawn, handles, ax is None, [x, *color_keys, *panel_keys])


def against_reference(result: Result) -> tuple[Result, str, LevelAxis] | None:
    """If the rows compare each level of an ordered variable with one reference, they become a column of those levels.

    Returns the result with that column, its name and its scale. The term and contrast are then of the other variable
    of an interaction, or gone.
    """
    meaning = result.meaning
    if meaning.verb == "hypotheses" or not {"term", "contrast"} <= {*result.keys} or result["term"].n_unique() > 1:
        return None
    rows = [meaning.changes.get(key, ()) for key in zip(result["term"], result["contrast"], strict=True)]
    if (found := order.periods(meaning, rows)) is None:
        return None
    position, places = found
    first, codebook = rows[0][position], meaning.codebook
    highs, name = [own[position].high for own in rows], column_name(first.variable, result.columns)
    if name in result:  # it is also in `by` or `at`
        return None
    table = result.to_polars().with_columns(pl.Series(name, highs))
    if others := [change for own in rows for index, change in enumerate(own) if index != position]:
        changes = {(change.variable, change.contrast): (change,) for change in others}
        table = table.with_columns(
            pl.Series("term", [change.variable for change in others]),
            pl.Series("contrast", [change.contrast for change in others]),
        )
        meaning = dataclasses.replace(meaning, changes=changes)
    else:
        table = table.drop("term", "contrast")
    names = {text: label(codebook.level(first.variable, text)) for text in [first.low, *highs]}
    scale = LevelAxis.of(codebook.title(first.variable), places, names, first.low)
    keys = (*(key for key in result.keys if key in table.columns), name)
    return dataclasses.replace(result, _table=table, keys=keys, meaning=meaning), name, scale
