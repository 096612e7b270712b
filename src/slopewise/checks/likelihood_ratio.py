"""The likelihood-ratio test of two nested models."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from scipy import special

from slopewise.arrays import Array
from slopewise.builders.any_model import as_model
from slopewise.builders.refit import absorbed_names
from slopewise.checks.tabulated import Tabulated
from slopewise.data.block import OUTCOME, WEIGHT, Block, concatenate
from slopewise.data.rows import MemoryRows
from slopewise.data.sample import Sample
from slopewise.design.design import OFFSET, PADDING, Design
from slopewise.design.matrix import Matrix
from slopewise.errors import SlopewiseError
from slopewise.families.base import Family
from slopewise.families.conditional_logit import ConditionalLogit
from slopewise.families.glm import Glm
from slopewise.families.other_counts import GeneralisedPoisson
from slopewise.families.poisson import Poisson
from slopewise.fitting.at_peak import AtPeak
from slopewise.inference.fitted_likelihood import MANY_PARAMETERS, FittedLikelihood
from slopewise.predictors.specification import Specification
from slopewise.present.numerals import Text
from slopewise.present.numerals import p_value as p_text
from slopewise.public.estimates import Estimates
from slopewise.public.model import Model
from slopewise.runtime.chance import apart_from_data
from slopewise.runtime.parallel import numerics

WITH_ALPHA = {"poisson": "negbin", "zero_inflated_poisson": "zero_inflated_negbin", "hurdle_poisson": "hurdle_negbin"}
_COMPARED_ROWS, _COMPARED_NUMBERS = 5_000, 20_000_000
_WALD = "Use a Wald test, which takes any errors: sw.hypotheses(large, ['x', 'z'], joint=True)"


def asked(model: Model) -> Specification:
    """As it was before any boundary made it simpler."""
    return FittedLikelihood.of(model, "This check").asked


def family_name(model: Model) -> str:
    family = asked(model).family
    return str(getattr(family, "base", family).name)


def _glm_kind(model: Model) -> object:
    """The variance function and link of another library's GLM, all of which share one name here."""
    return model.family if isinstance(model.family, Glm) else None


def _without_alpha(family: Family) -> str | None:
    """The name of what it becomes where alpha is 0, if that is on the edge of its range."""
    edges = (own for own in family.boundaries if family.equations[own.equation].name == "alpha")
    return next((family.simpler(edge).name for edge in edges if edge.direction[0] < 0), None)


def _refuse_other_errors(model: Model) -> None:
    model.require_single("A likelihood-ratio test", "Use sw.hypotheses(large, terms, joint=True), which is the D1 test")
    likelihood, own = FittedLikelihood.of(model, "A likelihood-ratio test"), model.covariance
    sample = likelihood.sample
    if likelihood.fit.is_firth:
        raise SlopewiseError(f"Firth's penalty differs between two models, so lr_test cannot compare them. {_WALD}.")
    is_quasi = own is not None and own.dispersion not in (None, 1) and not model.family.has_dispersion
    is_by_choice = own is not None and not (own.is_model_based or own.is_default)
    is_weighted = sample.has_sampling_weights or (WEIGHT in sample.roles.weights and not model.family.is_least_squares)
    is_proportion = model.outcome.is_proportion and not model.family.has_density
    is_linear_probability = model.family.is_least_squares and model.outcome.event is not None
    if is_quasi or is_by_choice or is_weighted or is_proportion or is_linear_probability:
        kind = f" ({own.label})" if own and not own.is_model_based else ""
        raise SlopewiseError(
            f"A likelihood-ratio test takes the likelihood as true, and the errors of {model.formula!r} are not "
            f"model-based{kind}. {_WALD}."
        )


def _totals(family: Family, block: Block) -> Array:
    y = block.columns[OUTCOME]
    return np.array([np.ones(block.size), y, y * y, family.constant(y)]) @ block.fit_weights_or_ones()


