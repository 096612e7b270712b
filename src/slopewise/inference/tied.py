"""The joint covariance of several models of one table, where some have fixed effects and so no meat to share."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from slopewise import limits
from slopewise.absorbed.conditional import ConditionalFit
from slopewise.absorbed.variance import AbsorbedSandwich
from slopewise.arrays import Array
from slopewise.data.block import OUTCOME, Block, consecutive
from slopewise.data.codes import by_row, indicators
from slopewise.data.inventory import TRIALS
from slopewise.data.rows import MemoryRows, Rows, in_memory
from slopewise.data.sample import split_trials
from slopewise.errors import SlopewiseError
from slopewise.estimates.variance import IndependentParts
from slopewise.inference import absorbed
from slopewise.inference.overlap import Overlap
from slopewise.inference.sandwich import Observations, member_of, sandwiches, stata_factor
from slopewise.inference.vcov import CR2, Sandwich
from slopewise.model import FittedModel
from slopewise.sampling.cluster_meat import cluster_meat
from slopewise.sampling.covariance import Covariance
from slopewise.sampling.designs import Stratified
from slopewise.sampling.influence import Averaging
from slopewise.sampling.members import Ingredients, Member
from slopewise.sampling.row_meat import row_influences
from slopewise.sampling.sandwich_variance import AveragedPart, SandwichVariance
from slopewise.sampling.schemes import Clustered, Way
from slopewise.sampling.survey_meat import STRATUM, in_strata
from slopewise.sampling.survey_variance import DesignDof
from slopewise.sampling.tied_variance import HeldInfluences, Influences, TiedModelVariance, TiedPart, TiedVariance

_ROW = "\0tied row"


def _held(rows: Rows) -> MemoryRows:
    remedy = "Pass independent=True if the models share no rows or clusters"
    return in_memory(rows, "With fixed effects, compare_models", remedy)


def _coded(vcov: Sandwich, rows: Rows) -> tuple[Block, list[Way]]:
    """With the codes of each way's units. Without clusters those are the rows."""
    ways = list[Way]()
    if isinstance(vcov.sampling, Stratified):
        rows, ways, _ = in_strata(vcov.sampling, rows)
    elif isinstance(vcov.sampling, Clustered):
        rows, ways = vcov.sampling.coded(rows)
    return _held(rows).block.with_columns({_ROW: np.arange(rows.size)}), ways or [Way(_ROW, {"": range(rows.size)})]


def _splits_trials(vcov: Sandwich, block: Block) -> bool:
    """Whether the units are a row's successes and its failures."""
    is_by_row = not isinstance(vcov.sampling, Stratified | Clustered)
    return is_by_row and vcov.correction != CR2 and TRIALS in block.columns


class _Alone(NamedTuple):
    covariance: Covariance
    influences: Influences
    ids: Sequence[Array]  # for each way, (units,): their codes in `rows`
    rows: MemoryRows
    places: Array  # (rows,): among those of all the models

    @property
    def variance(self) -> SandwichVariance:
        assert isinstance(self.covariance.variance, SandwichVariance)
        return self.covariance.variance


def _spelt_out(
    model: FittedModel, member: Member, vcov: Sandwich, rows: MemoryRows, averaging: Averaging | None
) -> tuple[HeldInfluences, list[Array]]:
    """The units' influences in a model without fixed effects, and their ids."""
    ingredients, (block, ways) = Ingredients([member], vcov.correction == CR2, averaging), _coded(vcov, rows)
    size = min(rows.size, ways[-1].size) * ingredients.width
    limits.JACOBIAN.check(size, "The joint covariance", "Cluster, as in vcov='~firm'.")
    rows = dataclasses.replace(rows, block=block)
    if not isinstance(vcov.sampling, Stratified | Clustered):
        found = row_influences(ingredients, split_trials(block) if _splits_trials(vcov, block) else block)
        return HeldInfluences([found * np.sqrt(stata_factor([model], vcov, model.nobs or 0))]), [np.arange(len(found))]
    by_way, ids = [], []
    for way in ways:
        meat = cluster_meat(ingredients, rows, way, is_weighted=False)
        assert meat.totals is not None
        factors: Any = stata_factor([model], vcov, meat.units)
        if isinstance(vcov.sampling, Stratified):
            strata = _carried(block.columns[way.key], block.columns[STRATUM], meat.totals.ids)
            factors = in_strata(vcov.sampling, rows)[2].factors[strata, None]
        by_way.append(meat.totals.sums * np.sqrt(factors))
        ids.append(meat.totals.ids)
    return HeldInfluences(by_way), ids


