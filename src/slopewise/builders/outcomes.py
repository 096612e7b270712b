"""The left of a formula: which event is modelled, and how the outcome becomes numbers."""

import dataclasses
import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise import limits
from slopewise.data.block import OUTCOME, Block
from slopewise.data.inventory import TRIALS
from slopewise.data.sample import Sample, reordered
from slopewise.data.summaries import Moments, moments
from slopewise.data.variables import Variable
from slopewise.design import expressions as ex
from slopewise.design.compiler import Compiler
from slopewise.design.formula import Atom, label_of
from slopewise.design.syntax import Call, Name
from slopewise.design.terms import Categorical, Numeric, refusing_undefined
from slopewise.errors import SlopewiseError, counted, listing
from slopewise.families import FAMILIES
from slopewise.families.base import Family
from slopewise.families.loglinear import LogLinear
from slopewise.model import Outcome
from slopewise.sources.table import Level, level_text, plain

_AFFIRMATIVE = {"yes": "no", "y": "n", "true": "false", "t": "f"}
_LEADING_CODE = re.compile(r"^\W*\d+\W+")  # as in the value label "1. yes"


@dataclass(frozen=True)
class OutcomeColumn:
    """Adds the outcome to a block."""

    numeric: Numeric

    def __call__(self, block: Block) -> Block:
        values = self.numeric.column(block)
        if TRIALS in block.columns:
            values = values / block.columns[TRIALS]
        return block.with_columns({OUTCOME: values})


@dataclass(frozen=True)
class CodedOutcome:
    family: Family
    outcome: Outcome
    column: OutcomeColumn


def in_given_order(variable: Variable, order: Sequence[Level]) -> Variable:
    """`order` may hold levels that do not occur, but not miss one that does."""
    if isinstance(order, str) or np.ndim(order) != 1:
        raise SlopewiseError(f"order is {order!r}. Give a list of the levels of {variable.name}, lowest first.")
    present = [level for level in order if variable.has(level)]
    codes = [variable.code(level) for level in present]
    if sorted(codes) != list(range(len(variable.levels))):
        raise SlopewiseError(
            f"order must name each level of {variable.name} once ({listing(map(level_text, variable.levels), 20)}), "
            f"but it is {listing(map(level_text, order), 20)}. Correct it."
        )
    return dataclasses.replace(reordered(variable, present), declared=True)


def _event_code(variable: Variable, event: Level) -> int:
    if event is not None:
        return variable.code(event)
    first, second = (_LEADING_CODE.sub("", str(level)).strip().lower() for level in variable.levels)
    return 0 if _AFFIRMATIVE.get(first) == second else 1


def _two_levels(family: Family, variable: Variable, event: Level) -> tuple[Family, Outcome, int]:
    code = _event_code(variable, event)
    outcome = Outcome.at_level(variable.title, variable.levels[code], variable.name)
    if variable.title != variable.name and variable.levels == (0, 1) and code:  # "Insured" needs no "= 1"
        outcome = dataclasses.replace(outcome, event=variable.title)
    return family, outcome, code


def _one_value(label: str, value: Level) -> SlopewiseError:
    return SlopewiseError(
        f"The outcome {label} is {level_text(value)} in every row used, so there is nothing to explain. Check the data."
    )


def two_level_family(kind: type[Family]) -> type[Family]:
    """The binary model that a multinomial or ordered one is when there are only two outcomes."""
    return next(f for f in FAMILIES.values() if f.outcome_kind == "binary" and f.link is (kind.link or f.link))


def _of_factor(kind: type[Family], variable: Variable, event: Level) -> CodedOutcome:
    name, levels = variable.name, variable.levels
    if len(levels) == 1:
        raise _one_value(name, levels[0])
    if kind.outcome_kind == "ordered" and not variable.declared:
        raise SlopewiseError(
            f"An ordered model needs the order of {name}'s levels ({listing(levels)}), and the alphabet does not "
            "give it. Pass order=[lowest, ..., highest], or --order on the command line."
        )
    has_categories = kind.outcome_kind in ("categories", "ordered")
    if len(levels) == 2 and kind().admits(0, 1):
        if has_categories:
            kind = two_level_family(kind)
        family, outcome, code = _two_levels(kind(), variable, levels[1] if has_categories and event is None else event)
        return CodedOutcome(
            family, outcome, OutcomeColumn(Numeric(name, ex.ByLevel(name, (np.arange(2) == code) * 1.0)))
        )
    if not has_categories:
        raise SlopewiseError(
            f"The outcome {name} has {len(levels):,} levels ({listing(map(level_text, levels))}), but {kind.name} "
            "needs "
            f"{kind.requirement}. Use family='multinomial' or 'ordered_logit', or model I({name} == {levels[-1]!r})."
        )
    if event is not None:
        raise SlopewiseError(
            f"event= is for two outcomes, and {name} has {len(levels)}. Set the base level with order=."
        )
    limits.OUTCOMES.check(len(levels), f"The outcome {name}", "Merge levels, or treat it as a number.")
    column = OutcomeColumn(Numeric(name, ex.ByLevel(name, np.arange(len(levels), dtype=float))))
    return CodedOutcome(kind(levels), Outcome(variable.title, None, name), column)


def _two_numbers(
    family: Family, atom: Atom, numeric: Numeric, title: str, found: Moments, event: Level
) -> CodedOutcome:
    values = (plain(found.low), plain(found.high))
    family, outcome, code = _two_levels(family, Variable(numeric.label, "factor", values, label=title), event)
    if isinstance(atom, Call):
        text = title.removeprefix("I") if code and ex.is_step(numeric.expression) else outcome.event
        outcome = Outcome(title, text, level=outcome.level)
    if (values, code) != ((0, 1), 1):
        numeric = Numeric(numeric.label, ex.Comparison("==", numeric.expression, ex.Constant(values[code])))
    return CodedOutcome(family, outcome, OutcomeColumn(numeric))


