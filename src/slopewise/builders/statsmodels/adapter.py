"""A statsmodels result as a `Model`."""

import dataclasses
from typing import Any

import numpy as np

from slopewise.arrays import Array
from slopewise.builders import foreign
from slopewise.builders.equations import with_links
from slopewise.builders.labelling import labelled
from slopewise.builders.statsmodels.covariance import cluster_columns, with_covariance
from slopewise.builders.statsmodels.outline import (
    LIBRARY,
    is_ordered,
    outline,
    used_rows,
)
from slopewise.builders.statsmodels.weights import weight_notes
from slopewise.data.codebook import Labels
from slopewise.errors import SlopewiseError, checks_keywords, counted
from slopewise.families.equations import Intercept
from slopewise.families.glm import Glm
from slopewise.fitting.maximum_likelihood import MaximumLikelihood
from slopewise.model import ForeignTerms
from slopewise.notes import Note, Topic
from slopewise.predictors.estimability import Estimability
from slopewise.predictors.regression import Regression
from slopewise.predictors.specification import Specification
from slopewise.public.model import Model

_CONVERGED = 0.05  # standard errors from the maximum, within which a fit has converged whatever it says


def _parameters(result: Any, specification: Specification, columns: Array) -> tuple[Array, Array]:
    """Ours, and their Jacobian in theirs. `columns` is (columns, their columns), and maps theirs to ours."""
    theirs, width = np.asarray(result.params, dtype=float).ravel(order="F"), columns.shape[1]
    ours, jacobian = np.zeros(specification.size), np.zeros((specification.size, len(theirs)))
    (main, *others), (main_slopes, *other_slopes) = map(specification.by_equation, (ours, jacobian))
    linear = width * main.shape[1]
    for predictor in range(main.shape[1]):
        own = slice(predictor * width, (predictor + 1) * width)
        main[:, predictor], main_slopes[:, predictor, own] = columns @ theirs[own], columns
    extra = theirs[linear:]
    if is_ordered(result.model):  # they keep the first cut, and then the logarithms of the gaps
        gaps = np.append(extra[0], np.exp(extra[1:]))
        intercepts, slopes = main[0] - np.cumsum(gaps), np.repeat(main_slopes[0], len(gaps), axis=0)
        slopes[:, linear:] = -np.tri(len(gaps)) * np.append(1, gaps[1:])
        main[0] = main_slopes[0] = 0
        # With two levels the one cut is a binary model's intercept.
        (others or [main])[0][0], (other_slopes or [main_slopes])[0][0] = intercepts, slopes
    elif len(extra) and specification.equations[-1].intercept is Intercept.LOGARITHM:
        ours[-1], jacobian[-1, -1] = np.log(extra[0]), 1 / extra[0]
    return ours, jacobian


def _with_terms(
    model: Model, specification: Specification, estimability: Estimability | None, result: Any, columns: Array
) -> Model:
    parameters, jacobian = _parameters(result, specification, columns)
    names = list(
        result.model.data.cov_names if parameters.size and np.ndim(result.params) > 1 else result.model.exog_names
    )
    terms = ForeignTerms(tuple(names[: jacobian.shape[1]]), jacobian)
    return dataclasses.replace(model, predictor=Regression(specification, parameters, estimability), foreign=terms)


