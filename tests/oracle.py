"""A slow, dense second opinion: formulaic builds the design, the table is copied for each scenario, and all
derivatives are numerical (by complex steps in the parameters, which lose no digits)."""

import functools
import itertools

import formulaic
import numpy as np
import pandas as pd
from scipy import optimize, special
from scipy.linalg import sqrtm
from support import IN_PARTS, MODELS, RIGHT

import slopewise as sw

CDFS = {"logit": lambda t: 1 / (1 + np.exp(-t)), "probit": special.ndtr, "cloglog": lambda t: 1 - np.exp(-np.exp(t))}


COUNTS = [0, 1, "2+"]
_FAR = 30  # stands for an infinite coefficient


def negbin_log_density(y, mu, log_alpha):
    r = np.exp(-log_alpha)
    ways = special.loggamma(y + r) - special.loggamma(r) - special.gammaln(y + 1)
    return ways + r * np.log(r) + y * np.log(mu) - (y + r) * np.log(r + mu)


def poisson_log_density(y, mu):
    return y * np.log(mu) - mu - special.gammaln(y + 1)


def jacobian(function, theta):
    return np.stack([np.imag(function(theta + 1e-30j * step)) / 1e-30 for step in np.eye(len(theta))], axis=-1)


class Oracle:
    """Rows that are `separated` have the lowest outcome for certain, by a coefficient that is not in `right`."""

    def __init__(self, family, data, freq=None, weights=None, right=RIGHT, separated=None):
        outcome, self.family, self.options = MODELS[family]
        self.family = "loglinear" if family == "loglinear" else self.family
        self.data, self.spec = data, formulaic.model_matrix(right, data).model_spec
        self.is_ordered, self.is_linear = self.family.startswith("ordered"), self.family.endswith("linear")
        self.x, self.y = self.design(data), data[outcome.removeprefix("log(").removesuffix(")")].to_numpy()
        self.freq = np.ones(len(data)) if freq is None else data[freq].to_numpy()
        self.sampling = np.ones(len(data)) if weights is None else data[weights].to_numpy()
        self.is_sampled, self.w, self.n = weights is not None, self.freq * self.sampling, self.freq.sum()
        self.informs = np.ones(len(data), dtype=bool) if separated is None else ~separated
        self.offset = 0 if separated is None else -_FAR * separated[:, None]
        self.predictors = 2 if family == "multinomial" else 1
        start, self.k = self.start()
        self.k += 0 if separated is None else self.predictors
        self.theta = self.maximum(np.array(start, dtype=float))
        self.bread = np.linalg.inv(self.information(self.theta))

    def start(self):
        """The first parameters, and how many of them use up a degree of freedom."""
        coefficients = np.zeros(self.x.shape[1] * self.predictors)
        coefficients[0] = self.family in ("poisson", "negbin", "gamma")
        cuts = [-0.5, 0.5] if self.is_ordered else []
        others = {"negbin": [-1], "loglinear": [1]}.get(self.family, cuts)
        return [*coefficients, *others], len(coefficients) + len(cuts)

    def maximum(self, theta):
        def loss(theta):
            return -self.w @ self.log_likelihoods(theta) / self.w.sum()

        with np.errstate(all="ignore"):
            theta = optimize.minimize(loss, theta, jac=functools.partial(jacobian, loss), tol=1e-7).x
        information = self.information(theta)
        for _ in range(20):
            step = np.linalg.solve(information, self.w @ self.scores(theta))
            theta = theta + step
            if np.abs(step).max() < 1e-11:
                return theta
        raise AssertionError("The oracle did not converge.")

    def design(self, data):
        return np.asarray(self.spec.get_model_matrix(data), dtype=float)[:, self.is_ordered :]

    def eta(self, theta, x):
        return x @ theta[: x.shape[1] * self.predictors].reshape(x.shape[1], -1) + self.offset

    def count_log_density(self, theta, x, y):
        mu = np.exp(self.eta(theta, x)[:, 0])
        return negbin_log_density(y, mu, theta[-1]) if "negbin" in self.family else poisson_log_density(y, mu)

    def predict(self, theta, x, kind):
        """(rows, outcomes), for a `type=`, or for "counts", which are `COUNTS`."""
        if kind == "counts":
            zero, one = (np.exp(self.count_log_density(theta, x, count)) for count in (0, 1))
            return np.column_stack([zero, one, 1 - zero - one])
        return {"response": self.mean, "link": self.eta}[kind](theta, x)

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
        if self.family in ("poisson", "negbin"):
            return self.count_log_density(theta, self.x, y)
        if self.family in CDFS:
            return np.log(np.where(y == 1, mu, 1 - mu))
        return -y / mu - np.log(mu)

    def scores(self, theta):
        scores = jacobian(self.log_likelihoods, theta)
        if self.family == "loglinear":
            scores[:, -1] = self.y / np.exp(self.eta(theta, self.x)[:, 0]) - theta[-1]
        return scores

    def curvatures(self, theta):
        steps = 1e-5 * np.eye(len(theta))
        return np.stack([(self.scores(theta - s) - self.scores(theta + s)) / 2e-5 for s in steps], axis=-1)

    def information(self, theta):
        return np.tensordot(self.w, self.curvatures(theta), 1)

    def bell_mccaffrey(self, name):
        """(clusters, parameters): each cluster's influence, multiplied by (I - B H_g)^(-1/2)."""
        curvatures, terms = self.curvatures(self.theta), []
        for rows in self.data.groupby(name).indices.values():
            room = np.eye(len(self.theta)) - self.bread @ np.tensordot(self.w[rows], curvatures[rows], 1)
            terms.append(np.linalg.solve(sqrtm(room), self.freq[rows] @ self.influence[rows]))
        return np.real(terms)

    def sandwich(self, influence, vcov):
        """`influence` is that of one observation in each row."""
        n, k, vcov = self.n, self.k, vcov.removeprefix("CR1")
        if vcov == "survey":  # of units within strata
            totals = pd.DataFrame(influence).groupby([self.data.stratum, self.data.unit]).sum()
            return sum(len(own) * own.cov().to_numpy() for _, own in totals.groupby("stratum"))
        if not vcov.startswith("~"):
            factor = {"HC0": 1, "HC1": n / (n - k), "HC2": 1, "HC3": 1}.get(
                vcov, n / (n - (k if self.is_linear else 1))
            )
            return factor * (influence.T * self.freq) @ influence
        names, total = vcov[1:].split("+"), 0
        for keys, sign in [([name], 1) for name in names] + [(names, -1)] * (len(names) == 2):
            ids = self.data.groupby(keys).ngroup().to_numpy()
            sums = np.array([self.freq[ids == i] @ influence[ids == i] for i in range(ids.max() + 1)])
            count = len(np.unique(ids[self.informs]))
            total = total + sign * count / (count - 1) * sums.T @ sums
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

    @functools.cache  # noqa: B019
    def covariance(self, vcov):
        if vcov.startswith("~"):
            terms = self.bell_mccaffrey(vcov[1:])
            return terms.T @ terms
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

    def under(self, changes, at, kind="response"):
        """The function of the parameters that gives each row's prediction, with `at` set and then `changes` applied."""
        data = self.data.assign(**at)
        for name, change in changes:
            data[name] = change(data[name]) if callable(change) else change
        x = self.design(data)
        return lambda theta: self.predict(theta, x, kind)

    def errors(self, function, vcov):
        gradient = jacobian(function, self.theta).reshape(-1, len(self.theta))
        variances = np.einsum("qi,ij,qj->q", gradient, self.covariance(vcov), gradient)
        variances[np.abs(variances) < 1e-26] = 0
        # Two-way clustering can give a negative variance, which is no error at all.
        return function(self.theta).ravel(), np.sqrt(np.where(variances < 0, np.nan, variances))

    def average(self, sides, combine, vcov, rows):
        """`combine` of the averages of the `sides` over the rows chosen, with its standard error."""
        w = self.w * rows / (self.w * rows).sum()

        def function(theta):
            return combine(*(w @ side(theta) for side in sides))

        if vcov not in ("unconditional", "survey"):
            return self.errors(function, vcov)
        values = [side(self.theta) for side in sides]
        shifted = [w @ v + 1e-30j * (v - w @ v) * (w / self.freq)[:, None] for v in values]
        variances = self.unconditional(np.imag(combine(*shifted)) / 1e-30, jacobian(function, self.theta), vcov)
        return function(self.theta), np.sqrt(variances)

    def unconditional(self, own, gradient, vcov):
        """`own` is each observation's influence on the averages, with the parameters held fixed."""
        influence = own + self.influence @ gradient.T
        return np.diag(self.sandwich(influence, "robust" if vcov == "unconditional" else vcov))


