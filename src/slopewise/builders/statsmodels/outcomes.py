"""The outcome that a statsmodels fit really models."""

import dataclasses
import re
from typing import Any

import numpy as np

from slopewise.builders.outcomes import log_linear, two_level_family, unlogged_label
from slopewise.data.variables import Variable
from slopewise.design.compiler import Compiler
from slopewise.design.expressions import Column, Expression, Function
from slopewise.design.formula import names_in
from slopewise.design.syntax import Call, parse_terms
from slopewise.errors import SlopewiseError
from slopewise.families.base import Family
from slopewise.model import Outcome
from slopewise.sources.table import Level, plain

_DUMMY = re.compile(r"(?:C\((.+?)(?:,.*)?\)|(.+?))\[(?:T\.)?(.*)\]")


def _as_written(label: Any) -> Level:
    """MNLogit turns the numbers of an outcome into text."""
    return plain(float(label)) if re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?", str(label)) else plain(label)


def _levels(model: Any) -> tuple[str, tuple[Level, ...]]:
    name = model.endog_names
    if hasattr(model, "labels"):
        return str(name), tuple(map(plain, model.labels))
    labels = [model._ynames_map[code] for code in range(model.J)]
    if all(dummies := [_DUMMY.fullmatch(str(label)) for label in labels]):
        name, labels = dummies[0][1] or dummies[0][2], [dummy[3] for dummy in dummies]  # type: ignore[index]
    return str(name), tuple(map(_as_written, labels))


def _expression(code: str) -> Expression:
    """The left of a formula in our grammar, as far as it can be read there."""
    try:
        if isinstance(node := parse_terms(code), Call):
            return Compiler({name: Variable(name, "number") for name in names_in(node)}).expression(node)
    except SlopewiseError:
        if call := re.fullmatch(r"(?:np\.|numpy\.)?(\w+)\(((?:[^()]|\([^()]*\))*)\)", code):
            return Function(call[1], Column(call[2]))
    return Column(code)


def outcome_of(model: Any, family: Family, y: Any, has_trials: bool) -> tuple[Family, Outcome]:
    if family.outcome_kind in ("categories", "ordered"):
        name, levels = _levels(model)
        if len(levels) == 2:
            return two_level_family(type(family))(), Outcome.at_level(name, levels[1])
        return dataclasses.replace(family, levels=levels), Outcome(name)
    has_two_columns = not isinstance(model.endog_names, str)
    name = str(model.endog_names[0] if has_two_columns else model.endog_names)
    if has_two_columns and (dummy := _DUMMY.fullmatch(name)):  # statsmodels then models the first level
        return family, Outcome.at_level(dummy[1] or dummy[2], dummy[3])
    if has_trials:
        return family, Outcome(name, f"{name} in one trial")
    is_binomial = family.outcome_kind == "binary" or type(getattr(model, "family", None)).__name__ == "Binomial"
    if np.isin(y, (0, 1)).all() and (is_binomial or family.is_least_squares):
        return family, Outcome.at_level(name, 1, name)
    if family.is_least_squares and (logged := log_linear(_expression(name))):
        return logged[0], Outcome(logged[1].name if isinstance(logged[1], Column) else unlogged_label(name))
    return family, Outcome(name, None, name, is_binomial)
