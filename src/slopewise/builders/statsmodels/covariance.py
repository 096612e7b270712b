"""The covariance of a statsmodels result: its own matrix wherever that will serve, and otherwise ours."""

import dataclasses
from typing import Any

import numpy as np

from slopewise.arrays import Array
from slopewise.builders.notes import with_notes
from slopewise.builders.statsmodels import cov_type
from slopewise.builders.statsmodels.fitted import Fitted
from slopewise.estimates.variance import SumOfSquares
from slopewise.fitting.maximum_likelihood import MaximumLikelihood
from slopewise.inference.covariance import covariance, model_based, with_smearing
from slopewise.inference.sandwich import residual_dof
from slopewise.inference.supplied import supplied_root
from slopewise.inference.vcov import KINDS, Sandwich
from slopewise.notes import Note, Topic
from slopewise.public.model import Model
from slopewise.sampling.covariance import Covariance
from slopewise.sampling.sandwich_variance import SandwichVariance
from slopewise.sampling.schemes import Clustered, Independent, Sampling, Unrepeatable


def their_matrix(model: Model, fitted: Fitted) -> Array | None:
    """The result's own, if it has one. The parameters that move nothing of ours are given no variance."""
    assert model.foreign is not None
    try:
        matrix = np.atleast_2d(np.asarray(fitted.result.cov_params(), dtype=float))
    except ValueError:  # statsmodels could not invert the Hessian
        return None
    is_used = model.foreign.jacobian.any(axis=0)
    matrix = np.where(np.outer(is_used, is_used), matrix, 0)
    return (matrix + matrix.T) / 2 if np.isfinite(matrix).all() and (matrix.diagonal() >= 0).all() else None


def _trusted_matrix(model: Model, fitted: Fitted) -> Array | None:
    """With redundant columns or separation the Hessian is singular, and what statsmodels makes of that can be noise."""
    if (
        isinstance(model.fit, MaximumLikelihood)
        and len(model.fit.problem.estimated) < np.size(fitted.result.params) - len(model.fit.simplified)
        and not model.family.is_least_squares
    ):
        return None
    return their_matrix(model, fitted)


def as_given(model: Model, matrix: Array, errors: str) -> Covariance:
    """`matrix` is of their parameters, and `errors` says of which kind."""
    root, signs = with_smearing(model, *supplied_root(model, matrix))
    return Covariance(root, SumOfSquares(signs), f"{errors}, from statsmodels")


def sampling_of(clusters: tuple[str, ...]) -> Sampling:
    return Clustered(tuple((name,) for name in clusters)) if clusters else Independent()


def finished(model: Model, found: Covariance | None, errors: str, dof: float | None, sampling: Sampling) -> Model:
    """With a covariance that has the fit's degrees of freedom and dependence."""
    if found is None:  # null, and not absent, so that the other kinds of error still learn of its clusters
        nulls = np.full((model.specification.size, 1), np.nan)
        found = Covariance(nulls, SumOfSquares(np.ones(1)), f"{errors}, from statsmodels")
        remedy = "Pass vcov=" if model.fit else "Drop any collinear terms, and fit it again"
        text = f"The fit has no usable covariance, so uncertainty is null. {remedy}."
        model = with_notes(model, Note(Topic.NULLS, text))
    assert isinstance(found.variance, SumOfSquares | SandwichVariance) and model.foreign is not None
    found = dataclasses.replace(
        found, variance=dataclasses.replace(found.variance, residual_dof=dof), sampling=sampling
    )
    return dataclasses.replace(model, covariance=found, foreign=dataclasses.replace(model.foreign, dof=dof))


