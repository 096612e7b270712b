"""Average effects of several models in one table."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Unpack

from slopewise.arrays import Array
from slopewise.builders.any_model import as_model
from slopewise.errors import SlopewiseError, checks_keywords, listing, unknown
from slopewise.inference.joint import with_joint_covariance
from slopewise.inference.one_stream import on_one_stream
from slopewise.inference.overlap import Overlap, check_apart, check_one_table
from slopewise.inference.pooling import each_imputation, pooled_notes
from slopewise.inference.vcov import (
    DEFAULT,
    Bootstrap,
    Conditional,
    Drawn,
    NoErrors,
    SharedBootstrap,
    Supplied,
    Unconditional,
    Vcov,
    parse_vcov,
)
from slopewise.model import FittedModel
from slopewise.public.estimates import Estimates
from slopewise.questions.ask import ask_each
from slopewise.questions.effects import comparisons_question, slopes_question
from slopewise.questions.options import Options, as_list, asked_of, for_model
from slopewise.questions.question import Setting
from slopewise.sampling.schemes import Independent


def _shared(vcov: Vcov, overlap: Overlap, number: int, *, are_tied: bool) -> Vcov:
    """What to ask a model with, once they have their joint covariance."""
    if isinstance(vcov, Bootstrap):
        among = None if overlap.is_complete else (overlap.rows, overlap.places[number])
        return SharedBootstrap(vcov.draws, vcov.seed, vcov.cluster, among)
    return vcov if not are_tied or isinstance(vcov, NoErrors | Conditional | Unconditional | Drawn) else DEFAULT


def _check_independent(models: Mapping[str, FittedModel], vcov: Vcov) -> None:
    check_apart({name: model.fits[0] for name, model in models.items()})
    without = [name for name, model in models.items() if model.fits[0].covariance is None]
    without = [name for name in without if not models[name].is_external]
    if vcov == DEFAULT and 0 < len(without) < len(models):
        raise SlopewiseError(f"The model {without[0]!r} has no errors, and others do. Name a kind, or vcov=False.")


def _check_external(models: Mapping[str, FittedModel], vcov: Vcov) -> None:
    """Another library's fit may have errors of its own, which say nothing of how it covaries with the others."""
    if isinstance(vcov, Bootstrap):
        samplings = {own.sampling if (own := m.fits[0].covariance) else Independent() for m in models.values()}
        if len(samplings) > 1 and not vcov.cluster:
            raise SlopewiseError("The models are clustered differently. Name one way with sw.Bootstrap(cluster=...).")
    elif not isinstance(vcov, NoErrors):
        for model in models.values():
            if model.foreign is not None and model.fit is None:
                model.estimated("compare_models without vcov='bootstrap'")


def _tied(models: Mapping[str, FittedModel], vcov: Vcov) -> tuple[dict[str, FittedModel], list[Overlap], list[str]]:
    """The models with a joint covariance within each imputation, each imputation's overlap, and notes."""
    counts = {len(model.fits) for model in models.values()}
    if len(counts) > 1:
        sizes = listing(f"{name}: {len(model.imputations)}" for name, model in models.items())
        raise SlopewiseError(
            f"The models have different numbers of imputations ({sizes}), so how they covary is not known. Fit all to "
            "the same imputations, or set them side by side with sw.table."
        )
    each = [on_one_stream({name: m.fits[number] for name, m in models.items()}) for number in range(counts.pop())]
    notes = pooled_notes(each_imputation(check_one_table, each))
    overlaps = [Overlap.of(list(own.values())) for own in each]
    if any(model.is_external for model in models.values()):  # then only a shared bootstrap ties them
        _check_external(models, vcov)
        return dict(each[0]), overlaps, notes
    joint = [with_joint_covariance(own, vcov, overlap) for own, overlap in zip(each, overlaps, strict=True)]
    if len(joint) == 1:
        return joint[0], overlaps, notes
    tied = {name: dataclasses.replace(m, imputations=tuple(own[name] for own in joint)) for name, m in models.items()}
    return tied, overlaps, notes


