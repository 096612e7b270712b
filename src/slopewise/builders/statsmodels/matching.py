"""The terms behind the matrix of a second equation, for which statsmodels keeps no formula.

A variable that is in both equations must be known as one, or its effect would miss what passes through the second.
"""

import functools
import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from slopewise.arrays import Array
from slopewise.builders.foreign import add_column
from slopewise.builders.refit import quoted
from slopewise.builders.statsmodels.fitted import Fitted
from slopewise.builders.statsmodels.specs import Factor, Term, gives_again, spec_of, terms_of
from slopewise.builders.statsmodels.translate import categories_in, columns_behind
from slopewise.errors import SlopewiseError
from slopewise.sources.table import Level, plain

_GLANCE = 64  # rows that rule out nearly every wrong guess
_MOST_MULTIPLIED = 40  # numbers, or levels of a factor, among which a product is sought
_CURVES = {"{}": np.asarray, "log({})": np.log, "I({}**2)": np.square, "sqrt({})": np.sqrt, "log1p({})": np.log1p}


class _Guess(NamedTuple):
    term: Term
    values: Array  # (rows,)
    level: tuple[str, Level] | None = None  # the column and value that it indicates


def _curved(curve: Any, name: str, table: Any) -> Array:
    return np.asarray(curve(table[name].to_numpy(dtype=float, na_value=np.nan)))


def _is_level(name: str, level: Level, table: Any) -> Array:
    return np.asarray((table[name] == level).to_numpy(dtype=float, na_value=0))


def _are_same(column: Array, values: Array, *, up_to_a_line: bool = False) -> bool:
    """Beside an intercept, any centring or scaling gives the same model."""
    for own, other in ((column[:_GLANCE], values[:_GLANCE]), (column, values)):
        if not np.isfinite(other).all():
            return False
        if up_to_a_line:
            own, other = own - own.mean(), other - other.mean()
            other = other * (own @ other) / (other @ other + 1e-300)
        if np.abs(own - other).max() > 1e-9 * np.abs(column[:_GLANCE]).max() + 1e-9 * np.abs(own).max():
            return False
    return True


def _number(frame: Any, name: str, written: str = "{}") -> _Guess:
    evaluate = functools.partial(_curved, _CURVES[written], name)
    code = f"`{name}`" if written == "{}" else written.format(quoted(name))
    return _Guess((Factor(code, evaluate),), evaluate(frame))


def _level(frame: Any, name: str, level: Level) -> _Guess:
    evaluate = functools.partial(_is_level, name, level)
    return _Guess((Factor(f"I({quoted(name)} == {level!r})", evaluate),), evaluate(frame), (name, level))


def _numbers(frame: Any, names: Sequence[str], factors: Collection[str]) -> list[str]:
    return [name for name in names if name not in factors and frame[name].dtype.kind in "biuf"]


def _from_columns(column: Array, frame: Any, names: Sequence[str], factors: Collection[str]) -> Iterator[_Guess]:
    """What the table's columns might have made, the plainest first."""
    numbers = _numbers(frame, names, factors)
    yield from (_number(frame, name) for name in numbers)
    if np.isin(column, (0, 1)).all():
        for name in names:
            if not pd.isna(level := frame[name].iloc[int(column.argmax())]) and frame[name].dtype.kind not in "mM":
                yield _level(frame, name, plain(level))
    yield from (_number(frame, name, written) for written in list(_CURVES)[1:] for name in numbers)


def _with_whole_factors(guesses: Sequence[_Guess], frame: Any, numbers: Collection[str], spare: int) -> list[Term]:
    """Dummies for all the levels of a column, but for `spare`, are that column as a factor."""
    terms = []
    for guess in guesses:
        term = guess.term
        if guess.level and (name := guess.level[0]) not in numbers:
            shown = [other.level[1] for other in guesses if other.level and other.level[0] == name]
            left = [level for level in map(plain, frame[name].unique()) if level not in shown]
            if len(left) <= spare:
                if guess.level[1] != shown[0]:  # the first dummy has brought the whole factor
                    continue
                term = (Factor(f"`{name}`", np.asarray, (*left, *shown)),)
        terms.append(term)
    return terms


