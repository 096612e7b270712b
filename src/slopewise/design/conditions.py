"""The conditions of `where=`: the formula's arithmetic with `and`, `or`, `not` and `in`, over a table's columns.

Truth has three values, as in SQL and R: 1, 0, and NaN where a missing value leaves the answer open.
"""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from slopewise.arrays import Array
from slopewise.data.rows import level_order, union
from slopewise.data.selection import Selection
from slopewise.data.variables import Variable
from slopewise.design import expressions as ex
from slopewise.design.compiler import arithmetic
from slopewise.design.formula import calls_in, names_in
from slopewise.design.syntax import Call, Chain, Items, Literal, Name, Node, children, parse_condition
from slopewise.errors import SlopewiseError, listing
from slopewise.sources.dates import Clock
from slopewise.sources.streams import Stream
from slopewise.sources.table import Level, Source, Table, level_text

_MIRRORED = {"==": "==", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_FUNCTIONS = ("I", *ex.FUNCTIONS, "missing")
_Pair = tuple[Node, str, Node]


def _pairs(node: Node) -> list[_Pair]:
    """The comparisons in `1 < x < 3` or `g in ["a", "b"]`, each with any plain value on its right."""
    match node:
        case Chain(first, (("in", listed),)) if first is not None:
            return [(first, "==", item) for item in (listed.items if isinstance(listed, Items) else [listed])]
        case Chain(first, rest) if first is not None and rest[0][0] in _MIRRORED:
            steps = zip([first, *(operand for _, operand in rest)], rest, strict=False)
            return [(b, _MIRRORED[sign], a) if isinstance(a, Literal) else (a, sign, b) for a, (sign, b) in steps]
    return []


def is_alternative(text: str) -> bool:
    """Whether a condition's loosest operator is `or`."""
    tree = parse_condition(text)
    return isinstance(tree, Chain) and tree.rest[0][0] == "|"


def _by_level(source: Source, name: str, operator: str, value: Level) -> bool:
    """Whether a column is compared by its levels. A number is compared with a labelled column's codes."""
    if source.kind(name) in ("number", "time"):
        return False
    is_plain = name not in source.value_codes and source.kind(name) != "boolean"
    return isinstance(value, str) or (is_plain and operator in ("==", "!="))


def _named_levels(node: Node, source: Source) -> Iterator[str]:
    """The columns whose levels the condition names."""
    for left, operator, right in _pairs(node):
        if (
            isinstance(left, Name)
            and isinstance(right, Literal)
            and _by_level(source, left.text, operator, right.value)
        ):
            yield left.text
    for child in children(node):
        yield from _named_levels(child, source)


def _levels_in(name: str, table: Table) -> dict[Level, None]:
    return dict.fromkeys(table.factor(name).levels)


def _factor(source: Source, name: str) -> Variable:
    """With the levels of all the rows, since one batch of a stream cannot show that a level is misspelt."""
    if isinstance(source, Stream):
        found = source.reduce([name], functools.partial(_levels_in, name), union) or {}
    else:
        assert isinstance(source, Table)
        found = _levels_in(name, source)
    is_declared = source.kind(name) == "category"
    levels = level_order(found, source, name) if is_declared else tuple(sorted(found, key=level_text))
    return Variable(name, "factor", levels, declared=is_declared)


def _all(truths: list[Array]) -> Array:
    return functools.reduce(lambda a, b: np.where((a == 0) | (b == 0), 0.0, a * b), truths, np.ones(1))


def _any(truths: list[Array]) -> Array:
    return 1 - _all([1 - truth for truth in truths])


def _compare(left: Array, operator: str, right: Array | float) -> Array:
    return np.where(np.isnan(left) | np.isnan(right), np.nan, ex.COMPARISONS[operator](left, right))


@dataclass(frozen=True, eq=False)
class Condition(Selection):
    text: str
    names: tuple[str, ...]
    tree: Node
    factors: Mapping[str, Variable]

    @classmethod
    def of(cls, text: object, source: Source) -> "Condition":
        if not isinstance(text, str) or not text.strip():
            shown = "empty" if isinstance(text, str) else f"a {type(text).__name__}"
            raise SlopewiseError(f"where= is {shown}. Give a condition as text, such as \"age >= 18 and sex == 'f'\".")
        tree = parse_condition(text)
        if call := next(calls_in(tree, lambda call: call.function not in _FUNCTIONS), None):
            raise SlopewiseError(
                f"where= uses {call.function!r}, which conditions do not have; they never run code. "
                f"Use and, or, not, in, or one of: {listing(_FUNCTIONS[1:], 30)}."
            )
        try:
            names = tuple(map(source.require, dict.fromkeys(names_in(tree))))
        except SlopewiseError as error:
            raise SlopewiseError(f"{error} In where=, a level or a date goes in quotes.") from None
        if not names:
            raise SlopewiseError(f"where={text!r} names no column. Write a column's name bare, or in backticks.")
        factors = {name: _factor(source, name) for name in dict.fromkeys(_named_levels(tree, source))}
        return cls(" ".join(map(str.strip, text.strip().splitlines())), names, tree, factors)

    def __call__(self, table: Table) -> Array:
        with np.errstate(all="ignore"):
            return np.array(np.broadcast_to(self._truth(self.tree, table), table.height))

    def _truth(self, node: Node, table: Table) -> Array:
        match node:
            case Chain(None, (("not", operand),)):
                return 1 - self._truth(operand, table)
            case Chain(_, (("&" | "|" as operator, _), *_)):
                return (_all if operator == "&" else _any)([self._truth(part, table) for part in children(node)])
            case Chain(_, ((operator, _), *_)) if operator == "in" or operator in _MIRRORED:
                return (_any if operator == "in" else _all)([self._holds(*pair, table) for pair in _pairs(node)])
            case Call("missing", (Name(name),), ()):
                return table.is_missing(name).astype(float)
        if isinstance(node, Name) and table.kind(node.text) == "text":
            raise SlopewiseError(f"In where=, {node.text} holds text. Compare it with a level: {node.text} == '...'.")
        values = self._numbers(node, table)
        if ((values != 0) & (values != 1) & ~np.isnan(values)).any():
            raise SlopewiseError(f"where={self.text!r} has a part that is not true or false. Compare it, as in x > 0.")
        return values

    def _numbers(self, node: Node, table: Table) -> Array:
        scope: dict[str, Array] = {}

        def leaf(part: Node) -> ex.Expression | None:
            is_logic = isinstance(part, Chain) and part.rest[0][0] in ("not", "in", "&", "|", *_MIRRORED)
            if isinstance(part, Name):
                values = table.numbers(part.text)
            elif is_logic or (isinstance(part, Call) and part.function == "missing" and len(part.arguments) == 1):
                if isinstance(part, Call) and (part.keywords or not isinstance(part.arguments[0], Name)):
                    raise SlopewiseError(f"{part.source} must name a column, as in missing(income).")
                values = self._truth(part, table)
            else:
                return None
            scope[key := str(len(scope))] = values
            return ex.Column(key)

        return np.asarray(arithmetic(node, leaf).value(scope), dtype=float)

    def _holds(self, left: Node, operator: str, right: Node, table: Table) -> Array:
        match left, right:
            case Name(name), Literal(value) if name in self.factors and _by_level(table, name, operator, value):
                return self._has_level(self.factors[name], operator, value, table)
            case Name(one), Name(other) if {table.kind(one), table.kind(other)} <= {"text", "category"}:
                if operator in ("==", "!="):
                    return _same_levels(one, operator, other, table)
            case Name(name), Literal(value):
                return _has_value(name, operator, value, table)
        return _compare(self._numbers(left, table), operator, self._numbers(right, table))

    @staticmethod
    def _has_level(factor: Variable, operator: str, level: Level, table: Table) -> Array:
        if operator not in ("==", "!=") and not factor.declared:
            raise SlopewiseError(
                f"The levels of {factor.name} have no order, so where= cannot use {operator}. "
                f"List those that you want: {factor.name} in [...]."
            )
        codes = table.factor(factor.name).recoded(factor.levels)
        return _compare(np.where(codes == -1, np.nan, codes), operator, factor.code(level))


def _same_levels(one: str, operator: str, other: str, table: Table) -> Array:
    columns = [coded.renamed(list(map(level_text, coded.levels))) for coded in map(table.factor, (one, other))]
    levels = list(dict.fromkeys(level for coded in columns for level in coded.levels))
    left, right = (np.where(coded.codes < 0, np.nan, coded.recoded(levels)) for coded in columns)
    return _compare(left, operator, right)


def _has_value(name: str, operator: str, value: float | str, table: Table) -> Array:
    values = table.numbers(name)
    if np.isnan(values).all():
        return values
    if table.kind(name) == "time":
        clock = Clock.of(table.times(name))
        if isinstance(value, str):
            return _compare(values, operator, clock.encode(value, name))
        if clock.kind != "duration":
            raise SlopewiseError(f"{name} is a {clock.kind}, so where= cannot compare it with {value:g}. Quote one.")
    with contextlib.suppress(ValueError):
        value = float(value)
    if isinstance(value, str):
        raise SlopewiseError(f"{name} holds numbers, so where= cannot compare it with {value!r}. Give a number.")
    if (single := float(np.float32(value))) % 1:  # a file of single precision holds 0.1 as 0.10000000149
        values = np.where(values == single, value, values)
    return _compare(values, operator, value)
