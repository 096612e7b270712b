"""Predictions of mixed models against brute-force integration, with numerical derivatives for slopes and errors."""

import functools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import slopewise as sw
from slopewise.families import links
from slopewise.mixed.integrals import averaged_curve

CURVES = {"logit": special.expit, "probit": special.ndtr, "cloglog": lambda t: -np.expm1(-np.exp(np.minimum(t, 50)))}
OUTCOMES = {"poisson": "count", "negbin": "count", "linear": "amount", "loglinear": "log(amount)"}
OUTCOMES |= {"ordered_logit": "level", "ordered_probit": "level", **dict.fromkeys(CURVES, "y")}
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(41)
GRID = np.array(np.meshgrid(NODES, NODES)).reshape(2, -1)
MASS = np.outer(WEIGHTS, WEIGHTS).ravel() / (2 * np.pi)
GRID, MASS = GRID[:, MASS > 1e-16], MASS[MASS > 1e-16]


@functools.cache
def table():
    rng = np.random.default_rng(3)
    group, (x, w), b = np.arange(800) // 20, rng.normal(size=(2, 800)), rng.integers(0, 2, 800)
    u = rng.multivariate_normal([0, 0], [[0.6, 0.15], [0.15, 0.3]], 40)[group]
    eta = 0.5 * x + 0.3 * w - 0.4 * b + u[:, 0] + u[:, 1] * x
    columns = {"x": x, "w": w, "b": b, "g": group, "y": (rng.logistic(size=800) < eta) * 1}
    columns["count"] = rng.poisson(np.exp(0.5 + 0.6 * eta) * rng.gamma(3, 1 / 3, 800))
    columns["amount"] = np.exp(0.4 * eta + 0.3 * rng.normal(size=800))
    columns["level"] = np.digitize(eta + rng.logistic(size=800), [-0.8, 0.8])
    return pd.DataFrame(columns)


@functools.cache
def fitted(family, random="(1 + x | g)"):
    formula = f"{OUTCOMES[family]} ~ x + w + b + {random}"
    return sw.fit(formula, table(), family.replace("loglinear", "linear"), quadrature=1, vcov="model")


def response(family, theta, eta, counts=None):
    """(outcomes, ...). `theta` starts with the four coefficients, and the ancillaries follow."""
    if counts is not None:
        mean = np.exp(eta)
        size = np.exp(-theta[4])
        own = stats.poisson(mean) if family == "poisson" else stats.nbinom(size, size / (size + mean))
        return np.array([own.pmf(0), own.pmf(3), own.sf(1)])
    if family.startswith("ordered"):
        passing = [CURVES[family.removeprefix("ordered_")](eta + cut) for cut in theta[4:6]]
        return np.array([1 - passing[0], passing[0] - passing[1], passing[1]])
    if family == "loglinear":
        return np.exp(eta + np.exp(2 * theta[5]) / 2)[None]
    return (CURVES[family](eta) if family in CURVES else eta if family == "linear" else np.exp(eta))[None]


def predict(family, theta, rows, random="average", counts=None):
    """(outcomes, rows), over a grid of both effects."""
    x = rows["x"].to_numpy()
    eta = theta[0] + theta[1] * x + theta[2] * rows["w"].to_numpy() + theta[3] * rows["b"].to_numpy()
    if random == "zero":
        return response(family, theta, eta, counts)
    u = np.array([[theta[-3], 0], [theta[-2], theta[-1]]]) @ GRID
    return response(family, theta, eta[:, None] + u[0] + u[1] * x[:, None], counts) @ MASS


def derivative(function, name, step=1e-3):
    def found(theta, rows):
        at = [function(theta, rows.assign(**{name: rows[name] + k * step})) for k in (-2, -1, 1, 2)]
        return (at[0] - 8 * at[1] + 8 * at[2] - at[3]) / (12 * step)

    return found


def agrees(result, model, function, rows, rtol=1e-6):
    theta, root = model.predictor.parameters, model.covariance.root
    changes = [(function(theta + 1e-3 * own, rows) - function(theta - 1e-3 * own, rows)) / 2e-3 for own in root.T]
    assert_allclose(result["estimate"], np.ravel(function(theta, rows)), rtol=rtol, atol=1e-10)
    assert_allclose(result["std_error"], np.linalg.norm(changes, axis=0).ravel(), rtol=20 * rtol, atol=1e-8)


ROWS = pd.DataFrame({"x": [-1.2, 0.0, 0.4, 1.5], "w": [0.3, -1.0, 2.0, 0.0], "b": [0, 1, 1, 0]})


