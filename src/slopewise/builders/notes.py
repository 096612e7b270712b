"""What a reader should know about a fit."""

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np

from slopewise.data.sample import Sample
from slopewise.errors import listing
from slopewise.families.binary import Logit
from slopewise.fitting.maximum_likelihood import MaximumLikelihood
from slopewise.model import Outcome
from slopewise.notes import Note, Topic
from slopewise.predictors.quoting import Quoted
from slopewise.predictors.separation import Separation
from slopewise.public.model import Model

_VISIBLE_GAIN = 0.01  # log likelihoods are printed to two decimals


def _separation(separation: Separation, outcome: Outcome, *, takes_firth: bool) -> Iterator[Note]:
    speeds = sorted({float(speed) for cells in separation.crosses for speed in cells.speeds.ravel() if speed})
    for speed, (index, boundary) in itertools.product(reversed(speeds), enumerate(separation.boundaries)):
        if not (found := [cell for cells in separation.crosses for cell in cells.described(index, speed)]):
            continue
        rows = "row" if speed == 1 else "remaining row"
        if any(found):
            rows += f" with {found[0]}" if len(found) == 1 else f" with any of ({listing(found)})"
        event = outcome.event or f"{outcome.name} {'above 0' if boundary.direction[0] < 0 else '= 1'}"
        finding = boundary.finding.format(rows=rows, outcome=outcome.name, event=event)
        yield Note(Topic.SEPARATION, f"Separation: {finding}.")
    if any(cells.variables for cells in separation.crosses):
        remedy = "firth=True gives finite estimates" if takes_firth else "Merge the level for finite estimates"
        yield Note(
            Topic.SEPARATION,
            "A separated level's coefficient is infinite, and effects that set it have no standard error where they "
            f"are at the bound. {remedy}.",
        )


def fit_notes(fit: MaximumLikelihood, outcome: Outcome, sample: Sample, *, is_plain: bool = True) -> tuple[str, ...]:
    """It is plain if the model is this fit alone, with no random effects or working correlation."""
    specification, separation = fit.problem.specification, fit.problem.likelihood.separation
    takes_firth = is_plain and type(specification.family) is Logit and not sample.has_sampling_weights
    notes = [*sample.notes, *_separation(separation, outcome, takes_firth=takes_firth)]
    notes += [
        Note(Topic.FIT, boundary.simpler.format(family=specification.family.name))
        for boundary in fit.simplified
        if boundary.simpler
    ]
    if (gain := fit.runaway_gain * sample.nobs / fit.at.weight) >= _VISIBLE_GAIN:
        kept = f"the {specification.family.name} fit" if fit.simplified else "the highest finite peak"
        text = (
            f"The log likelihood rises by at least {gain:.2f} more as some coefficients run to infinity. That is no "
            f"estimate, and a test at the 1% level does not prefer it, so this is {kept}. Other programs may stop on "
            "that rise, with huge coefficients. Fewer terms in the second equation may remove it."
        )
        notes.append(Note(Topic.FIT, text))
    if (estimability := fit.problem.estimability) is not None:
        quoted = Quoted(fit.predictor)
        if dropped := dict.fromkeys(
            c.term for c, gone in zip(quoted.coefficients, quoted.is_dropped, strict=True) if gone
        ):
            notes.append(
                Note(
                    Topic.COLLINEARITY,
                    f"Dropped {listing(dropped)}: collinear with earlier terms, or an empty cell. "
                    "Whatever depends on it is null.",
                )
            )
        if not separation and estimability.unseen.shape[1] > estimability.aliased.shape[1]:
            is_open = np.isnan(quoted.estimates()) & ~quoted.is_dropped
            terms = dict.fromkeys(each.term for each, own in zip(quoted.coefficients, is_open, strict=True) if own)
            text = f"The rows that bear on {listing(terms)} cannot tell them apart. Whatever depends on that is null."
            notes.append(Note(Topic.COLLINEARITY, text))
    if fit.is_firth:
        notes.append(
            Note(Topic.FIT, "Firth's penalty keeps the coefficients finite, and pulls probabilities toward one half.")
        )
    notes += specification.links.notes
    return tuple(dict.fromkeys(notes))


def with_notes(model: Model, *notes: str) -> Model:
    """After its own, and each only once."""
    return dataclasses.replace(model, notes=tuple(dict.fromkeys((*model.notes, *notes))))
