"""Predictions, row by row or averaged."""

import functools
from typing import Any, Unpack

from slopewise.errors import SlopewiseError, checks_keywords
from slopewise.estimates.numbers import Numbers
from slopewise.estimates.scales import OF_SUPPORT
from slopewise.families.responses import InverseLink
from slopewise.inference.vcov import Drawn
from slopewise.model import FittedModel
from slopewise.predictors.base import LINK
from slopewise.public.estimates import Estimates
from slopewise.public.model import Model
from slopewise.questions.ask import ask
from slopewise.questions.contrasts import chosen
from slopewise.questions.options import Options, asked_of, settings_of
from slopewise.questions.question import Question, Setting


def _question(model: FittedModel, variables: Any, options: Options, averaged: bool) -> Question:
    if variables is not None:
        given, at = chosen(model, variables), settings_of(options)
        if twice := given.keys() & at.keys():
            raise SlopewiseError(
                f"{twice.pop()} is set in both variables= and at=, which mean the same here. Keep one."
            )
        options = {**options, "at": {**given, **at}}
    setting = Setting.of(model, options, averaged=averaged)
    quantity, meaning = model.predictor.quantity(setting.target), model.meaning("predictions", setting.target)
    is_of_one_fit = not (setting.averaged or isinstance(setting.vcov, Drawn) or model.imputations)
    if is_of_one_fit and isinstance(quantity.response, InverseLink):
        # By way of the link, the limits stay right even where the probability rounds to 0 or 1.
        inverse_link = functools.partial(Numbers.through, curve=quantity.response.curve)
        return Question(setting, meaning, [setting.prediction(LINK)], reported_as=inverse_link)
    return Question(setting, meaning, [setting.prediction()], scale=OF_SUPPORT[quantity.support])


@checks_keywords
def predictions(model: Model | Any, variables: Any = None, **options: Unpack[Options]) -> Estimates:
    """A prediction for each row. `variables` means the same as `at`; a bare factor name means all its levels.

    Example:
        >>> model = sw.fit("sex ~ body_mass_g + species", "example:penguins")
        >>> result = sw.predictions(model, newdata={"body_mass_g": [3500, 4000], "species": ["Adelie", "Adelie"]})
    """
    model = asked_of(model, options)
    return ask(_question(model, variables, options, averaged=False), model)


@checks_keywords
def avg_predictions(model: Model | Any, variables: Any = None, **options: Unpack[Options]) -> Estimates:
    """The average of `predictions`: Stata's predictive margins.

    Example:
        >>> model = sw.fit("sex ~ body_mass_g + species", "example:penguins")
        >>> result = sw.avg_predictions(model, at={"body_mass_g": [3500, 4000]}, by="island")
    """
    model = asked_of(model, options)
    return ask(_question(model, variables, options, averaged=True), model)
