"""The table of a mixed model's group effects: their conditional modes."""

import dataclasses
from typing import Any

import numpy as np
import polars as pl

from slopewise.arrays import Array
from slopewise.errors import require_choice
from slopewise.estimates.gradients import Gradients
from slopewise.estimates.numbers import Numbers, check_conf_level
from slopewise.estimates.result import Result
from slopewise.estimates.rubin import Matching, pool
from slopewise.estimates.spread import DeltaMethod, Separate, Spread
from slopewise.inference import mixed
from slopewise.inference.pooling import own_label
from slopewise.mixed.predictor import MixedRegression
from slopewise.mixed.variance import WithEffects
from slopewise.model import FittedModel
from slopewise.notes import Note, Topic
from slopewise.predictors.base import LINK
from slopewise.runtime.parallel import numerics

_MOST_JOINT = 4_000_000  # numbers, up to which the effects keep their joint uncertainty
_KEYS = ("group", "level", "term")
_SHRUNK = "Each effect is shrunk towards 0, the more so in a small group. Its error counts that of the parameters too."


def _keys(predictor: MixedRegression) -> pl.DataFrame:
    """Of every effect, in the order of the parameters."""
    parts = []
    for term in predictor.terms:
        levels = term.groups.labels()
        parts += [pl.DataFrame({"group": term.groups.name, "level": levels, "term": own}) for own in term.design.names]
    return pl.concat(parts)


def _spread(model: FittedModel, first: int, places: Array) -> Spread | None:
    """Of the effects at (estimates,) `places`. They follow the `first` parameters."""
    if model.covariance is None:
        return None
    root: Any = model.covariance.root[first + places]
    variance = model.covariance.variance
    assert isinstance(variance, WithEffects)
    of_parameters, own = root[:, : variance.width].toarray(), np.maximum(variance.covariances(places, places), 0)
    errors = np.sqrt(variance.of_parameters.of(of_parameters) + own)
    dof = variance.dof_beside(of_parameters, own) if variance.uses_t else None
    if root.shape[0] * root.shape[1] * len(model.fits) > _MOST_JOINT:
        return Separate(errors, dof)
    return DeltaMethod(Gradients(root.toarray()), variance).knowing(errors, dof)


def _of_one_fit(model: FittedModel, group: str | None, conf_level: float) -> tuple[pl.DataFrame, Numbers]:
    predictor = model.predictor
    assert isinstance(predictor, MixedRegression)
    keys = _keys(predictor)
    places = np.arange(len(keys)) if group is None else np.flatnonzero(keys["group"] == group)
    with numerics():
        spread = _spread(model, predictor.size, places)
    return keys[places], Numbers(predictor.parameters[predictor.size + places], spread, conf_level)


def group_table(model: FittedModel, group: str | None, conf_level: float) -> Result:
    if group is not None:
        require_choice("grouping", group, model.predictor.groupings)
    conf_level, fits = check_conf_level(conf_level), mixed.given(model, "fitted").fits
    each, parts = zip(*(_of_one_fit(own, group, conf_level) for own in fits), strict=True)
    keys, numbers = each[0], parts[0]
    if model.imputations:
        keys = pl.concat(each).unique(maintain_order=True)
        places = {key: place for place, key in enumerate(keys.iter_rows())}
        numbers = pool(parts, Matching([np.array([places[key] for key in own.iter_rows()]) for own in each], len(keys)))
    meaning, codebook = model.meaning("group_effects", LINK), model.codebook
    names = [group] if group else list(model.predictor.groupings)
    labels = {
        "group": {name: ":".join(map(codebook.title, name.split(":"))) for name in names},
        "level": codebook.levels.get(names[0], {}) if len(names) == 1 else {},
    }
    meaning = dataclasses.replace(
        meaning,
        random="",
        errors=own_label(model),
        titles={**meaning.titles, "group": "Group", "level": "Level"},
        levels=labels,
    )
    return Result.of([keys[name] for name in _KEYS], numbers, meaning, [*model.notes, Note(Topic.QUESTION, _SHRUNK)])
