"""Tests and contrasts of a result's rows."""

import dataclasses
import numbers as abstract
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from slopewise import limits
from slopewise.data.block import Array
from slopewise.data.table import level_text
from slopewise.errors import SlopewiseError, require_choice
from slopewise.estimates import multiplicity
from slopewise.estimates.combinations import DIFFERENCE, Weighted
from slopewise.estimates.contrasts import SCHEMES, pairs
from slopewise.estimates.equations import compile_equation, spelt_out
from slopewise.estimates.numbers import STATISTICS, Numbers
from slopewise.estimates.result import Estimates
from slopewise.estimates.scales import Transform
from slopewise.estimates.spread import Separate

Restated = tuple[list[pl.Series], Numbers]
_BARE = ("model", "outcome", "term", "contrast")
_ADDED = (*STATISTICS, "p_value_equiv")


def _row_labels(result: Estimates, rows: Sequence[int], within: Sequence[str] = ()) -> dict[int, str]:
    """Each row by the labels that tell it from the others."""
    keys = [key for key in result.keys if key not in within]
    telling = [key for key in keys if result[key].n_unique() > 1] or keys
    columns = [result[key].gather(rows).to_list() for key in telling]
    labels = {}
    for index, row in enumerate(rows):
        parts = [(key, column[index]) for key, column in zip(telling, columns, strict=True)]
        text = ", ".join(
            level_text(v) if k in _BARE else f"{k}={level_text(v)}" for k, v in parts if v is not None or k not in _BARE
        )
        labels[row] = f"({text or f'b{row}'})" if not text.isidentifier() else text
    return labels


def _joined(parts: Sequence[Numbers]) -> Numbers:
    spreads: list[Any] = [part.spread for part in parts]
    spread = spreads[0] and dataclasses.replace(spreads[0], matrix=np.concatenate([s.matrix for s in spreads]))
    return dataclasses.replace(parts[0], estimate=np.concatenate([part.estimate for part in parts]), spread=spread)


def _by_scheme(result: Estimates, numbers: Numbers, scheme: str, by: Sequence[str]) -> Restated:
    groups: dict[tuple[Any, ...], list[int]] = {}
    for row, group in enumerate(zip(*(result[key] for key in by), strict=True) if by else [()] * len(result)):
        groups.setdefault(group, []).append(row)
    inputs = np.concatenate([np.array(rows)[pairs(scheme, len(rows))] for rows in groups.values()])
    if not len(inputs):
        raise SlopewiseError(f"A {scheme} hypothesis compares rows, but there is only one in each group. Ask for more.")
    width = getattr(numbers.spread, "matrix", np.empty((0, 1))).shape[1]
    limits.JACOBIAN.check(len(inputs) * width, f"The {scheme} hypothesis", "Compare fewer rows.")
    tested = numbers.combined(inputs, DIFFERENCE)
    labels = _row_labels(result, range(len(result)), by)
    keys = [pl.Series("term", [f"{labels[later]} - {labels[earlier]}" for earlier, later in inputs.tolist()])]
    return keys + [result[key].gather(inputs[:, 0]).alias("term_" if key == "term" else key) for key in by], tested


def _by_equations(result: Estimates, numbers: Numbers, equations: Sequence[str]) -> Restated:
    terms = result["term"].to_list() if "term" in result else []
    names, parts = [], []
    for text in equations:
        combination, rows = compile_equation(text, terms, len(result))
        parts.append(numbers.combined(np.array([rows]), combination))
        names.append(spelt_out(text, terms, _row_labels(result, rows)))
    return [pl.Series("term", names)], _joined(parts)


def _by_weights(result: Estimates, numbers: Numbers, hypothesis: Any) -> Restated:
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
        name = " ".join(f"{'-' if weights[row] < 0 else '+'} {sizes[row]}{labels[row]}" for row in rows)
        names.append(name.removeprefix("+ "))
    return [pl.Series("term", names)], _joined(parts)


def _restated(result: Estimates, numbers: Numbers, hypothesis: Any, by: Sequence[str]) -> Restated:
    if numbers.transform is not None:
        raise SlopewiseError(
            "These estimates were transformed, so they have no standard errors to combine. "
            "Pass hypothesis= in the call that has transform=, or write the transformation into an equation."
        )
    if isinstance(hypothesis, str) and hypothesis in SCHEMES:
        return _by_scheme(result, numbers, hypothesis, by)
    if isinstance(hypothesis, str):
        if hypothesis.isalpha() and not ("term" in result and hypothesis in result["term"]):
            require_choice("hypothesis", hypothesis, SCHEMES)
        return _by_equations(result, numbers, [hypothesis])
    if isinstance(hypothesis, list | tuple) and hypothesis and all(isinstance(item, str) for item in hypothesis):
        return _by_equations(result, numbers, hypothesis)
    return _by_weights(result, numbers, hypothesis)


