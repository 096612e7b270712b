"""A likelihood that is ready to be maximised: columns conditioned, and what the data cannot settle held still."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import OUTCOME, Block
from slopewise.data.groups import Segments
from slopewise.data.rows import Rows
from slopewise.design.design import Design
from slopewise.families.equations import Intercept
from slopewise.fitting.likelihood import Likelihood
from slopewise.fitting.rank import ColumnSpace, dependence_in, find_column_space, is_well_conditioned, square_of
from slopewise.predictors.estimability import Estimability
from slopewise.predictors.regression import Regression
from slopewise.predictors.separation import Separation
from slopewise.predictors.specification import Specification


@dataclass(frozen=True, eq=False)
class Problem:
    likelihood: Likelihood
    spaces: tuple[ColumnSpace, ...]  # by equation
    estimated: Array  # the positions of the parameters that the data settle; the others keep their first values
    estimability: Estimability | None = None

    @property
    def specification(self) -> Specification:
        return self.likelihood.specification

    @functools.cached_property
    def climbed(self) -> Array:
        """Those of `estimated` that are in the likelihood."""
        return self.estimated if self.specification.is_likelihood else self.estimated[:-1]

    @functools.cached_property
    def counts(self) -> list[int]:
        """For each equation, its parameters that are not redundant. Infinite ones count."""
        pairs = zip(self.specification.equations, self.spaces, strict=True)
        return [(len(space.kept) - (not equation.has_intercept)) * len(equation.labels) for equation, space in pairs]

    def to_original(self, theta: Array) -> Array:
        """(parameters, ...) of the conditioned columns, to those of the designs' own. It is a linear map."""
        specification = self.specification
        parts = [s.to_original(own) for s, own in zip(self.spaces, specification.by_equation(theta), strict=True)]
        original = np.concatenate([part.reshape(-1, *theta.shape[1:]) for part in parts])
        if specification.equations[0].intercept is Intercept.ABSORBED:  # centring the columns has given it one
            index, cuts, *_ = specification.by_equation(original)
            cuts[0] += index[0]
            index[0] = 0
        return original

    def regression(self, theta: Array) -> Regression:
        return Regression(self.specification, self.to_original(theta), self.estimability)

    def predictor_sizes(self, theta: Array) -> Array:
        """(equations,): the root mean square of the linear predictors that (parameters,) give, offsets apart."""
        pairs = zip(self.spaces, self.specification.by_equation(theta), strict=True)
        return np.sqrt([abs(np.vdot(own, space.gram @ own)) for space, own in pairs])

    def inverse(self, information: Array) -> Array:
        """Of the part of (parameters, parameters) that is estimated, with zeros around it."""
        block = square_of(self.estimated, len(information))
        scale = np.sqrt(np.abs(information.diagonal()[self.estimated]))
        scales, inverse = scale[:, None] * scale, np.zeros(information.shape)
        inverse[block] = np.linalg.inv(information[block] / scales) / scales
        return inverse

    def regress(self, rows: Rows, targets: Callable[[Block], Sequence[Array]]) -> list[Array]:
        """The (parameters,) whose linear predictors are nearest to each target of (all predictors, rows)."""
        visit = functools.partial(_products, self.likelihood, targets)
        products, total = rows.reduce(visit, block_rows=self.likelihood.block_rows)
        by_equation = self.specification.by_equation(products.T / total)
        parts = [
            space.least_squares(own.reshape(len(own), own.shape[1] * len(products))).reshape(-1, len(products))
            for space, own in zip(self.spaces, by_equation, strict=True)
        ]
        return list(np.concatenate(parts).T.copy())

    def starts(self, rows: Rows) -> list[Array]:
        starts = self.regress(rows, functools.partial(_rough_predictors, self.likelihood))
        for start in starts:
            for equation, own in zip(self.specification.equations, self.specification.by_equation(start), strict=True):
                if not equation.has_intercept:
                    own[0] = 0
        return starts


def _products(likelihood: Likelihood, targets: Callable[[Block], Sequence[Array]], block: Block) -> tuple[Array, float]:
    weights, whole = block.fit_weights_or_ones(), Segments.whole(block.size)
    return np.vstack([likelihood.sum_scores(block, own * weights, whole) for own in targets(block)]), weights.sum()


