"""The covariance of a model with fixed effects. Its root is the identity, and its variance solves for each gradient."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from slopewise import limits
from slopewise.absorbed.conditional import ConditionalFit
from slopewise.absorbed.covariance import (
    Division,
    cluster_codes,
    merged,
    model_variance,
    nested_parameters,
    totals_of,
    units_of,
)
from slopewise.absorbed.fit import AbsorbedFit
from slopewise.absorbed.leverage import Units
from slopewise.absorbed.panel import ROW, observations
from slopewise.absorbed.parts import PART_ROWS, Owners, Sums
from slopewise.absorbed.variance import AbsorbedSandwich, Totals
from slopewise.arrays import Array
from slopewise.data.block import Block
from slopewise.data.codes import ascending_order, indicators, is_ascending, is_within, renumbered, union
from slopewise.data.groups import Segments
from slopewise.data.rows import MemoryRows, Rows, in_memory
from slopewise.errors import SlopewiseError, listing
from slopewise.estimates.variance import SumOfSquares
from slopewise.inference.sandwich import (
    LEVERAGE_POWERS,
    Observations,
    averaged_part,
    few_clusters_notes,
    lone_note,
    residual_dof,
    sandwich_label,
    sandwiches,
    stata_dof,
    stata_factor,
    uses_t,
)
from slopewise.inference.surveys import fewer_strata_notes, ignored_design_notes, under_design
from slopewise.inference.vcov import CR1, CR2, Sandwich
from slopewise.model import FittedModel
from slopewise.notes import Note, Topic
from slopewise.sampling.covariance import Covariance
from slopewise.sampling.designs import Stratified
from slopewise.sampling.influence import Averaging
from slopewise.sampling.members import Member, undo_centring
from slopewise.sampling.sandwich_variance import NEGLIGIBLE
from slopewise.sampling.schemes import Clustered, Way
from slopewise.sampling.survey_meat import STRATUM, Presence, in_strata
from slopewise.sources.table import Level


def _identity(model: FittedModel, averages: int = 0) -> Any:
    from scipy.sparse import eye_array

    size = len(model.predictor.parameters)
    return eye_array(size, size + averages, format="csr")


def _fit_of(model: FittedModel) -> AbsorbedFit | ConditionalFit:
    fit = model.estimated("This vcov")[0]
    assert isinstance(fit, AbsorbedFit | ConditionalFit)
    return fit


def model_based(model: FittedModel) -> Covariance:
    fit = _fit_of(model)
    if isinstance(fit, ConditionalFit):
        return Covariance(fit.root, SumOfSquares(np.ones(fit.root.shape[1])), "model-based", is_model_based=True)
    assert model.sample is not None
    variance = model_variance(fit, model.sample, residual_dof(model) if uses_t(model) else None)
    return Covariance(_identity(model), variance, "model-based", is_model_based=True)


def _division(rows: Rows, way: Way) -> Division:
    key = way.key
    if way.size <= max(map(len, way.levels.values())) * 2:
        return Division(rows, key, way.size, way)
    ids = rows.reduce(lambda block: renumbered(block.columns[key])[0], union, 16 * PART_ROWS)
    return Division(rows, key, len(ids), way, ids)


def _coded_already(fit: AbsorbedFit) -> dict[str, Sequence[Level]]:
    """The levels of the absorbed columns whose codes can serve for clusters: in their own order, and all in use."""
    factors = fit.predictor.factors
    return {
        factor.name: factor.variables[0].levels
        for factor, span in zip(factors.ordered, factors.spans, strict=True)
        if factor.cells is None and factor.variables[0].takes_new_levels and fit.of_all.sizes[span][:-1].all()
    }


def _of_rows(rows: Rows, size: int, *, are_trials_together: bool) -> Division:
    """Of held observations, which come from `size` rows."""
    assert isinstance(rows, MemoryRows)
    if are_trials_together and ROW in rows.block.columns:
        return Division(rows, ROW, size)
    return Division(rows.with_values(ROW, np.arange(rows.size)), ROW, rows.size, has_copies=True)


def _direct(averaging: Averaging | None, divisions: Sequence[Division]) -> list[tuple[Array, Array]]:
    """For each division, the sums of the averages' influences, (clusters, averages), and shares, (clusters, groups)."""
    if averaging is None:
        return [(np.empty((own.size, 0)),) * 2 for own in divisions]
    size = (len(averaging.group_of_estimates) + averaging.groups) * max(own.size for own in divisions)
    limits.JACOBIAN.check(size, "With unconditional errors, the question", "Ask for fewer groups.")
    numberings = [(own.key, own.ids, own.size) for own in divisions]

    def sums(block: Block) -> tuple[tuple[Sums, ...], ...]:
        found = []
        for key, ids, count in numberings:
            codes = cluster_codes(block.columns[key], ids)
            own = block
            if not is_ascending(codes):
                order = ascending_order(codes)
                own, codes = block.take(order), codes[order]
            segments = Segments.of(codes)
            each = averaging.sum_influences(own, segments), segments.sum(averaging.shares(own) * own.counts())
            found.append(tuple(Sums.of(count, codes[segments.starts], values) for values in each))
        return tuple(found)

    found = divisions[0].rows.reduce(sums, block_rows=averaging.block_rows)
    return [(direct.total(), shares.total()) for direct, shares in found]