def _own_variables(model: FittedModel, variables: Any) -> Any:
    if variables is None:
        return None
    wanted = variables if isinstance(variables, Mapping) else dict.fromkeys(as_list(variables))
    return {name: how for name, how in wanted.items() if name in model.variables}


@checks_keywords
def compare_models(
    models: Mapping[str, Any],
    variables: Any = None,
    *,
    slope: str = "dydx",
    comparison: str | Callable[[Array, Array], Any] | None = None,
    centered: bool = False,
    cross: bool = False,
    independent: bool = False,
    **options: Unpack[Options],
) -> Estimates:
    """Average effects of several models in one table, with the covariance that their shared rows give them.

    Pass the result to `hypotheses`, with `"pairwise"` and `by=["term", "contrast"]` (and `"outcome"`, if there is
    one), to test whether the models differ. Each model's errors are those that it gives alone with this `vcov`. By
    default they are its own sandwich, or `"robust"` if it has none.

    Args:
        models: By name. They may be fitted to different `where` of one table.
        variables: As in `avg_slopes` or, with `comparison`, as in `avg_comparisons`.
        slope: As in `avg_slopes`.
        comparison: As in `avg_comparisons`. By default the effects are slopes.
        centered: As in `avg_comparisons`.
        cross: As in `avg_comparisons`.
        independent: Vouches that models of different tables share no rows or clusters. Each keeps its own errors.
        **options: See `Options`.

    Example:
        >>> formula, where = "sex ~ body_mass_g", "species == '{}'".format
        >>> models = {s: sw.fit(formula, "example:penguins", where=where(s)) for s in ["Adelie", "Gentoo"]}
        >>> test = sw.compare_models(models, {"body_mass_g": 100}, comparison="ratio", hypothesis="pairwise")
    """
    if not isinstance(models, Mapping) or len(models) < 2:
        raise SlopewiseError(
            "compare_models needs a dict of two or more named models, such as {'logit': m1, 'lpm': m2}."
        )
    if comparison is not None and slope != "dydx":
        raise SlopewiseError(f"slope={slope!r} and comparison= ask for different effects. Give one of them.")
    if comparison is None and (centered or cross):
        raise SlopewiseError("centered= and cross= belong to a comparison. Add comparison='difference'.")
    given = {str(name): as_model(model) for name, model in models.items()}
    fitted: dict[str, FittedModel] = {
        name: asked_of(model, for_model(model, given.values(), options)) for name, model in given.items()
    }
    known = [name for model in fitted.values() for name in model.variables]
    for name in as_list(variables):
        if name not in known:
            raise unknown("predictor", name, dict.fromkeys(known))
    vcov, notes = parse_vcov(options.get("vcov")), list[Any]()
    vcov = vcov.seeded() if isinstance(vcov, Drawn) else vcov
    if isinstance(vcov, Supplied):
        raise SlopewiseError("One matrix cannot be the vcov of several models. Name a kind, such as vcov='robust'.")
    if independent:
        _check_independent(fitted, vcov)
    else:
        fitted, overlaps, notes = _tied(fitted, vcov)
    questions, are_tied = {}, not any(model.is_external for model in fitted.values())
    for number, (name, model) in enumerate(fitted.items()):
        if (own := _own_variables(model, variables)) == {}:
            raise SlopewiseError(
                f"The model {name!r} has none of the variables asked for. Leave it out, or add one of its own."
            )
        errors = (
            [vcov] * len(model.fits)
            if independent
            else [_shared(vcov, own, number, are_tied=are_tied) for own in overlaps]
        )
        setting = Setting.of(model, {**options, "vcov": errors[0], "random": None}, averaged=True)
        if comparison is None:
            question = slopes_question(model, setting, own, slope)
        else:
            question = comparisons_question(model, setting, own, comparison, centered, cross, None)
        question = dataclasses.replace(question, notes=[*question.notes, *notes])
        questions[name] = [dataclasses.replace(question, setting=dataclasses.replace(setting, vcov=e)) for e in errors]
    return ask_each(questions, fitted)
