"""The information Z'WZ of the model with dummies, Z = [X D], as an operator.

What the effects leave of X, its `within` part, settles the coefficients (Frisch and Waugh 1933). `slopes` is an axis
over the parameters that are not effects.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from slopewise.absorbed.effects import EffectInformation, effect_sums
from slopewise.absorbed.factors import Dummies
from slopewise.absorbed.parts import Parts, Sums
from slopewise.arrays import Array
from slopewise.data.block import runs
from slopewise.fitting.rank import dependence_in

P = TypeVar("P")


@dataclass(frozen=True, eq=False)
class Weighted:
    """Some rows of Z, and their weights in the information."""

    dummies: Dummies
    columns: Array  # (rows, slopes): X
    weights: Array  # (rows,)

    def take(self, rows: Array) -> "Weighted":
        return Weighted(self.dummies.take(rows), self.columns.take(rows, axis=0), self.weights[rows])

    def changes(self, parameters: Array) -> Array:
        """Z times (parameters, ...): (rows, ...). Any slopes that have no column are passed over."""
        found = self.dummies.times(parameters[-self.dummies.size :])
        found += np.dot(self.columns, parameters[: self.columns.shape[1]])
        return found

    def sums(self, values: Array) -> tuple[Array, Sums]:
        """Z' times (rows, ...), for `joined`."""
        return np.dot(self.columns.T, values), self.dummies.part_sums(values)

    def less(self, explained: Array) -> Array:
        """X less D times (effects, slopes): (rows, slopes)."""
        found = self.dummies.times(explained)
        return np.subtract(self.columns, found, out=found)

    def information_sums(self) -> tuple[Any, ...]:
        """For `Information.updated`."""
        with_effects = self.dummies.part_sums(self.columns, self.weights)
        return effect_sums(self.dummies, self.weights), with_effects, weighted_gram(self.columns, self.weights)

    def slope_leverages(self, information: "Information") -> Array:
        """(rows,): the part of each row's leverage that it owes to X."""
        whitened = np.dot(information.root.T, self.less(information.explained).T)
        return self.weights * np.einsum("sn,sn->n", whitened, whitened)

    def effect_leverages(self, information: "Information") -> Array:
        """(rows,): the other part."""
        return self.weights * information.effects.own_variances(self.dummies.places)

    def leverages(self, information: "Information") -> Array:
        """(rows,), of all the observations in a row together."""
        return self.slope_leverages(information) + self.effect_leverages(information)


def joined(sums: tuple[Array, Sums]) -> Array:
    """What `Weighted.sums` gives, as (parameters, ...)."""
    return np.concatenate([sums[0], sums[1].total()])


