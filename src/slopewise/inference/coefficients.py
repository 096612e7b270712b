"""The table of a model's coefficients."""

import dataclasses

import numpy as np
import polars as pl

from slopewise.arrays import Array
from slopewise.data.variables import level_series
from slopewise.design.expressions import Function
from slopewise.estimates.combinations import LO, Symbolic
from slopewise.estimates.gradients import Gradients
from slopewise.estimates.numbers import Numbers, check_conf_level
from slopewise.estimates.result import Result
from slopewise.estimates.scales import RATIO
from slopewise.estimates.spread import DeltaMethod
from slopewise.families.equations import Intercept
from slopewise.model import FittedModel
from slopewise.predictors.base import LINK
from slopewise.predictors.quoting import Quoted


def coefficient_table(model: FittedModel, exponentiate: bool = False, conf_level: float = 0.95) -> Result:
    quoted, covariance, spread = Quoted(model.predictor), model.covariance, None
    values, listed = quoted.estimates(), quoted.coefficients
    if covariance is not None:
        gradients = quoted.changes(covariance.root) * np.where(np.isfinite(values), 1, np.nan)[:, None]
        spread = DeltaMethod(Gradients(gradients), covariance.variance)
    numbers, meaning = Numbers(values, spread, check_conf_level(conf_level)), model.meaning("coefficients", LINK)
    roles = np.array([each.role for each in listed])
    if (is_positive := roles == Intercept.LOGARITHM).any():
        # Its limits are built on the log scale, and it has no test of 0, which is the edge of its range.
        numbers = _mixed(is_positive, dataclasses.replace(numbers, scale=RATIO, null=np.nan), numbers)
    if exponentiate:
        ratios = numbers.mapped(Symbolic(Function("exp", LO)), RATIO)
        numbers = _mixed(roles != Intercept.ORDINARY, numbers, ratios)
        meaning = dataclasses.replace(meaning, comparison="ratio")
    ancillary_rows = frozenset(np.flatnonzero(roles != Intercept.ORDINARY).tolist())
    meaning = dataclasses.replace(meaning, ancillary_rows=ancillary_rows)
    keys = [pl.Series("term", [each.term for each in listed], dtype=pl.String)]
    if any(each.outcome is not None for each in listed):
        keys.insert(0, level_series("outcome", tuple(each.outcome for each in listed)))
    if model.family.is_in_parts:
        keys.insert(0, pl.Series("equation", [model.specification.equations[each.equation].name for each in listed]))
        meaning = dataclasses.replace(meaning, quantity=f"model of {model.outcome.subject}")
    return Result.of(keys, numbers, meaning, (*model.notes, *(covariance.notes if covariance else ())))


def _mixed(is_first: Array, first: Numbers, second: Numbers) -> Numbers:
    """The rows of `first` where the (estimates,) say so, and else those of `second`, each as it is on its own scale."""
    if not is_first.any():
        return second
    spread = second.spread
    if isinstance(spread, DeltaMethod) and isinstance(first.spread, DeltaMethod):
        gradients = np.where(is_first[:, None], first.spread.gradients.take(), spread.gradients.take())
        spread = DeltaMethod(Gradients(gradients), spread.variance)
    own, others = first.columns(), second.columns()
    columns = {name: np.where(is_first, own[name], others[name]) for name in own}
    settled = {name: columns[name] for name in ("statistic", "p_value", "conf_low", "conf_high")}
    return dataclasses.replace(second, estimate=columns["estimate"], spread=spread, settled=settled)
