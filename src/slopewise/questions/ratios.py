"""Odds ratios and percent changes: average differences on the link scale, exponentiated."""

import dataclasses
import math
from typing import Any, Unpack

import numpy as np

from slopewise.builders.any_model import as_model
from slopewise.design.expressions import Constant, Function, is_logarithm, times
from slopewise.errors import SlopewiseError, checks_keywords
from slopewise.estimates.combinations import LO, Symbolic
from slopewise.estimates.result import Estimates
from slopewise.estimates.scales import PERCENT, RATIO
from slopewise.families.base import Ratio
from slopewise.model import Model
from slopewise.questions import contrasts
from slopewise.questions.options import Options
from slopewise.questions.request import Request


def _on_link(model: Model, options: Options) -> Request:
    if options.get("type", "link") != "link":
        raise SlopewiseError(
            "This shortcut works on the link scale, so type= does not apply. Drop it, or use avg_comparisons."
        )
    return Request(model, {**options, "type": "link"}, averaged=True)


def _quantity(model: Model, ratio: Ratio) -> str:
    """With several outcomes, the level is still to be added."""
    subject = model.outcome.event or model.outcome.name
    if model.family.has_cut_points:
        return f"odds of a higher {subject}"
    return f"{ratio.of} {subject}" if ratio.of.startswith("mean") else f"{ratio.of} of {subject}"


def _base_note(request: Request) -> None:
    family = request.model.family
    if len(family.equations) > 1:
        request.notes.append(f"Each relative risk is against the base outcome, {family.levels[0]}.")


def has_odds(model: Model) -> bool:
    return model.family.ratio is not None and model.family.support == "probability"


@checks_keywords
def odds_ratios(model: Model | Any, variables: Any = None, **options: Unpack[Options]) -> Estimates:
    """`exp` of the average change in log-odds: `exp(b)` in a plain logit, relative-risk ratios in a multinomial one."""
    model = as_model(model)
    if model.family.ratio is None or not has_odds(model):
        raise SlopewiseError(
            f"Odds ratios belong to the logit link, and this is a {model.family.name} model. Use percent_changes for a "
            "log link, or avg_comparisons(comparison='lnor', transform='exp') for the odds ratio of average "
            "probabilities."
        )
    request = _on_link(model, options)
    _base_note(request)
    parts = [request.part(contrasts.discrete(model, *pair)) for pair in contrasts.chosen(model, variables).items()]
    measured = request.measure(parts)
    ratios = dataclasses.replace(measured, numbers=measured.numbers.mapped(Symbolic(Function("exp", LO)), RATIO))
    return request.result(
        "odds_ratios", parts, ratios, comparison="ratio", quantity=_quantity(model, model.family.ratio)
    )


@checks_keywords
def percent_changes(model: Model | Any, variables: Any = None, **options: Unpack[Options]) -> Estimates:
    """The exact percent change in the mean (or, in a logit, the odds), beside the shortcut `100 b` in `approximate`.

    A variable that enters only through a logarithm moves by 1%, and its `approximate` is the elasticity.
    """
    model = as_model(model)
    if (ratio := model.family.ratio) is None:
        raise SlopewiseError(
            f"Percent changes need a log outcome, a log link or a logit, and this is a {model.family.name} model of "
            f"{model.outcome.name}. Use avg_comparisons(comparison='lift') instead."
        )
    request, logged = _on_link(model, options), model.design.only_within(is_logarithm)
    _base_note(request)
    each = [
        contrasts.discrete(
            model,
            name,
            "1%" if how is None and name in logged and not model.design.variables[name].is_discrete else how,
        )
        for name, how in contrasts.chosen(model, variables).items()
    ]
    parts = [request.part(one) for one in each]
    measured = request.measure(parts)
    changes = [change for one in each for (change,) in one.changes]
    rates = [float(c.high) / math.log1p(float(c.high) / 100) if c.kind == "percent" else 100.0 for c in changes]
    approximate = (
        ratio.factor * measured.numbers.estimate * np.repeat(rates, len(measured.numbers.estimate) // len(rates))
    )
    percent = Symbolic(times(Constant(100), Function("expm1", times(Constant(ratio.factor), LO))))
    exact = dataclasses.replace(measured, numbers=measured.numbers.mapped(percent, PERCENT))
    after = {"approximate": approximate}
    return request.result(
        "percent_changes", parts, exact, after, comparison="percent", quantity=_quantity(model, ratio)
    )
