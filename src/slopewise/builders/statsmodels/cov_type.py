"""What the errors of a statsmodels result assume: their kind, clusters, scale and degrees of freedom."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from slopewise.arrays import Array
from slopewise.builders.foreign import add_column
from slopewise.builders.statsmodels.fitted import Fitted
from slopewise.data.block import COUNT, WEIGHT
from slopewise.data.inventory import TRIALS
from slopewise.inference.vcov import KINDS
from slopewise.public.model import Model

_CLUSTERED = ("cluster", "cluster-crv3", "cluster-jk")
MODEL_BASED = ("nonrobust", "fixed scale", "fixed_scale")


def name_of(result: Any) -> str:
    """statsmodels takes any letter case."""
    kind = str(getattr(result, "cov_type", "nonrobust")).lower()
    return kind.upper() if kind.startswith("hc") or kind == "hac" else kind


def option(result: Any, name: str) -> Any:
    return (getattr(result, "cov_kwds", None) or {}).get(name)


def _is_ols(result: Any) -> bool:
    """Or WLS. In other models HC1 to HC3 are only names for HC0."""
    return type(result.model).__name__ in ("OLS", "WLS")


def row_correction(result: Any) -> str:
    """Our name for its sandwich over rows."""
    return name_of(result) if _is_ols(result) and name_of(result) in KINDS else "HC0"


def has_fixed_scale(result: Any) -> bool:
    return name_of(result) in MODEL_BASED[1:] or isinstance(getattr(result.model, "scaletype", None), float)


def fixed_scale(result: Any) -> float:
    """Before statsmodels 0.15, an OLS result's own `scale` stays the estimated one."""
    return float(option(result, "scale") or result.scale)


def has_estimated_scale(model: Model, result: Any) -> bool:
    is_asked_for = isinstance(getattr(result.model, "scaletype", None), str)
    return is_asked_for or (model.family.has_dispersion and not has_fixed_scale(result))


def _groups(result: Any) -> list[Array]:
    """For each way of clustering, the cluster of each row."""
    groups, time = option(result, "groups"), option(result, "time")
    if name_of(result) in _CLUSTERED:
        return list(np.asarray(groups).reshape(len(result.model.endog), -1).T)
    if name_of(result) != "hac-panel":
        return []
    # As in statsmodels, a panel is a run of rows of one group, or one in which time never falls.
    values = np.asarray(time if groups is None else groups)
    starts = values[1:] < values[:-1] if groups is None else values[1:] != values[:-1]
    return [np.append(0, np.cumsum(starts))]


def _varies_by_row(fitted: Fitted) -> bool:
    """Whether rows of several trials are the fit's independent units. Ours would be the trials."""
    result = fitted.result
    is_free = name_of(result).startswith("HC") or isinstance(getattr(result.model, "scaletype", None), str)
    return is_free and bool((fitted.weights[TRIALS] > 1).any())


def cluster_columns(fitted: Fitted, frame: Any) -> tuple[str, ...]:
    """The columns of the table that hold the fit's clusters, added if there are none."""

    def column(groups: Array) -> str:
        for name, values in frame.items():
            if name.isidentifier() and np.array_equal(values.dropna().to_numpy(), groups):
                return str(name)
        return add_column(frame, "panel" if name_of(fitted.result) == "hac-panel" else "cluster", groups)

    if fitted.groups is not None:
        return (column(fitted.groups),)
    if groups := _groups(fitted.result):
        return tuple(dict.fromkeys(map(column, groups)))
    return (add_column(frame, "row", np.arange(len(frame))),) if _varies_by_row(fitted) else ()


def unrepeatable(fitted: Fitted) -> str:
    """What about them no errors of ours can repeat, if anything."""
    result, kind = fitted.result, name_of(fitted.result)
    if kind not in (*MODEL_BASED, *_CLUSTERED, *KINDS, "hac-panel"):
        return f"cov_type={kind!r}"
    if option(result, "scaling_factor") is not None:
        return "a scaling_factor"
    if kind in MODEL_BASED and has_fixed_scale(result):
        is_usual = result.scale == 1 and type(getattr(result.model, "family", None)).__name__ in ("Binomial", "Poisson")
        return "" if is_usual else f"a fixed scale of {fixed_scale(result):g}"
    if _varies_by_row(fitted) and not _groups(result) and (fitted.weights[COUNT] != 1).any():
        return "freq_weights on overdispersed trials"
    return ""


@dataclasses.dataclass(frozen=True)
class Size:
    nobs: float
    residual_dof: float
    clusters: int | None  # the smaller count


def sizes(fitted: Fitted) -> tuple[Size, Size]:
    """As statsmodels counts it, and without the rows of zero weight, which it counts although they add nothing."""
    result, weights, groups = fitted.result, fitted.weights, _groups(fitted.result)
    is_used = weights[COUNT] * weights[WEIGHT] * weights[TRIALS] > 0

    def size(rows: Array) -> Size:
        clusters = min((len(pd.unique(way[rows])) for way in groups), default=None)
        return Size(rows.sum(), float(result.df_resid - weights[COUNT][~rows].sum()), clusters)

    used = size(is_used)
    return used if is_used.all() else size(np.ones_like(is_used)), used


def size_factor(model: Model, result: Any, size: Size) -> float:
    """The factor of the result's covariance that depends on its size."""
    kind, rank = name_of(result), result.model.exog.shape[1]
    if kind == "nonrobust" and has_estimated_scale(model, result):
        return 1 / size.residual_dof
    if kind == "HC1" and _is_ols(result):
        return size.nobs / size.residual_dof
    if kind == "cluster" and size.clusters and option(result, "use_correction"):
        return size.clusters / max(size.clusters - 1, 1) * (size.nobs - 1) / max(size.nobs - rank, 1)
    return 1.0


def dof(result: Any, used: Size) -> float | None:
    if not result.use_t:
        return None
    if not hasattr(result, "df_resid_inference"):
        return used.residual_dof
    return float(result.df_resid_inference if used.clusters is None else used.clusters - 1)


def missed_trials(result: Any) -> float:
    """statsmodels leaves the trials out of Pearson's scale. This factor puts them back."""
    if name_of(result) != "nonrobust" or str(getattr(result.model, "scaletype", None)).upper() != "X2":
        return 1.0
    factor = float(result.pearson_chi2 / result.df_resid / result.scale)
    return factor if factor > 1.001 else 1.0
