"""Tests of many estimates at once."""

from typing import NamedTuple

import numpy as np
from scipy import special

from slopewise.arrays import Array
from slopewise.errors import SlopewiseError
from slopewise.estimates.numbers import Numbers
from slopewise.estimates.spread import DeltaMethod, Draws
from slopewise.estimates.variance import signed_root

METHODS = ("holm", "bonferroni", "fdr", "sup-t")
_SUP_T_DRAWS = 100_000
_BATCH_NUMBERS = 1 << 22


def adjusted(p_values: Array, method: str) -> Array:
    """Null p-values stay null and are not counted."""
    known = np.flatnonzero(~np.isnan(p_values))
    order = known[np.argsort(p_values[known], kind="stable")]
    ascending, count = p_values[order], len(order)
    if method == "holm":
        scaled = np.maximum.accumulate(ascending * np.arange(count, 0, -1))
    elif method == "fdr":
        scaled = np.minimum.accumulate((ascending * count / np.arange(1, count + 1))[::-1])[::-1]
    else:
        scaled = ascending * count
    result = p_values.copy()
    result[order] = np.minimum(scaled, 1)
    return result


def _correlation(numbers: Numbers, rows: Array, *, for_joint_test: bool = False) -> Array:
    assert numbers.spread is not None
    covariance = numbers.spread.tested_covariance() if for_joint_test else numbers.spread.covariance()
    errors = numbers.std_error[rows]
    return covariance[np.ix_(rows, rows)] / np.outer(errors, errors)


def _largest_statistics(numbers: Numbers, rows: Array) -> Array:
    """Draws of the largest |t| among the rows. The seed is fixed, so that the band is the same every time."""
    if isinstance(numbers.spread, Draws):
        estimate, scale = numbers.estimate[rows, None], numbers.scale
        gaps = (scale.forward(numbers.spread.matrix[rows]) - scale.forward(estimate)) / scale.slope(estimate)
        largest = np.nan_to_num(np.abs(gaps) / numbers.std_error[rows, None], posinf=1e300).max(axis=0)
        return _studentised(largest, numbers, rows, np.random.default_rng(0))
    root, signs = signed_root(_correlation(numbers, rows))
    root, rng, batch = root[:, signs > 0], np.random.default_rng(0), _BATCH_NUMBERS // len(rows)
    sizes = [min(batch, _SUP_T_DRAWS - start) for start in range(0, _SUP_T_DRAWS, batch)]
    largest = np.concatenate([np.abs(root @ rng.standard_normal((root.shape[1], n))).max(axis=0) for n in sizes])
    return _studentised(largest, numbers, rows, rng)


def _studentised(largest: Array, numbers: Numbers, rows: Array, rng: np.random.Generator) -> Array:
    """The (draws,) of a normal statistic, as those of a t with the fewest degrees of freedom among the rows."""
    if numbers.dof is None:
        return largest
    dof = min(numbers.dof[rows].min(), 1e9)
    return largest / np.sqrt(rng.chisquare(dof, len(largest)) / dof)


def simultaneous(numbers: Numbers, columns: dict[str, Array]) -> dict[str, Array]:
    """Limits that hold for all rows at once, and the p-values that match them."""
    rows = np.flatnonzero(numbers.std_error > 0)
    if not len(rows):
        return {}
    largest = np.sort(_largest_statistics(numbers, rows))
    low, high = numbers.limits(float(np.quantile(largest, numbers.conf_level)), numbers.std_error)
    beyond = 1 - np.searchsorted(largest, np.abs(columns["statistic"])) / len(largest)
    p_value = np.clip(beyond, columns["p_value"], np.minimum(len(rows) * columns["p_value"], 1))
    return {"conf_low": low, "conf_high": high, "p_value": p_value}


class Wald(NamedTuple):
    statistic: float
    rank: int
    denominator_dof: float | None  # of F; None is chi-squared
    p_value: float


def wald(numbers: Numbers, null: float | Array) -> Wald:
    """Redundant estimates count once. It is an F test where the estimates follow Student's t."""
    errors = numbers.std_error
    if unknown := int(np.isnan(errors).sum()):
        raise SlopewiseError(
            f"A joint test needs standard errors, but {unknown} of the {len(errors)} estimates have none. "
            "They are null, rest on a single cluster or row, or were asked for with no vcov. Leave those out."
        )
    rows = np.flatnonzero(errors > 0)
    if not len(rows):
        raise SlopewiseError(
            "The estimates have no variance, so there is nothing to test jointly. Check the hypothesis."
        )
    values, vectors = np.linalg.eigh(_correlation(numbers, rows, for_joint_test=True))
    kept = values > 1e-10 * values.max()
    rank, rotated = int(kept.sum()), numbers.statistic(null, errors)[rows] @ vectors[:, kept]
    statistic = float((rotated**2 / values[kept]).sum())
    spread, factor, dof = numbers.spread, 1.0, None
    if isinstance(spread, Draws):
        if spread.most_rank <= rank < len(rows):
            raise SlopewiseError(
                f"The joint test has {len(rows):,} estimates, and there are too few draws to tell their covariance. "
                "Ask for many more draws than estimates."
            )
        dof, spread = spread.residual_dof, spread.first_order
    if isinstance(spread, DeltaMethod):
        gradients = spread.gradients.take()
        spread.variance.check_restrictions(gradients)
        if numbers.dof is not None:
            factor, dof = spread.variance.joint_test(gradients, rank)
    if dof is None:
        return Wald(statistic, rank, None, float(special.chdtrc(rank, statistic)))
    statistic *= factor / rank
    return Wald(statistic, rank, dof, float(special.fdtrc(rank, dof, statistic)))