def _alone(model: FittedModel, vcov: Sandwich, rows: MemoryRows, places: Array, averaging: Averaging | None) -> _Alone:
    fit, sample = model.estimated("compare_models")
    if not model.predictor.absorbed:
        member = member_of(model, vcov, "compare_models")
        (own,) = sandwiches([model], [member], vcov, Observations(sample, rows), averaging)
    else:
        own = absorbed.sandwich(model, vcov, rows, averaging)
        if isinstance(own.variance, AbsorbedSandwich):
            return _Alone(own, own.variance, own.variance.ids, rows, places)
        assert isinstance(fit, ConditionalFit)
        member, rows, places = Member(fit.scores), _held(fit.by_set(sample).rows), places[fit.first_rows]
    return _Alone(own, *_spelt_out(model, member, vcov, rows, averaging), rows, places)


def _carried(codes: Array, values: Array, ids: Array) -> Array:
    """(units,): for each of the `ids`, the value of some row with that code. Both others are (rows,)."""
    known, first = np.unique(codes, return_index=True)
    return values[first.take(np.searchsorted(known, ids), mode="clip")]


def _sums(alone: _Alone, vcov: Sandwich, every: MemoryRows) -> list[tuple[int, Any]]:
    """As `TiedPart` has them."""
    (own, own_ways), (shared, ways), found = _coded(vcov, alone.rows), _coded(vcov, every), []
    if _splits_trials(vcov, own):
        halves = split_trials(own).columns
        units = 2 * alone.places[halves[_ROW]] + halves[OUTCOME].astype(np.intp)
        return [(0, indicators(units, 2 * every.size).T)]
    for number, (own_way, way, ids) in enumerate(zip(own_ways, ways, alone.ids, strict=True)):
        present, codes = np.unique(shared.columns[way.key], return_inverse=True)
        units = _carried(own.columns[own_way.key], codes[alone.places], ids)
        found.append((number, indicators(units, len(present)).T))
    if isinstance(vcov.sampling, Stratified):
        strata = _carried(own.columns[own_ways[0].key], shared.columns[STRATUM][alone.places], alone.ids[0])[:, None]
        centring = in_strata(vcov.sampling, every)[2].centring
        found.append((0, by_row(np.sqrt(centring)[strata], strata, len(centring)).T))
    return found


def _design_dof(each: Sequence[_Alone], vcov: Sandwich, every: MemoryRows, spans: Sequence[slice]) -> DesignDof | None:
    if not isinstance(vcov.sampling, Stratified):
        return None
    shared, sizes = _coded(vcov, every)[0].columns[STRATUM], in_strata(vcov.sampling, every)[2].sizes
    in_fits, in_averages = [], []
    for alone in each:
        own = alone.variance.design
        assert own is not None
        codes = _coded(vcov, alone.rows)[0].columns[STRATUM]
        places = _carried(codes, shared[alone.places], np.arange(len(own.stratum_dof)))
        is_same = indicators(places, len(sizes))
        in_fits.append(own.in_fits @ is_same > 0)
        in_averages.append(own.in_averages @ is_same > 0)
    return DesignDof(sizes - 1, spans, np.vstack(in_fits), np.vstack(in_averages))


def _placed(root: Any, coordinates: Array, width: int) -> Any:
    """A root, with its columns at these places among more. It stays sparse if it is."""
    return root @ indicators(coordinates, width)


