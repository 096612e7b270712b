"""A covariance matrix that the user, or another library, supplies."""

import re
from typing import Any

import numpy as np
import polars as pl

from slopewise.data.block import Array
from slopewise.data.table import is_pandas, level_text
from slopewise.errors import SlopewiseError, listing, unknown
from slopewise.model import Model


def _plain_name(name: object) -> str:
    """A coefficient's name with the differences between libraries taken out."""
    if isinstance(name, tuple):
        return ":".join(_plain_name(level_text(part)) for part in name if part is not None)
    text = re.sub(r"\s+|`|\bnp\.", "", str(name)).replace("[T.", "[").replace("^", "**")
    text = re.sub(r"\b(?:C|factor)\(([^,()]+)(?:,.*?)?\)(?=\[)", r"\1", text)
    return "Intercept" if text in ("(Intercept)", "const", "_cons") else re.sub(r"\.0\]", "]", text)


def _names(matrix: Any) -> tuple[list[Any], list[Any]] | None:
    if isinstance(matrix, pl.DataFrame):
        is_default = matrix.columns == [f"column_{index}" for index in range(matrix.width)]
        return None if is_default else (matrix.columns, matrix.columns)
    if not is_pandas(matrix) or list(matrix.columns) == list(range(matrix.shape[1])):
        return None
    rows = list(matrix.index)
    return list(matrix.columns) if rows == list(range(len(rows))) else rows, list(matrix.columns)


def _order(given: list[Any], wanted: list[str]) -> list[int]:
    position = {_plain_name(name): index for index, name in enumerate(given)}
    for name in wanted:
        if name not in position:
            raise unknown("row or column of the vcov matrix for the coefficient", name, position)
    return [position[name] for name in wanted]


def parameter_matrix(model: Model, supplied: Any) -> Array:
    """The supplied covariance of the listed coefficients, as one of all the model's parameters."""
    try:
        matrix = np.array(supplied, dtype=float)
    except (TypeError, ValueError):
        raise SlopewiseError(
            f"vcov is a {type(supplied).__name__}. Give a name such as 'robust', or a matrix."
        ) from None
    places, labels, layout = model.reported, [_plain_name(label) for label in model.parameter_labels()], model.layout
    aliased = model.fit.setup.aliased if model.fit else ()
    needed = (~np.isin(places // layout.equations, aliased) & (places < layout.linear)) | (
        (places >= layout.linear) & model.family.has_cut_points
    )
    if matrix.ndim == 2 and len(matrix) == needed.sum():
        places, labels = places[needed], [label for label, keep in zip(labels, needed, strict=True) if keep]
    if matrix.shape != (len(places), len(places)):
        raise SlopewiseError(
            f"The vcov matrix has shape {matrix.shape}, but the model has {len(places)} coefficients "
            f"({listing(labels)}). Give a square matrix of that size."
        )
    if names := _names(supplied):
        matrix = matrix[np.ix_(_order(names[0], labels), _order(names[1], labels))]
    full = np.zeros((layout.size, layout.size))
    full[np.ix_(places, places)] = matrix
    unknowable = ~np.isfinite(model.identified_parameters())
    full[np.isnan(full) & (unknowable | unknowable[:, None])] = 0
    scale = np.sqrt(np.abs(np.outer(full.diagonal(), full.diagonal())))
    if not np.isfinite(full).all() or (np.abs(full - full.T) > 1e-4 * scale).any() or (full.diagonal() < 0).any():
        raise SlopewiseError("The vcov matrix must be finite and symmetric, with no negative variance. Check it.")
    slopes = np.append(np.ones(layout.linear), model.family.reported(model.parameters[layout.linear :])[1])
    return (full + full.T) / 2 / np.outer(slopes, slopes)
