"""What a fit with fixed effects gives to its errors: the model's own variance, and the influences of clusters."""

import dataclasses

import numpy as np

from slopewise.absorbed.factors import Dummies
from slopewise.absorbed.fit import AbsorbedFit
from slopewise.absorbed.hat_blocks import by_row
from slopewise.absorbed.information import EffectInformation, Information
from slopewise.absorbed.leverage import Units, require_leverages
from slopewise.absorbed.variance import AbsorbedModelVariance, Totals
from slopewise.arrays import Array
from slopewise.data.block import COUNT, WEIGHT
from slopewise.families.loglinear import LogLinear, smearing_error
from slopewise.sampling.leverage import inflation
from slopewise.sampling.members import undo_centring


def _unlogged(fit: AbsorbedFit, family: LogLinear) -> Array:
    """(rows,): the residuals, whose mean is the smearing factor."""
    return np.exp(family.rate * (fit.panel.y - fit.at.eta))


def model_variance(fit: AbsorbedFit, nobs: int, dof: float | None) -> AbsorbedModelVariance:
    information, family, dispersion = fit.at.information, fit.predictor.family, fit.dispersion(nobs)
    of_slopes, smearing = information.inverse * dispersion, None
    if (correction := fit.predictor.correction) is not None:
        # The noise of the effects inflates the plain coefficients' variance by the same factor as their size.
        narrowing = information.root.T @ information.gram @ correction.derivative @ information.root
        values, vectors = np.linalg.eigh((narrowing + narrowing.T) / 2)
        root = information.root @ vectors / np.sqrt(np.clip(1 + values, 0.25, 1))
        of_slopes = root @ root.T
    if isinstance(family, LogLinear):
        panel, unlogged = fit.panel, _unlogged(fit, family)
        scores = np.array([panel.y - fit.at.eta, unlogged - fit.at.parameters[information.slopes - 1]])
        weights = np.column_stack([panel.weights, panel.weights * family.rate * unlogged])
        sums = np.vstack([panel.columns.T @ weights, np.zeros(2), panel.dummies.sums(weights)]).T
        smearing, of_slopes[-1, -1] = smearing_error(scores * panel.weights @ scores.T, sums, fit.total_weight, nobs)
    return AbsorbedModelVariance(information, of_slopes, dispersion, dof, smearing)


def units_of(fit: AbsorbedFit, codes: Array | None, count: int) -> Units:
    """For (observations,) codes of clusters; without them, each observation is its own."""
    copies = None if codes is not None else fit.own(fit.block.columns.get(COUNT))
    own = fit.own(np.arange(fit.block.size) if codes is None else codes)
    assert own is not None
    information = fit.at.information
    if len(fit.at.ancillary_scores):  # a cluster's information on it can be negative, so leverages are the mean's
        information = dataclasses.replace(information, kept=information.kept[:-1])
    return Units(information, own, count, fit.own(fit.block.columns.get(WEIGHT)), copies)


def row_scores(fit: AbsorbedFit) -> Array:
    """(all predictors, rows): in eta, and in any ancillary."""
    at = fit.at
    return (
        np.vstack([at.scores, at.ancillary_scores + _cross_column(fit) * at.scores])
        if len(at.ancillary_scores)
        else at.scores[None]
    )


def _cross_column(fit: AbsorbedFit) -> Array:
    """(rows,): that which stands for the ancillary in X."""
    information = fit.at.information
    return information.within[:, -1] + fit.panel.dummies.times(information.explained[:, -1])


def expected_information(fit: AbsorbedFit) -> Information:
    """Of the first equation."""
    at, panel = fit.at, fit.panel
    ancillary = at.parameters[panel.columns.shape[1] : at.information.slopes]
    expected = fit.predictor.family.fisher_weights([at.eta[None], *ancillary.reshape(-1, 1, 1)])
    assert expected is not None
    kept = at.information.kept[at.information.kept < panel.columns.shape[1]]
    return Information.of(panel.dummies, expected * panel.weights, panel.columns, kept)


def leveraged_scores(fit: AbsorbedFit, units: Units, power: float) -> Array:
    """As `row_scores`, with MacKinnon and White's (1985) correction. Its leverages are the expected ones."""
    require_leverages(fit.at.information)
    leverages = expected_information(fit).leverages
    room = 1 - leverages / (1 if units.copies is None else units.copies)
    return np.where(room > 1e-9, row_scores(fit) * np.maximum(room, 1e-9) ** -power, 0)


def totals_of(fit: AbsorbedFit, units: Units, scores: Array, direct: Array, *, is_corrected: bool) -> Totals:
    """From `row_scores`, as corrected, and the (clusters, averages) of any averages."""
    information, family = fit.at.information, fit.predictor.family
    slopes, effects = units.totals(scores[0])
    for own in scores[1:]:
        slopes[:, -1] += np.bincount(units.codes, own - _cross_column(fit) * scores[0], units.count)
    if is_corrected and fit.at.ancillary_information is not None:
        shares = fit.at.ancillary_information / information.gram[-1, -1] / (1 if units.copies is None else units.copies)
        slopes[:, -1] *= inflation(np.bincount(units.codes, shares, units.count))
    slopes = slopes @ information.inverse
    if isinstance(family, LogLinear):
        weights, unlogged = fit.panel.weights / fit.total_weight, _unlogged(fit, family)
        own = np.bincount(units.codes, weights * (unlogged - fit.at.parameters[information.slopes - 1]), units.count)
        if is_corrected:
            own *= undo_centring(
                np.bincount(units.codes, weights / (1 if units.copies is None else units.copies), units.count)
            )
        follows = information.changes(information.solve(information.sums(family.rate * unlogged * weights)))
        slopes[:, -1] = own - np.bincount(units.codes, follows * scores[0], units.count)
    return Totals(slopes, effects, direct, information)


def merged(totals: Totals, labels: Array, count: int) -> Totals:
    """Added up within the (clusters,) `labels`, as PSUs are within strata."""
    sums = by_row(np.ones(1), labels[:, None], count).T.tocsr()
    return Totals(sums @ totals.slopes, sums @ totals.effects, sums @ totals.direct, totals.information)


def nested_parameters(fit: AbsorbedFit, ways: list[Array]) -> int:
    """How many belong to factors that lie wholly within the clusters of one of the (observations,) `ways`.

    The intercept is not among them (Correia 2015).
    """
    dummies = fit.panel.dummies if fit.informs.all() else fit.predictor.factors.dummies(fit.block)
    owners = [dummies.owners(codes) for codes in ways]
    nested = [index for index, own in enumerate(dummies.places) if any((each[own] >= 0).all() for each in owners)]
    if len(nested) < 2:
        return sum(dummies.spans[index].stop - dummies.spans[index].start - 2 for index in nested)
    spans = [slice(0, dummies.spans[nested[0]].stop), *(dummies.spans[index] for index in nested[1:])]
    return EffectInformation(Dummies(dummies.places[nested], spans), np.ones(dummies.rows)).rank - 1
