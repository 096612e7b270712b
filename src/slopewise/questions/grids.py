"""Values to set variables to: the `at` argument, `datagrid`, and typical rows."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import polars as pl

from slopewise import limits
from slopewise.arrays import Array
from slopewise.builders.any_model import as_model
from slopewise.data.sample import Sample
from slopewise.data.variables import Variable
from slopewise.errors import SlopewiseError, unknown
from slopewise.model import FittedModel
from slopewise.predictors.scenarios import Scenarios
from slopewise.public.model import Model

PROFILES = ("mean", "median", "atmeans", "balanced")


def variable_of(model: FittedModel, name: object) -> Variable:
    if not isinstance(name, str) or name not in model.variables:
        raise unknown("predictor", name, model.variables)
    return model.variables[name]


def sample_of(model: FittedModel, job: str) -> Sample:
    if model.sample is None:
        raise SlopewiseError(
            f"{job} needs data, and this model has none. Give values with newdata=, or data= to the model."
        )
    return model.sample


def _listed(variable: Variable, values: Any) -> Any:
    if values is None:
        if not variable.is_discrete:
            example = [variable.text(variable.typical())] if variable.clock else [1, 2, 3]
            raise SlopewiseError(
                f"{variable.name} is numeric, so it needs values. Write {{{variable.name!r}: {example}}}."
            )
        return variable.levels
    if isinstance(values, str) or not isinstance(values, Iterable) or getattr(values, "ndim", 1) == 0:
        return [values]
    values = values if hasattr(values, "__len__") else list(values)
    if not len(values):
        raise SlopewiseError(f"No values were given for {variable.name}. Give at least one.")
    return values


def grid(model: FittedModel, values: Mapping[str, Any]) -> Scenarios:
    """Every combination of the values, the first name varying slowest. None means all the levels."""
    listed = {name: _listed(variable_of(model, name), given) for name, given in values.items()}
    count = math.prod(map(len, listed.values()))
    limits.GRID_CELLS.check(count, f"The grid over {', '.join(listed)}", "Give fewer values.")
    axes = [np.array([variable_of(model, name).encode(value) for value in given]) for name, given in listed.items()]
    cells = np.meshgrid(*axes, indexing="ij") if len(axes) > 1 else axes
    return Scenarios(count, {name: cell.ravel() for name, cell in zip(listed, cells, strict=True)})


def _typical(model: FittedModel, variable: Variable, profile: str, within: Sample | None) -> float:
    sample = within or sample_of(model, f"A typical value of {variable.name}")
    if profile == "median" and not variable.is_discrete:
        return sample.quantiles(variable.name, [0.5])[0]
    return (within.variables[variable.name] if within else variable).typical()


def profile_table(
    model: FittedModel, profile: str, values: Mapping[str, Any], skip: Iterable[str] = (), within: Sample | None = None
) -> pl.DataFrame:
    """The grid of `values`, with the other variables typical of the sample, or of the part of it `within`.

    Those in `skip` will be set later, and are left out.
    """
    variables = {name: variable for name, variable in model.variables.items() if name not in skip}
    if profile == "balanced":
        values = {name: None for name, variable in variables.items() if variable.is_discrete}
    cells = grid(model, values)
    columns: dict[str, Array] = dict(cells.fixed)
    columns |= {
        k: np.full(cells.count, _typical(model, v, profile, within)) for k, v in variables.items() if k not in columns
    }
    decoded = [model.variables[name].decode(column) for name, column in columns.items()]
    return pl.DataFrame(decoded or [pl.Series("\0", [0])])


def datagrid(model: Model | Any, /, **values: Any) -> pl.DataFrame:
    """Rows for `newdata`: all combinations of the values, with other numbers at their means and factors at modes."""
    return profile_table(as_model(model), "mean", values)
