"""From values and their spread to the columns of a result: errors, tests and limits."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import special

from slopewise.arrays import Array
from slopewise.errors import SlopewiseError
from slopewise.estimates.combinations import Combination
from slopewise.estimates.scales import PLAIN, Scale, Transform
from slopewise.estimates.spread import Draws, Separate, Spread

STATISTICS = ("estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high")


def lower_tail(statistic: Array, dof: float | None) -> Array:
    return special.ndtr(statistic) if dof is None else special.stdtr(dof, statistic)


def critical_value(conf_level: float, dof: float | None) -> float:
    tail = (1 - conf_level) / 2
    return -float(special.ndtri(tail) if dof is None else special.stdtrit(dof, tail))


def check_conf_level(conf_level: object) -> float:
    if not isinstance(conf_level, float | np.floating) or not 0 < conf_level < 1:
        raise SlopewiseError(f"conf_level is {conf_level!r}, but it must lie between 0 and 1. For 95%, give 0.95.")
    return float(conf_level)


@dataclass(frozen=True, eq=False)
class Numbers:
    estimate: Array
    spread: Spread | None
    dof: float | None = None
    conf_level: float = 0.95
    scale: Scale = PLAIN
    transform: Transform | None = None
    null: float | None = None  # what is tested, if not the scale's own "no effect"
    adjusted: Mapping[str, Array] = field(default_factory=dict)  # columns that a test has added or replaced
    settled: Mapping[str, Array] = field(default_factory=dict)  # columns that were worked out some other way

    @functools.cached_property
    def std_error(self) -> Array:
        errors = np.nan if self.spread is None else self.spread.std_error
        return np.where(np.isfinite(self.estimate) & np.isfinite(errors), errors, np.nan)

    @property
    def is_drawn(self) -> bool:
        return isinstance(self.spread, Draws) or (isinstance(self.spread, Separate) and bool(self.spread.from_draws))

    def combined(self, inputs: Array, combination: Combination, scale: Scale = PLAIN) -> "Numbers":
        """The combination of the estimates at each row of `inputs`."""
        with np.errstate(all="ignore"):
            spread = self.spread and self.spread.combined(self.estimate, inputs, combination)
            return Numbers(combination.value(self.estimate[inputs.T]), spread, self.dof, self.conf_level, scale)

    def mapped(self, function: Combination, scale: Scale) -> "Numbers":
        return self.combined(np.arange(len(self.estimate))[:, None], function, scale)

    def with_columns(self, **columns: Array) -> "Numbers":
        return dataclasses.replace(self, settled={**self.settled, **columns})

    def statistic(self, null: float, errors: Array) -> Array:
        own = (self.estimate - null) / errors
        if not self.scale.is_tested:
            return own
        gap = self.scale.forward(self.estimate) - self.scale.forward(np.array(null, dtype=float))
        return np.where(np.isfinite(gap), gap / (errors * self.scale.slope(self.estimate)), own)

    def tails(self, null: float) -> tuple[Array, Array]:
        """The p-values against the alternatives "above `null`" and "below `null`"."""
        if isinstance(self.spread, Draws):
            return self.spread.tails(null)
        statistic = self.statistic(null, self.std_error)
        return lower_tail(-statistic, self.dof), lower_tail(statistic, self.dof)

    def limits(self, multiple: float, errors: Array) -> tuple[Array, Array]:
        estimate, half = self.estimate, multiple * errors
        if self.scale is PLAIN:
            return estimate - half, estimate + half
        center, stretched = self.scale.forward(estimate), half * self.scale.slope(estimate)
        inside = np.isfinite(center) & np.isfinite(stretched)
        # On the very edge of the range, only rounding separates the limits from the estimate.
        half = np.where(np.isinf(center), 0 * half, half)
        low, high = (np.where(inside, self.scale.inverse(center + s * stretched), estimate + s * half) for s in (-1, 1))
        return low, high

    def ordinary_limits(self) -> tuple[Array, Array]:
        return self.limits(critical_value(self.conf_level, self.dof), self.std_error)

    @property
    def tested_value(self) -> float:
        return self.scale.null if self.null is None else self.null

    def columns(self) -> dict[str, Array]:
        null, errors = self.tested_value, self.std_error
        with np.errstate(all="ignore"):
            statistic = self.statistic(null, errors)
            if isinstance(self.spread, Separate) and self.spread.from_draws:
                low, high, p_value = self.spread.from_draws
            elif isinstance(self.spread, Draws):
                low, high = self.spread.limits(self.conf_level)
                p_value = np.minimum(2 * np.minimum(*self.spread.tails(null)), 1)
            else:
                low, high = self.ordinary_limits()
                p_value = 2 * lower_tail(-np.abs(statistic), self.dof)
            found = dict(zip(STATISTICS, (self.estimate, errors, statistic, p_value, low, high), strict=True))
            if self.is_drawn:
                found |= {name: np.where(np.isnan(errors), np.nan, found[name]) for name in STATISTICS[3:]}
            found |= {**self.settled, **self.adjusted}
            return found if self.transform is None else _transformed(found, self.transform)


def joined(parts: Sequence[Numbers]) -> Numbers:
    """One after another. Their spreads must share their columns: one root, or the same draws."""
    spreads: list[Any] = [part.spread for part in parts]
    spread = spreads[0] and dataclasses.replace(spreads[0], matrix=np.concatenate([s.matrix for s in spreads]))
    return dataclasses.replace(parts[0], estimate=np.concatenate([part.estimate for part in parts]), spread=spread)


def _transformed(columns: dict[str, Array], transform: Transform) -> dict[str, Array]:
    def apply(name: str) -> Array:
        values, known = np.full(len(columns[name]), np.nan), ~np.isnan(columns[name])
        try:
            values[known] = transform(columns[name][known]) if known.any() else ()
        except TypeError:  # it takes one number at a time, as math.exp does
            values[known] = [transform(value) for value in columns[name][known]]
        except ValueError as error:
            raise SlopewiseError(f"transform failed ({error}). It must turn each number into one number.") from error
        return values

    low, high = apply("conf_low"), apply("conf_high")
    estimate = apply("estimate")
    low, high = low + 0 * np.sign(estimate), high + 0 * np.sign(estimate)  # no limits around a null estimate
    swapped = low > high
    limits = {"conf_low": np.where(swapped, high, low), "conf_high": np.where(swapped, low, high)}
    return columns | limits | {"estimate": estimate, "std_error": np.full(len(low), np.nan)}
