"""Whether an estimator maximised the likelihood of the rows given. It keeps no record of its sample_weight."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.arrays import Array

_REFIT_SLACK = 5  # solvers that draw rows at random stop at another place each time


def predicted(estimator: Any, X: Any) -> Array:
    return estimator.predict_proba(X) if hasattr(estimator, "classes_") else estimator.predict(X)


def is_penalised(final: Any) -> bool:
    """A classifier is told by the score of a copy fitted to a few rows. In many rows, tol can hide a penalty."""
    from sklearn.base import clone

    if type(final).__name__.endswith("CV"):
        return True
    if not hasattr(final, "classes_"):
        return bool(np.any(getattr(final, "alpha", 0)))
    classes = final.classes_
    codes = np.concatenate([np.arange(len(classes))] * 2 + [np.zeros(3, dtype=int)])
    x = np.concatenate([-np.ones(len(classes)), np.ones(len(classes) + 3)])[:, None] / 2
    copy = clone(final).set_params(
        **{key: value for key, value in {"tol": 1e-9, "max_iter": 10_000}.items() if key in final.get_params()}
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        fitted = predicted(copy.fit(x, classes[codes]), x)
    return bool(np.abs(x.T @ (np.eye(len(classes))[codes] - fitted)).max() > 1e-3)


def _residual_power(final: Any) -> float:
    """A row's score is its residual times the mean to this power: the link's slope over the variance."""
    if type(final).__name__ == "TweedieRegressor":
        return has_log_link(final) - final.power
    return -1 if type(final).__name__ == "GammaRegressor" else 0


def has_log_link(tweedie: Any) -> bool:
    return bool(tweedie.link == "log" or (tweedie.link == "auto" and tweedie.power > 0))


@dataclass(frozen=True, eq=False)
class TrainingData:
    """What the last step of the pipeline was fitted to, if the user is right."""

    given: Any  # its columns, in the type that it was given
    columns: Array  # (rows, columns)
    y: Array  # (rows,): numbers, or positions among the classes
    weights: Array  # (rows,)

    def _score(self, final: Any) -> float:
        """The largest element of the mean score, which is what most solvers hold against tol."""
        fitted = predicted(final, self.given).reshape(len(self.y), -1)
        observed = np.eye(fitted.shape[1])[self.y] if hasattr(final, "classes_") else self.y[:, None]
        residuals = (observed - fitted) * (self.weights / self.weights.sum())[:, None]
        if power := _residual_power(final):
            residuals = residuals * fitted**power
        return float(np.abs(np.vstack([self.columns.T @ residuals, final.fit_intercept * residuals.sum(axis=0)])).max())

    def is_solved_by(self, final: Any) -> bool:
        """To the solver's precision: within its tol or, if it stops by another rule, as closely as a refit."""
        from sklearn.base import clone

        score = self._score(final)
        if getattr(final, "max_iter", None) and score <= 1.1 * final.tol:
            return True
        y = final.classes_[self.y] if hasattr(final, "classes_") else self.y
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            refit = clone(final).fit(self.given, y, sample_weight=None if (self.weights == 1).all() else self.weights)
        return score <= _REFIT_SLACK * self._score(refit)