def _by_sets(models: Sequence[FittedModel], vcovs: Sequence[Sandwich]) -> Sequence[Sandwich]:
    """A conditional logit's units are its sets, so the models are clustered by those if by nothing else."""
    names = {own.predictor.sets.name for model in models if isinstance(own := model.fit, ConditionalFit)}
    if not names or isinstance(vcovs[0].sampling, Clustered):
        return vcovs
    if len(names) > 1 or not all(isinstance(model.fit, ConditionalFit) for model in models):
        raise SlopewiseError(
            "A conditional logit's errors come from whole sets. To compare it with a model that has others or none, "
            f"cluster by something that holds them whole, as in vcov='~{min(names).replace('^', ':')}'."
        )
    return [dataclasses.replace(own, sampling=Clustered.parse(min(names).replace("^", ":"))) for own in vcovs]


def tied_sandwiches(
    models: Sequence[FittedModel],
    vcovs: Sequence[Sandwich],
    overlap: Overlap,
    rows: Sequence[Rows],
    averagings: Sequence[Averaging],
) -> list[Covariance]:
    """For each model. They share one variance, whose coordinates are each model's in turn and then any averages'."""
    every, vcovs, each = _held(overlap.rows), _by_sets(models, vcovs), list[_Alone]()
    for number, (model, vcov, own, places) in enumerate(zip(models, vcovs, rows, overlap.places, strict=True)):
        assert places is not None
        each.append(_alone(model, vcov, _held(own), places, averagings[number] if averagings else None))
    widths = [alone.variance.spans[0].stop for alone in each]
    widths += [alone.covariance.root.shape[1] - width for alone, width in zip(each, widths, strict=True)]
    spans = consecutive(widths)
    of_models, variances = spans[: len(each)], [alone.variance for alone in each]
    parts = [
        TiedPart(alone.variance, alone.influences, span, np.r_[span, of_averages], _sums(alone, vcov, every))
        for alone, vcov, span, of_averages in zip(each, vcovs, of_models, spans[len(each) :], strict=True)
    ]
    averaged = None
    if known := [own.averaged for own in variances if own.averaged]:
        dof, is_of_one = np.hstack([own.dof for own in known]), np.hstack([own.is_of_one_unit for own in known])
        averaged = AveragedPart(slice(of_models[-1].stop, None), dof, is_of_one)
    design, is_corrected = _design_dof(each, vcovs[0], every, of_models), variances[0].is_corrected
    variance = TiedVariance(
        (),
        (),
        min((own.clusters for own in variances if own.clusters), default=None),
        is_corrected,
        min((own.residual_dof for own in variances if own.residual_dof), default=None),
        averaged,
        design=design,
        own_dof=() if design or is_corrected else [own.residual_dof for own in variances],
        parts=parts,
    )
    return [
        dataclasses.replace(
            own, root=_placed(own.root, part.coordinates, sum(widths)), variance=variance, label=f"joint, {own.label}"
        )
        for own, part in zip((alone.covariance for alone in each), parts, strict=True)
    ]


def tied_model_based(robust: Sequence[Covariance], alone: Sequence[Covariance], label: str) -> list[Covariance]:
    """From each model's part in `tied_sandwiches`, and its own model-based covariance."""
    sandwich = robust[0].variance
    assert isinstance(sandwich, TiedVariance)
    width = robust[0].root.shape[1]
    spans = consecutive((own.root.shape[1] for own in alone), width)
    parts = IndependentParts([(span, own.variance) for span, own in zip(spans, alone, strict=True)])
    variance = TiedModelVariance(sandwich, parts)
    return [
        Covariance(
            _placed(shared.root, np.arange(width), spans[-1].stop) + _placed(own.root, np.r_[span], spans[-1].stop),
            variance,
            label,
        )
        for shared, own, span in zip(robust, alone, spans, strict=True)
    ]
