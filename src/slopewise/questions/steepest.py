"""The divide-by-four rule and its kin."""

import dataclasses
from collections.abc import Collection
from typing import Any, Unpack

from slopewise.builders.any_model import as_model
from slopewise.design.expressions import is_step
from slopewise.errors import SlopewiseError, checks_keywords, listing
from slopewise.estimates.combinations import Weighted
from slopewise.families.equations import Intercept
from slopewise.families.links import Link
from slopewise.public.estimates import Estimates
from slopewise.public.model import Model
from slopewise.questions import contrasts
from slopewise.questions.options import Options, refuse_options, refuse_unconditional, settings_of
from slopewise.questions.request import Request


def curve_link(model: Model, job: str) -> Link:
    if model.family.link is None:
        raise SlopewiseError(
            f"{job} belongs to the S-shaped curve of a binary or ordered model, which a {model.family.name} model "
            "does not have. Use slopes or predictions with at=."
        )
    return model.family.link


def moderators(model: Model, name: str) -> set[str] | None:
    """The variables on which the link-scale slope of a number depends; None if it does not enter linearly."""
    specification = model.specification
    others = {other for terms in specification.derivative([name]) for term in terms for other in term.variables}
    for equation, design in zip(specification.equations, specification.designs, strict=True):
        if equation.intercept is Intercept.UNIT:  # the scale divides every slope
            others |= design.variables.keys()
    return None if name in others or name in specification.within(is_step) else others


def _obstacle(model: Model, name: str, fixed: Collection[str]) -> str | None:
    if model.variables[name].is_discrete:
        return f"{name} is not a continuous number, so it has no slope. Use avg_comparisons."
    others = moderators(model, name)
    if others is None:
        return (
            f"{name} does not enter the model linearly, so no single coefficient gives its steepest slope. Use slopes."
        )
    free = sorted(others - set(fixed))
    return f"The slope of {name} depends on {listing(free)}. Fix that with at=." if free else None


@checks_keywords
def max_slopes(model: Model | Any, variables: Any = None, **options: Unpack[Options]) -> Estimates:
    """The steepest that the probability curve gets: `b/4` for a logit. Fix any moderator with `at`."""
    model = as_model(model)
    link = curve_link(model, "The steepest slope")
    refuse_options(options, "max_slopes", "newdata", "by", "wts", "type", "counts")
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
    anywhere = {n: v.typical() if model.sample else 1.0 for n, v in model.variables.items() if n not in at}
    request = Request(model, {**options, "type": "link", "newdata": "mean"}, averaged=True, sets=anywhere)
    request.notes += [f"Left out: {obstacle}" for obstacle in obstacles.values()]
    slopes = [contrasts.derivative(name) for name in names if name not in obstacles]
    parts = [request.part(slope, Weighted((link.steepest,))) for slope in slopes]
    subject = (
        f"probability of passing any one level of {model.outcome.name}"
        if model.family.levels and len(request.outcomes) == 1
        else model.quantity()
    )
    measured = dataclasses.replace(request.measure(parts), compared=None)
    return request.result("max_slopes", parts, measured, quantity=subject, is_probability=True, population="", held="")
