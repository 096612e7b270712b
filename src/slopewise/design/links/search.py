"""Finding the links: screen some rows, fit what is left, verify that on all rows, and choose what derives from what."""

import dataclasses
import functools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import Block
from slopewise.data.sample import Sample
from slopewise.design.expressions import ByLevel, Column, Expression, Function, Scope
from slopewise.design.links import forms, screens
from slopewise.design.links.columns import Feature, features_of
from slopewise.design.links.dummies import Meetings
from slopewise.design.links.forms import Candidate, first_that_fits
from slopewise.design.links.links import Derived, Dummies, Links
from slopewise.errors import listing
from slopewise.notes import Note, Topic
from slopewise.runtime.parallel import numerics

_FUNCTION_IN_NAME = re.compile(r"sqrt|square|(^|[_.])(log|ln|sq|root|inv)|(log|ln|sq|root)$", re.IGNORECASE)
_RATIO_IN_NAME = re.compile(r"(^|[_.])(per|pc|ratio)([_.]|$)", re.IGNORECASE)
_MOST_NOTED = 8


def _mentions(one: Feature, other: Feature) -> bool:
    """Whether its name holds the other's. A name of a letter or two must stand apart, as x does in x2 and log_x."""
    name, part = one.name.lower(), other.name.lower()
    if re.fullmatch(r"x\d+", part) and re.fullmatch(r"x\d+", name):  # the columns of an array
        return False
    return part in name if len(part) > 2 else part in re.findall(r"[^\W\d_]+", name)


def _looks_like_ratio(ratio: Feature, above: Feature, below: Feature) -> bool:
    if ratio.is_indicator or _mentions(above, ratio) or _mentions(above, below):
        return False
    is_of_counts = above.is_whole and below.is_whole and not ratio.is_whole
    return is_of_counts or _mentions(ratio, above) or bool(_RATIO_IN_NAME.search(ratio.name))


def _looks_derived(one: Feature, other: Feature) -> bool | None:
    """Whether a user would take the first to be made from the second; None if nothing tells.

    The numbers cannot say, since age is as much the root of its square as that is the square of age.
    """
    signs = [
        (_mentions(one, other), _mentions(other, one)),
        tuple(bool(_FUNCTION_IN_NAME.search(own.name)) for own in (one, other)),
        (other.is_whole, one.is_whole),
    ]
    return next((bool(first) for first, second in signs if first != second), None)


def _curve(one: Feature, other: Feature, scope: Scope) -> Candidate | None:
    """Failing any other sign, a logarithm is the derived one, and then the simpler function, and then the later."""
    ways = [(other, one), (one, other)]
    if (is_reversed := _looks_derived(one, other)) is True:
        ways.reverse()
    found = filter(None, (first_that_fits(y, [x], forms.curves(y, x), scope) for y, x in ways))
    if is_reversed is not None:
        # Against the signs a link must be exact: a whole age is the rounded root of anything near its square.
        return next((own for own in found if own.target is ways[0][0] or own.is_exact), None)
    are_whole = one.is_whole and other.is_whole

    def oddness(link: Candidate) -> tuple[bool, int, bool]:
        is_exponential = link.expression.within(lambda part: isinstance(part, Function) and part.name == "exp")
        is_smaller = np.ptp(link.target.values) < np.ptp(link.parents[0].values)
        return bool(is_exponential), link.parameters, bool(are_whole and is_smaller)

    return min(found, key=oddness, default=None)


def _products(features: Sequence[Feature], scope: Scope) -> Iterator[Candidate]:
    for target, parents in screens.spanned_products(features):
        if (found := first_that_fits(target, parents, forms.products(parents), scope)) is None:
            continue
        # Income is income per head times heads, but nobody made it so.
        for ratio, below in (parents, parents[::-1]) if len(parents) == 2 else ():
            if not _looks_like_ratio(ratio, target, below):
                continue
            if own := first_that_fits(ratio, [target, below], forms.quotients(target, below), scope):
                found = own
        yield found


def _misses(candidates: Sequence[Candidate], block: Block) -> Array:
    return np.array([candidate.misses(block.columns) for candidate in candidates])


