"""An estimator that cannot be rebuilt, as a black box."""

import copy
import dataclasses
import functools
import warnings
from typing import Any

import numpy as np

from slopewise.arrays import Array
from slopewise.builders.black_box import Classes, Parts, black_box, refitted
from slopewise.builders.notes import with_notes
from slopewise.builders.sklearn.clones import Clones
from slopewise.builders.sklearn.training import REMEDY, Training, classes_of, first_step
from slopewise.errors import SlopewiseError
from slopewise.notes import Note, Topic
from slopewise.predictors.black_box import BlackBox
from slopewise.predictors.function import Function
from slopewise.public.model import Model
from slopewise.sources.table import plain


def predictions(classes: Classes, estimator: Any, table: Any) -> Array:
    """(rows,), or (rows, classes) with 0 for any class that a resample lacked."""
    with warnings.catch_warnings():
        # LightGBM names the columns of an array as it fits, and then warns that they have no names.
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        if not hasattr(estimator, "predict_proba"):
            found = estimator.predict(table)
            if classes is None:
                return found
            labels, codes = np.unique(found, return_inverse=True)
            return np.eye(len(classes))[[classes.index(plain(label)) for label in labels]][codes]
        found = estimator.predict_proba(table)
    if classes is None or (own := classes_of(estimator)) is None or own == classes:
        return found
    return found @ np.eye(len(classes))[[classes.index(label) for label in own]]


def _as_predictor(box: BlackBox, classes: Classes, estimator: Any) -> BlackBox:
    return refitted(box, functools.partial(predictions, classes, estimator))


def _columns_read(training: Training) -> list[str]:
    """All but those that a ColumnTransformer drops."""
    estimator, inputs = first_step(training.estimator), training.inputs
    if type(estimator).__name__ != "ColumnTransformer":
        return list(training.table.columns)
    used = (label for label, part, _ in estimator.transformers_ if not (isinstance(part, str) and part == "drop"))
    places = {place for label in used for place in estimator._transformer_to_input_indices[label]}
    return [inputs[place] for place in sorted(places)]


def as_black_box(training: Training, linked: bool) -> Model:
    estimator, classes, name = copy.deepcopy(training.estimator), training.classes, type(training.final).__name__
    is_estimator, is_vote = hasattr(estimator, "get_params"), bool(classes) and not hasattr(estimator, "predict_proba")
    predict = functools.partial(predictions, classes)
    function = Function(functools.partial(predict, estimator), f"The {name}", remedy=REMEDY)
    if not hasattr(estimator, "predict_proba") and classes is None and is_estimator:
        one = function.raw(training.table.rows(np.zeros(1, dtype=int)))
        if np.size(one) > 1:
            raise SlopewiseError(f"The {name} must be fitted to a single outcome. Fit one for each.")
    parts = Parts(
        function,
        training.table,
        training.frame,
        symbol=name,
        reads=_columns_read(training),
        is_sure_of_reads=True,
        outcome=training.outcome,
        observed=training.y,
        classes=classes,
        is_probability=False if is_estimator and classes is None else None,
        is_vote=is_vote,
        weights=training.weights,
    )
    lacking = "Pass y" if is_estimator else "Use sw.from_function with refit="
    can_refit = is_estimator and training.y is not None
    model = black_box(parts, linked, None if can_refit else f"{lacking}, and then vcov=sw.Bootstrap()")
    if is_vote:
        text = f"The {name} gives no probabilities, so a row's prediction is 1 for the class that it is put in."
        model = with_notes(model, Note(Topic.FIT, text))
    if not can_refit:
        return model
    assert isinstance(model.predictor, BlackBox)
    as_predictor = functools.partial(_as_predictor, model.predictor, classes)
    return dataclasses.replace(model, learner=Clones.of(training, estimator, model, predict, as_predictor))