def _equivalence(numbers: Numbers, bounds: Any) -> Array:
    """Two one-sided tests."""
    if np.shape(bounds) != (2,) or not all(isinstance(b, abstract.Real) for b in bounds) or not bounds[0] < bounds[1]:
        raise SlopewiseError(f"equivalence is {bounds!r}. Give two numbers (low, high), with low below high.")
    return np.maximum(numbers.tails(bounds[0])[0], numbers.tails(bounds[1])[1])


def _joint(result: Estimates, numbers: Numbers, null: float | None) -> Estimates:
    limits.JOINT_ESTIMATES.check(len(numbers.estimate), "The joint test", "Test fewer rows.")
    statistic, rank, p_value = multiplicity.wald(numbers, numbers.scale.null if null is None else null)
    table = pl.DataFrame({"statistic": [statistic], "df": [rank], "p_value": [p_value]})
    kind = "chi-squared" if numbers.dof is None else f"F, with {numbers.dof:,.0f} denominator degrees of freedom"
    meaning = dataclasses.replace(
        result.meaning, verb="joint", comparison=kind, at=(), by=(), per_row=False, parts=None
    )
    return Estimates(table, (), None, meaning, result.notes)


def test(
    result: Estimates,
    hypothesis: Any = None,
    by: str | Sequence[str] | None = None,
    joint: bool = False,
    equivalence: Sequence[float] | None = None,
    multcomp: str | None = None,
    transform: Transform | None = None,
) -> Estimates:
    numbers, meaning, notes, null = result.numbers, result.meaning, list(result.notes), None
    if numbers is None:
        raise SlopewiseError("A joint test has no estimates to test further. Pass the result that it was made from.")
    within = [by] if isinstance(by, str) else list(by or ())
    within = [require_choice("label column", f"{k}_" if f"{k}_" in result.keys else k, result.keys) for k in within]
    if within and not (isinstance(hypothesis, str) and hypothesis in SCHEMES):
        raise SlopewiseError(f"by= works with the hypotheses {', '.join(SCHEMES)}. Use one of those, or drop by=.")
    if joint and (equivalence is not None or multcomp is not None):
        raise SlopewiseError("joint=True gives a single test, so equivalence= and multcomp= do not apply. Drop one.")
    if hypothesis is None or isinstance(hypothesis, abstract.Real):
        null = None if hypothesis is None else float(hypothesis)  # type: ignore[arg-type]
        keys = [result[key] for key in result.keys]
        after = [result[name] for name in result.columns[len(keys) :] if name not in _ADDED]
        if null is not None:
            notes.append(f"The tests are of whether each estimate equals {null:g}.")
            numbers = dataclasses.replace(numbers, settled={k: v for k, v in numbers.settled.items() if "conf" in k})
    else:
        (keys, numbers), after = _restated(result, numbers, hypothesis, within), []
        is_plain = meaning.comparison in ("difference", "dydx") and (
            not isinstance(hypothesis, str) or hypothesis in SCHEMES
        )
        meaning = dataclasses.replace(
            meaning, verb="hypotheses", is_probability=meaning.is_probability and is_plain, comparison="difference",
            at=(), by=tuple(key.name for key in keys[1:]), per_row=False, parts=None,
        )  # fmt: skip
    if isinstance(numbers.spread, Separate) and numbers.is_drawn and (null is not None or equivalence is not None):
        numbers.spread.covariance()  # refuses: the draws to test on are gone
    with np.errstate(all="ignore"):
        if joint:
            return _joint(result, numbers, null)
        if multcomp is not None:
            numbers = numbers.with_columns(**_adjusted(numbers, null, multcomp))
            what = "P-values and limits hold for all rows at once" if multcomp == "sup-t" else "P-values are adjusted"
            notes.append(f"{what} ({multcomp}).")
        if equivalence is not None:
            numbers = numbers.with_columns(p_value_equiv=_equivalence(numbers, equivalence))
    if transform is not None:
        numbers, meaning = (
            dataclasses.replace(numbers, transform=transform),
            dataclasses.replace(meaning, is_transformed=True),
        )
    return Estimates.of(keys, numbers, meaning, notes, after, null)


def _adjusted(numbers: Numbers, null: float | None, method: str) -> dict[str, Array]:
    columns = dataclasses.replace(numbers, settled={}, transform=None).columns(null)
    if require_choice("multcomp method", method, multiplicity.METHODS) != "sup-t":
        return {"p_value": multiplicity.adjusted(columns["p_value"], method)}
    limits.JOINT_ESTIMATES.check(len(numbers.estimate), "The simultaneous band", "Ask for fewer rows, or use 'holm'.")
    return multiplicity.simultaneous(numbers, columns)
