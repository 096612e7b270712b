"""Comparisons and slopes, row by row or averaged."""

import contextlib
import dataclasses
import numbers
from collections.abc import Callable
from typing import Any, Unpack

import numpy as np

from slopewise.arrays import Array
from slopewise.design.expressions import Constant, Quotient, times
from slopewise.errors import SlopewiseError, checks_keywords, listing, require_choice
from slopewise.estimates import scales
from slopewise.estimates.combinations import (
    COMPARISONS,
    HI,
    LO,
    THIRD,
    Combination,
    Numerical,
    OfProbabilities,
    Symbolic,
    minus,
)
from slopewise.families import curves
from slopewise.inference.measure import Measured
from slopewise.inference.vcov import NO_ERRORS
from slopewise.public.estimates import Estimates
from slopewise.public.model import Model
from slopewise.questions import contrasts
from slopewise.questions.options import Options
from slopewise.questions.request import Part, Request

SLOPES = {"dydx": "dY/dX", "eyex": "eY/eX", "eydx": "eY/dX", "dyex": "dY/eX"}
_SCALES = {"ratio": scales.RATIO, "lift": scales.LIFT}


def sides(measured: Measured) -> dict[str, Array]:
    assert measured.compared is not None
    return {"predicted_lo": measured.compared[0], "predicted_hi": measured.compared[1]}


def slope_parts(request: Request, variables: Any, slope: str = "dydx", eps: float | None = None) -> list[Part]:
    model, label = request.model, SLOPES[require_choice("slope", slope, SLOPES)]
    if eps is not None and (not isinstance(eps, numbers.Real) or not 0 < eps < np.inf):
        raise SlopewiseError(f"eps is {eps!r}. Give a number above 0, or leave it out for the exact derivative.")
    of_log_y, by_log_x = slope.startswith("ey"), slope.endswith("ex")
    target, parts = dataclasses.replace(request.target, form="logarithm") if of_log_y else request.target, []
    wanted = contrasts.chosen(model, variables)
    if by_log_x and (discrete := [name for name in wanted if model.variables[name].is_discrete]):
        if variables is not None or len(discrete) == len(wanted):
            raise SlopewiseError(
                f"{listing(discrete)} cannot change by a percent, so {label} does not apply. Use slope='eydx'."
            )
        request.notes.append(f"Left out {listing(discrete)}: {label} does not apply to a factor or a binary.")
        wanted = {name: how for name, how in wanted.items() if name not in discrete}
    for name, how in wanted.items():
        if by_log_x and (clock := model.variables[name].clock) and clock.kind != "duration":
            raise SlopewiseError(f"{name} is a {clock.kind}, so it cannot change by a percent. Use slope='eydx'.")
        scaled: dict[str, Any] = {"times": name if by_log_x else None}
        if model.variables[name].is_discrete:
            parts.append(request.part(contrasts.discrete(model, name, how), target=target))
        elif how is not None:
            raise SlopewiseError(
                f"A slope of {name} takes no change, but got {how!r}. Use comparisons, or set {name} with at=."
            )
        elif eps is None:
            parts.append(request.part(contrasts.derivative(name, label), target=target, **scaled))
        else:
            relative = Symbolic(Quotient(minus(HI, LO), times(Constant(eps), THIRD))) if of_log_y else None
            parts.append(
                request.part(contrasts.finite_slope(name, eps, label), relative, per_row=slope != "dydx", **scaled)
            )
    return parts


def _user_function(function: Callable[[Array, Array], Any], averaged: bool) -> tuple[Combination, bool]:
    """The function as a combination, and whether it works row by row, not on the two averages."""
    hi, lo = np.array([0.31, 0.52, 0.77]), np.array([0.11, 0.47, 0.29])
    with np.errstate(all="ignore"), contextlib.suppress(TypeError):  # it takes other arguments, or no arrays
        whole = np.asarray(function(hi, lo), dtype=float)
        if whole.shape == (3,) and np.allclose(function(hi[:2], lo[:2]), whole[:2], equal_nan=True):
            return Numerical(function), True
        if whole.size == 1 and averaged and np.isclose(whole, function(hi.mean(keepdims=True), lo.mean(keepdims=True))):
            return Numerical(
                np.vectorize(lambda high, low: np.ravel(function(np.array([high]), np.array([low])))[0])
            ), False
    raise SlopewiseError(
        "A comparison function must work on each row alone, as `lambda hi, lo: hi / lo` does, or, in an average, "
        "only on "
        "the two means, as `lambda hi, lo: hi.mean() / lo.mean()` does. Rewrite it in one of those ways."
    )


def _slopes(request: Request, verb: str, variables: Any, slope: str, eps: float | None) -> Estimates:
    parts = slope_parts(request, variables, slope, eps)
    measured, after = request.measure(parts), {}
    if not request.averaged:
        after["predicted"] = predicted_beside(request, len(measured.numbers.estimate))
    if verb == "comparisons":
        is_known = measured.compared is not None and not slope.startswith("ey")
        unknown = np.full(len(measured.numbers.estimate), np.nan)
        after = (sides(measured) if is_known else {"predicted_lo": unknown, "predicted_hi": unknown}) | after
    return request.result(verb, parts, measured, after, comparison=slope)


