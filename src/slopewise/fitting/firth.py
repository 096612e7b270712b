"""Firth's (1993) logit, which maximises the log likelihood plus half the log determinant of the information."""

import functools
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from slopewise.arrays import Array
from slopewise.data.block import OUTCOME, Block
from slopewise.data.rows import Rows
from slopewise.estimates.variance import signed_root
from slopewise.families.base import Contributions
from slopewise.fitting.likelihood import Evaluation, Likelihood
from slopewise.fitting.newton import Climb, Objective, maximise
from slopewise.fitting.problem import Problem
from slopewise.fitting.rank import square_of
from slopewise.fitting.rivals import are_one_peak, is_sharp

_MOST_OUTLIERS = 8
_LIKELIHOOD_STEPS = (3, 12)
_HOLDS_THE_FIT = 0.5  # a leverage
_RELEASED = 20  # a linear predictor at which a row no longer bears on the fit
_MOST_SEARCHED_PEAKS = 4
_RECOGNISED = 1e-2  # a Newton step, after which it can be seen whether a peak is a known one


@dataclass(frozen=True, eq=False)
class Penalised(Likelihood):
    """With the penalty's score, h (1/2 - p) for a row of leverage h (Heinze and Schemper 2002)."""

    root: Array  # (parameters, directions): of the inverse information

    @classmethod
    def at(cls, problem: Problem, plain: Evaluation) -> "Penalised":
        own = problem.likelihood
        return cls(
            own.specification, own.conditioners, own.separation, signed_root(problem.inverse(plain.information))[0]
        )

    def contributions(self, block: Block, theta: Array) -> Contributions:
        rows = super().contributions(block, theta)
        leverage = rows.curvature[0, 0] * self.squared_lengths(block, self.root)
        half_less_p = 0.5 - block.columns[OUTCOME] + rows.score
        return Contributions(rows.objective, rows.score + leverage * half_less_p, rows.curvature * (1 + leverage))


def evaluate(problem: Problem, rows: Rows, theta: Array) -> Evaluation:
    """The penalised likelihood at (parameters,)."""
    plain = problem.likelihood.evaluate(rows, theta)
    sign, log_determinant = np.linalg.slogdet(plain.information[square_of(problem.estimated, len(theta))])
    if sign <= 0 or not np.isfinite(log_determinant):
        return plain._replace(objective=-np.inf)
    try:
        penalised = Penalised.at(problem, plain)
    except np.linalg.LinAlgError:
        return plain._replace(objective=-np.inf)
    return penalised.evaluate(rows, theta)._replace(objective=plain.objective + log_determinant / 2)


def _outlier_moves(penalised: Penalised, theta: Array, block: Block) -> list[tuple[float, Array]]:
    """For the most promising rows: the gain to expect, and the least costly change, (parameters,), that moves them.

    A row that is far out is brought to one half. A row that holds the fit is let go, towards its own outcome.
    """
    eta, variance = penalised.eta(block, theta)[0][0], penalised.squared_lengths(block, penalised.root)
    counts = block.counts()
    gains = np.log1p(counts * variance / 4) / 2 - eta**2 / variance / 2 - counts * np.log(2)
    gains = np.where((np.abs(eta) > 2) & (counts * variance > 1), gains, -np.inf)
    leverage = counts * variance * expit(eta) * expit(-eta)
    is_holding = leverage > _HOLDS_THE_FIT
    gains = np.where(is_holding, leverage, gains)
    targets = np.where(is_holding, _RELEASED * np.sign(block.columns[OUTCOME] - 0.5), 0)
    best = np.argsort(-gains)[:_MOST_OUTLIERS]
    best = best[gains[best] > -6]
    if not len(best):
        return []
    towards = penalised.root @ penalised.times(block.take(best), penalised.root, offset=0)[0][0]
    return list(zip(gains[best].tolist(), (towards * (targets - eta)[best] / variance[best]).T, strict=True))


def _starts_near(problem: Problem, rows: Rows, peak: Array) -> list[Array]:
    """The peak, which is (parameters,), with one outlier moved in each."""
    visit = functools.partial(_outlier_moves, Penalised.at(problem, problem.likelihood.evaluate(rows, peak)), peak)
    moves = sorted(rows.reduce(visit, block_rows=problem.likelihood.block_rows), key=lambda move: -move[0])
    return [peak + change for _, change in moves[:_MOST_OUTLIERS]]


def _if_new(problem: Problem, penalised: Objective, start: Array, known: list[Climb]) -> list[Climb]:
    """The climb from (parameters,), or none once it is plain that it leads to a known peak."""
    rough = maximise(problem, penalised, start, _RECOGNISED)
    if any(are_one_peak(problem, rough, each) for each in known):
        return []
    return [maximise(problem, penalised, rough.theta) if rough.is_peak else rough]


def climbs(problem: Problem, rows: Rows, rough: Array) -> list[Climb]:
    """The penalty rewards a fit in which a far-out row is near one half, so each such row can make a peak of its own.

    The climbs start from `rough`, which is (parameters,), from on the way to the plain maximum, and then from beside
    the highest peaks so far.
    """
    penalised, plain = functools.partial(evaluate, problem, rows), functools.partial(problem.likelihood.evaluate, rows)
    early, late = _LIKELIHOOD_STEPS
    near = maximise(problem, plain, rough, 1e-2, late)
    found = [maximise(problem, penalised, near.theta)]
    if not (near.is_peak and is_sharp(problem, near)):
        for start in (rough, maximise(problem, plain, rough, 1e-2, early).theta):
            if not np.array_equal(start, near.theta):
                found += _if_new(problem, penalised, start, found)
    searched: list[float] = []
    while len(searched) < _MOST_SEARCHED_PEAKS:
        fresh = [each for each in found if each.is_peak and not np.isclose(searched, each.height, 1e-10, 1e-6).any()]
        if not fresh:
            break
        best = max(fresh, key=lambda climb: climb.height)
        searched.append(best.height)
        for start in _starts_near(problem, rows, best.theta):
            found += _if_new(problem, penalised, start, found)
    return found
