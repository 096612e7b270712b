"""Interaction effects as Ai and Norton (2003) define them: how one variable changes the effect of another."""

import dataclasses
import functools
from typing import Any, Unpack

import numpy as np

from slopewise.arrays import Array
from slopewise.design.expressions import Column, Quotient, minus
from slopewise.errors import SlopewiseError, checks_keywords, require_choice
from slopewise.estimates import scales
from slopewise.estimates.combinations import COMPARISONS, Symbolic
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
from slopewise.questions.impact import require_risks
from slopewise.questions.options import Options, asked_of
from slopewise.questions.question import Beside, Evaluate, Question, Setting

# The four predictions, with the first variable low (0) or high (1), and then the second.
_P00, _P01, _P10, _P11 = map(Column, "0123")
_OF_FOUR = {
    "difference": None,
    "ratio": Symbolic(Quotient(Quotient(_P11, _P01), Quotient(_P10, _P00))),
    "reri": Symbolic(Quotient(minus(minus(_P11, _P01), minus(_P10, _P00)), _P00)),  # Rothman (1986)
}


def _two(model: FittedModel, variables: Any, takes_slopes: bool) -> tuple[Contrasts, Contrasts]:
    wanted = contrasts.chosen(model, variables) if variables is not None else {}
    if len(wanted) != 2 or len(variables) != 2:
        raise SlopewiseError(f"An interaction needs two different variables, but got {variables!r}. Pass ['x', 'z'].")
    first, second = (
        contrasts.derivative(name)
        if takes_slopes and how is None and not model.variables[name].is_discrete
        else contrasts.discrete(model, name, how)
        for name, how in wanted.items()
    )
    return first, second


def _naive(
    model: FittedModel, setting: Setting, crossed: Contrasts, measured: Measured, evaluate: Evaluate
) -> dict[str, Array]:
    """The product's coefficient read as a plain variable's: its link-scale effect times the curve's slope."""
    specification, eta, changes = model.predictor.evaluated, [], []
    for index, equation in enumerate(specification.equations):
        target, cells, predictors = Target(equation=index), setting.at.count, len(equation.labels)
        # Both become (predictors, contrasts|1, cells, rows).
        level = evaluate([setting.prediction(target)]).numbers.estimate.reshape(1, cells, predictors, -1)
        change = evaluate([setting.effect(crossed, target=target)]).numbers.estimate.reshape(-1, *level.shape[1:])
        if index and specification.designs[index].is_constant:
            level = level[..., :1]  # an ancillary is one number for every row, as the families expect
        eta.append(LinearPredictor(np.clip(np.moveaxis(level, 2, 0), -1e4, 1e4)))
        if index < len(model.specification.equations):  # random effects have no part in the coefficient
            changes.append(np.moveaxis(change, 2, 0))
    response = model.predictor.quantity(setting.target).response
    with np.errstate(all="ignore"):
        return {"naive": np.moveaxis(response.at(eta, 1).along(changes), 0, 2).ravel()}


def _question(model: FittedModel, setting: Setting, variables: Any, comparison: str = "difference") -> Question:
    combination = _OF_FOUR[require_choice("comparison", comparison, _OF_FOUR)]
    if comparison == "reri":
        require_risks(model, setting.target, comparison)
    first, second = _two(model, variables, takes_slopes=comparison == "difference")
    crossed = contrasts.interaction(first, second)
    beside: list[Beside] = []
    if not setting.averaged:
        beside = [functools.partial(own_prediction, setting)]
        beside += [] if model.predictor.is_black_box else [functools.partial(_naive, model, setting, crossed)]
    first_differences = []
    if second.term in second.scenarios.fixed and comparison != "reri":
        # Its low and its high value alternate among the inputs.
        sides = [dataclasses.replace(crossed, inputs=crossed.inputs[:, i::2], weights=first.weights) for i in (0, 1)]
        first_differences = [setting.effect(side, combination and COMPARISONS["ratio"]) for side in sides]
    meaning = model.meaning("interactions", setting.target, comparison=comparison)
    effects, scale = [setting.effect(crossed, combination)], scales.RATIO if comparison == "ratio" else scales.PLAIN
    return Question(setting, meaning, effects, [crossed], scale, beside=beside, first_differences=first_differences)


@checks_keywords
def interactions(model: Model | Any, variables: Any, **options: Unpack[Options]) -> Estimates:
    """For each row, the effect of the second variable on the effect of the first, with or without a product term.

    A bare name means a derivative for a number, and each level against the reference for a factor; any `how` of
    `comparisons` means that change. Column `predicted` is the row's prediction, and `naive` is what the product's
    coefficient would suggest. `summary()` of the result counts the significant rows.

    Example:
        >>> model = sw.fit("sex ~ body_mass_g * species", "example:penguins")
        >>> counts = sw.interactions(model, ["body_mass_g", "species"]).summary()
    """
    model = asked_of(model, options)
    return ask(_question(model, Setting.of(model, options, averaged=False), variables), model)


@checks_keywords
def avg_interactions(
    model: Model | Any, variables: Any, *, comparison: str = "difference", **options: Unpack[Options]
) -> Estimates:
    """The average of `interactions`: a cross-derivative, a difference of slopes, or a second difference.

    From the four average predictions, `comparison="ratio"` is the ratio of risk ratios, `(p11 / p01) / (p10 / p00)`,
    and `"reri"` is the relative excess risk due to interaction, `(p11 - p10 - p01) / p00 + 1`. For these, a bare
    number rises by 1.

    Example:
        >>> model = sw.fit("sex ~ body_mass_g * species", "example:penguins")
        >>> result = sw.avg_interactions(model, {"body_mass_g": 100, "species": None}, comparison="ratio")
    """
    model = asked_of(model, options)
    return ask(_question(model, Setting.of(model, options, averaged=True), variables, comparison), model)
