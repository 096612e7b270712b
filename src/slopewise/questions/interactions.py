"""Interaction effects as Ai and Norton (2003) define them: how one variable changes the effect of another."""

import dataclasses
from typing import Any, Unpack

import numpy as np

from slopewise.arrays import Array
from slopewise.errors import SlopewiseError, checks_keywords
from slopewise.families.curves import LinearPredictor
from slopewise.inference.vcov import NO_ERRORS
from slopewise.predictors.base import Target
from slopewise.public.estimates import Estimates
from slopewise.public.model import Model
from slopewise.questions import contrasts
from slopewise.questions.contrasts import Contrasts
from slopewise.questions.effects import predicted_beside
from slopewise.questions.options import Options
from slopewise.questions.request import Request

_MOST_EXPLAINED = 24


def _two(model: Model, variables: Any) -> tuple[Contrasts, Contrasts]:
    wanted = contrasts.chosen(model, variables) if variables is not None else {}
    if len(wanted) != 2 or len(variables) != 2:
        raise SlopewiseError(f"An interaction needs two different variables, but got {variables!r}. Pass ['x', 'z'].")
    first, second = (
        contrasts.derivative(name)
        if how is None and not model.variables[name].is_discrete
        else contrasts.discrete(model, name, how)
        for name, how in wanted.items()
    )
    return first, second


def _naive(request: Request, crossed: Contrasts) -> Array:
    """The product's coefficient read as a plain variable's: its link-scale effect times the curve's slope."""
    eta, changes = [], []
    for index, equation in enumerate(request.model.specification.equations):
        target, shape = Target(equation=index), (-1, request.at.count, len(equation.labels), request.rows.size)
        level, change = (
            np.moveaxis(request.measure([part], vcov=NO_ERRORS).numbers.estimate.reshape(shape), 2, 0)
            for part in (request.prediction(target), request.part(crossed, target=target))
        )
        # An ancillary is one number for every row, as the families expect.
        level = level[..., :1] if request.model.specification.designs[index].is_constant and index else level
        eta.append(LinearPredictor(np.clip(level, -1e4, 1e4)))
        changes.append(change)
    with np.errstate(all="ignore"):
        return np.moveaxis(request.quantity.response.at(eta, 1).along(changes), 0, 2).ravel()


def _first_differences(request: Request, first: Contrasts, crossed: Contrasts) -> tuple[tuple[float, float], ...]:
    """For each row of the result, the first variable's effect at the second's low value and at its high one."""
    sides = [dataclasses.replace(crossed, inputs=crossed.inputs[:, side::2], weights=first.weights) for side in (0, 1)]
    low, high = request.measure([request.part(side) for side in sides], vcov=NO_ERRORS).numbers.estimate.reshape(2, -1)
    return tuple(zip(low.tolist(), high.tolist(), strict=True))


def _interact(request: Request, variables: Any) -> Estimates:
    first, second = _two(request.model, variables)
    parts = [request.part(crossed := contrasts.interaction(first, second))]
    measured, after = request.measure(parts), {}
    size = len(measured.numbers.estimate)
    if not request.averaged:
        after = {"predicted": predicted_beside(request, size), "naive": _naive(request, crossed)}
    is_explained = size <= _MOST_EXPLAINED and second.term in second.scenarios.fixed
    behind = _first_differences(request, first, crossed) if is_explained else ()
    return request.result(
        "interactions", parts, dataclasses.replace(measured, compared=None), after, first_differences=behind
    )


@checks_keywords
def interactions(model: Model | Any, variables: Any, **options: Unpack[Options]) -> Estimates:
    """For each row, the effect of the second variable on the effect of the first, with or without a product term.

    A bare name means a derivative for a number, and each level against the reference for a factor; any `how` of
    `comparisons` means that change. Column `predicted` is the row's prediction, and `naive` is what the product's
    coefficient would suggest. `summary()` of the result counts the significant rows.
    """
    return _interact(Request(model, options, averaged=False), variables)


@checks_keywords
def avg_interactions(model: Model | Any, variables: Any, **options: Unpack[Options]) -> Estimates:
    """The average of `interactions`: a cross-derivative, a difference of slopes, or a second difference."""
    return _interact(Request(model, options, averaged=True), variables)
