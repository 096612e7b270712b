"""Every family's derivatives against numerical ones. A family that is added to `FAMILIES` is tested unasked."""

import itertools

import numpy as np
import pytest

from slopewise.families import FAMILIES
from slopewise.families.beta import OtherBeta
from slopewise.families.binary import Cauchit, Loglog
from slopewise.families.curves import LinearPredictor
from slopewise.families.equations import Intercept
from slopewise.families.glm import Glm
from slopewise.families.links import LINKS
from slopewise.families.loglinear import LogLinear
from slopewise.families.negbin import NegativeBinomial
from slopewise.families.other_counts import GeneralisedPoisson, Geometric, NegativeBinomialP, Truncated
from slopewise.families.other_parts import CensoredHurdle, OtherZeroInflated
from slopewise.runtime.parallel import numerics

ROWS, STEP = 12, 1e-3
OPTIONS = ("nonparallel", "scale")


def variants(family):
    """The family, and all that its options and its boundaries make of it."""
    yield family
    for option in OPTIONS:
        if (extended := family.with_option(option)) not in (None, family):
            yield from variants(extended)
    for boundary in family.boundaries:
        if boundary.simpler:
            yield from variants(family.simpler(boundary))


def name_of(family):
    equations = "-".join(each.argument or each.name for each in family.equations)
    return f"{family.title if isinstance(family, Glm) else family.name}-{type(family).__name__}-{equations}"


PLAIN = [kind((0, 1, 2, 3) if kind.outcome_kind in ("categories", "ordered") else ()) for kind in FAMILIES.values()]
FOREIGN = [
    Loglog(),
    Cauchit(),
    OtherBeta(link_name="cloglog"),
    Geometric(),
    NegativeBinomialP(power=1.5),
    GeneralisedPoisson(power=2),
    Truncated(counts=NegativeBinomial()),
    Truncated(counts=NegativeBinomialP(), cutoff=2),
    OtherZeroInflated(counts=NegativeBinomialP(), zero_link="probit"),
    OtherZeroInflated(counts=GeneralisedPoisson()),
    CensoredHurdle(counts=NegativeBinomial(), zeros=NegativeBinomialP()),
    Glm(variance_parameter=1.5),
    Glm(link_name="power", link_parameter=-2, variance_parameter=3),
    Glm(link_name="power", link_parameter=0.5),
    Glm(link_name="probit", variance_parameter=0),
    Glm(link_name="log complement", variance_name="binomial"),
    Glm(link_name="negbin", link_parameter=0.7, variance_name="negbin", variance_parameter=0.7),
]
EVERY = {
    name_of(each): each for family in [*PLAIN, LogLinear(rate=0.7, shift=1.0), *FOREIGN] for each in variants(family)
}
QUANTITIES = {f"{name}-{kind}": (f, each) for name, f in EVERY.items() for kind, each in f.quantities.items()} | {
    f"{name}-counts": (family, quantity)
    for name, family in EVERY.items()
    if (quantity := family.count_probabilities([0, 1, 3, "1+", "3+"]))
}


def directions(family, seed):
    rng = np.random.default_rng(seed)
    return [rng.uniform(-1, 1, (len(equation.labels), ROWS)) for equation in family.equations]


def predictors(family):
    eta = directions(family, 0)
    for own, equation in zip(eta, family.equations, strict=True):
        if equation.intercept is Intercept.CUT_POINT:
            own[:] = 0.2 * own + np.linspace(1, -1, len(own))[:, None]
        if equation.intercept is Intercept.MOMENT:
            own += 5
        if equation.intercept is Intercept.PARAMETER:
            own[:] = 0.2 + 0.1 * own
        if isinstance(family, Glm):  # within the range of its link
            own += 2 if family.link_name == "power" else -2
        if equation.argument is None:  # the same in every row
            own[:] = own[:, :1]
    return eta


def as_in_a_fit(family, eta):
    return [own if each.argument else own[:, :1] for own, each in zip(eta, family.equations, strict=True)]


def outcomes(family):
    if family.levels or family.outcome_kind == "binary":
        return np.arange(ROWS) % (len(family.levels) or 2) * 1.0
    counts = np.arange(ROWS) // 2 * 1.0
    if isinstance(family, Glm | Truncated):
        return (counts + 0.5) / ROWS if isinstance(family, Glm) else counts + family.cutoff + 1
    return next(y for y in (counts, counts + 0.5, (counts + 0.5) / ROWS) if family.admits(y.min(), y.max()))