def _lone_notes(fit: AbsorbedFit, units: Sequence[Units], divisions: Sequence[Division]) -> list[Note]:
    """Of the coefficients."""
    notes, design = [], fit.predictor.specification.designs[0]
    for own, division in zip(units, divisions, strict=False):
        directions, owners = own.lone.directions, own.lone.of_directions
        shares = np.square(directions[: design.width]).sum(axis=1)
        is_lone = shares > NEGLIGIBLE * fit.information.inverse.diagonal()[: design.width]
        if terms := [group.label for group in design.groups if is_lone[group.columns].any()]:
            ids = np.unique(division.own_ids[owners])
            clusters = [division.way.described(cluster) for cluster in ids] if division.way else []
            notes.append(lone_note(listing(terms), clusters))
    return notes


def _lone_effect_notes(fit: AbsorbedFit, units: Sequence[Units], divisions: Sequence[Division]) -> tuple[Note, ...]:
    factors, notes = fit.predictor.factors, []
    for own, division in zip(units, divisions, strict=False):
        if (own.owners >= 0).any() or (len(own.lone.clusters) and not _lone_notes(fit, [own], [division])):
            pairs = zip(factors.ordered, factors.spans, strict=True)
            names = [factor.name for factor, span in pairs if (own.owners[span] >= 0).any()]
            unit = f"cluster of {division.way.name}" if division.way else "row"
            text = (
                f"The effects of some groups of {listing(names or fit.predictor.absorbed)} are each known from a "
                f"single {unit} ({len(own.lone.clusters):,} in all). An estimate that rests on one has no "
                "standard error."
            )
            notes.append(Note(Topic.NULLS, text))
    return tuple(notes)


class _Influences(NamedTuple):
    """Of one division's clusters on the parameters."""

    units: Units
    totals: Totals
    copies: Array  # (clusters,): how many identical ones each stands for
    factor: float  # Stata's, whose root the totals already hold


def _influences(
    model: FittedModel, fit: AbsorbedFit, vcov: Sandwich, divisions: Sequence[Division]
) -> list[_Influences]:
    is_clustered, nested, found = isinstance(vcov.sampling, Clustered), 0, []
    power = LEVERAGE_POWERS.get(vcov.correction, 0)
    every = [units_of(fit, own, is_corrected=vcov.correction == CR2, power=power) for own in divisions]
    if is_clustered and vcov.correction == CR1 and model.family.is_least_squares:
        nested = nested_parameters(fit, every[:2])
    for division, units in zip(divisions, every, strict=True):
        copies = fit.block.counts() if division.has_copies else np.ones(division.size)
        factor = stata_factor([model], vcov, units.present if is_clustered else round(copies.sum()), nested)
        totals = totals_of(fit, units)
        if (copies != factor).any():
            totals = totals.scaled(np.sqrt(factor / copies))
        found.append(_Influences(units, totals, copies, factor))
    return found


def _of_units(
    model: FittedModel, fit: AbsorbedFit, vcov: Sandwich, rows: Rows, averaging: Averaging | None
) -> Covariance:
    is_corrected, ways = vcov.correction == CR2, list[Way]()
    if isinstance(vcov.sampling, Clustered):
        rows, ways = vcov.sampling.coded(rows, _coded_already(fit))
        divisions = [_division(observations(rows), way) for way in ways]
    else:
        divisions = [_of_rows(fit.held_observations(rows), rows.size, are_trials_together=is_corrected)]
        fit = fit.held
    if (influences := fit.memo.get(vcov)) is None:
        influences = _influences(model, fit, vcov, divisions)
        fit.memo.clear()
        fit.memo[vcov] = influences
    every, totals, moments = [own.units for own in influences], [], []
    for own, (direct, shares) in zip(influences, _direct(averaging, divisions), strict=True):
        shares = shares / own.copies[:, None]
        if is_corrected and averaging:
            direct = direct * undo_centring(shares)[:, averaging.group_of_estimates]
        totals.append(dataclasses.replace(own.totals, direct=direct * np.sqrt(own.factor / own.copies)[:, None]))
        moments.append([own.copies @ shares**2, own.copies @ np.square(shares**2)])
    counts = {way.name: units.present for way, units in zip(ways[:2], every, strict=False)}
    clusters, start = min(counts.values(), default=None), len(fit.peak.parameters)
    variance = AbsorbedSandwich(
        (),
        (),
        clusters,
        is_corrected,
        None if is_corrected else stata_dof([model], clusters),
        averaged_part(averaging, np.array(moments[:2]), start) if averaging else None,
        information=fit.information,
        totals=totals,
        units=every[:2],
        absorbed=fit.predictor.factors.variables.keys() | set(),
        ids=[own.own_ids for own in divisions],
    )
    notes = (*few_clusters_notes(variance), *ignored_design_notes([model]))
    root = _identity(model, totals[0].direct.shape[1])
    return Covariance(
        root,
        variance,
        sandwich_label(vcov, counts),
        vcov.sampling,
        notes,
        correction=vcov.correction,
        null_notes=(*_lone_notes(fit, every[:2], divisions), *_lone_effect_notes(fit, every[:2], divisions)),
    )


