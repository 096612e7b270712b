"""A survey as its documentation describes it, before any data are read."""

import dataclasses
import math
import numbers as abstract
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from slopewise.arrays import Array
from slopewise.errors import SlopewiseError, counted, listing, require_choice
from slopewise.sources.table import Source

LONELY = ("refuse", "center", "certain")
METHODS = {"brr": "BRR", "jackknife": "jackknife", "bootstrap": "bootstrap", "sdr": "successive-difference"}


@dataclass(frozen=True, repr=False)
class Survey:
    """How a survey's rows were drawn. Pass it to `fit` as `survey=`, with the whole table.

    Errors are by Taylor linearisation or, with `replicates`, from a refit with each column of weights. Choose a
    subpopulation with `where=` or `by=`, and never by filtering the table, which would lose part of the design.

    Args:
        weights: The column of sampling weights.
        strata: The column of strata.
        psu: The column of primary sampling units, which may be numbered afresh in each stratum. By default each row
            is one.
        fpc: A column, or one number: each stratum's population of PSUs or, if none is above 1, its sampling rate.
        lonely: What to do with a stratum of one PSU: `"refuse"`, `"center"` it at the grand mean, or take it as
            `"certain"`, with no variance.
        replicates: The columns of replicate weights, or a pattern such as `"repwt*"`. They are whole weights, not
            multipliers.
        method: How they were made: `"brr"`, `"jackknife"`, `"bootstrap"` or `"sdr"` (successive differences).
        fay: Fay's coefficient, for `"brr"`.
        scales: The factor on each replicate's squared deviation, or one for all, in place of the method's own. A
            stratified jackknife needs them.

    Example:
        >>> design = sw.Survey(strata="island", psu="year")
        >>> effects = sw.avg_slopes(sw.fit("sex ~ body_mass_g", "example:penguins", survey=design))
    """

    weights: str | None = None
    strata: str | None = None
    psu: str | None = None
    fpc: str | float | None = None
    lonely: str = "refuse"
    replicates: str | Sequence[str] | None = None
    method: str | None = None
    fay: float = 0
    scales: float | Sequence[float] | None = None

    def __post_init__(self) -> None:
        for argument in ("weights", "strata", "psu"):
            if not isinstance(getattr(self, argument), str | None):
                raise SlopewiseError(f"{argument}= is one column's name. Add that column to the table, and name it.")
        if not isinstance(self.fpc, str | abstract.Real | None):
            raise SlopewiseError("fpc= is one column's name, or one number. Give that of the first stage.")
        if self.psu is not None and self.psu == self.strata:
            raise SlopewiseError(f"strata= and psu= are both {self.psu!r}, so every PSU is lonely. Drop one of them.")
        require_choice("rule for lonely PSUs", self.lonely, LONELY)
        if self.replicates is not None:
            self._check_replicates()
        elif self.method is not None or self.fay or self.scales is not None:
            raise SlopewiseError("method=, fay= and scales= describe replicate weights. Name those with replicates=.")

    def _check_replicates(self) -> None:
        if not isinstance(self.replicates, str):
            names = tuple(self.replicates) if np.iterable(self.replicates) else (None,)
            if hasattr(self.replicates, "columns") or not all(isinstance(name, str) for name in names):
                raise SlopewiseError("replicates= is a list of columns' names, or a pattern such as 'repwt*'.")
            object.__setattr__(self, "replicates", tuple(map(str, names)))
        if (self.strata, self.psu, self.fpc) != (None, None, None):
            raise SlopewiseError(
                "Replicate weights already hold the strata, PSUs and finite populations. Give either replicates=, "
                "or strata=, psu= and fpc=."
            )
        if self.method is None and self.scales is None:
            raise SlopewiseError(
                f"The variance depends on how the replicates were made. Give method= ({listing(METHODS)}) or scales=, "
                "as the survey's documentation says."
            )
        if self.method == "fay":
            raise SlopewiseError("Fay's method is method='brr' with its coefficient, such as fay=0.5.")
        if self.method is not None:
            require_choice("replicate method", self.method, METHODS)
        if not isinstance(self.fay, abstract.Real) or not 0 <= self.fay < 1:
            raise SlopewiseError(f"fay is {self.fay!r}. Give Fay's coefficient, from 0 to below 1; 0.5 is common.")
        if self.fay and self.method != "brr":
            raise SlopewiseError("fay= belongs to method='brr'. Change the method, or drop it.")
        if self.scales is not None:
            object.__setattr__(self, "scales", _scales(self.scales))

    def __repr__(self) -> str:
        given = [(each.name, getattr(self, each.name), each.default) for each in dataclasses.fields(self)]
        return f"sw.Survey({', '.join(f'{name}={value!r}' for name, value, default in given if value != default)})"

    def columns(self, source: Source) -> list[str]:
        """All that it names."""
        named = [name for name in (self.weights, self.strata, self.psu, self.fpc) if isinstance(name, str)]
        return [source.require(name) for name in (*named, *self.replicate_columns(source))]

    def replicate_columns(self, source: Source) -> tuple[str, ...]:
        if self.replicates is None:
            return ()
        patterns = [self.replicates] if isinstance(self.replicates, str) else self.replicates
        names = [name for pattern in patterns for name in self._matching(pattern, source)]
        if self.weights in names or len(set(names)) < len(names):
            raise SlopewiseError("replicates= repeats a column, or holds the full weights. Name each replicate once.")
        if len(names) < 2:
            raise SlopewiseError(
                f"replicates={self.replicates!r} names {counted(len(names), 'column')}, and a variance needs several. "
                "List them all, or give a pattern such as 'repwt*'."
            )
        return tuple(names)

    def _matching(self, pattern: str, source: Source) -> list[str]:
        """Replicates are numbered, which tells them from the full weight or a flag whose name starts as theirs do."""
        if "*" not in pattern or pattern in source.names:
            return [source.require(pattern)]
        expression = re.compile(r"(.+)".join(map(re.escape, pattern.split("*", 1))))
        matches = [expression.fullmatch(name) for name in source.names if isinstance(name, str)]
        found = {match[0]: match[1] for match in matches if match and match[0] != self.weights}
        if not found:
            raise SlopewiseError(f"No column matches replicates={pattern!r}. The table has {listing(source.names)}.")
        numbered = [name for name, rest in found.items() if rest.lstrip("_.").isdigit()]
        return [source.require(name) for name in numbered or found]

    def replicate_scales(self, count: int) -> Array:
        """(replicates,): the factors on their squared deviations (Wolter 2007; Fay and Train 1995)."""
        if isinstance(self.scales, tuple) and len(self.scales) != count:
            raise SlopewiseError(
                f"scales= has {counted(len(self.scales), 'number')} for {count:,} replicates. Give one for each."
            )
        if self.scales is not None:
            return np.full(count, self.scales)
        by_method = {
            "brr": 1 / (count * (1 - self.fay) ** 2),
            "jackknife": (count - 1) / count,
            "bootstrap": 1 / (count - 1),
            "sdr": 4 / count,
        }
        return np.full(count, by_method[str(self.method)])


def _scales(given: object) -> float | tuple[float, ...]:
    try:
        values = np.array(given, dtype=float)
    except (TypeError, ValueError):
        values = np.array(math.nan)
    if values.ndim > 1 or not (np.isfinite(values) & (values >= 0)).all() or not values.any():
        raise SlopewiseError("scales= must be a positive number, or one from 0 for each replicate.")
    return tuple(values.tolist()) if values.ndim else float(values)
