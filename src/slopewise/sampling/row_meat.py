"""The meat of a sandwich in which every row is its own cluster (White 1980)."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import Block
from slopewise.data.codes import sorting_order
from slopewise.data.groups import Segments
from slopewise.data.inventory import TRIALS
from slopewise.data.rows import Rows, add
from slopewise.sampling.influence import GroupedAveraging, traces
from slopewise.sampling.leverage import Leverage, Pooled, Spectra
from slopewise.sampling.members import (
    EXACT_UNITS,
    LITTLE_LEVERAGE,
    Ingredients,
    Meat,
    Member,
    is_singular,
    residual_sums,
    undo_centring,
    whitened_scores,
    working_variance,
)

_MOST_KEPT_NUMBERS = 2e7
_FEW_AVERAGES = 50  # beside a sparse design, each takes a sum of its own
_MANY_GROUPS = 3  # from which it pays to keep each row to the estimates of its own


class _RowLeverages(NamedTuple):
    scores: Array  # (coordinates, rows): corrected
    spectra: list[Spectra]  # of the rows with much leverage
    pooled: Pooled  # the others


def _trials(block: Block, ingredients: Ingredients) -> Array | float:
    """The observations in one unit. With the correction, a row's trials go together; in Stata's formula they do not."""
    return block.columns.get(TRIALS, 1.0) if ingredients.is_corrected else 1.0


def _row_leverages(member: Member, least: float, trials: Array | float, block: Block) -> _RowLeverages:
    """Rows whose leverage is below `least` are pooled. `trials` is (rows,), or 1."""
    own, copies = member.own_block(block), block.counts() / trials
    design, scores = member.scores.design(own, whitened=True), member.scores.of_predictors(own) * trials
    curvatures = member.scores.curvatures(own) * trials
    leverages = traces(curvatures, design)
    is_pooled = np.abs(leverages[0]) < least
    if len(design) == 1:
        inflated = scores / np.sqrt(1 - leverages[0])
    else:  # (I - P)^(-1/2) is close to I + P / 2
        inflated = scores + np.einsum("abn,bcn,cn->an", curvatures[0], design, whitened_scores(scores, design)) / 2
    corrected = whitened_scores(np.where(is_pooled, inflated, scores), design)
    pooled = Pooled.of(leverages[-1], copies * is_pooled)
    if not len(rows := np.flatnonzero(~is_pooled)):
        return _RowLeverages(corrected, [], pooled)
    spectra = Spectra.of(rows, copies[rows], design[..., rows].T, np.moveaxis(curvatures[..., rows], -1, 0))
    corrected[:, rows] = spectra.corrected(corrected[:, rows].T).T
    return _RowLeverages(corrected, [spectra], pooled)


def _least_leverage(member: Member, rows: int) -> float:
    """Leverages sum to the number of coordinates, which bounds how many rows can have more than this."""
    if rows <= EXACT_UNITS:
        return 0.0
    return min(max(LITTLE_LEVERAGE, member.width**2 / _MOST_KEPT_NUMBERS), 0.5)


class _Squares(NamedTuple):
    meat: Array  # (coordinates, coordinates); or the influences that square to it, (coordinates, rows)
    share_moments: Array  # (2, groups), or empty without averages
    leverages: tuple[tuple[list[Spectra], Pooled], ...]  # by member, or empty without the correction


def _of_averages(ingredients: Ingredients, block: Block, copies: Array) -> tuple[Array, Array]:
    """The influences on them, (estimates, rows), times the roots of the rows' `copies`; and the shares' moments."""
    if (averaging := ingredients.averaging) is None:
        return np.empty((0, block.size)), np.zeros(0)
    trials = _trials(block, ingredients)
    shares = averaging.shares(block) * trials
    inflation = undo_centring(shares)[averaging.group_of_estimates] if ingredients.is_corrected else 1
    moments = np.array([shares**2 @ copies, np.square(shares**2) @ copies])
    return averaging.influence(block) * (trials * inflation * np.sqrt(copies)), moments


def _stacked(ingredients: Ingredients, leasts: list[float], block: Block) -> _Squares:
    """`leasts` holds, for each member, the leverage below which rows are pooled."""
    trials = _trials(block, ingredients)
    copies, influences, kept = block.counts() / trials, [], []
    for member, least in zip(ingredients.members, leasts, strict=True):
        if ingredients.is_corrected:
            found = _row_leverages(member, least, trials, block)
            influences.append(found.scores)
            kept.append((found.spectra, found.pooled))
        else:
            influences.append(member.influences(block))
    direct, moments = _of_averages(ingredients, block, copies)
    return _Squares(np.concatenate([*(own * np.sqrt(copies) for own in influences), direct]), moments, tuple(kept))


def _stacked_square(ingredients: Ingredients, leasts: list[float], block: Block) -> _Squares:
    found = _stacked(ingredients, leasts, block)
    return found._replace(meat=np.dot(found.meat, found.meat.T))


def _sparse_square(ingredients: Ingredients, leasts: list[float], block: Block) -> _Squares:
    """`_stacked_square` for one sparse member. Only the rows with much leverage are spelt out."""
    (member,), trials = ingredients.members, _trials(block, ingredients)
    own, copies, whitening = member.own_block(block), block.counts() / trials, member.scores.whitening
    scores, is_pooled = member.scores.of_predictors(own) * trials, np.ones(block.size, dtype=bool)
    kept: tuple[tuple[list[Spectra], Pooled], ...] = ()
    if ingredients.is_corrected:
        leverages = member.scores.leverages(own) * trials
        is_pooled = np.abs(leverages[0]) < leasts[0]
        scores = np.where(is_pooled, scores / np.sqrt(1 - leverages[0]), 0)
        kept = (([], Pooled.of(leverages[-1], copies * is_pooled)),)
    meat = whitening.T @ member.scores.sum_curvatures(own, scores[:, None] * scores * copies) @ whitening
    direct, moments = _of_averages(ingredients, block, copies * is_pooled)
    if len(direct):
        rooted, whole = scores * np.sqrt(copies), Segments.whole(block.size)
        across = np.vstack([member.scores.sum_scores(own, rooted * each, whole) for each in direct]) @ whitening
        meat = np.block([[meat, across.T], [across, np.dot(direct, direct.T)]])
    others = block.take(np.flatnonzero(~is_pooled)).split(member.spelt_out_rows())
    each = (_stacked_square(ingredients, [0.0], part) for part in others)
    return functools.reduce(add, each, _Squares(meat, moments, kept))


def _grouped_square(
    members_alone: Ingredients, averaging: GroupedAveraging, leasts: list[float], block: Block
) -> tuple[_Squares, Array]:
    """The members' square; and by group, (groups, k, coordinates + k), the products of the k influences on its own
    estimates with the members' and with themselves."""
    found, (group, shares, direct) = _stacked(members_alone, leasts, block), averaging.own_group(block)
    trials, scores = _trials(block, members_alone), found.meat
    copies, shares = block.counts() / trials, shares * trials
    direct = direct * (trials * np.sqrt(copies) * (undo_centring(shares) if members_alone.is_corrected else 1))
    order = sorting_order(group, averaging.groups)
    both, segments = np.concatenate([scores, direct]).take(order, axis=1), Segments.of(group[order])
    products = np.zeros((averaging.groups, len(direct), len(both)))
    products[group[order[segments.starts]]] = segments.dot(both[len(scores) :], both)
    moments = np.array([np.bincount(group, own**2 * copies, averaging.groups) for own in (shares, shares**2)])
    return _Squares(np.dot(scores, scores.T), moments, found.leverages), products


