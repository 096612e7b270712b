"""From values and their spread to the columns of a result: errors, tests and limits."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import special

from slopewise.arrays import Array
from slopewise.errors import SlopewiseError
from slopewise.estimates.combinations import Combination
from slopewise.estimates.scales import PLAIN, Scale, Transform
from slopewise.estimates.spread import DeltaMethod, Draws, Separate, Spread, Unrelated, joined_spreads
from slopewise.families.curves import RISING, Curve, Derivatives
from slopewise.runtime.parallel import elementwise

STATISTICS = ("estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high")
_LIMITS = STATISTICS[-2:]

_INTERPOLATED = 5_000
# Where, on each side of an estimate, a function is checked to be monotone. The last shows its slope at the limit.
_BETWEEN = np.array([0.25, 0.5, 0.75, 1 - 1e-6])[:, None]


def lower_tail(statistic: Array, dof: Array | None) -> Array:
    """Of Student's t, or of the normal where `dof` is None. All are (estimates,)."""
    return special.ndtr(statistic) if dof is None else special.stdtr(dof, statistic)


def _both_tails(statistic: Array, dof: Array | None = None) -> Array:
    return 2 * lower_tail(-np.abs(statistic), dof)


def critical_value(conf_level: float, dof: Array | None) -> Any:
    """The multiple of the standard error: (estimates,) as `dof` is, or one number for the normal distribution."""
    tail = (1 - conf_level) / 2
    if dof is None:
        return -special.ndtri(tail)
    if len(dof) <= _INTERPOLATED:
        return -special.stdtrit(dof, tail)
    # The quantile is slow to invert, and so smooth in 1 / dof that interpolation keeps eight digits.
    grid = np.linspace(1 / np.nanmax(dof, initial=1), 1 / np.nanmin(dof, initial=np.inf), _INTERPOLATED)
    return np.exp(np.interp(1 / dof, grid, np.log(-special.stdtrit(1 / grid, tail))))


def check_conf_level(conf_level: object) -> float:
    if not isinstance(conf_level, float | np.floating) or not 0 < conf_level < 1:
        raise SlopewiseError(f"conf_level is {conf_level!r}, but it must lie between 0 and 1. For 95%, give 0.95.")
    return float(conf_level)


