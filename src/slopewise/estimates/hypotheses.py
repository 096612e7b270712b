"""Tests and contrasts of a result's rows."""

import dataclasses
import numbers as abstract
import re
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import polars as pl

from slopewise import limits
from slopewise.arrays import Array
from slopewise.errors import SlopewiseError, require_choice
from slopewise.estimates import multiplicity
from slopewise.estimates.combinations import DIFFERENCE, Weighted
from slopewise.estimates.contrasts import SCHEMES, pairs
from slopewise.estimates.equations import RowNames, compile_equation, find_row, is_ratio, spelt_out
from slopewise.estimates.meaning import Meaning
from slopewise.estimates.numbers import STATISTICS, Numbers, joined
from slopewise.estimates.result import Result, rows_by
from slopewise.estimates.scales import Transform
from slopewise.estimates.spread import Draws, Separate
from slopewise.notes import Note, Topic, is_about
from slopewise.sources.table import level_text

AnyResult = TypeVar("AnyResult", bound=Result)
Restated = tuple[list[pl.Series], Numbers]
_MOST_RENAMED = 500  # rows
_BARE = ("model", "equation", "outcome", "term", "contrast")
_ADDED = (*STATISTICS, "df", "missing_information", "p_value_equiv")


def _row_names(result: Result) -> RowNames:
    terms, equations = (result[key].to_list() if key in result.keys else [] for key in ("term", "equation"))
    return RowNames(len(result), terms, equations)


def _is_scheme(hypothesis: Any) -> bool:
    return isinstance(hypothesis, str) and hypothesis in SCHEMES


def _row_labels(
    result: Result, rows: Sequence[int], within: Sequence[str] = (), *, is_shown: bool = False
) -> dict[int, str]:
    """Each row by the labels that tell it from the others. With `is_shown`, in the user's names."""
    keys = [key for key in result.keys if key not in within]
    telling = [key for key in keys if result[key].n_unique() > 1] or keys
    columns = [result[key].gather(list(rows)).to_list() for key in telling]
    labels = {}
    for index, row in enumerate(rows):
        parts = [(key, column[index]) for key, column in zip(telling, columns, strict=True)]
        if is_shown:
            shown = result.meaning.labelled(dict(parts))
            parts = [(key if key in _BARE else result.meaning.title(key), shown[key]) for key in telling]
        text = ", ".join(
            level_text(v) if k in _BARE else f"{k}={level_text(v)}" for k, v in parts if v is not None or k not in _BARE
        )
        labels[row] = f"({text or f'b{row}'})" if not text.isidentifier() else text
    return labels


def _shown_terms(result: Result, terms: pl.Series, within: Sequence[str]) -> dict[str, str]:
    """The names of hypotheses, with the rows that they mention in the user's names."""
    meaning, rows = result.meaning, range(len(result))
    if len(result) > _MOST_RENAMED or not (meaning.titles or meaning.levels or meaning.outcome_levels):
        return {}
    raw, shown = (_row_labels(result, rows, within, is_shown=is_shown).values() for is_shown in (False, True))
    names = dict(zip(raw, shown, strict=True))
    pattern = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, sorted(names, key=len, reverse=True)))})(?!\w)")
    return {term: pattern.sub(lambda match: names[match[0]], term) for term in terms}


def _by_scheme(result: Result, numbers: Numbers, scheme: str, by: Sequence[str]) -> Restated:
    inputs = np.concatenate([np.array(rows)[pairs(scheme, len(rows))] for rows in rows_by(result, by).values()])
    if not len(inputs):
        raise SlopewiseError(f"A {scheme} hypothesis compares rows, but there is only one in each group. Ask for more.")
    if isinstance(numbers.spread, Draws):
        size = len(inputs) * numbers.spread.matrix.shape[1]
        limits.STORED_DRAWS.check(size, f"The {scheme} hypothesis", "Compare fewer rows, or ask for fewer draws.")
    tested = numbers.combined(inputs, DIFFERENCE)
    labels = _row_labels(result, range(len(result)), by)
    keys = [pl.Series("term", [f"{labels[later]} - {labels[earlier]}" for earlier, later in inputs.tolist()])]
    return keys + [result[key].gather(inputs[:, 0]).alias("term_" if key == "term" else key) for key in by], tested


def _by_equations(result: Result, numbers: Numbers, equations: Sequence[str]) -> Restated:
    known = _row_names(result)
    names, parts, nulls = [], [], []
    for text in equations:
        combination, rows = compile_equation(text, known)
        nulls.append(float(is_ratio(combination.expression)))
        parts.append(numbers.combined(np.array([rows]), combination))
        names.append(spelt_out(text, known.rows, _row_labels(result, rows)))
    return [pl.Series("term", names)], dataclasses.replace(joined(parts), null=np.array(nulls) if any(nulls) else None)


