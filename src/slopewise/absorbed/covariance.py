"""What a fit with fixed effects gives to its errors: the model's own variance, and the influences of clusters."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from slopewise.absorbed.ancillary import AncillaryUnits
from slopewise.absorbed.climb import Peak, Point
from slopewise.absorbed.clusters import require_leverages
from slopewise.absorbed.effects import EffectInformation, effect_sums
from slopewise.absorbed.factors import Dummies
from slopewise.absorbed.fit import AbsorbedFit
from slopewise.absorbed.information import Information, Weighted, joined
from slopewise.absorbed.leverage import Units
from slopewise.absorbed.members import Members
from slopewise.absorbed.parts import Sums
from slopewise.absorbed.variance import AbsorbedModelVariance, Totals
from slopewise.arrays import Array
from slopewise.data.block import Block
from slopewise.data.codes import indicators
from slopewise.data.rows import Rows
from slopewise.data.sample import Sample
from slopewise.families.loglinear import LogLinear, smearing_error
from slopewise.sampling.leverage import inflation
from slopewise.sampling.members import EXACT_UNITS, undo_centring
from slopewise.sampling.schemes import Way


def _unlogged(at: Point, family: LogLinear) -> Array:
    """(rows,): the residuals, whose mean is the smearing factor."""
    return np.exp(family.rate * (at.panel.y - at.eta))


def _smearing_sums(family: LogLinear, factor: float, at: Point) -> tuple[Array, Any]:
    """For `smearing_error`."""
    unlogged = _unlogged(at, family)
    scores = np.array([at.panel.y - at.eta, unlogged - factor])
    return scores * at.weights @ scores.T, at.sums(np.column_stack([at.weights, at.weights * family.rate * unlogged]))


def model_variance(fit: AbsorbedFit, sample: Sample, dof: float | None) -> AbsorbedModelVariance:
    information, family, dispersion = fit.information, fit.predictor.family, fit.dispersion(sample)
    of_slopes, smearing = information.inverse * dispersion, None
    if fit.shifts is not None:
        # The noise of the effects inflates the plain coefficients' variance by the same factor as their size.
        narrowing = information.root.T @ information.gram @ fit.shifts.of_link.derivative @ information.root
        values, vectors = np.linalg.eigh((narrowing + narrowing.T) / 2)
        root = fit.shifts.of_response.jacobian @ information.root @ vectors / np.sqrt(np.clip(1 + values, 0.25, 1))
        of_slopes = root @ root.T
    if isinstance(family, LogLinear):
        factor = fit.peak.parameters[information.slopes - 1]
        squares, sums = fit.points.reduce(functools.partial(_smearing_sums, family, factor))
        smearing, of_slopes[-1, -1] = smearing_error(squares, joined(sums).T, fit.total_weight, sample.nobs)
    return AbsorbedModelVariance(information, of_slopes, dispersion, dof, smearing, fit.points)


@dataclasses.dataclass(frozen=True, eq=False)
class Division:
    """Of all the observations, into clusters."""

    rows: Rows
    key: str  # their column of codes
    size: int
    way: Way | None = None
    ids: Array | None = None  # (clusters,): the codes that occur, ascending, if the clusters are numbered among those
    has_copies: bool = False  # each row is as many clusters as it has observations

    @property
    def own_ids(self) -> Array:
        return np.arange(self.size) if self.ids is None else self.ids


def cluster_codes(codes: Array, ids: Array | None) -> Array:
    """From (rows,) of a `Division`'s column, and its `ids`."""
    return codes.astype(np.intp, copy=False) if ids is None else np.searchsorted(ids, codes)


@dataclasses.dataclass(frozen=True, eq=False)
class _PointMembers(Members):
    at: Point = dataclasses.field(kw_only=True)
    factors: Array | float = 1.0  # (rows,): by which the scores have been corrected


def _members(key: str, ids: Array | None, size: int, has_copies: bool, block: Block, at: Point) -> Members:
    panel, codes = at.panel, cluster_codes(block.columns[key].take(at.panel.positions), ids)
    return _PointMembers(
        at, size, codes, at.scores, panel.sampling_weights, panel.counts if has_copies else None, at=at
    )


def _expected(peak: Peak, at: Point) -> Weighted:
    """With Fisher's weights, and without any ancillary."""
    ancillary = peak.parameters[at.panel.columns.shape[1] : peak.information.slopes]
    weights = peak.family.fisher_weights([at.eta[None], *ancillary.reshape(-1, 1, 1)])
    assert weights is not None
    return Weighted(at.dummies, at.panel.columns, weights * at.panel.weights)


def _kept_columns(fit: AbsorbedFit) -> Array:
    """Without any ancillary."""
    return fit.information.kept[fit.information.kept < fit.predictor.specification.designs[0].width]


def expected_information(fit: AbsorbedFit) -> Information:
    """Of the first equation."""
    return Information.of(fit.points, functools.partial(_expected, fit.peak), _kept_columns(fit))


