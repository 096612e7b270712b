"""The covariance of a model's parameters, of whichever kind is asked for."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import Block
from slopewise.errors import SlopewiseError, unknown
from slopewise.estimates.spread import Covariance, signed_root
from slopewise.fitting.likelihood import Likelihood
from slopewise.fitting.solve import Fit
from slopewise.inference.sandwich import Meat, Scores, cluster_names, expected_information, meat
from slopewise.inference.supplied import supplied_root
from slopewise.model import Model

_LEVERAGE_POWERS = {"HC0": 0.0, "HC1": 0.0, "HC2": 0.5, "HC3": 1.0}
FOR_QUESTIONS = ("unconditional", "simulation", "bootstrap")
KINDS = ("model", "robust", *_LEVERAGE_POWERS)
_FEW_CLUSTERS = 20
_OVERDISPERSED = 1.5


def residual_dof(model: Model) -> int:
    fit, sample = model.fitted("This vcov")
    count = (fit.setup.rank - model.family.has_cut_points) * model.layout.equations
    return sample.nobs - count - (model.layout.extras if model.family.has_cut_points else 0)


def _uses_t(model: Model) -> bool:
    """Least squares does, and so does another library's fit that asked to."""
    return model.family.is_least_squares or (model.covariance is not None and model.covariance.dof is not None)


def small_sample(model: Model, found: Meat) -> tuple[float, float | None]:
    """What least squares adds to the factor that every sandwich has, and the degrees of freedom of its t."""
    assert model.nobs is not None
    factor = (model.nobs - 1) / max(residual_dof(model), 1) if model.family.is_least_squares else 1.0
    if not _uses_t(model):
        return factor, None
    return factor, residual_dof(model) if found.clusters is None else found.clusters - 1


def own_clusters(model: Model, job: str, remedy: str) -> tuple[str, ...]:
    """The clusters with which a job repeats what the model's own errors assume. It is refused if none do."""
    if model.covariance is None:
        return ()
    if model.covariance.unmatched:
        raise SlopewiseError(
            f"The fit's errors rest on {model.covariance.unmatched}, which {job} would ignore. {remedy}."
        )
    return model.covariance.clusters


def cluster_notes(found: Meat, signs: Array) -> tuple[str, ...]:
    notes = []
    if found.clusters is not None and found.clusters < _FEW_CLUSTERS:
        notes.append(f"With only {found.clusters} clusters, clustered standard errors tend to be too small.")
    if found.clusters is not None and (signs < 0).any():
        notes.append("The two-way clustered covariance is not positive definite; a negative variance shows as null.")
    return tuple(notes)


def _residual_moments(likelihood: Likelihood, theta: Array, block: Block) -> tuple[Array, Array]:
    matrix, _, rows = likelihood.on(block, theta)
    weights = block.fit_weights()
    weights = np.ones(block.size) if weights is None else weights
    return (rows.score * weights) @ rows.score.T, matrix.sums(np.array([weights, weights * rows.curvature[-1, 0]]))


def _pearson(fit: Fit, block: Block) -> float:
    likelihood, weights = fit.setup.likelihood, block.fit_weights()
    _, eta, rows = likelihood.on(block, fit.theta)
    squares = rows.score[0] ** 2 / likelihood.family.expected_curvature(eta, fit.theta[likelihood.layout.linear :])
    squares = np.where(rows.score[0] == 0, 0, squares)  # separated rows
    return float(squares.sum() if weights is None else squares @ weights)


def _moments(model: Model) -> tuple[Array, Array]:
    likelihood = Likelihood(model.design, model.family)
    visit = functools.partial(_residual_moments, likelihood, model.parameters)
    return model.fitted("This vcov")[1].compact.reduce(visit, block_rows=likelihood.block_rows)


def with_follower(model: Model, root: Array, signs: Array) -> tuple[Array, Array]:
    """Extends the coefficients' covariance to a smearing factor, taking the residuals as alike in every row."""
    if not model.family.extra_follows_fit:
        return root, signs
    (fit, sample), (squares, sums) = model.fitted("The smearing factor's uncertainty"), _moments(model)
    slope = squares[0, 1] / squares[0, 0]
    own = np.zeros(len(root))
    own[-1] = np.sqrt(max(squares[1, 1] - slope * squares[0, 1], 0) / fit.at.weight / sample.nobs)
    follows = (slope * sums[0] - sums[1]) / fit.at.weight @ root[:-1]
    return np.column_stack([np.vstack([root[:-1], follows]), own]), np.append(signs, 1)


