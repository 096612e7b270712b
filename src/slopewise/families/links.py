"""The links of binary and ordered models (McCullagh and Nelder 1989, section 4.3). Each function is elementwise."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from slopewise.arrays import Array
from slopewise.families import curves
from slopewise.families.curves import Curve, reflected


def logit(p: Array) -> Array:
    return np.log(p) - np.log1p(-p)


def _probit(p: Array) -> Array:
    from scipy.special import ndtri

    return ndtri(p)


def _cloglog(p: Array) -> Array:
    return np.log(-np.log1p(-p))


def _loglog(p: Array) -> Array:
    return -np.log(-np.log(p))


def _cauchit(p: Array) -> Array:
    return np.tan(math.pi * (p - 0.5))


@dataclass(frozen=True)
class Link:
    """The distribution of a latent error, which turns a linear predictor into a probability."""

    units: str
    quantile: Callable[[Array], Array]
    cdf: Curve
    log_cdf: Curve
    complement: Curve
    log_complement: Curve
    steepest: float  # the greatest density
    variance: float
    is_symmetric: bool = True


LOGIT = Link(
    "log-odds",
    logit,
    curves.logistic,
    curves.log_logistic,
    reflected(curves.logistic),
    reflected(curves.log_logistic),
    steepest=0.25,
    variance=math.pi**2 / 3,
)
PROBIT = Link(
    "probit index",
    _probit,
    curves.normal,
    curves.log_normal,
    reflected(curves.normal),
    reflected(curves.log_normal),
    steepest=math.exp(-curves.LOG_ROOT_TWO_PI),
    variance=1.0,
)
CLOGLOG = Link(
    "log cumulative hazard",
    _cloglog,
    curves.gompertz,
    curves.log_gompertz,
    curves.gompertz_complement,
    curves.log_gompertz_complement,
    steepest=1 / math.e,
    variance=math.pi**2 / 6,
    is_symmetric=False,
)
LOGLOG = Link(
    "log-log index",
    _loglog,
    reflected(curves.gompertz_complement),
    reflected(curves.log_gompertz_complement),
    reflected(curves.gompertz),
    reflected(curves.log_gompertz),
    steepest=1 / math.e,
    variance=math.pi**2 / 6,
    is_symmetric=False,
)
CAUCHIT = Link(
    "cauchit index",
    _cauchit,
    curves.cauchy,
    curves.log_cauchy,
    reflected(curves.cauchy),
    reflected(curves.log_cauchy),
    steepest=1 / math.pi,
    variance=math.nan,  # it has none
)
LINKS = {"logit": LOGIT, "probit": PROBIT, "cloglog": CLOGLOG, "loglog": LOGLOG, "cauchit": CAUCHIT}
