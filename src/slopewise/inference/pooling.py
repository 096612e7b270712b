"""What pooling says to the reader: whose errors they are, and what held in only some imputations."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from slopewise.errors import SlopewiseError, counted
from slopewise.estimates.numbers import Numbers
from slopewise.estimates.rubin import Matching
from slopewise.model import FittedModel
from slopewise.notes import Note, Topic

T = TypeVar("T")
R = TypeVar("R")
_MOST_OF_A_TOPIC = 3  # notes that differ from one imputation to the next


def each_imputation(job: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """A failure names its imputation, unless that is the first, where any fault of the call itself shows."""
    found: list[R] = []
    try:
        for item in items:
            found.append(job(item))
    except SlopewiseError as error:
        if not found:
            raise
        raise SlopewiseError(f"In imputation {len(found) + 1}: {error}") from error
    return found


def pooled_label(labels: Sequence[str]) -> str:
    """Of the errors."""
    commonest = Counter(labels).most_common(1)[0][0]
    return f"{commonest}, pooled over {len(labels):,} imputations" if commonest else ""


def own_label(model: FittedModel) -> str:
    """Of the errors that it was fitted with, if any."""
    labels = [each.covariance.label if each.covariance else "" for each in model.fits]
    return pooled_label(labels) if model.imputations else labels[0]


def pooled_notes(each: Sequence[Sequence[str]]) -> list[str]:
    counts, shown, notes = Counter(note for own in each for note in dict.fromkeys(own)), Counter[Topic](), []
    for note, count in counts.items():
        topic = note.topic if isinstance(note, Note) else Topic.FIT
        if count == len(each):
            notes.append(note)
        elif shown[topic] < _MOST_OF_A_TOPIC:
            shown[topic] += 1
            notes.append(Note(topic, f"In {count:,} of the {len(each):,} imputations: {note}"))
    return notes


def partial_notes(parts: Sequence[Numbers], matching: Matching) -> Iterator[Note]:
    counts = (~np.isnan(matching.side_by_side([part.estimate for part in parts]))).sum(axis=0)
    if len(partial := counts[(counts > 0) & (counts < len(parts))]):
        yield Note(
            Topic.IMPUTATIONS,
            f"Some imputations cannot give {counted(len(partial), 'estimate')}, as when a level or group is absent. "
            f"Each is pooled over the imputations that can, which are as few as {partial.min()} of {len(parts)}, and "
            "is null if that is only one.",
        )


def shortage_notes(pooled: Numbers, count: int) -> Iterator[Note]:
    """If there are fewer imputations than both of the usual rules ask for.

    They are White, Royston and Wood's (2011), and von Hippel's (2020) for errors that would repeat to within 5%.
    """
    if (shares := pooled.missing_information) is None:
        return
    most = float(np.nanmax(np.where(np.isnan(pooled.std_error), np.nan, shares), initial=0))
    if min(100 * most, 1 + (most / 0.05) ** 2 / 2) > count:  # the note has no figure, so that a report has it once
        yield Note(
            Topic.IMPUTATIONS,
            f"So much information is missing that more imputations are needed: with {count}, the errors would change "
            "noticeably if the data were imputed again. Use one for each percent of missing information.",
        )
