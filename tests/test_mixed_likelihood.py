"""The likelihood of a mixed model, against brute-force integration and dense linear algebra."""

import dataclasses

import numpy as np
import pytest
from scipy import linalg, optimize, special, stats

from slopewise import SlopewiseError
from slopewise.families import FAMILIES
from slopewise.mixed import coupling
from slopewise.mixed.problem import MixedProblem, RandomTerm
from slopewise.mixed.search import find_peak

NONLINEAR = ["logit", "probit", "cloglog", "proportion", "poisson", "negbin", "ordered_logit", "ordered_probit"]
CDFS = {"logit": special.expit, "probit": special.ndtr, "cloglog": lambda eta: -np.expm1(-np.exp(eta))}


def term(name, groups, *columns):
    codes = np.unique(groups, return_inverse=True)[1]
    return RandomTerm(
        name, codes, codes.max() + 1, np.array([np.broadcast_to(own, len(codes)) for own in columns]) * 1.0
    )


def simulated(family, structure, seed=0, rows=240, sd=1.0):
    rng = np.random.default_rng(seed)
    x, small, other = rng.normal(size=(2, rows)), rng.integers(0, 30, rows), rng.integers(0, 7, rows)
    sign = np.resize([1.0, -1.0], rows)
    paired = np.arange(rows) // 2
    terms = {
        "intercept": [term("g", small, 1)],
        "slope": [term("g", small, 1, x[0])],
        "uncorrelated": [term("g", small, 1), term("g", small, x[0])],
        "nested": [term("top", small // 3, 1, x[1]), term("g", small, 1)],
        "crossed": [term("other", other, 1, x[1]), term("g", small, 1)],
        "nested and crossed": [term("g", small, 1, x[0]), term("top", small // 3, 1), term("other", other, 1)],
        # Each cell's contrasts sum to exactly 0, and yet its entry of the inverse is needed.
        "balanced": [term("g", paired % 24, 1), term("g", paired % 24, sign), term("other", paired % 7, 1, sign)],
    }[structure]
    offset = rng.normal(0, 0.2, rows)
    eta = 0.3 + np.array([0.5, -0.4]) @ x + offset
    for own in terms:
        eta += (rng.normal(0, sd, (own.count, len(own.columns)))[own.groups] * own.columns.T).sum(axis=1) * 0.8
    columns, weights, levels = np.column_stack([np.ones(rows), *x]), rng.integers(1, 3, rows) * 1.0, ()
    if family.startswith("ordered"):
        y, columns, levels = np.digitize(eta + rng.logistic(size=rows), [-1, 0.3, 1.5]), columns[:, 1:], (1, 2, 3, 4)
    elif family == "proportion":
        y, family = rng.binomial(weights.astype(int) + 2, special.expit(eta)) / (weights + 2), "logit"
        weights = weights + 2
    elif family in CDFS:
        y = rng.random(rows) < CDFS[family](eta)
    elif family == "linear":
        y = eta + rng.normal(size=rows)
    else:
        y = rng.poisson(np.exp(eta / 2 + 1) * (rng.gamma(2, 0.5, rows) if family == "negbin" else 1))
    return MixedProblem(FAMILIES[family](levels), y * 1.0, columns, offset, weights, tuple(terms))


def parts(problem, parameters):
    """The fixed part of eta, the ancillaries, and each term's root."""
    width, roots, rest = problem.columns.shape[1], [], parameters
    for own in reversed(problem.terms):
        root, places = np.zeros((len(own.columns),) * 2), np.tril_indices(len(own.columns))
        root[places], rest = rest[-len(places[0]) :], rest[: -len(places[0])]
        roots.insert(0, root)
    return problem.columns @ rest[:width] + problem.offset, rest[width:], roots


def log_densities(problem, eta, ancillaries):
    name, y = problem.family.name, problem.y
    if name.startswith("ordered"):
        cdf, cuts = CDFS[name.removeprefix("ordered_")], np.r_[-np.inf, -ancillaries, np.inf]
        found = np.log(cdf(cuts[y.astype(int) + 1] - eta) - cdf(cuts[y.astype(int)] - eta) + 1e-300)
    elif name in CDFS:
        found = special.xlogy(y, CDFS[name](eta) + 1e-300) + special.xlogy(1 - y, 1 - CDFS[name](eta) + 1e-300)
    elif name == "poisson":
        found = y * eta - np.exp(eta) - special.gammaln(y + 1)
    else:
        size = np.exp(-ancillaries[0])
        found = stats.nbinom.logpmf(y, size, size / (size + np.exp(eta)))
    return found * problem.weights


def integrated(problem, parameters):
    """Each group's log likelihood, on a fixed and fine grid."""
    fixed, ancillaries, roots = parts(problem, parameters)
    loadings = np.vstack([root.T @ own.columns for root, own in zip(roots, problem.terms, strict=True)])
    line = np.linspace(-7, 7, 281 if len(loadings) == 1 else 71)
    grid = np.stack(np.meshgrid(*[line] * len(loadings)), axis=-1).reshape(-1, len(loadings))
    by_group = log_densities(problem, fixed + grid @ loadings, ancillaries) @ np.eye(30)[problem.terms[0].groups]
    prior = (stats.norm.logpdf(grid) + np.log(line[1] - line[0])).sum(axis=1)
    return special.logsumexp(by_group + prior[:, None], axis=0)


def dense(problem, parameters):
    """Z, and a root of the covariance of all of the effects."""
    columns = [(np.eye(own.count)[own.groups][:, :, None] * own.columns.T[:, None]) for own in problem.terms]
    pairs = zip(problem.terms, parts(problem, parameters)[2], strict=True)
    root = linalg.block_diag(*[np.kron(np.eye(own.count), each) for own, each in pairs])
    return np.hstack([own.reshape(len(problem.y), -1) for own in columns]), root


def laplace(problem, parameters):
    """The log likelihood, the modes and their covariance."""
    (fixed, ancillaries, _), (z, root) = parts(problem, parameters), dense(problem, parameters)
    a, u, h = z @ root, np.zeros(len(root)), 0.02
    for _ in range(12):
        f = log_densities(problem, fixed + a @ u + h * np.arange(-2, 3)[:, None], ancillaries)
        score, curvature = [1, -8, 0, 8, -1] @ f / (12 * h), [1, -16, 30, -16, 1] @ f / (12 * h * h)
        whole = np.eye(len(u)) + a.T * curvature @ a
        step = np.linalg.solve(whole, a.T @ score - u)
        u += step / max(1, np.abs(step).max())
    return f[2].sum() - u @ u / 2 - np.linalg.slogdet(whole)[1] / 2, root @ u, root @ np.linalg.solve(whole, root.T)


def normal(problem, parameters, reml):
    """The log likelihood and the covariance of the coefficients, with each row repeated by its weight."""
    rows = np.repeat(np.arange(len(problem.y)), problem.weights.astype(int))
    (fixed, ancillaries, _), (z, root) = parts(problem, parameters), dense(problem, parameters)
    a, x, residual = (z @ root)[rows], problem.columns[rows], (problem.y - fixed)[rows]
    factor = linalg.cho_factor(a @ a.T + np.exp(2 * ancillaries[0]) * np.eye(len(rows)))
    information = x.T @ linalg.cho_solve(factor, x)
    deviance = 2 * np.log(factor[0].diagonal()).sum() + residual @ linalg.cho_solve(factor, residual)
    deviance += len(rows) * np.log(2 * np.pi) + reml * np.linalg.slogdet(information / (2 * np.pi))[1]
    return -deviance / 2, np.linalg.inv(information)


def assert_is_peak(function, peak, root, tolerance):
    """Along any direction of length 1 in standard errors, the slope is 0 and the curvature 1."""
    top = function(peak.parameters)
    assert peak.log_likelihood == pytest.approx(top, abs=tolerance)
    for direction in np.random.default_rng(1).normal(size=(2, root.shape[1])):
        step = 0.02 * root @ direction / np.linalg.norm(direction)
        up, down = function(peak.parameters + step), function(peak.parameters - step)
        assert abs(up - down) / 0.04 < 5e-4
        assert (2 * top - up - down) / 0.02**2 == pytest.approx(1, abs=3e-3)


@pytest.mark.parametrize(
    ("family", "structure"),
    [*((family, "intercept") for family in NONLINEAR), ("logit", "slope"), ("ordered_logit", "uncorrelated")],
)
def test_quadrature_finds_the_peak_of_the_integral(family, structure):
    problem = simulated(family, structure)
    peak = find_peak(problem)
    assert peak.family == problem.family and peak.quadrature_error < 1e-3
    assert_is_peak(lambda parameters: integrated(problem, parameters).sum(), peak, peak.root, 2e-4)


def test_pairs_with_a_large_variance_get_enough_points():
    pairs = [(0, 0)] * 16 + [(1, 1)] * 10 + [(0, 1)] * 3 + [(1, 0)]
    columns, groups = np.tile([[1.0, 0], [1, 1]], (30, 1)), term("g", np.arange(60) // 2, 1)
    problem = MixedProblem(FAMILIES["logit"](), np.ravel(pairs) * 1.0, columns, np.zeros(60), np.ones(60), (groups,))
    peak = find_peak(problem)
    assert peak.parameters[-1] > 2.5 and peak.points > 17
    assert_is_peak(lambda parameters: integrated(problem, parameters).sum(), peak, peak.root, 2e-4)


@pytest.mark.parametrize(
    ("family", "structure"),
    [
        *((family, "crossed") for family in NONLINEAR),
        *(("logit", structure) for structure in ("intercept", "slope", "nested", "nested and crossed", "balanced")),
    ],
)
def test_laplace_is_the_dense_formula(family, structure):
    problem = simulated(family, structure, sd=0.7)
    peak = find_peak(problem, quadrature=1)
    assert_is_peak(lambda parameters: laplace(problem, parameters)[0], peak, peak.root, 1e-5)


@pytest.mark.parametrize("reml", [True, False])
@pytest.mark.parametrize("structure", ["slope", "nested", "nested and crossed", "balanced"])
def test_a_linear_model_is_the_multivariate_normal(structure, reml):
    problem = simulated("linear", structure, seed=1)
    peak = find_peak(problem, reml=reml)

    def profile(parameters):  # the coefficients follow the variances, by one exact Newton step
        def in_coefficients(change):
            return normal(problem, parameters + np.pad(change, (0, len(parameters) - 3)), reml)

        (top, covariance), slope = (
            in_coefficients(np.zeros(3)),
            optimize.approx_fprime(np.zeros(3), lambda change: in_coefficients(change)[0], 1e-7),
        )
        return top + slope @ covariance @ slope / 2

    assert_is_peak(profile, peak, peak.root[:, 3:], 1e-6)
    np.testing.assert_allclose(peak.root[:3] @ peak.root[:3].T, normal(problem, peak.parameters, reml)[1], rtol=1e-7)


def test_satterthwaite_is_its_definition():
    problem = simulated("linear", "crossed")
    peak, gradient = find_peak(problem), np.array([1.0, 0.5, -1])

    def variance(change):
        return gradient @ normal(problem, peak.parameters + change, True)[1] @ gradient

    slopes = np.array([variance(1e-4 * own) - variance(-1e-4 * own) for own in peak.root.T[3:]]) / 2e-4
    found = peak.freedom.dof(np.pad(gradient, (0, len(peak.parameters) - 3))[None])
    assert found[0] == pytest.approx(2 * variance(0) ** 2 / (slopes @ slopes), rel=1e-5)


@pytest.mark.parametrize("structure", ["slope", "nested", "nested and crossed", "balanced"])
@pytest.mark.parametrize("share", [0, 2], ids=["dense", "sparse"])
def test_effects_with_their_covariance_and_derivatives(structure, share, monkeypatch):
    monkeypatch.setattr(coupling, "_DENSE", share)
    problem = simulated("negbin", structure)
    peak = find_peak(problem, quadrature=1)
    value, modes, covariance = laplace(problem, peak.parameters)
    assert peak.log_likelihood == pytest.approx(value, abs=1e-5)
    np.testing.assert_allclose(peak.effects, modes, atol=1e-6)
    np.testing.assert_allclose(peak.times_effect_covariance(np.eye(len(modes))), covariance, atol=1e-6)
    np.testing.assert_allclose(
        peak.effect_covariance_at(*np.indices(covariance.shape).reshape(2, -1)), covariance.ravel(), atol=1e-6
    )
    step = 1e-3 * peak.root.sum(axis=1)
    change = (laplace(problem, peak.parameters + step)[1] - laplace(problem, peak.parameters - step)[1]) / 2
    np.testing.assert_allclose(peak.effect_derivatives @ step, change, atol=1e-7)
    assert_is_peak(lambda parameters: laplace(problem, parameters)[0], peak, peak.root, 1e-5)


@pytest.mark.parametrize("family", ["logit", "negbin", "ordered_logit"])
def test_scores_are_each_groups_own(family):
    problem = simulated(family, "intercept")
    peak = find_peak(problem)
    scores, information = peak.by_cluster(problem.terms[0].groups, 30)
    step = 1e-3 * peak.root.sum(axis=1)
    change = (integrated(problem, peak.parameters + step) - integrated(problem, peak.parameters - step)) / 2
    np.testing.assert_allclose(scores @ step, change, atol=2e-7)
    shares = np.linalg.eigvalsh(peak.root.T @ information.sum(axis=0) @ peak.root)
    assert np.linalg.eigvalsh(information).min() > -1e-9 and shares.min() > 0.4 and shares.max() < 2.5


def test_a_given_number_of_points_has_an_exact_gradient():
    """Three points are far from the integral, so their moving with the parameters counts."""
    problem = simulated("logit", "slope", sd=2)
    peak = find_peak(problem, quadrature=3)
    point = peak.point
    step = 1e-4 * np.random.default_rng(0).normal(size=len(point.theta))
    away = point.moved(1000 * step)
    away = away.moved(0 * step)
    assert away.moved(step).value - away.moved(-step).value == pytest.approx(2 * away.gradient @ step, rel=1e-4)
    assert abs(peak.log_likelihood - find_peak(problem).log_likelihood) > 0.05


@pytest.mark.parametrize("family", ["logit", "linear", "ordered_probit"])
def test_units_and_order_make_no_difference(family):
    problem = simulated(family, "slope")
    order, own = np.random.default_rng(0).permutation(240), problem.terms[0]
    unit = 1e6 if family == "linear" else 1
    columns = problem.columns.copy()
    columns[:, -2:] = columns[:, -2:] * [3, 1e-7] + [2000, 0]
    moved = MixedProblem(
        problem.family,
        problem.y[order] * unit,
        columns[order],
        problem.offset[order] * unit,
        problem.weights[order],
        (term("g", own.groups[order], 1, own.columns[1][order] * 3 + 2000),),
    )
    first, second = find_peak(problem, reml=False), find_peak(moved, reml=False)
    assert second.log_likelihood + problem.weights.sum() * np.log(unit) == pytest.approx(first.log_likelihood, abs=1e-4)
    slope = len(columns.T) - 1
    assert second.parameters[slope] * 1e-7 / unit == pytest.approx(first.parameters[slope], rel=1e-4)
    assert np.linalg.norm(second.roots[0][1]) * 3 / unit == pytest.approx(np.linalg.norm(first.roots[0][1]), rel=1e-4)


def test_the_boundary_is_a_result():
    ranks = {
        (family, *find_peak(simulated(family, "slope", seed, sd=0), quadrature=1).ranks)
        for family in ("logit", "linear")
        for seed in range(3)
    }
    assert {rank for _, rank in ranks} & {0, 1}
    problem = dataclasses.replace(simulated("logit", "intercept"), y=np.resize([0.0, 1, 1, 0], 240))
    peak = find_peak(dataclasses.replace(problem, terms=(term("g", np.arange(240) // 4, 1),)))
    assert peak.ranks == [0] and peak.parameters[-1] == 0 and not peak.root[-1].any() and not peak.effects.any()


def test_counts_with_no_overdispersion_get_the_poisson_fit():
    problem = simulated("poisson", "intercept")
    problem = dataclasses.replace(problem, y=np.round(problem.y.mean() + problem.terms[0].groups % 5))
    peak = find_peak(dataclasses.replace(problem, family=FAMILIES["negbin"]()))
    assert peak.family.name == "poisson"
    np.testing.assert_allclose(peak.parameters, find_peak(problem).parameters)


def test_what_the_data_cannot_settle_is_refused():
    problem = simulated("linear", "intercept")
    problem = dataclasses.replace(problem, weights=None)
    groups, logit = problem.terms[0].groups, FAMILIES["logit"]()
    for changes, message in [
        ({"terms": (term("g", groups, 1), term("h", -groups, 1))}, "g, h cannot be told from each other"),
        ({"terms": (term("g", groups, 1, groups % 2),)}, "does not vary within groups"),
        ({"terms": (term("g", groups, 1, 2),)}, "slope by g is constant"),
        ({"terms": (term("g", np.arange(240), 1),)}, "rows' own variation"),
        ({"columns": np.eye(30)[groups]}, "already give each group"),
        ({"y": np.sin(groups), "offset": None}, "residual variance is 0"),
        ({"y": groups % 2 * 1.0, "family": logit}, "never varies within a group of g"),
        ({"y": (problem.columns[:, 1] + 2 * np.sin(groups) > 0) * 1.0, "family": logit}, "runs to infinity"),
    ]:
        with pytest.raises(SlopewiseError, match=message):
            find_peak(dataclasses.replace(problem, **changes))
    with pytest.raises(SlopewiseError, match="needs a single grouping"):
        find_peak(simulated("logit", "crossed"), quadrature=7)
