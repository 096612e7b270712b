"""A fitted model: what every question is asked of."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from slopewise.arrays import Array
from slopewise.data.pickling import UsedOnly
from slopewise.data.sample import Sample
from slopewise.data.variables import Variable, level_series
from slopewise.design.expressions import Function
from slopewise.errors import SlopewiseError, checks_keywords
from slopewise.estimates.combinations import LO, Symbolic
from slopewise.estimates.gradients import Gradients
from slopewise.estimates.meaning import Meaning
from slopewise.estimates.numbers import Numbers, check_conf_level
from slopewise.estimates.result import Estimates
from slopewise.estimates.scales import RATIO
from slopewise.estimates.spread import DeltaMethod
from slopewise.families.base import Family
from slopewise.families.equations import Intercept
from slopewise.fitting import statistics
from slopewise.fitting.maximum_likelihood import MaximumLikelihood
from slopewise.predictors.base import LINK, RESPONSE, Target
from slopewise.predictors.quoting import Quoted
from slopewise.predictors.regression import Regression
from slopewise.predictors.specification import Specification
from slopewise.runtime.forks import fork_guarded
from slopewise.sampling.covariance import Covariance


@dataclass(frozen=True)
class Outcome:
    name: str  # for display: the variable's label if it has one
    event: str | None = None  # such as "sex = male"
    column: str | None = None
    is_proportion: bool = False


@dataclass(frozen=True, eq=False)
class ForeignTerms:
    """The parameters of another library's fit, in its own order, and the derivatives of ours in them."""

    names: tuple[object, ...]
    jacobian: Array  # (parameters, their parameters)
    dof: float | None = None  # where that fit uses Student's t


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A fitted model, from `fit` or one of the `from_` functions. It is immutable, and it pickles.

    Attributes:
        formula: The formula, as text.
        notes: What a reader should know about the fit.
    """

    formula: str
    predictor: Regression
    outcome: Outcome
    sample: Sample | None = None
    fit: MaximumLikelihood | None = None  # None where the parameters maximise no likelihood that we know
    covariance: Covariance | None = None
    notes: tuple[str, ...] = ()
    why_no_fit: str = "it was not fitted to data here"
    foreign: ForeignTerms | None = None
    recipe: str = ""  # Python that makes this model again

    @property
    def nobs(self) -> int | None:
        """The number of observations: rows, or the sum of frequency weights or trials. None without data."""
        return None if self.sample is None else self.sample.nobs

    @property
    def specification(self) -> Specification:
        return self.predictor.specification

    @property
    def family(self) -> Family:
        return self.predictor.family

    @property
    def variables(self) -> Mapping[str, Variable]:
        return self.predictor.variables

    def __reduce__(self) -> tuple[Any, ...]:
        clusters = self.covariance.sampling.columns if self.covariance else ()
        return object.__new__, (Model,), UsedOnly(vars(self), clusters)

    def fitted(self, job: str) -> tuple[MaximumLikelihood, Sample]:
        if self.fit is None or self.sample is None:
            raise SlopewiseError(f"{job} is not available for this model, because {self.why_no_fit}. Use sw.fit.")
        return self.fit, self.sample

    def is_probability(self, target: Target = RESPONSE) -> bool:
        """Whether its predictions are shares, as those of a linear probability model are too."""
        is_of_event = target.name == "response" and not target.counts and self.outcome.event is not None
        return self.predictor.quantity(target).support == "probability" or is_of_event

    def quantity(self, target: Target = RESPONSE) -> str:
        """What a prediction is of, in words. With several outcomes, the level is still to be added."""
        phrase = self.predictor.quantity(target).phrase
        if phrase is not None:
            is_of_count = self.family.outcome_kind == "number" and not self.family.is_least_squares
            return phrase.format(self.outcome.name if is_of_count else self.outcome.event or self.outcome.name)
        is_chance = self.is_probability() and not self.outcome.is_proportion
        return ("probability of {}" if is_chance else "expected {}").format(self.outcome.event or self.outcome.name)

    def meaning(self, verb: str, target: Target = RESPONSE) -> Meaning:
        return Meaning(
            verb,
            self.quantity(target),
            self.outcome.name,
            self.is_probability(target),
            errors=self.covariance.label if self.covariance else "",
            titles={name: variable.label for name, variable in self.variables.items() if variable.label},
            in_days=frozenset(name for name, variable in self.variables.items() if variable.clock),
            inputs=self.sample.rows.source.paths if self.sample else (),
        )

    @fork_guarded
    @checks_keywords
    def coefficients(self, exponentiate: bool = False, *, conf_level: float = 0.95) -> Estimates:
        """The coefficient table. With `exponentiate`, odds or rate ratios; ancillary parameters stay as they are."""
        quoted, covariance, spread = Quoted(self.predictor), self.covariance, None
        values, listed = quoted.estimates(), quoted.coefficients
        if covariance is not None:
            gradients = quoted.changes(covariance.root) * np.where(np.isfinite(values), 1, np.nan)[:, None]
            spread = DeltaMethod(Gradients(gradients), covariance.variance)
        numbers, meaning = Numbers(values, spread, check_conf_level(conf_level)), self.meaning("coefficients", LINK)
        roles = np.array([each.role for each in listed])
        if (is_positive := roles == Intercept.LOGARITHM).any():
            # Its limits are built on the log scale, and it has no test of 0, which is the edge of its range.
            numbers = _mixed(is_positive, dataclasses.replace(numbers, scale=RATIO, null=np.nan), numbers)
        if exponentiate:
            ratios = numbers.mapped(Symbolic(Function("exp", LO)), RATIO)
            numbers = _mixed(roles != Intercept.ORDINARY, numbers, ratios)
            meaning = dataclasses.replace(meaning, comparison="ratio")
        keys = [pl.Series("term", [each.term for each in listed], dtype=pl.String)]
        if any(each.outcome is not None for each in listed):
            keys.insert(0, level_series("outcome", tuple(each.outcome for each in listed)))
        if self.family.is_in_parts:
            keys.insert(0, pl.Series("equation", [self.specification.equations[each.equation].name for each in listed]))
            meaning = dataclasses.replace(meaning, quantity=f"model of {self.outcome.event or self.outcome.name}")
        return Estimates.of(keys, numbers, meaning, (*self.notes, *(covariance.notes if covariance else ())))

    def statistics(self) -> statistics.Statistics:
        """Log likelihood, information criteria, and R² or its substitutes."""
        with np.errstate(all="ignore"):
            return statistics.statistics(*self.fitted("statistics()"))

    def __repr__(self) -> str:
        from slopewise.present import model_table

        return model_table.text(self)

    def _repr_html_(self) -> str:
        from slopewise.present import model_table

        return model_table.html(self)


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
