"""A covariance matrix that the user, or another library, supplies."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from slopewise.arrays import Array
from slopewise.errors import SlopewiseError, listing, unknown
from slopewise.estimates.variance import signed_root
from slopewise.families.equations import ANCILLARY
from slopewise.model import FittedModel
from slopewise.predictors.quoting import Quoted
from slopewise.sources.frames import is_pandas
from slopewise.sources.table import level_text

Names = tuple[list[Any], list[Any]]


def _plain_name(name: object) -> str:
    """A coefficient's name with the differences between libraries taken out."""
    if isinstance(name, tuple):
        return ":".join(_plain_name(level_text(part)) for part in name if part is not None)
    text = re.sub(r"\s+|`|\bnp\.", "", str(name)).replace("[T.", "[").replace("^", "**")
    text = re.sub(r"\b(?:C|factor)\(([^,()]+)(?:,.*?)?\)(?=\[)", r"\1", text)
    return "Intercept" if text in ("(Intercept)", "const", "_cons") else re.sub(r"\.0\]", "]", text)


def _names(matrix: Any) -> Names | None:
    if isinstance(matrix, pl.DataFrame):
        is_default = matrix.columns == [f"column_{index}" for index in range(matrix.width)]
        return None if is_default else (matrix.columns, matrix.columns)
    if not is_pandas(matrix) or list(matrix.columns) == list(range(matrix.shape[1])):
        return None
    rows = list(matrix.index)
    return list(matrix.columns) if rows == list(range(len(rows))) else rows, list(matrix.columns)


def _order(given: list[Any], wanted: Sequence[Any]) -> list[int]:
    for spell in (str, _plain_name):
        position = {spell(name): index for index, name in enumerate(given)}
        missing = [name for name in map(spell, wanted) if name not in position]
        if not missing and len(position) == len(given):
            return [position[spell(name)] for name in wanted]
    if not missing:
        raise SlopewiseError(
            "Several rows of the vcov matrix have one name. Pass it without names, in coefficient order."
        )
    raise unknown("row or column of the vcov matrix for the coefficient", missing[0], position)


def _arranged(matrix: Array, names: Names | None, labels: Sequence[Any]) -> Array:
    """A (labels, labels) matrix, put in their order if it has names."""
    if matrix.shape != (len(labels), len(labels)):
        raise SlopewiseError(
            f"The vcov matrix has shape {matrix.shape}, but the model has {len(labels)} coefficients "
            f"({listing(map(_plain_name, labels))}). Give a square matrix of that size."
        )
    return matrix if names is None else matrix[np.ix_(_order(names[0], labels), _order(names[1], labels))]


def _checked_root(matrix: Array) -> tuple[Array, Array]:
    """As `signed_root`, of (coefficients, coefficients)."""
    scale = np.sqrt(np.abs(np.outer(matrix.diagonal(), matrix.diagonal())))
    if (
        not np.isfinite(matrix).all()
        or (np.abs(matrix - matrix.T) > 1e-4 * scale).any()
        or (matrix.diagonal() < 0).any()
    ):
        raise SlopewiseError("The vcov matrix must be finite and symmetric, with no negative variance. Check it.")
    return signed_root((matrix + matrix.T) / 2)


def _of_own_terms(model: FittedModel, matrix: Array, names: Names | None) -> tuple[Array, Array]:
    """The matrix may leave out aliased coefficients and a dispersion, and may be NaN for those with no value."""
    quoted = Quoted(model.predictor)
    labels = [(each.outcome, each.term) for each in quoted.coefficients]
    if model.family.is_in_parts:
        names_of = [equation.name for equation in model.specification.equations]
        labels = [(names_of[each.equation], *label) for each, label in zip(quoted.coefficients, labels, strict=True)]  # type: ignore[misc]
    places = np.arange(len(labels))
    needed = ~quoted.is_dropped & [each.role not in ANCILLARY for each in quoted.coefficients]
    if matrix.ndim == 2 and len(matrix) == needed.sum():
        places = places[needed]
    full = np.zeros((len(labels), len(labels)))
    full[np.ix_(places, places)] = _arranged(matrix, names, [labels[place] for place in places])
    unknowable = ~np.isfinite(quoted.estimates())
    root, signs = _checked_root(np.where(np.isnan(full) & (unknowable | unknowable[:, None]), 0, full))
    return quoted.parameter_changes(root), signs


def supplied_root(model: FittedModel, supplied: Any) -> tuple[Array, Array]:
    """A root, with its signs, of the covariance of all the model's parameters."""
    try:
        matrix = np.array(supplied, dtype=float)
    except (TypeError, ValueError):
        raise SlopewiseError(
            f"vcov is a {type(supplied).__name__}. Give a name such as 'robust', or a matrix."
        ) from None
    names, foreign = _names(supplied), model.foreign
    if foreign is None or (names and set(map(_plain_name, names[1])) != set(map(_plain_name, foreign.names))):
        return _of_own_terms(model, matrix, names)
    root, signs = _checked_root(_arranged(matrix, names, foreign.names))
    return foreign.jacobian @ root, signs