def _by_term(result: Result, weights: Any) -> Any:
    """Weights that carry names, in the order of the rows. A term that is not named has weight 0."""
    if isinstance(weights, pl.DataFrame):
        names = weights.columns
    else:  # a dict, or a table or column of pandas
        names = list(weights.keys()) if hasattr(weights, "keys") else []
    if not any(isinstance(name, str) for name in names):
        return weights
    known = _row_names(result)
    matrix = np.zeros((len(result), np.size(weights[next(iter(names))])))
    for name in names:
        matrix[find_row(str(name), known)] = weights[name]
    return matrix.T


def _by_weights(result: Result, numbers: Numbers, hypothesis: Any) -> Restated:
    hypothesis = _by_term(result, hypothesis)
    try:
        matrix = np.atleast_2d(np.asarray(hypothesis, dtype=float))
    except (TypeError, ValueError):
        matrix = np.empty((0, 0))
    if matrix.shape[1:] != (len(result),) or not np.isfinite(matrix).all() or not matrix.any(axis=1).all():
        raise SlopewiseError(
            f"The hypothesis must be a number, an equation, one of {', '.join(SCHEMES)}, or a matrix of finite weights "
            f"with a row for each test, none all zero, and {len(result)} columns. Correct it."
        )
    names, parts = [], []
    for weights in matrix:
        rows = np.flatnonzero(weights).tolist()
        parts.append(numbers.combined(np.array([rows]), Weighted(tuple(weights[rows]))))
        labels = _row_labels(result, rows)
        sizes = {row: "" if abs(weights[row]) == 1 else f"{abs(weights[row]):.4g}*" for row in rows}
        signs = {row: "- " if weights[row] < 0 else "" if row == rows[0] else "+ " for row in rows}
        names.append(" ".join(f"{signs[row]}{sizes[row]}{labels[row]}" for row in rows))
    return [pl.Series("term", names)], joined(parts)


def _restated(result: Result, numbers: Numbers, hypothesis: Any, by: Sequence[str]) -> Restated:
    if numbers.transform is not None:
        raise SlopewiseError(
            "These estimates were transformed, so they have no standard errors to combine. "
            "Pass hypothesis= in the call that has transform=, or write the transformation into an equation."
        )
    if _is_scheme(hypothesis):
        return _by_scheme(result, numbers, hypothesis, by)
    if isinstance(hypothesis, str):
        if hypothesis.isalpha():
            require_choice("hypothesis or term", hypothesis, [*SCHEMES, *_row_names(result).rows])
        return _by_equations(result, numbers, [hypothesis])
    if isinstance(hypothesis, list | tuple) and hypothesis and all(isinstance(item, str) for item in hypothesis):
        return _by_equations(result, numbers, hypothesis)
    return _by_weights(result, numbers, hypothesis)


def _equivalence(numbers: Numbers, bounds: Any) -> Array:
    """Two one-sided tests."""
    if np.shape(bounds) != (2,) or not all(isinstance(b, abstract.Real) for b in bounds) or not bounds[0] < bounds[1]:
        raise SlopewiseError(f"equivalence is {bounds!r}. Give two numbers (low, high), with low below high.")
    return np.maximum(numbers.tails(bounds[0])[0], numbers.tails(bounds[1])[1])


def _joint(numbers: Numbers, meaning: Meaning, notes: Sequence[str]) -> Result:
    limits.JOINT_ESTIMATES.check(len(numbers.estimate), "The joint test", "Test fewer rows.")
    statistic, rank, dof, p_value = multiplicity.wald(numbers, numbers.tested_value)
    table = pl.DataFrame({"statistic": [statistic], "df": [rank], "p_value": [p_value]})
    meaning = dataclasses.replace(
        meaning, verb="joint", denominator_dof=dof, at=(), by=(), per_row=False, first_differences=()
    )
    return Result(table, (), None, meaning, tuple(notes))


def _adjusted(numbers: Numbers, method: str) -> dict[str, Array]:
    columns = dataclasses.replace(numbers, adjusted={}, transform=None).columns()
    if require_choice("multcomp method", method, multiplicity.METHODS) != "sup-t":
        return {"p_value": multiplicity.adjusted(columns["p_value"], method)}
    limits.JOINT_ESTIMATES.check(len(numbers.estimate), "The simultaneous band", "Ask for fewer rows, or use 'holm'.")
    return multiplicity.simultaneous(numbers, columns)