def _with_groups(meat: Array, products: Array, places: Array) -> Array:
    """The whole meat, from the sums of `_grouped_square`. `places` is (groups, k), among the averages."""
    width, places = len(meat), len(meat) + places
    whole = np.pad(meat, (0, places.size))
    whole[places, :width] = products[..., :width]
    whole[:width, width:] = whole[width:, :width].T
    whole[places[..., None], places[:, None]] = products[..., width:]
    return whole


def _sum_squares(ingredients: Ingredients, rows: Rows) -> tuple[_Squares, Array]:
    """With each member's `residual_sums`, (members, 2)."""
    members, averaging = list(ingredients.members), ingredients.averaging
    leasts, size = [_least_leverage(each, rows.size) for each in members], min(m.spelt_out_rows() for m in members)
    estimates = 0 if averaging is None else len(averaging.group_of_estimates)
    is_sparse = len(members) == 1 and members[0].scores.is_sparse and estimates <= _FEW_AVERAGES
    if is_sparse or not isinstance(averaging, GroupedAveraging) or averaging.groups < _MANY_GROUPS:
        square_of = functools.partial(_sparse_square if is_sparse else _stacked_square, ingredients, leasts)
        size = ingredients.block_rows if is_sparse else min(size, ingredients.block_rows)
        squares, residuals = rows.reduce(functools.partial(_with_residuals, members, square_of), block_rows=size)
        return _Squares(*squares), residuals
    square = functools.partial(_grouped_square, dataclasses.replace(ingredients, averaging=None), averaging, leasts)
    visit, size = functools.partial(_with_residuals, members, square), min(size, ingredients.summed_rows(1))
    ((meat, moments, leverages), products), residuals = rows.reduce(visit, block_rows=size)
    return _Squares(_with_groups(meat, products, averaging.places), moments, leverages), residuals


