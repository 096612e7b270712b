"""Whether one column is a power, root, logarithm or product of given others, to within rounding."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from slopewise.arrays import Array
from slopewise.design import expressions as ex
from slopewise.design.expressions import Constant, Expression, Scope
from slopewise.design.links.columns import Feature, Rounding

_EVIDENCE = 14.0  # the logarithm of the odds against so close a fit by chance
_LEAST_ROWS = 8
_LEAST_VALUES = 10
_POWERS = (2, 3, 4, 5, 0.5, 1 / 3, -1, -2, -0.5, 1.5)


class Form(NamedTuple):
    """A weighted sum of `terms`. With none of them `is_weighted`, it is the first as it stands."""

    text: str
    terms: tuple[Expression, ...]
    is_weighted: bool = False
    tuned: int = 0  # constants inside the terms that were chosen to fit

    @property
    def parameters(self) -> int:
        return self.tuned + (len(self.terms) if self.is_weighted else 0)


@dataclass(frozen=True, eq=False)
class Candidate:
    """A link that holds in the rows searched."""

    target: Feature
    parents: tuple[Feature, ...]
    expression: Expression
    text: str
    parameters: int = 0
    slack: float = 0.0  # the relative error of fitted weights
    is_exact: bool = True  # with no rounding to speak of

    def tolerance(self, scope: Scope, fitted: Array) -> Array:
        """(rows,): the target's own rounding, and its parents' carried through."""
        if self.target.is_indicator:
            return np.zeros(1)
        values, own = self.target.values, self.target.rounding
        error = own.error(self.target.on(scope)) + 1e-6 * values.std() + self.slack * np.abs(fitted - values.mean())
        for parent in {parent for parent in self.parents if not parent.is_indicator}:
            # Whole numbers were not rounded, and nor was anything in a file that has the target in full.
            is_exact = parent.rounding.decimals == 0 or own == Rounding()
            slope = np.ravel(self.expression.derivative(parent.name).value(scope))
            carried = np.abs(slope) * (Rounding() if is_exact else parent.rounding).error(parent.on(scope))
            error = error + np.nan_to_num(carried, posinf=0)
        return 1.5 * error

    def misses(self, scope: Scope) -> int:
        fitted = np.ravel(self.expression.value(scope))
        is_close = np.abs(self.target.on(scope) - fitted) <= self.tolerance(scope, fitted)
        return int((~(is_close & np.isfinite(fitted))).sum())


def _least_squares(columns: Array, y: Array) -> Array:
    """(terms, rows) and (rows,) to the (terms,) weights."""
    lengths = np.linalg.norm(columns, axis=1) + 1e-300
    return np.linalg.lstsq((columns / lengths[:, None]).T, y, rcond=None)[0] / lengths


def _off_line(columns: Sequence[Array], y: Array) -> float:
    """The root mean square of what is left of y, (rows,), by a linear function of the columns."""
    centred = np.array([column - column.mean() for column in columns])
    return float(np.std(y - _least_squares(centred, y - y.mean()) @ centred))


def _variants(text: str, term: Expression) -> Iterator[Form]:
    yield Form(text, (term,))
    yield Form(f"{text}, rescaled", (term,), True)
    yield Form(f"{text}, shifted and rescaled", (term, ex.ONE), True)


def _shifted(x: Expression, shift: float) -> Expression:
    return ex.total(x, Constant(shift))


def _best_shift(curve: Callable[[Array], Array], x: Array, y: Array) -> float:
    """The c with which y is most nearly a line in curve(x + c), by narrowing a grid."""
    low, above, y = x.min(), x - x.min(), y - y.mean()
    middle, reach = math.log(x.std()) - 8, 16.0
    for _ in range(14):
        logs = middle + np.linspace(-reach, reach, 13)
        curves = curve(above + np.exp(logs)[:, None])
        curves -= curves.mean(axis=1, keepdims=True)
        left = y - curves * (curves @ y / np.square(curves).sum(axis=1))[:, None]
        middle, reach = logs[np.square(left).sum(axis=1).argmin()], reach / 6
    return float(math.exp(middle) - low)


def curves(target: Feature, parent: Feature) -> Iterator[Form]:
    """Of one number, from the simplest."""
    x, name = parent.expression, parent.label
    named = {0.5: f"sqrt({name})", 1 / 3: f"{name}^(1/3)", -1: f"1/{name}"}
    terms = {named.get(k, f"{name}^{k}"): ex.power(x, Constant(k)) for k in _POWERS}
    terms |= {f"{log}({name})": ex.Function(log, x) for log in ("log", "log10", "log2", "exp")}
    terms |= {f"{each}({name} + 1)": ex.Function(each, _shifted(x, 1)) for each in ("log", "log10", "sqrt")}
    yield from sorted((form for pair in terms.items() for form in _variants(*pair)), key=lambda form: form.parameters)
    centred = _shifted(x, -parent.values.mean())
    for degree, kind in enumerate(("quadratic", "cubic", "quartic"), 2):
        yield Form(f"a {kind} in {name}", tuple(ex.power(centred, Constant(k)) for k in range(degree + 1)), True)
    for function in ("log", "sqrt"):
        shift = _best_shift(getattr(np, function), parent.values, target.values)
        text = f"{function}({name} {'-' if shift < 0 else '+'} {abs(shift):.3g}), up to its origin and scale"
        yield Form(text, (ex.Function(function, _shifted(x, shift)), ex.ONE), True, 1)


def products(parents: Sequence[Feature]) -> Iterator[Form]:
    text, parts = " * ".join(parent.label for parent in parents), [parent.expression for parent in parents]
    yield from _variants(text, ex.times(*parts))
    means = [own.variable.moments.mean if own.variable.moments else own.values.mean() for own in parents]
    centred = ex.times(*(_shifted(part, -mean) for part, mean in zip(parts, means, strict=True)))
    yield Form(f"{text}, centred", (centred, ex.ONE), True)
    if len(parents) == 2:
        yield Form(f"{text}, centred", (centred, *parts, ex.ONE), True)


def quotients(above: Feature, below: Feature) -> Iterator[Form]:
    return _variants(f"{above.label} / {below.label}", ex.Quotient(above.expression, below.expression))


def copy_of(parent: Feature, target: Feature, scope: Scope) -> Candidate | None:
    """If the target is the parent from another origin or in other units, as a centred or standardised column is."""
    x, y = parent.values, target.values
    slope = float(_least_squares((x - x.mean())[None], y - y.mean())[0])
    off = _off_line([x], y) / y.std()
    if len(y) < _LEAST_ROWS or len(np.unique(y)) < 3 or not off < 1e-3:
        return None
    expression = _shifted(ex.times(Constant(slope), parent.expression), y.mean() - slope * x.mean())
    found = Candidate(target, (parent,), expression, f"{parent.label}, shifted or rescaled", 2, off)
    return None if found.misses(scope) else found


def first_that_fits(
    target: Feature, parents: Sequence[Feature], forms: Iterator[Form], scope: Scope
) -> Candidate | None:
    """`scope` holds the rows searched.

    A fit is no evidence unless there are more distinct points than weights, and it is far closer than a line's.
    """
    y, columns = target.values, [parent.values for parent in parents]
    bend = _off_line(columns, y)
    if len(y) < _LEAST_ROWS or not bend > 1e-9 * y.std() > 0:
        return None
    points = len(np.unique(sum(column / (column.std() or 1) * math.pi**k for k, column in enumerate(columns))))
    distinct = len(np.unique(y))
    points = min(points, distinct)  # rows that share one value, as zeros do, are fitted by one weight
    precision = 1 / (target.rounding.error(y) + 1e-3 * y.std())
    for form in forms:
        values = np.array([np.broadcast_to(np.ravel(term.value(scope)), len(y)) for term in form.terms])
        if (spare := points - form.parameters) < 2 or not (np.abs(values) < 1e100).all():
            continue
        weights = _least_squares(values * precision, y * precision) if form.is_weighted else np.ones(1)
        off = float(np.sqrt(np.mean(np.square(y - weights @ values))))
        closeness = math.log(bend / (off + 1e-9 * bend))
        if closeness < math.log(5) or spare * closeness < _EVIDENCE:
            continue
        is_exact = bool(off < 1e-3 * y.std())
        if not is_exact and distinct < _LEAST_VALUES:  # a year or a grade is no rounded function
            continue
        expression = ex.total(*(ex.times(Constant(w), term) for w, term in zip(weights, form.terms, strict=True)))
        slack = off / y.std() if form.is_weighted else 0.0
        found = Candidate(target, tuple(parents), expression, form.text, form.parameters, slack, is_exact)
        if not found.misses(scope):
            return found
    return None