def _chosen(candidates: Sequence[Candidate]) -> dict[str, Candidate]:
    """One for each target, and no circle. The most direct is best, and then one whose parents its name mentions."""
    targets, chosen = {link.target.name for link in candidates}, dict[str, Candidate]()

    def rank(link: Candidate) -> tuple[int, ...]:
        is_squared_product = len(link.parents) == 1 and link.parents[0].name in targets
        indirect = sum(parent.name in targets for parent in link.parents) + is_squared_product
        unnamed = sum(not _mentions(link.target, parent) for parent in link.parents)
        return indirect, link.parameters, unnamed, -link.target.position

    def rests_on(link: Candidate, name: str) -> bool:
        return any(
            own.name == name or (own.name in chosen and rests_on(chosen[own.name], name)) for own in link.parents
        )

    for link in sorted(candidates, key=rank):
        if link.target.name not in chosen and not rests_on(link, link.target.name):
            chosen[link.target.name] = link
    return dict(sorted(chosen.items(), key=lambda item: item[1].target.position))


def _in_roots(part: Any, chosen: Mapping[str, Candidate]) -> Any:
    """An expression, or a field of one, with each derived column written out."""
    if isinstance(part, Column | ByLevel):
        return _in_roots(chosen[part.name].expression, chosen) if part.name in chosen else part
    if isinstance(part, tuple):
        return tuple(_in_roots(each, chosen) for each in part)
    if isinstance(part, Expression) and dataclasses.is_dataclass(part):
        return type(part)(*(_in_roots(getattr(part, field.name), chosen) for field in dataclasses.fields(part)))
    return part


def _notes(chosen: Mapping[str, Candidate], derived: Mapping[str, Derived], factors: Sequence[Dummies]) -> list[str]:
    notes = [
        f"{name} is {link.text}, so it moves with {listing(sorted(derived[name].roots))} and has no effect of its own."
        for name, link in chosen.items()
    ]
    if len(notes) > _MOST_NOTED:
        each = "; ".join(f"{name} is {link.text}" for name, link in chosen.items())
        notes = [f"These columns move with those that they are made from, and have no effects of their own: {each}."]
    for factor in factors:
        reference = factor.names[0] if factor.is_complete else "the rows that have none"
        notes.append(
            f"{listing(factor.names)} code one factor: setting one clears the rest, "
            f"and each is compared with {reference}."
        )
    if notes:
        notes[-1] += " linked=False (--no-linked) keeps columns apart."
    return notes


def find_links(sample: Sample, names: Sequence[str], side_by_side: Sequence[Collection[str]]) -> Links:
    """Among these predictors. A copy that is `side_by_side` with its original is collinear, and is left to the fit."""
    with numerics():
        features, scope = features_of(sample, names)
        if not any(own.is_dummy or not own.is_indicator for own in features):
            return Links(were_sought=True)
        numbers = [own for own in features if not own.is_indicator]
        candidates = []
        for one, other in screens.curved_pairs(numbers):
            link = _curve(one, other, scope)
            if link is None and not any(one.name in own and other.name in own for own in side_by_side):
                link = (
                    forms.copy_of(other, one, scope) if _looks_derived(one, other) else forms.copy_of(one, other, scope)
                )
            candidates += [link] if link else []
        if numbers and len(features) > 2:
            candidates += _products(features, scope)
        if meetings := Meetings.of([own for own in features if own.is_indicator], sample.rows, sample.copies):
            candidates += meetings.products()
        if candidates := [link for link in candidates if not link.target.variable.clock]:
            misses = sample.rows.reduce(functools.partial(_misses, candidates))
            candidates = [link for link, count in zip(candidates, misses, strict=True) if not count]
        chosen = _chosen(candidates)
        factors = tuple(meetings.factors(chosen)) if meetings else ()
    derived = {name: Derived(link.target.variable, _in_roots(link.expression, chosen)) for name, link in chosen.items()}
    notes = tuple(Note(Topic.LINKED_COLUMNS, text) for text in _notes(chosen, derived, factors))
    return Links(derived, factors, notes, were_sought=True)
