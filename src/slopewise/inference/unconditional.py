"""Errors that also count the sampling of the rows averaged over, as Stata's vce(unconditional) does."""

import functools
from dataclasses import dataclass

import numpy as np

from slopewise import limits
from slopewise.arrays import Array
from slopewise.data.block import GROUP, Block
from slopewise.engine.averages import Averages, Outputs, Plan
from slopewise.engine.estimand import Estimand
from slopewise.errors import SlopewiseError
from slopewise.estimates.variance import SumOfSquares, signed_root
from slopewise.inference.covariance import cluster_notes, own_sampling, stata_correction
from slopewise.model import FittedModel
from slopewise.sampling.covariance import Covariance
from slopewise.sampling.influence import Influence
from slopewise.sampling.schemes import Observations


@dataclass(frozen=True, eq=False)
class OnAverages(Influence):
    """An observation moves an average by w (h - mean) / sum(w), and through the parameters (Wooldridge 2010, 12.17)."""

    plan: Plan
    averages: Averages
    through_parameters: Influence

    @property
    def block_rows(self) -> int:
        return min(self.plan.block_rows, self.through_parameters.block_rows)

    @functools.cached_property
    def _partials(self) -> tuple[Array, Array]:
        return self.plan.partials(self.averages.values)

    def each(self, block: Block) -> Array:
        averages, (inputs, slopes), shares = self.averages, self._partials, block.shares()
        group = np.searchsorted(averages.groups, block.columns.get(GROUP, np.zeros(block.size, dtype=int)))
        values = np.concatenate(list(self.plan.row_values(block)), axis=1).transpose(1, 2, 0)
        weights = (1 if shares is None else shares) / averages.weights[group]
        deviations = (values - averages.values[:, group]) * weights[:, None]  # (averages, rows, outcomes)
        direct = sum(slopes[:, group, :, k] * deviations[inputs[:, k]].swapaxes(0, 1) for k in range(inputs.shape[1]))
        total = self.through_parameters.each(block).reshape(len(inputs), -1, self.plan.outcomes, block.size)
        total[:, group, :, np.arange(block.size)] += np.nan_to_num(direct, posinf=0, neginf=0)
        return total.reshape(-1, block.size)


def unconditional(model: FittedModel, plan: Plan, estimand: Estimand, averages: Averages, found: Outputs) -> Covariance:
    """The covariance of the estimates themselves, so its root is (estimates, coordinates)."""
    (fit, sample), population = model.fitted("vcov='unconditional'"), estimand.population
    if not population.is_sample:
        raise SlopewiseError(
            "vcov='unconditional' counts the sampling of the estimation rows, so it needs averages over them. "
            "Drop newdata= and set values with at=, or use vcov='robust'."
        )
    limits.JOINT_ESTIMATES.check(len(found.values), "With vcov='unconditional', the question", "Ask for fewer groups.")
    sampling = own_sampling(model, "vcov='unconditional'", "Keep the fit's errors, or use vcov='simulation'")
    assert found.gradients is not None
    influence = OnAverages(plan, averages, fit.influence(np.nan_to_num(found.gradients.take())))
    merged = None if population.merged is population.rows else population.merged
    meat = sampling.meat(influence, Observations(sample, population.rows, merged))
    factor, dof = stata_correction(model, meat)
    root, signs = signed_root(meat.matrix * factor)
    root[found.has_no_error] = np.nan
    variance = SumOfSquares(signs, model.foreign.dof if model.foreign else dof)
    return Covariance(root, variance, f"unconditional, {meat.label}", sampling, cluster_notes(meat, signs))
