"""The joint covariance of several models of one table (Mize, Doan and Long 2019)."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np
import polars as pl

from slopewise.arrays import Array
from slopewise.data.rows import MemoryRows, Rows
from slopewise.data.streamed import StreamedRows
from slopewise.errors import SlopewiseError
from slopewise.inference.covariance import covariance
from slopewise.inference.overlap import Overlap, any_rows_of, rows_of
from slopewise.inference.replicates import ReplicateCovariance, with_one_variance
from slopewise.inference.sandwich import (
    Observations,
    member_of,
    over_groups,
    own_sandwich,
    sandwich,
    sandwich_label,
    sandwiches,
    stata_dof,
    stata_factor,
)
from slopewise.inference.side_by_side import OfOwnRows, SideBySide, own_block, together
from slopewise.inference.vcov import CR1, CR2, Bootstrap, ModelBased, NoErrors, Sandwich, Vcov
from slopewise.model import FittedModel
from slopewise.runtime.parallel import numerics
from slopewise.sampling.covariance import Covariance
from slopewise.sampling.designs import Replicated, SurveyDesign
from slopewise.sampling.influence import Averaging
from slopewise.sampling.joint_variance import JointVariance
from slopewise.sampling.members import Member
from slopewise.sampling.sandwich_variance import SandwichVariance
from slopewise.sampling.schemes import Clustered, Independent, Sampling

M = TypeVar("M", bound=FittedModel)


def _same_partition(one: Array, other: Array) -> bool:
    """Whether two (rows,) of codes divide the rows alike."""
    pairs = pl.DataFrame({"one": one, "other": other})
    return pairs.n_unique() == pairs["one"].n_unique() == pairs["other"].n_unique()


def _have_same_clusters(models: Sequence[FittedModel], sampling: Sampling, overlap: Overlap) -> bool:
    """One name may hold other clusters in another model's table, as when each fit was given an array of them."""
    if (clusters := sampling.clusters) is None or isinstance(overlap.rows, StreamedRows):
        return True
    every, _ = clusters.coded(overlap.rows)
    for model, places in zip(models, overlap.places, strict=True):
        rows, ways = clusters.coded(rows_of(model))
        assert isinstance(rows, MemoryRows) and isinstance(every, MemoryRows)
        own, shared = rows.block.columns, every.block.columns
        if not all(_same_partition(own[way.key], shared[way.key][places]) for way in ways):
            return False
    return True


def _own_sandwiches(models: Sequence[FittedModel], vcov: Vcov, overlap: Overlap) -> list[Sandwich]:
    """For each model. They differ at most in a correction, other than Bell and McCaffrey's."""
    if isinstance(vcov, Sandwich | NoErrors | ModelBased):
        shared = vcov if isinstance(vcov, Sandwich) else Sandwich()
        for model in models:
            shared = over_groups(model, shared)
        return [shared] * len(models)
    if isinstance(vcov, Bootstrap) and vcov.cluster:
        return [Sandwich(Clustered.parse(vcov.cluster))] * len(models)
    remedy = "Say which rows are independent, with vcov='~cluster' or 'robust'"
    samplings = {own_sandwich(model, "compare_models", remedy).sampling for model in models}
    has_groups = any(model.predictor.groupings for model in models)  # then the rows are independent in no model
    sampling, *others = samplings - {Independent()} if has_groups else samplings
    if others and any(isinstance(own, SurveyDesign) for own in (sampling, *others)):
        raise SlopewiseError("The models' survey designs differ. Fit each to the whole table, with the same survey=.")
    if others or not _have_same_clusters(models, sampling, overlap):
        raise SlopewiseError(
            "The models are clustered differently. Say which to use, with vcov='~cluster' or 'robust'."
        )
    corrections = [
        (model.covariance and model.covariance.correction) or (CR2 if has_groups else CR1) for model in models
    ]
    return [Sandwich(sampling, CR2 if CR2 in corrections else own) for own in corrections]


def _own_correction(
    number: int, models: Sequence[FittedModel], vcovs: Sequence[Sandwich], joint: SandwichVariance
) -> tuple[list[float], float | None]:
    """The factors that make a model's part of each joint meat what it is alone, and its degrees of freedom."""
    model, vcov, span = models[number], vcovs[number], joint.models[number].span
    if joint.clusters is None:
        shared = stata_factor(models, vcovs[0], models[-1].nobs or 0)
        factors, dof = [stata_factor([model], vcov, model.nobs or 0) / shared], stata_dof([model], None)
    else:  # its own sandwich counts the clusters that inform it
        alone = sandwich(model, vcov).variance
        assert isinstance(alone, SandwichVariance)
        traces = [
            (np.trace(own), np.trace(meat[span, span])) for own, meat in zip(alone.meats, joint.meats, strict=True)
        ]
        factors, dof = [own / shared if shared > 0 else 1.0 for own, shared in traces], alone.common_dof
    is_normal = model.foreign is not None and model.foreign.dof is None  # as another library's fit chose
    return factors, None if is_normal else dof


