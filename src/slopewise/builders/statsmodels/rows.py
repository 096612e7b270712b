"""The rows of the user's table that a statsmodels fit used, with its weights and offsets as columns."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from slopewise.arrays import Array
from slopewise.builders import foreign
from slopewise.builders.foreign import add_column
from slopewise.builders.statsmodels.fitted import Fitted
from slopewise.builders.statsmodels.translate import columns_in
from slopewise.data.block import COUNT, WEIGHT
from slopewise.data.inventory import TRIALS
from slopewise.design.expressions import Column, Function
from slopewise.design.terms import Numeric
from slopewise.errors import SlopewiseError, counted
from slopewise.notes import Note, Topic


def _complete(frame: Any, fitted: Fitted, size: int) -> Any:
    """A GEE or a mixed model does not record which rows it dropped."""
    dropped = list(getattr(fitted.model.data, "missing_row_idx", None) or ())
    if len(frame) == size + len(dropped):
        return frame.iloc[np.setdiff1d(np.arange(len(frame)), dropped)]
    if fitted.groups is None or fitted.spec is None or len(frame) < size:
        return frame
    if frame.index.is_unique and fitted.index is not None and fitted.index.isin(frame.index).all():
        return frame.loc[fitted.index]
    return frame.dropna(subset=columns_in(str(fitted.model.formula), frame.columns))


def used_rows(fitted: Fitted, data: Any) -> tuple[Any, list[Note]]:
    """A copy of them, and notes on those that were dropped."""
    table = getattr(fitted.model.data, "frame", None) if data is None else data
    size = len(fitted.y if fitted.is_seen is None else fitted.is_seen)
    whole = pd.DataFrame(index=range(size)) if table is None else foreign.as_pandas(table)
    frame = whole if len(whole) == len(fitted.y) else _complete(whole, fitted, size)
    if len(frame) not in (size, len(fitted.y)):
        raise SlopewiseError(
            f"The table has {counted(len(whole), 'row')}, but the fit used {size:,}. "
            "Pass as data= the table that was fitted."
        )
    missing = len(getattr(fitted.model.data, "missing_row_idx", None) or ()) or len(whole) - len(frame)
    notes = [f"statsmodels dropped {counted(missing, 'row')} with missing values."] if missing else []
    if cut := size - len(fitted.y):
        frame = frame.loc[fitted.is_seen] if len(frame) == size else frame
        notes.append(f"statsmodels dropped {counted(cut, 'row')} with a count of {fitted.model.truncation} or less.")
    return frame.reset_index(drop=True).copy(), [Note(Topic.DROPPED_ROWS, text) for text in notes]


def _is_whole(values: Array) -> bool:
    return bool(np.allclose(values, np.rint(values), rtol=1e-13, atol=1e-9))


def weight_columns(fitted: Fitted, frame: Any) -> dict[str, str]:
    """Adds them to the table. Fractions count no observations, but weigh the likelihood just as a weight does."""
    found = dict(fitted.weights)
    is_count = {
        COUNT: _is_whole(found[COUNT]),
        TRIALS: _is_whole(found[TRIALS]) and _is_whole(found[TRIALS] * fitted.y),
    }
    for role in (COUNT, TRIALS):
        if is_count[role]:
            found[role] = np.rint(found[role])
        else:
            found[WEIGHT] = found[WEIGHT] * found.pop(role)
    names = {COUNT: "freq_weights", WEIGHT: "weights", TRIALS: "n_trials"}
    return {role: add_column(frame, names[role], values) for role, values in found.items() if (values != 1).any()}


def weight_notes(fitted: Fitted) -> list[Note]:
    if _is_whole(counts := fitted.weights[COUNT]):
        return []
    text = (
        f"freq_weights has fractions. The fit's own errors count them as {counts.sum():,.1f} observations; robust, "
        "unconditional and bootstrap errors take them as sampling weights."
    )
    return [Note(Topic.ERRORS, text)]


def offset_term(frame: Any, kind: str, values: Array, predictors: Collection[str]) -> Numeric:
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