def numerical(function, eta, direction):
    """The five-point derivative along a direction."""

    def at(steps):
        return function([own + steps * STEP * change for own, change in zip(eta, direction, strict=True)])

    return (8 * (at(1) - at(-1)) - at(2) + at(-2)) / (12 * STEP)


def assert_close(found, expected):
    np.testing.assert_allclose(*np.broadcast_arrays(found, expected), rtol=1e-6, atol=1e-8, equal_nan=False)


def expansion(family, response, eta, order=3):
    return response.at([LinearPredictor(own) for own in as_in_a_fit(family, eta)], order)


def assert_derivatives(family, response, order):
    eta, along = predictors(family), [as_in_a_fit(family, directions(family, seed)) for seed in (1, 2, 3)]

    def derivative(count, eta):
        found = expansion(family, response, eta, order)
        return found.along(*along[:count]) if count else found.value

    for count in range(order):
        assert_close(derivative(count + 1, eta), numerical(lambda eta, n=count: derivative(n, eta), eta, along[count]))


@pytest.mark.parametrize("name", EVERY)
def test_score_and_curvature(name):
    family = EVERY[name]
    eta, y, direction = predictors(family), outcomes(family), directions(family, 1)
    direction = [np.broadcast_to(own, (len(own), ROWS)) for own in as_in_a_fit(family, direction)]

    def at(eta):
        with numerics():
            return family.contributions(as_in_a_fit(family, eta), y)

    flat = np.concatenate(direction)
    is_in_likelihood = [each.intercept is not Intercept.MOMENT for each in family.equations for _ in each.labels]
    slope = (at(eta).score * flat)[is_in_likelihood].sum(axis=0)
    assert_close(slope, numerical(lambda eta: at(eta).objective, eta, direction))
    assert_close(-(at(eta).curvature * flat).sum(axis=1), numerical(lambda eta: at(eta).score, eta, direction))


@pytest.mark.parametrize("name", QUANTITIES)
def test_quantities_to_third_order(name):
    family, quantity = QUANTITIES[name]
    assert_derivatives(family, quantity.response, 3)


@pytest.mark.parametrize("name", [name for name, (_, each) in QUANTITIES.items() if each.support == "probability"])
def test_complements(name):
    family, quantity = QUANTITIES[name]
    eta, complement = predictors(family), quantity.response.complement()
    assert_close(expansion(family, complement, eta).value, 1 - expansion(family, quantity.response, eta).value)
    assert_derivatives(family, complement, 3)


@pytest.mark.parametrize(
    "name",
    [
        name
        for name, (family, each) in QUANTITIES.items()
        if each.support != "any" and expansion(family, each.response, predictors(family)).value.all()
    ],
)
def test_logarithms(name):
    family, quantity = QUANTITIES[name]
    eta, logged = predictors(family), quantity.response.logged()
    assert_close(expansion(family, logged, eta).value, np.log(expansion(family, quantity.response, eta).value))
    assert_derivatives(family, logged, 2)


@pytest.mark.parametrize("name", [name for name, family in EVERY.items() if family.count_probabilities([0])])
def test_probabilities_of_counts_sum_to_one_and_give_the_means(name):
    family, counts = EVERY[name], np.arange(400)
    eta = predictors(family)
    p = expansion(family, family.count_probabilities(counts.tolist()).response, eta, 0).value
    mean, positive = (
        expansion(family, family.quantities.get(kind, family.quantities["response"]).response, eta).value
        for kind in ("response", "positive")
    )
    for found, expected in [(p.sum(axis=0), 1), (counts @ p, mean), (counts @ p / (1 - p[0]), positive)]:
        assert_close(found, expected)


def test_the_variants_are_found():
    names = [name.split("-") for name in EVERY]
    assert {name[0] for name in names} >= set(FAMILIES)
    assert set(OPTIONS) <= set(itertools.chain(*names))


@pytest.mark.parametrize("part", ["cdf", "log_cdf", "complement", "log_complement"])
@pytest.mark.parametrize("link", LINKS)
def test_every_derivative_that_a_link_gives(link, part):
    eta, curve = np.linspace(-2, 1.5, 8), getattr(LINKS[link], part)
    down, at, up = (list(itertools.islice(curve(LinearPredictor(eta + step)), 5)) for step in (-1e-5, 0, 1e-5))
    assert len(at) >= 4
    for order in range(1, len(at)):
        np.testing.assert_allclose(at[order], (up[order - 1] - down[order - 1]) / 2e-5, 1e-6, 1e-8)