def _as_alone(
    joint: SandwichVariance, models: Sequence[FittedModel], vcovs: Sequence[Sandwich], averages: Sequence[int]
) -> JointVariance:
    """With each model's own correction for small samples. `averages` is how many each has, if there are any."""
    factors, dofs = zip(*(_own_correction(number, models, vcovs, joint) for number in range(len(models))), strict=True)
    widths = [part.span.stop - part.span.start for part in joint.models]
    scales = np.repeat(np.sqrt(factors * 2 if averages else factors), [*widths, *averages], axis=0).T
    meats = [meat * np.outer(scale, scale) for meat, scale in zip(joint.meats, scales, strict=True)]
    return JointVariance.of_sandwich(joint, meats, dofs)


def _joint(
    models: Sequence[FittedModel],
    vcovs: Sequence[Sandwich],
    overlap: Overlap,
    rows: Sequence[Rows],
    averagings: Sequence[Averaging] = (),
) -> list[Covariance]:
    if any(model.predictor.absorbed for model in models):
        from slopewise.inference import tied  # only then, for the sake of a cold start

        return tied.tied_sandwiches(models, vcovs, overlap, rows, averagings)
    members = []
    for number, (model, vcov) in enumerate(zip(models, vcovs, strict=True)):
        scores = member_of(model, vcov, "compare_models on the same rows").scores
        if not overlap.is_complete:
            scores = OfOwnRows(scores, scores.whitening, scores.root)
        members.append(Member(scores, functools.partial(own_block, number)))
    observations = Observations(models[-1].estimated("compare_models")[1], together(overlap, rows))
    found = sandwiches(models, members, vcovs[0], observations, SideBySide.of(averagings) if averagings else None)
    variance, labels = found[0].variance, [found[0].label]
    assert isinstance(variance, SandwichVariance)
    if not variance.is_corrected and not isinstance(vcovs[0].sampling, SurveyDesign):
        variance = _as_alone(variance, models, vcovs, [len(own.group_of_estimates) for own in averagings])
        if len(set(vcovs)) > 1:
            labels = list(dict.fromkeys(sandwich_label(vcov, {}) for vcov in vcovs))
    return [dataclasses.replace(own, variance=variance, label=f"joint, {' and '.join(labels)}") for own in found]


def joint_sandwiches(
    models: Sequence[FittedModel], vcov: Sandwich, rows: Sequence[Rows], averagings: Sequence[Averaging]
) -> list[Covariance]:
    """For each model. Its `rows` are those of its fit, with any columns that its averaging needs."""
    return _joint(models, [vcov] * len(models), Overlap.of(models), rows, averagings)


def _model_based(models: Sequence[FittedModel], robust: Sequence[Covariance]) -> list[Covariance]:
    """Each model's own model-based errors, which say nothing of how the models covary. The sandwich does."""
    joint, alone = robust[0].variance, [covariance(model, ModelBased()) for model in models]
    assert isinstance(joint, SandwichVariance)
    if not any(own and own.is_model_based for own in alone):  # as with sampling weights
        return list(robust)
    label = "model-based, with robust correlations between models"
    if any(model.predictor.absorbed for model in models):
        from slopewise.inference import tied

        return tied.tied_model_based(robust, [own for own in alone if own], label)
    variance = JointVariance.of_correlations(joint, [own.variance.common_dof if own else None for own in alone])
    found = []
    for own, shared, part in zip(alone, robust, joint.models, strict=True):
        assert own is not None
        # The symmetric root of its own covariance, in the sandwich's coordinates.
        lengths = np.linalg.norm(shared.root, axis=1, keepdims=True) + 1e-300
        inner = np.linalg.lstsq(shared.root[:, part.span] / lengths, own.root / lengths, rcond=None)[0]
        values, vectors = np.linalg.eigh(own.variance.matrix(inner))
        root = shared.root.copy()
        root[:, part.span] = root[:, part.span] @ (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T
        found.append(Covariance(root, variance, label))
    return found


def with_joint_covariance(models: Mapping[str, M], asked: Vcov, overlap: Overlap) -> dict[str, M]:
    """The models share one variance, so that their results are correlated."""
    each = list(models.values())
    with numerics():
        vcovs = _own_sandwiches(each, asked, overlap)
        if isinstance(vcovs[0].sampling, Replicated):
            found = with_one_variance([m.covariance for m in each if isinstance(m.covariance, ReplicateCovariance)])
        else:
            found = _joint(each, vcovs, overlap, [any_rows_of(model) for model in each])
        if isinstance(asked, ModelBased):
            found = _model_based(each, found)
    return {
        name: dataclasses.replace(model, covariance=own)
        for (name, model), own in zip(models.items(), found, strict=True)
    }
