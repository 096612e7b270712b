"""`slopewise coefficients`: probabilities and effects from the table in a paper, with no data."""

import argparse
from typing import Any

import slopewise as sw
from slopewise.cli import overview, values
from slopewise.cli.commands import Reply
from slopewise.errors import SlopewiseError
from slopewise.present import sentences
from slopewise.public.estimates import Estimates
from slopewise.public.model import Model
from slopewise.questions.link_scale import moderators


def _effects(model: Model, at: dict[str, Any]) -> list[Estimates]:
    """From the first value given to the last; where only one is given, the slope there."""
    found = []
    for name, own in at.items():
        others = {other: given for other, given in at.items() if other != name}
        newdata = {other: given[:1] for other, given in at.items()}
        pair = {name: [own[0], own[-1]]}
        found.append(
            sw.avg_comparisons(model, pair, at=others, newdata=newdata)
            if len(own) > 1
            else sw.avg_slopes(model, name, at=at)
        )
    return found


def _terms(words: list[str]) -> dict[str, float]:
    terms: dict[str, float] = {}
    for word in words:
        term, _, text = word.rpartition("=")
        if not term or term in terms:
            raise SlopewiseError(
                f"{word!r} must be a term of its own with its coefficient, such as age=0.05. Correct it."
            )
        terms[term] = values.number(text, term)
    return terms


def coefficients(given: argparse.Namespace) -> Reply:
    model = sw.from_coefficients(_terms(given.terms), given.family)
    at = values.settings(model, given.at)
    if absent := [name for name in model.variables if not at.get(name)]:
        raise SlopewiseError(
            "There are no data, so every variable needs values. "
            f"Add {' '.join(f'--at {name}=0,1' for name in absent)}, with your own values."
        )
    if given.effects:
        return Reply(sw.avg_slopes(model, at=at), notes=model.notes)
    predictions = sw.avg_predictions(model, at=at)
    if given.format != "table":
        return Reply(predictions, notes=model.notes)
    lines = []
    for result in _effects(model, at):
        lines += [*sentences.findings(result, 4), *sentences.remainder(result, 4)]
    if at and model.family.ratio is not None:
        ratios = sw.odds_ratios if model.is_probability() else sw.percent_changes
        first = {name: own[0] for name, own in at.items()}
        is_plain = all(moderators(model, name) == set() for name in at)
        result = ratios(model, newdata=first) if is_plain else ratios(model, at=first)
        lines += [*sentences.findings(result), *sentences.remainder(result)]
    return Reply(
        predictions, f"{overview.table(predictions, given.digits)}\n\n{overview.bullets(lines)}".strip(), model.notes
    )
