"""What a statsmodels model was fitted to, in one shape, however its class stores that."""

import dataclasses
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from slopewise.arrays import Array
from slopewise.builders.statsmodels.specs import Term, spec_of
from slopewise.data.block import COUNT, WEIGHT
from slopewise.data.inventory import TRIALS
from slopewise.errors import SlopewiseError
from slopewise.families.base import Family
from slopewise.families.linear import Linear
from slopewise.sources.table import Level, plain

LIBRARY = "statsmodels"
DUMMY = re.compile(r"(?:C\((.+?)(?:,.*)?\)|(.+?))\[(?:T\.)?(.*)\]")


class RandomTerm(NamedTuple):
    groups: tuple[str, ...]  # columns of the table
    terms: list[Term]
    is_correlated: bool = True


@dataclass(frozen=True, eq=False)
class Fitted:
    """Each array has a row for each observation."""

    result: Any
    y: Array  # (rows,); with `levels`, positions among them
    outcome: str | list[str]  # two names, for successes and failures
    exog: Array  # (rows, their columns)
    names: list[str]  # of those columns
    predicted: Array  # (rows,) or (rows, outcomes): by statsmodels itself
    spec: Any = None  # of patsy or formulaic; None for a fit from arrays
    index: Any = None  # the rows' labels in the user's table
    levels: tuple[Level, ...] = ()
    groups: Array | None = None  # (rows,), where the model itself has them
    are_sets: bool = False  # whether the likelihood is conditional on those groups
    is_seen: Array | None = None  # (complete rows,): false where truncation left one out
    implies_intercept: bool = False  # its cuts or its sets take the place of one
    offsets: Mapping[str, Array] = field(default_factory=dict)  # by keyword; an exposure is already logged
    weights: Mapping[str, Array] = field(default_factory=dict)  # COUNT, WEIGHT and TRIALS
    family: Family = field(default_factory=Linear)
    clusters: tuple[str, ...] = ()  # columns of the table

    @property
    def model(self) -> Any:
        return self.result.model

    def with_keywords(self, offsets: Iterable[str], weights: Mapping[str, str]) -> Self:
        def column(name: str) -> Array | None:
            given = getattr(self.model, name, None)
            return None if given is None else np.broadcast_to(np.asarray(given, dtype=float), len(self.y))

        found = dict.fromkeys((COUNT, WEIGHT, TRIALS), np.ones(len(self.y)))
        for role, name in weights.items():
            found[role] = found[role] if (own := column(name)) is None else own
            if not (np.isfinite(found[role]) & (found[role] >= 0)).all():
                raise SlopewiseError(
                    f"The fit's {name} has missing, negative or infinite values. Correct them, and refit."
                )
        used = {name: own for name in offsets if (own := column(name)) is not None}
        return dataclasses.replace(self, offsets={**self.offsets, **used}, weights=found)


def as_stored(result: Any, predicted: Array | None = None) -> Fitted:
    model = result.model
    exog = np.asarray(model.exog, dtype=float)
    names = [str(name) for name in model.exog_names][getattr(model, "k_inflate", 0) :][: exog.shape[1]]
    predicted = np.asarray(model.predict(np.asarray(result.params))) if predicted is None else predicted
    y = np.asarray(model.endog, dtype=float)
    return Fitted(result, y, model.endog_names, exog, names, predicted, spec_of(model.data), model.data.row_labels)


def grouped(result: Any) -> Fitted:
    return dataclasses.replace(as_stored(result), groups=np.asarray(result.model.groups))


def in_sets(result: Any) -> Fitted:
    """statsmodels predicts nothing here, so these are the probabilities in a set whose own effect is 0."""
    from scipy.special import expit

    model = result.model
    offset = 0 if getattr(model, "offset", None) is None else np.asarray(model.offset)
    found = as_stored(result, expit(model.exog @ np.asarray(result.params) + offset))
    return dataclasses.replace(found, groups=np.asarray(model.groups), are_sets=True, implies_intercept=True)


def truncated(result: Any) -> Fitted:
    return dataclasses.replace(as_stored(result), is_seen=np.asarray(result.model.data.endog) > result.model.truncation)


def hurdle(result: Any) -> Fitted:
    """It overwrites the names of its columns."""
    found, given = as_stored(result), result.model.data.orig_exog
    names = pd.DataFrame(given).columns if hasattr(given, "index") else [n.removeprefix("zm_") for n in found.names]
    return dataclasses.replace(found, names=list(map(str, names)))


def ordered(result: Any) -> Fitted:
    levels = tuple(map(plain, result.model.labels))
    return dataclasses.replace(as_stored(result), levels=levels, implies_intercept=True)


def _as_written(label: Any) -> Level:
    """MNLogit turns the numbers of an outcome into text."""
    return plain(float(label)) if re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?", str(label)) else plain(label)


def multinomial(result: Any) -> Fitted:
    model = result.model
    name, labels = model.endog_names, [model._ynames_map[code] for code in range(model.J)]
    if all(dummies := [DUMMY.fullmatch(str(label)) for label in labels]):
        name, labels = dummies[0][1] or dummies[0][2], [dummy[3] for dummy in dummies]  # type: ignore[index]
    return dataclasses.replace(as_stored(result), outcome=str(name), levels=tuple(map(_as_written, labels)))


def _spec_again(model: Any) -> Any:
    """Of a model that kept its formula and table, but not what it made of them."""
    from statsmodels.regression.linear_model import OLS

    try:
        return spec_of(OLS.from_formula(model.formula, model.data.frame).data)
    except Exception as error:  # each formula library has errors of its own
        raise SlopewiseError(
            f"A statsmodels {type(model).__name__} does not keep its terms, and {model.formula!r} cannot be computed "
            "from the table alone. Add its terms to the table as columns."
        ) from error


def _unstacked(result: Any) -> Fitted:
    """A GEE of several levels repeats each row for every level but the last. `predicted` is (rows, those levels)."""
    model, cuts = result.model, len(result.model.endog_values) - 1
    y, exog = np.ravel(model.endog_orig), pd.DataFrame(model.exog_orig)
    if len(y) != len(model.groups_orig):
        raise SlopewiseError("statsmodels dropped rows from this fit, but not from its groups. Drop them, and refit.")
    outcome = pd.DataFrame(model.endog_orig).columns[0]
    return Fitted(
        result,
        np.searchsorted(model.endog_values, y).astype(float),
        outcome if isinstance(outcome, str) else "y",
        exog.to_numpy(dtype=float),
        [name if isinstance(name, str) else f"x{place + 1}" for place, name in enumerate(exog.columns)],
        np.reshape(model.predict(np.asarray(result.params)), (-1, cuts)),
        _spec_again(model) if getattr(model, "formula", None) else None,
        exog.index,
        tuple(map(plain, model.endog_values)),
        np.asarray(model.groups_orig),
        offsets={} if model.offset_orig is None else {"offset": np.asarray(model.offset_orig, dtype=float)},
    )


def ordinal_gee(result: Any) -> Fitted:
    """It predicts the probability of passing each cut."""
    found = _unstacked(result)
    shares = -np.diff(found.predicted, prepend=1, append=0)
    return dataclasses.replace(found, predicted=shares, implies_intercept=True)


def nominal_gee(result: Any) -> Fitted:
    """Its base is the last level, and ours the first."""
    found = _unstacked(result)
    return dataclasses.replace(
        found,
        y=(found.y + 1) % len(found.levels),
        levels=(found.levels[-1], *found.levels[:-1]),
        predicted=np.column_stack([1 - found.predicted.sum(axis=1), found.predicted]),
        offsets={},
    )
