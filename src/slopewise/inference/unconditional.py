"""Errors that also count the sampling of the rows averaged over, as Stata's vce(unconditional) does."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from slopewise import limits
from slopewise.arrays import Array
from slopewise.data.block import GROUP, INSIDE, Block
from slopewise.data.selection import inside
from slopewise.engine.averages import Averages, Plan
from slopewise.engine.estimand import Estimand
from slopewise.errors import SlopewiseError
from slopewise.estimates.gradients import Gradients
from slopewise.estimates.spread import DeltaMethod
from slopewise.inference.sandwich import Observations, member_of, sandwiches
from slopewise.inference.vcov import Sandwich
from slopewise.model import FittedModel
from slopewise.sampling.covariance import Covariance
from slopewise.sampling.influence import Averaging
from slopewise.sampling.sandwich_variance import SandwichVariance


@dataclass(frozen=True, eq=False)
class _OverRows(Averaging):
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
        group = np.searchsorted(self.averages.groups, block.columns.get(GROUP, np.zeros(block.size, dtype=int)))
        weights = block.shares()
        return group, (1 if weights is None else weights) / self.averages.weights[group]

    def _zero_outside(self, of_rows: Callable[[Block], Array], count: int, block: Block) -> Array:
        """(count, rows). Rows outside `where` are not predicted, since a scenario need not be defined for them."""
        if INSIDE not in block.columns:
            return of_rows(block)
        found = np.zeros((count, block.size))
        if (is_inside := block.columns[INSIDE] == 1).any():
            found[:, is_inside] = of_rows(inside(block))
        return found

    def shares(self, block: Block) -> Array:
        return self._zero_outside(self._shares, self.groups, block)

    def influence(self, block: Block) -> Array:
        return self._zero_outside(self._influence, len(self.group_of_estimates), block)

    def _shares(self, block: Block) -> Array:
        group, shares = self._groups_and_shares(block)
        return (group == np.arange(self.groups)[:, None]) * shares

    def _influence(self, block: Block) -> Array:
        (inputs, slopes), (group, shares) = self._partials, self._groups_and_shares(block)
        values = np.concatenate(list(self.plan.row_values(block)), axis=1).transpose(1, 2, 0)
        deviations = (values - self.averages.values[:, group]) * shares[:, None]  # (averages, rows, outcomes)
        direct = sum(slopes[..., k][:, group] * deviations[inputs[:, k]] for k in range(inputs.shape[1]))
        influence = np.zeros((len(inputs), self.groups, self.plan.outcomes, block.size))
        influence[:, group, :, np.arange(block.size)] = np.nan_to_num(direct, posinf=0, neginf=0).swapaxes(0, 1)
        return influence.reshape(-1, block.size)


def unconditional(
    model: FittedModel, vcov: Sandwich, plan: Plan, estimand: Estimand, averages: Averages, gradients: Gradients
) -> tuple[DeltaMethod, Covariance]:
    """The spread of the estimates whose `gradients` in the parameters are given, and the covariance behind it."""
    member, sample, population = member_of(model, vcov), model.fitted("This vcov")[1], estimand.population
    if not population.is_sample:
        raise SlopewiseError(
            "vcov='unconditional' counts the sampling of the estimation rows, so it needs averages over them. "
            "Drop newdata= and set values with at=, or use vcov='robust'."
        )
    count, groups = len(gradients), len(averages.groups)
    limits.JOINT_ESTIMATES.check(count, "With unconditional errors, the question", "Ask for fewer groups.")
    size, group_of_estimates = (
        min(plan.block_rows, max(256, (1 << 20) // count)),
        np.arange(count) // plan.outcomes % groups,
    )
    observations = Observations(
        sample, population.whole, None if population.merged is population.rows else population.merged
    )
    averaging = _OverRows(plan, averages, size, groups, group_of_estimates)
    (found,) = sandwiches([model], [member], vcov, observations, averaging)
    variance = found.variance
    assert isinstance(variance, SandwichVariance) and variance.averaged is not None
    if model.foreign is not None and not variance.is_corrected:
        variance = dataclasses.replace(variance, residual_dof=model.foreign.dof)
    coordinates = gradients.take() @ found.root
    coordinates[:, -count:] += np.eye(count)
    return DeltaMethod(Gradients(coordinates), variance), dataclasses.replace(
        found, label=f"unconditional, {found.label}"
    )
