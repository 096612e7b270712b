"""The rows and the design of a statsmodels model."""

import dataclasses
import re
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import pandas as pd

from slopewise.arrays import Array
from slopewise.builders import foreign
from slopewise.builders.foreign import add_column
from slopewise.builders.statsmodels.families import family_of
from slopewise.builders.statsmodels.outcomes import outcome_of
from slopewise.builders.statsmodels.specs import Factor, rebuilt, spec_of, terms_of
from slopewise.builders.statsmodels.translate import Translator, columns_in, plain_factor
from slopewise.builders.statsmodels.weights import weight_columns
from slopewise.data.inventory import TRIALS
from slopewise.design.design import Design, full_rank
from slopewise.design.expressions import Column, Function
from slopewise.design.terms import Numeric
from slopewise.errors import SlopewiseError, counted
from slopewise.predictors.regression import Regression
from slopewise.predictors.specification import Specification
from slopewise.public.model import Model

LIBRARY = "statsmodels"
_CHECKED_ROWS = 200
# The other models store these keywords too, and ignore them.
_USED_OFFSETS = {name: ["offset"] for name in ("Logit", "Probit", "OrderedModel")}
_USED_OFFSETS |= {name: ["offset", "exposure"] for name in ("GLM", "Poisson", "NegativeBinomial")}


def used_rows(model: Any, data: Any) -> tuple[Any, int]:
    """A copy of the rows of the user's table that the fit used, and how many it dropped."""
    table, size = getattr(model.data, "frame", None) if data is None else data, len(model.endog)
    dropped = list(getattr(model.data, "missing_row_idx", None) or ())
    if table is None:
        return pd.DataFrame(index=range(size)), len(dropped)
    frame = foreign.as_pandas(table)
    if len(frame) == size + len(dropped):
        frame = frame.iloc[np.setdiff1d(np.arange(len(frame)), dropped)]
    if len(frame) != size:
        raise SlopewiseError(
            f"The table has {counted(len(frame), 'row')}, but the fit used {size:,}. "
            "Pass as data= the table that was fitted."
        )
    return frame.reset_index(drop=True).copy(), len(dropped)


def _terms(model: Any, frame: Any) -> list[tuple[Factor, ...]]:
    if (spec := spec_of(model)) is not None:
        return terms_of(spec)
    terms: list[tuple[Factor, ...]] = []
    for name, column in zip(map(str, model.exog_names), model.exog.T, strict=False):
        if name in frame.columns and frame[name].dtype.kind in "biuf" and not np.allclose(frame[name], column):
            raise SlopewiseError(
                f"Column {name!r} of data is not the one that was fitted. Pass the same rows, in order."
            )
        frame[name] = column
        terms.append((Factor(f"`{name}`", np.asarray),) if np.ptp(column) else ())
    return terms


