"""Why a likelihood has no single peak, in words."""

import functools

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import Block
from slopewise.data.rows import Rows
from slopewise.errors import SlopewiseError, listing
from slopewise.families.equations import Intercept
from slopewise.fitting.likelihood import Likelihood
from slopewise.fitting.newton import Climb
from slopewise.fitting.problem import Problem
from slopewise.fitting.rank import dependence_in


def _terms_moved(problem: Problem, direction: Array) -> list[list[str]]:
    """For each equation, the terms that take part in a change of (parameters,)."""
    shares, ancillaries = [], []
    changes = problem.specification.by_equation(np.abs(problem.to_original(direction)))
    for space, own in zip(problem.spaces, changes, strict=True):
        sizes = own.max(axis=1) * space.lengths
        shares.append({g.label: sizes[g.columns].max() for g in space.design.groups if g.label != "Intercept"})
        if space.design.is_constant:
            ancillaries.append(sizes[0])
    least = 1e-3 * max([*ancillaries, *(share for own in shares for share in own.values())], default=0)
    return [[term for term, share in own.items() if share > least] for own in shares]


def _score_products(likelihood: Likelihood, theta: Array, block: Block) -> Array:
    score = likelihood.contributions(block, theta).score
    unit = score / (np.linalg.norm(score, axis=0) + 1e-300)
    return likelihood.sum_curvatures(block, unit * unit[:, None] * block.fit_weights_or_ones())


def refuse_unidentified_scale(problem: Problem, rows: Rows, theta: Array) -> None:
    """If the rows' scores at an arbitrary `theta` are collinear, the likelihood has a ridge (Rothenberg 1971)."""
    if problem.specification.equations[-1].intercept is not Intercept.UNIT:
        return
    likelihood, free = problem.likelihood, problem.estimated
    products = rows.reduce(functools.partial(_score_products, likelihood, theta), block_rows=likelihood.block_rows)
    ridges = dependence_in(products[np.ix_(free, free)]).null_space
    if ridges.size:
        ridge = np.zeros(len(theta))
        ridge[free] = ridges[:, 0]
        raise SlopewiseError(
            f"The scale equation is not identified: the formula can match any effect of "
            f"{listing(_terms_moved(problem, ridge)[-1]) or 'its terms'} on the scale by changing its own "
            "coefficients. Drop that from scale=, or give the formula a predictor whose coefficient all rows share."
        )


def no_peak(problem: Problem, ended: Climb) -> SlopewiseError:
    equations, family = problem.specification.equations, problem.likelihood.family
    moved = [] if ended.runs_off is None else _terms_moved(problem, ended.runs_off)
    if not any(moved):
        return SlopewiseError(
            f"The {family.name} fit did not converge, so there are no estimates. "
            "Look for extreme values in the data, or simplify the formula."
        )
    if family.is_in_parts:
        pairs = zip(equations, moved, strict=True)
        places = " and ".join(f"{listing(own)} in the {equation.name} equation" for equation, own in pairs if own)
        return SlopewiseError(
            f"Separation: the likelihood has no peak, but keeps rising as the coefficients of {places} grow without "
            "limit. Merge rare levels, drop those terms, or choose a simpler model."
        )
    terms = [term for own in moved for term in own]
    remedy = "Merge rare levels, or drop those terms"
    if family.outcome_kind == "binary":
        remedy = "Drop or coarsen those terms, or pass firth=True in a logit without sampling weights or random effects"
    return SlopewiseError(
        f"Separation: {listing(terms)} {'predicts' if len(terms) == 1 else 'together predict'} the outcome perfectly "
        f"in some or all rows, so the coefficients are infinite. {remedy}."
    )
