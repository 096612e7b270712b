"""What a reader should know about a fit."""

from collections.abc import Iterator

from slopewise.data.sample import Sample
from slopewise.design.hidden import hidden_product_notes
from slopewise.errors import listing
from slopewise.fitting.solve import Setup
from slopewise.model import Outcome


def _separation(setup: Setup, outcome: Outcome) -> Iterator[str]:
    crosses = setup.likelihood.separated.cells
    pulls = sorted({float(pull) for cross in crosses for pull in cross.pull if pull}, key=lambda p: (-abs(p), p))
    for pull in pulls:
        found = [cell for cross in crosses for cell in cross.described(pull)]
        cells = found[0] if len(found) == 1 else f"any of ({listing(found)})"
        rows = f"{'no' if pull < 0 else 'every'} {'remaining ' * (abs(pull) < 1)}row with {cells}"
        event = outcome.event or f"{outcome.name} {'above 0' if pull < 0 else '= 1'}"
        yield f"Separation: {rows} has {event}, so those rows predict exactly {int(pull > 0)}."
    if pulls:
        is_binary = setup.likelihood.family.outcome_kind == "binary"
        remedy = "firth=True gives finite estimates" if is_binary else "Merge the level; firth=True helps only a logit"
        yield f"A separated level's coefficient is infinite, and effects that set it have no standard error. {remedy}."


def fit_notes(setup: Setup, outcome: Outcome, sample: Sample) -> tuple[str, ...]:
    design, notes = setup.likelihood.design, [*sample.notes, *_separation(setup, outcome)]
    if setup.aliased:
        notes.append(
            f"Dropped {listing(design.names[column] for column in setup.aliased)}: collinear with earlier terms, or an "
            "empty cell. Whatever depends on it is null."
        )
    if setup.firth:
        notes.append("Firth's penalty keeps the coefficients finite, and pulls probabilities toward one half.")
    return (*notes, *hidden_product_notes(design, sample.glimpse))
