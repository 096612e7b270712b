"""Seeded tables, and assertions that many tests share."""

import numpy as np
import pandas as pd
import pytest

import slopewise as sw

# For each family, an outcome of `table` and the family's name for `sw.fit`.
OUTCOMES = {
    "logit": "y",
    "probit": "y",
    "cloglog": "y",
    "linear": "amount",
    "loglinear": "log(amount)",
    "poisson": "count",
    "negbin": "count",
    "gamma": "amount",
    "multinomial": "level",
    "ordered_logit": "level",
    "ordered_probit": "level",
}
# Models in several parts: an outcome of `table_in_parts`, the family, and further arguments of `sw.fit`.
ZERO, SCALE = {"zero": "~ x + z"}, {"scale": "~ x + b"}
IN_PARTS = {
    "zero_inflated_poisson": ("visits", "zero_inflated_poisson", ZERO),
    "zero_inflated_negbin": ("visits", "zero_inflated_negbin", ZERO),
    "hurdle_poisson": ("visits", "hurdle_poisson", ZERO),
    "hurdle_negbin": ("visits", "hurdle_negbin", ZERO),
    "hurdle_gamma": ("cost", "hurdle_gamma", ZERO),
    "beta": ("share", "beta", {}),
    "scaled_beta": ("share", "beta", SCALE),
    "scaled_probit": ("vote", "probit", SCALE),
    "scaled_ordered_logit": ("grade", "ordered_logit", SCALE),
    "nonparallel_ordered_logit": ("grade", "ordered_logit", {"nonparallel": ["b"]}),
}
MODELS = {name: (y, name.replace("loglinear", "linear"), {}) for name, y in OUTCOMES.items()} | IN_PARTS
RIGHT = "x * g + I(x**2) + log(z) + x:z + b"


def table(n=300, seed=0):
    rng = np.random.default_rng(seed)
    x, z, b, g = rng.normal(size=n), rng.uniform(1, 4, n), rng.integers(0, 2, n), rng.integers(0, 3, n)
    eta = 0.5 * x - 0.1 * x**2 + 0.4 * np.log(z) - 0.5 * b + 0.3 * g - 0.3
    columns = {
        "x": x,
        "z": z,
        "b": b,
        "g": np.array(["a", "b", "c"])[g],
        "h": rng.choice(["u", "v"], n),
        "y": (rng.logistic(size=n) < eta) * 1,
        "count": rng.poisson(np.exp(0.5 + eta) * rng.gamma(2, 0.5, n)),
        "amount": np.exp(1 + eta / 2) * rng.gamma(5, 0.2, n),
        "level": np.digitize(eta + rng.logistic(size=n), [-0.7, 0.7]),
        "firm": rng.integers(0, 25, n),
        "year": rng.integers(0, 21, n),
        "fw": rng.integers(1, 4, n),
        "pw": rng.uniform(0.5, 2, n),
    }
    return pd.DataFrame(columns)


def table_in_parts(n=300, seed=0):
    """`table`, with outcomes that tell enough of each part for its likelihood to have one clear peak."""
    data, rng = table(n, seed), np.random.default_rng([seed, 1])
    eta = 0.6 * data.x + 0.4 * np.log(data.z) - 0.5 * data.b + 0.3 * (data.g == "c") - 0.2
    is_zero, noise = rng.logistic(size=n) < -0.7 - 0.5 * data.x, rng.logistic(size=n) * np.exp(0.2 * data.b) / 2
    return data.assign(
        visits=np.where(is_zero, 0, rng.poisson(np.exp(2 + eta / 2) * rng.gamma(4, 0.25, n))),
        cost=np.where(is_zero, 0, data.amount),
        share=rng.beta(4 * np.exp(eta / 2), 4 * np.exp(-eta / 2)),
        vote=(eta + noise > 0) * 1,
        grade=np.digitize(eta + noise, [-0.5, 0.5]),
    )


def fit(name, data, right=RIGHT, **options):
    outcome, family, own = MODELS[name]
    return sw.fit(f"{outcome} ~ {right}", data, family, **own, **options)


def column(result, name="estimate"):
    return result[name].to_numpy()


def assert_same(first, second, rtol=1e-8, columns=("estimate", "std_error", "conf_low", "conf_high")):
    assert len(first) == len(second)
    for name in columns:
        np.testing.assert_allclose(column(first, name), column(second, name), rtol=rtol, atol=rtol * 1e-3, err_msg=name)


def refuses(pattern):
    return pytest.raises(sw.SlopewiseError, match=pattern)


def noted(result, words):
    return any(words in note for note in result.notes)


def assert_limits_hold(result):
    """Gives the number of rows that have limits."""
    estimate, low, high = (column(result, name) for name in ("estimate", "conf_low", "conf_high"))
    assert not ((low > estimate) | (high < estimate)).any()
    return np.count_nonzero(low <= high)
