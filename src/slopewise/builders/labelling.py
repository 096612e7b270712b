"""Gives a fitted model the user's names for its variables, its levels and its event."""

import dataclasses
import functools
import re
from collections.abc import Sequence

from slopewise.data.codebook import Codebook, Labels, parse_labels
from slopewise.data.variables import Variable
from slopewise.errors import SlopewiseError
from slopewise.model import FittedModel, Outcome
from slopewise.notes import Note, Topic
from slopewise.public.model import Model
from slopewise.sources.table import Level, Table

_AFFIRMATIVE = ("1", "true", "yes", "y")


def columns_of(model: FittedModel) -> list[str]:
    """All that may be labelled."""
    in_data = model.sample.rows.source.names if model.sample else ()
    return list(dict.fromkeys([*model.variables, model.outcome.key, *in_data]))


def levels_in(models: Sequence[FittedModel], name: str) -> tuple[Level, ...] | None:
    """With those in rows that a fit left out, so that one dict serves every subgroup. A stream's are not known."""
    found: list[Level] = []
    for model in models:
        source = model.sample.rows.source if model.sample else None
        if name in model.variables:
            found += model.variables[name].levels
        if name == model.outcome.key:
            found += model.family.levels
        if source is not None and name in source.names:
            if not isinstance(source, Table):
                return None
            found += source.factor(name).levels
        event = model.outcome.level if name == model.outcome.key else None
        if event is not None and not Variable(name, "factor", tuple(found)).has(event):
            return None  # another library kept only the event's name
    return tuple(dict.fromkeys(found)) or None


def _outcome(outcome: Outcome, codebook: Codebook) -> Outcome:
    title = codebook.titles.get(outcome.key) or codebook.titles.get("".join(outcome.key.split()))
    name = title or outcome.name
    if outcome.level is None:
        return dataclasses.replace(
            outcome, name=name, event=outcome.event and outcome.event.replace(outcome.name, name)
        )
    own = codebook.levels.get(outcome.key, {}).get(outcome.level)
    is_affirmative = (own or outcome.level).lower() in _AFFIRMATIVE
    if title and is_affirmative:
        event = title
    elif own and not title and not is_affirmative:
        event = own
    elif own or title:
        event = f"{name} = {own or outcome.level}"
    else:
        return outcome
    return dataclasses.replace(outcome, name=name, event=event)


def _with_titles(note: str, codebook: Codebook) -> str:
    """The note on dropped rows counts them by column, as in "(age: 3, sex: 1)"."""
    if not isinstance(note, Note) or note.topic is not Topic.DROPPED_ROWS:
        return note
    return Note(note.topic, re.sub(r"(?<=[( ])[^\s(,]+(?=: \d)", lambda match: codebook.title(match[0]), note))


def with_codebook(model: Model, codebook: Codebook) -> Model:
    merged = model.labels | codebook
    outcome = _outcome(dataclasses.replace(model.outcome, written=model.outcome.key), merged)
    notes = tuple(_with_titles(note, merged) for note in model.notes)
    imputations = tuple(with_codebook(each, codebook) for each in model.fits) if model.imputations else ()
    return dataclasses.replace(model, labels=merged, outcome=outcome, notes=notes, imputations=imputations)


def labelled(model: Model, labels: Labels | None) -> Model:
    if labels is None:
        return model
    codebook = parse_labels(labels, columns_of(model), functools.partial(levels_in, [model]))
    titles = [codebook.titles[name] for name in model.variables if name in codebook.titles]
    if twice := [title for title in titles if titles.count(title) > 1]:
        raise SlopewiseError(f"Two predictors would both be called {twice[0]!r}. Give each its own label.")
    plain = {**codebook.titles, **{f"{k}[{at}]": v for k, own in codebook.levels.items() for at, v in own.items()}}
    recipe = f"{model.recipe.removesuffix(')')}, labels={plain!r})"
    return dataclasses.replace(with_codebook(model, codebook), recipe=recipe)
