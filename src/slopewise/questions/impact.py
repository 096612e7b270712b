"""What an exposure means for a population: the number needed to treat, and the attributable fraction."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from slopewise.design.expressions import Quotient, minus
from slopewise.errors import SlopewiseError, listing
from slopewise.estimates.combinations import HI, LO, Symbolic
from slopewise.estimates.meaning import Change
from slopewise.estimates.numbers import Numbers
from slopewise.model import FittedModel
from slopewise.notes import Note, Topic
from slopewise.predictors.base import Target
from slopewise.predictors.scenarios import Scenarios
from slopewise.questions import contrasts
from slopewise.questions.contrasts import Contrasts

ATTRIBUTABLE = Symbolic(Quotient(minus(HI, LO), HI))


def has_risks(model: FittedModel, target: Target) -> bool:
    """Whether the predictions are risks, rates or other amounts with a true zero."""
    return model.is_probability(target) or model.predictor.quantity(target).support == "positive"


def require_risks(model: FittedModel, target: Target, comparison: str) -> None:
    if not has_risks(model, target):
        raise SlopewiseError(
            f"comparison={comparison!r} needs probabilities or rates, not the {model.quantity(target).rstrip(',')}. "
            "Use 'difference'."
        )


def _against_observed(model: FittedModel, pairs: Contrasts) -> Contrasts:
    """Each low value among the pairs, against the rows as they are."""
    name = pairs.term
    lows = {int(low): change.low for low, (change,) in zip(pairs.inputs[:, 0], pairs.changes, strict=True)}
    values, count = pairs.scenarios.fixed[name][list(lows)], len(lows)
    kind = np.intp if model.variables[name].kind == "factor" else float
    # x * 0 + low sets the variable, and the last scenario's x * 1 + 0 leaves it.
    move = (np.append(np.zeros(count), 1).astype(kind), np.append(values, 0).astype(kind))
    return dataclasses.replace(
        pairs,
        labels=[f"observed - {low}" for low in lows.values()],
        changes=[(Change(name, "values", low, "observed"),) for low in lows.values()],
        scenarios=Scenarios(count + 1, moves={name: move}),
        inputs=np.column_stack([np.arange(count), np.full(count, count)]),
    )


def removals(model: FittedModel, variables: Any) -> tuple[list[Contrasts], list[Note]]:
    """The contrasts of an attributable fraction. A number has a low value only if it is given one."""
    each = [contrasts.discrete(model, *pair) for pair in contrasts.chosen(model, variables).items()]
    notes, stepped = [], [one.term for one in each if one.term not in one.scenarios.fixed]
    if stepped:
        remedy = f"Give two values, as in variables={{{stepped[0]!r}: [low, high]}}, or 'iqr' or 'minmax'."
        if variables is not None or len(stepped) == len(each):
            raise SlopewiseError(f"An attributable fraction needs a low value of {listing(stepped)}. {remedy}")
        notes = [Note(Topic.QUESTION, f"Left out {listing(stepped)}, for want of a low value. {remedy}")]
    if dummies := [one.term for one in each if model.specification.links.siblings([one.term])]:
        text = f"The fraction attributable to {listing(dummies)} is the whole factor's: all its dummies are cleared."
        notes.append(Note(Topic.LINKED_COLUMNS, text))
    return [_against_observed(model, one) for one in each if one.term not in stepped], notes


def unbounded_notes(needed: Numbers) -> Iterator[Note]:
    columns = needed.columns()
    if np.any(columns["conf_low"] > columns["conf_high"]):
        yield Note(
            Topic.QUESTION,
            "Where the difference may be 0, the number needed may be infinite. Its interval then runs from a positive "
            "limit (one more event) to infinity to a negative one (one fewer), and contrasts of it have no error.",
        )