class InParts(Oracle):
    """The design is the main one, and then that of the second equation. An ancillary or the cuts come last."""

    def design(self, data):
        main = super().design(data)
        self.width = main.shape[1]
        if "nonparallel" in self.options:  # b again, for the second cut alone
            return np.column_stack([main, data.b])
        columns = {"zero": ["one", "x", "z"], "scale": ["one", "x", "b"] if self.family == "beta" else ["x", "b"]}
        names = [name for option in self.options for name in columns[option]]
        return np.column_stack([main, data.assign(one=1.0)[names].to_numpy(float)])

    def start(self):
        coefficients, cuts = np.zeros(self.x.shape[1]), [-0.5, 0.5] if self.is_ordered else []
        coefficients[0] = 2 if "zero" in self.options else 0
        has_ancillary = self.family.endswith(("negbin", "gamma")) or not self.options
        return [*coefficients, *cuts, *([0] if has_ancillary else [])], len(coefficients) + len(cuts)

    def eta(self, theta, x):
        return super().eta(theta, x[:, : self.width])

    def second(self, theta, x):
        return x[:, self.width :] @ theta[self.width : x.shape[1], None]

    def link(self, theta, x):
        eta, second = self.eta(theta, x), self.second(theta, x)
        if "zero" in self.options or self.family == "beta":
            return eta
        eta = eta - theta[-2:] if self.is_ordered else eta
        return eta + second * [0, 1] if "nonparallel" in self.options else eta / np.exp(second)

    def count_log_density(self, theta, x, y):
        zero, own = CDFS["logit"](self.second(theta, x)[:, 0]), np.exp(super().count_log_density(theta, x, y))
        if self.family.startswith("hurdle"):
            own = own * (y > 0) / (1 - np.exp(super().count_log_density(theta, x, 0)))
        return np.log(zero * (y == 0) + (1 - zero) * own)

    def mean(self, theta, x):
        if "zero" in self.options:
            kind = "positive" if self.family.startswith("hurdle") else "count"
            return (1 - self.predict(theta, x, "zero")) * self.predict(theta, x, kind)
        cdf = CDFS["probit" if self.family == "probit" else "logit"]
        link = self.link(theta, x)
        return np.diff(cdf(-link), prepend=0, append=1) if self.is_ordered else cdf(link)

    def predict(self, theta, x, kind):
        if kind == "zero":
            return CDFS["logit"](self.second(theta, x))
        if kind == "count" or (kind == "positive" and self.family == "hurdle_gamma"):
            return np.exp(self.eta(theta, x))
        if kind == "positive":
            return np.exp(self.eta(theta, x)) / (1 - np.exp(super().count_log_density(theta, x, 0)))[:, None]
        return self.link(theta, x) if kind == "link" else super().predict(theta, x, kind)

    def log_likelihoods(self, theta):
        x, y = self.x, self.y
        if self.family == "beta":
            precision = np.exp(self.second(theta, x)[:, 0] if self.options else theta[-1])
            a = precision * self.mean(theta, x)[:, 0]
            b = precision - a
            log_beta = special.loggamma(a) + special.loggamma(b) - special.loggamma(precision)
            return (a - 1) * np.log(y) + (b - 1) * np.log(1 - y) - log_beta
        if self.family == "hurdle_gamma":
            zero, shape, amount = self.predict(theta, x, "zero")[:, 0], np.exp(theta[-1]), np.where(y > 0, y, 1)
            scaled = amount * shape / np.exp(self.eta(theta, x)[:, 0])
            return np.where(
                y > 0, np.log(1 - zero) + shape * np.log(scaled) - scaled - special.loggamma(shape), np.log(zero)
            )
        return self.count_log_density(theta, x, y) if "zero" in self.options else super().log_likelihoods(theta)


