"""A fit by maximum likelihood with fixed effects."""

import dataclasses
import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from slopewise.absorbed import bias
from slopewise.absorbed.climb import LEAST_LOG_ALPHA, Peak, Point, climb, magnitudes, start
from slopewise.absorbed.factors import Factors
from slopewise.absorbed.information import Information
from slopewise.absorbed.jacobian import Correction
from slopewise.absorbed.panel import Panel, all_panels, in_fixed_order, observations, panels_of, without_perfect_groups
from slopewise.absorbed.parts import PART_ROWS, Parts
from slopewise.absorbed.predictor import AbsorbedRegression, Unsettled
from slopewise.arrays import Array
from slopewise.data.block import Block
from slopewise.data.rows import MemoryRows, Rows, collected
from slopewise.data.sample import Sample
from slopewise.data.stored import stored
from slopewise.data.streamed import StreamedRows
from slopewise.families.base import Family
from slopewise.families.loglinear import LogLinear
from slopewise.families.negbin import NegativeBinomial
from slopewise.families.poisson import Poisson
from slopewise.fitting.fit import Estimator, Statistics, information_criteria
from slopewise.predictors.estimability import probe_weights
from slopewise.predictors.specification import Specification


class Census(NamedTuple):
    """Of some observations."""

    sizes: Array  # (effects,): how many each group has
    nobs: float
    weight: float
    fractions: int  # outcomes that are not whole numbers

    @classmethod
    def of(cls, panels: Parts[Panel]) -> "Census":
        def sums(panel: Panel) -> tuple[Any, ...]:
            counts = np.ones(len(panel.y)) if panel.counts is None else panel.counts
            fractions = np.count_nonzero(panel.y != np.rint(panel.y))
            return panel.dummies.part_sums(counts), float(counts.sum()), float(panel.weights.sum()), fractions

        sizes, *others = panels.reduce(sums)
        return cls(sizes.total(), *others)


def _with_overdispersion(panels: Parts[Panel], family: Family, poisson: Peak, weight: float) -> Peak | None:
    """None if alpha is 0."""
    parameters, count = poisson.parameters, poisson.information.slopes

    def sums(panel: Panel) -> Array:
        mean = np.exp(panel.eta(parameters))
        return np.array([(panel.y - mean) ** 2 - panel.y, mean**2]) @ panel.weights

    excess = float(np.divide(*panels.reduce(sums)))
    # Even with no excess, groups with large counts may have been fitted closely, and hide a higher peak further out.
    for log_alpha in (float(np.clip(math.log(excess), -6, 2)) if excess > 0 else -1.0, -3.5):
        found = climb(panels, family, np.insert(parameters, count, log_alpha), poisson.information, weight)
        assert isinstance(found, Peak)
        if found.parameters[count] > LEAST_LOG_ALPHA and found.objective > poisson.objective:
            return found
    return None


def _with_smearing(panels: Parts[Panel], family: LogLinear, peak: Peak, weight: float) -> Peak:
    parameters = peak.parameters
    total = panels.reduce(lambda panel: np.exp(family.rate * (panel.y - panel.eta(parameters))) @ panel.weights)
    return peak.with_idle_slope(total / weight)


def _unsettled(
    panels: Parts[Panel], information: Information, slopes: int, pushes: Array, escapes: list[Array]
) -> Unsettled:
    """`information` is that of least squares, and like `escapes` it lacks the ancillaries among the `slopes`."""
    rng, count = np.random.default_rng(0), information.slopes
    lengths, null_space = np.ones(slopes), np.pad(information.null_space, [(0, slopes - count), (0, 0)])
    if null_space.size:
        largest = magnitudes(panels)
        lengths[:count] = largest + (largest == 0)
        moves = np.abs(null_space) * lengths[:, None]
        null_space = null_space / moves.max(axis=0) * (moves > 1e-7 * moves.max(axis=0))
    own = null_space @ probe_weights(rng, null_space.shape[1])
    effects = information.effects.null_vectors(probe_weights(rng, information.effects.size))
    effects -= information.explained @ own[:count]
    effects[np.abs(effects) < 1e-7] = 0
    is_dropped = ~np.isin(np.arange(slopes), [*information.kept, *range(count, slopes)])
    escapes = [np.insert(escape, count, np.zeros(slopes - count)) for escape in escapes]
    rank = len(information.kept) + information.effects.rank
    return Unsettled(rank, is_dropped, null_space, lengths, np.concatenate([own, effects]), pushes, escapes)


