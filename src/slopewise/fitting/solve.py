"""From a design, a family and rows to the maximum-likelihood fit."""

import dataclasses
import functools
from dataclasses import dataclass

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import OUTCOME, Block
from slopewise.data.rows import Rows
from slopewise.data.sample import thinned
from slopewise.design.design import Design
from slopewise.errors import SlopewiseError, listing
from slopewise.estimates.spread import signed_root
from slopewise.families.base import Family
from slopewise.fitting.gaps import Gaps, probes
from slopewise.fitting.likelihood import Evaluation, Likelihood
from slopewise.fitting.newton import Collapsed, NoOptimum, Problem, maximise
from slopewise.fitting.parameters import Layout
from slopewise.fitting.rank import Basis, find_basis
from slopewise.fitting.separation import Separated, find_separated

_PILOT_SHARE, _MOST_PILOT_ROWS, _PILOT_ROWS_PER_PARAMETER = 1 / 8, 1 << 15, 50
_ROUGH = 1e-3  # after a Newton step this small, about its square is left
_WARM_STEPS = 10


@dataclass(frozen=True, eq=False)
class Setup:
    """A likelihood that is ready to be maximised: separated cells set aside, and aliased columns held at zero."""

    likelihood: Likelihood
    basis: Basis
    gaps: Gaps | None
    aliased: tuple[int, ...]
    firth: bool = False

    @functools.cached_property
    def estimated(self) -> Array:
        layout = self.likelihood.layout
        columns = self.basis.kept[1:] if self.likelihood.family.has_cut_points else self.basis.kept
        linear = (columns[:, None] * layout.equations + np.arange(layout.equations)).ravel()
        return np.concatenate([linear, np.arange(layout.linear, layout.size)])

    @functools.cached_property
    def problem(self) -> Problem:
        family, layout = self.likelihood.family, self.likelihood.layout
        free = self.estimated[self.estimated < layout.linear] if family.extra_follows_fit else self.estimated
        return Problem(family, layout, free, self.basis.gram)

    @property
    def rank(self) -> int:
        return self.likelihood.design.width - len(self.aliased)

    def to_original(self, theta: Array) -> Array:
        """Parameters, or changes of them along further axes, in terms of the design's own columns."""
        layout = self.likelihood.layout
        by_column = theta[: layout.linear].reshape(layout.width, layout.equations, *theta.shape[1:])
        linear = self.basis.to_original(self.likelihood.design, by_column).reshape(theta[: layout.linear].shape)
        original = np.concatenate([linear, theta[layout.linear :]])
        if self.likelihood.family.has_cut_points:
            original[layout.linear :] -= original[0]
            original[0] = 0
        return original

    def inverse(self, information: Array) -> Array:
        block = np.ix_(self.estimated, self.estimated)
        scale = np.sqrt(np.abs(information[block].diagonal()))
        inverse = np.zeros_like(information)
        inverse[block] = np.linalg.inv(information[block] / np.outer(scale, scale)) / np.outer(scale, scale)
        return inverse

    def _penalised(self, plain: Evaluation) -> Likelihood:
        return dataclasses.replace(self.likelihood, firth_root=signed_root(self.inverse(plain.information))[0])

    def _evaluate(self, rows: Rows, theta: Array) -> Evaluation:
        plain = self.likelihood.evaluate(rows, theta)
        if not self.firth:
            return plain
        sign, log_determinant = np.linalg.slogdet(plain.information[np.ix_(self.estimated, self.estimated)])
        if sign <= 0:
            return plain._replace(objective=-np.inf)
        return self._penalised(plain).evaluate(rows, theta)._replace(objective=plain.objective + log_determinant / 2)

    def fit(self, rows: Rows, start: Array, tolerance: float = 1e-9, steps: int = 500) -> "Fit":
        theta, at = maximise(self.problem, functools.partial(self._evaluate, rows), start, tolerance, steps)
        if self.likelihood.family.extra_follows_fit:
            at = self.likelihood.evaluate(rows, theta)
            theta[-1] += at.score[-1] / at.information[-1, -1]
        return Fit(self, theta, self.likelihood.evaluate(rows, theta) if self.firth else at)


