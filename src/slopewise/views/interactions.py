"""Interaction effects row by row, and the tangents that show where they come from."""

from typing import Any, Unpack

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from slopewise.errors import SlopewiseError, checks_keywords
from slopewise.present.plots import drawing, rowwise, style
from slopewise.present.plots.tangents import tangent
from slopewise.public.estimates import Estimates
from slopewise.public.model import Model
from slopewise.questions.contrasts import chosen
from slopewise.questions.effects import avg_slopes
from slopewise.questions.interactions import interactions
from slopewise.questions.options import Options, asked_of, settings_of, without_options
from slopewise.questions.predictions import avg_predictions
from slopewise.views.profiles import default_values


def _tangents(model: Model, wanted: dict[str, Any], number: str, point: Any, ax: Axes, options: Any) -> None:
    """The average curves of two groups, each with its tangent at one value of the number."""
    (other,) = (model.variables[name] for name in wanted if name != number)
    given = wanted[other.name]
    values = given if np.shape(given) == (2,) else other.levels or default_values(model, other.name, False)
    grid, fixed = default_values(model, number, True), {other.name: [values[0], values[-1]]}
    own = model.variables[number]
    point = own.typical() if point is None else own.encode(point)
    setting = own.settings(np.array([point]))

    def at(x: Any) -> Any:
        return {
            **options,
            "at": {number: x, **fixed, **{k: v for k, v in settings_of(options).items() if k not in wanted}},
        }

    curves = avg_predictions(model, **at(grid))
    drawn = drawing.lines(curves, curves.meaning.at[0], curves.meaning.at[1:2], [], ax)
    heights, slopes = (
        found["estimate"] for found in (avg_predictions(model, **at(setting)), avg_slopes(model, number, **at(setting)))
    )
    for height, slope in zip(heights, slopes, strict=True):
        if height is not None and slope is not None:
            tangent(ax, point, height, slope, (own.encode(grid[-1]) - own.encode(grid[0])) / 5, "black")
    next(iter(drawn.axes.values())).set_title(
        style.text(f"Tangents at {curves.meaning.title(curves.meaning.at[0])} = {own.text(point, 4)}", 40),
        fontsize=10,
    )


@checks_keywords
@without_options("by", "hypothesis", "transform")
def plot_interactions(
    model: Model | Any,
    variables: Any,
    *,
    point: Any = None,
    ax: Any = None,
    draw: bool = True,
    **options: Unpack[Options],
) -> Figure | Estimates:
    """Each row's interaction effect against its prediction, marked by significance, with their histogram.

    For a single effect that involves a number, a third panel shows two groups' curves with their tangents at `point`,
    by default the number's mean. With `draw=False`, returns the `Estimates` of `interactions`.

    Example:
        >>> model = sw.fit("sex ~ body_mass_g * species", "example:penguins")
        >>> figure = sw.plot_interactions(model, ["body_mass_g", "species"])
    """
    model = asked_of(model, options)
    result = interactions(model, variables, **options)
    if not draw:
        return result
    wanted = chosen(model, variables)
    number = next((name for name in wanted if not model.variables[name].is_discrete), None)
    has_tangents = bool(
        number and model.sample and not drawing.varying(result, ["contrast", "outcome", *result.meaning.at])
    )
    if point is not None and not has_tangents:
        raise SlopewiseError(
            "Tangents need a numeric variable, one outcome and one contrast. Choose two levels, or drop point=."
        )
    axes = rowwise.interactions(result, ax, int(has_tangents))
    if number and has_tangents and len(axes) == 3:
        _tangents(model, wanted, number, point, axes[2], options)
    return style.showing(axes[0], result)
