"""A statsmodels fit by maximum likelihood, held against our own maximum of the same likelihood."""

import dataclasses

import numpy as np

from slopewise.builders import foreign
from slopewise.builders.notes import with_notes
from slopewise.builders.statsmodels.covariance import with_covariance
from slopewise.builders.statsmodels.fitted import Fitted
from slopewise.errors import SlopewiseError
from slopewise.estimates.variance import SumOfSquares
from slopewise.families import FAMILIES
from slopewise.fitting.maximum_likelihood import MaximumLikelihood
from slopewise.inference.covariance import model_based
from slopewise.notes import Note, Topic
from slopewise.predictors.regression import Regression
from slopewise.public.model import Model

CONVERGED = 0.05  # standard errors from the solution, within which a fit has converged whatever it says
NOT_CONVERGED = (
    "The statsmodels fit did not converge, so its numbers mean nothing. Refit with a larger maxiter, or use sw.fit."
)
_VISIBLE = 0.02  # of a standard error
_AT_BOUNDARY = 1e-3  # of a prediction: what may be left of an equation that runs to infinity


def _says_converged(fitted: Fitted) -> bool:
    """A hurdle model says so of each part."""
    report = getattr(fitted.result, "mle_retvals", None) or {}
    return bool(getattr(fitted.result, "converged", True) and np.all(report.get("converged", True)))


def _simplified(model: Model, fit: MaximumLikelihood) -> Model:
    """Without the equations that our fit found to be at a boundary, such as an alpha of 0."""
    assert model.foreign is not None
    full, simpler = model.specification, fit.problem.specification
    keys = [each.key for each in full.equations]
    spans = [full.parameter_spans[keys.index(each.key)] for each in simpler.equations]
    kept = np.concatenate([np.arange(span.start, span.stop) for span in spans])
    return dataclasses.replace(
        model,
        predictor=Regression(simpler, model.predictor.parameters[kept], fit.problem.estimability),
        foreign=dataclasses.replace(model.foreign, jacobian=model.foreign.jacobian[kept]),
    )


def _distance(model: Model, fit: MaximumLikelihood) -> float:
    """A likelihood in parts may have two peaks of one height, which the valley between them tells apart."""
    if not model.family.is_in_parts:
        return foreign.distance(model, fit)
    halfway = Regression(model.specification, (model.predictor.parameters + fit.predictor.parameters) / 2)
    return max(foreign.distance(own, fit) for own in (model, dataclasses.replace(model, predictor=halfway)))


def _has_more_columns(model: Model, fit: MaximumLikelihood) -> bool:
    """Whether our equations can give fits that theirs cannot."""
    assert model.foreign is not None
    theirs = int(np.count_nonzero(model.foreign.jacobian.any(axis=0)))
    return sum(fit.problem.counts) - len(model.specification.moments) > theirs


def _without_fit(model: Model, why: str) -> Model:
    note = Note(Topic.FIT, f"The fit is constrained or inexact: {why}.")
    return with_notes(dataclasses.replace(model, why_no_fit=why), note)


def _refuse_missed_rank(model: Model, fitted: Fitted, fit: MaximumLikelihood) -> None:
    if np.linalg.matrix_rank(fitted.exog) < fit.problem.counts[0] // len(model.specification.equations[0].labels):
        raise SlopewiseError(
            "statsmodels took some terms for collinear that are only nearly so, and missed the best fit. "
            "Centre variables such as years before taking their powers, or use sw.fit."
        )


def our_maximum(model: Model) -> MaximumLikelihood | None:
    """None if it lies on an edge that the family does not describe, such as a mean of 1 under a log link."""
    assert model.sample is not None
    try:
        return MaximumLikelihood.of(model.specification, model.sample.compact)
    except SlopewiseError:
        if model.family.name in FAMILIES or model.family.outcome_kind == "binary":
            raise
        return None


def _settled(model: Model, fitted: Fitted) -> Model:
    if (fit := our_maximum(model)) is None:
        if not _says_converged(fitted):
            raise SlopewiseError(NOT_CONVERGED)
        return _without_fit(model, "its maximum lies on the edge of what its family allows")
    inexact = _without_fit(model, "its coefficients do not maximise the likelihood of its terms")
    if getattr(fitted.result, "constraints", None) is not None or _has_more_columns(model, fit):
        return inexact
    own = _simplified(model, fit) if fit.simplified else model
    if fit.predictor.is_separated and not model.family.is_in_parts:  # there is no maximum to be near
        return foreign.with_fit(own, fit)
    is_alike = not fit.simplified or foreign.reproduces(own, fitted.predicted, _AT_BOUNDARY)
    apart = _distance(own, fit) if is_alike else np.inf
    if apart > CONVERGED and not _says_converged(fitted):
        raise SlopewiseError(NOT_CONVERGED)
    if apart < foreign.AT_MAXIMUM:
        return foreign.with_fit(own, fit)
    _refuse_missed_rank(model, fitted, fit)
    return inexact


def maximum_likelihood(model: Model, fitted: Fitted) -> Model:
    return with_covariance(_settled(model, fitted), fitted)


def inflated_poisson(model: Model, fitted: Fitted) -> Model:
    """With a logit, statsmodels' Hessian lacks the block between the two equations, which matters at low counts."""
    model = maximum_likelihood(model, fitted)
    if model.fit is None or model.zero_link != "logit" or (theirs := fitted.result.normalized_cov_params) is None:
        return model
    assert model.foreign is not None and model.covariance is not None
    if not model.predictor.is_estimable or not isinstance(model.covariance.variance, SumOfSquares):
        return model  # its errors are ours already
    right = model_based(model).root
    wrong = model.foreign.jacobian @ np.asarray(theirs) @ model.foreign.jacobian.T  # their inverse Hessian
    error = np.abs(np.sqrt(np.abs(wrong.diagonal())) / np.linalg.norm(right, axis=1) - 1).max()
    if not error > _VISIBLE:
        return model
    own = model.covariance
    if own.is_model_based:
        root, variance = right, SumOfSquares(np.ones(right.shape[1]), model.foreign.dof)
    else:  # a sandwich has the inverse Hessian on both sides, so its root has it once
        root, variance = right @ right.T @ np.linalg.solve(wrong, own.root), model.covariance.variance
    text = (
        f"statsmodels' errors take the two equations as unrelated, and are up to {error:.0%} off. These are corrected."
    )
    found = dataclasses.replace(own, root=root, variance=variance, notes=(Note(Topic.ERRORS, text),))
    return dataclasses.replace(model, covariance=found)
