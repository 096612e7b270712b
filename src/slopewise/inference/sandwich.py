"""A sandwich of one fit or several, over rows or clusters, with either correction for small samples."""

import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import WEIGHT
from slopewise.data.inventory import TRIALS
from slopewise.data.rows import Rows
from slopewise.data.sample import Sample
from slopewise.errors import SlopewiseError, listing
from slopewise.inference.surveys import fewer_strata_notes, ignored_design_notes, linearised
from slopewise.inference.vcov import CR2, HETEROSKEDASTIC, Sandwich
from slopewise.model import FittedModel
from slopewise.notes import Note, Topic
from slopewise.predictors.quoting import Quoted
from slopewise.sampling.cluster_meat import cluster_meat
from slopewise.sampling.covariance import Covariance
from slopewise.sampling.designs import Stratified
from slopewise.sampling.influence import Averaging
from slopewise.sampling.members import Ingredients, Meat, Member
from slopewise.sampling.row_meat import row_meat
from slopewise.sampling.sandwich_variance import NEGLIGIBLE, AveragedPart, ModelPart, SandwichVariance
from slopewise.sampling.schemes import Clustered, Independent, Way

LEVERAGE_POWERS = {"HC2": 0.5, "HC3": 1.0}
_FEW_CLUSTERS = 20


def residual_dof(model: FittedModel) -> int:
    fit, sample = model.estimated("This vcov")
    return fit.residual_dof(sample.nobs)


def uses_t(model: FittedModel) -> bool:
    """Least squares does, and so does another library's fit that asked to."""
    return model.family.is_least_squares or (model.foreign is not None and model.foreign.dof is not None)


@dataclass(frozen=True)
class Observations:
    """The rows over which influences are summed."""

    sample: Sample
    rows: Rows  # one for each data row, with any columns that the influences need
    merged: Rows | None = None  # the same observations, with identical ones merged


def _meats(ingredients: Ingredients, vcov: Sandwich, observations: Observations) -> tuple[list[Meat], list[Way]]:
    sample, rows = observations.sample, observations.rows
    is_weighted = WEIGHT in sample.roles.weights and not sample.weights_are_precisions
    if isinstance(vcov.sampling, Clustered):
        rows, ways = vcov.sampling.coded(rows)
        meats = [cluster_meat(ingredients, rows, way, is_weighted=is_weighted) for way in ways]
        return meats, ways
    if not (ingredients.is_corrected and TRIALS in sample.roles.weights):
        rows = observations.merged or sample.observations(rows)
    return [row_meat(ingredients, rows, sample.nobs, is_weighted=is_weighted)], []


def stata_factor(models: Sequence[FittedModel], vcov: Sandwich, units: int, nested: int = 0) -> float:
    """On a meat with this many units. Several models share only the part that they all have.

    `nested` parameters are absorbed effects that lie within the clusters, and do not count.
    """
    model, nobs = models[0], models[0].nobs
    assert nobs is not None
    if vcov.correction == "HC1":
        if residual_dof(model) < 1:
            raise SlopewiseError("HC1 needs more observations than coefficients. Use vcov='HC0'.")
        return nobs / residual_dof(model)
    if vcov.correction in (CR2, *HETEROSKEDASTIC):
        return 1.0
    is_least_squares = len(models) == 1 and model.family.is_least_squares
    return units / max(units - 1, 1) * ((nobs - 1) / max(residual_dof(model) + nested, 1) if is_least_squares else 1)


def stata_dof(models: Sequence[FittedModel], clusters: int | None) -> float | None:
    """Several models share the normal distribution, unless another library's fit asked for t."""
    if len(models) == 1:
        asking = [model for model in models if uses_t(model)]
    else:
        asking = [model for model in models if model.foreign is not None and model.foreign.dof is not None]
    if not asking:
        return None
    return min(map(residual_dof, asking)) if clusters is None else max(clusters - 1, 1)


def _averaged_part(ingredients: Ingredients, meats: Sequence[Meat]) -> AveragedPart | None:
    """An average over G equal units has G - 1 degrees of freedom, and one over unequal units has fewer."""
    if (averaging := ingredients.averaging) is None:
        return None
    return averaged_part(averaging, np.array([meat.share_moments for meat in meats[:2]]), ingredients.spans[-1].stop)


def averaged_part(averaging: Averaging, share_moments: Array, start: int) -> AveragedPart:
    """From `Meat.share_moments` for each way, (ways, 2, groups). Its coordinates begin at `start`."""
    moments = share_moments[..., averaging.group_of_estimates]
    return AveragedPart(
        slice(start, None), np.maximum(moments[:, 0] ** 2 / moments[:, 1] - 1, 1), moments[:, 0].max(axis=0) > 1 - 1e-9
    )


def sandwich_label(vcov: Sandwich, counts: dict[str, int]) -> str:
    if not counts:
        names = {CR2: "robust (HC2)", **{name: name for name in HETEROSKEDASTIC}}
        return names.get(vcov.correction, "robust")
    ways = " and ".join(f"{name} ({count:,} clusters)" for name, count in counts.items())
    return f"clustered by {ways}, {vcov.correction}"


def few_clusters_notes(variance: SandwichVariance) -> list[Note]:
    if variance.clusters is None or variance.is_corrected or variance.clusters >= _FEW_CLUSTERS:
        return []
    text = f"With only {variance.clusters} clusters, CR1 errors tend to be too small. CR2, the default, is not."
    return [Note(Topic.ERRORS, text)]


