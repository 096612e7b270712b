"""statsmodels' conditional logit. It predicts nothing, so the proof is that its likelihood is ours."""

import dataclasses

import numpy as np

from slopewise.absorbed.conditional import ConditionalFit
from slopewise.builders import absorbing, foreign
from slopewise.builders.notes import with_notes
from slopewise.builders.statsmodels.covariance import as_given, their_matrix
from slopewise.builders.statsmodels.fitted import Fitted
from slopewise.builders.statsmodels.maximum import NOT_CONVERGED
from slopewise.errors import SlopewiseError
from slopewise.families.conditional_logit import ConditionalLogit
from slopewise.inference.covariance import model_based
from slopewise.predictors.specification import Specification
from slopewise.public.model import Model


def conditional_likelihood(model: Model, fitted: Fitted) -> Model:
    """The sets take the place of the design's intercept."""
    assert model.sample is not None and model.foreign is not None
    (sets,), design = fitted.clusters, model.specification.designs[0].without_intercept()
    specification = Specification(ConditionalLogit(), (design,), model.specification.links)
    fit = absorbing.fit(specification, [[sets]], model.sample, bias_correction=False)
    assert isinstance(fit, ConditionalFit)
    shortfall = fit.at.objective.sum() - fitted.model.loglike(np.asarray(fitted.result.params))
    if not np.sqrt(2 * abs(shortfall)) < foreign.AT_MAXIMUM:
        raise SlopewiseError(NOT_CONVERGED)
    predictor, notes = fit.predictor, absorbing.notes(fit, model.outcome, model.sample, ())
    if predictor.is_estimable:
        predictor = dataclasses.replace(predictor, parameters=model.predictor.parameters[1:])
    terms = dataclasses.replace(model.foreign, jacobian=model.foreign.jacobian[1:])
    model = dataclasses.replace(model, formula=f"{model.formula} | {sets}", predictor=predictor, fit=fit, foreign=terms)
    # With a dummy for every level, as a formula without an intercept gives, their Hessian is singular.
    if len(fit.kept) < np.size(fitted.result.params) or (matrix := their_matrix(model, fitted)) is None:
        found = model_based(model)
    else:
        found = dataclasses.replace(as_given(model, matrix, "model-based"), is_model_based=True)
    return with_notes(dataclasses.replace(model, covariance=found), *notes)