def _settled(model: Model, result: Any, columns: Array) -> Model:
    """Holds the foreign fit against our own maximum of the same likelihood."""
    assert model.sample is not None
    try:
        fit = MaximumLikelihood.of(model.specification, model.sample.compact)
    except SlopewiseError:
        if not isinstance(model.family, Glm) or not result.converged:
            raise
        return dataclasses.replace(model, why_no_fit="its maximum lies on the edge of what its link allows")
    if fit.simplified:  # no overdispersion
        model = _with_terms(model, fit.problem.specification, fit.problem.estimability, result, columns)
    apart = foreign.distance(model, fit)
    says_converged = getattr(result, "converged", True) and (getattr(result, "mle_retvals", None) or {}).get(
        "converged", True
    )
    is_free = getattr(result, "constraints", None) is None
    if apart > _CONVERGED and is_free and not says_converged and not fit.predictor.is_separated:
        raise SlopewiseError(
            "The statsmodels fit did not converge, so its numbers mean nothing. "
            "Refit with a larger maxiter, or use sw.fit."
        )
    if is_free and apart > foreign.AT_MAXIMUM and not fit.predictor.is_separated:
        columns_needed = fit.problem.counts[0] // len(model.specification.equations[0].labels)
        if np.linalg.matrix_rank(result.model.exog) < columns_needed:
            raise SlopewiseError(
                "statsmodels took some terms for collinear that are only nearly so, and missed the best fit. "
                "Centre variables such as years before taking their powers, or use sw.fit."
            )
    if is_free and (apart < foreign.AT_MAXIMUM or fit.predictor.is_separated):
        return foreign.with_fit(model, fit)
    why = "its coefficients do not maximise the likelihood of its terms"
    return dataclasses.replace(
        model, why_no_fit=why, notes=(*model.notes, Note(Topic.FIT, f"The fit is constrained or inexact: {why}."))
    )


def _check_result(result: Any) -> None:
    theirs, kind = getattr(result, "model", None), type(result).__name__
    if theirs is None or not hasattr(result, "params") or not hasattr(theirs, "endog"):
        raise SlopewiseError(
            f"A {kind} is not a fitted statsmodels result. Call .fit() on the model, and pass what it returns."
        )
    if kind.startswith(("L1", "Regularized")):
        raise SlopewiseError(
            f"A statsmodels {kind} is penalised, which is not supported. Use .fit(), or sw.fit(firth=True)."
        )
    if theirs.exog is None or not theirs.exog.size:
        raise SlopewiseError(
            "The fit has no predictors, or its data were removed. Fit it again, without remove_data()."
        )
    if np.ndim(theirs.endog) > 1:
        raise SlopewiseError(
            f"The statsmodels {type(theirs).__name__} has {theirs.endog.shape[1]} outcomes. Fit one at a time."
        )


@checks_keywords
def from_statsmodels(result: Any, data: Any = None, *, labels: Labels | None = None, linked: bool = True) -> Model:
    """A model from a fitted statsmodels result, with that result's covariance. Every verb does this on its own.

    Args:
        result: Of OLS, WLS, GLM, Logit, Probit, Poisson, NegativeBinomial, MNLogit or OrderedModel.
        data: The table that was fitted. Needed if it has since been edited, or for `by` columns with a fit from arrays.
        labels: Names for variables and levels, as in `fit`.
        linked: Move together the columns that were made from one another, such as `age` and `age_squared`, or the
            dummies of one factor. A note states each link that is found.

    Example:
        >>> import pandas as pd
        >>> import statsmodels.formula.api as smf
        >>> data = pd.DataFrame({"y": [0, 1, 0, 0, 1, 1], "x": [1, 2, 3, 4, 5, 6]})
        >>> model = sw.from_statsmodels(smf.logit("y ~ x", data).fit(disp=0), labels={"x": "Dose"})
    """
    _check_result(result)
    theirs = result.model
    frame, dropped = used_rows(theirs, data)
    clusters = cluster_columns(result, frame)
    arguments = ["result", *([] if data is None else ["data"]), *([] if linked else ["linked=False"])]
    model = dataclasses.replace(outline(theirs, frame), recipe=f"sw.from_statsmodels({', '.join(arguments)})")
    assert model.sample is not None
    columns, estimability = foreign.column_map(
        model.specification, model.sample, np.asarray(theirs.exog, dtype=float), LIBRARY
    )
    missing = (
        [Note(Topic.DROPPED_ROWS, f"statsmodels dropped {counted(dropped, 'row')} with missing values.")]
        if dropped
        else []
    )
    specification = with_links(model.specification, model.sample, linked)
    notes = (*missing, *model.sample.notes, *weight_notes(theirs), *specification.links.notes)
    model = _with_terms(dataclasses.replace(model, notes=notes), specification, estimability, result, columns)
    foreign.prove(model, np.asarray(theirs.predict(np.asarray(result.params))), LIBRARY)
    return labelled(with_covariance(_settled(model, result, columns), result, clusters), labels)