@dataclass(frozen=True, eq=False)
class Information:
    """It holds no rows."""

    effects: EffectInformation
    explained: Array  # (effects, slopes): the regression of X on the dummies, whose residuals are `within`
    gram: Array  # (slopes, slopes): the information of the slopes, with the effects profiled out
    kept: Array  # the positions of the slopes that the data settle
    null_space: Array  # (slopes, directions): the changes that the effects can undo

    @classmethod
    def of(cls, parts: Parts[P], rows_of: Callable[[P], Weighted], kept: Array | None = None) -> "Information":
        """The rank of X is found, unless `kept` says which columns count."""
        return cls.with_regression(parts, rows_of, None, kept)[0]

    @classmethod
    def with_regression(
        cls,
        parts: Parts[P],
        rows_of: Callable[[P], Weighted],
        outcome: Callable[[P], Array] | None,
        kept: Array | None = None,
    ) -> tuple["Information", Array]:
        """With the least-squares (parameters,) of any `outcome`, (rows,). The second pass takes what D leaves of X."""

        def sums(part: P) -> tuple[Any, ...]:
            rows = rows_of(part)
            each = (rows.columns,) if outcome is None else (rows.columns, outcome(part))
            return effect_sums(rows.dummies, rows.weights), *(rows.dummies.part_sums(own, rows.weights) for own in each)

        def products(part: P) -> tuple[Array, Array]:
            rows = rows_of(part)
            within = rows.less(explained)
            if outcome is None:
                return weighted_gram(within, rows.weights), np.zeros(within.shape[1])
            left = outcome(part) - rows.dummies.times(of_outcome)
            return weighted_gram(within, rows.weights), np.dot(left * rows.weights, within)

        of_effects, *others = parts.reduce(sums)
        effects, totals = EffectInformation(of_effects), [own.total() for own in others]
        explained, of_outcome = (
            effects.solve(totals[0]),
            np.zeros(effects.size) if outcome is None else effects.solve(totals[1]),
        )
        gram, with_outcome = parts.reduce(products)
        if kept is None:
            found = cls._ranked(effects, totals[0], explained, gram)
        else:
            found = cls(effects, explained, gram, kept, np.empty((len(gram), 0)))
        return found, found.original(np.concatenate([found.inverse @ with_outcome, of_outcome]))

    @classmethod
    def _ranked(cls, effects: EffectInformation, totals: Array, explained: Array, gram: Array) -> "Information":
        """`totals`, which is D'WX, and `explained` are (effects, slopes)."""
        squares = gram.diagonal() + np.einsum("es,es->s", totals, explained)
        mean_squares = totals[: effects.first].sum(axis=0) ** 2 / effects.totals[: effects.first].sum()
        is_absorbed = gram.diagonal() <= 1e-13 * np.maximum(squares - mean_squares, 0) + 1e-22 * squares
        gram[is_absorbed], gram[:, is_absorbed] = 0, 0
        found = dependence_in(gram)
        return cls(effects, explained, gram, found.kept, found.null_space)

    def updated(self, sums: tuple[Any, ...]) -> "Information":
        """For other weights, in one pass: from the `information_sums` of rows whose columns are `within`.

        Little of those is left for the dummies to explain, so the subtraction loses few digits.
        """
        of_effects, with_effects, gram = sums
        effects, totals = EffectInformation(of_effects, like=self.effects), with_effects.total()
        more = effects.solve(totals)
        gram = gram - totals.T @ more
        return Information(effects, self.explained + more, (gram + gram.T) / 2, self.kept, self.null_space[:, :0])

    def reweighted(self, parts: Parts[P], rows_of: Callable[[P], Weighted]) -> "Information":
        explained = self.explained

        def sums(part: P) -> tuple[Any, ...]:
            rows = rows_of(part)
            return Weighted(rows.dummies, rows.less(explained), rows.weights).information_sums()

        return self.updated(parts.reduce(sums))

    def widened(self, *, is_kept: bool) -> "Information":
        """With a last slope whose column is zero."""
        kept = np.append(self.kept, self.slopes) if is_kept else self.kept
        explained, null_space = np.pad(self.explained, [(0, 0), (0, 1)]), np.empty((self.slopes + 1, 0))
        return Information(self.effects, explained, np.pad(self.gram, (0, 1)), kept, null_space)

    @property
    def size(self) -> int:
        """How many parameters there are."""
        return sum(self.explained.shape)

    @property
    def slopes(self) -> int:
        return len(self.gram)

    @functools.cached_property
    def root(self) -> Array:
        """(slopes, slopes): of `inverse`. A negative eigenvalue changes sign, so that Newton's step goes uphill."""
        block, found = np.ix_(self.kept, self.kept), np.zeros(self.gram.shape)
        scale = 1 / np.sqrt(np.abs(self.gram.diagonal()[self.kept]) + 1e-300)
        values, vectors = np.linalg.eigh(self.gram[block] * scale * scale[:, None])
        found[block] = scale[:, None] * vectors / np.sqrt(np.maximum(np.abs(values), 1e-15))
        return found

    @functools.cached_property
    def inverse(self) -> Array:
        return self.root @ self.root.T

    def concentrated(self, gradients: Array) -> Array:
        """(estimates, parameters) to (estimates, slopes): the gradients, if the effects follow the slopes."""
        return gradients[:, : self.slopes] - gradients[:, self.slopes :] @ self.explained

    def as_sums(self, gradients: Array) -> Array:
        """(estimates, parameters) for [X D], to (parameters, estimates) for [within D]. NaN becomes 0."""
        known = np.where(np.isfinite(gradients).all(axis=1, keepdims=True), gradients, 0)
        return np.concatenate([self.concentrated(known).T, known[:, self.slopes :].T])

    def original(self, directions: Array) -> Array:
        """(parameters, ...) for [within D], to the same for [X D]."""
        slopes = directions[: self.slopes]
        return np.concatenate([slopes, directions[self.slopes :] - self.explained @ slopes])

    def solve(self, sums: Array) -> Array:
        """For [within D], whose information is block-diagonal: (parameters, ...) to the same."""
        return np.concatenate([self.inverse @ sums[: self.slopes], self.effects.solve(sums[self.slopes :])])


def weighted_gram(columns: Array, weights: Array) -> Array:
    """X' diag(w) X, from (rows, slopes) and (rows,), in runs that stay in cache."""
    step, total = max(1024, (1 << 15) // max(columns.shape[1], 1)), np.zeros((columns.shape[1],) * 2)
    is_plain = bool((weights == 1).all())
    for some in runs(len(columns), step):
        own = columns[some]
        total += np.dot(own.T if is_plain else np.multiply(own.T, weights[some], order="C"), own)
    return total
