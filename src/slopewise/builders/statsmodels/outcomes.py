"""The outcome that a statsmodels fit really models."""

import dataclasses
import re

import numpy as np

from slopewise.builders.outcomes import log_linear, two_level_family, unlogged_label
from slopewise.builders.statsmodels.fitted import DUMMY, Fitted
from slopewise.data.variables import Variable
from slopewise.design.compiler import Compiler
from slopewise.design.expressions import Column, Expression, Function
from slopewise.design.formula import names_in
from slopewise.design.syntax import Call, parse_terms
from slopewise.errors import SlopewiseError
from slopewise.families.base import Family
from slopewise.families.glm import Glm
from slopewise.model import Outcome


def _expression(code: str) -> Expression:
    """The left of a formula in our grammar, as far as it can be read there."""
    try:
        if isinstance(node := parse_terms(code), Call):
            return Compiler({name: Variable(name, "number") for name in names_in(node)}).expression(node)
    except SlopewiseError:
        if call := re.fullmatch(r"(?:np\.|numpy\.)?(\w+)\(((?:[^()]|\([^()]*\))*)\)", code):
            return Function(call[1], Column(call[2]))
    return Column(code)


def outcome_of(fitted: Fitted, *, has_trials: bool, can_smear: bool) -> tuple[Family, Outcome]:
    """With the family that has its levels or, if we can work out a smearing factor, that undoes its logarithm."""
    family, levels, has_two_columns = fitted.family, fitted.levels, isinstance(fitted.outcome, list)
    name = str(fitted.outcome[0] if has_two_columns else fitted.outcome)
    if len(levels) == 2:
        return two_level_family(type(family))(), Outcome.at_level(name, levels[1])
    if levels:
        return dataclasses.replace(family, levels=levels), Outcome(name)
    if has_two_columns and (dummy := DUMMY.fullmatch(name)):  # statsmodels then models the first level
        return family, Outcome.at_level(dummy[1] or dummy[2], dummy[3])
    if has_trials:
        return family, Outcome(name, f"{name} in one trial")
    is_share = family.link is not None or (isinstance(family, Glm) and family.variance_name == "binomial")
    if np.isin(fitted.y, (0, 1)).all() and (is_share or family.is_least_squares):
        return family, Outcome.at_level(name, 1, name)
    if family.is_least_squares and can_smear and (logged := log_linear(_expression(name))):
        return logged[0], Outcome(logged[1].name if isinstance(logged[1], Column) else unlogged_label(name))
    return family, Outcome(name, None, name, is_share)