def _check_unedited(model: Any, frame: Any, factors: Iterable[str]) -> None:
    """A rescaled column or two swapped levels would pass for another coding of the design, but show in any few rows."""
    if (spec := spec_of(model)) is None:
        return
    firsts = [np.flatnonzero(~frame[name].duplicated()) for name in factors]
    rows = np.unique(np.concatenate([np.arange(0, len(frame), 1 + len(frame) // _CHECKED_ROWS), *firsts]))
    try:
        again = rebuilt(spec, frame.iloc[rows], list(model.exog_names[: model.exog.shape[1]]))
    except Exception as error:  # each formula library has errors of its own, as for a level that it never saw
        raise foreign.mismatch(LIBRARY, "design matrix") from error
    if again.shape != model.exog[rows].shape or not np.allclose(again, model.exog[rows], 1e-9, 1e-12):
        raise foreign.mismatch(LIBRARY, "design matrix")


def is_ordered(model: Any) -> bool:
    return type(model).__name__ == "OrderedModel"


def _offset(frame: Any, kind: str, values: Array, predictors: Collection[str]) -> Numeric:
    """From a column of the table if one gives it, so that newdata can supply it. Exposure is stored already logged."""
    matches = []
    for name, column in frame.select_dtypes("number").items():
        own = column.to_numpy(dtype=float, na_value=np.nan)
        with np.errstate(all="ignore"):
            matches += [
                (name, logged)
                for logged in (False, True)
                if np.allclose(np.log(own) if logged else own, values, 1e-12, 1e-12)
            ]
    is_exposure = kind == "exposure"
    if not matches:
        matches.append((add_column(frame, kind, np.exp(values) if is_exposure else values), is_exposure))
    name, logged = min(matches, key=lambda match: (match[0] in predictors, match[1] != is_exposure))
    if logged:
        return Numeric(f"offset(log({name}))", Function("log", Column(name)))
    return Numeric(f"offset({name})", Column(name))


def _offsets(model: Any, frame: Any, predictors: Collection[str]) -> list[Numeric]:
    given = {kind: getattr(model, kind, None) for kind in _USED_OFFSETS.get(type(model).__name__, ())}
    return [
        _offset(frame, kind, np.broadcast_to(np.asarray(values, dtype=float), len(frame)), predictors)
        for kind, values in given.items()
        if values is not None
    ]


def _as_written(terms: list[tuple[Factor, ...]], formula: str) -> tuple[list[Factor], list[tuple[Factor, ...]]]:
    """The factors in the order written, and the terms in that order with products last. Patsy has its own order."""
    right = re.sub(r"[\s`]", "", formula.partition("~")[2])

    def place(factor: Factor) -> int:
        code = re.escape(re.sub(r"[\s`]", "", factor.code))
        found = re.search(rf"(?<![\w.]){code}(?![\w.(])", right)
        return found.start() if found else len(right)

    factors = sorted(dict.fromkeys(factor for term in terms for factor in term), key=place)
    return factors, sorted(terms, key=lambda term: (len(term), [factors.index(factor) for factor in term]))


def outline(theirs: Any, frame: Any) -> Model:
    """The model's design and rows, still without parameters."""
    family, formula = family_of(theirs), str(getattr(theirs, "formula", None) or "")
    (factors, terms), weights = _as_written(_terms(theirs, frame), formula), weight_columns(theirs, frame)
    y = np.asarray(theirs.endog, dtype=float)
    family, outcome = outcome_of(theirs, family, y, TRIALS in weights)
    predictors = list(dict.fromkeys(name for factor in factors for name in columns_in(factor, frame.columns)))
    offsets = _offsets(theirs, frame, predictors)
    names = list(dict.fromkeys([*predictors, *(name for offset in offsets for name in offset.variables)]))
    levels = {name: factor.categories or () for factor in factors if (name := plain_factor(factor, frame.columns))}
    coded = add_column(
        frame, outcome.column or "outcome", np.rint(y * frame[weights[TRIALS]]) if TRIALS in weights else y
    )
    sample = dataclasses.replace(
        foreign.foreign_sample(frame, names, levels, coded, weights), weights_are_precisions=True
    )
    kept = foreign.memory_rows(sample).kept
    translator = Translator(sample, frame if kept is None else frame.iloc[kept])
    with np.errstate(all="ignore"):
        components = {factor: translator.component(factor) for factor in factors}
    _check_unedited(theirs, frame, levels)
    terms = [(), *terms] if is_ordered(theirs) else terms
    products = [tuple(dict.fromkeys(components[factor] for factor in term)) for term in terms]
    design = Design.assemble(
        {name: sample.variables[name] for name in names}, predictors, full_rank(products), offsets, products
    )
    formula = " + ".join(
        [formula or f"{outcome.name} ~ {' + '.join(predictors)}", *(offset.label for offset in offsets)]
    )
    predictor = Regression(Specification.of(family, design), np.zeros(0))
    return Model(formula, predictor, outcome, sample)
