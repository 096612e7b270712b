"""The designs of a model's equations, and the links among its columns."""

import math
from collections.abc import Mapping, Sequence

from slopewise import limits
from slopewise.design.design import Coding, ColumnGroup, Design
from slopewise.design.links.links import UNLINKED, Derived, Dummies, Links
from slopewise.design.terms import Component, Numeric
from slopewise.predictors.specification import Specification
from slopewise.saved import schema
from slopewise.saved.components import Variables, read_component, read_expression, write_component, write_expression
from slopewise.saved.consistency import named, require
from slopewise.saved.families import read_family

_MOST_CELLS = 2**limits.TERM_DEGREE.most * limits.COEFFICIENTS.most  # of a term, with those of reference levels
_MOST_PARTS = 20
_MOST_PARAMETERS = limits.COEFFICIENTS.most + limits.OUTCOMES.most  # with the cut points and other ancillaries


def _write_term(group: ColumnGroup, places: Mapping[Component, int]) -> schema.Term:
    contrasted = (part for axis, part in enumerate(group.parts) if all(pick[axis] for pick in group.picks))
    return schema.Term([places[part] for part in group.parts], [places[part] for part in contrasted])


def write_equations(designs: Sequence[tuple[str, Design]]) -> tuple[list[schema.Component], list[schema.Equation]]:
    """Each design comes with its name."""
    places: dict[Component, int] = {}
    for _, design in designs:
        for parts in (*(group.parts for group in design.groups), *design.products, design.offsets):
            for part in parts:
                places.setdefault(part, len(places))
    equations = [
        schema.Equation(
            name,
            [_write_term(group, places) for group in design.groups],
            [[places[part] for part in product] for product in design.products],
            [places[offset] for offset in design.offsets],
            list(design.variables),
            list(design.predictors),
        )
        for name, design in designs
    ]
    return list(map(write_component, places)), equations


def _parts(places: Sequence[int], components: Sequence[Component], variables: Variables) -> list[Component]:
    require(max(places, default=-1) < len(components), "the components of a term")
    parts = [components[place] for place in places]
    require(all(part.variables <= variables.keys() for part in parts), "the variables of an equation")
    return parts


def _coding(term: schema.Term, components: Sequence[Component], variables: Variables) -> Coding:
    require(len(term.components) <= _MOST_PARTS and set(term.contrasts) <= set(term.components), "a term")
    parts = _parts(term.components, components, variables)
    sizes = [part.width or 1 if isinstance(part, Numeric) else len(part.levels) for part in parts]
    contrasts = [place in term.contrasts for place in term.components]
    require(math.prod(sizes) <= _MOST_CELLS and (1, True) not in zip(sizes, contrasts, strict=True), "a term")
    return tuple((part, 0 if is_contrast else None) for part, is_contrast in zip(parts, contrasts, strict=True))


def _design(record: schema.Equation, components: Sequence[Component], known: Variables) -> Design:
    require(max(len(record.terms), len(record.written)) <= limits.COEFFICIENTS.most, "the number of terms")
    variables = {name: named(known, name) for name in record.variables}
    offsets = [part for part in _parts(record.offsets, components, variables) if isinstance(part, Numeric)]
    require(len(offsets) == len(record.offsets) and all(own.width is None for own in offsets), "an offset")
    require(record.terms and variables.keys() >= set(record.predictors), "an equation")
    require(all(len(product) <= _MOST_PARTS for product in record.written), "a term")
    codings = [_coding(term, components, variables) for term in record.terms]
    written = [_parts(product, components, variables) for product in record.written]
    return Design.assemble(variables, record.predictors, codings, offsets, written)


def write_links(links: Links) -> schema.Links | None:
    if not links.were_sought:
        return None
    return schema.Links(
        {name: write_expression(link.expression, name) for name, link in links.derived.items()},
        [schema.Dummies(list(factor.names), bool(factor.is_complete)) for factor in links.factors],
    )


def _links(record: schema.Links | None, variables: Variables) -> Links:
    if record is None:
        return UNLINKED
    derived = {
        name: Derived(named(variables, name), read_expression(expression, variables))
        for name, expression in record.derived.items()
    }
    for link in derived.values():
        is_plain = link.variable.kind != "factor" or len(link.variable.levels) == 2
        require(is_plain and link.roots and link.roots.isdisjoint(derived), "a derived column")
    factors = tuple(
        Dummies(tuple(named(variables, name) for name in own.variables), own.complete) for own in record.dummies
    )
    for factor in factors:
        is_of_dummies = all(set(member.levels) == {0, 1} for member in factor.members)
        require(is_of_dummies and 1 < len(factor.members) <= limits.COEFFICIENTS.most, "a set of dummies")
    return Links(derived, factors, were_sought=True)


def read_specification(record: schema.Model, variables: Variables) -> tuple[Specification, list[Design]]:
    """As it was asked for, before any fit became a simpler family; and the columns of each random term."""
    family = read_family(record.family)
    require(len(record.equations) == len(family.equations), "the number of equations")
    factors = [own.variable for own in record.components if isinstance(own, schema.Factor)]
    require(len(record.components) <= _MOST_PARAMETERS and len(set(factors)) == len(factors), "the components")
    components = [read_component(own, variables) for own in record.components]
    designs: list[Design] = []
    for equation, own in zip(family.equations, record.equations, strict=True):
        first = record.equations[0]
        is_shared = designs and (own.terms, own.written, own.offsets) == (first.terms, first.written, first.offsets)
        designs.append(
            designs[0] if is_shared and own.predictors == first.predictors else _design(own, components, variables)
        )
        require(equation.argument or designs[-1].is_constant, "an ancillary parameter")
    random = [_design(term.columns, components, variables) for term in (record.mixed.terms if record.mixed else ())]
    used = {name: own for design in (*designs, *random) for name, own in design.variables.items()}
    specification = Specification(family, tuple(designs), _links(record.links, used))
    require(specification.size <= _MOST_PARAMETERS, "the number of coefficients")
    return specification, random
