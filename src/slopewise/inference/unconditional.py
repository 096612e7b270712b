"""Errors that also count the sampling of the rows averaged over, as Stata's vce(unconditional) does."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from slopewise import limits
from slopewise.arrays import Array
from slopewise.data.block import GROUP, INSIDE, Block
from slopewise.data.groups import Segments
from slopewise.data.selection import inside
from slopewise.engine.averages import Averages, Outputs, Plan
from slopewise.engine.estimand import Estimand
from slopewise.errors import SlopewiseError
from slopewise.estimates.gradients import Gradients
from slopewise.estimates.spread import DeltaMethod
from slopewise.inference.joint import joint_sandwiches
from slopewise.inference.sandwich import Observations, member_of, sandwiches
from slopewise.inference.vcov import Sandwich
from slopewise.model import FittedModel
from slopewise.sampling.covariance import Covariance
from slopewise.sampling.designs import SurveyDesign
from slopewise.sampling.influence import Averaging, GroupedAveraging, OwnGroup
from slopewise.sampling.sandwich_variance import SandwichVariance

_MOST_SUMS = 1 << 21  # of units times estimates, in one block


@dataclass(frozen=True, eq=False)
class _OverRows(GroupedAveraging):
    """An observation with the value h moves an average by w (h - mean) / sum(w) (Wooldridge 2010, problem 12.17)."""

    plan: Plan
    averages: Averages
    block_rows: int
    groups: int
    group_of_estimates: Array

    @functools.cached_property
    def _partials(self) -> tuple[Array, Array]:
        return self.plan.partials(self.averages.values)

    def _groups_and_shares(self, block: Block) -> tuple[Array, Array]:
        """Each (rows,). A row outside `where` has no share, in whichever group."""
        group = np.zeros(block.size, dtype=np.intp)
        if self.groups > 1:
            ids = block.columns[GROUP]
            is_dense = self.averages.groups[-1] == self.groups - 1
            group = np.minimum(ids if is_dense else np.searchsorted(self.averages.groups, ids), self.groups - 1)
        weights = block.shares()
        shares = (1 if weights is None else weights) / self.averages.weights[group]
        return group, np.where(block.columns[INSIDE] == 1, shares, 0) if INSIDE in block.columns else shares

    def shares(self, block: Block) -> Array:
        group, shares = self._groups_and_shares(block)
        return (group == np.arange(self.groups)[:, None]) * shares

    def sum_shares(self, block: Block, segments: Segments) -> Array:
        group, shares = self._groups_and_shares(block)
        return self.sum_by_group(group, (shares * block.counts())[None], segments)[..., 0]

    def summed_rows(self, units: int) -> int:
        return self.plan.block_rows if units * len(self.group_of_estimates) <= _MOST_SUMS else self.block_rows

    def own_group(self, block: Block) -> OwnGroup:
        """Rows outside `where` are not predicted, since a scenario need not be defined for them."""
        group, shares = self._groups_and_shares(block)
        if INSIDE not in block.columns:
            return OwnGroup(group, shares, self._influence(block, group, shares))
        influence = np.zeros((self.places.shape[1], block.size))
        if (is_inside := block.columns[INSIDE] == 1).any():
            influence[:, is_inside] = self._influence(inside(block), group[is_inside], shares[is_inside])
        return OwnGroup(group, shares, influence)

    def sum_influences(self, block: Block, segments: Segments) -> Array:
        if self.groups > 1 or INSIDE in block.columns:
            return super().sum_influences(block, segments)
        # An influence is linear in the rows' values, so those can be summed first.
        sums = self.plan.sum_values(self.plan.predictor.parameters[:, None], block, segments)[..., 0]
        deviations = (sums[:, :-1] - sums[:, -1:] * self.averages.values[:, 0]) / self.averages.weights[0]
        inputs, slopes = self._partials
        direct = np.einsum("soky,oyk->soy", deviations[:, inputs], slopes[:, 0])
        return np.nan_to_num(direct, posinf=0, neginf=0).reshape(len(segments), -1)

    def _influence(self, block: Block, group: Array, shares: Array) -> Array:
        """(outputs times outcomes, rows), from each row's group and share, (rows,)."""
        (inputs, slopes), own = self._partials, group if self.groups > 1 else group[:1]
        values = np.concatenate(list(self.plan.row_values(block)), axis=1).swapaxes(0, 1)
        deviations = values - self.averages.values.swapaxes(1, 2)[..., own]  # (averages, outcomes, rows)
        direct = sum(slopes[..., k].swapaxes(1, 2)[..., own] * deviations[inputs[:, k]] for k in range(inputs.shape[1]))
        direct = (direct * shares).reshape(-1, block.size)
        return direct if np.isfinite(direct.sum()) else np.nan_to_num(direct, posinf=0, neginf=0)