@pytest.mark.parametrize("random", ["average", "zero"])
@pytest.mark.parametrize("family", OUTCOMES)
def test_every_verb_agrees_with_brute_force(family, random):
    model, options = fitted(family), {"newdata": ROWS, "random": random}
    assert all(own.value for own in model.predictor.components)
    value = functools.partial(predict, family, random=random)
    slope = derivative(value, "x")

    def step(theta, rows):
        return value(theta, rows.assign(x=rows["x"] + 1)) - value(theta, rows)

    def averaged(*functions):
        return lambda theta, rows: np.array([own(theta, rows).mean(axis=-1) for own in functions])

    agrees(sw.predictions(model, **options), model, value, ROWS)
    agrees(sw.comparisons(model, "x", **options), model, step, ROWS)
    agrees(sw.slopes(model, "x", **options), model, slope, ROWS)
    agrees(sw.avg_predictions(model, **options), model, averaged(value), ROWS)
    agrees(sw.avg_slopes(model, ["x", "w"], **options), model, averaged(slope, derivative(value, "w")), ROWS)
    if family != "linear":
        crossed = derivative(slope, "w", 1e-2)
        agrees(sw.avg_interactions(model, ["x", "w"], **options), model, averaged(crossed), ROWS, 1e-5)
        logged = derivative(lambda theta, rows: np.log(value(theta, rows)), "x")
        agrees(sw.slopes(model, "x", slope="eydx", **options), model, logged, ROWS)


@pytest.mark.parametrize("family", ["poisson", "negbin"])
def test_probabilities_of_counts(family):
    model, counts = fitted(family), [0, 3, "2+"]
    value = functools.partial(predict, family, counts=counts)
    agrees(sw.predictions(model, newdata=ROWS, counts=counts), model, value, ROWS)
    agrees(sw.slopes(model, "x", newdata=ROWS, counts=counts), model, derivative(value, "x"), ROWS)

    def positive(theta, rows):
        return predict(family, theta, rows) / (1 - value(theta, rows)[:1])

    agrees(sw.predictions(model, newdata=ROWS, type="positive"), model, positive, ROWS)


def test_two_random_slopes_interact_through_the_variance():
    model = fitted("poisson", "(0 + x + w | g)")

    def value(theta, rows):
        z = rows[["x", "w"]].to_numpy() @ np.array([[theta[-3], 0], [theta[-2], theta[-1]]])
        return predict("poisson", theta, rows, "zero") * np.exp(np.square(z).sum(axis=1) / 2)

    crossed = derivative(derivative(value, "x", 1e-2), "w", 1e-2)
    agrees(sw.interactions(model, ["x", "w"], newdata=ROWS), model, crossed, ROWS, 1e-5)


@pytest.mark.parametrize("family", ["logit", "cloglog"])
def test_averages_of_many_rows_come_from_a_table_that_is_as_exact(family):
    model, rng = fitted(family, "(1 | g)"), np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=9000), "w": rng.normal(size=9000), "b": rng.integers(0, 2, 9000)})
    whole, few = (sw.slopes(model, "x", newdata=own).to_polars() for own in (rows, rows[:50]))
    for column in ("predicted", "estimate", "std_error"):
        assert_allclose(whole[column][:50], few[column], rtol=1e-9)
    drawn = (
        sw.avg_predictions(model, newdata=own, vcov=sw.Simulation(8, 1))
        for own in (rows[:50], rows.iloc[np.arange(9000) % 50])
    )
    assert_allclose(*(own["std_error"] for own in drawn), rtol=1e-8)


@pytest.mark.parametrize("name", ["logit", "cloglog"])
@pytest.mark.parametrize("sd", [0.0, 0.01, 0.5, 1.5, 3.9, 4.1, 12, 300])
def test_the_integral_keeps_its_digits_in_the_tails(name, sd):
    link, t = {"logit": links.LOGIT, "cloglog": links.CLOGLOG}[name], np.array([-35, -9, -1.5, 0, 0.7, 2.5, 9, 35])
    density = stats.logistic.pdf if name == "logit" else lambda e: np.exp(e - np.exp(e))
    errors = np.linspace(-120, 120, 48001)
    for sign in (1, -1):
        found = averaged_curve(link, t, np.array([sd * sd]), 1, sign)
        if sd > 0.1:
            value = integrate.trapezoid(special.ndtr(sign * (t[:, None] - errors) / sd) * density(errors), errors)
            slope = integrate.trapezoid(stats.norm.pdf(t[:, None] - errors, scale=sd) * density(errors), errors)
        else:
            at = t[:, None] + sd * NODES
            own = CURVES[name](at) if sign > 0 else special.expit(-at) if name == "logit" else np.exp(-np.exp(at))
            value, slope = (each @ WEIGHTS / WEIGHTS.sum() for each in (own, density(at)))
        assert_allclose(found, [value, sign * slope], rtol=1e-8, atol=1e-24)


