"""Predictions, row by row or averaged."""

import dataclasses
from typing import Any, Unpack

import numpy as np

from slopewise.builders.any_model import as_model
from slopewise.errors import SlopewiseError, checks_keywords
from slopewise.estimates.result import Estimates
from slopewise.estimates.scales import OF_SUPPORT, PLAIN
from slopewise.estimates.spread import Loadings, Separate, Spread
from slopewise.families.response import Curve, Derivatives, Predictor
from slopewise.inference.measure import Measured, drawing
from slopewise.model import Model
from slopewise.questions.contrasts import chosen
from slopewise.questions.options import Options, settings_of
from slopewise.questions.request import LINK, Request


def _through_curve(curve: Curve, link: Measured) -> Measured:
    """Predictions from link-scale ones, whose limits stay right even where the probability rounds to 0 or 1."""
    numbers = link.numbers

    def at(eta: Any) -> Derivatives:
        return Derivatives(curve.jet(Predictor(np.clip(eta, -1e4, 1e4))))

    with np.errstate(all="ignore"):
        center, (low, high) = at(numbers.estimate), numbers.ordinary_limits()
        spread: Spread | None = numbers.spread
        if isinstance(spread, Loadings):
            spread = Loadings(spread.matrix * center[1][:, None], spread.signs)
        elif spread is not None:
            spread = Separate(spread.std_error * center[1])
        settled = {"conf_low": at(low)[0], "conf_high": at(high)[0]}
    return dataclasses.replace(
        link, numbers=dataclasses.replace(numbers, estimate=center[0], spread=spread, settled=settled)
    )


def _predict(model: Model, variables: Any, options: Options, averaged: bool) -> Estimates:
    if variables is not None:
        given, at = chosen(model, variables), settings_of(options)
        if twice := given.keys() & at.keys():
            raise SlopewiseError(
                f"{twice.pop()} is set in both variables= and at=, which mean the same here. Keep one."
            )
        options = {**options, "at": {**given, **at}}
    request = Request(model, options, averaged=averaged)
    response = request.response
    parts = [request.prediction()]
    if not request.averaged and isinstance(response, Curve) and not drawing(options.get("vcov")):
        measured = _through_curve(response, request.measure([request.prediction(LINK)]))
    else:
        measured = request.measure(parts, PLAIN if response is LINK else OF_SUPPORT[model.family.support])
    return request.result("predictions", parts, measured)


@checks_keywords
def predictions(model: Model | Any, variables: Any = None, **options: Unpack[Options]) -> Estimates:
    """A prediction for each row. `variables` means the same as `at`; a bare factor name means all its levels."""
    return _predict(as_model(model), variables, options, averaged=False)


@checks_keywords
def avg_predictions(model: Model | Any, variables: Any = None, **options: Unpack[Options]) -> Estimates:
    """The average of `predictions`: Stata's predictive margins."""
    return _predict(as_model(model), variables, options, averaged=True)
