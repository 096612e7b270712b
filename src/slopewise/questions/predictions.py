"""Predictions, row by row or averaged."""

import dataclasses
from typing import Any, Unpack

from slopewise.builders.any_model import as_model
from slopewise.errors import SlopewiseError, checks_keywords
from slopewise.estimates.scales import OF_SUPPORT
from slopewise.families.responses import InverseLink
from slopewise.inference.vcov import Drawn
from slopewise.predictors.base import LINK
from slopewise.public.estimates import Estimates
from slopewise.public.model import Model
from slopewise.questions.contrasts import chosen
from slopewise.questions.options import Options, settings_of
from slopewise.questions.request import Request


def _predict(model: Model, variables: Any, options: Options, averaged: bool) -> Estimates:
    if variables is not None:
        given, at = chosen(model, variables), settings_of(options)
        if twice := given.keys() & at.keys():
            raise SlopewiseError(
                f"{twice.pop()} is set in both variables= and at=, which mean the same here. Keep one."
            )
        options = {**options, "at": {**given, **at}}
    request = Request(model, options, averaged=averaged)
    response, parts = request.quantity.response, [request.prediction()]
    if not request.averaged and isinstance(response, InverseLink) and not isinstance(request.vcov, Drawn):
        # By way of the link, the limits stay right even where the probability rounds to 0 or 1.
        link = request.measure([request.prediction(LINK)])
        measured = dataclasses.replace(link, numbers=link.numbers.through(response.curve))
    else:
        measured = request.measure(parts, OF_SUPPORT[request.quantity.support])
    return request.result("predictions", parts, measured)


@checks_keywords
def predictions(model: Model | Any, variables: Any = None, **options: Unpack[Options]) -> Estimates:
    """A prediction for each row. `variables` means the same as `at`; a bare factor name means all its levels."""
    return _predict(as_model(model), variables, options, averaged=False)


@checks_keywords
def avg_predictions(model: Model | Any, variables: Any = None, **options: Unpack[Options]) -> Estimates:
    """The average of `predictions`: Stata's predictive margins."""
    return _predict(as_model(model), variables, options, averaged=True)
