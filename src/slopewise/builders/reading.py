"""The sample that a formula asks of a table: which columns are numbers or factors, and their levels in order."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from slopewise.builders.outcomes import in_given_order
from slopewise.data.inventory import TRIALS, Roles
from slopewise.data.rows import MemoryRows
from slopewise.data.sample import Sample, read_sample, reordered
from slopewise.data.variables import Variable
from slopewise.design.compiler import declared_factor, refuse_unknown_functions
from slopewise.design.formula import Atom, Formula, compared_with_text, is_factor_call, names_in
from slopewise.design.syntax import Call, Name
from slopewise.errors import SlopewiseError
from slopewise.families.base import Family
from slopewise.sources import totals
from slopewise.sources.table import Level, Source, level_text


def _declared_factors(atoms: Sequence[Atom]) -> dict[str, list[Level]]:
    """The columns in C(), each with the levels to put first."""
    declared: dict[str, list[Level]] = {}
    for atom in atoms:
        if is_factor_call(atom):
            name, front = declared_factor(atom)
            if front and declared.get(name) not in (None, [], front):
                raise SlopewiseError(f"The formula gives {name} two different reference levels. Use one throughout.")
            declared[name] = front or declared.get(name, [])
    return declared


def roles_for(
    source: Source, names: Sequence[str], factors: Sequence[str], scales: Collection[str] = (), **others: Any
) -> Roles:
    """`factors` are read as factors whatever they hold, and the labelled columns in `scales` as their codes."""
    source.expect(names)
    kinds = {name: source.kind(source.require(name)) for name in names}
    if odd := [name for name, kind in kinds.items() if kind == "other" and name not in factors]:
        raise SlopewiseError(
            f"Column {odd[0]!r} holds neither numbers, dates nor text. Convert it, or write C({odd[0]})."
        )
    numbers = tuple(
        name for name, kind in kinds.items() if (kind in ("number", "time") or name in scales) and name not in factors
    )
    return Roles(numbers, tuple(name for name in kinds if name not in numbers), **others)


def _arrangement(
    declared: Mapping[str, list[Level]], outcome: str | None, order: Any
) -> Callable[[Variable], Variable]:
    def arrange(variable: Variable) -> Variable:
        if variable.name == outcome and order is not None:
            return in_given_order(variable, order)
        return reordered(variable, declared[variable.name]) if declared.get(variable.name) else variable

    return arrange


def _scales(formula: Formula, source: Source, has_numeric_outcome: bool) -> set[str]:
    """The labelled columns that the formula uses as numbers."""
    atoms = [formula.outcome, *formula.atoms]
    bare = {atom.text for atom in atoms if isinstance(atom, Name)}
    # Beside the factor x, a term such as I(x**2) would add nothing, so there x is meant as a number too.
    alone = [set(names_in(term[0])) for term in formula.terms if len(term) == 1 and isinstance(term[0], Call)]
    scales = {name for name in source.value_codes if name not in bare or {name} in alone}
    outcome = formula.outcome
    if has_numeric_outcome and isinstance(outcome, Name) and len(source.value_codes.get(outcome.text, ())) > 2:
        scales.add(outcome.text)
    return scales - {name for atom in atoms for name in compared_with_text(atom)}


def _refuse_totals(sample: Sample) -> None:
    rows, roles = sample.rows, sample.roles
    if isinstance(rows, MemoryRows):
        totals.refuse_totals(rows.source, [*roles.numbers, *roles.weights.values()], rows.kept)
    if isinstance(rows, MemoryRows) and rows.source.height <= totals.SEARCHED_ROWS:
        return
    # A long table or a stream gets no pass for this: a total shows as a largest value that is half of the sum.
    for name in () if roles.weights else roles.numbers:
        found = sample.variables[name].moments
        assert found is not None
        is_half = math.isclose(2 * found.high, found.mean * found.weight, rel_tol=1e-9)
        has_many_parts = found.squares < 1.05 * found.high * found.high  # the rest add little to the squares
        if is_half and has_many_parts and found.low >= 0 and rows.size > 100:
            raise totals.unlabelled_total(name, f"the row where it is {level_text(found.high)}")


def read_for_formula(formula: Formula, source: Source, kind: type[Family], order: Any, **others: Any) -> Sample:
    atoms, outcome_names = [formula.outcome, *formula.atoms], list(names_in(formula.outcome))
    refuse_unknown_functions(atoms)
    declared, has_categories = _declared_factors(atoms), kind.outcome_kind in ("categories", "ordered")
    is_column = isinstance(formula.outcome, Name) or is_factor_call(formula.outcome)
    if order is not None and (not is_column or kind.outcome_kind == "number"):
        raise SlopewiseError(
            f"order= lists the levels of an outcome column, and this {kind.name} model has none. Drop it."
        )
    outcome = outcome_names[0] if is_column else None
    absorbed = tuple(dict.fromkeys(name for names in formula.absorbed for name in names))
    groups = [name for term in formula.random for name in term.groups if name not in formula.variables]
    absorbed = tuple(dict.fromkeys([*absorbed, *groups]))  # a number in other terms stays one
    declared = {name: [] for name in absorbed} | declared
    factors = [*declared, *([outcome] if outcome and (has_categories or order is not None) else [])]
    scales = _scales(formula, source, kind.outcome_kind == "number" or TRIALS in others["weights"])
    roles = roles_for(
        source, [*outcome_names, *formula.variables, *absorbed], factors, scales, absorbed=absorbed, **others
    )
    sample = read_sample(source, roles, declared, _arrangement(declared, outcome, order))
    _refuse_totals(sample)
    return sample
