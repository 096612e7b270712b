"""A fit by maximum likelihood with fixed effects."""

import dataclasses
import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.absorbed import bias
from slopewise.absorbed.climb import (
    LEAST_LOG_ALPHA,
    Panel,
    Point,
    climb,
    least_squares,
    open_sides,
    perfect_groups,
    start,
    with_idle_slope,
)
from slopewise.absorbed.factors import Factors, gathered
from slopewise.absorbed.information import Information
from slopewise.absorbed.predictor import AbsorbedRegression, Correction, Unsettled
from slopewise.arrays import Array
from slopewise.data.block import OUTCOME, WEIGHT, Block, spans
from slopewise.data.inventory import TRIALS
from slopewise.data.rows import Rows
from slopewise.data.sample import Sample, split_trials
from slopewise.design.matrix import Matrix
from slopewise.errors import SlopewiseError
from slopewise.families.base import Family
from slopewise.families.loglinear import LogLinear
from slopewise.families.negbin import NegativeBinomial
from slopewise.families.poisson import Poisson
from slopewise.fitting.fit import Estimator, Statistics
from slopewise.predictors.specification import Specification

ROW = "\0row"


def observations(rows: Rows, like: Block | None = None) -> Block:
    """All of them in one block, in the order of one that they are `like`, which may have fewer columns.

    Rows of trials are split in two, and keep their number under ROW.
    """
    block = gathered(rows, like.columns if like else ())
    return split_trials(block.with_columns({ROW: np.arange(block.size)})) if TRIALS in block.columns else block


def spelt_out(specification: Specification, block: Block, rows: Array | None = None) -> tuple[Array, Array]:
    """The first equation's X, (rows, columns), and its offset, (rows,); of all the rows, or those at these places."""
    design, size = specification.designs[0], block.size if rows is None else len(rows)
    columns, offset = np.empty((size, design.width)), np.zeros(size)
    identity = specification.padded(np.eye(specification.size, design.width), offset=0)[0]
    for span in spans(size, 1 << 14):
        matrix = Matrix.of(design, block.take(span if rows is None else rows[span]))
        columns[span] = (matrix.times(identity)[0, :, 0] if matrix.coded else matrix.dense).T
        if design.offsets:
            offset[span] = matrix.times(specification.padded(np.zeros(specification.size))[0])[0, 0]
    return columns, offset


def _nothing_left() -> SlopewiseError:
    return SlopewiseError(
        "Every row is predicted perfectly, by its groups or by the predictors within them, so nothing is left to "
        "estimate. Absorb fewer factors, drop terms, or use family='linear'."
    )


def _informative(specification: Specification, factors: Factors, block: Block) -> tuple[Panel, Array, Array]:
    """The rows outside perfectly predicted groups; with what `perfect_groups` gives."""
    dummies, y, weights = factors.dummies(block), block.columns[OUTCOME], block.fit_weights_or_ones()
    pushes, informs = perfect_groups(dummies, open_sides(specification.family, y), weights > 0)
    if informs.all():
        return Panel(dummies, *spelt_out(specification, block), y, weights), pushes, informs
    if not len(rows := np.flatnonzero(informs)):
        raise _nothing_left()
    return Panel(dummies.take(rows), *spelt_out(specification, block, rows), y[rows], weights[rows]), pushes, informs


def _with_overdispersion(panel: Panel, family: Family, poisson: Point) -> Point | None:
    """None if alpha is 0."""
    mean, count = np.exp(poisson.eta), panel.columns.shape[1]
    excess = ((panel.y - mean) ** 2 - panel.y) @ panel.weights / (mean**2 @ panel.weights)
    # Even with no excess, groups with large counts may have been fitted closely, and hide a higher peak further out.
    for log_alpha in (float(np.clip(math.log(excess), -6, 2)) if excess > 0 else -1.0, -3.5):
        at = climb(panel, family, np.insert(poisson.parameters, count, log_alpha), poisson.information.kept)
        assert isinstance(at, Point)
        if at.parameters[count] > LEAST_LOG_ALPHA and at.objective > poisson.objective:
            return at
    return None


def _unsettled(panel: Panel, information: Information, slopes: int, pushes: Array, escapes: list[Array]) -> Unsettled:
    """`information` is that of least squares, and like `escapes` it lacks the ancillaries among the `slopes`."""
    rng, count = np.random.default_rng(0), information.slopes

    def random(size: int) -> Array:
        return rng.uniform(1, 2, (size, 2)) * rng.choice([-1, 1], (size, 2))

    lengths, null_space = np.ones(slopes), np.pad(information.null_space, [(0, slopes - count), (0, 0)])
    if null_space.size:
        lengths[:count] = np.abs(panel.columns).max(axis=0) + ~panel.columns.any(axis=0)
        moves = np.abs(null_space) * lengths[:, None]
        null_space = null_space / moves.max(axis=0) * (moves > 1e-7 * moves.max(axis=0))
    own = null_space @ random(null_space.shape[1])
    effects = information.effects.null_vectors(random(panel.dummies.size)) - information.explained @ own[:count]
    effects[np.abs(effects) < 1e-7] = 0
    is_dropped = ~np.isin(np.arange(slopes), [*information.kept, *range(count, slopes)])
    escapes = [np.insert(escape, count, np.zeros(slopes - count)) for escape in escapes]
    rank = len(information.kept) + information.effects.rank
    return Unsettled(rank, is_dropped, null_space, lengths, np.concatenate([own, effects]), pushes, escapes)


