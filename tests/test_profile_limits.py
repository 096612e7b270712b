"""At a profile limit, a general optimiser finds the likelihood lower by the critical value."""

import numpy as np
import pytest
from reference.tables import public
from scipy import optimize, special, stats
from support import column, refuses

import slopewise as sw

CARS = public("datasets", "mtcars").assign(three=lambda cars: (cars.gear == 3) * 1, hp=lambda cars: cars.hp / 100)
CRITICAL = stats.chi2.ppf(0.95, 1)


def highest(height, start, held=None, value=None):
    def fall(free):
        return -height(free if held is None else np.insert(free, held, value))

    start = start if held is None else np.delete(start, held)
    return -optimize.minimize(fall, start, method="Nelder-Mead", options={"xatol": 1e-6, "fatol": 1e-9}).fun


def logit_height(names, is_firth=False):
    x, y = np.column_stack([np.ones(32), CARS[names]]), CARS.am.to_numpy()

    def height(b):
        eta = x @ b
        weights = special.expit(eta) * special.expit(-eta)
        penalty = np.linalg.slogdet(x.T * weights @ x)[1] / 2 if is_firth else 0
        return y @ eta - np.logaddexp(0, eta).sum() + penalty

    return height


def assert_at_limits(height, start, result, rows, stored=lambda row, value: value):
    top = highest(height, start)
    for row in rows:
        for end in filter(np.isfinite, (result["conf_low"][row], result["conf_high"][row])):
            assert 2 * (top - highest(height, start, row, stored(row, end))) == pytest.approx(CRITICAL, abs=1e-4)


def test_firth_has_the_penalised_profile_by_default():
    model, height = sw.fit("am ~ hp + three", CARS, firth=True), logit_height(["hp", "three"], True)
    found = model.coefficients()
    assert np.isfinite(column(found, "conf_low") + column(found, "conf_high")).all()
    assert_at_limits(height, column(found), found, range(3))
    statistic = 2 * (height(column(found)) - highest(height, column(found), 2, 0))
    assert found["p_value"][2] == pytest.approx(stats.chi2.sf(statistic, 1), rel=1e-4)
    np.testing.assert_allclose(column(model.coefficients(True), "conf_low"), np.exp(column(found, "conf_low")))
    wald = model.coefficients(limits="wald")
    np.testing.assert_allclose(column(wald, "conf_high") - column(wald), 1.959964 * column(wald, "std_error"))


def test_a_separated_level_is_bounded_on_one_side():
    found = sw.fit("am ~ hp + three", CARS).coefficients(limits="profile")
    assert found["conf_low"][2] == -np.inf
    assert -10 < found["conf_high"][2] < 0
    assert_at_limits(logit_height(["hp", "three"]), np.array([0.1, 1, -8]), found, range(3))


def test_cut_points():
    found = sw.fit("gear ~ wt", CARS, "ordered_logit").coefficients(limits="profile")

    def height(b):
        below = special.expit(np.array([-np.inf, b[1], b[2], np.inf])[:, None] - b[0] * CARS.wt.to_numpy())
        return np.log(np.maximum(np.diff(below, axis=0)[CARS.gear - 3, np.arange(32)], 1e-300)).sum()

    assert np.isfinite(column(found, "conf_low") + column(found, "conf_high")).all()
    assert_at_limits(height, column(found), found, [0])


def test_alpha():
    cars = CARS.assign(y=np.rint(CARS.disp / 5))
    found = sw.fit("y ~ hp", cars, "negbin").coefficients(limits="profile")

    def height(b):
        size, mean = np.exp(-b[2]), np.exp(b[0] + b[1] * cars.hp.to_numpy())
        return stats.nbinom.logpmf(cars.y.to_numpy(), size, size / (size + mean)).sum()

    start = np.array([*column(found)[:2], np.log(found["estimate"][2])])
    assert 0 < found["conf_low"][2] < found["conf_high"][2] < 1
    assert_at_limits(height, start, found, [1, 2], lambda row, value: np.log(value) if row == 2 else value)


def test_other_errors_and_other_words_are_refused():
    with refuses("take the likelihood as true"):
        sw.fit("am ~ hp", CARS, vcov="robust").coefficients(limits="profile")
    with refuses("limits"):
        sw.fit("am ~ hp", CARS).coefficients(limits="profiled")
