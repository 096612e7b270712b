"""Which products of the original variables a pipeline's columns are made of."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from slopewise import limits
from slopewise.errors import SlopewiseError, listing

Monomial = tuple[str, ...]
Column = frozenset[Monomial]

_SCALERS = ("StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler")
_SUPPORTED = (*_SCALERS, "OneHotEncoder", "PolynomialFeatures", "ColumnTransformer", "Pipeline")


@dataclass
class Tracer:
    levels: dict[str, Sequence[Any]] = field(default_factory=dict)  # of the variables that are one-hot encoded

    def through(self, step: Any, columns: list[Column]) -> list[Column]:
        name = type(step).__name__
        if step is None or step == "passthrough" or (name == "FunctionTransformer" and step.func is None):
            return columns
        if name == "Pipeline":
            return functools.reduce(lambda done, named: self.through(named[1], done), step.steps, columns)
        if name in _SCALERS and not getattr(step, "clip", False):
            return [
                column | {()} if shifted else column for column, shifted in zip(columns, _shifts(step), strict=True)
            ]
        if name == "OneHotEncoder":
            return self._one_hot(step, columns)
        if name == "PolynomialFeatures":
            factors = (
                [columns[index] for index in np.repeat(np.arange(len(columns)), powers)] for powers in step.powers_
            )
            return [functools.reduce(_times, each, frozenset({()})) for each in factors]
        if name == "ColumnTransformer":
            chosen = [(part, step._transformer_to_input_indices[label]) for label, part, _ in step.transformers_]
            return [
                new
                for part, own in chosen
                if len(own) and part != "drop"
                for new in self.through(part, [columns[i] for i in own])
            ]
        raise SlopewiseError(
            f"The pipeline step {step!r} is not supported. Use {listing(_SUPPORTED)}, or pass transformed data."
        )

    def _one_hot(self, step: Any, columns: list[Column]) -> list[Column]:
        for column, categories in zip(columns, step.categories_, strict=True):
            if len(column) != 1 or len(monomial := next(iter(column))) != 1:
                raise SlopewiseError(
                    "A OneHotEncoder here encodes transformed values. Apply it to the original columns."
                )
            self.levels[monomial[0]] = categories.tolist()
        return [column for column, count in zip(columns, step._n_features_outs, strict=True) for _ in range(count)]


def _shifts(scaler: Any) -> Any:
    import pandas as pd

    zeros = np.zeros((1, scaler.n_features_in_))
    named = pd.DataFrame(zeros, columns=scaler.feature_names_in_) if hasattr(scaler, "feature_names_in_") else zeros
    return np.asarray(scaler.transform(named))[0] != 0


def _times(first: Column, second: Column) -> Column:
    limits.TERMS.check(len(first) * len(second), "The pipeline", "Lower the degree of its polynomial.")
    return frozenset(tuple(sorted(one + other)) for one in first for other in second)
