"""Three or more outcomes with no order. Each but the first has a linear predictor: its log-odds against the first.

The derivatives are written out, because every probability depends on every predictor (Greene 2018, section 18.2).
"""

import functools
from collections.abc import Sequence

import numpy as np

from slopewise.arrays import Array
from slopewise.families.base import Contributions, Family, Start, diagonal
from slopewise.families.curves import LinearPredictor
from slopewise.families.equations import Boundary, Equation, Outcomes, Quantity, Ratio
from slopewise.families.responses import ByEquation, Expansion, LinkScale, Response
from slopewise.sources.table import level_text


def literal(level: object) -> str:
    """A level's text, fit to stand in a phrase that is formatted later."""
    return level_text(level).replace("{", "{{").replace("}", "}}")


def _with_base(values: Array, base: float = 0) -> Array:
    """(predictors, ...) to (outcomes, ...)."""
    return np.concatenate([np.full_like(values[:1], base), values])


@functools.cache
def _pair_signs(outcomes: int) -> Array:
    """(outcomes, predictors, pairs): the pair k < j adds (e_k - e_j)(e_k - e_j)' to the derivatives."""
    first, second = np.triu_indices(outcomes, 1)
    gaps = np.eye(outcomes)[:, first] - np.eye(outcomes)[:, second]
    return gaps[:, None] * gaps[1:]


class _SoftmaxExpansion(Expansion):
    def __init__(self, eta: LinearPredictor) -> None:
        if (odds := eta.moderate_exp(1)) is None:
            every = _with_base(eta.total)
            odds = np.exp(every - every.max(axis=0))
        else:
            odds = _with_base(odds, 1)
        odds /= odds.sum(axis=0)
        self.value, self.mixture = odds, _pair_signs(len(odds))

    def _own_less_share(self, weights: Array) -> Array:
        """weights[k] (k is j) - p[k] weights[j], for outcomes k and predictors j. `weights` is (outcomes, ...)."""
        gradient = self.value[:, None] * -weights[None, 1:]
        for predictor in range(len(weights) - 1):
            gradient[predictor + 1, predictor] += weights[predictor + 1]
        return gradient

    @functools.cached_property
    def first(self) -> Array:
        """dp_k / d eta_j = p_k ((k is j) - p_j)."""
        return self._own_less_share(self.value)

    def products(self) -> Array:
        """Since the p sum to 1, each derivative is a sum of the products p_k p_j with k < j, with signs."""
        p, start = self.value, 0
        products = np.empty((len(p) * (len(p) - 1) // 2, *p.shape[1:]))
        for k in range(len(p) - 1):
            np.multiply(p[k], p[k + 1 :], out=products[start : start + len(p) - k - 1])
            start += len(p) - k - 1
        return products

    def gradient(self, *directions: ByEquation) -> ByEquation:
        p, centered = self.value, []
        for (change,) in directions:
            if change is None:
                return []
            centered.append(_with_base(change) - (p[1:] * change).sum(axis=0))
        if not centered:
            return [self.first]
        if len(centered) == 1:
            slope = p * centered[0]
            return [self._own_less_share(slope) - slope[:, None] * p[None, 1:]]
        a, b = centered
        second = p * (a * b - (p * a * b).sum(axis=0))
        mixed = (p * a)[:, None] * (p * b)[None, 1:] + (p * b)[:, None] * (p * a)[None, 1:]
        return [self._own_less_share(second) - second[:, None] * p[None, 1:] - mixed]


class Softmax(Response):
    def at(self, eta: Sequence[LinearPredictor], order: int) -> Expansion:
        return _SoftmaxExpansion(eta[0])


class Multinomial(Family):
    name, title = "multinomial", "Multinomial logistic regression"
    outcome_kind = "categories"

    @property
    def equations(self) -> tuple[Equation, ...]:
        return (Equation("log-odds", labels=self.levels[1:]),)

    @property
    def quantities(self) -> dict[str, Quantity]:
        return {
            "response": Quantity(Softmax(), "probability", outcomes=self.levels),
            "link": Quantity(LinkScale(), "any", "log-odds of {}", self.levels[1:], is_plural=True),
        }

    @property
    def ratio(self) -> Ratio:
        return Ratio("odds", f"odds, against {literal(self.levels[0])}, of {{}}")

    def contributions(self, eta: Sequence[Array], y: Array) -> Contributions:
        shares = _SoftmaxExpansion(LinearPredictor(np.broadcast_to(eta[0], (len(eta[0]), len(y)))))
        own = shares.value[y.astype(np.intp), np.arange(len(y))]
        chosen = y == np.arange(1, len(self.levels))[:, None]
        return Contributions(np.log(own), chosen - shares.value[1:], shares.first[1:])

    def starts(self, y: Array, weights: Array) -> list[Start]:
        return [[0.0]]

    @property
    def boundaries(self) -> tuple[Boundary, ...]:
        """An outcome that never occurs falls away. For the base, that is all the others rising."""
        directions = [np.ones(len(self.levels) - 1), *-np.eye(len(self.levels) - 1)]
        return tuple(
            Boundary(
                0,
                tuple(direction),
                Outcomes(code, code, outside=True),
                f"no {{rows}} has {{outcome}} = {literal(level)}, so its probability there is exactly 0",
                rivals="outcome",
            )
            for code, (level, direction) in enumerate(zip(self.levels, directions, strict=True))
        )

    def sides(self, push: Array) -> Array:
        """Only the outcomes that run up fastest remain possible, and the base stands still."""
        fastest = np.maximum(push.max(axis=0), 0)
        return np.where(push < fastest, -1.0, np.sign(fastest))

    def bearing(self, y: Array, sides: Array) -> Array:
        possible = _with_base(sides) == np.maximum(sides.max(axis=0), 0)
        shares = (possible / possible.sum(axis=0))[1:]
        return diagonal(shares) - shares[:, None] * shares