@dataclass(frozen=True, eq=False)
class AbsorbedFit(Estimator):
    regression: AbsorbedRegression
    peak: Peak
    panels: Parts[Panel]  # the observations that are not predicted perfectly
    points: Parts[Point]  # those at the estimate
    of_all: Census
    unpushed: Census  # of those outside the groups that are predicted perfectly
    informative: Census  # of the panels
    asked: Specification  # before a negative binomial model became a Poisson one
    shifts: bias.Shifts | None = None  # that correct it for bias
    memo: dict[object, Any] = dataclasses.field(default_factory=dict)  # the latest sandwich's, for its averages

    @classmethod
    def of(cls, specification: Specification, factors: Factors, rows: Rows) -> "AbsorbedFit":
        """`rows` are observations."""
        family, asked, escapes = specification.family, specification, list[Array]()
        first = Poisson() if isinstance(family, NegativeBinomial) else family
        working = stored(rows, PART_ROWS) if isinstance(rows, StreamedRows) else rows
        of_all = Census.of(panels := all_panels(specification, factors, working))
        panels, pushes = without_perfect_groups(panels, family, factors)
        unpushed = informative = Census.of(panels) if pushes.any() else of_all
        while True:
            plain, parameters = start(panels, first)
            if family.is_least_squares:
                peak = Peak(family, parameters, plain)
                break
            if isinstance(found := climb(panels, first, parameters, plain, informative.weight), Peak):
                peak = found
                break
            escapes.append(found.escape)
            informative = Census.of(panels := panels.mapped(found.others))
        if first is not family:
            if (wider := _with_overdispersion(panels, family, peak, informative.weight)) is None:
                specification = specification.in_family(first)
            peak = wider or peak
        if isinstance(family, LogLinear):
            peak = _with_smearing(panels, family, peak, informative.weight)
        unsettled = _unsettled(panels, plain, specification.size, pushes, escapes)
        if working is not rows:
            panels = dataclasses.replace(panels, rows=rows)
        regression = AbsorbedRegression(specification, peak.parameters, factors=factors, unsettled=unsettled)
        return cls(regression, peak, panels, panels.mapped(peak.point), of_all, unpushed, informative, asked)

    def bias_corrected(self) -> "AbsorbedFit":
        link = self.regression.family.link
        assert link is not None
        plain = self.peak.parameters[: self.information.slopes]
        return self._shifted(bias.correction(self.points, link, self.information, plain))

    def _shifted(self, shifts: bias.Shifts) -> "AbsorbedFit":
        """The predictor's own parameters serve the response, and its correction leads from those to the link's."""
        (of_link, of_response), information, parameters = shifts, self.information, self.peak.parameters
        if of_response.value.any():
            parameters = parameters + information.original(np.pad(of_response.value, (0, information.effects.size)))
        derivative = (of_link.derivative - of_response.derivative) @ np.linalg.inv(of_response.jacobian)
        correction = Correction(of_link.value - of_response.value, derivative, information.explained)
        regression = dataclasses.replace(self.regression, parameters=parameters, correction=correction)
        return dataclasses.replace(self, regression=regression, shifts=shifts)

    def refit(self, rows: Rows) -> "AbsorbedFit":
        """To the same rows with other weights. The correction for bias follows to first order."""
        found = self.of(self.asked, self.regression.factors, rows)
        if self.shifts is None:
            return found
        change = (found.peak.parameters - self.peak.parameters)[: self.information.slopes]
        return found._shifted(bias.Shifts(*(own.after(change) for own in self.shifts)))

    @property
    def predictor(self) -> AbsorbedRegression:
        return self.regression

    @property
    def information(self) -> Information:
        return self.peak.information

    # For the jobs that need every row at once.

    @property
    def held(self) -> "AbsorbedFit":
        """The same fit, with its rows in memory."""
        return self._collected if self.panels.is_streamed else self

    @functools.cached_property
    def _collected(self) -> "AbsorbedFit":
        rows = collected(self.panels.rows)
        panels = panels_of(
            in_fixed_order(rows, rows.block.columns),
            self.regression.factors,
            self.asked.designs[0].width,
            self.panels.build,
        )
        return dataclasses.replace(self, panels=panels, points=panels.mapped(self.peak.point), memo={})

    @property
    def block(self) -> Block:
        """All the observations."""
        rows = self.held.panels.rows
        assert isinstance(rows, MemoryRows)
        return rows.block

    def held_observations(self, rows: Rows) -> Rows:
        """Of the estimation rows with any further columns, in the order of `block`."""
        if isinstance(rows, MemoryRows):
            return observations(rows)
        return in_fixed_order(collected(observations(collected(rows))), self.block.columns)

    # Statistics.

    def with_perfect_rows(self) -> Parts[Panel]:
        """The panels of all the observations."""
        if self.informative.nobs == self.of_all.nobs:
            return self.panels
        return all_panels(self.asked, self.regression.factors, self.panels.rows)

    @functools.cached_property
    def rank(self) -> int:
        """Of X and the dummies, in all the rows. As in the model with dummies, infinite coefficients count."""
        if self.informative.nobs == self.of_all.nobs:
            return self.regression.unsettled.rank
        structure = Information.of(self.with_perfect_rows(), lambda panel: panel)
        return len(structure.kept) + structure.effects.rank

    @property
    def mean_parameters(self) -> int:
        """Those of groups that are predicted perfectly are left out, as their rows are."""
        return self.regression.unsettled.rank

    def residual_dof(self, nobs: int) -> int:
        return nobs - self.rank

    @functools.cached_property
    def _squares(self) -> float:
        """Pearson's statistic, in the families that have a dispersion."""
        return self.points.reduce(lambda at: float(np.sum(at.scores**2 / at.panel.weights)))

    @property
    def objective(self) -> float:
        return -self._squares / 2 if self.regression.family.is_least_squares else self.peak.objective

    def dispersion(self, sample: Sample) -> float:
        return self._squares / max(self.residual_dof(sample.nobs), 1) if self.regression.family.has_dispersion else 1.0

    def _log_likelihood(self, nobs: int) -> float:
        """Sampling weights count as if they averaged 1. Rows that are predicted perfectly add nothing."""
        family, scale = self.regression.family, nobs / self.total_weight
        constant = self.panels.reduce(lambda panel: float(family.constant(panel.y) @ panel.weights))
        return float(family.log_likelihood(self.objective * scale, constant * scale, nobs))

    @property
    def total_weight(self) -> float:
        return self.of_all.weight

    def statistics(self, sample: Sample) -> Statistics:
        family, nobs, own = self.regression.family, sample.nobs, self._log_likelihood(sample.nobs)
        count = self.rank + family.has_dispersion + isinstance(family, NegativeBinomial)
        found: Statistics = {"log_likelihood": own, **information_criteria(own, count, nobs)}
        if sample.has_sampling_weights or (family.link is not None and self.has_fractions):
            found |= {"aic": None, "bic": None}
        if not family.is_least_squares:
            return found
        squares, left = self._squares, max(self.residual_dof(nobs), 1)
        mean = self.panels.reduce(lambda panel: (panel.y - panel.offset) @ panel.weights) / self.total_weight
        unexplained = squares / self.panels.reduce(
            lambda panel: float((panel.y - panel.offset - mean) ** 2 @ panel.weights)
        )
        slopes = self.peak.parameters[: self.information.slopes]
        return {
            "r_squared": 1 - unexplained,
            "adj_r_squared": 1 - unexplained * (nobs - 1) / left,
            "within_r_squared": 1 - squares / (squares + float(slopes @ self.information.gram @ slopes) + 1e-300),
            "rmse": math.sqrt(squares / self.total_weight * nobs / left),
        } | found

    @property
    def has_fractions(self) -> bool:
        return self.of_all.fractions > 0
