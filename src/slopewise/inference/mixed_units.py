"""A mixed model in a sandwich, whose clusters must hold whole groups."""

import numpy as np

from slopewise.data.block import COUNT
from slopewise.data.codes import is_within
from slopewise.data.rows import MemoryRows
from slopewise.errors import SlopewiseError, listing
from slopewise.inference.vcov import CR1, CR2, Sandwich
from slopewise.mixed.fit import MixedFit
from slopewise.mixed.units import UnitScores
from slopewise.model import FittedModel
from slopewise.sampling.schemes import Clustered


def fit_of(model: FittedModel, job: str = "This vcov") -> tuple[MixedFit, MemoryRows]:
    fit, sample = model.estimated(job)
    assert isinstance(fit, MixedFit) and isinstance(sample.rows, MemoryRows)
    return fit, sample.rows


def top_clusters(model: FittedModel) -> Clustered | None:
    """The grouping that holds all the others, if one does."""
    top = fit_of(model)[0].units.top
    return None if top is None else Clustered((top.names,))


def top_sandwich(model: FittedModel, correction: str) -> Sandwich:
    names, top = listing(model.predictor.groupings), top_clusters(model)
    if correction not in (CR1, CR2):
        raise SlopewiseError(
            f"{correction} is for independent rows, and these share the random effects of {names}. Use vcov='robust'."
        )
    if top is None:
        raise SlopewiseError(
            f"The groupings {names} are crossed, so none gives the independent units that robust errors and the "
            "bootstrap need. Keep the model's own errors, use vcov='simulation', or name clusters that hold whole "
            "groups of each."
        )
    return Sandwich(top, CR2)


def _refuse_split_groups(model: FittedModel, clusters: Clustered) -> None:
    fit, own = fit_of(model)
    rows, ways = clusters.coded(own)
    assert isinstance(rows, MemoryRows)
    units = fit.units.of(rows.block)
    is_used = units < fit.units.count
    for way in ways[:2]:
        if not is_within(units[is_used], rows.block.columns[way.key][is_used]):
            raise SlopewiseError(
                f"Some groups of {listing(model.predictor.groupings)} span several clusters of {way.name}, and a "
                "group's likelihood cannot be split. Name clusters that hold whole groups, or keep the model's errors."
            )


def scores(model: FittedModel, vcov: Sandwich, job: str) -> UnitScores:
    fit = fit_of(model, job)[0]
    if fit.random == "fitted":
        raise SlopewiseError(
            f"{job} counts the sampling of the groups, and random='fitted' is about these very ones. Drop one of them."
        )
    if not isinstance(vcov.sampling, Clustered):
        raise SlopewiseError(f"{job} cannot use a survey's design with random effects. Name clusters, as in '~psu'.")
    _refuse_split_groups(model, vcov.sampling)
    return UnitScores.of(fit.units, *fit.sum_by_unit(), fit.peak.root, fit.jacobian)


def one_row_each(model: FittedModel) -> MemoryRows:
    """For each unit, a row that stands for all its observations."""
    fit, rows = fit_of(model)
    chosen = np.zeros(fit.units.count + 1, dtype=np.intp)
    chosen[fit.units.of(rows.block)] = np.arange(rows.size)
    block = rows.block.take(chosen[:-1]).with_columns({COUNT: fit.units.sizes})
    return MemoryRows(block, rows.source, rows.positions[chosen[:-1]])
