"""Fitting a formula to data."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from slopewise import limits
from slopewise.builders import equations
from slopewise.builders.imputations import fit_imputations, layout_notes, open_data
from slopewise.builders.labelling import labelled
from slopewise.builders.notes import fit_notes
from slopewise.builders.outcomes import code_outcome
from slopewise.builders.reading import read_for_formula
from slopewise.builders.recipes import recipe
from slopewise.data.block import COUNT, WEIGHT
from slopewise.data.codebook import Labels
from slopewise.data.inventory import TRIALS
from slopewise.data.sample import Sample
from slopewise.design.compiler import Compiler
from slopewise.design.conditions import Condition
from slopewise.design.formula import Formula
from slopewise.design.terms import refusing_undefined
from slopewise.errors import SlopewiseError, checks_keywords, counted, require_choice
from slopewise.families import fitted_families
from slopewise.families.base import Family
from slopewise.families.binary import Binary, Logit
from slopewise.families.conditional_logit import ConditionalLogit
from slopewise.fitting.fit import Estimator
from slopewise.fitting.maximum_likelihood import MaximumLikelihood
from slopewise.inference.covariance import covariance, suitable_covariance
from slopewise.inference.vcov import Default, Sandwich, Supplied, parse_vcov
from slopewise.predictors.specification import Specification
from slopewise.public.model import Model
from slopewise.sampling.designs import read_design
from slopewise.sampling.survey import Survey
from slopewise.sources.table import Level
from slopewise.translations import FAMILY_WORDS

_FEW_ROWS = 10


def check_size(specification: Specification, nobs: int) -> None:
    family, design = specification.family, specification.designs[0]
    pairs = zip(specification.equations, specification.designs, strict=True)
    count = sum(own.width * len(each.labels) for each, own in pairs if each.argument)
    limits.COEFFICIENTS.check(count, "With all its outcomes, the model", "Merge levels, or drop terms.")
    if not count:
        raise SlopewiseError("The formula has no terms to estimate. Keep the intercept, or add a predictor.")
    for variable in specification.variables.values():
        if len(variable.levels) == nobs > _FEW_ROWS:
            raise SlopewiseError(
                f"{variable.name} has a level for each of the {nobs:,} rows, so it is an ID; the limit is fewer levels "
                "than rows. Leave it out of the formula."
            )
    if count + family.has_dispersion > nobs:
        raise SlopewiseError(
            f"The model has {counted(count, 'coefficient')} but only {counted(nobs, 'row')}, which is the limit on "
            "what can be estimated. Drop terms, or merge levels."
        )
    if design.offsets and len(family.equations[0].labels) > 1:
        raise SlopewiseError(
            f"A {family.name} model has several equations, so {design.offsets[0].label} is ambiguous. Drop it."
        )


def _check_firth(family: Family, weights: Mapping[str, str]) -> None:
    if not isinstance(family, Logit) or WEIGHT in weights:
        raise SlopewiseError(
            "firth=True works with family='logit', and without sample_weights or scale. Change one or the other."
        )


def _check_survey(survey: Survey, vcov: Any, freq_weights: str | None, sample_weights: str | None) -> None:
    if not isinstance(survey, Survey):
        raise SlopewiseError("survey= takes a design, such as sw.Survey(weights='w', strata='stratum', psu='psu').")
    if vcov is not None:
        raise SlopewiseError(
            "A survey's design sets the fit's errors. Drop vcov=, or pass it to avg_slopes and the like."
        )
    if freq_weights is not None:
        raise SlopewiseError("A survey needs a row for each respondent, so it takes no freq_weights. Repeat the rows.")
    if sample_weights not in (None, survey.weights):
        raise SlopewiseError(f"A survey holds its own weights. Write sw.Survey(weights={sample_weights!r}, ...).")


@checks_keywords
def fit(
    formula: str,
    data: Any,
    family: str = "logit",
    *,
    vcov: Any = None,
    where: str | None = None,
    linked: bool = True,
    event: Level = None,
    order: Sequence[Level] | None = None,
    freq_weights: str | None = None,
    sample_weights: str | None = None,
    survey: Survey | None = None,
    trials: str | None = None,
    firth: bool = False,
    zero: str | None = None,
    scale: str | None = None,
    nonparallel: bool | Sequence[str] | None = None,
    bias_correction: bool = True,
    quadrature: int | None = None,
    reml: bool = True,
    labels: Labels | None = None,
    imputation: str | Literal[False] | None = None,
) -> Model:
    """Fit a model by maximum likelihood. Rows with missing values are dropped and counted.

    Args:
        formula: Such as `"y ~ x * g + I(x**2)"`. Fixed effects follow a bar: `"y ~ x | firm + state^year"`.
            Random effects are lme4's terms: `"y ~ x + (1 + x | school) + (1 | region/town)"`.
        data: A pandas, polars or Arrow table, a dict of columns, a path, or what `read` returns. A LazyFrame, a glob,
            a Dask frame or a very large file is streamed. A list of tables is a set of imputations.
        family: `logit`, `probit`, `cloglog`, `linear`, `poisson`, `negbin`, `gamma`, `beta`, `multinomial`,
            `ordered_logit`, `ordered_probit`, `zero_inflated_poisson`, `zero_inflated_negbin`, `hurdle_poisson`,
            `hurdle_negbin`, `hurdle_gamma`, or `conditional_logit` with its sets after the bar.
        vcov: `"~firm"`, `"~firm+year"` or `"~stratum:psu"` for clusters, with `"CR1~firm"` for Stata's formula;
            `"model"`, `"robust"`, `"HC0"` to `"HC3"`, or a matrix. By default the model's own errors, unless the
            data show that they would not cover.
        where: A condition that picks the rows to fit, such as `"age >= 18 and sex == 'f'"`. It may use any column,
            with `and`, `or`, `not` and `in`.
        linked: Move together the columns that were made from one another, such as `age` and `age_squared`, or the
            dummies of one factor. A note states each link that is found.
        event: The outcome value whose probability is modelled. By default the second level, or "yes" or "true".
        order: The outcome's levels in order. The first is the base of a multinomial model.
        freq_weights: A column that says how many identical observations each row stands for.
        sample_weights: A column of survey weights. Implies robust errors.
        survey: A `Survey`: weights with strata and PSUs, or with replicate weights. It sets the errors.
        trials: A column of trials, of which the outcome counts the successes.
        firth: Use Firth's penalised logit, whose coefficients are always finite.
        zero: The predictors of the logit for a zero, in a zero-inflated or hurdle model, such as `"~ x + z"`. By
            default those of the formula, without offsets.
        scale: The predictors of the log precision of a beta model, or of the log standard deviation of a binary or
            ordered model's latent error.
        nonparallel: The variables of an ordered model that have a coefficient for each cut, or `True` for all.
        bias_correction: Correct a binary model's coefficients for the bias that fixed effects give them.
        quadrature: With one grouping of random effects, the points of adaptive quadrature for each effect. By default
            as many as make a difference; 1 is Laplace's approximation, which several groupings always get.
        reml: Fit a linear model with random effects by REML, and not by maximum likelihood.
        labels: Names to show in tables, sentences and figures: `{"inc": "Income", "sex": {"f": "Women"}}`, or
            `"sex": ("Sex", {"f": "Women"})` for both. The label of a 0/1 outcome names its event.
        imputation: The column that numbers the imputations of a long table; number 0 is left out. Those of mice,
            Stata, SPSS and SAS are found without it, unless it is `False`. Every result is then pooled by Rubin's
            rules, as in `sw.avg_slopes(sw.fit("y ~ x", long, imputation="draw"))`.

    Example:
        >>> model = sw.fit("sex ~ body_mass_g + species", "example:penguins", "probit", vcov="robust")
        >>> within = sw.fit("body_mass_g ~ flipper_length_mm | species^sex", "example:penguins", "linear")
        >>> mixed = sw.fit("body_mass_g ~ flipper_length_mm + (1 | species:sex)", "example:penguins", "linear")
    """
    kind = fitted_families()[require_choice("family", family, fitted_families(), FAMILY_WORDS)]
    if survey is not None:
        _check_survey(survey, vcov, freq_weights, sample_weights)
    given = {COUNT: freq_weights, WEIGHT: survey.weights if survey else sample_weights, TRIALS: trials}
    weights = {key: name for key, name in given.items() if name is not None}
    if firth:
        _check_firth(kind(), weights)
    if any(not isinstance(name, str) for name in weights.values()):
        raise SlopewiseError("Weights and trials are given by column name. Add them to the table, and pass the name.")
    source, imputed = open_data(data, imputation, where)
    errors = parse_vcov(vcov, source.names)
    if errors.belongs_to_question:
        raise SlopewiseError(
            f"vcov={vcov!r} belongs to a question, not to the fit. Pass it to avg_slopes and the like."
        )
    if imputed and isinstance(errors, Supplied):
        raise SlopewiseError("One matrix cannot be the vcov of several imputations. Name a kind, such as 'robust'.")
    clusters = errors.sampling.columns if isinstance(errors, Sandwich) else ()
    reserved = [source.require(name) for name in (*weights.values(), *clusters)]
    reserved += survey.columns(source) if survey else []
    reserved += imputed.bookkeeping if imputed else []
    columns = [name for name in source.names if name not in reserved]
    parsed = Formula.parse(formula, columns, may_absorb=True, may_mix=True)
    if parsed.random:
        from slopewise.builders import mixing  # only then, for the sake of a cold start

        parts = {"zero": zero, "scale": scale, "nonparallel": nonparallel, "firth": firth, "survey": survey}
        method = mixing.check(parsed, kind, source, weights, parts | {"quadrature": quadrature, "reml": reml})
    elif quadrature is not None or reml is not True:
        raise SlopewiseError(
            f"{'reml' if quadrature is None else 'quadrature'}= is for random effects, and the formula has none. "
            "Drop it, or add a term such as (1 | group)."
        )
    others = equations.parse_equations(parsed, {"zero": zero, "scale": scale}, columns)
    condition = None if where is None else Condition.of(where, source)
    sample = read_for_formula(
        equations.all_terms(parsed, [*others.values(), *(term.formula for term in parsed.random)]),
        source,
        kind,
        order,
        weights=weights,
        complete=clusters,
        where=condition,
    )
    coding = code_outcome(kind, parsed.outcome, sample, event)
    sample = sample.with_outcome(coding.column)
    if imputed:
        sample = dataclasses.replace(sample, copies=imputed.count, numbering=imputed.column)
    # With two levels there is one cut, so every variable is as nonparallel as it can be.
    has_cuts = nonparallel is not None and nonparallel is not False
    has_cuts &= kind.outcome_kind != "ordered" or bool(coding.family.levels)
    chosen = equations.with_options(coding.family, [*others, *(["nonparallel"] if has_cuts else [])])
    if firth:
        _check_firth(chosen, weights)
    written, compiler = parsed.absorbed, Compiler(sample.variables, sample.rows)
    nobs = sample.nobs // sample.copies
    is_plain_binary = isinstance(chosen, Binary) and not isinstance(chosen, ConditionalLogit) and not firth
    if bias_correction and is_plain_binary and not coding.outcome.is_proportion and not parsed.random:
        parsed = equations.with_incidental_factors(parsed, sample.variables, nobs)
    if parsed.absorbed or isinstance(chosen, ConditionalLogit):
        from slopewise.builders import absorbing  # only then, for the sake of a cold start

        absorbing.check(parsed, chosen, is_firth=firth, survey=survey)
        specification = absorbing.specify(chosen, parsed, compiler)
    else:
        specification = equations.specify(chosen, parsed, others, nonparallel, compiler)
    check_size(specification, nobs)
    slopes = mixing.designs(parsed, compiler) if parsed.random else []
    specification = equations.with_links(
        specification, sample, linked, [name for own in slopes for name in own.predictors]
    )

    def fit_one(sample: Sample, near: Model | None = None) -> Model:
        asked = errors if survey is None else Sandwich(read_design(survey, sample))
        found: Estimator
        with refusing_undefined(sample.rows):
            if parsed.absorbed:
                found = absorbing.fit(specification, parsed.absorbed, sample, bias_correction=bias_correction)
                moved = [names[0] for names in parsed.absorbed if names not in written]
                notes = absorbing.notes(found, coding.outcome, sample, moved)
            elif parsed.random:
                found = mixing.fit(specification, parsed, slopes, sample, coding.outcome, method)
                notes = mixing.notes(found, coding.outcome, sample)
            else:
                start = near.fitted("A refit")[0] if near else None
                found = MaximumLikelihood.of(specification, sample.compact, is_firth=firth, near=start)
                notes = fit_notes(found, coding.outcome, sample)
        model = Model(formula, found.predictor, coding.outcome, sample, found, notes=notes)
        own = suitable_covariance(model) if isinstance(asked, Default) else covariance(model, asked)
        return dataclasses.replace(model, covariance=own)

    model = fit_imputations(fit_one, sample, imputed.tables, layout_notes(imputed)) if imputed else fit_one(sample)
    code = recipe(
        fit, repr(formula), source.recipe or "data", family=family, vcov=vcov, where=where, linked=linked, event=event,
        order=order, freq_weights=freq_weights, sample_weights=sample_weights, survey=survey, trials=trials,
        firth=firth, zero=zero, scale=scale, nonparallel=nonparallel, imputation=imputation,
        bias_correction=bias_correction, quadrature=quadrature, reml=reml,
    )  # fmt: skip
    return labelled(dataclasses.replace(model, recipe=code), labels)
