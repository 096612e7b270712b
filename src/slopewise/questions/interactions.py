"""Interaction effects as Ai and Norton (2003) define them: how one variable changes the effect of another."""

import dataclasses
import functools
from typing import Any, Unpack

import numpy as np

from slopewise.arrays import Array
from slopewise.builders.any_model import as_model
from slopewise.errors import SlopewiseError, checks_keywords
from slopewise.families.curves import LinearPredictor
from slopewise.inference.measure import Measured
from slopewise.model import FittedModel
from slopewise.predictors.base import Target
from slopewise.public.estimates import Estimates
from slopewise.public.model import Model
from slopewise.questions import contrasts
from slopewise.questions.ask import ask
from slopewise.questions.contrasts import Contrasts
from slopewise.questions.effects import own_prediction
from slopewise.questions.options import Options
from slopewise.questions.question import Beside, Evaluate, Question, Setting


def _two(model: FittedModel, variables: Any) -> tuple[Contrasts, Contrasts]:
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


def _naive(
    model: FittedModel, setting: Setting, crossed: Contrasts, measured: Measured, evaluate: Evaluate
) -> dict[str, Array]:
    """The product's coefficient read as a plain variable's: its link-scale effect times the curve's slope."""
    eta, changes = [], []
    for index, equation in enumerate(model.specification.equations):
        target, cells, predictors = Target(equation=index), setting.at.count, len(equation.labels)
        # Both become (predictors, contrasts|1, cells, rows).
        level = evaluate([setting.prediction(target)]).numbers.estimate.reshape(1, cells, predictors, -1)
        change = evaluate([setting.effect(crossed, target=target)]).numbers.estimate.reshape(-1, *level.shape[1:])
        if index and model.specification.designs[index].is_constant:
            level = level[..., :1]  # an ancillary is one number for every row, as the families expect
        eta.append(LinearPredictor(np.clip(np.moveaxis(level, 2, 0), -1e4, 1e4)))
        changes.append(np.moveaxis(change, 2, 0))
    response = model.predictor.quantity(setting.target).response
    with np.errstate(all="ignore"):
        return {"naive": np.moveaxis(response.at(eta, 1).along(changes), 0, 2).ravel()}


def _question(model: FittedModel, setting: Setting, variables: Any) -> Question:
    first, second = _two(model, variables)
    crossed = contrasts.interaction(first, second)
    beside: list[Beside] = []
    if not setting.averaged:
        beside = [functools.partial(own_prediction, setting), functools.partial(_naive, model, setting, crossed)]
    first_differences = []
    if second.term in second.scenarios.fixed:  # its low and its high value alternate among the inputs
        first_differences = [
            setting.effect(dataclasses.replace(crossed, inputs=crossed.inputs[:, side::2], weights=first.weights))
            for side in (0, 1)
        ]
    meaning, effects = model.meaning("interactions", setting.target), [setting.effect(crossed)]
    return Question(setting, meaning, effects, [crossed], beside=beside, first_differences=first_differences)


@checks_keywords
def interactions(model: Model | Any, variables: Any, **options: Unpack[Options]) -> Estimates:
    """For each row, the effect of the second variable on the effect of the first, with or without a product term.

    A bare name means a derivative for a number, and each level against the reference for a factor; any `how` of
    `comparisons` means that change. Column `predicted` is the row's prediction, and `naive` is what the product's
    coefficient would suggest. `summary()` of the result counts the significant rows.
    """
    model = as_model(model)
    return ask(_question(model, Setting.of(model, options, averaged=False), variables), model)


@checks_keywords
def avg_interactions(model: Model | Any, variables: Any, **options: Unpack[Options]) -> Estimates:
    """The average of `interactions`: a cross-derivative, a difference of slopes, or a second difference."""
    model = as_model(model)
    return ask(_question(model, Setting.of(model, options, averaged=True), variables), model)
