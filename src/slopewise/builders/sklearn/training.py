"""An estimator with what it was fitted to, as the user gave them."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from slopewise.arrays import Array
from slopewise.errors import SlopewiseError, listing
from slopewise.sources.native import NativeTable
from slopewise.sources.table import Level, plain

REMEDY = "Fit it first, and pass the X that was fitted; or wrap its call in sw.from_function"


def is_pipeline(estimator: Any) -> bool:
    return hasattr(estimator, "steps") and hasattr(estimator, "named_steps")


def unwrapped(estimator: Any) -> Any:
    """With the best estimator in place of a search, even of one that ends a pipeline."""
    if hasattr(estimator, "best_estimator_"):
        return unwrapped(estimator.best_estimator_)
    if is_pipeline(estimator) and (last := unwrapped(estimator[-1])) is not estimator[-1]:
        return type(estimator)([*estimator.steps[:-1], (estimator.steps[-1][0], last)])
    return estimator


def first_step(estimator: Any) -> Any:
    return first_step(estimator[0]) if is_pipeline(estimator) else estimator


def last_step(estimator: Any) -> Any:
    return last_step(estimator[-1]) if is_pipeline(estimator) else estimator


def classes_of(estimator: Any) -> tuple[Level, ...] | None:
    """Those of a classifier, or the groups of a clustering."""
    final = last_step(estimator)
    if (classes := getattr(final, "classes_", None)) is None and hasattr(final, "labels_"):
        classes = np.unique(final.labels_)
    if classes is None:
        return None
    if any(np.ndim(each) for each in classes) or len(classes) < 2:
        raise SlopewiseError(
            f"The {type(final).__name__} must be fitted to a single outcome, with two or more classes. "
            "Fit one for each outcome, or pass sw.from_function one of its columns."
        )
    return tuple(map(plain, classes))


@dataclass(frozen=True, eq=False)
class Training:
    estimator: Any
    table: NativeTable  # the columns that it takes
    frame: Any  # those, the weights and any other columns, in pandas
    y: Any  # a column of pandas, or None
    weights: Mapping[str, str]  # as `Roles` has them

    @property
    def final(self) -> Any:
        return last_step(self.estimator)

    @property
    def outcome(self) -> str:
        return "y" if self.y is None else self.y.name

    @functools.cached_property
    def classes(self) -> tuple[Level, ...] | None:
        return classes_of(self.estimator)

    @property
    def inputs(self) -> list[str]:
        """The columns in the order of the fit. A ColumnTransformer finds them by name, in whatever order X has them."""
        names = list(getattr(first_step(self.estimator), "feature_names_in_", ()))
        return list(self.table.columns) if self.table.columns.keys().isdisjoint(names) else names

    def coded(self) -> Array | None:
        """(rows,): the outcomes as numbers, or as positions among the classes."""
        if self.y is None:
            return None
        if self.classes is None:
            try:
                return self.y.to_numpy(dtype=float)
            except (TypeError, ValueError) as error:
                raise SlopewiseError("y must be numbers. Pass the y that was fitted.") from error
        places, values = self.y.factorize(use_na_sentinel=False)
        codes = pd.Index(self.classes, dtype=object).get_indexer(values.astype(object))[places]
        if (codes < 0).any():
            raise SlopewiseError(
                f"y has values other than the classes {listing(self.classes)}. Pass the y that was fitted."
            )
        return codes

    def weights_of(self, *roles: str) -> Array | None:
        """(rows,): the product of those that were given."""
        names = [self.weights[role] for role in roles if role in self.weights]
        return self.frame[names].to_numpy(dtype=float).prod(axis=1) if names else None
