"""A family with a design for each of its equations, and so the order of the parameters."""

import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import consecutive
from slopewise.data.variables import Variable
from slopewise.design.design import OFFSET, PADDING, Design
from slopewise.design.expressions import Column, Expression
from slopewise.design.links.links import UNLINKED, Links
from slopewise.design.terms import Term
from slopewise.families.base import Family
from slopewise.families.equations import Equation, Intercept


@dataclass(frozen=True, eq=False)
class Specification:
    """Parameters run by equation, then by column of its design, then by its linear predictors."""

    family: Family
    designs: tuple[Design, ...]
    links: Links = UNLINKED  # they play no part in the fit, only in questions

    @classmethod
    def of(cls, family: Family, design: Design, **others: Design) -> "Specification":
        """`others` are by the argument of `fit` that gives them. An equation with none has an intercept alone."""
        given = {"formula": design, **others}
        return cls(family, tuple(given.get(each.argument or "") or Design.constant() for each in family.equations))

    def in_family(self, family: Family) -> "Specification":
        """For a family whose equations are some of these."""
        by_argument = {each.argument: design for each, design in zip(self.equations, self.designs, strict=True)}
        return Specification(family, tuple(by_argument[each.argument] for each in family.equations), self.links)

    def null(self) -> "Specification":
        """With no predictors."""
        return Specification(self.family, tuple(design.null() for design in self.designs))

    @functools.cached_property
    def equations(self) -> tuple[Equation, ...]:
        return self.family.equations

    @functools.cached_property
    def is_likelihood(self) -> bool:
        """Whether every parameter is in the likelihood, which makes the information symmetric."""
        return not self.moments

    @functools.cached_property
    def moments(self) -> list[int]:
        """The places of the parameters that are means taken after the fit."""
        pairs = zip(self.equations, self.parameter_spans, strict=True)
        return [span.start for each, span in pairs if each.intercept is Intercept.MOMENT]

    @functools.cached_property
    def parameter_spans(self) -> list[slice]:
        return consecutive(d.width * len(each.labels) for each, d in zip(self.equations, self.designs, strict=True))

    @functools.cached_property
    def predictor_spans(self) -> list[slice]:
        """Each equation's place among all predictors."""
        return consecutive(len(each.labels) for each in self.equations)

    @property
    def size(self) -> int:
        return self.parameter_spans[-1].stop

    @property
    def predictor_count(self) -> int:
        return self.predictor_spans[-1].stop

    def by_equation(self, parameters: Array) -> list[Array]:
        """(parameters, ...) to a view (columns, predictors, ...) for each equation."""
        return [
            parameters[span].reshape(design.width, len(equation.labels), *parameters.shape[1:])
            for equation, design, span in zip(self.equations, self.designs, self.parameter_spans, strict=True)
        ]

    def padded(self, parameters: Array, offset: float = 1.0) -> list[Array]:
        """(parameters, ...) to (predictors, ..., slots) for each equation, as design matrices take them.

        A direction in parameter space, unlike a point, leaves the offsets out with `offset=0`.
        """
        found = []
        for own in self.by_equation(parameters):
            padded = np.zeros((*own.shape[1:], len(own) + PADDING))
            padded[..., :-PADDING] = own.transpose(*range(1, own.ndim), 0)
            padded[..., OFFSET] = offset
            found.append(padded)
        return found

    @functools.cached_property
    def variables(self) -> dict[str, Variable]:
        return {name: variable for design in self.designs for name, variable in design.variables.items()}

    @functools.cached_property
    def explanatory(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for design in self.designs for name in design.predictors))

    @property
    def terms(self) -> Iterator[Term]:
        return (term for design in self.designs for term in design.terms)

    @functools.cached_property
    def _derivatives(self) -> dict[object, list[list[Term]]]:
        return {}

    def derivative(self, names: Sequence[str], held: Collection[str] = ()) -> list[list[Term]]:
        """For each equation, the terms of its design's derivative. They are worked out once, and not on every block."""
        if (key := (tuple(names), frozenset(self.links.derived.keys() & held))) not in self._derivatives:
            self._derivatives[key] = [design.derivative(names, self.links, held) for design in self.designs]
        return self._derivatives[key]

    @functools.cached_property
    def plain_columns(self) -> dict[str, list[int]]:
        """For each variable that is only a column by itself, and linked to none: which in each equation, or -1."""

        def column(design: Design, name: str) -> int | None:
            if not (touched := design.touching([name])):
                return -1
            term = design.terms[touched[0]]
            is_itself = not term.factors and [part.expression for part in term.numerics] == [Column(name)]
            return int(term.slots[0]) if is_itself and len(touched) == 1 and term.slots[0] < design.width else None

        linked = {*self.links.roots, *self.links.derived, *(name for own in self.links.factors for name in own.names)}
        found = {name: [column(design, name) for design in self.designs] for name in self.variables.keys() - linked}
        return {name: cast(list[int], columns) for name, columns in found.items() if None not in columns}

    @functools.cached_property
    def _compound_expressions(self) -> list[Expression]:
        every = (part.expression for term in self.terms for part in term.numerics)
        return [expression for expression in every if not isinstance(expression, Column)]

    def reaches(self, name: str, variables: Collection[str]) -> bool:
        """Whether a change of one variable changes any of these: it is among them, or some are derived from it."""
        return name in variables or any(other in variables for other in self.links.following([name]))

    def within(self, kind: Callable[[Expression], bool]) -> set[str]:
        """The variables inside any expression of this kind, which is never a bare column."""
        return {name for expression in self._compound_expressions for name in expression.within(kind)}

    def only_within(self, kind: Callable[[Expression], bool]) -> set[str]:
        outside = {name for term in self.terms for part in term.numerics for name in part.expression.outside(kind)}
        return self.within(kind) - outside - {factor.name for term in self.terms for factor in term.factors}