def _rough_predictors(likelihood: Likelihood, block: Block) -> list[Array]:
    """The family's, less the offsets."""
    specification, found = likelihood.specification, []
    for start in likelihood.family.starts(block.columns[OUTCOME], block.fit_weights_or_ones()):
        rough = np.empty((specification.predictor_count, block.size))
        for span, own in zip(specification.predictor_spans, start, strict=True):
            rough[span] = own
        if any(design.offsets for design in specification.designs):
            for span, offset in zip(
                specification.predictor_spans, likelihood.times(block, np.zeros(specification.size)), strict=True
            ):
                rough[span] -= offset
        found.append(rough)
    return found


def _bearing(likelihood: Likelihood, block: Block) -> Array:
    bearing = likelihood.family.bearing(block.columns[OUTCOME], likelihood.separation.row_sides(block))
    return likelihood.sum_curvatures(block, bearing * block.fit_weights_or_ones())


def _column_spaces(specification: Specification, rows: Rows) -> tuple[ColumnSpace, ...]:
    found: dict[tuple[Design, bool], ColumnSpace] = {}
    # Uncentred, a variable in a log scale would rescale every other coefficient at each step.
    keys = [
        (d, e.intercept is Intercept.UNIT) for d, e in zip(specification.designs, specification.equations, strict=True)
    ]
    for design, centred in dict.fromkeys(keys):
        found[design, centred] = find_column_space(design, rows, Block.fit_weights, centred=centred)
    return tuple(found[key] for key in keys)


def collinearity(specification: Specification, spaces: Sequence[ColumnSpace]) -> Estimability:
    """What collinear columns alone leave open."""
    from scipy.linalg import block_diag

    pairs = [(space, len(equation.labels)) for space, equation in zip(spaces, specification.equations, strict=True)]
    lengths = np.concatenate([np.repeat(space.lengths, width) for space, width in pairs])
    dropped = np.concatenate([np.repeat(~np.isin(np.arange(len(s.lengths)), s.kept), width) for s, width in pairs])
    aliased = block_diag(*(np.kron(space.null_space, np.eye(width)) for space, width in pairs))
    return Estimability.of_collinear(specification, lengths, dropped, aliased)


def prepare(separation: Separation, rows: Rows) -> Problem:
    specification = separation.specification
    spaces = _column_spaces(specification, rows)
    likelihood = Likelihood(specification, tuple(space.conditioner for space in spaces), separation)
    positions = specification.by_equation(np.arange(specification.size))
    kept = [
        own[space.kept if equation.has_intercept else space.kept[1:]].ravel()
        for equation, space, own in zip(specification.equations, spaces, positions, strict=True)
    ]
    problem = Problem(likelihood, spaces, np.concatenate(kept))
    # Separated rows say nothing of some equations, nor do a hurdle's zeros; and two equations may overlap.
    unseen = np.empty((specification.size, 0))
    if separation or specification.family.is_in_parts:
        bearing = rows.reduce(functools.partial(_bearing, likelihood), block_rows=likelihood.block_rows)
        # Columns that add up to a constant in the rows that are left would only set the unit of a scale.
        pairs = zip(specification.equations, positions, strict=True)
        units = np.array([own[0, 0] for equation, own in pairs if equation.intercept is Intercept.UNIT], dtype=np.intp)
        tested = np.union1d(problem.estimated, units)
        bearing = bearing[np.ix_(tested, tested)]
        if not is_well_conditioned(bearing):
            found = dependence_in(bearing)
            unseen = np.zeros((specification.size, found.null_space.shape[1]))
            unseen[tested] = found.null_space
            problem = dataclasses.replace(problem, estimated=np.setdiff1d(tested[found.kept], units))
    if not unseen.size and all(len(space.kept) == space.design.width for space in spaces):
        return problem
    # Each such direction moves the linear predictors of the rows that it does move by about 1.
    unseen /= [np.linalg.norm(problem.predictor_sizes(direction)) for direction in unseen.T]
    estimability = collinearity(specification, spaces)
    escapes = estimability.escapes
    if separation:
        escapes = problem.to_original(np.column_stack(problem.regress(rows, separation.velocities)))
    unseen = np.hstack([estimability.aliased, problem.to_original(unseen)]) if unseen.size else estimability.aliased
    estimability = dataclasses.replace(estimability, unseen=unseen, separation=separation, escapes=escapes)
    return dataclasses.replace(problem, estimability=estimability)
