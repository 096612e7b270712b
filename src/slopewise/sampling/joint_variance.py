"""One sandwich for several fits, in which each keeps the scale and the degrees of freedom that it has alone."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from slopewise.arrays import Array
from slopewise.sampling.leverage import Leverage
from slopewise.sampling.sandwich_variance import FindDof, ModelPart, SandwichVariance


def fewest_dof(gradients: Array, spans: Sequence[slice], dofs: Sequence[float | None]) -> Array:
    """(estimates,): among the models that each involves, given each model's coordinates and degrees of freedom."""
    pairs = zip(spans, dofs, strict=True)
    return np.min([np.where(gradients[:, span].any(axis=1), dof or np.inf, np.inf) for span, dof in pairs], 0)


@dataclass(frozen=True, eq=False)
class JointVariance(SandwichVariance):
    """What involves several models takes the fewest of their degrees of freedom."""

    own_dof: Sequence[
        float | None
    ] = ()  # by model; None is the normal distribution. Empty where each estimate has its own

    @classmethod
    def of_sandwich(
        cls, joint: SandwichVariance, meats: Sequence[Array], own_dof: Sequence[float | None]
    ) -> "JointVariance":
        fewest = min((dof for dof in own_dof if dof is not None), default=None)
        return cls(meats, joint.models, joint.clusters, False, fewest, joint.averaged, own_dof=own_dof)

    @classmethod
    def of_correlations(cls, joint: SandwichVariance, own_dof: Sequence[float | None]) -> "JointVariance":
        """Each model's coordinates have variance 1, and only their canonical correlations come from the sandwich."""
        whitening = np.zeros_like(joint.meat)
        for part in joint.models:
            values, vectors = np.linalg.eigh(joint.meat[part.span, part.span])
            kept = values > 1e-12 * values.max()
            whitening[part.span, part.span] = (vectors[:, kept] / np.sqrt(values[kept])) @ vectors[:, kept].T
        meat, parts = whitening @ joint.meat @ whitening, []
        for part in joint.models:
            meat[part.span, part.span] = identity = np.eye(part.span.stop - part.span.start)
            parts.append(ModelPart(part.span, [Leverage([], identity)]))
        return cls.of_sandwich(dataclasses.replace(joint, models=parts), [meat], own_dof)

    def _dof(self, gradients: Array, find: FindDof) -> Array:
        return fewest_dof(gradients, self.spans, self.own_dof) if self.own_dof else super()._dof(gradients, find)

    def joint_test(self, gradients: Array, rank: int) -> tuple[float, float | None]:
        if not self.own_dof:
            return super().joint_test(gradients, rank)
        factor, dof = super().joint_test(gradients, rank)[0], float(self.dof(np.nan_to_num(gradients)).min())
        return factor, dof if dof < np.inf else None