@pytest.mark.parametrize("family", ["logit", "probit", "cloglog"])
def test_the_midpoint_and_the_steepest_slope_are_those_of_the_averaged_curve(family):
    model, at = fitted(family), {"x": 0.8, "b": 1}
    for probability in (0.5, 0.8):
        found = sw.midpoint(model, "w", probability=probability, at=at)
        there = {**at, "w": found["estimate"][0]}
        reached, slope = sw.avg_predictions(model, at=there), sw.avg_slopes(model, "w", at=there)
        assert reached["estimate"][0] == pytest.approx(probability)
        assert found["std_error"][0] == pytest.approx(reached["std_error"][0] / slope["estimate"][0])
    along = sw.avg_slopes(model, "w", at={**at, "w": np.linspace(-8, 8, 2001)}, newdata="mean").to_polars()
    steepest, top = sw.max_slopes(model, "w", at=at), along.sort("estimate").row(-1, named=True)
    assert_allclose([steepest["estimate"][0], steepest["std_error"][0]], [top["estimate"], top["std_error"]], 2e-3)
    with pytest.raises(sw.SlopewiseError, match="x has a random slope"):
        sw.max_slopes(model, "x")


def test_a_percent_change_is_of_the_population_mean():
    model, at = fitted("poisson"), {"x": 0.5}
    ratio = sw.avg_comparisons(model, "x", comparison="ratio", at=at)
    assert sw.percent_changes(model, "x", at=at)["estimate"][0] == pytest.approx(100 * (ratio["estimate"][0] - 1))
    median = sw.percent_changes(model, "x", random="zero")
    assert median["estimate"][0] == pytest.approx(100 * np.expm1(model.predictor.parameters[1]))


@pytest.mark.parametrize("terms", ["(1 + x | g)", "(1 + x || g)", "(1 | g) + (0 + C(b) | h)"])
def test_fitted_predictions_of_a_linear_model_are_hendersons(terms):
    d = table().assign(h=np.arange(800) % 7)
    d["amount"] += np.sin(3 * d.h + 5 * d.b * d.h) / 3
    model = sw.fit(f"amount ~ x + w + {terms}", d, "linear")
    fixed, groups = np.column_stack([np.ones(800), d.x, d.w]), np.eye(40)[d.g]
    if "h" in terms:
        random = np.hstack([groups, *(np.eye(7)[d.h] * (d.b == level).to_numpy()[:, None] for level in (0, 1))])
    else:
        random = np.hstack([groups, groups * d.x.to_numpy()[:, None]])
    both, predictor = np.hstack([fixed, random]), model.predictor

    def solved(theta):
        from scipy.linalg import block_diag

        pairs = zip(predictor.terms, predictor.spans, strict=True)
        prior = block_diag(*(np.kron(term.covariance(theta[span]), np.eye(term.groups.count)) for term, span in pairs))
        given = np.linalg.inv(random.T @ random / np.exp(2 * theta[3]) + np.linalg.inv(prior))
        effects = given @ random.T @ (d.amount - fixed @ theta[:3]) / np.exp(2 * theta[3])
        return both @ np.append(theta[:3], effects), random @ given @ random.T

    theta, root = predictor.parameters, model.covariance.root
    value, given = solved(theta)
    changes = np.array([(solved(theta + 1e-4 * own)[0] - solved(theta - 1e-4 * own)[0]) / 2e-4 for own in root.T])
    covariance = given + changes.T @ changes
    rows = sw.predictions(model, random="fitted")
    assert_allclose(rows["estimate"], value, rtol=1e-7)
    assert_allclose(rows.vcov, covariance, atol=1e-8)
    assert_allclose(rows["std_error"], np.sqrt(covariance.diagonal()), rtol=1e-5)
    by_group, shares = sw.avg_predictions(model, by="g", random="fitted"), groups.T / 20
    assert_allclose(by_group["estimate"], shares @ value, rtol=1e-7)
    assert_allclose(by_group.vcov, shares @ covariance @ shares.T, atol=1e-8)
    drawn = sw.avg_predictions(model, by="g", random="fitted", vcov=sw.Simulation(2000, seed=1))
    assert_allclose(drawn["std_error"], by_group["std_error"], rtol=0.1)


@pytest.mark.parametrize("family", ["logit", "ordered_probit", "negbin"])
def test_a_new_group_gets_the_average_and_a_known_one_its_own_curve(family):
    model = fitted(family)
    for verb in (sw.predictions, functools.partial(sw.slopes, variables="x")):
        new, average = verb(model, newdata=ROWS.assign(g=99), random="fitted"), verb(model, newdata=ROWS)
        for column in ("estimate", "std_error", "df"):
            assert_allclose(new[column], average[column], rtol=1e-6)
    own = model.fit.peak.effects.reshape(40, 2)[7]
    theta = model.predictor.parameters + np.pad(own, (0, len(model.predictor.parameters) - 2))
    slope = derivative(functools.partial(predict, family, random="zero"), "x")(theta, ROWS)
    rows = sw.slopes(model, "x", newdata=ROWS.assign(g=7), random="fitted")
    assert_allclose(rows["estimate"], slope.ravel(), rtol=1e-7)
    mean = sw.avg_slopes(model, "x", newdata=ROWS, at={"g": 7}, random="fitted")
    weights = np.kron(np.eye(len(mean)), np.full(4, 0.25))
    assert_allclose(mean.vcov, weights @ rows.vcov @ weights.T, rtol=1e-7, atol=1e-14)
