"""The joint uncertainty of some values: first-order, or as draws."""

import dataclasses
import functools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.arrays import Array
from slopewise.errors import SlopewiseError
from slopewise.estimates.combinations import Combination
from slopewise.estimates.gradients import Gradients, stacked
from slopewise.estimates.variance import IndependentParts, OfSameUnits, Variance
from slopewise.runtime.parallel import numerics

_MANY = 2_000  # estimates, beyond which their degrees of freedom may be approximated
_HUGE = 1e300  # stands for infinity while draws are interpolated


class Spread(ABC):
    @property
    @abstractmethod
    def std_error(self) -> Array:
        """(estimates,)."""

    @property
    def dof(self) -> Array | None:
        """(estimates,), where limits and tests use Student's t."""
        return None

    @property
    def missing_information(self) -> Array | None:
        """(estimates,), where they are pooled over imputations."""
        return None

    def tested_covariance(self) -> Array:
        """(estimates, estimates): that which a joint test inverts."""
        return self.covariance()

    @abstractmethod
    def covariance(self) -> Array:
        """(estimates, estimates)."""

    @abstractmethod
    def combined(self, values: Array, inputs: Array, combination: Combination) -> "Spread":
        """Of a function of the `values`, (estimates,), at each row of `inputs`, (new estimates, k)."""


@dataclass(frozen=True, eq=False)
class DeltaMethod(Spread):
    gradients: Gradients
    variance: Variance

    @functools.cached_property
    def std_error(self) -> Array:
        with numerics():
            return np.sqrt(np.concatenate([self.variance.of(chunk) for _, chunk in self.gradients.chunks()]))

    @functools.cached_property
    def dof(self) -> Array | None:
        if not self.variance.uses_t:
            return None
        with numerics():
            find = self.variance.dof if len(self.gradients) <= _MANY else self.variance.dof_of_many
            return np.concatenate([find(chunk) for _, chunk in self.gradients.chunks()])

    @functools.cached_property
    def missing_information(self) -> Array | None:
        shares = []
        for _, chunk in self.gradients.chunks():
            with numerics():
                own = self.variance.missing_information(chunk, are_many=len(self.gradients) > _MANY)
            if own is None:
                return None
            shares.append(own)
        return np.concatenate(shares)

    def covariance(self) -> Array:
        return self.variance.matrix(self.gradients.take())

    def tested_covariance(self) -> Array:
        return self.variance.tested_matrix(self.gradients.take())

    def combined(self, values: Array, inputs: Array, combination: Combination) -> "DeltaMethod":
        return DeltaMethod(self.gradients.combined(inputs, combination.slopes(values[inputs.T])), self.variance)

    def scaled(self, factors: Array) -> "DeltaMethod":
        """Of each value times its entry of (estimates,). The errors and degrees of freedom need no second pass."""
        scaled = DeltaMethod(self.gradients.scaled(factors), self.variance)
        return scaled.knowing(self.std_error * np.abs(factors), self.dof)

    def knowing(self, std_error: Array, dof: Array | None) -> "DeltaMethod":
        """Itself, spared from working out these (estimates,)."""
        vars(self).update(std_error=std_error, dof=dof)
        return self