def _within(result: Result, by: Any, hypothesis: Any) -> list[str]:
    names = [] if by is None else [str(name) for name in np.atleast_1d(by)]
    if names and not _is_scheme(hypothesis):
        raise SlopewiseError(f"by= works with the hypotheses {', '.join(SCHEMES)}. Use one of those, or drop by=.")
    return [require_choice("label column", f"{k}_" if f"{k}_" in result.keys else k, result.keys) for k in names]


def _restated_meaning(meaning: Meaning, hypothesis: Any, by: Sequence[pl.Series]) -> Meaning:
    is_equation = np.asarray(hypothesis).dtype.kind == "U" and not _is_scheme(hypothesis)
    is_plain = meaning.comparison in ("difference", "dydx")
    return dataclasses.replace(
        meaning,
        verb="hypotheses",
        quantity=meaning.quantity if is_plain else f"{meaning.comparison} estimates for the {meaning.quantity}",
        is_probability=meaning.is_probability and is_plain and not is_equation,
        comparison="equation" if is_equation else "difference",
        at=(),
        by=tuple(key.name for key in by),
        titles={**meaning.titles, "term_": "term"},
        per_row=False,
        first_differences=(),
    )


def _null_note(value: str) -> Note:
    return Note(Topic.NULL_HYPOTHESIS, f"The tests are of whether each estimate equals {value}.")


def _without(notes: Sequence[str], *topics: Topic) -> list[str]:
    return [note for note in notes if not is_about(note, *topics)]


def test(
    result: AnyResult,
    hypothesis: Any = None,
    by: str | Sequence[str] | None = None,
    joint: bool = False,
    equivalence: Sequence[float] | None = None,
    multcomp: str | None = None,
    transform: Transform | None = None,
) -> AnyResult:
    numbers, meaning, notes = result.numbers, result.meaning, list(result.notes)
    if meaning.verb == "exposure":
        raise SlopewiseError("An exposure's rows come from several fits. Test the result of avg_comparisons instead.")
    if numbers is None:
        raise SlopewiseError("A joint test has no estimates to test further. Pass the result that it was made from.")
    within = _within(result, by, hypothesis)
    if joint and (equivalence is not None or multcomp is not None):
        raise SlopewiseError("joint=True gives a single test, so equivalence= and multcomp= do not apply. Drop one.")
    if hypothesis is not None or multcomp is not None or joint:  # an earlier adjustment was of other tests
        numbers = dataclasses.replace(numbers, adjusted={})
        notes = _without(notes, Topic.MULTIPLICITY, Topic.PROFILE_LIMITS)
    notes = notes if hypothesis is None else _without(notes, Topic.NULL_HYPOTHESIS)
    keys = [result[key] for key in result.keys]
    after = [result[name] for name in result.columns[len(keys) :] if name not in _ADDED]
    if isinstance(hypothesis, abstract.Real):
        numbers = dataclasses.replace(numbers, null=float(hypothesis))
        notes.append(_null_note(f"{hypothesis:g}"))
    elif hypothesis is not None:
        (keys, numbers), after = _restated(result, numbers, hypothesis, within), []
        meaning = _restated_meaning(meaning, hypothesis, keys[1:])
        meaning = dataclasses.replace(meaning, titles={**_shown_terms(result, keys[0], within), **meaning.titles})
        if numbers.null is not None:
            notes.append(_null_note("no effect, which for a ratio is 1"))
    if (
        isinstance(numbers.spread, Separate)
        and numbers.is_drawn
        and (hypothesis is not None or equivalence is not None)
    ):
        raise numbers.spread.refusal()
    with np.errstate(all="ignore"):
        if joint:
            return result.of_record(_joint(numbers, meaning, notes))
        adjusted = {**numbers.adjusted, **({} if multcomp is None else _adjusted(numbers, multcomp))}
        if equivalence is not None:
            adjusted["p_value_equiv"] = _equivalence(numbers, equivalence)
    if multcomp is not None:
        also = ", and the limits hold for all rows at once" if multcomp == "sup-t" else ""
        notes.append(Note(Topic.MULTIPLICITY, f"P-values are adjusted for multiplicity ({multcomp}){also}."))
    if transform is not None:
        meaning = dataclasses.replace(meaning, is_transformed=True)
    numbers = dataclasses.replace(numbers, adjusted=adjusted, transform=transform or numbers.transform)
    return result.of(keys, numbers, meaning, notes, after)
