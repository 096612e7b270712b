"""The statsmodels fits that maximise no likelihood of ours. They keep their covariance, and can have no other."""

import dataclasses
import re
from typing import Any

import numpy as np

from slopewise.arrays import Array
from slopewise.builders import foreign
from slopewise.builders.notes import fit_notes, with_notes
from slopewise.builders.statsmodels import refits
from slopewise.builders.statsmodels.covariance import as_given, finished, is_singular, sampling_of, their_matrix
from slopewise.builders.statsmodels.fitted import Fitted
from slopewise.builders.statsmodels.maximum import NOT_CONVERGED, our_maximum
from slopewise.errors import SlopewiseError
from slopewise.estimates.variance import SumOfSquares
from slopewise.inference.covariance import sandwich
from slopewise.inference.vcov import Sandwich
from slopewise.notes import Note, Topic
from slopewise.public.model import Model
from slopewise.sampling.sandwich_variance import SandwichVariance

_FEW_GROUPS = 20
_GEE_ERRORS = {"robust": "robust", "naive": "naive", "bias_reduced": "bias-reduced"}


def with_own_errors(
    model: Model, fitted: Fitted, matrix: Array | None, *, what: str, errors: str, note: str, method: str = ""
) -> Model:
    """`what` names the estimator in refusals, `errors` its covariance, and `method` adds to the family's title."""
    assert model.foreign is not None
    model = dataclasses.replace(
        model,
        why_no_fit=f"it is {what}, and statsmodels gives only the errors that it was fitted with",
        remedy_for_no_fit="Keep its own errors, or use vcov='simulation'",
        notes=(Note(Topic.FIT, note), *model.notes),
        foreign=dataclasses.replace(model.foreign, method=method),
    )
    found = None if matrix is None else as_given(model, matrix, errors)
    dof = float(fitted.result.df_resid) if fitted.result.use_t else None
    return finished(model, found, errors, dof, sampling_of(fitted.clusters))


def unless_collinear(model: Model, fitted: Fitted) -> Array | None:
    """For the estimators that invert a singular matrix as if it were not."""
    exog = np.asarray(fitted.model.exog, dtype=float)
    lengths = np.linalg.norm(exog, axis=0)
    used = exog[:, lengths > 0] / lengths[lengths > 0]  # with the empty column of an unused level, they know it is
    is_full_rank = np.linalg.matrix_rank(used) == used.shape[1]
    return their_matrix(model, fitted) if is_full_rank else None


def _with_bootstrap(model: Model, fitted: Fitted, again: refits.Refit) -> Model:
    assert model.sample is not None and model.foreign is not None
    if model.predictor.is_separated or foreign.memory_rows(model.sample).kept is not None:
        return model
    return dataclasses.replace(
        model,
        learner=refits.TheirLearner(fitted, again, model.predictor, model.foreign.jacobian),
        remedy_for_no_fit="Keep its own errors, or use vcov='simulation' or 'bootstrap'",
    )


def quantile(model: Model, fitted: Fitted) -> Model:
    note = "These are quantiles among rows with the same predictors. Their average is no quantile of the population."
    matrix = their_matrix(model, fitted)
    model = with_own_errors(model, fitted, matrix, what="a quantile regression", errors="kernel density", note=note)
    return _with_bootstrap(model, fitted, refits.quantile)


def robust(model: Model, fitted: Fitted) -> Model:
    norm, matrix = type(fitted.model.M).__name__, their_matrix(model, fitted)
    note = "A robust fit gives outliers less weight, so its centre is the mean only if the errors are symmetric."
    errors = f"Huber's {getattr(fitted.result, 'fit_options', {}).get('cov', 'H1')}"
    model = with_own_errors(model, fitted, matrix, what="a robust regression", errors=errors, note=note, method=norm)
    return _with_bootstrap(model, fitted, refits.robust)


def _with_separation(model: Model) -> Model:
    """It is a property of the rows, so the fit that takes them as independent finds it."""
    assert model.sample is not None
    if not model.family.boundaries:
        return model
    if (fit := our_maximum(model)) is None or not fit.predictor.is_separated:
        return model
    predictor = dataclasses.replace(model.predictor, estimability=fit.predictor.estimability)
    return with_notes(
        dataclasses.replace(model, predictor=predictor), *fit_notes(fit, model.outcome, model.sample, is_plain=False)
    )


def _with_untold_directions(model: Model) -> Model:
    """They add no variance, but let a joint test tell that it asks more than the groups can answer."""
    own = model.covariance
    assert own is not None and isinstance(own.variance, SumOfSquares)
    root = np.hstack([own.root, np.diag(np.linalg.norm(own.root, axis=1))])
    variance = dataclasses.replace(own.variance, signs=np.pad(own.variance.signs, (0, len(root))))
    return dataclasses.replace(model, covariance=dataclasses.replace(own, root=root, variance=variance))


