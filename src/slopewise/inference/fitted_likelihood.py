"""A model's likelihood, whichever way it was maximised: with dummies, absorbed or random effects, or conditionally."""

import functools
from dataclasses import dataclass

from slopewise.data.block import Block
from slopewise.data.sample import Sample
from slopewise.errors import SlopewiseError
from slopewise.fitting.at_peak import AtPeak, DenseAtPeak
from slopewise.fitting.fit import Estimator
from slopewise.model import FittedModel
from slopewise.predictors.specification import Specification

# From this many parameters, with fewer than this many rows to each, the usual large-sample theory starts to fail.
MANY_PARAMETERS, _FEW_ROWS = 50, 20


@dataclass(frozen=True, eq=False)
class FittedLikelihood:
    fit: Estimator
    sample: Sample
    asked: Specification  # before any boundary made it simpler
    objective: float
    parameters: int  # that are not redundant
    by_rows: AtPeak | None  # None where it is no sum over rows
    is_corrected: bool = False  # the coefficients are, for incidental-parameter bias, so they are not at its peak

    @classmethod
    def of(cls, model: FittedModel, job: str) -> "FittedLikelihood":
        if model.predictor.groupings:
            return cls._with_random_effects(model, job)
        if not model.predictor.absorbed:
            fit, sample = model.fitted(job)
            asked = fit.asked or model.specification
            return cls(fit, sample, asked, fit.at.objective, sum(fit.problem.counts), DenseAtPeak(fit))
        from slopewise.absorbed.at_peak import AbsorbedAtPeak  # only then, for the sake of a cold start
        from slopewise.absorbed.conditional import ConditionalFit
        from slopewise.absorbed.fit import AbsorbedFit

        own, sample = model.estimated(job)
        if isinstance(own, ConditionalFit):
            objective = float(own.weights @ own.at.objective)
            return cls(own, sample, model.specification, objective, own.mean_parameters, None)
        assert isinstance(own, AbsorbedFit)
        count = own.rank + len(model.specification.equations) - 1
        is_corrected = own.predictor.correction is not None
        return cls(own, sample, own.asked, own.objective, count, AbsorbedAtPeak.of(own), is_corrected)

    @classmethod
    def _with_random_effects(cls, model: FittedModel, job: str) -> "FittedLikelihood":
        """Its objective is the whole log likelihood."""
        from slopewise.inference.mixed_units import fit_of

        fit = fit_of(model, job)[0]
        ordinary = fit.ordinary.problem
        count = sum(ordinary.counts) + model.specification.size - ordinary.specification.size
        count += sum(term.size for term in fit.regression.terms)
        return cls(fit, model.estimated(job)[1], fit.asked, fit.log_likelihood, count, None)

    @functools.cached_property
    def dispersion(self) -> float:
        """Pearson's statistic over the residual degrees of freedom, in the families that have one."""
        return self.fit.dispersion(self.sample) if self.asked.family.has_dispersion else 1.0

    @property
    def at(self) -> AtPeak:
        if self.fit.predictor.groupings:
            raise SlopewiseError("It needs independent rows, and these share random effects.")
        if self.by_rows is None:
            raise SlopewiseError(
                "A conditional logit has no fitted probabilities, residuals or leverages of rows, because it does not "
                "estimate the sets' own effects. For those, fit family='linear'."
            )
        return self.by_rows

    @functools.cached_property
    def informing(self) -> float:
        """How many observations are not predicted perfectly."""
        if self.by_rows is None or not self.fit.predictor.is_separated:
            return self.sample.nobs
        return self.sample.rows.reduce(functools.partial(_informing, self.by_rows), block_rows=self.by_rows.block_rows)

    @property
    def is_crowded(self) -> bool:
        """Whether it has many parameters, and few rows to each, as a short panel does."""
        count = self.fit.mean_parameters
        return self.by_rows is not None and count >= MANY_PARAMETERS and self.informing < _FEW_ROWS * count


def _informing(at: AtPeak, block: Block) -> float:
    return float(~at.is_separated(block).all(axis=0) @ block.counts())