@dataclass(frozen=True, eq=False)
class Numbers:
    """Every array here, and in the methods, is (estimates,)."""

    estimate: Array
    spread: Spread | None
    conf_level: float = 0.95
    scale: Scale = PLAIN
    transform: Transform | None = None
    null: float | Array | None = None  # what is tested, if not the scale's own "no effect"
    on_scale: Array | None = None  # the estimate on `scale`, where that has digits which the estimate has lost
    adjusted: Mapping[str, Array] = field(default_factory=dict)  # columns that a test has added or replaced
    settled: Mapping[str, Array] = field(default_factory=dict)  # columns that were worked out some other way

    @property
    def dof(self) -> Array | None:
        return None if self.spread is None else self.spread.dof

    @property
    def missing_information(self) -> Array | None:
        return None if self.spread is None else self.spread.missing_information

    @functools.cached_property
    def std_error(self) -> Array:
        errors = np.nan if self.spread is None else self.spread.std_error
        is_known = np.isfinite(self.estimate) & np.isfinite(errors)
        return errors if isinstance(errors, np.ndarray) and is_known.all() else np.where(is_known, errors, np.nan)

    def covariance(self) -> Array:
        """(estimates, estimates)."""
        assert self.spread is not None
        return self.spread.covariance()

    @property
    def is_drawn(self) -> bool:
        return isinstance(self.spread, Draws) or (isinstance(self.spread, Separate) and bool(self.spread.from_draws))

    def combined(self, inputs: Array, combination: Combination, scale: Scale = PLAIN) -> "Numbers":
        """The combination of the estimates at each row of `inputs`, which is (new estimates, k)."""
        with np.errstate(all="ignore"):
            spread = self.spread and self.spread.combined(self.estimate, inputs, combination)
            return Numbers(combination.value(self.estimate[inputs.T]), spread, self.conf_level, scale)

    def mapped(self, function: Combination, scale: Scale) -> "Numbers":
        return self.combined(np.arange(len(self.estimate))[:, None], function, scale)

    def through(self, curve: Curve) -> "Numbers":
        """A curve of each estimate, with the limits carried through it. Unlike `mapped`, it needs no joint spread."""

        def at(values: Array) -> Derivatives:
            return Derivatives(curve, np.where(np.isinf(values), np.copysign(1e4, values), values))

        with np.errstate(all="ignore"):
            center, spread = at(self.estimate), self.spread
            if isinstance(spread, Draws):
                spread = dataclasses.replace(spread, matrix=at(spread.matrix)[0])
                return dataclasses.replace(self, estimate=center[0], spread=spread)
            low, high = [self.columns()[end] for end in _LIMITS] if self.is_drawn else self.ordinary_limits()
            if curve in RISING:
                low, high = at(low)[0], at(high)[0]
            else:
                low, high = limits_through(lambda ends: at(ends)[0], self.estimate, low, high)
            if isinstance(spread, DeltaMethod):
                spread = spread.scaled(center[1])
            elif isinstance(spread, Separate):
                drawn = spread.from_draws and (low, high, spread.from_draws[2])
                spread = dataclasses.replace(spread, errors=spread.errors * np.abs(center[1]), from_draws=drawn)
        return dataclasses.replace(
            self, estimate=center[0], spread=spread, settled={"conf_low": low, "conf_high": high}
        )

    def with_columns(self, **columns: Array) -> "Numbers":
        return dataclasses.replace(self, settled={**self.settled, **columns})

    def statistic(self, null: float | Array, errors: Array) -> Array:
        own = (self.estimate - null) / errors
        if not self.scale.is_tested:
            return own
        center = self.scale.forward(self.estimate) if self.on_scale is None else self.on_scale
        gap = center - self.scale.forward(np.array(null, dtype=float))
        return np.where(np.isfinite(gap), gap / (errors * self.scale.slope(self.estimate)), own)

    def tails(self, null: float | Array) -> tuple[Array, Array]:
        """The p-values against the alternatives "above `null`" and "below `null`"."""
        return self._tails(null)

    def _tails(self, null: float | Array) -> tuple[Array, Array]:
        """Apart from `tails`, which a number needed refuses."""
        with np.errstate(all="ignore"):
            statistic = self.statistic(null, self.std_error)
        above, below = lower_tail(-statistic, self.dof), lower_tail(statistic, self.dof)
        if not isinstance(spread := self.spread, Draws):
            return above, below

        def of_draws(share: Array, of_statistic: Array) -> Array:
            """With no draw in a tail, t's is only an upper bound, and with few degrees of freedom a poor one."""
            bound = self._by_t(share)
            return np.where(share <= spread.least_tail, np.fmax(share, np.fmin(bound, of_statistic)), bound)

        drawn_above, drawn_below = spread.tails(null)
        return of_draws(drawn_above, above), of_draws(drawn_below, below)

    def _by_t(self, tail: Array) -> Array:
        """A share of draws, which came from a normal distribution, as the tail of t."""
        if self.dof is None:
            return tail
        return np.where(np.isnan(self.dof), tail, lower_tail(special.ndtri(tail), self.dof))

    def _widened(self, limit: Array) -> Array:
        """A percentile of draws from a normal distribution, moved out from the estimate as far as t's is."""
        if self.dof is None:
            return limit
        center, stretch = self.scale.forward(self.estimate), critical_value(self.conf_level, self.dof)
        moved = self.scale.inverse(
            center + (self.scale.forward(limit) - center) * stretch / critical_value(self.conf_level, None)
        )
        return np.where(np.isnan(moved), limit, moved)

    def limits(self, multiple: float | Array, errors: Array) -> tuple[Array, Array]:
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
    def tested_value(self) -> float | Array:
        return self.scale.null if self.null is None else self.null

    def columns(self) -> dict[str, Array]:
        null, errors = self.tested_value, self.std_error
        with np.errstate(all="ignore"):
            statistic = self.statistic(null, errors)
            if isinstance(self.spread, Separate) and self.spread.from_draws:
                low, high, p_value = self.spread.from_draws
                p_value = 2 * self._by_t(p_value / 2)
            elif isinstance(self.spread, Draws):
                low, high = self.spread.limits(self.conf_level)
                p_value = np.minimum(2 * np.minimum(*self._tails(null)), 1)
            else:
                are_settled = all(end in self.settled for end in _LIMITS)
                low, high = [self.settled[end] for end in _LIMITS] if are_settled else self.ordinary_limits()
                p_value = elementwise(_both_tails, statistic, *([] if self.dof is None else [self.dof]))
            found = dict(zip(STATISTICS, (self.estimate, errors, statistic, p_value, low, high), strict=True))
            if self.is_drawn:
                found |= {"conf_low": self._widened(low), "conf_high": self._widened(high)}
                found |= {name: np.where(np.isnan(errors), np.nan, found[name]) for name in STATISTICS[3:]}
            if self.dof is not None:
                found["df"] = np.where(np.isnan(errors), np.nan, self.dof)
            if self.missing_information is not None:
                found["missing_information"] = np.where(np.isnan(errors), np.nan, self.missing_information)
            found = _holding_estimate(found | {**self.settled, **self.adjusted})
            return found if self.transform is None else _transformed(found, self.transform)