def _with_lone_groups(model: Model) -> Model | None:
    """Its own errors, in a sandwich that knows what rests on one group; None if nothing does.

    That is a property of the rows too, so the fit that takes them as independent finds it.
    """
    own = model.covariance
    assert own is not None and isinstance(own.variance, SumOfSquares)
    if (fit := our_maximum(model)) is None:
        return None
    ours = sandwich(dataclasses.replace(model, fit=fit, predictor=fit.predictor), Sandwich(own.sampling))
    if not isinstance(ours.variance, SandwichVariance) or not ours.variance.has_lone_directions:
        return None
    root = np.linalg.lstsq(ours.root, own.root, rcond=1e-15)[0]
    meat = root * own.variance.signs @ root.T
    variance = dataclasses.replace(ours.variance, meats=[meat], residual_dof=own.variance.residual_dof)
    found = dataclasses.replace(own, root=ours.root, variance=variance, null_notes=ours.null_notes)
    return dataclasses.replace(model, covariance=found)


def _gee(model: Model, fitted: Fitted, matrix: Array | None) -> Model:
    result, (groups,), count = fitted.result, fitted.clusters, fitted.model.num_group
    model = _with_separation(model)
    if not refits.gee_has_converged(result):
        raise SlopewiseError(NOT_CONVERGED)
    if result.cov_type == "robust" and count < _FEW_GROUPS:
        text = f"With only {count} groups, a GEE's robust errors tend to be too small. Use cov_type='bias_reduced'."
        model = with_notes(model, Note(Topic.ERRORS, text))
    working = re.sub(r"(?<=.)(?=[A-Z])", " ", type(fitted.model.cov_struct).__name__).lower()
    model = with_own_errors(
        model,
        fitted,
        matrix,
        what="a GEE",
        errors=f"{_GEE_ERRORS[result.cov_type]} GEE, by {groups} ({count:,} groups)",
        note="A GEE is population-averaged: its effects and ratios compare populations, not rows of one group.",
        method=f"GEE, {working}",
    )
    if matrix is None or result.cov_type == "naive":
        return model
    if is_singular(matrix) and (found := _with_lone_groups(model)) is not None:
        return found
    return _with_untold_directions(model) if count <= len(matrix) else model


def gee(model: Model, fitted: Fitted) -> Model:
    model = _gee(model, fitted, unless_collinear(model, fitted))
    is_repeatable = type(fitted.model.cov_struct).__name__ in refits.REPEATABLE_CORRELATIONS
    return _with_bootstrap(model, fitted, refits.gee) if is_repeatable else model


def ordinal_gee(model: Model, fitted: Fitted) -> Model:
    return _gee(model, fitted, unless_collinear(model, fitted))


def _mended_bread(theirs: Any, parameters: Array) -> Array:
    """(parameters, parameters): the true bread of a nominal GEE's sandwich, times the inverse of statsmodels' own.

    Its derivative of a level's probability leaves out the other levels' coefficients. That is only a weight in the
    estimating equations, so the estimates are consistent, but the bread needs the true derivative.
    """
    used, true = np.zeros((2, len(parameters), len(parameters)))
    for index, exog in enumerate(theirs.exog_li):
        eta = exog @ parameters
        mean, weight = theirs.family.link.inverse(eta), theirs.mean_deriv(exog, eta)
        by_level = (mean[:, None] * exog).reshape(-1, theirs.ncut, len(parameters))
        derivative = by_level - mean.reshape(-1, theirs.ncut, 1) * by_level.sum(axis=1, keepdims=True)
        spread = np.sqrt(theirs.family.variance(mean))
        (solved,) = theirs.cov_struct.covariance_matrix_solve(mean, index, spread, (weight,))
        used += solved.T @ weight
        true += solved.T @ derivative.reshape(exog.shape)
    return np.linalg.solve(true, used)


def nominal_gee(model: Model, fitted: Fitted) -> Model:
    if (matrix := unless_collinear(model, fitted)) is not None:
        mend = _mended_bread(fitted.model, np.asarray(fitted.result.params))
        if not np.allclose(mend, np.eye(len(mend))):
            text = "statsmodels' errors for a NominalGEE miss how each level moves the others. These errors do not."
            model = with_notes(model, Note(Topic.ERRORS, text))
            matrix = mend @ matrix @ mend.T
    return _gee(model, fitted, matrix)