def _shared_terms(matrix: Array, fitted: Fitted, main: Sequence[Term]) -> tuple[list[Term], set[int]]:
    """Those of the formula whose columns are all in the matrix too, and the places of those columns."""
    terms, taken = [], set()
    spans = fitted.spec.term_slices.values() if fitted.spec is not None else ()
    for term, span in zip(main, spans, strict=False):
        places = [
            next((place for place, column in enumerate(matrix.T) if _are_same(column, own)), -1)
            for own in fitted.exog.T[span]
        ]
        if term and places and min(places) >= 0:
            terms.append(term)
            taken.update(places)
    return terms, taken


def _unmatched(frame: Any, column: Array, name: str, keyword: str, is_from_formula: bool) -> _Guess:
    """A variable of its own. Beside a formula, one without a plain name was more likely made from others."""
    is_named = not re.fullmatch(r"x\d+", name)
    if is_from_formula and keyword != "exog_precision" and not (is_named and name.isidentifier()):
        raise SlopewiseError(
            f"Column {name!r} of {keyword} matches nothing in the table, so slopewise cannot tell which variables move "
            f"it. Make {keyword} with patsy.dmatrix, or add the column to the table and pass that as data=."
        )
    return _number(frame, add_column(frame, name if is_named else f"{keyword.removeprefix('exog_')}_{name}", column))


def _product(column: Array, singles: Sequence[_Guess]) -> _Guess | None:
    for one, other in itertools.combinations(singles, 2):
        is_likely = _are_same(column[:_GLANCE], one.values[:_GLANCE] * other.values[:_GLANCE])
        if is_likely and _are_same(column, product := one.values * other.values):
            return _Guess(one.term + other.term, product)
    return None


def _names(given: Any, varying: Sequence[int]) -> dict[int, str]:
    """By place. statsmodels numbers those that have none."""
    names = {place: f"x{number}" for number, place in enumerate(varying, 1)}
    return names | {place: name for place, name in enumerate(getattr(given, "columns", ())) if isinstance(name, str)}


def matched_terms(given: Any, keyword: str, fitted: Fitted, main: Sequence[Term], frame: Any) -> list[Term]:
    """`given` is the matrix, and `main` the terms of the first equation."""
    is_from_formula, matrix = fitted.spec is not None, np.asarray(given, dtype=float)
    spec = spec_of(given) if is_from_formula else None  # a matrix straight from patsy or formulaic knows its terms
    if spec is not None and gives_again(spec, frame, list(spec.column_names), matrix, 1e-5):
        return terms_of(spec)
    varying = [place for place, column in enumerate(matrix.T) if np.ptp(column)]
    names, has_intercept = _names(given, varying), bool(np.delete(matrix, varying, axis=1).any())
    in_main = [factor for term in main for factor in term]
    used, factors = columns_behind(in_main, frame.columns), categories_in(in_main, frame.columns)
    # With a fit from arrays, the table's other columns may be what the first equation's were made from.
    others = [name for name in frame.columns if name not in used and name != fitted.outcome and is_from_formula]
    shared, taken = _shared_terms(matrix, fitted, main)

    def single(place: int) -> _Guess | None:
        column, named = matrix[:, place], [name for name in (*used, *others) if name == names[place]]
        guesses = (guess for each in (named, used, others) for guess in _from_columns(column, frame, each, factors))
        return next((own for own in guesses if _are_same(column, own.values, up_to_a_line=has_intercept)), None)

    with np.errstate(all="ignore"):
        found = {place: single(place) for place in varying if place not in taken}
    singles = [guess for guess in found.values() if guess]
    if len(singles) < len(found):
        singles += [_number(frame, name) for name in _numbers(frame, [*used, *others], factors)[:_MOST_MULTIPLIED]]
        singles += [_level(frame, name, plain(own)) for name in factors for own in factors[name][:_MOST_MULTIPLIED]]
    guesses = [
        guess
        or _product(matrix[:, place], singles)
        or _unmatched(frame, matrix[:, place], names[place], keyword, is_from_formula)
        for place, guess in found.items()
    ]
    rest = _with_whole_factors(guesses, frame, set(used) - factors.keys(), int(has_intercept))
    return [*([()] if has_intercept else []), *shared, *rest]
