"""The curves of single groups, drawn behind the population's."""

import numbers
from collections.abc import Iterator
from typing import Any

import numpy as np

from slopewise import limits
from slopewise.data.sample import thinned
from slopewise.errors import SlopewiseError, require_choice
from slopewise.estimates.result import rows_by
from slopewise.mixed.predictor import MixedRegression
from slopewise.present.plots import drawing
from slopewise.public.estimates import Estimates
from slopewise.public.model import Model
from slopewise.questions.options import Options, asked_of, settings_of
from slopewise.questions.predictions import avg_predictions

_USUAL = 40
_CURVES = limits.Limit(500, "curves")
_MOST_ROWS = 2_000  # that a group's curve is averaged over


def _chosen(model: Model, groups: Any, taken: set[str]) -> list[dict[str, Any]]:
    """The settings of some groups, at evenly spaced ranks of their first effect. `taken` variables cannot be set."""
    predictor = model.fits[0].predictor
    assert isinstance(predictor, MixedRegression)
    is_count = isinstance(groups, numbers.Integral) and not isinstance(groups, bool) and int(groups) > 0
    if not is_count and groups is not True:
        require_choice("grouping", groups, predictor.groupings)
    _CURVES.check(count := int(groups) if is_count else _USUAL, "groups=", "Ask for fewer.")
    start = predictor.size
    for term in predictor.terms:
        own = term.groups
        if taken.isdisjoint(own.names) and (own.name == groups or not isinstance(groups, str)):
            ranked = np.argsort(predictor.parameters[start : start + own.count])
            chosen, levels = np.unique(ranked[((np.arange(count) + 0.5) * own.count / count).astype(int)]), own.levels()
            return [{name: [each[code]] for name, each in zip(own.names, levels, strict=True)} for code in chosen]
        start += own.count * term.design.width
    raise SlopewiseError(
        "A group has no curve of its own where its column is a predictor too, or is set. Drop groups=."
    )


def curves(model: Model, groups: Any, options: Options) -> Iterator[Estimates]:
    """As the plot's own result, but with every row put in one group."""
    if not model.predictor.groupings:
        raise SlopewiseError("groups= draws the curves of random effects, and this model has none. Drop it.")
    if options.get("hypothesis") is not None:
        raise SlopewiseError("A group's curve is of predictions, and not of tests. Drop groups= or hypothesis=.")
    model, at = asked_of(model, {"random": "fitted"}), settings_of(options)
    options = {**options, "random": None, "vcov": False}
    if model.sample and all(options.get(key) is None for key in ("newdata", "where", "by", "wts")):
        options["newdata"] = thinned(model.sample.rows, _MOST_ROWS)
    for setting in _chosen(model, groups, {*at, *model.predictor.explanatory}):
        own: Options = {**options, "at": {**at, **setting}}
        yield avg_predictions(model, **own)


def add_curves(each: list[Estimates], result: Estimates, drawn: drawing.Panels) -> None:
    x = result[result.meaning.at[0]]
    along = drawing.along_axis(x) if drawn.places is None else np.array([drawn.places[level,] for level in x])
    by_color, heights = rows_by(result, drawn.color_keys), np.array([own["estimate"].to_numpy() for own in each])
    for panel, inside in rows_by(result, drawn.panel_keys).items():
        for lane, (key, members) in enumerate(by_color.items()):
            rows = np.intersect1d(members, inside)
            rows = rows[np.argsort(along[rows], kind="stable")]
            place = along[rows] + (0 if drawn.places is None else drawn.nudge(lane, len(by_color)))
            points = (place, heights[:, rows].T)
            look: dict[str, Any] = {"color": drawn.colors[key], "linewidth": 0.5, "alpha": 0.25, "zorder": 0.8}
            drawn.axes[panel].plot(*(points if drawn.places is None or drawn.is_upright else points[::-1]), **look)
