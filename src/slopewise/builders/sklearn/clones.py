"""Refits of an estimator for the bootstrap: clones, each with its own seed."""

import pickle
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from slopewise.arrays import Array
from slopewise.builders.foreign import memory_rows
from slopewise.builders.sklearn.training import Training, is_pipeline
from slopewise.data.block import COUNT, WEIGHT
from slopewise.errors import SlopewiseError
from slopewise.fitting.learner import Learner
from slopewise.model import FittedModel
from slopewise.predictors.function import FailedRefit, are_alike, cause
from slopewise.predictors.regression import Regression
from slopewise.sources.native import NativeTable

_MOST_KEPT_BYTES = 1 << 28
_COMPARED_ROWS = 2_000
_BY_HAND = "Use sw.from_function, whose refit= says how to fit it again"


def _weight_argument(estimator: Any) -> str:
    if is_pipeline(estimator):
        return f"{estimator.steps[-1][0]}__{_weight_argument(estimator[-1])}"
    return "sample_weight"


@dataclass(eq=False)
class Clones(Learner):
    estimator: Any
    table: NativeTable
    y: Array  # (table's rows,), as these weights are
    counts: Array | None
    weights: Array | None
    positions: Array  # (rows,): of the estimation rows in the table
    predict: Callable[[Any, Any], Array]  # of an estimator and a table
    as_predictor: Callable[[Any], Regression]
    is_proved: bool = False
    kept: dict[object, list[Regression | FailedRefit]] = field(default_factory=dict)  # the last seeded run's

    @classmethod
    def of(
        cls,
        training: Training,
        estimator: Any,
        model: FittedModel,
        predict: Callable[[Any, Any], Array],
        as_predictor: Callable[[Any], Regression],
    ) -> "Clones":
        """`estimator` is our own copy of the one that was trained."""
        assert model.sample is not None
        counts, weights, y = training.weights_of(COUNT), training.weights_of(WEIGHT), training.y.to_numpy()
        return cls(
            estimator, training.table, y, counts, weights, memory_rows(model.sample).positions, predict, as_predictor
        )

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "kept": {}}

    def _fitted(self, positions: Array, counts: Array | None, seed: int | None) -> Any:
        """A clone, fitted to the rows at (drawn,) `positions`, which have those `counts` as frequency weights."""
        from sklearn.base import clone

        weights = counts if self.weights is None else self.weights[positions] * (1 if counts is None else counts)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                copy = clone(self.estimator)
                if seed is not None:
                    copy.set_params(**{key: seed for key in copy.get_params() if key.endswith("random_state")})
                extra = {} if weights is None else {_weight_argument(copy): weights}
                return copy.fit(self.table.rows(positions), self.y[positions], **extra)
        except Exception as error:
            raise FailedRefit(f"A clone of the estimator could not be fitted ({cause(error)}).") from error

    def refit(self, counts: Array, seed: int) -> Regression:
        if self.counts is None:  # repeated, since not all that an estimator counts is weighted
            return self.as_predictor(self._fitted(self.positions.repeat(counts.astype(np.intp)), None, seed))
        drawn = np.flatnonzero(counts)
        return self.as_predictor(self._fitted(self.positions[drawn], counts[drawn], seed))

    def _prove(self) -> None:
        """An estimator keeps no record of its rows or its arguments to fit, so a clone must be seen to repeat it."""
        parts = [self.estimator, *self.estimator.get_params().values()]
        if any(type(part).__name__ == "FrozenEstimator" or (type(part) is str and part == "prefit") for part in parts):
            raise SlopewiseError(f"Part of the estimator is frozen, so a clone would not refit it. {_BY_HAND}.")
        everyone = np.arange(self.table.height)
        some = everyone[:: 1 + len(everyone) // _COMPARED_ROWS]

        def predicted(estimator: Any) -> Array:
            return self.predict(estimator, self.table.rows(some))

        try:
            own, again = predicted(self.estimator), predicted(self._fitted(everyone, self.counts, None))
            if are_alike(own, again):
                return
            other = predicted(self._fitted(everyone, self.counts, 1))
            third = predicted(self._fitted(everyone, self.counts, 2))
        except FailedRefit as error:
            raise SlopewiseError(f"{error} {_BY_HAND}.") from error
        by_chance = max(np.linalg.norm(again - other), np.linalg.norm(other - third), np.linalg.norm(again - third))
        if np.linalg.norm(own - again) > 2 * by_chance + 0.01 * np.linalg.norm(own - own.mean(axis=0)):
            raise SlopewiseError(
                "A clone fitted to X and y does not predict as the estimator does, so its bootstrap would be of "
                "another model. Pass the rows that were fitted, in their order, with their freq_weights= or "
                "sample_weights=; or, if fit took other arguments, use sw.from_function with refit=."
            )

    def refits(self, draws: Iterable[tuple[Array, int]], key: object) -> Iterator[Regression | FailedRefit]:
        """A report or a search asks many questions of one bootstrap, so its refits are kept if they are small."""
        if not self.is_proved:
            self._prove()
            self.is_proved = True
        if key in self.kept:
            yield from self.kept[key]
            return
        found: list[Regression | FailedRefit] = []
        self.kept, most = {}, 0 if key is None else _MOST_KEPT_BYTES // _size(self.estimator)
        for count, refit in enumerate(super().refits(draws, key), 1):
            found = [*found, refit] if count <= most else []
            yield refit
        self.kept = {key: found} if found else {}


def _size(estimator: Any) -> int:
    try:
        return len(pickle.dumps(estimator))
    except (pickle.PicklingError, AttributeError, TypeError):  # as with a lambda among its steps
        return _MOST_KEPT_BYTES + 1