def _strata(key: str, ids: Array | None, count: int, block: Block) -> Sums:
    """(PSUs,): the stratum of each."""
    codes, places = renumbered(cluster_codes(block.columns[key], ids))
    return Owners.among(count, codes, places[None], block.columns[STRATUM])


def _linearised(
    model: FittedModel, fit: AbsorbedFit, design: Stratified, rows: Rows, averaging: Averaging | None
) -> Covariance:
    rows, ways, strata = in_strata(design, rows)
    count = len(strata.sizes)
    if ways:
        psus = _division(observations(rows), ways[0])
    else:
        psus, fit = _of_rows(fit.held_observations(rows), rows.size, are_trials_together=True), fit.held
    stratum = psus.rows.reduce(functools.partial(_strata, psus.key, psus.ids, psus.size)).total().clip(0)
    ((direct, shares),), units = _direct(averaging, [psus]), units_of(fit, psus)
    own = dataclasses.replace(totals_of(fit, units), direct=direct)
    own = own.scaled(np.sqrt(strata.factors[stratum]))
    plain = AbsorbedSandwich(
        (),
        (),
        None,
        information=fit.information,
        totals=[own, merged(own, stratum, count).scaled(np.sqrt(strata.centring))],
        units=[units],
        absorbed=fit.predictor.factors.variables.keys() | set(),
        ids=[psus.own_ids],
    )
    in_fit = np.bincount(stratum[units.sizes > 0], minlength=count) > 0
    in_groups = (indicators(stratum, count).T @ shares).T > 0
    presence = Presence(strata.sizes, in_fit[None], in_groups, np.count_nonzero(shares, axis=0) == 1)
    variance, label = under_design(plain, [model], design, presence, averaging)
    return Covariance(
        _identity(model, direct.shape[1]),
        variance,
        label,
        design,
        tuple(fewer_strata_notes(variance)),
        correction=CR1,
        null_notes=(*_lone_notes(fit, [units], [psus]), *_lone_effect_notes(fit, [units], [psus])),
    )


def _of_sets(model: FittedModel, fit: ConditionalFit, vcov: Sandwich) -> Covariance:
    """The sets are the units, so they must lie within any clusters."""
    assert model.sample is not None
    if vcov.correction in LEVERAGE_POWERS:
        raise SlopewiseError(f"A conditional logit has no {vcov.correction}. Use 'robust', or cluster by the sets.")
    if isinstance(vcov.sampling, Clustered):
        rows, ways = vcov.sampling.coded(model.sample.rows)
        for way in ways[:2]:
            codes = in_memory(rows, "A conditional logit", "Read the data").block.columns[way.key]
            if not is_within(fit.codes, codes):
                raise SlopewiseError(
                    f"Some sets of {fit.regression.sets.name} span several clusters of {way.name}, and a set's "
                    "likelihood cannot be split. Cluster by the sets, or by something that holds them whole."
                )
    sets = fit.by_set(model.sample)
    own = dataclasses.replace(model, sample=sets)
    return sandwiches([own], [Member(fit.scores)], vcov, Observations(sets, sets.rows))[0]


def sandwich(
    model: FittedModel,
    vcov: Sandwich,
    rows: Rows | None = None,
    averaging: Averaging | None = None,
) -> Covariance:
    """`rows` are the estimation rows with the columns that `averaging` needs."""
    assert model.sample is not None
    if isinstance(fit := _fit_of(model), ConditionalFit):
        if averaging is not None:
            raise SlopewiseError("A conditional logit has no unconditional errors. Use 'robust', or clusters.")
        return _of_sets(model, fit, vcov)
    if isinstance(vcov.sampling, Stratified):
        return _linearised(model, fit, vcov.sampling, rows or model.sample.rows, averaging)
    return _of_units(model, fit, vcov, rows or model.sample.rows, averaging)