def _some_rows(sample: Sample, count: int) -> Block:
    """The same ones for two samples of the same rows."""
    rows = sample.rows
    if isinstance(rows, MemoryRows):
        return rows.block.take(np.sort(apart_from_data().permutation(rows.size)[:count]))
    batches = (batch.block for batch in rows.in_order(count))
    first = concatenate(list(itertools.islice(batches, 20)))
    return first.take(slice(count))


def _refuse_other_rows(small: Sample, large: Sample, totals: Sequence[Array]) -> None:
    if small.nobs != large.nobs:
        raise SlopewiseError(
            f"The models use different rows: {small.nobs:,} and {large.nobs:,} observations. Fit both to the rows "
            "that are complete in the larger one."
        )
    is_same = small.rows.size == large.rows.size and np.allclose(totals[0][:3], totals[1][:3], 1e-10, 1e-9)
    if is_same and isinstance(small.rows, MemoryRows) and isinstance(large.rows, MemoryRows):
        is_same = np.allclose(small.rows.block.columns[OUTCOME], large.rows.block.columns[OUTCOME], 1e-12, 0)
    if not is_same:
        raise SlopewiseError(
            "The models differ in their rows, outcome, event or weights. Fit both to the same table, in the same way."
        )


def _refuse_other_sets(small: Model, large: Model) -> None:
    if not (isinstance(small.family, ConditionalLogit) and isinstance(large.family, ConditionalLogit)):
        return
    samples = [model.estimated("lr_test")[1] for model in (small, large)]
    (one,), (other,) = map(_groups, (small, large), (_some_rows(own, own.rows.size) for own in samples))
    if not pl.DataFrame({"one": one, "other": other}).n_unique() == one.max() + 1 == other.max() + 1:
        raise SlopewiseError(
            "The conditional logits have different sets, so their likelihoods are of different things. Fit both with "
            "the same sets."
        )


def columns_of(design: Design, block: Block) -> tuple[Array, Array]:
    """The design spelt out, (columns, rows), and the sum of its offsets, (rows,)."""
    slots = Matrix.of(design, block).times(np.eye(design.width + PADDING))[:, 0]
    slots = np.broadcast_to(slots, (len(slots), block.size))
    return slots[: design.width], slots[OFFSET]


def _is_spanned(targets: Array, columns: Array) -> bool:
    """Both are (columns, rows)."""
    columns = columns / (np.linalg.norm(columns, axis=1, keepdims=True) + 1e-300)
    misfit = targets.T - columns.T @ np.linalg.lstsq(columns.T, targets.T, rcond=1e-13)[0]
    return bool((np.abs(misfit).max(axis=0) <= 1e-6 * targets.std(axis=1) + 1e-9 * np.abs(targets).max(axis=1)).all())


def _groups(model: Model, block: Block) -> list[Array]:
    """For each absorbed factor, (rows,) codes from 0."""
    crosses = (pl.DataFrame({name: block.columns[name] for name in names}) for names in absorbed_names(model))
    return [cross.to_struct().rank("dense").to_numpy() - 1 for cross in crosses]


def _spelt_out(model: Model, block: Block) -> dict[str, tuple[Array, Array]]:
    """`columns_of` each equation, by its argument."""
    pairs = zip(asked(model).equations, asked(model).designs, strict=True)
    return {each.argument: columns_of(design, block) for each, design in pairs if each.argument}


