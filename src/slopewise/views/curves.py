"""The anatomy of an S-shaped curve: its midpoint, the tangent there, and its derivative."""

import dataclasses
import datetime as dt
import functools
import numbers
from collections.abc import Callable, Sequence
from typing import Any, Unpack

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from slopewise.arrays import Array
from slopewise.data.variables import Variable
from slopewise.errors import SlopewiseError, checks_keywords
from slopewise.present import numerals
from slopewise.present.plots import drawing, style
from slopewise.present.plots.tangents import ACCENT, mark_midpoint
from slopewise.public.estimates import Estimates
from slopewise.public.model import Model
from slopewise.questions.contrasts import chosen
from slopewise.questions.effects import avg_slopes
from slopewise.questions.options import Options, asked_of, settings_of, without_options
from slopewise.questions.predictions import avg_predictions
from slopewise.views import observed
from slopewise.views.profiles import default_values

_POINTS = 101
_MOST_STEPS = 12


def _step_edges(steps: Any, grid: Array, variable: Variable) -> Array:
    if isinstance(steps, dt.timedelta):
        steps = steps / dt.timedelta(days=1)
    if isinstance(steps, numbers.Real):
        size = np.ptp(grid) / 5 if isinstance(steps, bool) else float(steps)
        count = int(min(np.ptp(grid) / size + 1e-9, _MOST_STEPS + 1)) if size > 0 else 0
        edges = grid[0] + size * np.arange(count + 1)
    else:
        edges = np.unique([variable.encode(edge) for edge in np.ravel(steps)])
    if not 2 <= len(edges) <= _MOST_STEPS + 1:
        raise SlopewiseError(
            f"steps={steps!r} must give from 1 to {_MOST_STEPS} steps. Pass True, a width, or a list of values."
        )
    return edges


def _mark_steps(ax: Axes, edges: Array, heights: Array) -> None:
    ax.step(edges, heights, where="post", color="black", linewidth=0.9, marker="o", markersize=3)
    for x, before, after in zip(edges[1:], heights, heights[1:], strict=False):
        ax.annotate(
            f"{100 * (after - before):+.1f}",
            (x, (before + after) / 2),
            (3, 0),
            textcoords="offset points",
            fontsize=8,
            va="center",
        )


def _crossing(height: Callable[[Array], Array], grid: Array, values: Array) -> float | None:
    from scipy.optimize import brentq

    steps = np.flatnonzero((values[:-1] - 0.5) * (values[1:] - 0.5) <= 0)
    if not len(steps):
        return None
    return brentq(lambda x: height(np.array([x]))[0] - 0.5, *grid[steps[0] : steps[0] + 2], xtol=1e-9 * np.ptp(grid))


@checks_keywords
@without_options("by", "type", "counts", "hypothesis", "transform")
def plot_curve(
    model: Model | Any, variable: Any, *, steps: bool | float | Sequence[float] = False, points: bool = True,
    ax: Any = None, draw: bool = True, **options: Unpack[Options],
) -> Figure | Estimates:  # fmt: skip
    """A binary model's average probability along a number, with its midpoint, the tangent there and its derivative.

    Args:
        model: A `Model` or a statsmodels result.
        variable: A name, or `{name: values}`.
        steps: Mark equal steps and the change in probability, in points, over each: `True`, a width, or their edges.
        points: Show the observed outcomes.
        ax: One Axes for the curve alone, or two for the curve and its derivative.
        draw: With `False`, return the `Estimates` of the curve instead of the figure.
        **options: See `Options`.

    Example:
        >>> model = sw.fit("sex ~ body_mass_g + species", "example:penguins")
        >>> figure = sw.plot_curve(model, "body_mass_g", at={"species": "Adelie"})
    """
    model = asked_of(model, options)
    (name, values), *others = chosen(model, variable).items()
    if model.family.outcome_kind != "binary" or model.variables[name].is_discrete or others:
        raise SlopewiseError(
            "plot_curve needs a binary model and one continuous variable. For the rest, use plot_predictions."
        )

    own = model.variables[name]

    def ask(verb: Callable[..., Estimates], x: Any, **more: Any) -> Estimates:
        return verb(model, **{**options, "at": {name: own.settings(np.atleast_1d(x)), **settings_of(options)}, **more})

    def plain(verb: Callable[..., Estimates], x: Any) -> Array:
        return ask(verb, x, vcov=False)["estimate"].to_numpy()

    values = default_values(model, name, True, _POINTS) if values is None else values
    grid = np.sort([own.encode(value) for value in np.ravel(values)])
    curve, slopes = ask(avg_predictions, grid), functools.partial(avg_slopes, variables=name)
    if len(curve) != len(grid) or len(grid) < 3:
        raise SlopewiseError(
            f"plot_curve draws one curve. Give at least three values of {name}, and one in at= for the others."
        )
    if not draw:
        return curve
    axes, x = style.panels(1 if isinstance(ax, Axes) else 2, ax, (5.4, 3.6), sharex=True), curve.meaning.at[0]
    drawing.lines(curve, x, [], [], axes[0])
    if points and model.sample is not None and model.fits[0].fit is not None:
        seen = observed.Observed.of(model, where=options.get("where"))
        observed.scatter(axes[0], seen.rows.block.columns[name], seen.outcomes[0], style.GREY)
    axes[0].set_ylim(-0.04, 1.04)
    if steps is not False:
        _mark_steps(axes[0], edges := _step_edges(steps, grid, own), plain(avg_predictions, edges))
    if len(axes) > 1:
        derivative = ask(slopes, grid)
        meaning = dataclasses.replace(
            derivative.meaning, quantity=f"{derivative.meaning.quantity} per {'day' if own.clock else 'unit'}"
        )
        drawing.lines(dataclasses.replace(derivative, meaning=meaning), x, [], [], axes[1])
    if (middle := _crossing(functools.partial(plain, avg_predictions), grid, curve["estimate"].to_numpy())) is not None:
        slope = plain(slopes, middle)[0]
        slope_text = f"{numerals.number(100 * slope)} points{' a day' if own.clock else ''}"
        mark_midpoint(axes[0], middle, 0.5, slope, np.ptp(grid), slope_text, own.text(middle) if own.clock else "")
        if curve.meaning.held:
            axes[0].set_title(style.text(f"The curve {curve.meaning.population}", 50), fontsize=10)
        for beside in axes[1:]:
            beside.plot([middle], [slope], marker="o", color=ACCENT, markersize=5)
    return style.showing(axes[0], curve)
