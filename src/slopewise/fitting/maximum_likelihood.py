"""A fit by maximum likelihood, with dense information."""

import dataclasses
import functools
from dataclasses import dataclass

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import Block
from slopewise.data.rows import Rows
from slopewise.data.sample import Sample
from slopewise.errors import SlopewiseError
from slopewise.estimates.variance import signed_root
from slopewise.families.equations import ANCILLARY, Boundary, Intercept
from slopewise.fitting import firth, search
from slopewise.fitting.fit import Estimator
from slopewise.fitting.likelihood import Evaluation, Likelihood
from slopewise.fitting.newton import maximise
from slopewise.fitting.problem import Problem
from slopewise.fitting.scores import LikelihoodScores, fisher_weights
from slopewise.predictors.regression import Regression
from slopewise.predictors.specification import Specification
from slopewise.runtime.parallel import numerics

_WARM_STEPS = 10


@dataclass(frozen=True, eq=False)
class MaximumLikelihood(Estimator):
    """It solves sum(score) = 0, so a row moves the parameters by its score over the information."""

    problem: Problem
    theta: Array  # (parameters,), of the conditioned columns
    at: Evaluation  # without any penalty
    is_firth: bool = False
    simplified: tuple[Boundary, ...] = ()  # the boundaries at which the family became a simpler one
    runaway_gain: float = 0.0  # see `search.Peak`
    asked: Specification | None = None  # before it did

    @classmethod
    def of(
        cls, specification: Specification, rows: Rows, *, is_firth: bool = False, near: Estimator | None = None
    ) -> "MaximumLikelihood":
        """`near` is the same specification's fit to similar rows, such as another imputation."""
        with numerics():
            peak = near.peak_nearby(rows) if isinstance(near, MaximumLikelihood) else None
            peak = peak or (search.highest_firth_peak if is_firth else search.highest_peak)(specification, rows)
            return dataclasses.replace(cls._at_peak(peak, rows, is_firth), asked=specification)

    def peak_nearby(self, rows: Rows) -> search.Peak | None:
        """None unless this is an ordinary peak, of a likelihood that has no others to search for."""
        problem = self.problem
        if (
            self.is_firth
            or self.simplified
            or problem.estimability is not None
            or problem.likelihood.family.is_in_parts
        ):
            return None
        return search.peak_from(search.Peak(problem, self.theta, self.at), rows)

    @classmethod
    def _at_peak(cls, peak: search.Peak, rows: Rows, is_firth: bool) -> "MaximumLikelihood":
        problem, theta, at = peak.problem, peak.theta, peak.at
        if is_firth or not problem.specification.is_likelihood:
            at = problem.likelihood.evaluate(rows, theta)
        if not problem.specification.is_likelihood:  # the last parameter is a mean, which one Newton step finds
            theta = np.append(theta[:-1], theta[-1] + at.score[-1] / at.information[-1, -1])
        return cls(problem, theta, at, is_firth, peak.simplified, peak.runaway_gain)

    def refit(self, rows: Rows) -> "MaximumLikelihood":
        """From here if that is quick, and else anew, as when a level has separated or is gone."""
        problem = self.problem
        if self.is_firth:
            objective = functools.partial(firth.evaluate, problem, rows)
            found = maximise(problem, objective, self.theta, search.ROUGH**2, _WARM_STEPS)
        else:
            found = search.climb(problem, rows, self.theta, search.ROUGH, _WARM_STEPS)
        if not found.is_peak:
            return self.of(problem.specification, rows, is_firth=self.is_firth)
        search.refuse_improper(problem, rows, found.theta)
        return self._at_peak(search.Peak(problem, found.theta, found.at), rows, self.is_firth)

    @functools.cached_property
    def predictor(self) -> Regression:
        return self.problem.regression(self.theta)

    @property
    def mean_parameters(self) -> int:
        return int(np.count_nonzero(self.problem.climbed < self.problem.specification.parameter_spans[0].stop))

    @property
    def block_rows(self) -> int:
        return self.likelihood.block_rows

    @property
    def total_weight(self) -> float:
        return self.at.weight

    @functools.cached_property
    def bread(self) -> Array:
        """(parameters, parameters): the inverse of the observed information."""
        return self.problem.inverse(self.at.information)

    @functools.cached_property
    def likelihood(self) -> Likelihood:
        """The one whose scores sum to zero here."""
        return firth.Penalised.at(self.problem, self.at) if self.is_firth else self.problem.likelihood

    def residual_dof(self, nobs: int) -> int:
        """Ancillary parameters use up none, as in R and Stata."""
        pairs = zip(self.problem.specification.equations, self.problem.counts, strict=True)
        return nobs - sum(n for each, n in pairs if each.intercept not in (*ANCILLARY, Intercept.MOMENT))

    @property
    def has_leverages(self) -> bool:
        eta = [np.zeros((len(each.labels), 1)) for each in self.problem.specification.equations]
        return self.likelihood.family.fisher_weights(eta) is not None

    def scores(self, sample: Sample, leverage_power: float = 0) -> LikelihoodScores:
        """Each observation's, over (1 - leverage) to that power."""
        information = self.at.information
        if self.problem.specification.is_likelihood:
            whitening = signed_root(self.bread)[0]
            root = self.problem.to_original(whitening)
        else:  # the mean that is taken afterwards depends on the coefficients, but they do not depend on it
            symmetric = np.triu(information) + np.triu(information, 1).T
            whitening = signed_root(self.problem.inverse(symmetric))[0]
            root = self.problem.to_original(self.bread @ symmetric @ whitening)
        plain = LikelihoodScores(self.problem.likelihood, self.likelihood, self.theta, whitening, root)
        if not leverage_power:
            return plain
        if not self.has_leverages:
            raise SlopewiseError(
                f"HC2 and HC3 need leverages, which this {self.likelihood.family.name} model lacks, having several "
                "equations. Use vcov='robust'."
            )
        visit = functools.partial(_expected_information, self.problem.likelihood, self.theta)
        first, padded = self.problem.specification.parameter_spans[0], np.eye(len(self.theta))
        padded[first, first] = sample.compact.reduce(visit, block_rows=self.likelihood.block_rows)
        leverage_root = signed_root(self.problem.inverse(padded))[0]
        return dataclasses.replace(plain, leverage_root=leverage_root, leverage_power=leverage_power)

    def dispersion(self, sample: Sample) -> float:
        """Also in a family that takes it to be 1."""
        if self.likelihood.family.is_least_squares:
            return -2 * self.at.objective / self.residual_dof(sample.nobs)
        visit = functools.partial(_pearson, self.problem.likelihood, self.theta)
        pearson = sample.compact.reduce(visit, block_rows=self.likelihood.block_rows)
        return pearson / max(self.residual_dof(sample.nobs), 1)

    def model_root(self, sample: Sample, dispersion: float | None = None) -> Array:
        """(parameters, coordinates): a root of the covariance if the model is true, with this dispersion."""
        if dispersion is None:
            dispersion = self.dispersion(sample) if self.likelihood.family.has_dispersion else 1
        covariance = self.bread * dispersion
        if not self.problem.specification.is_likelihood:
            covariance[-1] = covariance[:, -1] = 0
        return self.problem.to_original(signed_root(covariance)[0])


def _expected_information(likelihood: Likelihood, theta: Array, block: Block) -> Array:
    return likelihood.matrices(block)[0].gram(fisher_weights(likelihood, theta, block) * block.fit_weights_or_ones())


def _pearson(likelihood: Likelihood, theta: Array, block: Block) -> float:
    score = likelihood.contributions(block, theta).score[0]
    squares = np.where(score == 0, 0, score**2 / fisher_weights(likelihood, theta, block))  # 0 in separated rows
    return float(squares @ block.fit_weights_or_ones())