@dataclass(frozen=True, eq=False)
class Draws(Spread):
    """NaN is a draw in which that value was undefined."""

    matrix: Array  # (estimates, draws)
    source: object = None  # results with the same one were drawn together
    residual_dof: float | None = None  # for a joint test
    first_order: DeltaMethod | None = None  # the same estimates under a sandwich over the same units
    uses_t: bool = False  # with the degrees of freedom of that

    @property
    def dof(self) -> Array | None:
        return self.first_order.dof if self.first_order is not None and self.uses_t else None

    @functools.cached_property
    def deviations(self) -> Array:
        finite = np.isfinite(self.matrix)
        count = finite.sum(axis=1, keepdims=True)
        with numerics():
            mean = np.where(finite, self.matrix, 0).sum(axis=1, keepdims=True) / count
            return np.where(finite, self.matrix - mean, 0) / np.sqrt(np.where(count > 1, count - 1, np.nan))

    @functools.cached_property
    def std_error(self) -> Array:
        return np.linalg.norm(self.deviations, axis=1)

    def covariance(self) -> Array:
        return self.deviations @ self.deviations.T

    def combined(self, values: Array, inputs: Array, combination: Combination) -> "Draws":
        first_order = None if self.first_order is None else self.first_order.combined(values, inputs, combination)
        return dataclasses.replace(self, matrix=combination.value(self.matrix[inputs.T]), first_order=first_order)

    @functools.cached_property
    def _defined(self) -> Array:
        return (~np.isnan(self.matrix)).sum(axis=1)

    @property
    def most_rank(self) -> int:
        """That their covariance can have."""
        return int(self._defined.max()) - 1

    def limits(self, conf_level: float) -> tuple[Array, Array]:
        ordered, rows = np.sort(np.clip(self.matrix, -_HUGE, _HUGE), axis=1), np.arange(len(self.matrix))
        ends = []
        for tail in ((1 - conf_level) / 2, (1 + conf_level) / 2):
            position = tail * np.maximum(self._defined - 1, 0)
            below, above = ordered[rows, np.floor(position).astype(int)], ordered[rows, np.ceil(position).astype(int)]
            end = below + (above - below) * (position % 1)
            ends.append(np.where(np.abs(end) > _HUGE * 1e-20, np.copysign(np.inf, end), end))
        return ends[0], ends[1]

    @property
    def least_tail(self) -> Array:
        """(estimates,): what `tails` gives where no draw is in one."""
        return 1 / (self._defined + 1)

    def tails(self, null: float | Array) -> tuple[Array, Array]:
        """The shares of draws at or below, and at or above, a value; never 0, since draws are finite in number."""
        null = np.reshape(null, (-1, 1))
        count = np.where(self._defined > 1, self._defined + 1, np.nan)
        return ((self.matrix <= null).sum(axis=1) + 1) / count, ((self.matrix >= null).sum(axis=1) + 1) / count


@dataclass(frozen=True, eq=False)
class Separate(Spread):
    """Each value's own uncertainty, for row-level results too large to keep the joint one."""

    errors: Array  # (estimates,), as the others are
    own_dof: Array | None = None
    from_draws: tuple[Array, Array, Array] | None = None  # the limits and the p-value
    missing: Array | None = None

    @property
    def missing_information(self) -> Array | None:
        return self.missing

    @property
    def dof(self) -> Array | None:
        return self.own_dof

    @property
    def std_error(self) -> Array:
        return self.errors

    def refusal(self) -> SlopewiseError:
        return SlopewiseError(
            f"This result has {len(self.errors):,} rows, too many to keep their joint uncertainty. "
            "Ask for averages, or for the rows that you need with newdata=."
        )

    def covariance(self) -> Array:
        raise self.refusal()

    def combined(self, values: Array, inputs: Array, combination: Combination) -> Spread:
        raise self.refusal()


class Unrelated(Separate):
    """Of several models, each of which was asked on its own."""

    def refusal(self) -> SlopewiseError:
        return SlopewiseError(
            "It is not known how these models' estimates covary. Use sw.compare_models, and with a black box among "
            "them give it vcov=sw.Bootstrap(200), which refits all to the same resamples."
        )


def _side_by_side(spreads: Sequence[DeltaMethod], kind: type[IndependentParts] = IndependentParts) -> DeltaMethod:
    widths = {spread.variance: spread.gradients.base.shape[1] for spread in spreads}
    if len(widths) == 1:
        return DeltaMethod(stacked([spread.gradients for spread in spreads]), spreads[0].variance)
    ends = np.cumsum(list(widths.values()))
    spans = {variance: slice(end - width, end) for (variance, width), end in zip(widths.items(), ends, strict=True)}
    gradients = stacked([spread.gradients.times(np.eye(ends[-1])[spans[spread.variance]]) for spread in spreads])
    return DeltaMethod(gradients, kind([(span, variance) for variance, span in spans.items()]))


def _drawn_together(spreads: Sequence[Draws]) -> Draws:
    """Separate fits may well have been drawn with one seed, so their draws are put in different orders."""
    sources, rng, count = [spread.source for spread in spreads], np.random.default_rng(0), spreads[0].matrix.shape[1]
    orders = {source: rng.permutation(count) for source in sources} | {sources[0]: np.arange(count)}
    matrix = np.concatenate([spread.matrix[:, orders[spread.source]] for spread in spreads])
    first_orders = [spread.first_order for spread in spreads if spread.first_order is not None]
    kind = OfSameUnits if len(orders) == 1 else IndependentParts
    first_order = _side_by_side(first_orders, kind) if len(first_orders) == len(spreads) else None
    return dataclasses.replace(
        spreads[0], matrix=matrix, first_order=first_order, uses_t=any(spread.uses_t for spread in spreads)
    )


def joined_spreads(spreads: Sequence[Any]) -> Spread:
    """One after another. They are of one kind, and are independent unless they share a variance or their draws."""
    return _drawn_together(spreads) if isinstance(spreads[0], Draws) else _side_by_side(spreads)
