"""The likelihood-ratio test of two nested models."""

import functools
from typing import Any

import numpy as np
import polars as pl
from scipy import special

from slopewise.arrays import Array
from slopewise.builders.any_model import as_model
from slopewise.checks import nesting
from slopewise.checks.tabulated import Tabulated
from slopewise.data.block import OUTCOME, WEIGHT, Block
from slopewise.errors import SlopewiseError
from slopewise.families.base import Family
from slopewise.families.poisson import Poisson
from slopewise.fitting.at_peak import AtPeak
from slopewise.inference.covariance import reason_for_sandwich
from slopewise.inference.fitted_likelihood import MANY_PARAMETERS, FittedLikelihood
from slopewise.present.numerals import Text, p_clause
from slopewise.public.estimates import Estimates
from slopewise.public.model import Model
from slopewise.runtime.parallel import numerics

_WALD = "Use a Wald test, which takes any errors: sw.hypotheses(large, ['x', 'z'], joint=True)"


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


def _dispersion(large: Model) -> tuple[float, list[str]]:
    """What divides the statistic, as in a quasi-likelihood test (McCullagh 1983), and a note that says so."""
    own = large.covariance
    if own is None or own.is_model_based or (reason := reason_for_sandwich(large)) is None:
        return 1.0, []
    if reason.dispersion is not None:
        # A zero equation's part of the statistic does not shrink with the counts' variance.
        found = max(reason.dispersion, 1) if large.family.is_in_parts else reason.dispersion
        return found, [f"The p-value is that of the statistic over {found:,.2f}, because {reason.text}."]
    if isinstance(getattr(large.family, "counts", large.family), Poisson):
        raise SlopewiseError(f"A likelihood-ratio test takes the likelihood as true, and {reason.text}. {_WALD}.")
    return 1.0, []  # with few rows to a parameter, which `_inflation` allows for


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
    can. Where counts or trials vary more or less than `large` assumes, the p-value allows for their dispersion.
    Absorbed effects count as their dummies would, so a set of them can be tested.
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
            if model.predictor.groupings:  # whose objective has its constant already
                heights.append(own.objective)
            else:
                heights.append(model.family.log_likelihood(own.objective, totals[-1][3], own.sample.nobs))
        fewer, more = likelihoods
        nesting.refuse_other_rows(fewer.sample, more.sample, totals)
        nesting.refuse_other_sets(small, large)
        df = nesting.parameter_count(large) - nesting.parameter_count(small)
        variances = nesting.new_variances(small, large)
        is_nested = nesting.has_family_of(large, small) and variances is not None and nesting.has_terms_of(large, small)
    if is_nested and not df:
        raise SlopewiseError("The two models are the same, so there is nothing to test. Add terms to the second.")
    if not is_nested:
        remedy = "Pass the smaller model first" if df < 0 else "Compare them by the AIC or BIC of statistics()"
        if df >= 0 and any(own.predictor.groupings and own.family.is_least_squares for own in (small, large)):
            remedy += ", fitted with reml=False"
        raise SlopewiseError(
            f"The {nesting.family_name(small)} model {small.formula!r} is not nested in the "
            f"{nesting.family_name(large)} model {large.formula!r}. {remedy}."
        )
    notes: list[str] = []
    if large.predictor.groupings:
        from slopewise.checks.variances import comparable_heights

        with numerics():
            heights, notes = comparable_heights(
                small, large, heights[0], has_same_means=nesting.has_terms_of(small, large)
            )
    gain = heights[1] - heights[0]
    statistic = 2 * gain if gain > 1e-8 else 0.0  # less is rounding
    is_adjusted = more.is_corrected or more.is_crowded
    with numerics():
        dispersion, dispersion_notes = _dispersion(large)
        scaled = statistic / dispersion
        p_value = p_value_of(scaled, df, fewer, more, is_adjusted=is_adjusted)
    if is_adjusted and abs(p_value - special.chdtrc(df, scaled)) > 1e-3 * p_value:
        how = "is that of the exact F test" if large.family.is_least_squares else "allows for that"
        notes.append(f"With so few rows to a parameter the statistic runs above a chi-square. The p-value {how}.")
    frees_alpha = nesting.frees_alpha(small, large)
    if frees_alpha or variances:  # Self and Liang (1987); with several, Kodde and Palm's (1986) bound
        p_value = (p_value + (special.chdtrc(df - 1, scaled) if df > 1 else statistic == 0)) / 2
        notes.append(_on_the_edge(variances or 0, frees_alpha))
    notes += dispersion_notes
    table = pl.DataFrame({"statistic": [float(statistic)], "df": [df], "p_value": [float(p_value)]})
    heading = f"Likelihood-ratio test (chi-squared) of {small.formula} against {large.formula}"
    return _Test.titled(table, large, heading, notes)


class _Test(Tabulated):
    def explain(self) -> str:
        """What the test says, in a sentence."""
        p_value = self["p_value"][0]
        finding = "fits better" if p_value < 0.05 else "fits no better than chance would allow"
        verdict = f"The larger model {finding} ({p_clause(p_value)})."
        return Text(" ".join([verdict, *self.notes]))
