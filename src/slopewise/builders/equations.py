"""The designs of a model's equations, from the formula and from `zero=`, `scale=` and `nonparallel=`."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from slopewise.data.sample import Sample
from slopewise.data.variables import Variable
from slopewise.design.compiler import Compiler
from slopewise.design.design import Design
from slopewise.design.expressions import Column
from slopewise.design.formula import Formula, is_factor_call, label_of, names_in
from slopewise.design.links.search import find_links
from slopewise.design.syntax import Name
from slopewise.errors import SlopewiseError, listing, unknown
from slopewise.families import FAMILIES
from slopewise.families.base import Family
from slopewise.predictors.specification import Specification
from slopewise.sources.mistakes import refuse_lookalikes

_MANY_LEVELS, _FEW_ROWS = 50, 20  # a factor with so many levels, of so few rows each, biases a binary model


def parse_equations(formula: Formula, given: Mapping[str, Any], columns: Sequence[str]) -> dict[str, Formula]:
    """The one-sided formulas among the arguments of `fit`, by argument. `columns` are what a `.` stands for."""
    found = {}
    for argument, text in given.items():
        if text is None:
            continue
        if not isinstance(text, str) or ("~" in text and text.partition("~")[0].strip()):
            raise SlopewiseError(
                f"{argument}= is {text!r}. Give predictors with no outcome, as in {argument}='~ x + z'."
            )
        found[argument] = Formula.parse(f"{formula.text.partition('~')[0]}~ {text.strip().removeprefix('~')}", columns)
    return found


def all_terms(formula: Formula, others: Collection[Formula]) -> Formula:
    """One formula that mentions everything that any equation does, for reading the data."""
    every = [formula, *others]
    return dataclasses.replace(
        formula,
        terms=tuple(term for each in every for term in each.terms),
        offsets=tuple(offset for each in every for offset in each.offsets),
        predictors=tuple(dict.fromkeys(name for each in every for name in each.predictors)),
    )


def with_incidental_factors(formula: Formula, variables: Mapping[str, Variable], nobs: int) -> Formula:
    """For a binary model: with any factor of many small levels moved after the bar, where its bias is corrected."""
    moved = {}
    for term in formula.terms:
        if len(term) != 1 or not (isinstance(term[0], Name) or is_factor_call(term[0])):
            continue
        variable = variables[next(names_in(term[0]))]
        is_factor = variable.kind == "factor" and not (isinstance(term[0], Name) and variable.of_numbers)
        if is_factor and len(variable.levels) >= _MANY_LEVELS and nobs < _FEW_ROWS * len(variable.levels):
            moved[term] = variable.name
    terms = tuple(term for term in formula.terms if term not in moved)
    if not moved or not any(terms):
        return formula
    used = {name for term in terms for atom in term for name in names_in(atom)}
    absorbed = tuple(dict.fromkeys([*formula.absorbed, *((name,) for name in moved.values())]))
    predictors = tuple(name for name in formula.predictors if name in used)
    return dataclasses.replace(formula, terms=terms, predictors=predictors, absorbed=absorbed)


def with_options(family: Family, arguments: Collection[str]) -> Family:
    """The family with an equation for each of these arguments of `fit`."""
    for argument in sorted(arguments):  # nonparallel comes before scale, which wraps the family
        if (extended := family.with_option(argument)) is None:
            levels = family.levels or (0, 1, 2)
            able = [name for name, kind in FAMILIES.items() if kind(levels).with_option(argument) is not None]
            raise SlopewiseError(
                f"{argument}= does not apply to this {family.name} model. Drop it, or use one of: {listing(able)}."
            )
        family = extended
    return family


def _nonparallel_variables(formula: Formula, nonparallel: Any) -> set[str]:
    if nonparallel is True:
        return set(formula.predictors)
    names = [nonparallel] if isinstance(nonparallel, str) else nonparallel
    if not isinstance(names, Collection):
        raise SlopewiseError(f"nonparallel is {nonparallel!r}. Give True, or a list of the formula's variables.")
    spellings = {label_of(atom): name for name in formula.predictors for atom in formula.atoms if _is_of(atom, name)}
    if strangers := [name for name in names if name not in formula.predictors and name not in spellings]:
        raise unknown("predictor to make nonparallel named", strangers[0], formula.predictors)
    return {spellings.get(name, name) for name in names}


def _is_of(atom: Any, name: str) -> bool:
    return label_of(atom) in (f"C({name})", f"factor({name})")


def _side_by_side(specification: Specification) -> list[Collection[str]]:
    """For each equation, the numbers that are terms by themselves. A black box is taken to have all of its own so."""
    if not specification.size:
        return [specification.explanatory]
    return [
        {
            part.expression.name
            for term in design.terms
            for part in term.numerics
            if not term.factors and len(term.numerics) == 1 and isinstance(part.expression, Column)
        }
        for design in specification.designs
    ]


def with_links(
    specification: Specification, sample: Sample, linked: bool, slopes: Collection[str] = ()
) -> Specification:
    """With the links among its predictors and those of any random `slopes`, if they are wanted."""
    if not linked:
        return specification
    names = dict.fromkeys([*specification.explanatory, *slopes])
    return dataclasses.replace(specification, links=find_links(sample, tuple(names), _side_by_side(specification)))


def grouping_variables(names: Sequence[str], sample: Sample, in_terms: Collection[str]) -> list[Variable]:
    """Of fixed or random effects. New rows may bring new groups, unless a term needs the variable too."""
    return [dataclasses.replace(sample.variables[name], takes_new_levels=name not in in_terms) for name in names]


def checked_grouping(names: Sequence[str], sample: Sample, in_terms: Collection[str]) -> list[Variable]:
    """The same, but refuses a group that is spelt in two ways."""
    for name in names:
        if sample.rows.source.kind(name) == "text":
            refuse_lookalikes(name, sample.variables[name].levels, "number them or make the column categorical")
    return grouping_variables(names, sample, in_terms)


def specify(
    family: Family, formula: Formula, others: Mapping[str, Formula], nonparallel: Any, compiler: Compiler
) -> Specification:
    has_intercept = {equation.argument: equation.has_intercept for equation in family.equations}
    main = Design.of(formula, compiler, force_intercept=not has_intercept["formula"])
    designs = {
        argument: Design.of(own, compiler, force_intercept=not has_intercept[argument])
        for argument, own in others.items()
    }
    if "nonparallel" in has_intercept:
        main, designs["nonparallel"] = main.split(_nonparallel_variables(formula, nonparallel))
    if "zero" in has_intercept and "zero" not in designs:
        designs["zero"] = Design.of(dataclasses.replace(formula, offsets=()), compiler) if main.offsets else main
    return Specification.of(family, main, **designs)
