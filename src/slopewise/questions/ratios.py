"""Odds ratios and percent changes: average differences on the link scale, exponentiated."""

import dataclasses
import functools
import math
from collections.abc import Collection, Sequence
from typing import Any, Unpack

import numpy as np

from slopewise.arrays import Array
from slopewise.design.expressions import Constant, Function, is_logarithm, times
from slopewise.errors import SlopewiseError, checks_keywords, listing
from slopewise.estimates.combinations import LO, Symbolic
from slopewise.estimates.meaning import Meaning
from slopewise.estimates.numbers import Numbers
from slopewise.estimates.scales import PERCENT, RATIO
from slopewise.families.counts import Counts
from slopewise.families.equations import Intercept, Ratio
from slopewise.inference.measure import Measured
from slopewise.model import FittedModel
from slopewise.notes import Note, Topic
from slopewise.predictors.base import LINK, Target
from slopewise.predictors.random import LOG_OF_AVERAGE
from slopewise.public.estimates import Estimates
from slopewise.public.model import Model
from slopewise.questions import contrasts
from slopewise.questions.ask import ask
from slopewise.questions.link_scale import link_equations, moderators
from slopewise.questions.options import Options, asked_of
from slopewise.questions.question import Evaluate, Question, Setting


def _zero_equation(model: FittedModel) -> int | None:
    return next((index for index, each in enumerate(model.specification.equations) if each.name == "zero"), None)


def _on_log_scale(model: FittedModel, verb: str, ratio: Ratio, options: Options) -> tuple[Setting, Meaning]:
    """The setting's target is the logarithm of what the ratio is of."""
    asked = options.get("type")
    if asked == "zero":
        raise SlopewiseError("type='zero' is a probability, not a mean. Use odds_ratios or avg_comparisons for it.")
    allowed = ("link", "response", "count", "positive") if "positive" in model.family.quantities else ("link",)
    if asked not in (None, *allowed) or options.get("counts") is not None:
        raise SlopewiseError(
            "This shortcut works on the link scale, so type= and counts= do not apply. Drop it, or use avg_comparisons."
        )
    if asked == "link" and ratio.log_of != "link":  # in a model of two parts, the link is that of the count
        asked = "count"
    if asked in ("count", "positive"):
        name, meaning = str(asked), model.meaning(verb, Target(str(asked)))
    else:
        quantity = ratio.phrase.format(model.outcome.subject)
        name, meaning = ratio.log_of, model.meaning(verb, LINK, quantity=quantity, is_plural=ratio.kind == "odds")
    is_link = name in ("link", "count") or (name == "positive" and not isinstance(model.family, Counts))
    setting = Setting.of(model, {**options, "type": name}, averaged=True)
    target, random = LINK if is_link else Target(name, form="logarithm"), model.predictor.random
    if random and ratio.kind == "odds":
        meaning = dataclasses.replace(meaning, random="within")
    elif random in ("average", "fitted") and is_link and asked != "link":
        target, meaning = LOG_OF_AVERAGE, dataclasses.replace(meaning, random=random)
    return dataclasses.replace(setting, target=target), meaning


def _linear_equations(model: FittedModel, target: Target, name: str) -> list[int] | None:
    """The equations whose coefficients give the variable's effect on the target; None if it passes through a curve."""
    zero = _zero_equation(model)
    if target.equation is not None:
        return [target.equation]
    if target == LOG_OF_AVERAGE:
        return list(range(len(model.predictor.evaluated.equations)))
    if target == LINK:
        return link_equations(model) if zero is None else [0]
    # Unless the counts are truncated, a mean of two parts is exp(xb) times one less the zero equation's probability.
    is_truncated = target.name == "positive" or (model.has_hurdle and isinstance(model.family, Counts))
    is_in_zero = zero is not None and model.specification.reaches(name, model.specification.designs[zero].variables)
    return None if is_truncated or is_in_zero else [0]


def _varies(model: FittedModel, setting: Setting, one: contrasts.Contrasts, is_exact: bool) -> bool:
    """A ratio is one number for every row only if the variable's terms hold nothing else that varies."""
    specification, equations = model.predictor.evaluated, _linear_equations(model, setting.target, one.term)
    others = set(model.variables) if equations is None else set()
    for index in equations or ():
        design = specification.designs[index]
        reached = design.touching([one.term, *specification.links.following([one.term])])
        others.update(name for place in reached for name in design.terms[place].variables)
        if specification.equations[index].intercept is Intercept.UNIT:  # the scale divides every coefficient
            others.update(design.variables)
    if specification.links.behind(others - {one.term}) - {one.term, *setting.at.fixed, *setting.rows.by}:
        return True
    starts_anywhere = one.term in one.scenarios.moves and one.term not in setting.at.fixed
    if equations is None:
        return starts_anywhere
    return starts_anywhere and not is_exact and moderators(model, one.term, equations) is None


def _averaging_notes(
    model: FittedModel, setting: Setting, each: Sequence[contrasts.Contrasts], exact: Collection[str] = ()
) -> list[Note]:
    varying = [one.term for one in each if _varies(model, setting, one, one.term in exact)]
    if not varying:
        return []
    text = (
        f"The ratio for {listing(map(model.codebook.title, varying))} differs from row to row, through a product or a "
        "curve. This is its geometric mean; at= gives it for chosen values."
    )
    return [Note(Topic.QUESTION, text)]


def _on_any_row(question: Question, model: FittedModel) -> Question:
    """A ratio that is the same in every row needs none, so a model that was loaded without its data can give it."""
    rows = question.setting.rows
    is_of_sample = rows.newdata is None and not rows.by and rows.where is None and rows.wts is None
    if model.sample is not None or model.nobs is None or not is_of_sample or question.averaging_notes:
        return question
    setting = dataclasses.replace(question.setting, rows=dataclasses.replace(rows, newdata="mean"))
    meaning = dataclasses.replace(question.meaning, is_same_for_all_rows=True)
    return dataclasses.replace(question, setting=setting, meaning=meaning)