def predicted_beside(request: Request, size: int) -> Array:
    """Each row's own prediction, repeated for every contrast."""
    own = request.measure([request.prediction()], vcov=NO_ERRORS).numbers.estimate
    return np.tile(own, size // len(own))


def _exponentiated(logs: Measured) -> Measured:
    """Ratios, which are still tested with the digits that their logarithms have."""
    ratios = logs.numbers.through(curves.exponential)
    return dataclasses.replace(
        logs, numbers=dataclasses.replace(ratios, scale=scales.RATIO, on_scale=logs.numbers.estimate)
    )


def _compare(
    request: Request, variables: Any, comparison: Any, centered: bool, cross: bool, eps: float | None
) -> Estimates:
    name = "function" if callable(comparison) else require_choice("comparison", comparison, [*COMPARISONS, *SLOPES])
    if name in SLOPES:
        if cross:
            raise SlopewiseError(
                "cross=True changes variables together, which a slope cannot. Use interactions, or a difference."
            )
        return _slopes(request, "comparisons", variables, name, eps)
    if eps is not None:
        raise SlopewiseError(
            "eps belongs to slopes. Pass comparison='dydx', or give the step as variables={'x': step}."
        )
    model = request.model
    if name == "lnor" and not model.is_probability(request.target):
        raise SlopewiseError(
            f"comparison='lnor' needs probabilities, not the {model.quantity(request.target)}. Use 'lnratio'."
        )
    combination, per_row = (
        _user_function(comparison, request.averaged) if name == "function" else (COMPARISONS[name], False)
    )
    each = [
        contrasts.discrete(model, variable, how, centered)
        for variable, how in contrasts.chosen(model, variables).items()
    ]
    each = [contrasts.all_at_once(each)] if cross else each
    is_relative = name in ("ratio", "lnratio", "lift", "lnor") and request.quantity.support == "probability"
    if is_relative:
        combination = OfProbabilities("lnratio" if name == "ratio" else name)
    parts = [request.part(one, combination, per_row=per_row, with_complements=is_relative) for one in each]
    if is_relative and name == "ratio":
        measured = _exponentiated(request.measure(parts))
    else:
        measured = request.measure(parts, _SCALES.get(name, scales.PLAIN))
    plain = (
        request.measure([request.part(one) for one in each], vcov=NO_ERRORS)
        if per_row and request.averaged
        else measured
    )
    return request.result("comparisons", parts, measured, sides(plain), comparison=name)


@checks_keywords
def comparisons(
    model: Model | Any,
    variables: Any = None,
    *,
    comparison: str | Callable[[Array, Array], Any] = "difference",
    centered: bool = False,
    cross: bool = False,
    eps: float | None = None,
    **options: Unpack[Options],
) -> Estimates:
    """For each row, how the prediction changes when a variable does.

    Args:
        model: A `Model` or a statsmodels result.
        variables: A name, a list, or `{name: how}`. For a number, `how` is a step (default 1), `[lo, hi]`, `"sd"`,
            `"2sd"`, `"iqr"`, `"minmax"` or a percent such as `"10%"`. For a factor it is `"reference"` (default),
            `"sequential"`, `"pairwise"` or `[lo, hi]`.
        comparison: `difference`, `ratio`, `lnratio`, `lift`, `lnor`, the name of a slope, or a function of `(hi, lo)`.
        centered: Take half of a step each way.
        cross: Change all the variables at once.
        eps: As in `slopes`, when `comparison` names a slope.
        **options: See `Options`.
    """
    return _compare(Request(model, options, averaged=False), variables, comparison, centered, cross, eps)


@checks_keywords
def avg_comparisons(
    model: Model | Any,
    variables: Any = None,
    *,
    comparison: str | Callable[[Array, Array], Any] = "difference",
    centered: bool = False,
    cross: bool = False,
    eps: float | None = None,
    **options: Unpack[Options],
) -> Estimates:
    """The average of `comparisons`. A ratio, lift or odds ratio compares the two average predictions."""
    return _compare(Request(model, options, averaged=True), variables, comparison, centered, cross, eps)


@checks_keywords
def slopes(
    model: Model | Any,
    variables: Any = None,
    *,
    slope: str = "dydx",
    eps: float | None = None,
    **options: Unpack[Options],
) -> Estimates:
    """For each row, the exact derivative of the prediction in each number, and the contrasts of each factor.

    Args:
        model: A `Model` or a statsmodels result.
        variables: A name or a list; a factor takes a `how` as in `comparisons`.
        slope: `dydx`, or the elasticities `eyex`, `eydx` and `dyex`.
        eps: Use the change over `x - eps/2` to `x + eps/2`, divided by `eps`, instead of the derivative.
        **options: See `Options`.
    """
    return _slopes(Request(model, options, averaged=False), "slopes", variables, slope, eps)


@checks_keywords
def avg_slopes(
    model: Model | Any,
    variables: Any = None,
    *,
    slope: str = "dydx",
    eps: float | None = None,
    **options: Unpack[Options],
) -> Estimates:
    """Average marginal effects: the average of `slopes`."""
    return _slopes(Request(model, options, averaged=True), "slopes", variables, slope, eps)
