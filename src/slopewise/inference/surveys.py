"""The variance of a survey with strata and PSUs, and what the footer says of any survey."""

import dataclasses
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from slopewise.arrays import Array
from slopewise.data.rows import Rows
from slopewise.errors import counted
from slopewise.model import FittedModel
from slopewise.notes import Note, Topic
from slopewise.sampling.designs import Stratified, SurveyDesign
from slopewise.sampling.influence import Averaging
from slopewise.sampling.members import Ingredients
from slopewise.sampling.sandwich_variance import AveragedPart, ModelPart, SandwichVariance
from slopewise.sampling.schemes import Way
from slopewise.sampling.survey_meat import Presence, survey_meat
from slopewise.sampling.survey_variance import DesignDof

V = TypeVar("V", bound=SandwichVariance)


def survey_of(model: FittedModel) -> SurveyDesign | None:
    sampling = model.covariance.sampling if model.covariance else None
    return sampling if isinstance(sampling, SurveyDesign) else None


def survey_label(models: Sequence[FittedModel], design: str, dof: float) -> str:
    """The population is that for which a fit's rows stand."""
    label, fits = f"survey design, {design}, {counted(int(dof), 'degree')} of freedom", []
    for model in models:
        fit, sample = model.estimated("A survey")
        fits += [f"{fit.total_weight:,.0f}"] if sample.has_sampling_weights else []
    return f"{label}, population size {' and '.join(dict.fromkeys(fits))}" if fits else label


def ignored_design_notes(models: Sequence[FittedModel]) -> list[Note]:
    text = "These errors ignore the survey's design. Leave vcov out to use it."
    return [Note(Topic.ERRORS, text)] if any(map(survey_of, models)) else []


def fewer_strata_notes(variance: SandwichVariance) -> list[Note]:
    if variance.averaged is None or (fewest := variance.averaged.dof.min()) == variance.residual_dof:
        return []
    text = (
        f"Some averages have no rows in some strata, which leaves as few as {counted(fewest, 'degree')} of freedom. "
        "The column df has each one's."
    )
    return [Note(Topic.ERRORS, text)]


def under_design(
    variance: V, models: Sequence[FittedModel], design: Stratified, presence: Presence, averaging: Averaging | None
) -> tuple[V, str]:
    """With the design's degrees of freedom; and its label."""
    sizes, in_fits, in_groups, is_of_one_psu = presence
    label, dof = _described(models, design, sizes[(in_fits if averaging is None else in_groups).any(axis=0)])
    groups, averaged = np.empty(0, np.intp), None
    if averaging is not None:
        groups, span = averaging.group_of_estimates, slice(variance.spans[-1].stop, None)
        averaged = AveragedPart(span, (in_groups @ (sizes - 1))[None, groups], is_of_one_psu[groups])
    own = DesignDof(sizes - 1, variance.spans, in_fits, in_groups[groups])
    return dataclasses.replace(
        variance, clusters=int(sizes.sum()), residual_dof=dof, averaged=averaged, design=own
    ), label


def linearised(
    models: Sequence[FittedModel], ingredients: Ingredients, design: Stratified, rows: Rows
) -> tuple[SandwichVariance, str, list[Way]]:
    """The variance, its label, and the PSUs unless they are rows."""
    meat = survey_meat(ingredients, rows, design)
    parts = [ModelPart(span, [own]) for span, own in zip(ingredients.spans, meat.leverages, strict=True)]
    variance = SandwichVariance([meat.matrix], parts, None)
    return *under_design(variance, models, design, meat.presence, ingredients.averaging), meat.ways


def _described(models: Sequence[FittedModel], design: Stratified, sizes: Array) -> tuple[str, int]:
    """The label and the degrees of freedom, given the PSUs of the (strata,) that count."""
    strata, psus = len(sizes), int(sizes.sum())
    described = f"{counted(strata, 'stratum', 'strata')}, {counted(psus, 'PSU')}"
    if design.survey.fpc is not None:
        described += " from a finite population"
    if lonely := int((sizes == 1).sum()):
        described += f" ({lonely:,} lonely, {'centred' if design.survey.lonely == 'center' else 'taken as certain'})"
    return survey_label(models, described, psus - strata), psus - strata
