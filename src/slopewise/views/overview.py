"""The questions that are worth asking of any model, as `slopewise explain` and the report ask them."""

import itertools
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

from slopewise.errors import SlopewiseError, require_choice
from slopewise.notes import Topic, is_about
from slopewise.predictors.base import RESPONSE
from slopewise.public.estimates import Estimates
from slopewise.public.model import Model
from slopewise.questions.contrasts import chosen
from slopewise.questions.effects import avg_slopes
from slopewise.questions.interactions import avg_interactions
from slopewise.questions.options import Options, target_of
from slopewise.questions.predictions import avg_predictions
from slopewise.questions.ratios import has_odds, odds_ratios, percent_changes
from slopewise.questions.steepest import max_slopes

_MOST_INTERACTIONS = 6


def product_pairs(model: Model) -> list[tuple[str, str]]:
    """The pairs of predictors that share a term."""
    order = {name: position for position, name in enumerate(model.predictor.explanatory)}
    held = (model.specification.links.behind(term.variables) for term in model.specification.terms)
    shared = (sorted(names & order.keys(), key=order.__getitem__) for names in held)
    return list(dict.fromkeys(pair for names in shared for pair in itertools.combinations(names, 2)))


def _parts(model: Model) -> dict[str, Collection[str]]:
    """The two values of `type` that make up a two-part model's mean, each with the variables that move it."""
    specification = model.specification
    moving = {
        each.name: design.variables for each, design in zip(specification.equations, specification.designs, strict=True)
    }
    if "zero" not in moving:
        return {}
    return {"zero": moving["zero"], "positive" if model.has_hurdle else "count": moving["count"]}


def _if_it_applies(ask: Callable[..., Estimates], *arguments: Any, **options: Any) -> Estimates | None:
    try:
        return ask(*arguments, **options)
    except SlopewiseError:
        return None


def focus_first(model: Model, variables: Any, focus: str | None) -> Any:
    if focus is None:
        return variables
    require_choice("predictor to focus on named", focus, model.predictor.explanatory)
    return {focus: None, **chosen(model, variables)}


@dataclass(frozen=True)
class Overview:
    model: Model
    effects: Estimates
    ratios: Estimates | None  # odds ratios or percent changes
    steepest: Estimates | None
    interactions: dict[tuple[str, str], Estimates]
    by_type: dict[str, Estimates] = field(default_factory=dict)  # in a model of two parts, the effects on each
    focus: str | None = None  # its rows come first
    has_own_errors: bool = True  # those of the model, and not of a `vcov` that was asked for

    @classmethod
    def of(cls, model: Model, variables: Any, options: Options, focus: str | None = None) -> "Overview":
        variables = focus_first(model, variables, focus)
        if not model.predictor.explanatory:
            return cls(model, avg_predictions(model, **options), None, None, {})
        effects = avg_slopes(model, variables, **options)
        others: Any = {key: value for key, value in options.items() if key not in ("hypothesis", "transform")}
        of_curve = {key: others[key] for key in ("vcov", "conf_level", "at", "random") if key in others}
        names = chosen(model, variables)
        pairs = [pair for pair in product_pairs(model) if names.keys() & set(pair)]
        pairs = sorted(pairs, key=lambda pair: focus not in pair)[:_MOST_INTERACTIONS]
        numbers = variables and [name for name in names if not model.variables[name].is_discrete]
        target = target_of(options)
        ratios = odds_ratios if has_odds(model) or target.name == "zero" else percent_changes
        of_ratios = others if target.name in ("zero", "count", "positive") else {**others, "type": None}
        by_type = {}
        for part, reached in _parts(model).items() if target == RESPONSE else ():
            if own := {name: how for name, how in names.items() if model.specification.reaches(name, reached)}:
                by_type[part] = avg_slopes(model, own, **{**others, "type": part})
        steepest = _if_it_applies(max_slopes, model, numbers, **of_curve)
        if steepest and any(is_about(note, Topic.EXTRAPOLATION) for note in steepest.notes):
            steepest = None
        return cls(
            model,
            effects,
            _if_it_applies(ratios, model, variables, **of_ratios),
            steepest,
            {pair: found for pair in pairs if (found := _if_it_applies(avg_interactions, model, pair, **others))},
            by_type,
            focus,
            has_own_errors=options.get("vcov") is None,
        )

    @property
    def notes(self) -> tuple[str, ...]:
        results = filter(None, (self.effects, self.ratios, *self.by_type.values(), *self.interactions.values()))
        return tuple(dict.fromkeys(note for result in results for note in result.notes))
