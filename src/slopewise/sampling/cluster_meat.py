"""The meat of a clustered sandwich (Liang and Zeger 1986)."""

import functools

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import Block
from slopewise.data.groups import Grouped, Segments, sum_by
from slopewise.data.rows import Rows
from slopewise.data.sample import thinned
from slopewise.sampling.cluster_information import cluster_spectra
from slopewise.sampling.leverage import Leverage, Pooled
from slopewise.sampling.members import (
    EXACT_UNITS,
    LITTLE_LEVERAGE,
    Ingredients,
    Meat,
    Member,
    is_singular,
    residual_sums,
    undo_centring,
    working_variance,
)
from slopewise.sampling.schemes import Way

_MUCH_LEVERAGE = 0.1  # below this, I + P / 2 is within 0.4% of (I - P)^(-1/2)
_SOME_INFORMATION = 1e-5  # of the whole, in any direction
_TALLIES = 5  # after a member's scores: its rows that inform the fit, `residual_sums`, and both kinds of leverage


def _leverages(member: Member, block: Block) -> Array:
    """(2, rows): each row's leverage, and the same with its sampling weight squared."""
    return member.scores.leverages(block)[[0, -1]] * block.counts()


def _sum_influences(ingredients: Ingredients, with_leverages: bool, block: Block, segments: Segments) -> Array:
    """(segments, ...): for each member its scores and tallies, and then the averages' influences and shares."""
    counts, parts = block.counts(), []
    for member in ingredients.members:
        own, tallies = member.own_block(block), np.zeros((_TALLIES, block.size))
        tallies[0], tallies[1:3] = member.scores.informs(own), residual_sums(member.scores, own)
        if with_leverages:
            tallies[3:] = _leverages(member, own)
        parts += [
            member.scores.sum_scores(own, member.scores.of_predictors(own) * counts, segments),
            segments.sum(tallies),
        ]
    if (averaging := ingredients.averaging) is not None:
        parts += [averaging.sum_influences(block, segments), averaging.sum_shares(block, segments)]
    return np.hstack(parts)


def _sum_leverages(member: Member, block: Block, segments: Segments) -> Array:
    return segments.sum(_leverages(member, member.own_block(block)))


def _sum_shrinkage(member: Member, key: str, ids: Array, scores: Array, block: Block, segments: Segments) -> Array:
    """H_g R' z_g for each segment, given every cluster's whitened `scores`, (clusters, coordinates)."""
    own, of_rows = member.own_block(block), scores[np.searchsorted(ids, block.columns[key])]
    changes = np.einsum("acn,nc->an", member.scores.design(own, whitened=True), of_rows)
    weighted = np.einsum("abn,bn->an", member.scores.curvatures(own)[0], changes) * block.counts()
    return member.scores.sum_scores(own, weighted, segments)


def _corrected(
    member: Member, rows: Rows, way: Way, ids: Array, scores: Array, leverages: Array, *, is_weighted: bool
) -> tuple[Array, Leverage]:
    """(I - P_g)^(-1/2) z_g, for whitened `scores` (clusters, coordinates) and `leverages` (clusters, 2)."""
    is_exact = np.ones(len(ids), dtype=bool)
    if len(ids) > EXACT_UNITS:
        least = np.clip(np.sort(leverages[:, 0])[-EXACT_UNITS], LITTLE_LEVERAGE, _MUCH_LEVERAGE)
        is_exact = leverages[:, 0] > least
    pooled, corrected = leverages[~is_exact], scores.copy()
    if pooled[:, 0].max(initial=0) > LITTLE_LEVERAGE:
        visit = functools.partial(_sum_shrinkage, member, way.key, ids, scores)
        corrected += sum_by(rows, way.key, way.size, visit, member.spelt_out_rows()).sums @ member.scores.whitening / 2
    spectra = cluster_spectra(member, rows, way.key, ids[is_exact])
    for own in spectra:
        places = np.searchsorted(ids, own.ids)
        corrected[places] = own.corrected(scores[places])
    rest = Pooled.of(pooled[:, 1], np.ones(len(pooled)))
    return corrected, Leverage(spectra, working_variance(member, rows, is_weighted=is_weighted), rest)


def _is_settled_twice(member: Member, rows: Rows, way: Way) -> bool:
    """Whether a few rows of the even clusters settle every direction, and of the odd too. Then none is lone."""
    whitening = member.scores.whitening
    if rows.size < 4 * (size := max(4000, 50 * len(whitening))):
        return False
    sample = thinned(rows, size).block
    for half in range(2):
        own = member.own_block(block := sample.take(np.flatnonzero(sample.columns[way.key] % 2 == half)))
        if not block.size:
            return False
        information = member.scores.sum_curvatures(own, member.scores.curvatures(own)[0] * block.counts())
        if not np.linalg.eigvalsh(whitening.T @ information @ whitening).min(initial=1) > _SOME_INFORMATION:
            return False
    return True


def lone_clusters(member: Member, rows: Rows, way: Way) -> Leverage:
    if _is_settled_twice(member, rows, way):
        return member.uncorrected()
    found = sum_by(rows, way.key, way.size, functools.partial(_sum_leverages, member), member.spelt_out_rows())
    spectra = cluster_spectra(member, rows, way.key, found.ids[found.sums[:, 0] > 0.99])
    return member.uncorrected(spectra)


def cluster_meat(ingredients: Ingredients, rows: Rows, way: Way, *, is_weighted: bool) -> Meat:
    members, averaging = ingredients.members, ingredients.averaging
    with_leverages = ingredients.is_corrected and way.size > EXACT_UNITS
    spelt_out = [member.spelt_out_rows() for member in members if with_leverages and not member.scores.is_sparse]
    size = min(ingredients.summed_rows(way.size), *spelt_out, 1 << 16)
    found = sum_by(rows, way.key, way.size, functools.partial(_sum_influences, ingredients, with_leverages), size)
    widths = [width for member in members for width in (len(member.scores.whitening), _TALLIES)]
    *sums, of_averages = np.split(found.sums, np.cumsum(widths), axis=1)
    influences, leverages, informs = [], list[Leverage](), np.zeros(len(found.ids))
    for member, raw, tallies in zip(members, sums[::2], sums[1::2], strict=True):
        scores, leverage = raw @ member.scores.whitening, member.uncorrected()
        if ingredients.is_corrected:
            scores, leverage = _corrected(member, rows, way, found.ids, scores, tallies[:, 3:], is_weighted=is_weighted)
        elif way.sign > 0 and is_singular(scores.T @ scores, tallies[:, 1:3].sum(axis=0)):
            leverage = lone_clusters(member, rows, way)
        influences.append(scores)
        leverages.append(leverage)
        informs += tallies[:, 0]
    moments = None
    if averaging is not None:
        direct, shares = np.split(of_averages, [len(averaging.group_of_estimates)], axis=1)
        if ingredients.is_corrected:
            direct = direct * undo_centring(shares)[:, averaging.group_of_estimates]
        influences.append(direct)
        moments = np.array([np.sum(shares**2, axis=0), np.sum(shares**4, axis=0)])
    stacked = np.hstack(influences)
    return Meat(stacked.T @ stacked, leverages, int(np.count_nonzero(informs)), moments, Grouped(found.ids, stacked))
