"""The covariance of a statsmodels result, with the dependence, scale and degrees of freedom that it assumes."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from slopewise.arrays import Array
from slopewise.builders.foreign import add_column
from slopewise.builders.notes import with_notes
from slopewise.builders.statsmodels.fitted import Fitted
from slopewise.data.block import COUNT, WEIGHT
from slopewise.data.inventory import TRIALS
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

_CLUSTERED = ("cluster", "cluster-crv3", "cluster-jk")
_MODEL_BASED = ("nonrobust", "fixed scale", "fixed_scale")


def _kind(result: Any) -> str:
    """statsmodels takes any letter case."""
    kind = str(getattr(result, "cov_type", "nonrobust")).lower()
    return kind.upper() if kind.startswith("hc") or kind == "hac" else kind


def _option(result: Any, name: str) -> Any:
    return (getattr(result, "cov_kwds", None) or {}).get(name)


def _is_ols(result: Any) -> bool:
    """Or WLS. In other models HC1 to HC3 are only names for HC0."""
    return type(result.model).__name__ in ("OLS", "WLS")


def _row_correction(result: Any) -> str:
    """Our name for its sandwich over rows."""
    return _kind(result) if _is_ols(result) and _kind(result) in KINDS else "HC0"


def _has_fixed_scale(result: Any) -> bool:
    return _kind(result) in _MODEL_BASED[1:] or isinstance(getattr(result.model, "scaletype", None), float)


def _fixed_scale(result: Any) -> float:
    """Before statsmodels 0.15, an OLS result's own `scale` stays the estimated one."""
    return float(_option(result, "scale") or result.scale)


def _has_estimated_scale(model: Model, result: Any) -> bool:
    is_asked_for = isinstance(getattr(result.model, "scaletype", None), str)
    return is_asked_for or (model.family.has_dispersion and not _has_fixed_scale(result))


def _groups(result: Any) -> list[Array]:
    """For each way of clustering, the cluster of each row."""
    groups, time = _option(result, "groups"), _option(result, "time")
    if _kind(result) in _CLUSTERED:
        return list(np.asarray(groups).reshape(len(result.model.endog), -1).T)
    if _kind(result) != "hac-panel":
        return []
    # As in statsmodels, a panel is a run of rows of one group, or one in which time never falls.
    values = np.asarray(time if groups is None else groups)
    starts = values[1:] < values[:-1] if groups is None else values[1:] != values[:-1]
    return [np.append(0, np.cumsum(starts))]


def _varies_by_row(fitted: Fitted) -> bool:
    """Whether rows of several trials are the fit's independent units. Ours would be the trials."""
    result = fitted.result
    is_free = _kind(result).startswith("HC") or isinstance(getattr(result.model, "scaletype", None), str)
    return is_free and bool((fitted.weights[TRIALS] > 1).any())


def cluster_columns(fitted: Fitted, frame: Any) -> tuple[str, ...]:
    """The columns of the table that hold the fit's clusters, added if there are none."""

    def column(groups: Array) -> str:
        for name, values in frame.items():
            if name.isidentifier() and np.array_equal(values.dropna().to_numpy(), groups):
                return str(name)
        return add_column(frame, "panel" if _kind(fitted.result) == "hac-panel" else "cluster", groups)

    if fitted.groups is not None:
        return (column(fitted.groups),)
    if groups := _groups(fitted.result):
        return tuple(dict.fromkeys(map(column, groups)))
    return (add_column(frame, "row", np.arange(len(frame))),) if _varies_by_row(fitted) else ()


def _unmatched(fitted: Fitted) -> str:
    result, kind = fitted.result, _kind(fitted.result)
    if kind not in (*_MODEL_BASED, *_CLUSTERED, *KINDS, "hac-panel"):
        return f"cov_type={kind!r}"
    if _option(result, "scaling_factor") is not None:
        return "a scaling_factor"
    if kind in _MODEL_BASED and _has_fixed_scale(result):
        is_usual = result.scale == 1 and type(getattr(result.model, "family", None)).__name__ in ("Binomial", "Poisson")
        return "" if is_usual else f"a fixed scale of {_fixed_scale(result):g}"
    if _varies_by_row(fitted) and not _groups(result) and (fitted.weights[COUNT] != 1).any():
        return "freq_weights on overdispersed trials"
    return ""


@dataclasses.dataclass(frozen=True)
class _Size:
    nobs: float
    residual_dof: float
    clusters: int | None  # the smaller count


def _sizes(fitted: Fitted) -> tuple[_Size, _Size]:
    """As statsmodels counts it, and without the rows of zero weight, which it counts although they add nothing."""
    result, weights, groups = fitted.result, fitted.weights, _groups(fitted.result)
    is_used = weights[COUNT] * weights[WEIGHT] * weights[TRIALS] > 0

    def size(rows: Array) -> _Size:
        clusters = min((len(pd.unique(way[rows])) for way in groups), default=None)
        return _Size(rows.sum(), float(result.df_resid - weights[COUNT][~rows].sum()), clusters)

    used = size(is_used)
    return used if is_used.all() else size(np.ones_like(is_used)), used


