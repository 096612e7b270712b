"""A slow, dense second opinion: formulaic builds the design, the table is copied for each scenario, and all
derivatives are numerical (by complex steps in the parameters, which lose no digits)."""

import functools

import formulaic
import numpy as np
from scipy import special
from support import OUTCOMES, RIGHT

import slopewise as sw

CDFS = {"logit": lambda t: 1 / (1 + np.exp(-t)), "probit": special.ndtr, "cloglog": lambda t: 1 - np.exp(-np.exp(t))}


def jacobian(function, theta):
    return np.stack([np.imag(function(theta + 1e-30j * step)) / 1e-30 for step in np.eye(len(theta))], axis=-1)


class Oracle:
    def __init__(self, family, data, freq=None, weights=None):
        self.family, self.data = family, data
        self.spec = formulaic.model_matrix(RIGHT, data).model_spec
        self.is_ordered, self.is_linear = family.startswith("ordered"), family.endswith("linear")
        self.x, self.y = self.design(data), data[OUTCOMES[family].removeprefix("log(").removesuffix(")")].to_numpy()
        self.freq = np.ones(len(data)) if freq is None else data[freq].to_numpy()
        self.sampling = np.ones(len(data)) if weights is None else data[weights].to_numpy()
        self.is_sampled, self.w, self.n = weights is not None, self.freq * self.sampling, self.freq.sum()
        self.k = self.x.shape[1] * (2 if family == "multinomial" else 1)
        theta = np.array([0.0] * self.k + {"negbin": [-1], "loglinear": [1]}.get(family, [-0.5, 0.5] * self.is_ordered))
        theta[0] += family in ("poisson", "negbin", "gamma")
        for attempt in range(40):
            ridge = 100 * (attempt < 4) * np.eye(len(theta))
            step = np.linalg.solve(self.information(theta) + ridge, self.w @ self.scores(theta))
            theta += step / max(1, np.abs(step).max())
            if np.abs(step).max() < 1e-11:
                break
        self.theta, self.bread = theta, np.linalg.inv(self.information(theta))

    def design(self, data):
        return np.asarray(self.spec.get_model_matrix(data), dtype=float)[:, self.is_ordered :]

    def eta(self, theta, x):
        return x @ theta[: x.shape[1] * (2 if self.family == "multinomial" else 1)].reshape(x.shape[1], -1)

    def mean(self, theta, x):
        eta = self.eta(theta, x)
        if self.family == "multinomial":
            odds = np.exp(np.column_stack([0 * eta[:, 0], eta]))
            return odds / odds.sum(axis=1, keepdims=True)
        if self.is_ordered:
            return np.diff(CDFS[self.family.removeprefix("ordered_")](theta[-2:] - eta), prepend=0, append=1)
        if self.family in CDFS:
            return CDFS[self.family](eta)
        return eta if self.family == "linear" else np.exp(eta) * (theta[-1] if self.family == "loglinear" else 1)

    def log_likelihoods(self, theta):
        y, means = self.y, self.mean(theta, self.x)
        mu = means[:, 0]
        if means.shape[1] > 1:
            return np.log(means[np.arange(len(y)), y])
        if self.is_linear:
            return -0.5 * ((np.log(y) if self.family == "loglinear" else y) - self.eta(theta, self.x)[:, 0]) ** 2
        if self.family == "negbin":
            r = np.exp(-theta[-1])
            return (
                special.loggamma(y + r)
                - special.loggamma(r)
                + r * np.log(r)
                + y * np.log(mu)
                - (y + r) * np.log(r + mu)
            )
        if self.family in CDFS:
            return np.log(np.where(y == 1, mu, 1 - mu))
        return y * np.log(mu) - mu if self.family == "poisson" else -y / mu - np.log(mu)

    def scores(self, theta):
        scores = jacobian(self.log_likelihoods, theta)
        if self.family == "loglinear":
            scores[:, -1] = self.y / np.exp(self.eta(theta, self.x)[:, 0]) - theta[-1]
        return scores

    def information(self, theta):
        steps = 1e-5 * np.eye(len(theta))
        return np.column_stack([self.w @ (self.scores(theta - s) - self.scores(theta + s)) / 2e-5 for s in steps])

    def sandwich(self, influence, vcov):
        """`influence` is that of one observation in each row."""
        n, k = self.n, self.k + 2 * self.is_ordered
        if not vcov.startswith("~"):
            factor = {"HC0": 1, "HC1": n / (n - k), "HC2": 1, "HC3": 1}.get(
                vcov, n / (n - (k if self.is_linear else 1))
            )
            return factor * (influence.T * self.freq) @ influence
        names, total = vcov[1:].split("+"), 0
        for keys, sign in [([name], 1) for name in names] + [(names, -1)] * (len(names) == 2):
            ids = self.data.groupby(keys).ngroup().to_numpy()
            sums = np.array([self.freq[ids == i] @ influence[ids == i] for i in range(ids.max() + 1)])
            total = total + sign * len(sums) / (len(sums) - 1) * sums.T @ sums
        return total * ((n - 1) / (n - k) if self.is_linear else 1)

    def leverage(self):
        mu = self.mean(self.theta, self.x)[:, 0]
        slope = np.imag(self.mean(self.theta + 1e-30j * np.eye(len(self.theta))[0], self.x))[:, 0] / 1e-30
        variances = {"poisson": mu, "negbin": mu + np.exp(self.theta[-1]) * mu**2, "gamma": mu**2}
        fisher = self.sampling * (1 if self.is_linear else slope**2 / variances.get(self.family, mu * (1 - mu)))
        return fisher * np.einsum(
            "ij,ji->i", self.x, np.linalg.solve((self.x.T * fisher * self.freq) @ self.x, self.x.T)
        )

    @functools.cached_property
    def influence(self):
        return (self.scores(self.theta) * self.sampling[:, None]) @ self.bread.T

    def covariance(self, vcov):
        if vcov != "model" or self.is_sampled:
            power = {"HC2": 0.5, "HC3": 1}.get(vcov)
            return self.sandwich(self.influence / ((1 - self.leverage()[:, None]) ** power if power else 1), vcov)
        scores = self.scores(self.theta)
        dispersion = self.w @ scores[:, 0] ** 2 / (self.n - self.k) if self.is_linear or self.family == "gamma" else 1
        if self.family != "loglinear":
            return self.bread * dispersion
        r, u, sums = scores[:, 0], scores[:, -1], self.w @ self.x
        slope = (self.w @ (r * u)) / (self.w @ r**2)
        own = self.w @ (u - slope * r) ** 2 + slope**2 * dispersion * self.n
        cross = slope * dispersion * sums
        meat = np.block([[dispersion * (self.x.T * self.w) @ self.x, cross[:, None]], [cross, own]])
        return self.bread @ meat @ self.bread.T

    def under(self, changes, at, link=False):
        """The function of the parameters that gives each row's prediction, with `at` set and then `changes` applied."""
        data = self.data.assign(**at)
        for name, change in changes:
            data[name] = change(data[name]) if callable(change) else change
        x = self.design(data)
        return lambda theta: (self.eta if link else self.mean)(theta, x)

    def errors(self, function, vcov):
        gradient = jacobian(function, self.theta).reshape(-1, len(self.theta))
        return function(self.theta).ravel(), np.sqrt(
            np.abs(np.einsum("qi,ij,qj->q", gradient, self.covariance(vcov), gradient))
        )

    def average(self, sides, combine, vcov, rows):
        """`combine` of the averages of the `sides` over the rows chosen, with its standard error."""
        w = self.w * rows / (self.w * rows).sum()

        def function(theta):
            return combine(*(w @ side(theta) for side in sides))

        if vcov != "unconditional":
            return self.errors(function, vcov)
        values = [side(self.theta) for side in sides]
        shifted = [w @ v + 1e-30j * (v - w @ v) * (w / self.freq)[:, None] for v in values]
        influence = np.imag(combine(*shifted)) / 1e-30 + self.influence @ jacobian(function, self.theta).T
        return function(self.theta), np.sqrt(np.diag(self.sandwich(influence, "robust")))


def weighted_sum(oracle, steps, at, link=False):
    """The row-level function for a list of (weight, changes)."""
    parts = [(weight, oracle.under(changes, at, link)) for weight, changes in steps]
    return lambda theta: sum(weight * part(theta) for weight, part in parts)


def derivative(name, h=0.01):
    """A five-point stencil."""
    return [(c / (12 * h), [(name, lambda v, k=k: v + k * h)]) for k, c in ((-2, 1), (-1, -8), (1, 8), (2, -1))]


def difference(name, low, high):
    return [(-1, [(name, low)]), (1, [(name, high)])]


def crossed(first, second):
    return [(a * b, one + other) for a, one in first for b, other in second]


def refusal_or(call):
    try:
        return call()
    except sw.SlopewiseError as error:
        return error