def _dispersion(model: Model) -> float:
    fit, sample = model.fitted("vcov='model'")
    if model.family.is_least_squares:
        return -2 * fit.at.objective / residual_dof(model)
    visit = functools.partial(_pearson, fit)
    return sample.compact.reduce(visit, block_rows=fit.setup.likelihood.block_rows) / max(residual_dof(model), 1)


def model_based(model: Model, scale: float | None = None) -> Covariance:
    """`scale` is the dispersion, if it is not to be estimated or taken as 1."""
    fit, _ = model.fitted("vcov='model'")
    family, notes = model.family, []
    assumes_variance = family.assumes_variance and scale is None
    if scale is None:
        scale = _dispersion(model) if family.has_dispersion else 1
    bread = fit.bread * scale
    if family.extra_follows_fit:
        bread[-1] = bread[:, -1] = 0
    if assumes_variance and (dispersion := _dispersion(model)) > _OVERDISPERSED:
        notes.append(
            f"The counts vary {dispersion:.1f} times as much as a Poisson model assumes, so these standard errors are "
            "too small. Use vcov='robust', or family='negbin'."
        )
    root, signs = signed_root(bread)
    dof = residual_dof(model) if _uses_t(model) else None
    return Covariance(*with_follower(model, fit.setup.to_original(root), signs), "model-based", dof, notes=tuple(notes))


def _scores(model: Model, kind: str) -> Scores:
    fit, sample = model.fitted(f"vcov={kind!r}")
    if not _LEVERAGE_POWERS.get(kind):
        return Scores(fit.scored, fit.theta)
    expected = expected_information(fit, sample.compact)
    if expected is None:
        raise SlopewiseError(f"{kind} needs leverages, which {model.family.name} models lack. Use vcov='robust'.")
    padded = np.eye(model.layout.size)
    padded[: len(expected), : len(expected)] = expected
    return Scores(fit.scored, fit.theta, signed_root(fit.setup.inverse(padded))[0], _LEVERAGE_POWERS[kind])


def _sandwich(model: Model, kind: str, clusters: Sequence[str] = ()) -> Covariance:
    fit, sample = model.fitted(f"vcov={kind!r}")
    found = meat(_scores(model, kind), sample, sample.rows, sample.compact, clusters)
    factor, dof = small_sample(model, found)
    if kind in _LEVERAGE_POWERS:
        if kind == "HC1" and residual_dof(model) < 1:
            raise SlopewiseError("HC1 needs more observations than coefficients. Use vcov='HC0'.")
        factor = (sample.nobs - 1) / (residual_dof(model) if kind == "HC1" else sample.nobs)
    root, signs = signed_root(found.matrix * factor)
    label = kind if kind in _LEVERAGE_POWERS else found.label
    return Covariance(
        fit.setup.to_original(fit.bread @ root), signs, label, dof, tuple(clusters), cluster_notes(found, signs)
    )


def _supplied(model: Model, matrix: Any) -> Covariance:
    root, signs = supplied_root(model, matrix)
    notes = ("The supplied covariance is not positive definite; a negative variance shows as null.",)
    dof = residual_dof(model) if model.fit and _uses_t(model) else None
    return Covariance(*with_follower(model, root, signs), "supplied", dof, notes=notes if (signs < 0).any() else ())


def covariance(model: Model, vcov: Any) -> Covariance | None:
    """None and True mean the model's own, and False means none."""
    if vcov is None or isinstance(vcov, bool):
        return None if vcov is False else model.covariance
    with np.errstate(all="ignore"):
        if not isinstance(vcov, str):
            return _supplied(model, vcov)
        if vcov.lstrip().startswith("~"):
            return _sandwich(model, vcov, cluster_names(vcov))
        if vcov not in KINDS:
            if model.sample and vcov in model.sample.rows.source.names:
                raise SlopewiseError(f"There is no vcov {vcov!r}. To cluster on that column, write '~{vcov}'.")
            raise unknown("vcov", vcov, [*KINDS, *FOR_QUESTIONS, "~cluster"])
        scale = model.covariance.scale if model.covariance else None
        lacks_variance = model.outcome.is_proportion and scale is None
        needs_robust = lacks_variance or (model.sample is not None and model.sample.has_sampling_weights)
        if vcov == "model" and not needs_robust:
            return model_based(model, scale)
        return _sandwich(model, "robust" if vcov == "model" else vcov)