def joined(parts: Sequence[Numbers]) -> Numbers:
    """One after another."""
    spread = parts[0].spread and joined_spreads([part.spread for part in parts])
    estimate = np.concatenate([part.estimate for part in parts])
    return type(parts[0])(estimate, spread, parts[0].conf_level, parts[0].scale)


def unrelated(parts: Sequence[Numbers]) -> Numbers:
    """One after another, each with its own errors, limits and tests, where it is not known how they covary."""
    each = [Numbers.columns(part) for part in parts]  # of numbers needed, those of the differences
    columns = {name: np.concatenate([own[name] for own in each]) for name in STATISTICS}
    estimate = np.concatenate([part.estimate for part in parts])
    spread = Unrelated(columns["std_error"]) if any(part.spread for part in parts) else None
    dof = np.concatenate([np.full(len(part.estimate), np.inf) if part.dof is None else part.dof for part in parts])
    if spread and np.isfinite(dof).any():
        spread = Unrelated(spread.errors, dof)
    return type(parts[0])(estimate, spread, parts[0].conf_level, parts[0].scale, settled=columns)


def _holding_estimate(columns: dict[str, Array]) -> dict[str, Array]:
    """Limits that miss their estimate by rounding are moved to it. If by more, as with draws, they are null."""
    estimate, low, high = columns["estimate"], columns["conf_low"], columns["conf_high"]
    if not ((low > estimate) | (high < estimate)).any():
        return columns
    misses = np.maximum(low - estimate, estimate - high) > 1e-9 * np.abs(estimate) + 1e-15
    limits = {"conf_low": np.minimum(low, estimate), "conf_high": np.maximum(high, estimate)}
    return columns | {name: np.where(misses, np.nan, end) for name, end in limits.items()}


def limits_through(function: Callable[[Array], Array], estimate: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """The limits of a function of the estimates. They are null where it turns back or has a pole between them.

    All arrays are (estimates,).
    """
    below, above = (estimate + _BETWEEN * np.nan_to_num(end - estimate) for end in (low, high))
    path = np.array([function(points) for points in (low, *below[::-1], estimate, *above, high)])
    steps, center = np.diff(path, axis=0), path[len(path) // 2]
    noise = 1e-12 * np.abs(center)
    rises, falls = (steps > noise).any(axis=0), (steps < -noise).any(axis=0)
    is_null = (rises & falls) | np.isnan(center)
    ends = np.where(is_null, np.nan, np.where(falls, path[[-1, 0]], path[[0, -1]]))
    return ends[0], ends[1]


def _transformed(columns: dict[str, Array], transform: Transform) -> dict[str, Array]:
    def apply(given: Array) -> Array:
        values, known = np.full(len(given), np.nan), ~np.isnan(given)
        try:
            values[known] = transform(given[known]) if known.any() else ()
        except TypeError:  # it takes one number at a time, as math.exp does
            values[known] = [transform(value) for value in given[known]]
        except ValueError as error:
            raise SlopewiseError(f"transform failed ({error}). It must turn each number into one number.") from error
        return values

    low, high = limits_through(apply, columns["estimate"], columns["conf_low"], columns["conf_high"])
    changed = {"estimate": apply(columns["estimate"]), "std_error": np.full(len(low), np.nan)}
    return _holding_estimate(columns | changed | {"conf_low": low, "conf_high": high})
