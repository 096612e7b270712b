"""Hypotheses written as equations in the rows of a result."""

import re
from collections.abc import Sequence

from slopewise.design.compiler import arithmetic
from slopewise.design.expressions import Column, Constant, Expression, Function, Product, Quotient, Sum, is_step, times
from slopewise.design.syntax import Name, Node, parse_equation
from slopewise.errors import SlopewiseError, unknown
from slopewise.estimates.combinations import Symbolic

_POSITION = re.compile(r"b([0-9]{1,12})")
_NAME = re.compile(r"`[^`]*`|[\w.]+")


def _quoted(text: str, terms: Sequence[str]) -> str:
    """Puts terms such as g[b] and I(x**2) in backticks, so that they can be written as they are printed."""
    odd = sorted({term for term in terms if term in text and not re.fullmatch(r"[\w.]+|.*`.*", term)}, key=len)
    if not odd:
        return text
    pattern = rf"`[^`]*`|(?<![\w.])(?:{'|'.join(map(re.escape, reversed(odd)))})(?![\w.])"
    return re.sub(pattern, lambda match: match[0] if match[0].startswith("`") else f"`{match[0]}`", text)


def find_row(name: str, terms: Sequence[str], count: int) -> int:
    position = _POSITION.fullmatch(name)
    if name in terms:
        if terms.count(name) > 1:
            raise SlopewiseError(f"{terms.count(name)} rows have the term {name!r}. Name rows by position: b0, b1, ...")
        if position and int(position[1]) < count and int(position[1]) != terms.index(name):
            raise SlopewiseError(f"{name} is both a term and the position of another row. Use a weight matrix.")
        return terms.index(name)
    if not position:
        raise unknown("term or row", name, [*dict.fromkeys(terms), *(f"b{row}" for row in range(min(count, 10)))])
    if int(position[1]) >= count:
        raise SlopewiseError(f"The hypothesis uses {name}, but the rows are b0 to b{count - 1}. They count from 0.")
    return int(position[1])


def compile_equation(text: str, terms: Sequence[str], count: int) -> tuple[Symbolic, list[int]]:
    """Left minus right, as a combination of the rows that it names."""
    rows: list[int] = []

    def leaf(node: Node) -> Expression | None:
        if not isinstance(node, Name):
            return None
        row = find_row(node.text, terms, count)
        if row not in rows:
            rows.append(row)
        return Column(str(rows.index(row)))

    left, right = parse_equation(re.sub("==", "=", _quoted(text, terms)))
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


def spelt_out(text: str, terms: Sequence[str], labels: dict[int, str]) -> str:
    """The equation with each position replaced by the label of its row."""

    def label(match: re.Match[str]) -> str:
        position = _POSITION.fullmatch(match[0])
        return labels.get(int(position[1]), match[0]) if position and match[0] not in terms else match[0]

    return _NAME.sub(label, text.strip())
