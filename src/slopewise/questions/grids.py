"""Values to set variables to: the `at` argument, `datagrid`, and typical rows."""

import functools
import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import polars as pl

from slopewise import limits
from slopewise.arrays import Array
from slopewise.builders.any_model import as_model
from slopewise.data.inventory import Roles
from slopewise.data.sample import Sample, encode
from slopewise.data.summaries import Moments
from slopewise.data.variables import Variable
from slopewise.design.links.links import Dummies
from slopewise.design.terms import refusing_undefined
from slopewise.errors import SlopewiseError, unknown
from slopewise.model import FittedModel
from slopewise.predictors.scenarios import Scenarios
from slopewise.public.model import Model
from slopewise.questions.options import asked_of
from slopewise.sources.frames import PolarsTable

ONE_ROW_PROFILES = ("mean", "median", "atmeans")
PROFILES = (*ONE_ROW_PROFILES, "balanced")


def _is_grouping(model: FittedModel, name: object) -> bool:
    return any(name in (own, *own.split(":")) for own in model.predictor.groupings)


def variable_of(model: FittedModel, name: object) -> Variable:
    if not isinstance(name, str) or name not in model.variables:
        if _is_grouping(model, name):
            raise SlopewiseError(
                f"{name} has random effects, which these predictions leave out. For single groups, add random='fitted'."
            )
        raise unknown("predictor", name, model.variables)
    return model.variables[name]


def sample_of(model: FittedModel, job: str) -> Sample:
    if model.sample is None:
        raise model.lacks_rows(job)
    return model.sample


def moments_of(model: FittedModel, name: str, job: str) -> tuple[Moments, float]:
    """Of a number in the estimation rows, with its standard deviation. A saved model has them without its rows."""
    moments = model.variables[name].moments
    if moments is None or model.nobs is None:
        raise model.lacks_rows(job)
    return moments, moments.sd(model.sample.nobs if model.sample else sum(each.nobs or 0 for each in model.fits))


def quantiles_of(model: FittedModel, name: str, probabilities: Collection[float], job: str) -> list[float]:
    kept = model.saved.quantiles[name] if model.saved else {}
    if kept.keys() >= set(probabilities):
        return [kept[probability] for probability in probabilities]
    return sample_of(model, job).quantiles(name, probabilities)


def roles_of(variables: Mapping[str, Variable], names: Collection[str]) -> Roles:
    """For reading these variables from new rows."""
    factors = tuple(name for name in names if variables[name].kind == "factor")
    return Roles(tuple(name for name in names if name not in factors), factors)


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
    name, job = variable.name, f"A typical value of {variable.name}"
    if model.nobs is None:
        raise model.lacks_rows(job)
    if profile == "median" and not variable.is_discrete:
        return (within.quantiles(name, [0.5]) if within else quantiles_of(model, name, [0.5], job))[0]
    return (within.variables[name] if within else variable).typical()


def _commonest(factor: Dummies, within: Sample | None) -> Array:
    """(1,): the position of the mode among the factor's levels."""
    members = [within.variables[name] for name in factor.names] if within else factor.members
    shares = [member.shares[member.code(1)] for member in members]
    return np.argmax(np.round(shares if factor.is_complete else [1 - sum(shares), *shares], 12), keepdims=True)


def profile_table(
    model: FittedModel, profile: str, values: Mapping[str, Any], skip: Iterable[str] = (), within: Sample | None = None
) -> pl.DataFrame:
    """The grid of `values`, with the other variables typical of the sample, or of the part of it `within`.

    Those in `skip` will be set later, and are left out, as are derived columns that are not among the `values`.
    """
    variables = {name: variable for name, variable in model.variables.items() if name not in skip}
    links = model.specification.links
    unasked = {*links.derived, *model.predictor.unheeded}
    variables = {name: variable for name, variable in variables.items() if name not in unasked}
    factors = [each for each in links.factors if all(name in variables for name in each.names)]
    if profile == "balanced":
        dummies = {name for each in links.factors for name in each.names}
        values = {name: None for name, variable in variables.items() if variable.is_discrete and name not in dummies}
    cells = grid(model, values)
    for factor in factors:
        if values.keys().isdisjoint(factor.names):
            levels = Scenarios(len(factor.names) + (not factor.is_complete), factor.levels())
            cells = cells.crossed(levels if profile == "balanced" else levels.take(_commonest(factor, within)))
            limits.GRID_CELLS.check(cells.count, "The grid", "Give fewer values.")
    columns: dict[str, Array] = links.cleared(cells.fixed)
    columns |= {
        k: np.full(cells.count, _typical(model, v, profile, within)) for k, v in variables.items() if k not in columns
    }
    decoded = [model.variables[name].decode(column) for name, column in columns.items()]
    return pl.DataFrame(decoded or [pl.Series("\0", [0])])


def datagrid(model: Model | Any, /, **values: Any) -> pl.DataFrame:
    """Rows for `newdata`: all combinations of the values, with other numbers at their means and factors at modes.

    Example:
        >>> model = sw.fit("sex ~ body_mass_g + species", "example:penguins")
        >>> result = sw.predictions(model, newdata=sw.datagrid(model, body_mass_g=[3500, 4000]))
    """
    model = as_model(model)
    if any(_is_grouping(model, name) for name in values):
        model = asked_of(model, {"random": "fitted"})
    table, links = profile_table(model, "mean", values), model.specification.links
    if not (absent := [name for name in links.derived if name not in values]):
        return table
    rows = encode(roles_of(model.variables, links.roots), model.variables, PolarsTable(table))
    with refusing_undefined(rows):
        columns = rows.mapped(functools.partial(links.filled, absent)).block.columns
    return table.with_columns(model.variables[name].decode(np.array(columns[name])) for name in absent)
