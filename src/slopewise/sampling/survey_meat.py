"""The meat of a stratified sample of PSUs: Taylor linearisation (Binder 1983).

With the total influence z of each PSU, it is the sum over strata of (1 - f) n / (n - 1) sum((z - mean z)^2). A PSU with
no row in the fit or the subpopulation has a total of 0, and still counts in n.
"""

import functools
from typing import NamedTuple

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import CLUSTER, Block
from slopewise.data.groups import Grouped, Segments, sum_by
from slopewise.data.rows import Rows
from slopewise.sampling.cluster_meat import lone_clusters
from slopewise.sampling.designs import Strata, Stratified
from slopewise.sampling.leverage import Leverage
from slopewise.sampling.members import Ingredients, is_singular, residual_sums
from slopewise.sampling.row_meat import lone_rows
from slopewise.sampling.schemes import Way

STRATUM = f"{CLUSTER}stratum"
_TALLIES = 3  # for each member: its rows that inform the fit, and `residual_sums`


class Presence(NamedTuple):
    """Where in the design the fits and the averages have rows."""

    sizes: Array  # (strata,): their PSUs
    in_fits: Array  # (members, strata): whether it has rows there
    in_groups: Array  # (groups, strata): the same
    is_of_one_psu: Array  # (groups,)


class SurveyMeat(NamedTuple):
    matrix: Array  # (coordinates, coordinates): each member's whitened scores, then any averages
    leverages: list[Leverage]  # by member, of the PSUs that settle something alone
    presence: Presence
    ways: list[Way]  # the PSUs, unless they are rows


class _Sums(NamedTuple):
    squares: Array  # (coordinates, coordinates): of the PSUs' totals, each times its stratum's factor
    totals: Array  # (strata, coordinates)
    tallies: Array  # (strata, ...): of `_sum_tallies`
    psus: Array  # (groups,): how many have rows in each


def _sum_tallies(ingredients: Ingredients, block: Block, segments: Segments) -> Array:
    """(segments, ...): for each member its rows and `residual_sums`, and then each group's share."""
    parts = []
    for member in ingredients.members:
        own = member.own_block(block)
        parts += [member.scores.informs(own)[None] * 1.0, residual_sums(member.scores, own)]
    sums = segments.sum(np.vstack(parts))
    return (
        sums if ingredients.averaging is None else np.hstack([sums, ingredients.averaging.sum_shares(block, segments)])
    )


def _sum_psus(ingredients: Ingredients, block: Block, segments: Segments) -> Array:
    """(segments, coordinates + tallies)."""
    parts = []
    for member in ingredients.members:
        own, scores = member.own_block(block), member.scores
        parts.append(scores.sum_scores(own, scores.of_predictors(own) * block.counts(), segments) @ scores.whitening)
    if ingredients.averaging is not None:
        parts.append(ingredients.averaging.sum_influences(block, segments))
    return np.hstack([*parts, _sum_tallies(ingredients, block, segments)])


def _of_psus(ingredients: Ingredients, rows: Rows, way: Way, strata: Strata) -> _Sums:
    visit = functools.partial(_sum_psus, ingredients)
    found = sum_by(rows, way.key, way.size, visit, ingredients.summed_rows(way.size))
    stratum, width = found.ids // way.sizes[-1], ingredients.width
    by_stratum = np.zeros((len(strata.sizes), found.sums.shape[1]))
    np.add.at(by_stratum, stratum, found.sums)
    totals, shares = found.sums[:, :width], found.sums[:, width + _TALLIES * len(ingredients.members) :]
    squares = (totals.T * strata.factors[stratum]) @ totals
    return _Sums(squares, by_stratum[:, :width], by_stratum[:, width:], np.count_nonzero(shares, axis=0))


def _sum_rows(ingredients: Ingredients, factors: Array, block: Block) -> tuple[Array, Grouped]:
    """Where each row is a PSU: their squares, and by stratum their totals and tallies."""
    block = block.take(np.argsort(block.columns[STRATUM], kind="stable"))
    stratum, parts = block.columns[STRATUM], [member.influences(block) for member in ingredients.members]
    if ingredients.averaging is not None:
        parts.append(ingredients.averaging.influence(block))
    influences, (ids, starts) = np.concatenate(parts) * block.counts(), np.unique(stratum, return_index=True)
    segments, rooted = Segments(starts, block.size), influences * np.sqrt(factors[stratum])
    sums = np.hstack([segments.sum(influences), _sum_tallies(ingredients, block, segments)])
    return np.dot(rooted, rooted.T), Grouped(ids, sums)


def _of_rows(ingredients: Ingredients, rows: Rows, strata: Strata) -> _Sums:
    size = ingredients.spelt_out_rows()
    squares, found = rows.reduce(functools.partial(_sum_rows, ingredients, strata.factors), block_rows=size)
    totals, tallies = np.split(found.sums, [ingredients.width], axis=1)
    return _Sums(squares, totals, tallies, np.full(tallies.shape[1] - _TALLIES * len(ingredients.members), np.inf))


def _in_one_stratum(block: Block) -> Block:
    return block.with_columns({STRATUM: np.zeros(block.size, np.int8)})


def _with_stratum(way: Way, block: Block) -> Block:
    return block.with_columns({STRATUM: block.columns[way.key] // way.sizes[-1]})


def in_strata(design: Stratified, rows: Rows) -> tuple[Rows, list[Way], Strata]:
    """The rows with the column STRATUM and any codes of PSUs; the PSUs, unless they are rows; and the strata."""
    name = design.survey.strata
    if design.clusters is None:
        rows, levels = (rows.mapped(_in_one_stratum), (None,)) if name is None else rows.with_factor(STRATUM, name)
        return rows, [], design.among(levels)
    rows, ways = design.clusters.coded(rows)
    strata = design.among((None,) if name is None else ways[0].levels[name])
    return rows.mapped(functools.partial(_with_stratum, ways[0])), ways, strata


def survey_meat(ingredients: Ingredients, rows: Rows, design: Stratified) -> SurveyMeat:
    rows, ways, strata = in_strata(design, rows)
    sums = _of_psus(ingredients, rows, ways[0], strata) if ways else _of_rows(ingredients, rows, strata)
    matrix = sums.squares - (sums.totals.T * strata.factors * strata.centring) @ sums.totals
    *of_members, shares = np.split(sums.tallies.T, _TALLIES * np.arange(1, len(ingredients.members) + 1))
    leverages = []
    for member, span, tallies in zip(ingredients.members, ingredients.spans, of_members, strict=True):
        if not is_singular(sums.squares[span, span], tallies[1:].sum(axis=1)):
            leverages.append(member.uncorrected())
        else:
            leverages.append(lone_clusters(member, rows, ways[0]) if ways else lone_rows(member, rows))
    in_fits = np.array([tallies[0] > 0 for tallies in of_members])
    return SurveyMeat(matrix, leverages, Presence(strata.sizes, in_fits, shares > 0, sums.psus == 1), ways)
