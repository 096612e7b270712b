"""Atoms of a formula to expressions, against an allow-list. Centres and knots are learnt here, once."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise import limits
from slopewise.arrays import Array
from slopewise.data.block import COUNT, Block
from slopewise.data.rows import Rows
from slopewise.data.summaries import Distribution, distribution, moments
from slopewise.data.variables import Variable
from slopewise.design import bases
from slopewise.design import expressions as ex
from slopewise.design.formula import FACTOR_FUNCTIONS, Atom, calls_in, is_factor_call, label_of, names_in
from slopewise.design.syntax import Call, Chain, Items, Literal, Name, Node, Raised
from slopewise.design.terms import Categorical, Component, Numeric, refusing_undefined
from slopewise.errors import SlopewiseError, listing, unknown
from slopewise.sources.table import level_text

_SCALERS = {"center": None, "scale": 1, "standardize": 0}  # the degrees of freedom that the deviation gives up
_BASES = ("poly", "bs", "cr")
_KNOWN = ("I", *ex.FUNCTIONS, *_SCALERS, *_BASES, *FACTOR_FUNCTIONS, "offset", "Treatment", "Q")
_LONGEST_PRODUCT = limits.Limit(20, "factors")


def refuse_unknown_functions(atoms: Iterable[Node]) -> None:
    for atom in atoms:
        for call in calls_in(atom, lambda call: call.function not in _KNOWN):
            if call.function in ("ns", "rcs"):
                raise SlopewiseError(f"Formulas have no {call.function}(). For a natural spline, write cr(x, df=...).")
            if call.function == "cbind":
                raise SlopewiseError("Formulas have no cbind(). Put the successes on the left, and pass trials=.")
            raise SlopewiseError(
                f"{call.source[:80]} uses {call.function!r}, which formulas do not have; they never run code. "
                f"Compute it as a column first, or use one of: {listing(_KNOWN, 30)}."
            )


def _bind(call: Call, *names: str) -> dict[str, Node]:
    """The arguments by name. The first is required."""
    if not 1 <= len(call.arguments) <= len(names):
        raise SlopewiseError(
            f"{call.source} has the wrong number of arguments. Write {call.function}({listing(names)})."
        )
    for keyword, _ in call.keywords:
        if keyword not in names[len(call.arguments) :]:
            raise unknown(f"further argument of {call.source} named", keyword, names[len(call.arguments) :])
    return dict(zip(names, call.arguments, strict=False)) | dict(call.keywords)


def _setting(node: Node, call: Call) -> Any:
    match node:
        case Literal(value):
            return value
        case Chain(None, (("-", Literal(float(number))),)):
            return -number
        case Items(items) if not any(isinstance(item, Items) for item in items):
            return [_setting(item, call) for item in items]
    raise SlopewiseError(f"The settings in {call.source} must be plain numbers or quoted text. Write the values out.")


def _count(arguments: Mapping[str, Node], name: str, call: Call, least: int, default: int | None = None) -> int:
    value = _setting(arguments[name], call) if name in arguments else default
    if isinstance(value, str | list | None) or value < least or value % 1 != 0:
        raise SlopewiseError(f"{call.source} needs {name}= as a whole number from {least}. Add or correct it.")
    limits.BASIS_COLUMNS.check(int(value), call.source, f"Lower {name}.")
    return int(value)


def declared_factor(call: Call) -> tuple[str, list[Any]]:
    """The column of a C() or factor(), and the levels that it moves to the front."""
    arguments = _bind(call, "x", "contrast", "ref", "levels")
    if not isinstance(arguments["x"], Name):
        raise SlopewiseError(f"{call.source} must name a column. Compute it as a column first, or use I(...).")
    front = [_setting(arguments["ref"], call)] if "ref" in arguments else []
    match arguments.get("contrast"):
        case None | Name("Treatment") | Call("Treatment", (), ()):
            pass
        case Call("Treatment", (level,), ()) | Call("Treatment", (), (("reference" | "base", level),)):
            front.append(_setting(level, call))
        case _:
            raise SlopewiseError(
                f"{call.source} asks for a coding other than Treatment. No effect depends on the coding, "
                f"so write C({arguments['x'].text}), with ref= to choose the reference."
            )
    return arguments["x"].text, front + (
        list(np.atleast_1d(_setting(arguments["levels"], call))) if "levels" in arguments else []
    )


def arithmetic(node: Node, leaf: Callable[[Node], ex.Expression | None]) -> ex.Expression:
    """Compiles numbers, operators and plain functions. `leaf` has the first say, and must settle every name."""
    if (settled := leaf(node)) is not None:
        return settled
    found = _operation(node, leaf)
    if found.variables:
        return found
    with np.errstate(all="ignore"):  # so that 1/2 is as plain a number as 0.5
        return ex.Constant(float(found.value({})))


def _operation(node: Node, leaf: Callable[[Node], ex.Expression | None]) -> ex.Expression:
    match node:
        case Literal(float(number)):
            return ex.Constant(number)
        case Raised(base, exponent):
            return ex.power(arithmetic(base, leaf), arithmetic(exponent, leaf))
        case Call(function) if function in ("I", *ex.FUNCTIONS):
            argument = arithmetic(_bind(node, "x")["x"], leaf)
            return argument if function == "I" else ex.Function(function, argument)
        case Chain(first, rest):
            operands = [(operator, arithmetic(operand, leaf)) for operator, operand in rest]
            return _chained(ex.ZERO if first is None else arithmetic(first, leaf), operands)
    shown = node.source if isinstance(node, Call) else repr(node.value) if isinstance(node, Literal) else "A list"
    raise SlopewiseError(f"{shown[:80]} cannot be used in arithmetic. Use numbers, names and {listing(ex.FUNCTIONS)}.")


def _chained(first: ex.Expression, rest: list[tuple[str, ex.Expression]]) -> ex.Expression:
    if rest[0][0] in ("+", "-"):
        return ex.total(first, *(term if sign == "+" else ex.times(ex.Constant(-1), term) for sign, term in rest))
    _LONGEST_PRODUCT.check(len(rest) + 1, "A product or comparison", "Compute it as a column first.")
    result, previous = first, first
    for index, (operator, operand) in enumerate(rest):
        if operator in ("*", "/"):
            result = ex.times(result, operand) if operator == "*" else ex.Quotient(result, operand)
        elif operator in ("&", "|") or index == 0:
            result = ex.Comparison(operator, result, operand)
        else:  # 1 < x < 3
            result = ex.Comparison("&", result, ex.Comparison(operator, previous, operand))
        previous = operand
    return result


def _counts(block: Block) -> Array | None:
    return block.columns.get(COUNT)


@dataclass(frozen=True)
class Compiler:
    variables: Mapping[str, Variable]
    rows: Rows | None = None  # to learn from

    def whole(self, name: str) -> Component:
        """A variable as what it was read as."""
        variable = self.variables[name]
        if variable.kind == "factor":
            return Categorical(name, tuple(map(level_text, variable.levels)))
        return Numeric(name, ex.Column(name))

    def component(self, atom: Atom) -> Component:
        label = label_of(atom)
        if is_factor_call(atom):
            return self.whole(declared_factor(atom)[0])
        if isinstance(atom, Name) and not self.variables[atom.text].of_numbers:
            return self.whole(atom.text)
        if isinstance(atom, Call) and atom.function in _BASES:
            return {"poly": self._poly, "bs": self._bs, "cr": self._cr}[atom.function](atom)
        node = _bind(atom, "x")["x"] if isinstance(atom, Call) and atom.function == "offset" else atom
        return Numeric(label, self.expression(node))

    def expression(self, node: Node) -> ex.Expression:
        return arithmetic(node, self._leaf)

    def _leaf(self, node: Node) -> ex.Expression | None:
        match node:
            case Name(name):
                return self._number(self.variables[name])
            case Chain(Name(name), (("==" | "!=" as operator, Literal(str(level))),)) | Chain(
                Literal(str(level)), (("==" | "!=" as operator, Name(name)),)
            ) if name in self.variables and self.variables[name].kind == "factor":
                variable = self.variables[name]
                is_level = np.arange(len(variable.levels)) == variable.code(level)
                return ex.ByLevel(name, (is_level == (operator == "==")).astype(float))
            case Call(function) if function in _SCALERS:
                return self._scaled(node)
            case Chain() if timed := self._timed(node):
                return self._with_dates(node, timed)
        return None

    def _timed(self, node: Node) -> Variable | None:
        """The first date, time or duration that a piece of a formula mentions."""
        variables = (self.variables.get(name) for name in names_in(node))
        return next((variable for variable in variables if variable and variable.clock), None)

    def _with_dates(self, chain: Chain, timed: Variable) -> ex.Expression:
        """Such as `day >= "2024-03-01"`, where the text is read as the variable's own values are."""

        def operand(node: Node) -> ex.Expression:
            if isinstance(node, Literal) and isinstance(node.value, str):
                return ex.Constant(timed.encode(node.value))
            return self.expression(node)

        first = ex.ZERO if chain.first is None else operand(chain.first)
        return _chained(first, [(operator, operand(node)) for operator, node in chain.rest])

    @staticmethod
    def _number(variable: Variable) -> ex.Expression:
        if variable.kind != "factor":
            return ex.Column(variable.name)
        if variable.values:
            return ex.ByLevel(variable.name, np.array(variable.values))
        if words := [level for level in variable.levels if not isinstance(level, int | float)]:
            raise SlopewiseError(
                f"{variable.name} holds text such as {words[0]!r}, so it cannot be used in arithmetic. "
                f"Use it bare as a factor, or compare it: I({variable.name} == {str(words[0])!r})."
            )
        return ex.ByLevel(variable.name, np.array(variable.levels, dtype=float))

    def _learn(self, summarise: Any, argument: ex.Expression, call: Call) -> Any:
        if self.rows is None:
            raise SlopewiseError(f"{call.source} depends on the data that it was fitted to. Write it out with I(...).")
        numeric = Numeric(call.source, argument)
        with refusing_undefined(self.rows):
            return summarise(self.rows, numeric.column, _counts)

    def _scaled(self, call: Call) -> ex.Expression:
        argument = self.expression(_bind(call, "x")["x"])
        found, ddof = self._learn(moments, argument, call), _SCALERS[call.function]
        centered = ex.total(argument, ex.Constant(-found.mean))
        if ddof is None:
            return centered
        if found.low == found.high:
            raise SlopewiseError(f"{call.source} has only one value, so it cannot be scaled. Remove it.")
        if not 0 < (deviation := found.sd(found.weight, ddof)) < np.inf:
            raise SlopewiseError(
                f"The values in {call.source} are too large or too small to square. Change their units."
            )
        return ex.times(centered, ex.Constant(1 / deviation))

    def _spread(self, arguments: Mapping[str, Node], call: Call) -> tuple[ex.Expression, Distribution]:
        argument = self.expression(arguments["x"])
        return argument, self._learn(distribution, argument, call)

    def _poly(self, call: Call) -> Numeric:
        arguments = _bind(call, "x", "degree", "raw")
        degree = _count(arguments, "degree", call, 1, default=1)
        if "raw" in arguments and _setting(arguments["raw"], call):
            argument, curves = self.expression(arguments["x"]), bases.Polynomials(0, 1, np.eye(degree + 1)[:, 1:])
        else:
            argument, found = self._spread(arguments, call)
            curves = bases.orthogonal_polynomials(found, degree, call.source)
        return Numeric(call.source, bases.Basis(curves, argument), degree)

    def _given_knots(self, arguments: Mapping[str, Node], call: Call, found: Distribution) -> Array:
        knots = np.atleast_1d(_setting(arguments["knots"], call))
        if knots.dtype.kind == "U" and (timed := self._timed(arguments["x"])):
            knots = np.array([timed.encode(knot) for knot in knots.tolist()])
        low, high = found.values[0], found.values[-1]
        if "df" in arguments or knots.dtype.kind != "f" or ((knots <= low) | (knots >= high)).any():
            raise SlopewiseError(f"{call.source} needs either df=, or knots= between {low:g} and {high:g}.")
        limits.BASIS_COLUMNS.check(len(knots), call.source, "Give fewer knots.")
        return np.unique(knots)

    def _bs(self, call: Call) -> Numeric:
        arguments = _bind(call, "x", "df", "knots", "degree")
        degree = _count(arguments, "degree", call, 1, default=3)
        argument, found = self._spread(arguments, call)
        if "knots" in arguments:
            inner = self._given_knots(arguments, call, found)
        else:
            inner = bases.quantile_knots(found, _count(arguments, "df", call, degree, degree) - degree, call.source)
        width = len(inner) + degree
        curves = bases.b_splines(inner, found.values[0], found.values[-1], degree, np.eye(width + 1)[:, 1:])
        return Numeric(call.source, bases.Basis(curves, argument), width)

    def _cr(self, call: Call) -> Numeric:
        arguments = _bind(call, "x", "df", "knots")
        argument, found = self._spread(arguments, call)
        if "knots" in arguments:
            knots = np.concatenate([found.values[:1], self._given_knots(arguments, call, found), found.values[-1:]])
        else:
            knots = bases.distinct_knots(found, _count(arguments, "df", call, 2), call.source)
        return Numeric(call.source, bases.Basis(bases.natural_splines(knots), argument), len(knots), sums_to_one=True)
