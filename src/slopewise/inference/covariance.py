"""The covariance of a model's parameters, of whichever kind is asked for."""

import functools

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import Block
from slopewise.errors import SlopewiseError
from slopewise.estimates.variance import SumOfSquares, signed_root
from slopewise.fitting.likelihood import Likelihood
from slopewise.inference.supplied import supplied_root
from slopewise.inference.vcov import HETEROSKEDASTIC, Default, ModelBased, NoErrors, Sandwich, Supplied, Vcov
from slopewise.model import FittedModel
from slopewise.predictors.separation import Separation
from slopewise.runtime.parallel import numerics
from slopewise.sampling.covariance import Covariance
from slopewise.sampling.schemes import Independent, Meat, Observations, Sampling

_LEVERAGE_POWERS = {"HC2": 0.5, "HC3": 1.0}
_FEW_CLUSTERS = 20
_OVERDISPERSED = 1.5


def residual_dof(model: FittedModel) -> int:
    fit, sample = model.fitted("This vcov")
    return fit.residual_dof(sample.nobs)


def _uses_t(model: FittedModel) -> bool:
    """Least squares does, and so does another library's fit that asked to."""
    return model.family.is_least_squares or (model.foreign is not None and model.foreign.dof is not None)


def stata_correction(model: FittedModel, meat: Meat) -> tuple[float, float | None]:
    """What least squares adds to the factor that every sandwich has, and the degrees of freedom of its t."""
    assert model.nobs is not None
    factor = (model.nobs - 1) / max(residual_dof(model), 1) if model.family.is_least_squares else 1.0
    if not _uses_t(model):
        return factor, None
    return factor, residual_dof(model) if meat.clusters is None else meat.clusters - 1


def own_sampling(model: FittedModel, job: str, remedy: str) -> Sampling:
    """That with which a job repeats what the model's own errors assume."""
    return Independent() if model.covariance is None else model.covariance.sampling.require(job, remedy)


def cluster_notes(meat: Meat, signs: Array) -> tuple[str, ...]:
    notes = []
    if meat.clusters is not None and meat.clusters < _FEW_CLUSTERS:
        notes.append(f"With only {meat.clusters} clusters, clustered standard errors tend to be too small.")
    if meat.clusters is not None and (signs < 0).any():
        notes.append("The two-way clustered covariance is not positive definite; a negative variance shows as null.")
    return tuple(notes)


def _residual_moments(likelihood: Likelihood, parameters: Array, block: Block) -> tuple[Array, Array]:
    rows, weights = likelihood.contributions(block, parameters), block.fit_weights_or_ones()
    sums = likelihood.matrices(block)[0].sums(np.array([weights, weights * rows.curvature[-1, 0]]))
    return (rows.score * weights) @ rows.score.T, sums


def _with_smearing(model: FittedModel, root: Array, signs: Array) -> tuple[Array, Array]:
    """Extends the coefficients' covariance to a smearing factor, taking the residuals as alike in every row.

    The factor's error is then its regression on the mean residual, plus a part that is independent of the coefficients.
    """
    specification = model.specification
    if specification.is_likelihood:
        return root, signs
    fit, sample = model.fitted("The smearing factor's uncertainty")
    likelihood = Likelihood(specification, (None, None), Separation(specification))
    visit = functools.partial(_residual_moments, likelihood, model.predictor.parameters)
    squares, sums = sample.compact.reduce(visit, block_rows=likelihood.block_rows)
    slope, own = squares[0, 1] / squares[0, 0], np.zeros(len(root))
    own[-1] = np.sqrt(max(squares[1, 1] - slope * squares[0, 1], 0) / fit.at.weight / sample.nobs)
    follows = (slope * sums[0] - sums[1]) / fit.at.weight @ root[:-1]
    return np.column_stack([np.vstack([root[:-1], follows]), own]), np.append(signs, 1)


def model_based(model: FittedModel, dispersion: float | None = None) -> Covariance:
    """`dispersion` is given if it is not to be estimated or taken as 1."""
    (fit, sample), notes = model.fitted("vcov='model'"), []
    if model.family.name == "poisson" and dispersion is None and (found := fit.dispersion(sample)) > _OVERDISPERSED:
        notes.append(
            f"The counts vary {found:.1f} times as much as a Poisson model assumes, so these standard errors are "
            "too small. Use vcov='robust', or family='negbin'."
        )
    root = fit.model_root(sample, dispersion)
    root, signs = _with_smearing(model, root, np.ones(root.shape[1]))
    dof = residual_dof(model) if _uses_t(model) else None
    return Covariance(root, SumOfSquares(signs, dof), "model-based", notes=tuple(notes))


def _sandwich(model: FittedModel, vcov: Sandwich) -> Covariance:
    fit, sample = model.fitted("A robust or clustered vcov")
    meat = vcov.sampling.meat(fit.scores(sample, _LEVERAGE_POWERS.get(vcov.correction, 0)), Observations.of(sample))
    (factor, dof), label = stata_correction(model, meat), meat.label
    if vcov.correction in HETEROSKEDASTIC:
        if vcov.correction == "HC1" and residual_dof(model) < 1:
            raise SlopewiseError("HC1 needs more observations than coefficients. Use vcov='HC0'.")
        factor = (sample.nobs - 1) / (residual_dof(model) if vcov.correction == "HC1" else sample.nobs)
        label = vcov.correction
    root, signs = signed_root(meat.matrix * factor)
    return Covariance(fit.solve(root), SumOfSquares(signs, dof), label, vcov.sampling, cluster_notes(meat, signs))


def _supplied(model: FittedModel, vcov: Supplied) -> Covariance:
    root, signs = _with_smearing(model, *supplied_root(model, vcov.matrix))
    notes = ("The supplied covariance is not positive definite; a negative variance shows as null.",)
    dof = residual_dof(model) if model.fit and _uses_t(model) else None
    return Covariance(root, SumOfSquares(signs, dof), "supplied", notes=notes if (signs < 0).any() else ())


def covariance(model: FittedModel, vcov: Vcov) -> Covariance | None:
    with numerics():
        match vcov:
            case NoErrors():
                return None
            case Default():
                return model.covariance
            case Supplied():
                return _supplied(model, vcov)
            case Sandwich():
                return _sandwich(model, vcov)
            case ModelBased():
                dispersion = model.covariance.dispersion if model.covariance else None
                lacks_variance = model.outcome.is_proportion and dispersion is None and not model.family.has_density
                if lacks_variance or (model.sample is not None and model.sample.has_sampling_weights):
                    return _sandwich(model, Sandwich())
                return model_based(model, dispersion)
    raise SlopewiseError(f"vcov={vcov!r} belongs to a question, not to the model. Pass it to avg_slopes and the like.")
