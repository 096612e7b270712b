"""Predictions and effects along the variables of a model."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Unpack

import numpy as np
from matplotlib.figure import Figure

from slopewise.errors import SlopewiseError, checks_keywords
from slopewise.present.plots import automatic, drawing, steps, style
from slopewise.present.plots.regions import shade_regions
from slopewise.public.estimates import Estimates
from slopewise.public.model import Model
from slopewise.questions.contrasts import chosen
from slopewise.questions.effects import SLOPES, avg_comparisons, avg_slopes
from slopewise.questions.grids import moments_of, quantiles_of
from slopewise.questions.options import Options, settings_of, target_of
from slopewise.questions.predictions import avg_predictions
from slopewise.views import observed
from slopewise.views.moderators import add_distribution
from slopewise.views.several import Models, asked_of_each, leading, named_models

_POINTS = 50


def default_values(model: Model, name: str, is_axis: bool, points: int = _POINTS) -> Any:
    """All of a factor's levels; a number's range for the x axis, and otherwise its 10th, 50th and 90th percentiles."""
    variable = model.variables[name]
    if variable.is_discrete:
        return None
    moments, sd = moments_of(model, name, job := f"The range of {name}")
    if is_axis:
        return variable.settings(np.linspace(moments.low, moments.high, points))
    percentiles = np.array(quantiles_of(model, name, [0.1, 0.5, 0.9], job))
    if variable.clock:
        marks = variable.clock.rounded(percentiles, moments.high - moments.low)
        return variable.settings(np.unique(np.clip(marks, moments.low, moments.high)))
    places = 1 - int(np.floor(np.log10(sd or 1)))
    marks = np.unique(np.clip(np.round(percentiles, places), moments.low, moments.high))
    return marks if len(marks) > 1 else [moments.low, moments.high]


def _with_condition(model: Model, condition: Any, options: Options) -> Options:
    given = chosen(model, condition)
    if len(given) > 3:
        raise SlopewiseError(
            f"A plot shows up to three variables, but condition has {len(given)}. Fix the others with at=."
        )
    at: Mapping[str, Any] = settings_of(options)
    values = {name: at.get(name) if own is None else own for name, own in given.items()}
    values = {
        name: default_values(model, name, index == 0) if own is None else own
        for index, (name, own) in enumerate(values.items())
    }
    return {**options, "at": {**values, **{name: own for name, own in at.items() if name not in values}}}


def _along_condition(result: Estimates, ax: Any) -> drawing.Panels:
    if result.meaning.verb == "hypotheses":
        return automatic.effects(result, ax)
    x, *others = result.meaning.at
    return automatic.along(result, x, [*({"model"} & set(result.keys)), *others, *result.meaning.by], ax)


def _figure(drawn: drawing.Panels, result: Estimates) -> Figure:
    return style.showing(next(iter(drawn.axes.values())), result)


@checks_keywords
def plot_predictions(
    model: Model | Any,
    condition: Any,
    *,
    points: bool = False,
    groups: bool | int | str = False,
    ax: Any = None,
    draw: bool = True,
    **options: Unpack[Options],
) -> Figure | Estimates:
    """Average predictions with a variable set for everyone, over its range.

    Args:
        model: A `Model` or a statsmodels result; or a dict or list of them, each of which gets a colour.
        condition: Up to three names, or `{name: values}`: for the x axis, for colours, and for panels.
        points: Show the observed outcomes too, of up to 50,000 rows chosen at random. Along a factor, crosses mark
            the observed means.
        groups: With random effects, draw single groups' curves behind: `True` for up to 40 at evenly spaced ranks, or
            their number, or the name of a grouping.
        ax: Axes to draw on, one for each panel.
        draw: With `False`, return the `Estimates` instead of the figure, which keeps them as `estimates`.
        **options: See `Options`.

    Example:
        >>> model = sw.fit("sex ~ body_mass_g + species", "example:penguins")
        >>> figure = sw.plot_predictions(model, ["body_mass_g", "species"], points=True)
    """
    models = named_models(model, options)
    model = leading(models)
    if condition is None:
        raise SlopewiseError("A plot of predictions needs a variable for its x axis. Name one in condition.")
    options = _with_condition(model, condition, options)
    result = asked_of_each(models, avg_predictions, **options)
    if not draw:
        return result
    if points and (options.get("transform") is not None or options.get("hypothesis") is not None):
        raise SlopewiseError(
            "Observed points belong on the scale of the outcome. Drop points, or hypothesis and transform."
        )
    seen = observed.Observed.of(model, target_of(options), options.get("where")) if points else None
    drawn = _along_condition(result, ax)
    if groups is not False:
        if len(models) > 1:
            raise SlopewiseError("groups= draws the curves of one model's groups. Drop it, or plot each model alone.")
        from slopewise.views import group_curves

        group_curves.add_curves(list(group_curves.curves(model, groups, options)), result, drawn)
    if seen is not None:
        if len(models) > 1:  # the points are no one model's
            drawn = dataclasses.replace(drawn, colors={(): style.GREY}, color_keys=())
        names = dict(zip(result.meaning.at, options["at"] or (), strict=True))
        observed.add_points(model, seen, drawn, names[result.meaning.at[0]], lambda key: names.get(key, key))
    return _figure(drawn, result)


def _by_comparable_steps(model: Model, variables: Any, options: Any) -> dict[str, Any] | None:
    """With a standard deviation for each number that was given no change, if several variables share the axis."""
    wanted = chosen(model, variables)
    # Half a standard deviation down could leave the range of a logarithm.
    if len(wanted) < 2 or options["cross"] or options["centered"] or options.get("hypothesis") is not None:
        return None
    if isinstance(options["comparison"], str) and options["comparison"] in (*SLOPES, "attributable"):
        return None
    sizes = {name: steps.rounded_sd(model.variables[name], model.nobs) for name, how in wanted.items() if how is None}
    return wanted | sizes if any(sizes.values()) else None


def _plot_effects(
    ask: Callable[..., Estimates], models: Models, variables: Any, condition: Any, ax: Any, draw: bool, options: Any
) -> Figure | Estimates:
    model = leading(models)
    options = options if condition is None else _with_condition(model, condition, options)
    result = asked_of_each(models, ask, variables, **options)
    if not draw:
        return result
    if condition is None:
        is_shared = all(own.predictor.explanatory == model.predictor.explanatory for own in models.values())
        can_resize = ask is avg_comparisons and (is_shared or variables is not None)
        resized = _by_comparable_steps(model, variables, options) if can_resize else None
        shown = asked_of_each(models, ask, resized, **options) if resized else result
        return _figure(automatic.effects(shown, ax), result)
    drawn = _along_condition(result, ax)
    if ask is avg_slopes:
        shade_regions(result, drawn)
    if result.meaning.verb != "hypotheses":
        add_distribution(model, next(iter(options["at"])), drawn, options.get("where"))
    return _figure(drawn, result)


@checks_keywords
def plot_slopes(
    model: Model | Any, variables: Any = None, condition: Any = None, *, slope: str = "dydx", eps: float | None = None,
    ax: Any = None, draw: bool = True, **options: Unpack[Options],
) -> Figure | Estimates:  # fmt: skip
    """A forest plot of `avg_slopes` or, with `condition` as in `plot_predictions`, the slopes along a moderator.

    Where variables share the axis, a number's slope is drawn per standard deviation, as its label says. `draw=False`
    and the figure's `estimates` are per unit. A moderator's distribution is drawn under its effects. `model` may
    be a dict of models, as in `plot_predictions`.

    Example:
        >>> model = sw.fit("sex ~ body_mass_g * bill_depth_mm + species", "example:penguins")
        >>> figure = sw.plot_slopes(model, "body_mass_g", condition="bill_depth_mm")
    """
    return _plot_effects(
        avg_slopes,
        named_models(model, options),
        variables,
        condition,
        ax,
        draw,
        {**options, "slope": slope, "eps": eps},
    )


@checks_keywords
def plot_comparisons(
    model: Model | Any, variables: Any = None, condition: Any = None, *, comparison: Any = "difference",
    centered: bool = False, cross: bool = False, eps: float | None = None, ax: Any = None, draw: bool = True,
    **options: Unpack[Options],
) -> Figure | Estimates:  # fmt: skip
    """A forest plot of `avg_comparisons` or, with `condition`, the comparisons along a moderator.

    Where variables share the axis, a number that was given no change rises by a standard deviation, as its label says.
    In `draw=False` and the figure's `estimates` it rises by 1. Periods or ordered levels, against their reference, are
    drawn as an event study. `model` may be a dict of models, as in `plot_predictions`.

    Example:
        >>> model = sw.fit("body_mass_g ~ C(year, ref=2008) + species", "example:penguins", "linear")
        >>> figure = sw.plot_comparisons(model, "year")
    """
    settings = {"comparison": comparison, "centered": centered, "cross": cross, "eps": eps}
    return _plot_effects(
        avg_comparisons, named_models(model, options), variables, condition, ax, draw, {**options, **settings}
    )
