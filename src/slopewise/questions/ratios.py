"""Odds ratios and percent changes: average differences on the link scale, exponentiated."""

import dataclasses
import math
from collections.abc import Collection, Sequence
from typing import Any, Unpack

import numpy as np

from slopewise.builders.any_model import as_model
from slopewise.design.expressions import Constant, Function, is_logarithm, times
from slopewise.errors import SlopewiseError, checks_keywords, listing
from slopewise.estimates.combinations import LO, Symbolic
from slopewise.estimates.scales import PERCENT, RATIO
from slopewise.families.equations import Ratio
from slopewise.public.estimates import Estimates
from slopewise.public.model import Model
from slopewise.questions import contrasts
from slopewise.questions.options import Options
from slopewise.questions.request import Request
from slopewise.questions.steepest import moderators


def _on_log_scale(model: Model, ratio: Ratio, options: Options) -> Request:
    if options.get("type", "link") != "link" or options.get("counts") is not None:
        raise SlopewiseError(
            "This shortcut works on the link scale, so type= and counts= do not apply. Drop it, or use avg_comparisons."
        )
    request = Request(model, {**options, "type": ratio.log_of}, averaged=True)
    if ratio.log_of != "link":
        request.target = dataclasses.replace(request.target, form="logarithm")
    return request


def _quantity(model: Model, ratio: Ratio) -> str:
    """With several outcomes, the level is still to be added."""
    return ratio.phrase.format(model.outcome.event or model.outcome.name)


def _note_averaging(request: Request, each: Sequence[contrasts.Contrasts], is_exact: Collection[str] = ()) -> None:
    """A ratio is one number for every row only if the variable's terms hold nothing else that varies."""
    model, fixed = request.model, request.at.fixed.keys()
    varying = []
    for one in each if request.audience.population.rows.size > 1 else ():
        others = {name for term in model.specification.terms if one.term in term.variables for name in term.variables}
        if model.family.is_in_parts and not request.quantity.response.is_linear:
            others = set(model.variables)
        is_curved = one.term in one.scenarios.moves and one.term not in is_exact and moderators(model, one.term) is None
        if others - {one.term} - fixed - request.audience.levels.keys() or (is_curved and one.term not in fixed):
            varying.append(one.term)
    if varying:
        request.notes.append(
            f"The ratio for {listing(varying)} differs from row to row, through a product or a curve. This is its "
            "geometric mean; at= gives it for chosen values."
        )


def has_odds(model: Model) -> bool:
    return model.family.ratio is not None and model.family.ratio.kind == "odds"


@checks_keywords
def odds_ratios(model: Model | Any, variables: Any = None, **options: Unpack[Options]) -> Estimates:
    """`exp` of the average change in log-odds: `exp(b)` in a plain logit, relative-risk ratios in a multinomial one."""
    model = as_model(model)
    if model.family.ratio is None or not has_odds(model):
        marginal = "avg_comparisons(comparison='lnor', transform='exp') for the odds ratio of the average probabilities"
        remedy = marginal if model.is_probability() else "percent_changes" if model.family.ratio else "avg_comparisons"
        raise SlopewiseError(
            f"Odds ratios belong to the logit link, and this is a {model.family.name} model. Use {remedy}."
        )
    request = _on_log_scale(model, model.family.ratio, options)
    each = [contrasts.discrete(model, *pair) for pair in contrasts.chosen(model, variables).items()]
    _note_averaging(request, each)
    parts = [request.part(one) for one in each]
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
    request, logged = _on_log_scale(model, ratio, options), model.specification.only_within(is_logarithm)
    each = [
        contrasts.discrete(
            model,
            name,
            "1%" if how is None and name in logged and not model.variables[name].is_discrete else how,
        )
        for name, how in contrasts.chosen(model, variables).items()
    ]
    _note_averaging(request, each, {one.term for one in each if one.changes[0][0].kind == "percent"} & logged)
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