@dataclass(frozen=True, eq=False)
class AbsorbedFit(Estimator):
    regression: AbsorbedRegression
    panel: Panel  # the observations that are not predicted perfectly
    informs: Array  # (observations,): true for those
    at: Point
    block: Block  # all the observations
    asked: Specification  # before a negative binomial model became a Poisson one
    memo: dict[object, Any] = dataclasses.field(default_factory=dict)  # the latest sandwich's, for its averages

    @classmethod
    def of(cls, specification: Specification, factors: Factors, block: Block) -> "AbsorbedFit":
        family, asked = specification.family, specification
        first = Poisson() if isinstance(family, NegativeBinomial) else family
        (panel, pushes, informs), escapes = _informative(specification, factors, block), list[Array]()
        while True:
            plain = Information.of(panel.dummies, panel.weights, panel.columns)
            if family.is_least_squares:
                at = least_squares(panel, family, plain)
                break
            parameters = start(panel, first, plain)
            plain = dataclasses.replace(plain, within=np.empty(0))  # which is as large as X
            if isinstance(found := climb(panel, first, parameters, plain.kept), Point):
                at = found
                break
            if found.rows.all():
                raise _nothing_left()
            escapes.append(found.escape)
            informs[np.flatnonzero(informs)[found.rows]] = False
            panel = panel.take(np.flatnonzero(~found.rows))
        if first is not family:
            if (wider := _with_overdispersion(panel, family, at)) is None:
                specification = specification.in_family(first)
            at = wider or at
        if isinstance(family, LogLinear):
            at = with_idle_slope(at, np.average(np.exp(family.rate * (panel.y - at.eta)), weights=panel.weights))
        unsettled = _unsettled(panel, plain, specification.size, pushes, escapes)
        regression = AbsorbedRegression(specification, at.parameters, factors=factors, unsettled=unsettled)
        return cls(regression, panel, informs, at, block, asked)

    def bias_corrected(self) -> "AbsorbedFit":
        link = self.regression.family.link
        assert link is not None
        found = bias.correction(self.panel, link, self.at, self.own(self.block.columns.get(WEIGHT)))
        return dataclasses.replace(self, regression=dataclasses.replace(self.regression, correction=found))

    def refit(self, rows: Rows) -> "AbsorbedFit":
        """To the same rows with other weights. The correction for bias follows to first order."""
        own = self.regression
        found = self.of(self.asked, own.factors, gathered(rows))
        if (correction := own.correction) is None:
            return found
        moved = (found.at.parameters - own.parameters)[: len(correction.shift)]
        shift = correction.shift + correction.derivative @ moved
        correction = Correction(shift, correction.derivative, found.at.information.explained)
        return dataclasses.replace(found, regression=dataclasses.replace(found.regression, correction=correction))

    @property
    def predictor(self) -> AbsorbedRegression:
        return self.regression

    def own(self, values: Array | None) -> Array | None:
        """(observations,) to (rows,), of the panel."""
        return values if values is None or len(values) == len(self.panel.y) else values[self.informs]

    @functools.cached_property
    def rank(self) -> int:
        """Of X and the dummies, in all the rows. As in the model with dummies, infinite coefficients count."""
        if self.informs.all():
            return self.regression.unsettled.rank
        dummies, columns = self.regression.factors.dummies(self.block), spelt_out(self.asked, self.block)[0]
        structure = Information.of(dummies, self.block.fit_weights_or_ones(), columns)
        return len(structure.kept) + structure.effects.rank

    @property
    def mean_parameters(self) -> int:
        """Those of groups that are predicted perfectly are left out, as their rows are."""
        return self.regression.unsettled.rank

    def residual_dof(self, nobs: int) -> int:
        return nobs - self.rank

    def dispersion(self, nobs: int) -> float:
        """Pearson's statistic over the residual degrees of freedom, in the families that have one."""
        if not self.regression.family.has_dispersion:
            return 1.0
        return float(np.sum(self.at.scores**2 / self.panel.weights)) / max(self.residual_dof(nobs), 1)

    def _log_likelihood(self, nobs: int) -> float:
        """Sampling weights count as if they averaged 1. Rows that are predicted perfectly add nothing."""
        family, scale = self.regression.family, nobs / self.total_weight
        constant = float(family.constant(self.panel.y) @ self.panel.weights)
        return float(family.log_likelihood(self.at.objective * scale, constant * scale, nobs))

    @functools.cached_property
    def total_weight(self) -> float:
        return float(self.block.fit_weights_or_ones().sum())

    def statistics(self, sample: Sample) -> Statistics:
        family, nobs, (y, weights) = self.regression.family, sample.nobs, (self.panel.y, self.panel.weights)
        own = self._log_likelihood(nobs)
        count = self.rank + family.has_dispersion + isinstance(family, NegativeBinomial)
        found: Statistics = {"log_likelihood": own, "aic": 2 * count - 2 * own, "bic": math.log(nobs) * count - 2 * own}
        if sample.has_sampling_weights or (family.link is not None and (y % 1).any()):
            found |= {"aic": None, "bic": None}
        if not family.is_least_squares:
            return found
        squares, left, y = -2 * self.at.objective, max(self.residual_dof(nobs), 1), y - self.panel.offset
        unexplained = squares / float((y - np.average(y, weights=weights)) ** 2 @ weights)
        slopes = self.at.parameters[: self.at.information.slopes]
        return {
            "r_squared": 1 - unexplained,
            "adj_r_squared": 1 - unexplained * (nobs - 1) / left,
            "within_r_squared": 1 - squares / (squares + float(slopes @ self.at.information.gram @ slopes) + 1e-300),
            "rmse": math.sqrt(squares / self.total_weight * nobs / left),
        } | found
