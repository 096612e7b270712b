"""A scikit-learn estimator or pipeline as a `Model` of the original variables: exactly, or as a black box."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from slopewise.builders.foreign import weight_columns
from slopewise.builders.labelling import labelled
from slopewise.builders.notes import with_notes
from slopewise.builders.recipes import recipe
from slopewise.builders.sklearn.exact import family_of, rebuilt
from slopewise.builders.sklearn.opaque import as_black_box
from slopewise.builders.sklearn.pipeline import Inexact
from slopewise.builders.sklearn.training import Training, first_step, last_step, unwrapped
from slopewise.data.codebook import Labels
from slopewise.errors import SlopewiseError, checks_keywords, unknown
from slopewise.notes import Note, Topic
from slopewise.public.model import Model
from slopewise.sources.native import NativeTable


def _require_fitted(estimator: Any) -> None:
    name = type(last_step(estimator)).__name__
    if isinstance(estimator, type) or not (hasattr(estimator, "predict") or hasattr(estimator, "predict_proba")):
        raise SlopewiseError(
            f"A {name} has no predict or predict_proba. Pass a fitted estimator, or a function to sw.from_function."
        )
    if hasattr(estimator, "get_params") and hasattr(estimator, "fit"):
        from sklearn.base import BaseEstimator
        from sklearn.exceptions import NotFittedError
        from sklearn.utils.validation import check_is_fitted

        final = last_step(estimator)
        try:
            if isinstance(final, BaseEstimator) and type(final).__module__.startswith("sklearn"):
                check_is_fitted(final)
        except NotFittedError:
            raise SlopewiseError(f"The {name} must be fitted. Call .fit(X, y) first.") from None


def _inputs(estimator: Any, table: NativeTable) -> NativeTable:
    """Without the columns of X that the estimator was not fitted to."""
    names = list(getattr(first_step(estimator), "feature_names_in_", ()))
    return table.only(names) if names and set(names) < table.columns.keys() else table


def _with_columns(frame: Any, data: Any) -> Any:
    further = NativeTable.of(data).frame()
    if len(further) != len(frame):
        raise SlopewiseError(f"X has {len(frame):,} rows and data has {len(further):,}. Pass the same rows, in order.")
    return pd.concat([frame, further.drop(columns=frame.columns, errors="ignore")], axis=1)


def _outcomes(y: Any, frame: Any) -> Any:
    """As a column of pandas, with a name."""
    if isinstance(y, str):
        if y not in frame.columns:
            raise unknown("column, for y, named", y, frame.columns)
        return frame[y]
    values, names = np.asarray(y), [getattr(y, "name", None), *getattr(y, "columns", ())]
    if values.ndim not in (1, 2) or len(values) != len(frame):
        raise SlopewiseError(f"X has {len(frame):,} rows and y has {values.size:,}. Pass the X and y that were fitted.")
    if values.size > len(values):
        raise SlopewiseError("y has several columns, but a model must be fitted to a single outcome. Fit one for each.")
    return pd.Series(values.ravel(), name=next((name for name in names if isinstance(name, str) and name), "y"))


@checks_keywords
def from_sklearn(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    data: Any = None,
    freq_weights: Any = None,
    sample_weights: Any = None,
    labels: Labels | None = None,
    linked: bool = True,
) -> Model:
    """A model from any fitted estimator or pipeline, LightGBM's and XGBoost's included, in the original variables.

    Linear and generalised linear models are rebuilt exactly, also after scalers, imputers, one-hot encoders and
    polynomial features. Any other is a black box, as in `from_function`: its slopes are centred changes over half a
    standard deviation, and it has errors only by the bootstrap.

    Args:
        estimator: Anything with `predict` or `predict_proba`. A search stands for its best estimator.
        X: The rows that were fitted, in the type that was fitted.
        y: Their outcomes. With them, an unpenalised fit gets standard errors, and any fit `vcov=sw.Bootstrap()`.
        data: The same rows with further columns, for `by`, `where` and clusters.
        freq_weights: The `sample_weight` that was fitted, if it says how many observations each row stands for.
        sample_weights: The `sample_weight` that was fitted, if it holds survey weights. Implies robust errors.
        labels: Names for variables and levels, as in `fit`.
        linked: Move together the columns that were made from one another, such as `age` and `age_squared`, or the
            dummies of one factor. A note states each link that is found.

    Example:
        >>> import pandas as pd
        >>> from sklearn.ensemble import RandomForestClassifier
        >>> X, y = pd.DataFrame({"x": [1, 2, 3, 4, 5, 6]}), [0, 1, 0, 0, 1, 1]
        >>> model = sw.from_sklearn(RandomForestClassifier(10, random_state=0).fit(X, y), X, y)
        >>> result = sw.avg_predictions(model, at={"x": [2, 5]})
    """
    best = unwrapped(estimator)
    _require_fitted(best)
    table = NativeTable.of(X)
    frame = table.frame() if data is None else _with_columns(table.frame(), data)
    weights = weight_columns(frame, freq_weights, sample_weights)
    training = Training(best, _inputs(best, table), frame, None if y is None else _outcomes(y, frame), weights)
    training.coded()  # refuses a y that is not the estimator's
    notes = []
    if best is not estimator:
        text = "The search stands for its best estimator, whose settings any errors take as given."
        notes.append(Note(Topic.FIT, text))
    try:
        model = as_black_box(training, linked) if family_of(training) is None else rebuilt(training, linked)
    except Inexact as reason:
        model = as_black_box(training, linked)
        notes.append(Note(Topic.FIT, f"It is taken as a black box, because {reason}."))
    arguments = ["estimator", "X"] if y is None else ["estimator", "X", "y"]
    code = recipe(
        from_sklearn, *arguments, data=data, freq_weights=freq_weights, sample_weights=sample_weights, linked=linked
    )
    return labelled(with_notes(dataclasses.replace(model, recipe=code), *notes), labels)
