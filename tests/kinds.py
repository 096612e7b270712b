"""Each kind of model in docs/reference/what-works.md: how it is made, and the oracle that should agree with it."""

import functools
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import formulaic
import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
import support
from oracle import ConditionalLogit, RandomIntercepts, oracle_of
from scipy import special
from sklearn.linear_model import LogisticRegression

import slopewise as sw

RIGHT, ROWS, UNITS, REPLICATES = "b + x * z", 320, 40, 3


@functools.cache
def panel(is_nested):
    """Eight rows for each unit. Clusters hold whole units, as grouped likelihoods need, or else cut across sites."""
    data, rng = support.table(ROWS, 2), np.random.default_rng(0)
    unit = np.arange(ROWS) % UNITS
    eta = data.x * (2.4 - data.z) + 0.8 * data.b - 0.4 + rng.normal(size=UNITS)[unit]
    is_zero, latent = rng.logistic(size=ROWS) < -0.7 - 0.5 * data.x, eta + rng.logistic(size=ROWS)
    counts = rng.poisson(np.exp(1.5 + eta / 2) * rng.gamma(6, 1 / 6, ROWS))
    data = data.assign(y=(latent > 0) * 1, unit=unit, site=unit % 4)
    data = data.assign(vote=(latent + 2 * eta > 0) * 1, amount=np.exp(eta / 2) * rng.gamma(5, 0.2, ROWS))
    data = data.assign(
        count=rng.poisson(np.exp(eta / 2) * rng.gamma(4, 0.25, ROWS)), visits=np.where(is_zero, 0, counts)
    )
    data = data.assign(
        cost=np.where(is_zero, 0, data.amount), share=rng.beta(4 * np.exp(eta / 2), 4 * np.exp(-eta / 2))
    )
    data = data.assign(stratum=unit % 3, pw=rng.uniform(0.5, 2, UNITS)[unit])
    data = data.assign(**{f"again{r}": data.pw * rng.uniform(0.7, 1.3, UNITS)[unit] for r in range(REPLICATES)})
    if is_nested:
        data = data.assign(firm=unit // 3, year=unit % 11)
    return data.assign(cell=100 * data.firm + data.year)


def imputations(data):
    return [data, data.assign(x=data.x + 0.2 * np.sin(7 * data.z))] if isinstance(data, pd.DataFrame) else [data, data]


def fitted(name, data, right, successes=None, **options):
    """With model-based errors, which the data might otherwise overrule."""
    outcome, family, own = support.MODELS[name]
    errors = {} if "survey" in options else {"vcov": "model"}
    return sw.fit(f"{successes or outcome} ~ {right}", data, family, **own, **errors | options)


def absorbed(name, data, right, **options):
    return fitted(name, data, f"{right} | site", bias_correction=False, **options)


def conditional(name, data, right, successes="y", **options):
    return sw.fit(f"{successes} ~ {right} | unit", data, "conditional_logit", **options)


def mixed(name, data, right, **options):
    return fitted(name, data, f"{right} + (1 | unit)", quadrature=15, **options)


def imputed(name, data, right, **options):
    return fitted(name, data if isinstance(data, list) else imputations(data), right, **options)


def published(name, data, right, successes=None, **options):
    oracle = oracle_of(name, panel(False), right=right)
    coefficients = dict(zip(oracle.spec.column_names, oracle.theta, strict=True))
    return sw.from_coefficients(coefficients, name, vcov=oracle.covariance("model"), data=data, **options)


def foreign(name, data, right, successes=None, trials=None, freq_weights=None, sample_weights=None, **options):
    if sample_weights:  # which statsmodels does not have
        return _from_sklearn(data, sample_weights)
    own = data if isinstance(data, pd.DataFrame) else panel(False)
    outcome = f"{successes} + I({trials} - {successes})" if trials else support.OUTCOMES[name]
    family = {"logit": sm.families.Binomial, "poisson": sm.families.Poisson}[name]()
    weights = own[freq_weights] if freq_weights else None
    result = smf.glm(f"{outcome} ~ {right}", own, family=family, freq_weights=weights).fit(tol=1e-13)
    return sw.from_statsmodels(result, data, **options)


def _logistic():
    return LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12)


def _from_sklearn(data, weights):
    inputs = data[["x", "z", "b"]].assign(xz=data.x * data.z)
    estimator = _logistic().fit(inputs, data.y, sample_weight=data[weights])
    return sw.from_sklearn(estimator, inputs, data.y, sample_weights=data[weights])


def black_box(name, data, right, successes=None, **options):
    """A logit, of which slopewise is told nothing."""
    terms = [term.split(":") for term in formulaic.model_matrix(right, panel(False)).columns[1:]]

    def design(rows):
        return np.column_stack([np.prod([np.asarray(rows[name]) for name in term], axis=0) for term in terms])

    def refit(rows, weights=None):
        found = _logistic().fit(design(rows), rows["y"], sample_weight=weights)
        return lambda new: special.expit(found.intercept_ + design(new) @ found.coef_[0])

    own = panel(False)
    predict = refit(own, own.get(options.get("freq_weights") or options.get("sample_weights")))
    return sw.from_function(predict, data, refit=refit, outcome="y", **options)


def reloaded(model):
    with TemporaryDirectory() as folder:
        model.save(Path(folder, "model.json"))
        return sw.load(Path(folder, "model.json"))


def loaded(name, data, right, **options):
    return reloaded(fitted(name, data, right, **options))


def with_dummies(name, data, weights, right):
    return oracle_of(name, data, weights=weights, right=f"{right} + C(site)")


class Kind(NamedTuple):
    build: object
    families: tuple  # names in support.MODELS, which the rows of the table take in turn
    words: str  # by which a refusal may name it
    oracle: object = oracle_of


KINDS = {
    "Ordinary": Kind(fitted, ("logit", "poisson", "linear", "gamma"), "^$"),
    "Several parts": Kind(fitted, ("hurdle_poisson", "zero_inflated_negbin", "scaled_beta", "scaled_probit"), "scale"),
    "Fixed effects": Kind(absorbed, ("logit", "poisson", "linear"), "absorbs", with_dummies),
    "Conditional logit": Kind(conditional, ("logit",), "conditional logit", ConditionalLogit),
    "Random effects": Kind(mixed, ("logit", "poisson"), "[Rr]andom effects", RandomIntercepts),
    "Imputed": Kind(imputed, ("logit", "poisson"), "[Ii]mputations"),
    "Coefficients": Kind(published, ("logit", "poisson"), "from.coefficients"),
    "Other library": Kind(foreign, ("logit", "poisson"), "from_statsmodels"),
    "Black box": Kind(black_box, ("logit",), "black box|from_function"),
    "Loaded": Kind(loaded, ("logit", "poisson"), "loaded without"),
}
