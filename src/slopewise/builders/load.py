"""A model from the file that `Model.save` wrote."""

import dataclasses
import math
import os
from typing import Any

import msgspec

from slopewise.builders.imputations import pooled_model
from slopewise.builders.own_data import with_data
from slopewise.errors import SlopewiseError, checks_keywords
from slopewise.model import Saved
from slopewise.public.model import Model
from slopewise.runtime.parallel import numerics
from slopewise.saved import files, schema
from slopewise.saved.components import read_expression
from slopewise.saved.consistency import require
from slopewise.saved.reading import Contents, cautions
from slopewise.saved.variables import read_notes
from slopewise.sources.output import PathLike


def _saved(record: schema.Model) -> Saved:
    sample, quantiles = record.sample, {own.name: dict(own.quantiles) for own in record.variables}
    nobs, where = (sample.observations, sample.where or "") if sample else (None, "")
    return Saved(record, nobs, where, quantiles, cautions(record))


def _of_fit(contents: Contents, fit: schema.Fit) -> Model:
    """The model that this fit would have been saved as, alone."""
    record, (predictor, own, estimator) = contents.record, contents.parts(fit)
    if len(record.fits) > 1:
        require(record.sample is not None and fit.observations is not None, "the size of an imputation")
        assert record.sample is not None
        sample = msgspec.structs.replace(record.sample, observations=fit.observations, imputation=None)
        record = msgspec.structs.replace(record, fits=[fit], sample=sample, notes=fit.notes)
    require(all(own.value < math.inf for own in predictor.components if own.kind == "sd"), "the variances")
    require(record.method is None or None not in (fit.statistics, record.outcome.coding), "the method")
    why, remedy = record.why_no_method or (Model.why_no_fit, Model.remedy_for_no_fit)
    return Model(
        record.formula,
        predictor,
        contents.outcome,
        fit=estimator,
        covariance=own,
        notes=read_notes(record.notes),
        why_no_fit=why,
        remedy_for_no_fit=remedy,
        foreign=contents.foreign(predictor.specification),
        labels=contents.labels,
        saved=_saved(record),
    )


def _without_rows(contents: Contents) -> Model:
    record = contents.record
    models = [_of_fit(contents, fit) for fit in record.fits]
    if len(models) == 1:
        return models[0]
    kinds = {own and (own.model_based, own.by_default) for own in (fit.covariance for fit in record.fits)}
    require(record.method is not None and len(kinds) == 1, "the imputations")
    pooled = pooled_model(models, None)
    return dataclasses.replace(pooled, notes=read_notes(record.notes), saved=_saved(record))


@checks_keywords
def load(path: PathLike, data: Any = None) -> Model:
    """Open a model that `model.save` wrote. The file holds no code, and nothing in it is run.

    Args:
        path: The JSON file.
        data: The table that it was fitted to, in any format, with which it answers every question. Without it, the
            model answers for `newdata`: new rows, grids and `"mean"`. Any other table is taken as new rows.

    Example:
        >>> sw.fit("sex ~ body_mass_g + species", "example:penguins").save("model.json")
        >>> model = sw.load("model.json")
        >>> result = sw.predictions(model, newdata={"body_mass_g": [3500], "species": ["Adelie"]})
        >>> effects = sw.avg_slopes(sw.load("model.json", "example:penguins"))
    """
    if not isinstance(path, str | os.PathLike):
        raise SlopewiseError(f"load takes the name of a file, not a {type(path).__name__}. Give what model.save wrote.")
    record = files.read(path)
    try:
        with numerics():
            contents = Contents.of(record)
            model = _without_rows(contents)
        if record.outcome.coding is not None:
            read_expression(record.outcome.coding, contents.variables)
    except SlopewiseError as error:
        raise files.damaged(path, error) from None
    if data is not None:
        model = with_data(contents, model, data)
    table = "" if data is None else f", {(model.sample and model.sample.rows.source.recipe) or 'data'}"
    return dataclasses.replace(model, recipe=f"sw.load({os.fspath(path)!r}{table})")
