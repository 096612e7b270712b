"""A command's model: fitted to DATA, or read from --model."""

import argparse
from pathlib import Path
from typing import Any

import slopewise as sw
from slopewise.cli import values
from slopewise.design.formula import Formula
from slopewise.errors import SlopewiseError
from slopewise.families import FAMILIES
from slopewise.inference.vcov import FOR_QUESTIONS
from slopewise.public.model import Model
from slopewise.sources.output import check_target
from slopewise.sources.table import Source

_OF_THE_FIT = (
    "family", "where", "label", "no_linked", "no_bias_correction", "event", "order", "freq_weights", "sample_weights",
    "trials", "imputation", "firth", "zero", "scale", "nonparallel", "weights", "strata", "psu", "fpc", "lonely",
    "replicates", "method", "fay", "scales", "cluster", "compare", "quadrature", "no_reml",
)  # fmt: skip


def fitted(given: argparse.Namespace, source: Source | None, family: str | None = None) -> Model:
    options = values.given_only(
        given, "where", "event", "freq_weights", "sample_weights", "trials", *(() if family else ("firth",))
    )
    options["labels"] = values.labels(given.label)
    options["survey"] = values.survey(given)
    options["imputation"] = given.imputation
    options["linked"] = not given.no_linked
    options["bias_correction"] = not given.no_bias_correction
    options |= {"quadrature": given.quadrature, "reml": not given.no_reml}
    equations = values.equations(given)
    if family in FAMILIES:  # one to compare with takes those that it can have
        equations = {name: terms for name, terms in equations.items() if FAMILIES[family]().with_option(name)}
    order = values.split(given.order) if given.order else None
    return sw.fit(
        given.formula, source, family or given.family, vcov=values.fit_vcov(given), order=order, **options, **equations
    )


def check_saved(given: argparse.Namespace) -> None:
    """Refuses what --model has settled already."""
    if given.formula:
        raise SlopewiseError(f"A saved model has its own formula, so {given.formula[0]!r} is one too many. Drop it.")
    if len(given.model) > 1 and given.command != "table":
        raise SlopewiseError(f"slopewise {given.command} takes one --model. For several, use slopewise table.")
    settled: list[Any] = [key for key, value in values.given_only(given, *_OF_THE_FIT).items() if value != []]
    if given.vcov not in (None, *FOR_QUESTIONS):
        settled.append(f"vcov {given.vcov}")
    if settled:
        remedy = "To pick rows, use --among" if settled[0] == "where" else "Drop it, or fit the model again"
        raise SlopewiseError(
            f"--{settled[0].replace('_', '-')} belongs to the fit, which --model has settled. {remedy}."
        )


def check_targets(given: argparse.Namespace, source: Source | None) -> None:
    """Before any work, and so that no file of this command overwrites another."""
    newdata, save = getattr(given, "newdata", None), getattr(given, "save", None)
    inputs = [*(source.paths if source else ()), *([Path(newdata)] if newdata else [])]
    outputs = [check_target(name, inputs) for name in (given.output, getattr(given, "plot", None)) if name]
    models = [check_target(save, inputs)] if save else []
    models += [Path(name).expanduser().resolve() for name in given.model or ()]
    if both := set(outputs) & set(models):
        raise SlopewiseError(
            f"{both.pop()} is the model's file, and writing there would destroy it. Choose another name."
        )


def model_of(given: argparse.Namespace, source: Source | None) -> Model:
    model = sw.load(given.model[0], source) if given.model else fitted(given, source)
    if given.save:
        model.save(given.save)
    return model


def models_of(given: argparse.Namespace, source: Source | None) -> list[Model]:
    """For a table."""
    if given.model:
        return [sw.load(name, source) for name in given.model]
    is_mixed = [bool(Formula.parse(own, may_absorb=True, may_mix=True).random) for own in given.formula]
    models = []
    for formula, has_random in zip(given.formula, is_mixed, strict=True):
        unused = {"quadrature": None, "no_reml": False} if any(is_mixed) and not has_random else {}
        models.append(fitted(argparse.Namespace(**vars(given) | {"formula": formula} | unused), source))
    return models
