"""The divide-by-four rule and its kin."""

import dataclasses
from collections.abc import Collection
from typing import Any, Unpack

import numpy as np

from slopewise.data.block import Block
from slopewise.errors import SlopewiseError, checks_keywords, listing
from slopewise.estimates.combinations import Weighted
from slopewise.families.curves import Derivatives
from slopewise.families.links import Link
from slopewise.model import FittedModel
from slopewise.notes import Note, Topic
from slopewise.predictors.base import RESPONSE
from slopewise.predictors.random import STEEPEST_LINE
from slopewise.predictors.scenarios import UNCHANGED, Scenarios
from slopewise.public.estimates import Estimates
from slopewise.public.model import Model
from slopewise.questions import contrasts
from slopewise.questions.ask import ask
from slopewise.questions.link_scale import curve_link, moderators
from slopewise.questions.options import Options, asked_of, refuse_unconditional, settings_of, without_options
from slopewise.questions.question import Question, Setting
from slopewise.runtime.parallel import numerics

_LEAST_BEYOND = 0.01  # of the rows


def _obstacle(model: FittedModel, name: str, fixed: Collection[str]) -> str | None:
    if model.variables[name].is_discrete:
        return f"{name} is not a continuous number, so it has no slope. Use avg_comparisons."
    others = moderators(model, name)
    if others is None:
        return (
            f"{name} does not enter the model linearly, so no single coefficient gives its steepest slope. Use slopes."
        )
    if model.predictor.random == "average":  # the greater a row's variance, the flatter its curve
        if model.specification.reaches(name, model.predictor.slopes):
            return f"{name} has a random slope, so no coefficient gives the population's steepest. Use random='zero'."
        others |= model.specification.links.behind(set(model.predictor.slopes))
    free = sorted(others - set(fixed))
    return f"The slope of {name} depends on {listing(free)}. Fix that with at=." if free else None


def _outside_notes(model: FittedModel, link: Link, at: Scenarios) -> list[Note]:
    """A curve is steepest where its latent value is 0. The data reach that if enough rows lie on each side of it."""
    model = model.fits[0]  # one imputation is enough to tell
    if model.sample is None:
        return []
    columns = model.sample.glimpse
    rows = Block(columns, len(columns[next(iter(model.variables))]))
    with numerics():
        predicted = model.predictor.on(rows).predict(at, RESPONSE, (), with_jacobian=False)[0]
    # (cuts, scenarios, rows): the probability of the event, or of lying above each cut
    above = 1 - np.cumsum(predicted, axis=0)[:-1] if model.family.levels else predicted
    peak = float(Derivatives(link.cdf, np.zeros(1))[0][0])
    beyond = np.minimum((above >= peak).mean(axis=-1), (above <= peak).mean(axis=-1))
    is_reached = (beyond >= _LEAST_BEYOND).any(axis=0)
    if is_reached.all():
        return []
    text = (
        f"{'For some values of at=, the' if is_reached.any() else 'The'} steepest point lies outside the data: it is "
        f"at a probability of {peak:.0%}, and nearly every row lies to one side of that. Use avg_slopes."
    )
    return [Note(Topic.EXTRAPOLATION, text)]


@checks_keywords
@without_options("newdata", "where", "by", "wts", "type", "counts")
def max_slopes(model: Model | Any, variables: Any = None, **options: Unpack[Options]) -> Estimates:
    """The steepest that the probability curve gets: `b/4` for a logit. Fix any moderator with `at`.

    Example:
        >>> model = sw.fit("sex ~ body_mass_g * species", "example:penguins")
        >>> result = sw.max_slopes(model, at={"species": "Adelie"})
    """
    model = asked_of(model, options)
    link = curve_link(model, "The steepest slope")
    refuse_unconditional(options, "The steepest slope")
    at = settings_of(options)
    names = [
        n for n in contrasts.chosen(model, variables) if variables is not None or not model.variables[n].is_discrete
    ]
    obstacles = {name: obstacle for name in names if (obstacle := _obstacle(model, name, at))}
    if (obstacles and variables is not None) or len(obstacles) == len(names):
        raise SlopewiseError(
            " ".join(obstacles.values()) or "The model has no continuous predictor. Use avg_comparisons."
        )
    anywhere = {n: v.typical() if model.nobs else 1.0 for n, v in model.variables.items() if n not in at}
    setting = Setting.of(model, {**options, "type": "link", "newdata": "mean"}, averaged=True, sets=anywhere)
    slopes = [contrasts.derivative(name) for name in names if name not in obstacles]
    meaning = model.meaning("max_slopes", is_same_for_all_rows=True)
    if len(model.predictor.quantity(setting.target).outcomes) > 1:
        meaning = dataclasses.replace(meaning, is_cumulative=True)
    elif model.family.levels:
        meaning = dataclasses.replace(meaning, quantity=f"probability of passing any one level of {model.outcome.name}")
    if model.predictor.random == "average":
        effects = [setting.effect(slope, target=STEEPEST_LINE) for slope in slopes]
    else:
        effects = [setting.effect(slope, Weighted((link.steepest,))) for slope in slopes]
    notes = [Note(Topic.QUESTION, f"Left out: {obstacle}") for obstacle in obstacles.values()]
    asked = {slope.term for slope in slopes}
    others = Scenarios(setting.at.count, {name: own for name, own in setting.at.fixed.items() if name not in asked})
    notes += _outside_notes(model, link, others if others.fixed else UNCHANGED)
    return ask(Question(setting, meaning, effects, slopes, notes=notes), model)
