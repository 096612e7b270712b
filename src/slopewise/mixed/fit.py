"""A fit with random effects, from a specification and its rows."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from slopewise import limits
from slopewise.arrays import Array
from slopewise.data.block import COUNT, OUTCOME, Block
from slopewise.data.rows import MemoryRows, Rows
from slopewise.data.sample import Sample, thinned
from slopewise.design.design import PADDING, Design
from slopewise.design.matrix import Matrix
from slopewise.errors import SlopewiseError
from slopewise.families.linear import Linear
from slopewise.families.loglinear import LogLinear
from slopewise.families.negbin import NegativeBinomial
from slopewise.families.poisson import Poisson
from slopewise.fitting.fit import Estimator, Statistics, information_criteria
from slopewise.fitting.maximum_likelihood import MaximumLikelihood
from slopewise.fitting.problem import Problem
from slopewise.fitting.rank import dependence_in
from slopewise.mixed.peak import Peak
from slopewise.mixed.predictor import MixedRegression, resized
from slopewise.mixed.problem import MixedProblem, RandomTerm
from slopewise.mixed.search import find_peak
from slopewise.mixed.statistics import of_variances
from slopewise.mixed.terms import Groups, RandomEffects
from slopewise.mixed.units import Units
from slopewise.predictors.random import Random
from slopewise.predictors.specification import Specification

_PILOT_ROWS, _PILOT_ROWS_PER_PARAMETER = 2_000, 50
_COPY = "\0copy"


class Method(NamedTuple):
    quadrature: int | None = None
    reml: bool = True


def _ordinary_fit(specification: Specification, rows: MemoryRows) -> MaximumLikelihood:
    """Without random effects, for its rank and separation. If a sample settles every coefficient, so do all rows."""
    if isinstance(specification.family, NegativeBinomial | LogLinear):
        specification = specification.in_family(Linear() if specification.family.is_least_squares else Poisson())
    size = max(_PILOT_ROWS, _PILOT_ROWS_PER_PARAMETER * specification.size)
    if rows.size > 3 * size:
        with contextlib.suppress(SlopewiseError):
            if (pilot := MaximumLikelihood.of(specification, thinned(rows, size))).problem.estimability is None:
                return pilot
    return MaximumLikelihood.of(specification, rows)


def _informative(problem: Problem, block: Block) -> Block:
    """Without the rows that are predicted perfectly."""
    if not (separation := problem.likelihood.separation):
        return block.take(slice(None))
    rows = np.flatnonzero(~separation.row_sides(block).any(axis=0))
    if not len(rows):
        raise SlopewiseError("Every row is predicted perfectly, so nothing is left to estimate. Drop or merge levels.")
    return block.take(rows)


def columns_of(design: Design, block: Block, conditioner: Array | None = None) -> Array:
    """(columns, rows)."""
    matrix = Matrix(design, block, conditioner)
    if len(matrix.dense) == design.width:
        return matrix.dense
    return matrix.times(np.eye(design.width, design.width + PADDING))[:, 0]


def _fixed_columns(problem: Problem, block: Block) -> tuple[Array, Array]:
    """The conditioned columns that these rows tell apart, (columns, rows), and their places in the design."""
    specification, space = problem.specification, problem.spaces[0]
    limits.MIXED_NUMBERS.check(space.design.width * block.size, "With random effects, the model", "Drop some terms.")
    columns, kept = columns_of(space.design, block, space.conditioner), space.kept
    if problem.likelihood.separation:
        kept = kept[dependence_in(columns[kept] @ columns[kept].T).kept]
    kept = kept if specification.equations[0].has_intercept else kept[1:]
    return columns if len(kept) == len(columns) else columns[kept], kept


def _random_terms(terms: Sequence[RandomEffects], block: Block) -> tuple[RandomTerm, ...]:
    found = []
    for term in terms:
        codes, count, columns = term.groups.codes(block.columns), term.groups.count, columns_of(term.design, block)
        if _COPY in block.columns:
            distinct, codes = np.unique(block.columns[_COPY] * (count + 1) + codes, return_inverse=True)
            count = len(distinct)
        found += [RandomTerm(term.groups.name, codes, count, columns[own]) for own in term.blocks]
    return tuple(found)


def _from_peak(specification: Specification, problem: Problem, kept: Array, peak: Peak) -> tuple[Array, Array]:
    """The predictor's (parameters,), and their derivatives in the peak's, which belong to the conditioned columns."""
    size, width = problem.specification.size, problem.spaces[0].design.width
    free = np.r_[kept, width:size]
    jacobian = np.zeros((size + len(peak.parameters) - len(free), len(peak.parameters)))
    jacobian[:size, : len(free)] = problem.to_original(np.eye(size)[:, free])
    jacobian[size:, len(free) :] = np.eye(len(jacobian) - size)
    parameters = jacobian @ peak.parameters
    if not isinstance(family := specification.family, LogLinear):
        return parameters, jacobian
    # The residuals that a mixed model leaves are shrunk, so the smearing factor is that of their normal distribution.
    variance = (family.rate * math.exp(parameters[size])) ** 2
    smearing = math.exp(variance / 2)
    return np.insert(parameters, size, smearing), np.insert(
        jacobian, size, smearing * variance * jacobian[size], axis=0
    )


@dataclass(frozen=True, eq=False)
class MixedFit(Estimator):
    regression: MixedRegression  # for the population
    peak: Peak
    jacobian: Array  # (parameters, the peak's)
    ordinary: MaximumLikelihood
    rows: MemoryRows  # all the observations
    asked: Specification  # before a negative binomial model became a Poisson one
    method: Method
    random: Random = "average"

    @classmethod
    def of(
        cls, specification: Specification, terms: Sequence[RandomEffects], rows: MemoryRows, method: Method
    ) -> "MixedFit":
        ordinary = _ordinary_fit(specification, rows)
        block = _informative(ordinary.problem, rows.block)
        if block.size < rows.size:
            terms = [dataclasses.replace(own, groups=Groups.of(own.groups.variables, block.columns)) for own in terms]
        return cls._at_peak(specification, tuple(terms), ordinary, rows, block, method)

    @classmethod
    def _at_peak(
        cls,
        asked: Specification,
        terms: tuple[RandomEffects, ...],
        ordinary: MaximumLikelihood,
        rows: MemoryRows,
        block: Block,
        method: Method,
        start: Peak | None = None,
    ) -> "MixedFit":
        problem, y, family, offset = ordinary.problem, block.columns[OUTCOME], asked.family, None
        if family.levels and not np.bincount(y.astype(np.intp), minlength=len(family.levels)).all():
            raise SlopewiseError("A level of the outcome is in no row that informs the fit. Merge it with the next.")
        columns, kept = _fixed_columns(problem, block)
        if asked.designs[0].offsets:
            offset = np.sum([own.column(block) for own in asked.designs[0].offsets], axis=0)
        family = Linear() if family.is_least_squares else family
        mixed = MixedProblem(family, y, columns.T, offset, block.columns.get(COUNT), _random_terms(terms, block))
        peak = find_peak(mixed, *method, start)
        specification = asked if type(peak.family) is type(family) else asked.in_family(peak.family)
        parameters, jacobian = _from_peak(specification, problem, kept, peak)
        estimability = problem.estimability
        if estimability is not None and specification.size > problem.specification.size:
            estimability = resized(estimability, specification.size)
        regression = MixedRegression(specification, parameters, estimability, terms=terms)
        return cls(regression, peak, jacobian, ordinary, rows, asked, method)

    def refit(self, rows: Rows) -> "MixedFit":
        """Each copy of a cluster that was drawn several times has groups of its own."""
        assert isinstance(rows, MemoryRows)
        ordinary, block = self.ordinary.refit(rows), rows.block
        units, counts = self.units.of(block), block.counts()
        drawn = np.rint(np.bincount(units, counts, self.units.count + 1)[:-1] / self.units.sizes).astype(np.intp)
        copies = np.append(drawn, 0)[units]
        chosen = np.repeat(np.arange(block.size), copies)
        numbers = np.arange(len(chosen)) - (np.cumsum(copies) - copies)[chosen]
        block = block.take(chosen).with_columns({COUNT: counts[chosen] / copies[chosen], _COPY: numbers})
        start = self.peak if ordinary.problem is self.ordinary.problem else None
        informative, terms = _informative(ordinary.problem, block), self.regression.terms
        found = self._at_peak(self.asked, terms, ordinary, rows, informative, self.method, start)
        return found.given(self.random)

    def by_method(self, method: Method) -> "MixedFit":
        if method == self.method:
            return self
        block = _informative(self.ordinary.problem, self.rows.block)
        return self._at_peak(self.asked, self.regression.terms, self.ordinary, self.rows, block, method, self.peak)

    def given(self, random: Random) -> "MixedFit":
        """The same fit, with the predictor that `random=` asks for."""
        return self if random == self.random else dataclasses.replace(self, random=random)

    @functools.cached_property
    def predictor(self) -> MixedRegression:
        own = self.regression
        if self.random != "fitted":
            return own if self.random == own.random else dataclasses.replace(own, choice=self.random)
        parameters = np.concatenate([own.parameters, self.peak.effects[self.order]])
        return dataclasses.replace(own, parameters=parameters, choice=self.random)

    @functools.cached_property
    def order(self) -> Array:
        """(effects,): the place among the peak's of each of the predictor's, which run by column before group."""
        found, start = [], 0
        for term in self.regression.terms:
            for block in term.blocks:
                places = start + np.arange(term.groups.count * (block.stop - block.start))
                found.append(places.reshape(term.groups.count, -1).T.ravel())
                start += len(places)
        return np.concatenate(found)

    @functools.cached_property
    def units(self) -> Units:
        return Units.among([term.groups for term in self.regression.terms], self.rows.block)

    def sum_by_unit(self) -> tuple[Array, Array]:
        """The peak's scores, (units, its parameters), and their shares of its information."""
        block = _informative(self.ordinary.problem, self.rows.block)
        return self.peak.by_cluster(self.units.of(block), self.units.count)

    @property
    def is_restricted(self) -> bool:
        return self.method.reml and self.regression.family.is_least_squares

    @property
    def log_likelihood(self) -> float:
        """REML's depends on the units of the coefficients, and the peak's belong to the conditioned columns."""
        if not self.is_restricted:
            return float(self.peak.log_likelihood)
        units = self.jacobian[: self.asked.designs[0].width, : self.peak.coefficient_count]
        return float(self.peak.log_likelihood + np.linalg.slogdet(units[units.any(axis=1)])[1])

    @property
    def is_laplace(self) -> bool:
        return self.peak.points == 1 and not self.regression.family.is_least_squares

    @property
    def points(self) -> int | None:
        """Of quadrature, as `Method` takes them to give the same approximation."""
        return 1 if self.is_laplace else self.method.quadrature

    @property
    def description(self) -> str:
        if self.regression.family.is_least_squares:
            return "REML" if self.is_restricted else "maximum likelihood"
        return "Laplace's approximation" if self.is_laplace else f"adaptive quadrature, {self.peak.points} points"

    @property
    def total_weight(self) -> float:
        return float(self.rows.block.counts().sum())

    @property
    def mean_parameters(self) -> int:
        return self.ordinary.mean_parameters

    def residual_dof(self, nobs: int) -> int:
        return self.ordinary.residual_dof(nobs)

    def dispersion(self, sample: Sample) -> float:
        return self.regression.components[-1].value ** 2 if self.regression.family.is_least_squares else 1.0

    @property
    def parameter_count(self) -> int:
        """Those on a boundary count too."""
        has_one_more = self.asked.family.is_least_squares or isinstance(self.asked.family, NegativeBinomial)
        return sum(self.ordinary.problem.counts) + has_one_more + sum(term.size for term in self.regression.terms)

    def statistics(self, sample: Sample) -> Statistics:
        own = self.log_likelihood
        criteria = information_criteria(own, self.parameter_count, sample.nobs)
        return {"log_likelihood": own, **criteria, **of_variances(self.regression, self.rows)}