def _ours(model: Model, result: Any, clusters: tuple[str, ...], scale: float | None) -> Covariance | None:
    """Our counterpart of the result's kind of covariance, if we have one."""
    kind = cov_type.name_of(result)
    if model.fit is None or cov_type.option(result, "scaling_factor") is not None:
        return None
    if kind in cov_type.MODEL_BASED:
        return model_based(model, scale)
    if kind != "cluster" and kind not in KINDS:
        return None
    if not clusters:
        return covariance(model, Sandwich(correction=cov_type.row_correction(result)))
    found = covariance(model, Sandwich(sampling_of(clusters)))
    assert found is not None and model.sample is not None
    if model.family.is_least_squares or not cov_type.option(result, "use_correction"):
        return found
    # statsmodels gives every model the factor that only least squares has here.
    rows, rank = model.sample.rows.size, model.sample.nobs - residual_dof(model)
    return dataclasses.replace(found, root=found.root * np.sqrt((rows - 1) / max(rows - rank, 1)))


def is_singular(matrix: Array) -> bool:
    errors = np.sqrt(matrix.diagonal())
    return not errors.all() or np.linalg.eigvalsh(matrix / np.outer(errors, errors))[0] < 1e-9


def _ours_if_singular(model: Model, result: Any, clusters: tuple[str, ...], matrix: Array) -> Covariance | None:
    """A sandwich is singular where something rests on one unit, or clusters are few. Ours knows what that rules out."""
    is_same_formula = cov_type.name_of(result).startswith("HC") or (
        cov_type.name_of(result) == "cluster" and cov_type.option(result, "use_correction")
    )
    if not is_same_formula or not is_singular(matrix):
        return None
    found = _ours(model, result, clusters, None)
    if found is None or not isinstance(variance := found.variance, SandwichVariance):
        return None
    return found if variance.has_lone_directions or (variance.clusters or np.inf) <= len(matrix) else None


def _of_result(model: Model, fitted: Fitted, scale: float | None, factor: float) -> Covariance | None:
    """`factor` multiplies their matrix, and `scale` ours."""
    result, clusters, kind = fitted.result, fitted.clusters, cov_type.name_of(fitted.result)
    if (matrix := _trusted_matrix(model, fitted)) is None:
        return _ours(model, result, clusters, scale)
    if (found := _ours_if_singular(model, result, clusters, matrix)) is not None:
        return found
    return as_given(model, matrix * factor, "model-based" if kind == "nonrobust" else kind)


def with_covariance(model: Model, fitted: Fitted) -> Model:
    """Of a fit by maximum likelihood, under any `cov_type`."""
    result, clusters = fitted.result, fitted.clusters
    (counted, used), kind = cov_type.sizes(fitted), cov_type.name_of(result)
    scale, factor = None, 1.0
    if used.residual_dof > 0:
        factor = cov_type.size_factor(model, result, used) / cov_type.size_factor(model, result, counted)
        if cov_type.has_fixed_scale(result):
            scale = cov_type.fixed_scale(result)
        elif cov_type.has_estimated_scale(model, result):
            scale = float(result.scale) * counted.residual_dof / used.residual_dof
    if factor != 1:
        text = "statsmodels counts rows of zero weight in its errors. These errors leave them out."
        model = with_notes(model, Note(Topic.ERRORS, text))
    if scale is not None and (missed := cov_type.missed_trials(result)) != 1:
        text = f"statsmodels' scale, {scale:.3g}, ignores the trials. These errors use {scale * missed:.3g}."
        model, scale, factor = with_notes(model, Note(Topic.ERRORS, text)), scale * missed, factor * missed
    lacks_residuals = used.residual_dof <= 0 and (result.use_t or cov_type.has_estimated_scale(model, result))
    found = None if lacks_residuals else _of_result(model, fitted, scale, factor)
    sampling = (
        Unrepeatable(unmatched, clusters) if (unmatched := cov_type.unrepeatable(fitted)) else sampling_of(clusters)
    )
    model = finished(model, found, kind, cov_type.dof(result, used), sampling)
    assert model.covariance is not None
    found = dataclasses.replace(model.covariance, dispersion=scale)
    if kind in cov_type.MODEL_BASED:
        found = dataclasses.replace(found, is_model_based=True)
    elif kind in KINDS and not clusters:
        found = dataclasses.replace(found, correction=cov_type.row_correction(result))
    return dataclasses.replace(model, covariance=found)
