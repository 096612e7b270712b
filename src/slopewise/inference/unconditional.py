"""Errors that also count the sampling of the rows averaged over, as Stata's vce(unconditional) does."""

from dataclasses import dataclass

import numpy as np

from slopewise import limits
from slopewise.arrays import Array
from slopewise.data.block import GROUP, Block
from slopewise.engine.averages import Averages, Plan
from slopewise.engine.estimand import Estimand
from slopewise.errors import SlopewiseError
from slopewise.estimates.spread import Covariance, signed_root
from slopewise.inference.covariance import cluster_notes, own_clusters, small_sample
from slopewise.inference.sandwich import Influence, Scores, meat
from slopewise.model import Model


@dataclass(frozen=True, eq=False)
class _OfAverages(Influence):
    """An observation moves an average directly, and through the parameters."""

    plan: Plan
    averages: Averages
    scores: Scores
    directions: Array  # from the scores to the outputs
    block_rows: int

    def each(self, block: Block) -> Array:
        averages, plan = self.averages, self.plan
        values = np.concatenate(list(plan.row_values(block, plan.model.parameters)), axis=1).swapaxes(0, 1)
        group = np.searchsorted(averages.groups, block.columns.get(GROUP, np.zeros(block.size, dtype=int)))
        shares, means = block.shares(), averages.values[:, group]
        weights = (1 if shares is None else shares) / averages.weights[group]
        direct = plan.finish_gradients(means, ((values.swapaxes(1, 2) - means) * weights[:, None])[..., None])[..., 0]
        total = self.scores.along(block, self.directions).reshape(len(direct), -1, plan.outcomes, block.size)
        total[:, group, :, np.arange(block.size)] += np.nan_to_num(direct.swapaxes(0, 1), posinf=0, neginf=0)
        return total.reshape(-1, block.size)


def unconditional(model: Model, plan: Plan, estimand: Estimand, averages: Averages, jacobian: Array) -> Covariance:
    """The covariance of the outputs themselves, whose flat Jacobian is given."""
    (fit, sample), population = model.fitted("vcov='unconditional'"), estimand.population
    if not population.is_sample:
        raise SlopewiseError(
            "vcov='unconditional' counts the sampling of the estimation rows, so it needs averages over them. "
            "Drop newdata= and set values with at=, or use vcov='robust'."
        )
    limits.JOINT_ESTIMATES.check(len(jacobian), "With vcov='unconditional', the question", "Ask for fewer groups.")
    size = min(plan.block_rows, max(256, (1 << 20) // (len(jacobian) * model.layout.equations)))
    directions = (np.nan_to_num(jacobian) @ fit.setup.to_original(fit.bread)).T
    influence = _OfAverages(plan, averages, Scores(fit.scored, fit.theta), directions, size)
    merged = sample.observations(population.rows) if population.merged is population.rows else population.merged
    clusters = own_clusters(model, "vcov='unconditional'", "Keep the fit's errors, or use vcov='simulation'")
    found = meat(influence, sample, population.rows, merged, clusters)
    factor, dof = small_sample(model, found)
    dof = model.covariance.dof if model.covariance else dof
    root, signs = signed_root(found.matrix * factor)
    root[np.isnan(jacobian).any(axis=1)] = np.nan
    return Covariance(root, signs, f"unconditional, {found.label}", dof, clusters, cluster_notes(found, signs))
