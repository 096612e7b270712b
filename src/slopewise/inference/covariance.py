"""The covariance of a model's parameters, of whichever kind is asked for."""

import dataclasses
import functools

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import Block
from slopewise.errors import SlopewiseError
from slopewise.estimates.variance import SumOfSquares
from slopewise.families.loglinear import smearing_error
from slopewise.fitting.likelihood import Likelihood
from slopewise.inference import defaults
from slopewise.inference.replicates import replicate_covariance
from slopewise.inference.sandwich import residual_dof, uses_t
from slopewise.inference.sandwich import sandwich as dense_sandwich
from slopewise.inference.supplied import supplied_root
from slopewise.inference.surveys import ignored_design_notes
from slopewise.inference.vcov import CR2, Conditional, Default, ModelBased, NoErrors, Sandwich, Supplied, Vcov
from slopewise.model import FittedModel
from slopewise.notes import Note, Topic
from slopewise.predictors.separation import Separation
from slopewise.runtime.parallel import numerics
from slopewise.sampling.covariance import Covariance
from slopewise.sampling.designs import Replicated


def _residual_moments(likelihood: Likelihood, parameters: Array, block: Block) -> tuple[Array, Array]:
    rows, weights = likelihood.contributions(block, parameters), block.fit_weights_or_ones()
    sums = likelihood.matrices(block)[0].sums(np.array([weights, weights * rows.curvature[-1, 0]]))
    return (rows.score * weights) @ rows.score.T, sums


def with_smearing(model: FittedModel, root: Array, signs: Array) -> tuple[Array, Array]:
    """Extends the coefficients' covariance to a smearing factor."""
    specification = model.specification
    if specification.is_likelihood:
        return root, signs
    fit, sample = model.fitted("The smearing factor's uncertainty")
    likelihood = Likelihood(specification, (None, None), Separation(specification))
    visit = functools.partial(_residual_moments, likelihood, model.predictor.parameters)
    squares, sums = sample.compact.reduce(visit, block_rows=likelihood.block_rows)
    (follows, left), own = smearing_error(squares, sums, fit.at.weight, sample.nobs), np.zeros(len(root))
    own[-1] = np.sqrt(left)
    return np.column_stack([np.vstack([root[:-1], follows @ root[:-1]]), own]), np.append(signs, 1)


def model_based(model: FittedModel, dispersion: float | None = None) -> Covariance:
    """`dispersion` is given if it is not to be estimated or taken as 1."""
    if model.predictor.absorbed:
        from slopewise.inference import absorbed  # only then, for the sake of a cold start

        return absorbed.model_based(model)
    if model.predictor.groupings:
        from slopewise.inference import mixed

        return mixed.model_based(model)
    fit, sample = model.fitted("vcov='model'")
    root = fit.model_root(sample, dispersion)
    root, signs = with_smearing(model, root, np.ones(root.shape[1]))
    variance = SumOfSquares(signs, residual_dof(model) if uses_t(model) else None)
    return Covariance(root, variance, "model-based", is_model_based=True)


def sandwich(model: FittedModel, vcov: Sandwich) -> Covariance:
    if model.predictor.absorbed:
        from slopewise.inference import absorbed

        return absorbed.sandwich(model, vcov)
    if model.predictor.groupings:
        from slopewise.inference import mixed

        return mixed.sandwich(model, vcov)
    return dense_sandwich(model, vcov)


def reason_for_sandwich(model: FittedModel) -> defaults.Reason | None:
    if model.predictor.groupings:
        from slopewise.inference import mixed

        return mixed.reason_for_sandwich(model)
    return defaults.reason_for_sandwich(model)


def default_sandwich(model: FittedModel) -> Covariance:
    """For data that reject the model-based errors."""
    with numerics():
        if model.predictor.groupings:
            from slopewise.inference import mixed

            return mixed.default_sandwich(model)
        return sandwich(model, Sandwich(correction=CR2 if model.predictor.has_row_leverages else "HC1"))


def suitable_covariance(model: FittedModel) -> Covariance:
    """For a new fit whose `vcov` was left out."""
    with numerics():
        if (reason := reason_for_sandwich(model)) is None:
            return dataclasses.replace(model_based(model), is_default=True)
    found = default_sandwich(model)
    return dataclasses.replace(found, label=f"{found.label}, because {reason.text}", is_default=True)


def _supplied(model: FittedModel, vcov: Supplied) -> Covariance:
    if model.predictor.absorbed or model.predictor.groupings:
        model.fitted("A matrix as vcov")
    root, signs = with_smearing(model, *supplied_root(model, vcov.matrix))
    notes = (Note(Topic.ERRORS, "The supplied covariance is not positive definite; a negative variance is null."),)
    dof = residual_dof(model) if model.fit and uses_t(model) else model.foreign.dof if model.foreign else None
    return Covariance(root, SumOfSquares(signs, dof), "supplied", notes=notes if (signs < 0).any() else ())


def covariance(model: FittedModel, vcov: Vcov) -> Covariance | None:
    with numerics():
        match vcov:
            case NoErrors():
                return None
            case Default() | Conditional():
                return model.covariance
            case Supplied():
                return _supplied(model, vcov)
            case Sandwich(sampling=Replicated() as design):
                return replicate_covariance(model, design)
            case Sandwich():
                return sandwich(model, vcov)
            case ModelBased():
                dispersion = model.covariance.dispersion if model.covariance else None
                lacks_variance = model.outcome.is_proportion and dispersion is None and not model.family.has_density
                if lacks_variance or (model.sample is not None and model.sample.has_sampling_weights):
                    return sandwich(model, Sandwich())
                found = model_based(model, dispersion)
                return dataclasses.replace(found, notes=tuple(ignored_design_notes([model])))
    raise SlopewiseError(f"vcov={vcov!r} belongs to a question, not to the model. Pass it to avg_slopes and the like.")
