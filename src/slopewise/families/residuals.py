"""What a row's fitted distribution says of its outcome, from which its residuals follow."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from slopewise.arrays import Array


class RowFit(NamedTuple):
    y: Array  # (rows,)
    mean: Array  # (rows,)
    eta: Sequence[Array]  # (rows|1,) for each equation
    trials: Array  # (rows,)
    dispersion: Any  # one number, or (rows,) with precision weights


class RowDistribution(NamedTuple):
    """Each is (rows,), or NaN where it is undefined."""

    variance: Any = np.nan  # up to the dispersion
    deviance: Any = np.nan
    below: Any = np.nan  # the probability of less than y
    above: Any = np.nan  # and of more


def binomial(fit: RowFit) -> RowDistribution:
    from scipy.special import betainc, rel_entr

    y, p, trials = fit.y, fit.mean, fit.trials
    deviance, hits = 2 * trials * (rel_entr(y, p) + rel_entr(1 - y, 1 - p)), np.rint(y * trials)
    below = np.where(hits > 0, betainc(trials - hits + 1, hits, 1 - p), 0)
    above = np.where(hits < trials, betainc(hits + 1, trials - hits, p), 0)
    return RowDistribution(p * (1 - p) / trials, deviance, below, above)


def gamma_tails(y: Array, mean: Array, shape: Any) -> tuple[Array, Array]:
    from scipy.special import gammainc, gammaincc

    return gammainc(shape, shape * y / mean), gammaincc(shape, shape * y / mean)


def _of_counts(y: Array, variance: Array, deviance: Array, below: Array, above: Array) -> RowDistribution:
    """An outcome that is no whole number has no tails."""
    is_count = np.where(y % 1 == 0, 1, np.nan)
    return RowDistribution(variance, deviance, np.where(y > 0, below, 0) * is_count, above * is_count)


def poisson(y: Array, mean: Array) -> RowDistribution:
    from scipy.special import gammainc, gammaincc, kl_div

    return _of_counts(y, mean, 2 * kl_div(y, mean), gammaincc(y, mean), gammainc(y + 1, mean))


def negative_binomial(y: Array, mean: Array, alpha: Any) -> RowDistribution:
    from scipy.special import betainc, rel_entr

    size, share = 1 / alpha, alpha * mean / (1 + alpha * mean)
    deviance = 2 * (rel_entr(y, mean) - rel_entr(y + size, mean + size))
    return _of_counts(y, mean * (1 + alpha * mean), deviance, betainc(size, y, 1 - share), betainc(y + 1, size, share))