@dataclass(frozen=True, eq=False)
class Fit:
    setup: Setup
    theta: Array  # of the conditioned columns
    at: Evaluation

    @property
    def parameters(self) -> Array:
        return self.setup.to_original(self.theta)

    @functools.cached_property
    def bread(self) -> Array:
        return self.setup.inverse(self.at.information)

    @property
    def scored(self) -> Likelihood:
        """The likelihood whose scores sum to zero here."""
        return self.setup._penalised(self.at) if self.setup.firth else self.setup.likelihood

    def refit(self, rows: Rows) -> "Fit":
        """The fit to reweighted rows: from here if that is quick, else anew, as when a level has separated."""
        try:
            return self.setup.fit(rows, self.theta, _ROUGH**2 if self.setup.firth else _ROUGH, _WARM_STEPS)
        except (NoOptimum, Collapsed):
            likelihood = self.setup.likelihood
            return solve(likelihood.design, likelihood.family, rows, firth=self.setup.firth)


def _rough_predictor(family: Family, block: Block) -> Array:
    return family.rough_predictor(block.columns[OUTCOME])


def _level_weights(count: int, block: Block) -> Array:
    return np.bincount(block.columns[OUTCOME].astype(np.intp), block.fit_weights(), count).astype(float)


def prepare(design: Design, family: Family, rows: Rows, *, firth: bool = False) -> Setup:
    separated = Separated() if firth else find_separated(design, family.boundaries, rows)
    likelihood = Likelihood(design, family, separated=separated)
    whole = basis = find_basis(design, rows, likelihood.live_weights, functools.partial(_rough_predictor, family))
    if separated:
        whole = find_basis(design, rows, Block.fit_weights, separated.total_pull)
    gaps = None
    if separated or len(basis.kept) < design.width:
        escape = whole.to_original(design, whole.regression) if separated else np.zeros(design.width)
        gaps = Gaps(
            whole.lengths, probes(whole.null, whole.lengths), probes(basis.null, whole.lengths), separated, escape
        )
    aliased = tuple(np.setdiff1d(np.arange(design.width), whole.kept).tolist()) if gaps else ()
    return Setup(dataclasses.replace(likelihood, conditioner=basis.conditioner), basis, gaps, aliased, firth)


def _first_guess(setup: Setup, rows: Rows) -> Array:
    family, layout = setup.likelihood.family, setup.likelihood.layout
    totals = rows.reduce(functools.partial(_level_weights, len(family.levels))) if family.levels else np.ones(1)
    return np.concatenate(
        [np.repeat(setup.basis.regression, layout.equations), family.first_extra(totals / totals.sum())]
    )


def _from_pilot(design: Design, family: Family, rows: Rows) -> Fit | None:
    """If a sample of the rows identifies every coefficient, so do all of them, and its fit is a good start."""
    size = min(int(rows.size * _PILOT_SHARE), _MOST_PILOT_ROWS)
    if size < max(2000, _PILOT_ROWS_PER_PARAMETER * Layout.of(design, family).size):
        return None
    pilot = thinned(rows, size)
    setup = prepare(design, family, pilot)
    try:
        return None if setup.gaps else setup.fit(rows, setup.fit(pilot, _first_guess(setup, pilot), _ROUGH, 25).theta)
    except (NoOptimum, Collapsed):
        return None


def solve(design: Design, family: Family, rows: Rows, *, firth: bool = False) -> Fit:
    with np.errstate(all="ignore"):
        if not firth and (fit := _from_pilot(design, family, rows)):
            return fit
        setup = prepare(design, family, rows, firth=firth)
        try:
            return setup.fit(rows, _first_guess(setup, rows))
        except Collapsed as collapse:
            return solve(design, collapse.args[0], rows)
        except NoOptimum as failure:
            raise _no_optimum(setup, failure.args[0]) from None


def _no_optimum(setup: Setup, direction: Array | None) -> SlopewiseError:
    design, layout, family = setup.likelihood.design, setup.likelihood.layout, setup.likelihood.family
    if direction is None:
        return SlopewiseError(
            f"The {family.name} fit did not converge, so there are no estimates. "
            "Look for extreme values in the data, or simplify the formula."
        )
    sizes = (
        np.abs(setup.to_original(direction)[: layout.linear]).reshape(layout.width, -1).max(axis=1)
        * setup.basis.lengths
    )
    shares = {group.label: sizes[group.columns].max() for group in design.groups if group.label != "Intercept"}
    terms = [label for label, share in shares.items() if share > 1e-3 * max(shares.values())]
    remedy = "Pass firth=True, or drop or coarsen" if family.outcome_kind == "binary" else "Merge rare levels, or drop"
    return SlopewiseError(
        f"Separation: {listing(terms)} {'predicts' if len(terms) == 1 else 'together predict'} the outcome perfectly "
        "in "
        f"some or all rows, so the coefficients are infinite. {remedy} those terms."
    )
