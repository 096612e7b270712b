"""What all adapters share: another library's coefficients in our columns, and the proof that they agree."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from slopewise.arrays import Array
from slopewise.builders.notes import fit_notes, with_notes
from slopewise.builders.outcomes import OutcomeColumn
from slopewise.builders.reading import roles_for
from slopewise.data.block import COUNT, WEIGHT, Block
from slopewise.data.rows import MemoryRows
from slopewise.data.sample import Sample, read_sample, reordered
from slopewise.data.variables import Variable
from slopewise.design.design import Design
from slopewise.design.expressions import Column
from slopewise.design.matrix import Matrix, block_rows
from slopewise.design.terms import Numeric, refusing_undefined
from slopewise.errors import SlopewiseError
from slopewise.fitting.maximum_likelihood import MaximumLikelihood
from slopewise.fitting.problem import collinearity
from slopewise.fitting.rank import ColumnSpace, find_column_space
from slopewise.predictors.base import LINK, RESPONSE
from slopewise.predictors.estimability import Estimability
from slopewise.predictors.regression import Regression
from slopewise.predictors.specification import Specification
from slopewise.public.model import Model
from slopewise.runtime.parallel import numerics
from slopewise.sources.frames import PandasTable
from slopewise.sources.table import Level

_THEIRS = "\0theirs"
AT_MAXIMUM = 0.5  # the `distance` beyond which a fit is not the maximum; solvers' defaults leave up to about that much


def as_pandas(table: Any) -> Any:
    """Columns with no names become x0, x1, ..., as in scikit-learn."""
    import pandas as pd

    if isinstance(table, pl.DataFrame):
        table = {column.name: column.to_numpy() for column in table}
    elif hasattr(table, "toarray") or hasattr(table, "to_pandas"):
        table = table.toarray() if hasattr(table, "toarray") else table.to_pandas()
    try:
        frame = pd.DataFrame(table).infer_objects()
    except (TypeError, ValueError) as error:
        raise SlopewiseError(f"A {type(table).__name__} is not a table. Pass the table that was fitted.") from error
    return frame.rename(columns=lambda name: name if isinstance(name, str) else f"x{name}")


def add_column(frame: Any, name: str, values: Any) -> str:
    """Puts the values in our copy of the user's table, under a name that is free or already holds them."""
    while name in frame.columns:
        if frame[name].dtype.kind in "iuf" and np.array_equal(frame[name], values):
            return name
        name += "_"
    frame[name] = np.array(values)
    return name


def foreign_sample(
    frame: Any,
    names: Sequence[str],
    levels: Mapping[str, Sequence[Level]],
    outcome: str | None,
    weights: Mapping[str, str],
) -> Sample:
    """`levels` gives the factors, each in the other library's order. `outcome` is a column that is already coded."""

    def arrange(variable: Variable) -> Variable:
        known = [level for level in levels.get(variable.name, ()) if variable.has(level)]
        return reordered(variable, known) if known else variable

    table = PandasTable(frame)
    roles = roles_for(table, [*names, *([outcome] if outcome else [])], list(levels), weights=weights)
    sample = read_sample(table, roles, names, arrange)
    if sample.incomplete:
        raise SlopewiseError(
            f"The table has missing values in rows that the fit used. {sample.notes[0]} Pass the table that was fitted."
        )
    return sample.with_outcome(OutcomeColumn(Numeric(outcome, Column(outcome)))) if outcome else sample


def memory_rows(sample: Sample) -> MemoryRows:
    assert isinstance(sample.rows, MemoryRows)
    return sample.rows


def mismatch(library: str, what: str) -> SlopewiseError:
    return SlopewiseError(
        f"slopewise cannot reproduce the {what} of this {library} fit, so it will not answer for it. "
        "If the table was edited after the fit, pass it as it was; otherwise fit the model with sw.fit."
    )


def _cross(space: ColumnSpace, block: Block) -> Array:
    return Matrix.of(space.design, block, space.conditioner).sums(block.columns[_THEIRS]).T


def _misfit(design: Design, mapped: Array, mix: Array, block: Block) -> Array:
    ours = Matrix.of(design, block).times(np.pad(mapped @ mix, (0, 2)))[0]
    return np.sum((ours - mix @ block.columns[_THEIRS]) ** 2)


def column_maps(
    specification: Specification, sample: Sample, matrices: Mapping[int, Array], library: str
) -> tuple[dict[int, Array], Estimability | None]:
    """For each equation, M such that our columns times M are theirs, which are (rows, their columns)."""
    rows = memory_rows(sample)
    with refusing_undefined(rows), numerics():
        spaces = [find_column_space(each, rows, lambda block: None) for each in specification.designs]
    maps = {place: _column_map(spaces[place], rows, own, library) for place, own in matrices.items()}
    return maps, collinearity(specification, spaces) if any(space.null_space.size for space in spaces) else None