def _notes(variance: SandwichVariance) -> list[Note]:
    notes, is_plain_two_way = few_clusters_notes(variance), len(variance.meats) > 1 and not variance.is_corrected
    if is_plain_two_way and (values := np.linalg.eigvalsh(variance.meat)).min() < -1e-12 * values.max():
        text = "The two-way clustered covariance is not positive definite; a negative variance shows as null."
        notes.append(Note(Topic.ERRORS, text))
    return notes


def _lone_notes(
    model: FittedModel, variance: SandwichVariance, root: Array, part: ModelPart, ways: Sequence[Way]
) -> list[Note]:
    """`root` is (parameters, coordinates)."""
    if not any(len(leverage.alone[1]) for leverage in part.leverages):
        return []
    quoted, designs = Quoted(model.predictor.of_coefficients), model.specification.designs
    root = model.predictor.coefficient_changes(root)
    lone = itertools.compress(quoted.coefficients, variance.lone_shares(quoted.changes(root)) > NEGLIGIBLE)
    groups = (next(g for g in designs[each.equation].groups if each.column in g.columns) for each in lone)
    labels = dict.fromkeys(group.label for group in groups)
    terms = listing([label for label in labels if label != "Intercept"] or labels)
    clusters = [
        way.described(cluster)
        for way, leverage in zip(ways, part.leverages, strict=False)
        for cluster in np.unique(leverage.alone[1])
    ]
    return [lone_note(terms, clusters)]


def lone_note(terms: str, clusters: Sequence[str]) -> Note:
    unit = f"a single cluster ({listing(clusters, 3)})" if clusters else "a single row"
    text = (
        f"Some of what is known about {terms} comes from {unit}. An estimate that rests on that has no standard error."
    )
    return Note(Topic.NULLS, text)


def member_of(model: FittedModel, vcov: Sandwich, job: str = "A robust or clustered vcov") -> Member:
    if model.predictor.groupings:
        from slopewise.inference import mixed_units  # only then, for the sake of a cold start

        return Member(mixed_units.scores(model, vcov, job))
    fit, sample = model.fitted(job)
    return Member(fit.scores(sample, LEVERAGE_POWERS.get(vcov.correction, 0)))


def _of_units(
    models: Sequence[FittedModel], ingredients: Ingredients, vcov: Sandwich, observations: Observations
) -> tuple[SandwichVariance, str, list[Way]]:
    meats, ways = _meats(ingredients, vcov, observations)
    counts = {way.name: meat.units for way, meat in zip(ways, meats, strict=False) if way.sign > 0}
    clusters = min(counts.values(), default=None)
    parts = [
        ModelPart(span, [meat.leverages[index] for meat in meats[:2]]) for index, span in enumerate(ingredients.spans)
    ]
    variance = SandwichVariance(
        [meat.matrix * stata_factor(models, vcov, meat.units) for meat in meats],
        parts,
        clusters,
        ingredients.is_corrected,
        None if ingredients.is_corrected else stata_dof(models, clusters),
        _averaged_part(ingredients, meats),
    )
    return variance, sandwich_label(vcov, counts), ways


def sandwiches(
    models: Sequence[FittedModel],
    members: Sequence[Member],
    vcov: Sandwich,
    observations: Observations,
    averaging: Averaging | None = None,
) -> list[Covariance]:
    """For each model. They share one variance, whose coordinates are each model's in turn and then any averages'."""
    if isinstance(vcov.sampling, Stratified):
        ingredients = Ingredients(members, False, averaging)
        variance, label, ways = linearised(models, ingredients, vcov.sampling, observations.rows)
        general = fewer_strata_notes(variance)
    else:
        ingredients = Ingredients(members, vcov.correction == CR2, averaging)
        variance, label, ways = _of_units(models, ingredients, vcov, observations)
        general = [*_notes(variance), *ignored_design_notes(models)]
    shared = Covariance(np.empty(0), variance, label, vcov.sampling, tuple(general))
    shared = dataclasses.replace(shared, correction=vcov.correction)
    found = []
    for model, member, part in zip(models, members, variance.models, strict=True):
        root = np.pad(member.scores.root, [(0, 0), (part.span.start, len(variance.meats[0]) - part.span.stop)])
        notes = tuple(_lone_notes(model, variance, root, part, ways))
        found.append(dataclasses.replace(shared, root=root, null_notes=notes))
    return found


def sandwich(model: FittedModel, vcov: Sandwich) -> Covariance:
    member, sample = member_of(model, vcov), model.estimated("This vcov")[1]
    return sandwiches([model], [member], vcov, Observations(sample, sample.rows, sample.compact))[0]


def over_groups(model: FittedModel, vcov: Sandwich) -> Sandwich:
    """With random effects rows are not independent, so a sandwich without clusters is over the top grouping."""
    if not model.predictor.groupings or vcov.sampling != Independent():
        return vcov
    from slopewise.inference import mixed_units

    return mixed_units.top_sandwich(model, vcov.correction)


def own_sandwich(model: FittedModel, job: str, remedy: str) -> Sandwich:
    """That with which a job repeats what the model's own errors assume."""
    if model.predictor.groupings and (model.covariance is None or model.covariance.sampling == Independent()):
        return over_groups(model, Sandwich())
    if model.covariance is None:
        return Sandwich()
    sampling, variance = model.covariance.sampling.require(job, remedy), model.covariance.variance
    return (
        Sandwich(sampling, CR2)
        if isinstance(variance, SandwichVariance) and variance.is_corrected
        else Sandwich(sampling)
    )
