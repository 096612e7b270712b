"""Refuses variances that no amount of such data could tell apart, or that are plainly infinite."""

import numpy as np

from slopewise.arrays import Array
from slopewise.errors import SlopewiseError, listing
from slopewise.mixed.layers import weighted_sums
from slopewise.mixed.standardised import Standardised
from slopewise.runtime.chance import apart_from_data


def _dependent(model: Standardised, *, is_beyond_columns: bool) -> Array | None:
    """Which entries of the roots, and last the rows' own variance, are in a linear dependence; None if there is none.

    Each adds a matrix to the covariance of the rows. The matrices are independent if their products with one random
    vector are. With `is_beyond_columns`, what the coefficients can fit is taken out on both sides.
    """

    def projected(values: Array) -> Array:
        return values - model.regression(values) @ model.columns if is_beyond_columns else values

    probe = projected(apart_from_data(0).standard_normal(len(model.outcome)))
    weighted = probe if model.weights is None else probe * model.weights
    products = np.empty((len(model.entries), len(probe)))
    for product, entry in zip(products, model.entries, strict=True):
        layer = model.layers[entry.layer]
        one, other, grouping = entry.column, model.term_columns[entry.term][layer.column], layer.grouping
        by_other, by_one = (grouping.by_row(weighted_sums(grouping, z, weighted)) for z in (other, one))
        product[:] = one * by_other + other * by_one
        product /= np.linalg.norm(product) + 1e-3 * np.linalg.norm(weighted)
    vectors = projected(products)
    has_free_noise = model.family.is_least_squares or model.family.link is not None
    if has_free_noise and (model.weights is None or model.weights.max() <= 1):
        vectors = np.vstack([vectors, probe / np.linalg.norm(probe)])
    values, directions = np.linalg.eigh(vectors @ vectors.T)
    return None if values[0] > 1e-13 else np.abs(directions[:, 0]) > 1e-4


def check_identified(model: Standardised) -> None:
    if (involved := _dependent(model, is_beyond_columns=True)) is None:
        return
    names = [model.problem.terms[entry.term].name for entry in model.entries]
    culprits = list(dict.fromkeys(name for name, is_involved in zip(names, involved, strict=False) if is_involved))
    if _dependent(model, is_beyond_columns=False) is None:
        cause = "the coefficients, which already give each group a value of its own. Keep it as one or the other"
    elif involved[len(names) :].any():
        cause = "the rows' own variation: the groups have too few rows for these effects. Leave out a random term"
    elif len(culprits) > 1:
        cause = "each other: they divide the rows in the same way. Keep one of them"
    else:
        cause = "each other, as when a slope's variable does not vary within groups. Leave out that slope"
    raise SlopewiseError(f"The variances by {listing(culprits)} cannot be told from {cause}.")


def check_variation(model: Standardised) -> None:
    """Where no group has two different outcomes, the likelihood rises for ever with the variance."""
    if model.family.link is None:
        return
    y, grouping = model.outcome, model.grouping
    is_proportion = model.family.outcome_kind == "binary" and ((y > 0) & (y < 1)).any()
    if not is_proportion and (y == grouping.by_row(y[grouping.starts])).all():
        name = model.problem.terms[model.layers[0].term].name
        raise SlopewiseError(
            f"The outcome never varies within a group of {name}, so the groups' variance is infinite. Fit one row for "
            f"each group, or leave out the random effects and pass vcov='~{name}'."
        )
