"""The bootstrap of an estimator that is statsmodels' alone, which therefore does the refits."""

import copy
import dataclasses
import functools
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.arrays import Array
from slopewise.builders.statsmodels.fitted import Fitted
from slopewise.builders.statsmodels.maximum import CONVERGED
from slopewise.errors import SlopewiseError
from slopewise.fitting.learner import Learner
from slopewise.predictors.function import FailedRefit
from slopewise.predictors.regression import Regression

# The others hold the labels of the original groups, or are the user's own.
REPEATABLE_CORRELATIONS = ("Independence", "Exchangeable", "Autoregressive", "Stationary", "Nested", "Unstructured")
Refit = Callable[[Fitted, Array], Any]
"""Gives statsmodels' result for the rows, each taken as many times as (rows,) says."""


def _repeated(fitted: Fitted, counts: Array) -> tuple[Array, Array]:
    return np.repeat(fitted.y, counts), np.repeat(fitted.exog, counts, axis=0)


def quantile(fitted: Fitted, counts: Array) -> Any:
    return type(fitted.model)(*_repeated(fitted, counts)).fit(q=fitted.result.q)


def robust(fitted: Fitted, counts: Array) -> Any:
    scale = fitted.result.fit_options["scale_est"]
    return type(fitted.model)(*_repeated(fitted, counts), M=fitted.model.M).fit(scale_est=scale)


def gee(fitted: Fitted, counts: Array) -> Any:
    """Each copy of a group is a group of its own."""
    theirs = fitted.model
    members = [theirs.group_indices[label] for label in theirs.group_labels]
    if any(np.ptp(counts[own]) for own in members):
        raise SlopewiseError("These clusters split the groups of the GEE. Leave cluster= out, to resample the groups.")
    drawn = np.repeat(np.arange(len(members)), [counts[own[0]] for own in members])
    rows = np.concatenate([members[group] for group in drawn])
    columns = {"offset": sum(fitted.offsets.values(), np.zeros(len(counts)))}
    columns |= {name: own for name in ("weights", "dep_data") if (own := getattr(theirs, name)) is not None}
    working = copy.copy(theirs.cov_struct)
    working.cov_adjust, working.designx = [], None  # what it has kept from the original rows
    model = type(theirs)(
        fitted.y[rows],
        fitted.exog[rows],
        np.repeat(np.arange(len(drawn)), [len(members[group]) for group in drawn]),
        time=np.concatenate([theirs.time_li[group] for group in drawn]),
        family=theirs.family,
        cov_struct=working,
        update_dep=theirs.update_dep,
        **{name: np.asarray(own)[rows] for name, own in columns.items()},
    )
    return model.fit(start_params=np.array(fitted.result.params), ddof_scale=theirs.ddof_scale)


def gee_has_converged(result: Any) -> bool:
    """statsmodels' own test is of the score, whose size depends on the units."""
    if result.converged:
        return True
    history = result.fit_history["params"]
    step = np.abs(history[-1] - history[-2]) if len(history) > 1 else np.full(1, np.inf)
    return step.shape == np.shape(result.bse) and bool((step < CONVERGED**2 * np.asarray(result.bse)).all())


@dataclass(frozen=True, eq=False)
class TheirLearner(Learner):
    fitted: Fitted
    again: Refit
    predictor: Regression
    jacobian: Array  # (parameters, their parameters), which is here a linear map

    @functools.cached_property
    def _rank(self) -> int:
        return int(np.linalg.matrix_rank(self.fitted.exog))

    def _parameters(self, counts: Array) -> Array:
        """Theirs."""
        if np.linalg.matrix_rank(self.fitted.exog[counts > 0]) < self._rank:
            raise FailedRefit("The resample lacks a level, or leaves some terms collinear.")
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # a failure shows in the result
                result = self.again(self.fitted, counts)
        except SlopewiseError:  # which is a ValueError too
            raise
        except (ValueError, ArithmeticError) as error:  # NumPy's LinAlgError is a ValueError
            raise FailedRefit(f"statsmodels failed: {error}.") from error
        is_done = result is not None and (self.again is not gee or gee_has_converged(result))
        if not is_done or not np.isfinite(result.params).all():
            raise FailedRefit("statsmodels did not converge.")
        return np.asarray(result.params)

    @functools.cached_property
    def _is_same_estimator(self) -> bool:
        """A result does not keep every option of its fit."""
        result, again = self.fitted.result, self._parameters(np.ones(len(self.fitted.y), dtype=np.intp))
        return bool((np.abs(again - result.params) <= CONVERGED * np.asarray(result.bse) + 1e-12).all())

    def refit(self, counts: Array, seed: int) -> Regression:
        if not self._is_same_estimator:
            raise SlopewiseError(
                "The bootstrap cannot repeat this fit, which has options or constraints that its result does not keep. "
                "Use vcov='simulation'."
            )
        theirs = self._parameters(np.rint(counts).astype(np.intp))
        return dataclasses.replace(self.predictor, parameters=self.jacobian @ theirs)
