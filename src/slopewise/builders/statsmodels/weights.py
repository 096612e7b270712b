"""The weights that a statsmodels fit used. Every model stores any keyword that it is given, but most ignore these."""

from typing import Any

import numpy as np

from slopewise.arrays import Array
from slopewise.builders.foreign import add_column
from slopewise.data.block import COUNT, WEIGHT
from slopewise.data.inventory import TRIALS
from slopewise.errors import SlopewiseError
from slopewise.notes import Note, Topic

_USED = {"WLS": {WEIGHT: "weights"}, "GLM": {COUNT: "freq_weights", WEIGHT: "var_weights", TRIALS: "n_trials"}}


def _is_whole(values: Array) -> bool:
    return bool(np.allclose(values, np.rint(values), rtol=1e-13, atol=1e-9))


def used_weights(model: Any) -> dict[str, Array]:
    """COUNT, WEIGHT and TRIALS, each (rows,)."""
    found = dict.fromkeys((COUNT, WEIGHT, TRIALS), np.ones(len(model.endog)))
    for role, name in _USED.get(type(model).__name__, {}).items():
        found[role] = found[role] * np.asarray(getattr(model, name), dtype=float)
        if not (np.isfinite(found[role]) & (found[role] >= 0)).all():
            raise SlopewiseError(f"The fit's {name} has missing, negative or infinite values. Correct them, and refit.")
    return found


def weight_columns(model: Any, frame: Any) -> dict[str, str]:
    """Adds them to the table. Fractions count no observations, but weigh the likelihood just as a weight does."""
    found = used_weights(model)
    is_count = {
        COUNT: _is_whole(found[COUNT]),
        TRIALS: _is_whole(found[TRIALS]) and _is_whole(found[TRIALS] * model.endog),
    }
    for role in (COUNT, TRIALS):
        if is_count[role]:
            found[role] = np.rint(found[role])
        else:
            found[WEIGHT] = found[WEIGHT] * found.pop(role)
    names = {COUNT: "freq_weights", WEIGHT: "weights", TRIALS: "n_trials"}
    return {role: add_column(frame, names[role], values) for role, values in found.items() if (values != 1).any()}


def weight_notes(model: Any) -> tuple[str, ...]:
    counts = used_weights(model)[COUNT]
    if _is_whole(counts):
        return ()
    return (
        Note(
            Topic.ERRORS,
            f"freq_weights has fractions. The fit's own errors count them as {counts.sum():,.1f} observations; robust, "
            "unconditional and bootstrap errors take them as sampling weights.",
        ),
    )