def _random_slope_notes(model: FittedModel, setting: Setting, each: Sequence[contrasts.Contrasts]) -> list[Note]:
    if setting.target != LINK or model.predictor.random == "fitted":
        return []
    if not (names := [one.term for one in each if model.specification.reaches(one.term, model.predictor.slopes)]):
        return []
    text = f"The ratio for {listing(map(model.codebook.title, names))} differs between groups, by a random slope."
    return [Note(Topic.QUESTION, f"{text} This is its median.")]


def has_odds(model: FittedModel) -> bool:
    return model.family.ratio is not None and model.family.ratio.kind == "odds"


def _odds(model: FittedModel, options: Options) -> tuple[Setting, Meaning]:
    zero, ratio = _zero_equation(model), model.family.ratio
    if zero is not None and options.get("type") == "zero":
        if model.zero_link != "logit":
            raise SlopewiseError(
                f"Odds ratios belong to the logit link, and this zero equation is a {model.zero_link}. Use "
                "avg_comparisons(type='zero')."
            )
        event = f"{model.outcome.name} {'= 0' if model.has_hurdle else 'always being 0'}"
        meaning = model.meaning("odds_ratios", LINK, quantity=f"odds of {event}", event=event, is_plural=True)
        return dataclasses.replace(Setting.of(model, options, averaged=True), target=Target(equation=zero)), meaning
    if ratio is not None and has_odds(model):
        return _on_log_scale(model, "odds_ratios", ratio, options)
    if model.zero_link == "logit":
        remedy = "type='zero' for the odds of a zero, or percent_changes"
    elif model.is_probability():
        remedy = "avg_comparisons(comparison='lnor', transform='exp') for the odds ratio of the average probabilities"
    else:
        remedy = "percent_changes" if ratio else "avg_comparisons"
    raise SlopewiseError(
        f"Odds ratios belong to the logit link, and this is a {model.family.name} model. Use {remedy}."
    )


@checks_keywords
def odds_ratios(model: Model | Any, variables: Any = None, **options: Unpack[Options]) -> Estimates:
    """`exp` of the average change in log-odds: `exp(b)` in a plain logit, relative-risk ratios in a multinomial one.

    In a zero-inflated or hurdle model, `type="zero"` gives those of the zero equation.

    Example:
        >>> model = sw.fit("sex ~ body_mass_g + species", "example:penguins")
        >>> result = sw.odds_ratios(model, {"body_mass_g": 100})
    """
    model = asked_of(model, options)
    setting, meaning = _odds(model, options)
    each = [contrasts.discrete(model, *pair) for pair in contrasts.chosen(model, variables).items()]
    question = Question(
        setting,
        dataclasses.replace(meaning, comparison="ratio"),
        [setting.effect(one) for one in each],
        each,
        reported_as=functools.partial(Numbers.mapped, function=Symbolic(Function("exp", LO)), scale=RATIO),
        notes=_random_slope_notes(model, setting, each),
        averaging_notes=_averaging_notes(model, setting, each),
    )
    return ask(_on_any_row(question, model), model)


def _approximate(factors: Array, logs: Measured, evaluate: Evaluate) -> dict[str, Array]:
    """`factors` is (contrasts,): what turns a difference of logarithms into the usual shortcut."""
    estimate = logs.numbers.estimate
    return {"approximate": estimate * np.repeat(factors, len(estimate) // len(factors))}


@checks_keywords
def percent_changes(model: Model | Any, variables: Any = None, **options: Unpack[Options]) -> Estimates:
    """The exact percent change in the mean (or, in a logit, the odds), beside the shortcut `100 b` in `approximate`.

    A variable that enters only through a logarithm moves by 1%, and its `approximate` is the elasticity. In a
    zero-inflated or hurdle model the mean is the overall one, unless `type` is `"count"` or `"positive"`.

    Example:
        >>> model = sw.fit("log(body_mass_g) ~ sex + species", "example:penguins", "linear")
        >>> result = sw.percent_changes(model)
    """
    model = asked_of(model, options)
    if (ratio := model.family.ratio) is None:
        raise SlopewiseError(
            f"Percent changes need a log outcome, a log link or a logit, and this is a {model.family.name} model of "
            f"{model.outcome.name}. Use avg_comparisons(comparison='lift') instead."
        )
    setting, meaning = _on_log_scale(model, "percent_changes", ratio, options)
    logged = model.specification.only_within(is_logarithm) - model.specification.links.roots
    each = []
    for name, how in contrasts.chosen(model, variables).items():
        is_elasticity = how is None and name in logged and not model.variables[name].is_discrete
        each.append(contrasts.discrete(model, name, "1%" if is_elasticity else how))
    changes = [change for one in each for (change,) in one.changes]
    rates = [c.size / math.log1p(c.size / 100) if c.kind == "percent" else 100.0 for c in changes]
    percent = Symbolic(times(Constant(100), Function("expm1", times(Constant(ratio.factor), LO))))
    by_percent = {change.variable for change in changes if change.kind == "percent"}
    question = Question(
        setting,
        dataclasses.replace(meaning, comparison="percent"),
        [setting.effect(one) for one in each],
        each,
        reported_as=functools.partial(Numbers.mapped, function=percent, scale=PERCENT),
        beside=[functools.partial(_approximate, ratio.factor * np.array(rates))],
        notes=_random_slope_notes(model, setting, each),
        averaging_notes=_averaging_notes(model, setting, each, by_percent & logged),
    )
    return ask(_on_any_row(question, model), model)