class OfUnits(Oracle):
    """The likelihood is of whole units. Each one's is credited to its first row."""

    def __init__(self, family, data, *arguments, **options):
        self.members = list(data.groupby("unit").indices.values())
        super().__init__(family, data, *arguments, **options)

    def credited(self, by_unit):
        found = np.zeros(len(self.data), dtype=np.result_type(*by_unit))
        found[[rows[0] for rows in self.members]] = by_unit
        return found

    def sandwich(self, influence, vcov):
        if "~" in vcov:
            return super().sandwich(influence, vcov)
        count = self.data.unit[self.informs].nunique()
        factor = {"HC0": (count - 1) / count, "HC1": (count - 1) / (count - self.k), "robust": 1}[vcov]
        return factor * super().sandwich(influence, "~unit")


class ConditionalLogit(OfUnits):
    """Over every arrangement of a unit's events. A unit whose outcome never varies tells nothing."""

    def __init__(self, family, data, *arguments, **options):
        super().__init__(family, data, *arguments, **options)
        self.informs = (data.groupby("unit").y.transform("nunique") > 1).to_numpy()

    def design(self, data):
        return super().design(data)[:, 1:]

    @functools.cached_property
    def gaps(self):
        """For each unit, (arrangements, columns): the sums of the events' rows, less those that were observed."""
        found = []
        for rows in self.members:
            arrangements = np.array(list(itertools.combinations(rows, self.y[rows].sum())), dtype=int)
            found.append(self.x[arrangements].sum(axis=1) - self.y[rows] @ self.x[rows])
        return found

    def log_likelihoods(self, theta):
        return self.credited([-np.log(np.exp(own @ theta).sum()) for own in self.gaps])


