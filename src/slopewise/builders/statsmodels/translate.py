"""The factors of a foreign formula as components of our design."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.arrays import Array
from slopewise.builders.foreign import memory_rows
from slopewise.builders.statsmodels.opaque import Opaque, as_numbers
from slopewise.builders.statsmodels.specs import Factor
from slopewise.data.sample import Sample
from slopewise.design import bases
from slopewise.design import expressions as ex
from slopewise.design.compiler import Compiler
from slopewise.design.syntax import Call, Name, Node, parse_terms
from slopewise.design.terms import Component, Numeric
from slopewise.errors import SlopewiseError
from slopewise.sources.table import level_text

_WORD = re.compile(
    r"""`([^`]+)`|Q\(\s*(?:"([^"]*)"|'([^']*)')\s*\)|"[^"]*"|'[^']*'|(?<![\w.])(\w+)\b(?!\s*(?:\(|=[^=]))"""
)
_WRAPPED = re.compile(r"""(?:C\(\s*)?(?:`[^`]+`|Q\([^()]*\)|\w+)\s*(?:,.*\)|\))?""")


def columns_in(code: str, known: Collection[str]) -> list[str]:
    words = ("".join(groups) for groups in _WORD.findall(code))
    return list(dict.fromkeys(word for word in words if word in known))


def plain_factor(factor: Factor, known: Collection[str]) -> str | None:
    """The column, if this is one taken as categorical with nothing done to it."""
    names = columns_in(factor.code, known)
    return names[0] if names and factor.categories is not None and _WRAPPED.fullmatch(factor.code) else None


def columns_behind(factors: Iterable[Factor], known: Collection[str]) -> list[str]:
    return list(dict.fromkeys(name for factor in factors for name in columns_in(factor.code, known)))


def categories_in(factors: Iterable[Factor], known: Collection[str]) -> dict[str, tuple[Any, ...]]:
    """Of each column that is a plain factor, as the first to mention it has them."""
    found: dict[str, tuple[Any, ...]] = {}
    for factor in factors:
        if name := plain_factor(factor, known):
            found.setdefault(name, factor.categories or ())
    return found


def _agree(ours: Array, theirs: Array) -> bool:
    return ours.shape == theirs.shape and np.allclose(ours, theirs, 1e-7, 1e-9 * np.abs(theirs).max())


@dataclass(frozen=True)
class Translator:
    sample: Sample
    frame: Any  # the rows of the sample

    def _values(self, expression: ex.Expression) -> Array:
        return Numeric("", expression).unchecked(memory_rows(self.sample).block.columns)[:, 0]

    def _stateful(self, call: Call, knots: Array | None, theirs: Array) -> ex.Expression:
        """Our exact counterpart of a centring, polynomial or spline, matched to their columns."""
        argument = Compiler(self.sample.variables).expression(call.arguments[0])
        x = self._values(argument)[0]

        def mix(curves: bases.Curves) -> Array:
            return np.linalg.lstsq(curves(x, 0).T, theirs.T, rcond=None)[0]

        if knots is None:
            center, scale = float(x.mean()), float(x.std()) or 1.0
            weights = mix(bases.Polynomials(center, scale, np.eye(len(theirs) + 1)))
            if call.function != "poly":
                return ex.total(
                    ex.times(ex.total(argument, ex.Constant(-center)), ex.Constant(weights[1, 0] / scale)),
                    ex.Constant(weights[0, 0]),
                )
            return bases.Basis(bases.Polynomials(center, scale, weights), argument)
        if call.function == "cr":
            return bases.Basis(bases.natural_splines(knots, mix(bases.natural_splines(knots))), argument)
        order = min(int(np.sum(knots == knots[0])), int(np.sum(knots == knots[-1])))
        shape = knots[order:-order], float(knots[0]), float(knots[-1]), order - 1
        return bases.Basis(bases.b_splines(*shape, mix(bases.b_splines(*shape))), argument)

    def _exact(self, factor: Factor, theirs: Array) -> ex.Expression | None:
        """The factor in our own grammar, if it can be read there and gives their values."""
        try:
            node: Node = parse_terms(factor.code)
            if isinstance(node, Call) and node.function in ("center", "scale", "standardize", "poly", "bs", "cr"):
                expression = self._stateful(node, factor.knots, theirs)
            else:
                expression = Compiler(self.sample.variables).expression(node)
            return expression if _agree(self._values(expression), theirs) else None
        except (SlopewiseError, KeyError, IndexError):  # outside our grammar, or a name that is no column
            return None

    def _opaque(self, factor: Factor, theirs: Array) -> ex.Expression:
        inputs = {name: self.sample.variables[name] for name in columns_in(factor.code, self.sample.variables)}
        expression, block = Opaque(factor, inputs), memory_rows(self.sample).block
        extremes = [np.argsort(theirs[0], kind="stable")[part] for part in (slice(3), slice(-3, None))]
        try:
            is_row_wise = bool(inputs) and all(
                _agree(expression.value(block.take(rows).columns)[:, 0], theirs[:, rows])
                for rows in (np.arange(block.size)[::-3], *extremes)
            )
        except SlopewiseError:
            is_row_wise = False
        if not is_row_wise:
            raise SlopewiseError(
                f"The term {factor.code} depends on other rows, or on values outside the table, so one row cannot be "
                "changed alone. Use center() or standardize(), write the numbers out, or add it as a column."
            )
        return expression

    def component(self, factor: Factor) -> Component:
        variables = self.sample.variables
        if name := plain_factor(factor, variables):
            return Compiler(variables).whole(name)
        if (name := factor.code.strip("`")) in variables:
            return Compiler(variables).component(Name(name))
        try:
            theirs = as_numbers(factor, self.frame)
        except Exception as error:  # the user's own code, which may raise anything
            raise SlopewiseError(
                f"The term {factor.code} cannot be computed from the table alone ({error}). Add it as a column."
            ) from error
        expression = self._exact(factor, theirs) or self._opaque(factor, theirs)
        label = next(iter(expression.variables)) if isinstance(expression, ex.Column) else factor.code
        if factor.categories is not None:
            count, suffixes = len(factor.categories), tuple(map(level_text, factor.categories))
            return Numeric(label, ex.Comparison("==", expression, ex.Positions(count)), count, True, suffixes)
        if len(theirs) == 1:
            return Numeric(label, expression)
        return Numeric(label, expression, len(theirs), bool(np.allclose(theirs.sum(axis=0), 1)))