def _correction(model: Model, result: Any, size: _Size) -> float:
    """The factor of the result's covariance that depends on its size."""
    kind, rank = _kind(result), result.model.exog.shape[1]
    if kind == "nonrobust" and _has_estimated_scale(model, result):
        return 1 / size.residual_dof
    if kind == "HC1" and _is_ols(result):
        return size.nobs / size.residual_dof
    if kind == "cluster" and size.clusters and _option(result, "use_correction"):
        return size.clusters / max(size.clusters - 1, 1) * (size.nobs - 1) / max(size.nobs - rank, 1)
    return 1.0


def _dof(result: Any, used: _Size) -> float | None:
    if not result.use_t:
        return None
    if not hasattr(result, "df_resid_inference"):
        return used.residual_dof
    return float(result.df_resid_inference if used.clusters is None else used.clusters - 1)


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
    kind = _kind(result)
    if model.fit is None or _option(result, "scaling_factor") is not None:
        return None
    if kind in _MODEL_BASED:
        return model_based(model, scale)
    if kind != "cluster" and kind not in KINDS:
        return None
    if not clusters:
        return covariance(model, Sandwich(correction=_row_correction(result)))
    found = covariance(model, Sandwich(sampling_of(clusters)))
    assert found is not None and model.sample is not None
    if model.family.is_least_squares or not _option(result, "use_correction"):
        return found
    # statsmodels gives every model the factor that only least squares has here.
    rows, rank = model.sample.rows.size, model.sample.nobs - residual_dof(model)
    return dataclasses.replace(found, root=found.root * np.sqrt((rows - 1) / max(rows - rank, 1)))


def _is_singular(matrix: Array) -> bool:
    errors = np.sqrt(matrix.diagonal())
    return not errors.all() or np.linalg.eigvalsh(matrix / np.outer(errors, errors))[0] < 1e-9


def _ours_if_singular(model: Model, result: Any, clusters: tuple[str, ...], matrix: Array) -> Covariance | None:
    """A sandwich is singular where something rests on one unit, or clusters are few. Ours knows what that rules out."""
    is_same_formula = _kind(result).startswith("HC") or (
        _kind(result) == "cluster" and _option(result, "use_correction")
    )
    if not is_same_formula or not _is_singular(matrix):
        return None
    found = _ours(model, result, clusters, None)
    if found is None or not isinstance(variance := found.variance, SandwichVariance):
        return None
    return found if variance.has_lone_directions or (variance.clusters or np.inf) <= len(matrix) else None


def _of_result(model: Model, fitted: Fitted, scale: float | None, factor: float) -> Covariance | None:
    """Their matrix times `factor` wherever it will serve, and otherwise ours."""
    result, clusters, kind = fitted.result, fitted.clusters, _kind(fitted.result)
    if (matrix := _trusted_matrix(model, fitted)) is None:
        return _ours(model, result, clusters, scale)
    if (found := _ours_if_singular(model, result, clusters, matrix)) is not None:
        return found
    return as_given(model, matrix * factor, "model-based" if kind == "nonrobust" else kind)


def _missed_trials(result: Any) -> float:
    """statsmodels leaves the trials out of Pearson's scale. This factor puts them back."""
    if _kind(result) != "nonrobust" or str(getattr(result.model, "scaletype", None)).upper() != "X2":
        return 1.0
    factor = float(result.pearson_chi2 / result.df_resid / result.scale)
    return factor if factor > 1.001 else 1.0


def with_covariance(model: Model, fitted: Fitted) -> Model:
    """Of a fit by maximum likelihood, under any `cov_type`."""
    result, clusters = fitted.result, fitted.clusters
    (counted, used), kind = _sizes(fitted), _kind(result)
    scale, factor = None, 1.0
    if used.residual_dof > 0:
        factor = _correction(model, result, used) / _correction(model, result, counted)
        if _has_fixed_scale(result):
            scale = _fixed_scale(result)
        elif _has_estimated_scale(model, result):
            scale = float(result.scale) * counted.residual_dof / used.residual_dof
    if factor != 1:
        text = "statsmodels counts rows of zero weight in its errors. These errors leave them out."
        model = with_notes(model, Note(Topic.ERRORS, text))
    if scale is not None and (missed := _missed_trials(result)) != 1:
        text = f"statsmodels' scale, {scale:.3g}, ignores the trials. These errors use {scale * missed:.3g}."
        model, scale, factor = with_notes(model, Note(Topic.ERRORS, text)), scale * missed, factor * missed
    lacks_residuals = used.residual_dof <= 0 and (result.use_t or _has_estimated_scale(model, result))
    found = None if lacks_residuals else _of_result(model, fitted, scale, factor)
    sampling = Unrepeatable(unmatched, clusters) if (unmatched := _unmatched(fitted)) else sampling_of(clusters)
    model = finished(model, found, kind, _dof(result, used), sampling)
    assert model.covariance is not None
    found = dataclasses.replace(model.covariance, dispersion=scale)
    if kind in _MODEL_BASED:
        found = dataclasses.replace(found, is_model_based=True)
    elif kind in KINDS and not clusters:
        found = dataclasses.replace(found, correction=_row_correction(result))
    return dataclasses.replace(model, covariance=found)