def _leveraged(peak: Peak, expected: Information, power: float, own: Members) -> Members:
    """With MacKinnon and White's (1985) correction. Its leverages are the expected ones."""
    assert isinstance(own, _PointMembers)
    room = 1 - _expected(peak, own.at).leverages(expected) / (1 if own.copies is None else own.copies)
    factors = np.where(room > 1e-9, np.maximum(room, 1e-9) ** -power, 0)
    return dataclasses.replace(own, scores=own.scores * factors, factors=factors)


def units_of(fit: AbsorbedFit, division: Division, *, is_corrected: bool = False, power: float = 0) -> Units:
    """Any `power` is that of 1 less its leverage, which divides each row's score."""
    information, kept = fit.information, _kept_columns(fit)
    members = fit.points.beside(
        division.rows, functools.partial(_members, division.key, division.ids, division.size, division.has_copies)
    )
    if power:
        require_leverages(information)
        expected = expected_information(fit)
        expected.effects.prepare_variances()
        members = members.mapped(functools.partial(_leveraged, fit.peak, expected, power))
    if len(kept) == len(information.kept):
        return Units(information, members, division.size, is_corrected)
    units = Units(dataclasses.replace(information, kept=kept), members, division.size, is_corrected)
    if not is_corrected or units.present > EXACT_UNITS:  # then the leverages leave out the cross-terms with alpha
        return units
    return AncillaryUnits(information, members, division.size, True, units, members.reduce(_beyond).total().T)


def _beyond(own: Members) -> Sums:
    """As `AncillaryUnits` has it, by cluster."""
    assert isinstance(own, _PointMembers)
    at, weights = own.at, 1 if own.sampling_weights is None else own.sampling_weights
    assert at.ancillary_scores is not None and at.ancillary_curvature is not None
    scores = at.ancillary_scores - at.columns[:, -1] * at.scores
    return own.sums(np.column_stack([scores, at.ancillary_curvature, at.ancillary_curvature * weights]))


def _ancillary_sums(explained: Array, own: Members) -> Sums:
    """(clusters, 2): the scores in the ancillary, and one cluster's information on it."""
    assert isinstance(own, _PointMembers)
    at = own.at
    assert at.ancillary_scores is not None and at.ancillary_curvature is not None
    information = at.ancillary_curvature + at.weights * (at.columns[:, -1] - at.dummies.times(explained)) ** 2
    return own.sums(
        np.column_stack([at.ancillary_scores * own.factors, information / (1 if own.copies is None else own.copies)])
    )


def _smearing_totals(family: LogLinear, factor: float, own: Members) -> tuple[Sums, Any]:
    """(clusters, 2): the scores in the smearing factor, and one cluster's weight. And its derivative in the others."""
    assert isinstance(own, _PointMembers)
    at, unlogged = own.at, _unlogged(own.at, family)
    each = [at.weights * (unlogged - factor) * own.factors, at.weights / (1 if own.copies is None else own.copies)]
    return own.sums(np.column_stack(each)), at.sums(family.rate * unlogged * at.weights)


def totals_of(fit: AbsorbedFit, units: Units) -> Totals:
    """With no averages."""
    information, family, (slopes, effects) = fit.information, fit.predictor.family, units.score_totals()
    count = information.slopes
    if len(units.information.kept) < len(information.kept):
        explained = information.explained[:, -1].copy()
        scores, shares = units.members.reduce(functools.partial(_ancillary_sums, explained)).total().T
        slopes[:, -1] = scores - effects @ explained
        if units.is_corrected:
            slopes[:, -1] *= inflation(shares / information.gram[-1, -1])
    inverse = information.inverse
    influences = slopes @ (inverse if fit.shifts is None else inverse @ fit.shifts.of_response.jacobian.T)
    if isinstance(family, LogLinear):
        own, sums = units.members.reduce(functools.partial(_smearing_totals, family, fit.peak.parameters[count - 1]))
        scores, shares = own.total().T / fit.total_weight
        follows = information.solve(information.as_sums(joined(sums)[None] / fit.total_weight))[:, 0]
        influences[:, -1] = scores * (undo_centring(shares) if units.is_corrected else 1)
        influences[:, -1] -= slopes @ follows[:count] + effects @ follows[count:]
    return Totals(influences, effects, np.empty((units.count, 0)), information)


def merged(totals: Totals, labels: Array, count: int) -> Totals:
    """Added up within the (clusters,) `labels`, as PSUs are within strata."""
    sums = indicators(labels, count).T.tocsr()
    return Totals(sums @ totals.slopes, sums @ totals.effects, sums @ totals.direct, totals.information)


def nested_parameters(fit: AbsorbedFit, ways: Sequence[Units]) -> int:
    """How many belong to factors that lie wholly within the clusters of one of the `ways`, in a linear model.

    The intercept is not among them (Correia 2015).
    """
    spans = fit.information.effects.spans
    nested = [index for index, span in enumerate(spans) if any((own.owners[span] != -1).all() for own in ways)]
    if len(nested) < 2:
        return sum(spans[index].stop - spans[index].start - 2 for index in nested)
    spans = [slice(0, spans[nested[0]].stop), *(spans[index] for index in nested[1:])]
    sums = fit.panels.reduce(lambda panel: effect_sums(Dummies(panel.dummies.places[nested], spans), panel.weights))
    return EffectInformation(sums).rank - 1
