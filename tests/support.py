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


def fit(family, data, right=RIGHT, **options):
    return sw.fit(f"{OUTCOMES[family]} ~ {right}", data, family.replace("loglinear", "linear"), **options)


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