def _column_map(space: ColumnSpace, rows: MemoryRows, columns: Array, library: str) -> Array:
    rows, design = rows.with_values(_THEIRS, rows.aligned(columns).T), space.design
    with numerics():
        cross = rows.reduce(functools.partial(_cross, space), block_rows=block_rows([design]))
        mapped = space.to_original(space.least_squares(cross / rows.size))
        lengths = np.sqrt(np.einsum("nj,nj->j", columns, columns) / len(columns))
        mix = np.random.default_rng(0).uniform(1, 2, len(lengths)) / np.where(lengths > 0, lengths, 1)
        if not rows.reduce(functools.partial(_misfit, design, mapped, mix)) < 1e-12 * rows.size:
            raise mismatch(library, "design matrix")
    return mapped


def reproduces(model: Model, theirs: Array, tolerance: float) -> bool:
    """Whether our predictions are theirs, on all rows and on some rows alone. `theirs` is (rows, outcomes)."""
    assert model.sample is not None
    rows, target = memory_rows(model.sample), LINK if model.family.is_least_squares else RESPONSE
    predictor = Regression(model.specification, model.predictor.parameters)
    rows = rows.with_values(_THEIRS, rows.aligned(np.asarray(theirs, dtype=float).reshape(rows.source.height, -1)).T)
    slack = tolerance * np.abs(theirs).mean()

    def misses(block: Block) -> int:
        ours = predictor.values(block, target)
        return int((~np.isclose(ours, block.columns[_THEIRS][-len(ours) :], tolerance, slack)).sum())

    with numerics():
        return not (rows.reduce(misses) or misses(rows.block.take(slice(1, 300, 3))))


def prove(model: Model, theirs: Array, library: str, tolerance: float = 1e-6) -> None:
    if not reproduces(model, theirs, tolerance):
        raise mismatch(library, "predictions")


def distance(model: Model, fit: MaximumLikelihood) -> float:
    """Roughly how many standard errors the model's parameters lie from the maximum of the likelihood."""
    assert model.sample is not None
    likelihood = dataclasses.replace(fit.likelihood, conditioners=(None,) * len(model.specification.designs))
    with numerics():
        shortfall = fit.at.objective - likelihood.evaluate(model.sample.compact, model.predictor.parameters).objective
    if model.family.is_least_squares:
        if fit.residual_dof(model.sample.nobs) <= 0:  # with no residuals, the likelihood has no maximum
            return np.inf
        dispersion = -2 * fit.at.objective / model.sample.nobs
    elif model.family.has_dispersion:
        with numerics():
            dispersion = fit.dispersion(model.sample)
    else:  # the scale of sampling weights is arbitrary
        dispersion = fit.at.weight / model.sample.nobs if model.sample.has_sampling_weights else 1
    return float(np.sqrt(2 * abs(shortfall) / (dispersion + 1e-300))) if np.isfinite(shortfall) else np.inf


def with_fit(model: Model, fit: MaximumLikelihood) -> Model:
    """The model with our own fit behind it, which sandwiches and the bootstrap need, and which knows of separation."""
    assert model.sample is not None
    predictor = fit.predictor
    if predictor.is_estimable:  # otherwise their values are arbitrary, or large numbers that stand for infinity
        parameters = model.predictor.parameters.copy()
        if not model.specification.is_likelihood:  # the smearing factor is ours alone
            parameters[-1] = predictor.parameters[-1]
        predictor = dataclasses.replace(predictor, parameters=parameters)
    notes = fit_notes(fit, model.outcome, model.sample)
    return with_notes(dataclasses.replace(model, predictor=predictor, fit=fit), *notes)


def weight_columns(frame: Any, freq_weights: Any, sample_weights: Any) -> dict[str, str]:
    """Each is the name of a column, or numbers, which are added to our copy of the table."""
    found = {}
    for role, name, given in ((COUNT, "freq_weights", freq_weights), (WEIGHT, "sample_weights", sample_weights)):
        if given is None:
            continue
        try:
            values = np.asarray(frame[given] if isinstance(given, str) else given, dtype=float)
        except (KeyError, TypeError, ValueError):
            values = np.empty(0)
        if values.shape != (len(frame),) or not np.isfinite(values).all():
            raise SlopewiseError(
                f"{name} must be a number for each of the {len(frame):,} rows, or the name of such a column. "
                "Pass the weights that were fitted."
            )
        if not isinstance(given, str) or (values < 0).any():
            given = add_column(frame, name, values)
        found[role] = given
    return found
