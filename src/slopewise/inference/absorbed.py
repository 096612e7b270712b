"""The covariance of a model with fixed effects. Its root is the identity, and its variance solves for each gradient."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from slopewise import limits
from slopewise.absorbed import covariance as parts
from slopewise.absorbed.conditional import ConditionalFit
from slopewise.absorbed.fit import ROW, AbsorbedFit, observations
from slopewise.absorbed.hat_blocks import by_row
from slopewise.absorbed.leverage import Units
from slopewise.absorbed.variance import AbsorbedSandwich, Totals
from slopewise.arrays import Array
from slopewise.data.block import Block, spans
from slopewise.data.rows import Rows, in_memory
from slopewise.errors import SlopewiseError, listing
from slopewise.estimates.variance import SumOfSquares
from slopewise.inference import sandwich as shared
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
    assert model.nobs is not None
    variance = parts.model_variance(fit, model.nobs, shared.residual_dof(model) if shared.uses_t(model) else None)
    return Covariance(_identity(model), variance, "model-based", is_model_based=True)


class _Division(NamedTuple):
    """Of all the observations."""

    codes: Array | None  # (observations,); None where each is its own cluster
    size: int
    way: Way | None = None
    ids: Array | None = None  # (clusters,): the way's own codes, if they are others

    @property
    def own_ids(self) -> Array:
        return np.arange(self.size) if self.ids is None else self.ids


def _division(block: Block, way: Way) -> _Division:
    if way.size <= 2 * block.size:
        return _Division(block.columns[way.key].astype(np.intp, copy=False), way.size, way)
    ids, codes = np.unique(block.columns[way.key], return_inverse=True)
    return _Division(codes, len(ids), way, ids)


def _direct(averaging: Averaging | None, block: Block, divisions: Sequence[_Division]) -> list[tuple[Array, Array]]:
    """For each division, the sums of the averages' influences, (clusters, averages), and shares, (clusters, groups)."""
    if averaging is None:
        return [(np.empty((own.size, 0)),) * 2 for own in divisions]
    averages = len(averaging.group_of_estimates)
    size = (averages + averaging.groups) * max(own.size for own in divisions)
    limits.JACOBIAN.check(size, "With unconditional errors, the question", "Ask for fewer groups.")
    sums = [np.zeros((own.size, averages + averaging.groups)) for own in divisions]
    for span in spans(block.size, averaging.block_rows):
        part = block.take(span)
        values = np.ascontiguousarray((np.vstack([averaging.influence(part), averaging.shares(part)])).T)
        for own, total in zip(divisions, sums, strict=True):
            if own.codes is None:
                total[span] = values * part.counts()[:, None]
            else:
                ids, codes = np.unique(own.codes[span], return_inverse=True)
                total[ids] += by_row(part.counts()[:, None], codes[:, None], len(ids)).T @ values
    return [(total[:, :averages], total[:, averages:]) for total in sums]


def _lone_notes(fit: AbsorbedFit, units: Sequence[Units], divisions: Sequence[_Division]) -> list[Note]:
    """Of the coefficients."""
    notes, design = [], fit.predictor.specification.designs[0]
    for own, division in zip(units, divisions, strict=False):
        directions, owners = own.lone_directions
        shares = np.square(directions[: design.width]).sum(axis=1)
        is_lone = shares > NEGLIGIBLE * fit.at.information.inverse.diagonal()[: design.width]
        if terms := [group.label for group in design.groups if is_lone[group.columns].any()]:
            ids = np.unique(division.own_ids[owners])
            clusters = [division.way.described(cluster) for cluster in ids] if division.way else []
            notes.append(shared.lone_note(listing(terms), clusters))
    return notes


def _lone_effect_notes(fit: AbsorbedFit, units: Sequence[Units], divisions: Sequence[_Division]) -> tuple[Note, ...]:
    factors, notes = fit.predictor.factors, []
    for own, division in zip(units, divisions, strict=False):
        if (own.owners >= 0).any() or (len(own.lone_clusters) and not _lone_notes(fit, [own], [division])):
            pairs = zip(factors.ordered, factors.spans, strict=True)
            names = [factor.name for factor, span in pairs if (own.owners[span] >= 0).any()]
            unit = f"cluster of {division.way.name}" if division.way else "row"
            text = (
                f"The effects of some groups of {listing(names or fit.predictor.absorbed)} are each known from a "
                f"single {unit} ({len(own.lone_clusters):,} in all). An estimate that rests on one has no "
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
    model: FittedModel, fit: AbsorbedFit, vcov: Sandwich, divisions: Sequence[_Division]
) -> list[_Influences]:
    is_clustered, nested, found = isinstance(vcov.sampling, Clustered), 0, []
    if is_clustered and vcov.correction == CR1 and model.family.is_least_squares:
        nested = parts.nested_parameters(fit, [own.codes for own in divisions[:2] if own.codes is not None])
    for division in divisions:
        units, scores = parts.units_of(fit, division.codes, division.size), parts.row_scores(fit)
        copies = fit.block.counts() if division.codes is None else np.ones(division.size)
        if vcov.correction == CR2:
            scores = np.vstack([units.corrected_scores(scores[0]), scores[1:]])
        elif power := shared.LEVERAGE_POWERS.get(vcov.correction, 0):
            scores = parts.leveraged_scores(fit, units, power)
        factor = shared.stata_factor([model], vcov, units.present if is_clustered else round(copies.sum()), nested)
        totals = parts.totals_of(fit, units, scores, np.empty((division.size, 0)), is_corrected=vcov.correction == CR2)
        if (copies != factor).any():
            totals = totals.scaled(np.sqrt(factor / copies))
        found.append(_Influences(units, totals, copies, factor))
    return found


