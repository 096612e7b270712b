"""Rows and clusters that move an estimate by themselves."""

import functools
from collections.abc import Iterator

import numpy as np
from scipy import special

from slopewise.arrays import Array
from slopewise.checks.deletion import Deletion, copies
from slopewise.checks.distribution import WIDE
from slopewise.checks.finding import LEVEL, Finding, least_of
from slopewise.checks.moments import cluster_sums, merged_sums
from slopewise.data.block import Block
from slopewise.data.rows import MemoryRows
from slopewise.families.equations import Intercept
from slopewise.fitting.at_peak import AtPeak
from slopewise.inference.covariance import model_based
from slopewise.inference.fitted_likelihood import FittedLikelihood
from slopewise.inference.vcov import Sandwich
from slopewise.predictors.quoting import Quoted
from slopewise.public.model import Model
from slopewise.sampling.schemes import Clustered, Way

_POSITION = "\0position"


def _watched(model: Model) -> tuple[list[str], Array, Array]:
    """The coefficients that a paper would quote: their names, Jacobian (coefficients, parameters) and errors."""
    predictor, designs = model.predictor, model.specification.designs
    quoted = Quoted(predictor.of_coefficients)
    covariance = model.covariance or model_based(model)
    errors = np.sqrt(covariance.variance.of(quoted.changes(predictor.coefficient_changes(covariance.root))))
    widths = [{c: len(group.columns) for group in design.groups for c in group.columns} for design in designs]
    is_quoted = [
        each.role is Intercept.ORDINARY and each.term != "Intercept" and widths[each.equation][each.column] <= WIDE
        for each in quoted.coefficients
    ]
    (chosen,) = np.nonzero(np.array(is_quoted) & np.isfinite(quoted.estimates()) & (errors > 0))
    jacobian = quoted.changes(
        predictor.coefficient_changes(np.eye(model.specification.size, len(predictor.parameters)))
    )
    return [quoted.coefficients[index].term for index in chosen], jacobian[chosen], errors[chosen]


def _largest(deletion: Deletion, block: Block) -> list[Array]:
    """(3, estimates): each one's largest shift, that row's position, and the sum of all its squared shifts."""
    shifts = np.abs(np.nan_to_num(deletion.on(block).shifts))
    positions = block.columns.get(_POSITION, np.full(block.size, -1))
    return [np.array([shifts.max(axis=1), positions[shifts.argmax(axis=1)], shifts**2 @ copies(block)])]


def influential_rows(model: Model) -> Iterator[Finding]:
    """One row is flagged if it moves a coefficient by more than a standard error (Belsley, Kuh and Welsch 1980)."""
    (terms, jacobian, errors), rows = _watched(model), model.estimated("This check")[1].rows
    if not terms or model.predictor.groupings:  # whose units of influence are its groups
        return
    if isinstance(rows, MemoryRows):
        rows = rows.with_values(_POSITION, np.arange(rows.size))
    deletion = Deletion.of(model, jacobian)
    blocks = np.array(rows.reduce(functools.partial(_largest, deletion), block_rows=deletion.block_rows))
    shifts, positions = blocks[blocks[:, 0].argmax(axis=0), :2, np.arange(len(terms))].T
    if model.covariance is not None and not model.covariance.is_model_based:
        # A sandwich grows with the row's own shift, which would hide it.
        errors = errors * np.sqrt(np.maximum(1 - shifts**2 / blocks[:, 2].sum(axis=0), 1e-4))
    sizes = np.nan_to_num(shifts / errors)
    worst = int(sizes.argmax())
    row = "One row" if positions[worst] < 0 else f"The row with rowid {int(positions[worst])}"
    fault = f"{row} moves the coefficient of {terms[worst]} by about {sizes[worst]:.1f} standard errors."
    remedy = "Look it up in sw.residuals, check its values, and report the fit with and without it."
    yield Finding.of("influential rows", sizes[worst] > 1, fault, remedy, terms[worst], statistic=sizes[worst])


def _by_cluster(at: AtPeak, directions: Array, way: Way, block: Block) -> list[tuple[Array, Array]]:
    shifts = at.along(block, at.scores(block) * block.fit_weights_or_ones(), directions)
    return cluster_sums(way, shifts, block)


def clusters_of(model: Model) -> Clustered | None:
    """Those of its errors, or else the top grouping of any random effects."""
    own = model.covariance.sampling.clusters if model.covariance else None
    if own is not None or not model.predictor.groupings:
        return own
    from slopewise.inference import mixed_units  # only then, for the sake of a cold start

    return mixed_units.top_clusters(model)


def cluster_shifts(model: Model, jacobian: Array) -> Iterator[tuple[Way, Array, Array]]:
    """For each way of clustering, the clusters' codes and their first-order shifts, (clusters, estimates)."""
    if (clusters := clusters_of(model)) is None:
        return
    if model.predictor.groupings:
        from slopewise.inference import mixed_units

        rows, ways = clusters.coded(mixed_units.one_row_each(model))
        assert isinstance(rows, MemoryRows)
        scores = mixed_units.scores(model, Sandwich(clusters), "This check")
        shifts = jacobian @ scores.root @ scores.of_predictors(rows.block) * rows.block.counts()
        yield from ((way, *merged_sums(cluster_sums(way, shifts, rows.block))) for way in ways[:2])
        return
    likelihood = FittedLikelihood.of(model, "This check")
    at, (rows, ways) = likelihood.at, clusters.coded(likelihood.sample.rows)
    directions = at.directions(jacobian)
    for way in ways[:2]:
        visit = functools.partial(_by_cluster, at, directions, way)
        yield way, *merged_sums(rows.reduce(visit, block_rows=at.block_rows))


def influential_clusters(model: Model) -> Iterator[Finding]:
    """One is flagged if it gives over half of a coefficient's variance, and more than chance would (Cochran 1941)."""
    terms, jacobian, _ = _watched(model)
    for way, codes, shifts in cluster_shifts(model, jacobian) if terms else ():
        if len(codes) < 3:
            continue
        shares = np.nan_to_num(shifts**2 / (shifts**2).sum(axis=0))
        cluster, worst = np.unravel_index(shares.argmax(), shares.shape)
        share, count = float(shares.max()), len(codes)
        # The shifts add up to 0, which caps a share and takes one degree of freedom.
        chance = special.betainc((count - 2) / 2, 0.5, max(1 - share * count / (count - 1), 0))
        is_flagged = share > 0.5 and least_of(chance, shares.size) < LEVEL
        fault = f"The cluster {way.described(int(codes[cluster]))} gives {share:.0%} of the variance of {terms[worst]}."
        remedy = "Report the fit with and without it."
        yield Finding.of("influential clusters", is_flagged, fault, remedy, terms[worst], statistic=share)
