"""Which products of the original variables a pipeline's columns are made of."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from slopewise import limits

Monomial = tuple[str, ...]
Column = frozenset[Monomial]

_SCALERS = ("StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler")
_IMPUTERS = ("SimpleImputer", "KNNImputer", "IterativeImputer")


class Inexact(Exception):
    """The estimator is no regression of ours. The argument says why, as a clause."""


@dataclass
class Tracer:
    incomplete: frozenset[str]  # the variables that have missing values
    levels: dict[str, Sequence[Any]] = field(default_factory=dict)  # of the variables that are one-hot encoded
    fills: dict[str, Any] = field(default_factory=dict)  # what an imputer puts in for those missing values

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
        if name in _IMPUTERS:
            return self._imputed(step, columns)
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
        raise Inexact(f"its {name} step cannot be rebuilt")

    def _imputed(self, step: Any, columns: list[Column]) -> list[Column]:
        """An imputer changes nothing in a complete column. A simple one puts one value in the gaps of the others."""
        import pandas as pd

        name = type(step).__name__
        if not pd.isna(step.missing_values):
            raise Inexact(f"its {name} replaces the value {step.missing_values!r}")
        if len(step.get_feature_names_out()) != len(columns) or (step.add_indicator and len(step.indicator_.features_)):
            raise Inexact(f"its {name} adds or drops columns")
        for place, column in enumerate(columns):
            for variable in self.incomplete.intersection(itertools.chain(*column)):
                if name == "SimpleImputer" and column == {(variable,)}:
                    self.fills.setdefault(variable, step.statistics_[place])
                elif variable not in self.fills:
                    raise Inexact(f"what its {name} puts in for {variable} is not one value in that column's units")
        return columns

    def _one_hot(self, step: Any, columns: list[Column]) -> list[Column]:
        for column, categories in zip(columns, step.categories_, strict=True):
            if len(column) != 1 or len(monomial := next(iter(column))) != 1:
                raise Inexact("its OneHotEncoder encodes transformed values")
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
