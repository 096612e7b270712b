"""Any function from a table to predictions, as a `Model`."""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise import limits
from slopewise.arrays import Array
from slopewise.builders.black_box import Classes, Parts, black_box, refitted
from slopewise.builders.foreign import memory_rows, weight_columns
from slopewise.builders.labelling import labelled
from slopewise.builders.recipes import recipe
from slopewise.data.block import COUNT
from slopewise.data.codebook import Labels
from slopewise.errors import SlopewiseError, checks_keywords, listing, unknown
from slopewise.fitting.learner import Learner
from slopewise.predictors.black_box import BlackBox
from slopewise.predictors.function import FailedRefit, Function, cause
from slopewise.public.model import Model
from slopewise.sources.native import NativeTable
from slopewise.sources.table import plain


@dataclass(frozen=True, eq=False)
class _Refit(Learner):
    function: Callable[[Any], Any]
    box: BlackBox
    table: NativeTable
    positions: Array  # (rows,): of the estimation rows in the table

    def refit(self, counts: Array, seed: int) -> BlackBox:
        limits.RESULT_ROWS.check(round(counts.sum()), "A resample, with a row for each observation,", "Fit to fewer.")
        resample = self.table.rows(self.positions.repeat(counts.astype(np.intp)))
        try:
            predict = self.function(resample)
        except Exception as error:
            raise FailedRefit(f"refit failed ({cause(error)}).") from error
        if not callable(predict):
            raise SlopewiseError(
                f"refit returned a {type(predict).__name__}. It must return a function like predict, such as the "
                "predict method of the model that it has fitted."
            )
        if not self.box.is_unchanged():
            raise SlopewiseError(
                "refit has changed what predict gives, so both use one estimator. Fit that to the data again, and "
                "have refit fit a new one, as sklearn.base.clone makes."
            )
        return refitted(self.box, predict)


def _unit_counts(table: NativeTable, name: str) -> NativeTable:
    """A resample has a row for each observation."""
    column = table.type.of_numbers(table.columns[name], np.ones(table.height))
    return dataclasses.replace(table, columns={**table.columns, name: column})


def _classes(function: Function, table: NativeTable, given: Any, observed: Any) -> Classes:
    """The names of the columns that the function returns, where anything tells them."""
    if given is not None:
        if isinstance(given, str) or not isinstance(given, Collection) or len(set(given)) != len(given):
            raise SlopewiseError(f"classes is {given!r}. Give a list of different names, such as ['no', 'yes'].")
        return tuple(map(plain, given))
    returned = function.raw(table.rows(np.arange(min(table.height, 10))))
    labels = getattr(returned, "column_names", getattr(returned, "columns", ()))
    levels = () if observed is None else tuple(map(plain, observed.dropna().unique()))
    if len(labels) > 1 and set(levels) <= set(labels):
        return tuple(map(plain, labels))
    if any(isinstance(level, str) for level in levels):  # libraries put them in different orders
        raise SlopewiseError(
            f"{observed.name} holds words ({listing(levels)}), and nothing tells which of them predict means. "
            "List them in classes=, in the order of its columns; for a single probability, the event goes last."
        )
    width = np.shape(returned)[1] if np.ndim(returned) == 2 else 1
    return tuple(sorted(levels)) if width > 1 and levels else None


def _names(what: str, given: Any, table: NativeTable) -> list[str]:
    names = [given] if isinstance(given, str) or not isinstance(given, Collection) else list(given)
    for name in names:
        if not isinstance(name, str) or name not in table.columns:
            raise unknown(f"column, for {what}=, named", name, table.columns)
    return names


@checks_keywords
def from_function(
    predict: Callable[[Any], Any],
    data: Any,
    *,
    refit: Callable[[Any], Callable[[Any], Any]] | None = None,
    variables: Sequence[str] | None = None,
    outcome: str | None = None,
    classes: Sequence[Any] | None = None,
    probability: bool | None = None,
    freq_weights: Any = None,
    sample_weights: Any = None,
    labels: Labels | None = None,
    linked: bool = True,
) -> Model:
    """A model from any function that predicts: a black box.

    Its slopes are centred changes over half a standard deviation, and it has errors only by the bootstrap.

    Args:
        predict: Takes a table with the type, columns and dtypes of `data`, and returns one number, or a probability
            for each class, per row. A row's prediction must depend on that row alone.
        data: The rows to average over: a pandas, polars or Arrow table, an array or a dict. A file is handed on as a
            polars table.
        refit: Takes a resample of `data`, fits a new model, and returns its `predict`. With it, `vcov=sw.Bootstrap()`
            works.
        variables: The columns that `predict` reads. By default, those that are seen to change a prediction.
        outcome: The column of observed outcomes, which names the results and gives the plots their points.
        classes: The names of the columns that `predict` returns. Of two, the second is the event.
        probability: Whether a single number is a probability. By default it is if all lie between 0 and 1.
        freq_weights: A column or an array: how many observations each row stands for.
        sample_weights: A column or an array: survey weights, for the averages.
        labels: Names for variables and levels, as in `fit`.
        linked: Move together the columns that were made from one another, as in `fit`.

    Example:
        >>> import pandas as pd
        >>> data = pd.DataFrame({"age": [23, 35, 47, 59, 71], "smokes": [True, False, True, False, True]})
        >>> model = sw.from_function(lambda rows: 0.1 + 0.2 * (rows.age > 50) + 0.1 * rows.smokes, data)
        >>> result = sw.avg_slopes(model)
    """
    for name, given in (("predict", predict), ("refit", refit)):
        if not callable(given) and (given is not None or name == "predict"):
            remedy = "For an estimator, use sw.from_sklearn" if hasattr(given, "predict") else "Pass a function"
            raise SlopewiseError(f"{name} is a {type(given).__name__}, not a function of a table. {remedy}.")
    if probability is not None and not isinstance(probability, bool):
        raise SlopewiseError(f"probability is {probability!r}. Give True or False, or leave it out.")
    table, function = NativeTable.of(data), Function(predict)
    frame = table.frame()
    observed = None if outcome is None else frame[_names("outcome", outcome, table)[0]]
    parts = Parts(
        function,
        table,
        frame,
        reads=None if variables is None else _names("variables", variables, table),
        outcome=outcome,
        observed=observed,
        classes=_classes(function, table, classes, observed),
        is_probability=probability,
        weights=weight_columns(frame, freq_weights, sample_weights),
    )
    model = black_box(parts, linked, "Give refit=, and use vcov=sw.Bootstrap()" if refit is None else None)
    if refit is not None:
        counted = parts.weights.get(COUNT, "")
        resampled = _unit_counts(table, counted) if counted in table.columns else table
        assert isinstance(model.predictor, BlackBox) and model.sample is not None
        positions = memory_rows(model.sample).positions
        model = dataclasses.replace(model, learner=_Refit(refit, model.predictor, resampled, positions))
    code = recipe(
        from_function, "predict", "data", refit=refit, variables=variables, outcome=outcome, classes=parts.classes,
        probability=probability, freq_weights=freq_weights, sample_weights=sample_weights, linked=linked,
    )  # fmt: skip
    return labelled(dataclasses.replace(model, recipe=code), labels)