def _of_trials(family: Family, numeric: Numeric, title: str, sample: Sample) -> CodedOutcome:
    def tally(block: Block) -> Any:
        successes, trials = numeric.column(block), block.columns[TRIALS]
        wrong = (successes < 0) | (successes > trials) | (successes % 1 != 0)
        return np.array([wrong.sum(), (successes > 0).sum(), (successes < trials).sum()])

    wrong, with_success, with_failure = sample.rows.reduce(tally)
    if wrong:
        raise SlopewiseError(
            f"With trials=, {numeric.label} must count successes, from 0 to {sample.roles.weights[TRIALS]}, but in "
            f"{counted(wrong, 'row')} it does not. For a proportion, multiply it by the trials and round."
        )
    if not (with_success and with_failure):
        raise _one_value(numeric.label, "all successes" if with_success else 0)
    return CodedOutcome(family, Outcome(title, f"{title} in one trial", written=numeric.label), OutcomeColumn(numeric))


def _less_constants(expression: ex.Expression) -> tuple[ex.Expression, float]:
    """`y + c` as y and c."""
    if isinstance(expression, ex.Constant):
        return ex.ZERO, expression.number
    if not isinstance(expression, ex.Sum):
        return expression, 0.0
    rests, constants = zip(*map(_less_constants, expression.terms), strict=True)
    return ex.total(*rests), sum(constants)


def log_linear(expression: ex.Expression) -> tuple[LogLinear, ex.Expression] | None:
    """For a least-squares outcome `log(y + c)`, in any base: the family that predicts y, and y itself."""
    if not isinstance(expression, ex.Function) or expression.name not in ex.LOG_BASES:
        return None
    unlogged, shift = _less_constants(expression.argument)
    return LogLinear((), ex.LOG_BASES[expression.name], shift + (expression.name == "log1p")), unlogged


def unlogged_label(label: str) -> str:
    """What is predicted for an outcome written `log(a / b + 1)`: `(a / b)`."""
    inside = label[label.index("(", label.index("log")) + 1 :].rstrip(") ")
    inside += ")" * (inside.count("(") - inside.count(")"))
    number = r"[0-9.]+(?:[eE][-+]?[0-9]+)?"
    return "(" + re.sub(rf"^\s*{number}\s*\+\s*|\s*[-+]\s*{number}\s*$", "", inside) + ")"


def _count_fractions(numeric: Numeric, block: Block) -> int:
    return int(np.count_nonzero(numeric.column(block) % 1))


def _of_number(kind: type[Family], atom: Atom, numeric: Numeric, sample: Sample, event: Level) -> CodedOutcome:
    family, label = kind(), numeric.label
    variable = sample.variables[atom.text] if isinstance(atom, Name) else None
    title = variable.title if variable else label
    if TRIALS in sample.roles.weights:
        return _of_trials(family, numeric, title, sample)
    found = (
        variable.moments if variable and variable.moments else moments(sample.rows, numeric.column, Block.fit_weights)
    )
    if found.low == found.high:
        raise _one_value(label, found.low)
    is_binary, is_whole = kind.outcome_kind == "binary", found.low.is_integer() and found.high.is_integer()
    is_event = (
        (is_binary and is_whole) or event is not None or (kind.is_least_squares and (found.low, found.high) == (0, 1))
    )
    if found.two_valued and is_event and family.admits(0, 1):
        return _two_numbers(family, atom, numeric, title, found, event)
    if not family.admits(found.low, found.high):
        others = "; successes out of several need trials=" if is_binary else ""
        raise SlopewiseError(
            f"The outcome {label} runs from {found.low:g} to {found.high:g}, but {kind.name} needs {kind.requirement}. "
            f"Correct the data or choose another family ({listing(FAMILIES, 20)}){others}."
        )
    if kind.needs_whole_numbers and (fractions := sample.rows.reduce(functools.partial(_count_fractions, numeric))):
        raise SlopewiseError(
            f"{kind.name} needs whole numbers, but {label} is not one in {counted(fractions, 'row')}. "
            "For amounts, use family='hurdle_gamma'."
        )
    if event is not None:
        raise SlopewiseError(f"event= is for an outcome with two values, and {label} has more. Drop it.")
    if kind.is_least_squares and isinstance(atom, Call) and (logged := log_linear(numeric.expression)):
        family, unlogged = logged
        variable = sample.variables[unlogged.name] if isinstance(unlogged, ex.Column) else None
        title = variable.title if variable else unlogged_label(label)
    return CodedOutcome(
        family, Outcome(title, None, variable.name if variable else None, kind.link is not None), OutcomeColumn(numeric)
    )


def code_outcome(kind: type[Family], atom: Atom, sample: Sample, event: Level) -> CodedOutcome:
    compiler = Compiler(sample.variables, sample.rows)
    part = compiler.whole(atom.text) if isinstance(atom, Name) else compiler.component(atom)
    has_trials = TRIALS in sample.roles.weights
    if has_trials and (kind.outcome_kind != "binary" or event is not None or isinstance(part, Categorical)):
        raise SlopewiseError("trials= needs a logit, probit or cloglog model of a count of successes, and no event=.")
    if isinstance(part, Categorical):
        return _of_factor(kind, sample.variables[part.name], event)
    if part.width is not None or kind.outcome_kind in ("categories", "ordered"):
        raise SlopewiseError(f"{label_of(atom)} cannot be the outcome of a {kind.name} model. Name a column instead.")
    with refusing_undefined(sample.rows):
        return _of_number(kind, atom, part, sample, event)