class Averaged(NamedTuple):
    """An estimand of one model, evaluated."""

    model: FittedModel
    estimand: Estimand
    plan: Plan
    averages: Averages
    outputs: Outputs

    @property
    def gradients(self) -> Gradients:
        """In the parameters."""
        assert self.outputs.gradients is not None
        return self.outputs.gradients


def _total_weight(block: Block) -> float:
    return float(block.fit_weights_or_ones().sum())


def unconditional_label(own: Averaged, covariance: Covariance) -> str:
    population, label = own.estimand.population, f"unconditional, {covariance.label}"
    is_weighted = isinstance(covariance.sampling, SurveyDesign) and covariance.sampling.survey.weights is not None
    if is_weighted and population.with_outside is not None:
        return f"{label}, subpopulation {population.rows.reduce(_total_weight):,.0f}"
    return label


def require_sample(estimand: Estimand) -> None:
    if not estimand.population.is_sample:
        raise SlopewiseError(
            "vcov='unconditional' counts the sampling of the estimation rows, so it needs averages over them. "
            "Drop newdata= and set values with at=, or use vcov='robust'."
        )


def _over_rows(own: Averaged, estimates: int) -> _OverRows:
    """`estimates` is the number in the whole question, which sets how many rows a block can hold."""
    require_sample(own.estimand)
    groups, block_rows = len(own.averages.groups), min(own.plan.block_rows, max(256, (1 << 20) // estimates))
    group_of_estimates = np.arange(len(own.gradients)) // own.plan.outcomes % groups
    return _OverRows(own.plan, own.averages, block_rows, groups, group_of_estimates)


def _single_sandwich(own: Averaged, vcov: Sandwich, averaging: Averaging) -> Covariance:
    model, population = own.model, own.estimand.population
    if model.predictor.absorbed:
        from slopewise.inference import absorbed

        return absorbed.sandwich(model, vcov, population.whole, averaging)
    merged = None if population.merged is population.rows else population.merged
    observations = Observations(model.estimated("vcov='unconditional'")[1], population.whole, merged)
    (found,) = sandwiches([model], [member_of(model, vcov, "vcov='unconditional'")], vcov, observations, averaging)
    assert isinstance(found.variance, SandwichVariance)
    if model.foreign is None or found.variance.is_corrected:
        return found
    return dataclasses.replace(found, variance=dataclasses.replace(found.variance, residual_dof=model.foreign.dof))


def unconditional(asked: Sequence[Averaged], vcov: Sandwich) -> list[tuple[DeltaMethod, Covariance]]:
    """For each model, the spread of its estimates and the covariance behind that. They all share one variance."""
    estimates = sum(len(own.gradients) for own in asked)
    limits.JOINT_ESTIMATES.check(
        estimates, "With unconditional errors, the question", "Ask for fewer groups, or use vcov='conditional'."
    )
    averagings = [_over_rows(own, estimates) for own in asked]
    if len(asked) == 1:
        covariances = [_single_sandwich(asked[0], vcov, averagings[0])]
    else:
        rows = [own.estimand.population.whole for own in asked]
        covariances = joint_sandwiches([own.model for own in asked], vcov, rows, averagings)
    # After the models' coordinates, each estimate has one of its own, for the sampling of its rows.
    found, start = [], covariances[0].root.shape[1] - estimates
    for own, covariance in zip(asked, covariances, strict=True):
        count, coordinates = len(own.gradients), own.gradients.take() @ covariance.root
        coordinates[np.arange(count), start + np.arange(count)] += 1
        start += count
        labelled = dataclasses.replace(covariance, label=unconditional_label(own, covariance))
        found.append((DeltaMethod(Gradients(coordinates), covariance.variance), labelled))
    return found