def _of_units(
    model: FittedModel, fit: AbsorbedFit, vcov: Sandwich, rows: Rows, averaging: Averaging | None
) -> Covariance:
    is_corrected, ways = vcov.correction == CR2, list[Way]()
    if isinstance(vcov.sampling, Clustered):
        rows, ways = vcov.sampling.coded(rows)
    block = observations(rows, fit.block) if ways or averaging else fit.block
    divisions = [_division(block, way) for way in ways] or [_Division(None, block.size)]
    if not ways and is_corrected and ROW in block.columns:  # a row's trials go together
        divisions = [_Division(block.columns[ROW], rows.size)]
    if (influences := fit.memo.get(vcov)) is None:
        influences = _influences(model, fit, vcov, divisions)
        fit.memo.clear()
        fit.memo[vcov] = influences
    every, totals, moments = [own.units for own in influences], [], []
    for own, (direct, shares) in zip(influences, _direct(averaging, block, divisions), strict=True):
        shares = shares / own.copies[:, None]
        if is_corrected and averaging:
            direct = direct * undo_centring(shares)[:, averaging.group_of_estimates]
        totals.append(dataclasses.replace(own.totals, direct=direct * np.sqrt(own.factor / own.copies)[:, None]))
        moments.append([own.copies @ shares**2, own.copies @ np.square(shares**2)])
    counts = {way.name: units.present for way, units in zip(ways[:2], every, strict=False)}
    clusters, start = min(counts.values(), default=None), len(fit.at.parameters)
    variance = AbsorbedSandwich(
        (),
        (),
        clusters,
        is_corrected,
        None if is_corrected else shared.stata_dof([model], clusters),
        shared.averaged_part(averaging, np.array(moments[:2]), start) if averaging else None,
        information=fit.at.information,
        totals=totals,
        units=every[:2],
        absorbed=fit.predictor.factors.variables.keys() | set(),
        ids=[own.own_ids for own in divisions],
    )
    notes = (*shared.few_clusters_notes(variance), *ignored_design_notes([model]))
    root = _identity(model, totals[0].direct.shape[1])
    return Covariance(
        root,
        variance,
        shared.sandwich_label(vcov, counts),
        vcov.sampling,
        notes,
        correction=vcov.correction,
        null_notes=(*_lone_notes(fit, every[:2], divisions), *_lone_effect_notes(fit, every[:2], divisions)),
    )


def _linearised(
    model: FittedModel, fit: AbsorbedFit, design: Stratified, rows: Rows, averaging: Averaging | None
) -> Covariance:
    rows, ways, strata = in_strata(design, rows)
    block, count = observations(rows, fit.block), len(strata.sizes)
    psus = _division(block, ways[0]) if ways else _Division(block.columns.get(ROW, np.arange(block.size)), rows.size)
    stratum = np.zeros(psus.size, dtype=np.intp)
    stratum[psus.codes] = block.columns[STRATUM]
    ((direct, shares),), units = _direct(averaging, block, [psus]), parts.units_of(fit, psus.codes, psus.size)
    own = parts.totals_of(fit, units, parts.row_scores(fit), direct, is_corrected=False)
    own = own.scaled(np.sqrt(strata.factors[stratum]))
    plain = AbsorbedSandwich(
        (),
        (),
        None,
        information=fit.at.information,
        totals=[own, parts.merged(own, stratum, count).scaled(np.sqrt(strata.centring))],
        units=[units],
        absorbed=fit.predictor.factors.variables.keys() | set(),
        ids=[psus.own_ids],
    )
    in_fit = np.bincount(stratum[units.codes], minlength=count) > 0
    in_groups = (by_row(np.ones(1), stratum[:, None], count).T @ shares).T > 0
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
    if vcov.correction in shared.LEVERAGE_POWERS:
        raise SlopewiseError(f"A conditional logit has no {vcov.correction}. Use 'robust', or cluster by the sets.")
    if isinstance(vcov.sampling, Clustered):
        rows, ways = vcov.sampling.coded(model.sample.rows)
        for way in ways[:2]:
            codes = in_memory(rows, "A conditional logit", "Read the data").block.columns[way.key]
            if len(np.unique(np.column_stack([fit.codes, codes]), axis=0)) > fit.regression.sets.groups:
                raise SlopewiseError(
                    f"Some sets of {fit.regression.sets.name} span several clusters of {way.name}, and a set's "
                    "likelihood cannot be split. Cluster by the sets, or by something that holds them whole."
                )
    sets = fit.by_set(model.sample)
    own = dataclasses.replace(model, sample=sets)
    return shared.sandwiches([own], [Member(fit.scores)], vcov, shared.Observations(sets, sets.rows))[0]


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
