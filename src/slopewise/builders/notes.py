"""What a reader should know about a fit."""

from collections.abc import Iterator

from slopewise.data.sample import Sample
from slopewise.design.hidden import hidden_product_notes
from slopewise.errors import listing
from slopewise.fitting.solve import Setup
from slopewise.model import Outcome


def _separation(setup: Setup, outcome: Outcome) -> Iterator[str]:
    is_binary = setup.likelihood.family.outcome_kind == "binary"
    for sign in (-1, 1):
        cells = [cell for cross in setup.likelihood.separated.cells for cell in cross.described(sign)]
        if cells:
            event = outcome.event or f"{outcome.name} {'above 0' if sign < 0 else '= 1'}"
            remedy = (
                "firth=True gives finite estimates" if is_binary else "firth=True helps only a logit; merge the level"
            )
            yield (
                f"Separation: {'no' if sign < 0 else 'every'} row with {listing(cells).replace(', ', ', or with ')} has "
                f"{event}, so the coefficient is infinite. Those rows predict exactly {int(sign > 0)}, and effects that "
                f"set that level have no standard error. {remedy}."
            )


def fit_notes(setup: Setup, outcome: Outcome, sample: Sample) -> tuple[str, ...]:
    design, notes = setup.likelihood.design, [*sample.notes, *_separation(setup, outcome)]
    if setup.aliased:
        notes.append(
            f"Dropped {listing(design.names[column] for column in setup.aliased)}: collinear with earlier terms, or an "
            "empty cell. Whatever depends on it is null."
        )
    if setup.firth:
        notes.append("Firth's penalty keeps the coefficients finite, and pulls probabilities toward one half.")
    return (*notes, *hidden_product_notes(design, next(sample.rows.in_order(1 << 18)).block))