def _has_terms_of(large: Model, small: Model) -> bool:
    size = max(large.specification.size, small.specification.size)
    count = max(_COMPARED_ROWS, 3 * size)
    if large.predictor.absorbed:  # whose effects would fit anything in a few rows
        count = max(count, _COMPARED_NUMBERS // size, 3 * sum(large.predictor.absorbed.values()))
    own, block = (_some_rows(model.estimated("lr_test")[1], count) for model in (small, large))
    inner, outer = _spelt_out(small, own), _spelt_out(large, block)
    # A few random combinations of a factor's dummies lie in a span only if they all do.
    mixed = [apart_from_data().normal(size=(2, codes.max() + 1))[:, codes] for codes in _groups(small, own)]
    for argument, (columns, offset) in inner.items():
        if argument not in outer:
            return False
        wider, other_offset = outer[argument]
        if argument == "formula" and "nonparallel" in outer:
            wider = np.vstack([wider, outer["nonparallel"][0]])
        targets = np.vstack([columns, offset - other_offset, *mixed])
        if large.predictor.absorbed:
            from slopewise.absorbed.at_peak import beyond_effects

            targets, wider = np.split(
                beyond_effects(large.predictor, block, np.vstack([targets, wider])), [len(targets)]
            )
        if not _is_spanned(targets, wider):
            return False
    return True


def _parameter_count(model: Model) -> int:
    """Those that the fit put on a boundary count too."""
    own, kept = asked(model), {each.key for each in model.specification.equations}
    gone = [design.width for each, design in zip(own.equations, own.designs, strict=True) if each.key not in kept]
    return FittedLikelihood.of(model, "lr_test").parameters + sum(gone)


def _information(at: AtPeak, block: Block) -> float:
    curvature = np.where(at.is_separated(block)[0], 0, at.contributions(block).curvature[0, 0])
    return float(curvature @ block.counts())


def _inflation(df: int, small: FittedLikelihood, large: FittedLikelihood) -> float:
    """By about how much the statistic's mean exceeds `df` where there are few rows to a parameter (Bartlett 1937)."""
    family, factor = large.asked.family, 1.0
    if not isinstance(family, Poisson):  # whose likelihood is the conditional one, times a constant
        rows, fewer, more = large.informing, small.fit.mean_parameters, large.fit.mean_parameters
        factor = float(np.mean(rows / np.maximum(rows - np.linspace(min(fewer, more), more, 50), 1)))
    if df < MANY_PARAMETERS or family.is_least_squares:
        return factor
    # Each of many tested effects rests on few events. This is twice Williams's (1976) term, to be on the safe side.
    visit = functools.partial(_information, small.at)
    each = small.sample.rows.reduce(visit, block_rows=small.at.block_rows) / small.dispersion / df
    return factor * (1 + min(1 / (3 * each), 0.4))


def p_value_of(
    statistic: float, df: int, small: FittedLikelihood, large: FittedLikelihood, *, is_adjusted: bool
) -> float:
    """Of a likelihood ratio: by the chi-squared distribution, or adjusted for a model with few rows to a parameter."""
    if not is_adjusted:
        return float(special.chdtrc(df, statistic))
    if large.asked.family.is_least_squares:
        left = large.fit.residual_dof(large.sample.nobs)
        return float(special.fdtrc(df, left, np.expm1(statistic / large.sample.nobs) * left / df))
    return float(special.chdtrc(df, statistic / _inflation(df, small, large)))


def _new_variances(small: Model, large: Model) -> int | None:
    """None if the random effects are not nested."""
    if not (small.predictor.groupings or large.predictor.groupings):
        return 0
    from slopewise.checks import variances  # only then, for the sake of a cold start

    each = (
        variances.correlated(own, _some_rows(own.estimated("lr_test")[1], _COMPARED_ROWS)) for own in (small, large)
    )
    return variances.new_variances(next(each), next(each), _is_spanned)


def _on_the_edge(variances: int, frees_alpha: bool) -> str:
    if variances + frees_alpha > 1:
        return (
            "Several variances of 0 are on the edge of their range. The p-value is an upper bound that allows for it."
        )
    subject = "A variance" if variances else "An alpha"
    return f"{subject} of 0 is on the edge of its range, so the p-value is that of a mixture of chi-squares."


def lr_test(small: Model | Any, large: Model | Any) -> Estimates:
    """The likelihood-ratio test of a model against a larger one, as `statistic`, `df` and `p_value`.

    Both must use the same rows and have model-based errors, and `large` must be able to give every fit that `small`
    can. Absorbed effects count as their dummies would, so a set of them can be tested.
    A Poisson model is nested in its negative binomial, and a parallel ordered model in a nonparallel one.
    Random effects can be tested too, on the edge of their range. REML fits are refitted by maximum likelihood, unless
    they differ in their random terms alone.

    Example:
        >>> small = sw.fit("sex ~ body_mass_g", "example:penguins")
        >>> large = sw.fit("sex ~ body_mass_g + species", "example:penguins")
        >>> sw.lr_test(small, large)["df"][0]
        2
    """
    small, large = models = as_model(small), as_model(large)
    heights, totals, likelihoods = [], [], []
    with numerics():
        for model in models:
            _refuse_other_errors(model)
            likelihoods.append(own := FittedLikelihood.of(model, "lr_test"))
            totals.append(own.sample.compact.reduce(functools.partial(_totals, model.family)))
            is_whole = bool(model.predictor.groupings)
            heights.append(
                own.objective
                if is_whole
                else model.family.log_likelihood(own.objective, totals[-1][3], own.sample.nobs)
            )
        fewer, more = likelihoods
        _refuse_other_rows(fewer.sample, more.sample, totals)
        _refuse_other_sets(small, large)
        inner, outer = map(family_name, models)
        frees_alpha = _without_alpha(asked(large).family) == inner
        is_alike = inner == outer and _glm_kind(small) == _glm_kind(large)
        is_alike |= inner == "poisson" and isinstance(large.family, GeneralisedPoisson)  # whose alpha has no edge at 0
        df = _parameter_count(large) - _parameter_count(small)
        variances = _new_variances(small, large)
        is_nested = (is_alike or frees_alpha) and variances is not None and _has_terms_of(large, small)
    if is_nested and not df:
        raise SlopewiseError("The two models are the same, so there is nothing to test. Add terms to the second.")
    if not is_nested:
        remedy = "Pass the smaller model first" if df < 0 else "Compare them by the AIC or BIC of statistics()"
        raise SlopewiseError(
            f"The {inner} model {small.formula!r} is not nested in the {outer} model {large.formula!r}. {remedy}."
        )
    notes: list[str] = []
    if large.predictor.groupings:
        from slopewise.checks.variances import comparable_heights

        with numerics():
            heights, notes = comparable_heights(small, large, heights[0], has_same_means=_has_terms_of(small, large))
    statistic = max(2 * (heights[1] - heights[0]), 0)
    is_adjusted = more.is_corrected or more.is_crowded
    with numerics():
        p_value = p_value_of(statistic, df, fewer, more, is_adjusted=is_adjusted)
    if is_adjusted and abs(p_value - special.chdtrc(df, statistic)) > 1e-3 * p_value:
        how = "is that of the exact F test" if large.family.is_least_squares else "allows for that"
        notes.append(f"With so few rows to a parameter the statistic runs above a chi-square. The p-value {how}.")
    if frees_alpha or variances:  # Self and Liang (1987); with several, Kodde and Palm's (1986) bound
        p_value = (p_value + (special.chdtrc(df - 1, statistic) if df > 1 else statistic < 1e-8)) / 2
        notes.append(_on_the_edge(variances or 0, frees_alpha))
    if large.covariance is not None and not large.covariance.is_model_based:
        notes.append(f"The test assumes a variance that the data reject: errors are {large.covariance.label}. {_WALD}.")
    table = pl.DataFrame({"statistic": [float(statistic)], "df": [df], "p_value": [float(p_value)]})
    heading = f"Likelihood-ratio test (chi-squared) of {small.formula} against {large.formula}"
    return _Test.titled(table, large, heading, notes)


class _Test(Tabulated):
    def explain(self) -> str:
        """What the test says, in a sentence."""
        p_value = self["p_value"][0]
        finding = "fits better" if p_value < 0.05 else "fits no better than chance would allow"
        verdict = f"The larger model {finding} (p {'' if p_value < 0.001 else '= '}{p_text(p_value)})."
        return Text(" ".join([verdict, *self.notes]))
