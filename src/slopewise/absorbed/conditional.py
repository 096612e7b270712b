"""The exact conditional likelihood of a logit, by Gail, Lubin and Rubinstein's (1981) recursion.

Given that a set has k events, the sum T of their predictors has the log likelihood b'T - log B, where B sums exp(b'T)
over every choice of k rows. The score is T less its mean under those weights, and the information its covariance.
"""

import dataclasses
import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from slopewise import limits
from slopewise.absorbed.factors import Factor, Factors
from slopewise.absorbed.information import Information, Weighted
from slopewise.absorbed.panel import all_panels, spelt_out
from slopewise.arrays import Array
from slopewise.data.block import COUNT, OUTCOME, WEIGHT, Block, runs
from slopewise.data.rows import MemoryRows, Rows, in_one_block
from slopewise.data.sample import Sample
from slopewise.data.variables import Variable
from slopewise.errors import SlopewiseError
from slopewise.families.equations import Quantity
from slopewise.fitting.fit import Estimator, Statistics, information_criteria
from slopewise.fitting.rank import inverse_root
from slopewise.predictors.base import Target
from slopewise.predictors.estimability import Estimability
from slopewise.predictors.regression import Regression
from slopewise.predictors.specification import Specification
from slopewise.sampling.influence import WholeUnitScores

SET = "\0set"
_CHUNK_NUMBERS = 1 << 20


@dataclass(frozen=True, eq=False, kw_only=True)
class ConditionalRegression(Regression):
    sets: Factor

    @property
    def factors(self) -> Factors:
        return Factors((self.sets,))

    @property
    def absorbed(self) -> dict[str, int]:
        return {self.sets.name: self.sets.groups}

    def _named(self, target: Target) -> Quantity:
        if target.equation is None and target.name != "link":
            raise SlopewiseError(
                "A conditional logit has no probabilities, because it does not estimate the sets' own effects. Use "
                "odds_ratios or type='link'; for effects on the probability, fit family='linear', or a logit with "
                f"(1 | {self.sets.name.replace('^', ':')})."
            )
        return super()._named(target)


class SetLikelihoods(NamedTuple):
    """Of each set."""

    objective: Array  # (sets,)
    score: Array  # (sets, columns)
    information: Array  # (sets, columns, columns)


def _moments(columns: Array, eta: Array, y: Array) -> SetLikelihoods:
    """For sets with one size and one number of events. `columns` is (sets, size, columns), the others (sets, size)."""
    (sets, size, width), events = columns.shape, int(y[0].sum())
    # For each number of events among the rows so far: log B, and the mean and covariance of T.
    log_total = np.full((sets, events + 1), -np.inf)
    mean, covariance = np.zeros((sets, events + 1, width)), np.zeros((sets, events + 1, width, width))
    log_total[:, 0] = 0
    for row in range(size):
        low, high = max(1, events - (size - 1 - row)), min(row + 1, events)
        own, fewer = slice(low, high + 1), slice(low - 1, high)
        with_row = log_total[:, fewer] + eta[:, row, None]
        log_total[:, own] = np.logaddexp(log_total[:, own], with_row)
        share = np.exp(with_row - log_total[:, own])[..., None]
        gap = mean[:, fewer] + columns[:, row, None] - mean[:, own]
        between = ((1 - share) * gap)[..., None] * gap[..., None, :]
        covariance[:, own] += share[..., None] * (covariance[:, fewer] - covariance[:, own] + between)
        mean[:, own] += share * gap
    observed = np.einsum("gn,gnc->gc", y, columns)
    return SetLikelihoods((y * eta).sum(axis=1) - log_total[:, -1], observed - mean[:, -1], covariance[:, -1])


