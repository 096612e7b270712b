"""Hypotheses written as equations in the rows of a result."""

import functools
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from slopewise.design.compiler import arithmetic
from slopewise.design.expressions import Column, Constant, Expression, Function, Product, Quotient, Sum, is_step, times
from slopewise.design.syntax import Name, Node, parse_equation
from slopewise.errors import SlopewiseError, unknown
from slopewise.estimates.combinations import Symbolic

_POSITION = re.compile(r"b([0-9]{1,12})")
_NAME = re.compile(r"`[^`]*`|[\w.]+")


def _quoted(text: str, terms: Collection[str]) -> str:
    """Puts terms such as g[b] and I(x**2) in backticks, so that they can be written as they are printed."""
    odd = sorted({term for term in terms if term in text and not re.fullmatch(r"[\w.]+|.*`.*", term)}, key=len)
    if not odd:
        return text
    pattern = rf"`[^`]*`|(?<![\w.])(?:{'|'.join(map(re.escape, reversed(odd)))})(?![\w.])"
    return re.sub(pattern, lambda match: match[0] if match[0].startswith("`") else f"`{match[0]}`", text)


def qualified(equation: str, term: str) -> str:
    """A coefficient's name in a model of several parts, as R's pscl writes it: zero_age."""
    return f"{equation}_{term}"


@dataclass(frozen=True)
class RowNames:
    """What a hypothesis may call the rows of a result, apart from b0, b1, ..."""

    count: int
    terms: Sequence[str] = ()
    equations: Sequence[str] = ()

    @functools.cached_property
    def rows(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for names in (self.terms, map(qualified, self.equations, self.terms)):
            for row, name in enumerate(names):
                found.setdefault(name, []).append(row)
        return found


def find_row(name: str, names: RowNames) -> int:
    position, count = _POSITION.fullmatch(name), names.count
    if rows := names.rows.get(name):
        if len(rows) > 1:
            choices = [qualified(names.equations[row], names.terms[row]) for row in rows] if names.equations else []
            if len(set(choices)) == len(rows):
                raise SlopewiseError(f"{name} is in {len(rows)} equations. Say which: {' or '.join(choices)}.")
            raise SlopewiseError(f"{len(rows)} rows have the term {name!r}. Name rows by position: b0, b1, ...")
        if position and int(position[1]) < count and int(position[1]) != rows[0]:
            raise SlopewiseError(f"{name} is both a term and the position of another row. Use a weight matrix.")
        return rows[0]
    if not position:
        raise unknown("term or row", name, [*names.rows, *(f"b{row}" for row in range(min(count, 10)))])
    if int(position[1]) >= count:
        raise SlopewiseError(f"The hypothesis uses {name}, but the rows are b0 to b{count - 1}. They count from 0.")
    return int(position[1])


def compile_equation(text: str, names: RowNames) -> tuple[Symbolic, list[int]]:
    """Left minus right, as a combination of the rows that it names."""
    rows: list[int] = []

    def leaf(node: Node) -> Expression | None:
        if not isinstance(node, Name):
            return None
        row = find_row(node.text, names)
        if row not in rows:
            rows.append(row)
        return Column(str(rows.index(row)))

    left, right = parse_equation(re.sub("==", "=", _quoted(text, names.rows)))
    expression = arithmetic(left, leaf)
    if right is not None:  # kept as a sum even where it is 0, so that `b1 / b0 = 0` is no bare ratio
        expression = Sum((expression, times(Constant(-1), arithmetic(right, leaf))))
    if not expression.variables or expression.within(is_step):
        raise SlopewiseError(
            f"The hypothesis {text[:80]!r} must be an equation in the estimates, such as 'b1 - b0 = 0'."
        )
    return Symbolic(expression), rows


def is_ratio(expression: Expression) -> bool:
    """Whether no effect makes it 1, as for `b1 / b0` or `exp(b1)`. A share, as in `(b1 - b0) / b0`, is then 0."""
    if isinstance(expression, Function):
        return expression.name == "exp"
    if not isinstance(expression, Quotient):
        return False
    above, below = expression.above, expression.below
    is_rescaled = any(isinstance(side, Product) and isinstance(side.factors[-1], Constant) for side in (above, below))
    return bool(above.variables and below.variables) and above.variables.isdisjoint(below.variables) and not is_rescaled


def spelt_out(text: str, terms: Collection[str], labels: dict[int, str]) -> str:
    """The equation with each position replaced by the label of its row."""

    def label(match: re.Match[str]) -> str:
        position = _POSITION.fullmatch(match[0])
        return labels.get(int(position[1]), match[0]) if position and match[0] not in terms else match[0]

    return _NAME.sub(label, text.strip())
