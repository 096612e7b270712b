"""The uncertainty of a model's parameters."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from slopewise.arrays import Array
from slopewise.estimates.gradients import Gradients
from slopewise.estimates.numbers import Numbers
from slopewise.estimates.spread import DeltaMethod
from slopewise.estimates.variance import Variance
from slopewise.notes import Note
from slopewise.sampling.schemes import Independent, Sampling


@dataclass(frozen=True, eq=False)
class Covariance:
    """It is kept as a root, which loses half as many digits to badly scaled predictors as the matrix would."""

    root: Array  # (parameters, coordinates). With fixed effects it is a sparse identity, and `variance` does the rest
    variance: Variance  # of gradients in those coordinates
    label: str
    sampling: Sampling = field(default_factory=Independent)
    notes: tuple[Note, ...] = ()
    dispersion: float | None = None  # that another library's fit used
    # How it came about, so that a refit can repeat it.
    correction: str | None = None  # of a sandwich
    is_model_based: bool = False
    is_default: bool = False  # its kind was left to the data
    null_notes: tuple[Note, ...] = ()  # for those results only in which some estimate has no error

    def spread(self, gradients: Gradients) -> DeltaMethod:
        """Of estimates whose gradients in the parameters are given."""
        return DeltaMethod(gradients.times(self.root), self.variance)


def explaining_nulls(null_notes: Sequence[Note], numbers: Numbers) -> Sequence[Note]:
    """The notes, if some estimate has a value but no error."""
    if not null_notes or numbers.spread is None:
        return ()
    return null_notes if (np.isnan(numbers.spread.std_error) & np.isfinite(numbers.estimate)).any() else ()