class RandomIntercepts(OfUnits):
    """A binary or Poisson model, integrated over a fine even grid. The standard deviation comes last."""

    GRID = np.linspace(-6.6, 6.6, 61)
    MASS = np.exp(-(GRID**2) / 2) / np.exp(-(GRID**2) / 2).sum()

    def start(self):
        start, k = super().start()
        return [*start, 0.5], k

    def on_grid(self, theta, x):
        return CDFS.get(self.family, np.exp)(self.eta(theta, x) + theta[-1] * self.GRID)

    def mean(self, theta, x):
        return self.on_grid(theta, x) @ self.MASS[:, None]

    def log_likelihoods(self, theta):
        mu, y = self.on_grid(theta, self.x), self.y[:, None]
        each = np.where(y == 1, mu, 1 - mu) if self.family in CDFS else np.exp(poisson_log_density(y, mu))
        return self.credited([np.log(each[rows].prod(axis=0) @ self.MASS) for rows in self.members])

    def count_log_density(self, theta, x, y):
        return np.log(np.exp(poisson_log_density(y, self.on_grid(theta, x))) @ self.MASS)

    def at_modes(self):
        """(rows,): the means of a logit or Poisson model, at each unit's likeliest effect."""
        curve = CDFS.get(self.family, np.exp)
        eta, variance, fitted = self.eta(self.theta, self.x)[:, 0], self.theta[-1] ** 2, np.empty(len(self.y))
        for rows in self.members:

            def score(effect, rows=rows):
                return np.sum(self.y[rows] - curve(eta[rows] + effect)) - effect / variance

            fitted[rows] = curve(eta[rows] + optimize.brentq(score, -10, 10))
        return fitted

    def covariance(self, vcov):
        return super().covariance("~unit" if vcov == "robust" else vcov)

    def unconditional(self, own, gradient, vcov):
        totals = [own[rows].sum(axis=0) / np.sqrt(1 - len(rows) / self.n) for rows in self.members]
        return np.square(totals + self.bell_mccaffrey("unit") @ gradient.T).sum(axis=0)


def rubin(answers):
    """The estimates and errors of each imputation, pooled. One answer is returned as it is."""
    estimates, errors = map(np.array, zip(*answers, strict=True))
    between = estimates.var(axis=0, ddof=1) * (1 + 1 / len(answers)) if len(answers) > 1 else 0
    return estimates.mean(axis=0), np.sqrt(np.mean(errors**2, axis=0) + between)


def oracle_of(name, *arguments, **options):
    return (InParts if name in IN_PARTS else Oracle)(name, *arguments, **options)


def weighted_sum(oracle, steps, at, kind="response"):
    """The row-level function for a list of (weight, changes)."""
    parts = [(weight, oracle.under(changes, at, kind)) for weight, changes in steps]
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