def row_influences(ingredients: Ingredients, block: Block) -> Array:
    """(rows, coordinates), whose products are the meat. The block holds all the rows."""
    leasts = [_least_leverage(member, block.size) for member in ingredients.members]
    return np.hstack([_stacked(ingredients, leasts, part).meat for part in block.split(ingredients.spelt_out_rows())]).T


def _plain_square(member: Member, block: Block) -> Array:
    scores = member.scores.of_predictors(block)
    return member.scores.sum_curvatures(block, scores[:, None] * scores * block.counts())


def _residuals(member: Member, block: Block) -> Array:
    return residual_sums(member.scores, member.own_block(block)).sum(axis=1)


def _with_residuals(members: list[Member], visit: Callable[[Block], Any], block: Block) -> tuple[Any, Array]:
    return visit(block), np.array([_residuals(member, block) for member in members])


def _lone_spectra(member: Member, block: Block) -> list[Spectra]:
    return _row_leverages(member, 0.99, 1.0, block).spectra


def lone_rows(member: Member, rows: Rows) -> Leverage:
    spectra = rows.reduce(functools.partial(_lone_spectra, member), block_rows=member.spelt_out_rows())
    return member.uncorrected(spectra)


def row_meat(ingredients: Ingredients, rows: Rows, nobs: int, *, is_weighted: bool) -> Meat:
    members, moments = list(ingredients.members), None
    if len(members) == 1 and ingredients.averaging is None and not ingredients.is_corrected:
        # The design sums these squares without spelling the scores out.
        visit = functools.partial(_with_residuals, members, functools.partial(_plain_square, members[0]))
        square, residuals = rows.reduce(visit, block_rows=ingredients.block_rows)
        matrix = members[0].scores.whitening.T @ square @ members[0].scores.whitening
    else:
        (matrix, moments, kept), residuals = _sum_squares(ingredients, rows)
    leverages: list[Leverage] = []
    for index, (member, span) in enumerate(zip(members, ingredients.spans, strict=True)):
        if ingredients.is_corrected:
            spectra, pooled = kept[index]
            working = working_variance(member, rows, is_weighted=is_weighted)
            leverages.append(Leverage(spectra, working, pooled))
        elif is_singular(matrix[span, span], residuals[index]):
            leverages.append(lone_rows(member, rows))
        else:
            leverages.append(member.uncorrected())
    return Meat(matrix, leverages, nobs, moments)