@dataclass(frozen=True, eq=False)
class _Sets:
    """Those with both outcomes. One with more events than not is turned over, which leaves its likelihood as it is."""

    ids: Array  # (sets,)
    batches: list[tuple[Array, Array, Array]]  # X, the offset and y, as `_moments` takes them

    @classmethod
    def of(cls, codes: Array, columns: Array, offset: Array, y: Array) -> "_Sets":
        """`columns` is (rows, columns), and the others are (rows,)."""
        sizes, events = np.bincount(codes), np.bincount(codes, y).astype(np.intp)
        order, starts, fewer = (
            np.argsort(codes, kind="stable"),
            np.cumsum(sizes) - sizes,
            np.minimum(events, sizes - events),
        )
        remedy = "With sets so large, family='logit' has little bias, and is quick."
        limits.CONDITIONAL_STEPS.check(int(sizes @ fewer) * columns.shape[1] ** 2, "The conditional likelihood", remedy)
        ids, batches = [], []
        for size, count in sorted({*zip(sizes.tolist(), fewer.tolist(), strict=True)}):
            alike = np.flatnonzero((sizes == size) & (fewer == count) & (fewer > 0))
            step = max(1, _CHUNK_NUMBERS // ((count + 1) * columns.shape[1] ** 2))
            for own in (alike[some] for some in runs(len(alike), step)):
                rows, sign = order[starts[own, None] + np.arange(size)], np.where(events[own] > count, -1, 1)[:, None]
                batches.append((columns[rows] * sign[..., None], offset[rows] * sign, (y[rows] == (sign > 0)) * 1.0))
                ids.append(own)
        return cls(np.concatenate(ids), batches)

    def moments(self, coefficients: Array) -> SetLikelihoods:
        """At (columns,)."""
        each = [_moments(columns, columns @ coefficients + offset, y) for columns, offset, y in self.batches]
        return SetLikelihoods(*map(np.concatenate, zip(*each, strict=True)))


def _climb(sets: _Sets, weights: Array, coefficients: Array, kept: Array) -> tuple[Array, SetLikelihoods]:
    """From (columns,), of which those `kept` are free. `weights` is (sets,)."""
    at = sets.moments(coefficients)
    for _ in range(30):
        step, information = np.zeros(len(coefficients)), np.tensordot(weights, at.information, 1)[np.ix_(kept, kept)]
        scale = 1 / np.sqrt(information.diagonal() + 1e-300)
        step[kept] = (
            scale * np.linalg.lstsq(information * scale * scale[:, None], scale * (weights @ at.score)[kept])[0]
        )
        if max(np.abs(columns @ step).max() for columns, _, _ in sets.batches) < 1e-8:
            if np.linalg.eigvalsh(information * scale * scale[:, None]).min(initial=1) < 1e-12:
                break
            return coefficients + step, at
        objective = weights @ at.objective
        for _ in range(30):
            if weights @ (at := sets.moments(coefficients + step)).objective >= objective - 1e-11 * abs(objective):
                break
            step /= 2
        coefficients = coefficients + step
    raise SlopewiseError(
        "The conditional logit did not converge: some predictor separates the events from the others within the sets, "
        "so its odds ratio is infinite. Drop it, or merge its levels."
    )


@dataclass(frozen=True, eq=False)
class SetScores(WholeUnitScores):
    """A row here is a whole set."""

    at: SetLikelihoods
    whitening: Array
    root: Array

    def of_predictors(self, block: Block) -> Array:
        return self.at.score[block.columns[SET]].T * block.columns.get(WEIGHT, 1.0)

    def curvatures(self, block: Block) -> Array:
        own, weights = np.moveaxis(self.at.information[block.columns[SET]], 0, -1), block.columns.get(WEIGHT)
        return own[None] if weights is None else np.array([own * weights, own * weights**2])

    def informs(self, block: Block) -> Array:
        return np.ones(block.size, dtype=bool)


@dataclass(frozen=True, eq=False)
class ConditionalFit(Estimator):
    regression: ConditionalRegression
    codes: Array  # (rows,): each one's set
    first_rows: Array  # (sets,): of those with both outcomes
    weights: Array  # (sets,)
    at: SetLikelihoods
    null_objective: float
    kept: Array  # the positions of the coefficients that the data settle
    sets: _Sets

    @classmethod
    def of(cls, specification: Specification, variables: list[Variable], block: Block) -> "ConditionalFit":
        factor, y = Factor.of(variables, block), block.columns[OUTCOME]
        codes, (columns, offset), weights = (
            factor.codes(block.columns),
            spelt_out(specification, block),
            block.fit_weights_or_ones(),
        )
        first_rows = np.unique(codes, return_index=True)[1]
        if (y % 1).any() or COUNT in block.columns or (weights != weights[first_rows][codes]).any():
            raise SlopewiseError(
                "A conditional logit needs a row for each observation, with an outcome of 0 or 1, and any "
                "sample_weights the same throughout a set. Repeat the rows in place of freq_weights or trials."
            )
        if not (informs := (np.bincount(codes, y) % np.bincount(codes) > 0)[codes]).any():
            raise SlopewiseError(f"No set of {factor.name} has both outcomes, so none is informative. Check the sets.")
        factors = Factors((factor,))
        panels = all_panels(specification, factors, in_one_block(block))
        plain = Information.of(panels, lambda own: Weighted(own.dummies, own.columns, informs[own.positions] * 1.0))
        within = columns - plain.explained[codes]
        if not len(plain.kept):
            raise SlopewiseError(f"No predictor varies within the sets of {factor.name}. Add one that does.")
        sets = _Sets.of(codes, within, offset, y)
        own_weights = weights[first_rows[sets.ids]]
        coefficients, at = _climb(sets, own_weights, np.zeros(columns.shape[1]), plain.kept)
        estimability = None
        if plain.null_space.size:
            lengths = np.sqrt(np.mean(columns**2, axis=0) + ~columns.any(axis=0))
            aliased = plain.null_space / np.abs(plain.null_space * lengths[:, None]).max(axis=0)
            dropped = ~np.isin(np.arange(len(lengths)), plain.kept)
            estimability = Estimability.of_collinear(specification, lengths, dropped, aliased)
        regression = ConditionalRegression(specification, coefficients, estimability, sets=factor)
        null = float(own_weights @ sets.moments(0 * coefficients).objective)
        return cls(regression, codes, first_rows[sets.ids], own_weights, at, null, plain.kept, sets)

    @property
    def predictor(self) -> ConditionalRegression:
        return self.regression

    @property
    def total_weight(self) -> float:
        return float(self.weights.sum())

    @functools.cached_property
    def root(self) -> Array:
        """(parameters, coordinates): of the inverse information."""
        information = np.tensordot(self.weights, self.at.information, 1)[np.ix_(self.kept, self.kept)]
        found = np.zeros((len(self.regression.parameters), len(self.kept)))
        found[self.kept] = inverse_root(information)
        return found

    @property
    def scores(self) -> SetScores:
        return SetScores(self.at, self.root, self.root)

    def climbed(self, coefficients: Array, free: Array) -> tuple[Array, float]:
        """The peak over those at the positions `free`, with the others as they are; and its height."""
        found, at = _climb(self.sets, self.weights, coefficients, free)
        return found, float(self.weights @ at.objective)

    def by_set(self, sample: Sample) -> Sample:
        """With a row for each informative set."""
        rows = sample.rows
        assert isinstance(rows, MemoryRows)
        block = rows.block.take(self.first_rows).with_columns({SET: np.arange(len(self.first_rows))})
        own = MemoryRows(block, rows.source, rows.positions[self.first_rows])
        return dataclasses.replace(sample, rows=own, compact=own, nobs=block.size)

    @property
    def mean_parameters(self) -> int:
        return len(self.kept)

    def refit(self, rows: Rows) -> Estimator:
        raise NotImplementedError

    def residual_dof(self, nobs: int) -> int:
        return nobs - len(self.kept)

    def statistics(self, sample: Sample) -> Statistics:
        scale, count = len(self.weights) / self.weights.sum(), len(self.kept)
        own, null = float(self.weights @ self.at.objective * scale), float(self.null_objective * scale)
        found: Statistics = {"log_likelihood": own, "null_log_likelihood": null, "mcfadden": 1 - own / null}
        return found if sample.has_sampling_weights else found | information_criteria(own, count, sample.nobs)
