"""How often each check flags a true model, and one with a planted fault: python benchmarks/check_rates.py [runs]

Outcomes are drawn by their quantiles from a normal score. In the clustered design 30% of that score's variance, and of
each predictor's, is shared within 40 clusters, so the rows are dependent and the model is still true of each. In the
weighted design the sampling weights are lognormal.
"""

import sys

import numpy as np
import polars as pl
from scipy import special, stats

import slopewise as sw
from slopewise.checks.check import CHECKS, FOCUS_CHECKS, run

ROWS, CLUSTERS = 800, 40
DESIGNS = {"independent": {}, "clustered": {"vcov": "~firm"}, "weighted": {"sample_weights": "w"}}
# The check, the family, and the fault that is planted.
CASES = [
    ("calibration", "logit", "a wave in the linear predictor"),
    ("link", "logit", "a cloglog link"),
    ("link", "poisson", "a square-root link"),
    ("linearity", "logit", "a square"),
    ("linearity", "linear", "a square"),
    ("linearity", "multinomial", "a square"),
    ("products", "logit", "a product"),
    ("dispersion", "poisson", "negative binomial counts"),
    ("dispersion", "trials", "beta-binomial successes"),
    ("dispersion", "linear", "a growing spread"),
    ("zeros", "poisson", "15% more zeros"),
    ("zeros", "negbin", "15% more zeros"),
    ("proportional odds", "ordered_logit", "a slope for each cut"),
    ("influential rows", "logit", "one wild value"),
    ("influential clusters", "linear", "one cluster with another slope"),
    ("collinearity", "logit", "a near copy"),
    ("overlap", "logit", "treatment that follows x"),
]


def outcome(family, fault, eta, x, u, rng):
    """`u` is uniform in every row."""
    if family == "logit":
        return u < (-np.expm1(-np.exp(2 * eta)) if fault == "a cloglog link" else special.expit(eta))
    if family == "linear":
        return eta + special.ndtri(u) * (np.exp(0.3 * eta) if fault == "a growing spread" else 1)
    if family == "trials":
        p = special.expit(eta)
        return stats.binom.ppf(u, 10, rng.beta(15 * p, 15 * (1 - p)) if fault else p)
    if family == "ordered_logit":
        return (u < special.expit(eta + 1)) * 1 + (u < special.expit(eta - 1 + (0.5 * x if fault else 0)))
    if family == "multinomial":
        shares = special.softmax([0 * eta, eta, -0.5 * eta], axis=0)
        return (u > shares.cumsum(axis=0)[:2]).sum(axis=0)
    mean = (1.6 + 0.5 * eta) ** 2 if fault == "a square-root link" else np.exp(1 + 0.6 * eta)
    is_spread = family == "negbin" or fault == "negative binomial counts"
    counts = stats.nbinom.ppf(u, 6, 6 / (6 + mean)) if is_spread else stats.poisson.ppf(u, mean)
    return counts * (rng.uniform(size=len(u)) > 0.15) if fault == "15% more zeros" else counts


def simulated(family, fault, design, rng):
    firm, shared = np.arange(ROWS) % CLUSTERS, 0.3 if design == "clustered" else 0
    x, z, noise, latent = np.sqrt(1 - shared) * rng.normal(size=(4, ROWS))
    x, z, noise, latent = np.array([x, z, noise, latent]) + np.sqrt(shared) * rng.normal(size=(4, CLUSTERS))[:, firm]
    z = x + 0.2 * z if fault == "a near copy" else z
    treated = (latent + (2 if fault == "treatment that follows x" else 0.3) * x > 0) * 1
    eta = -0.2 + 0.8 * x + 0.4 * z + 0.4 * treated
    eta += {
        "a wave in the linear predictor": 0.8 * np.sin(2.5 * eta),
        "a square": 0.35 * (x**2 - 1),
        "a product": 0.9 * treated * z,
        "one cluster with another slope": 6 * x * (firm == 0),
    }.get(fault, 0)
    y = outcome(family, fault, eta, x, special.ndtr(noise), rng)
    if fault == "one wild value":
        x[0], y[0] = 20, 0
    columns = {"y": y * 1, "x": x, "z": z, "treated": treated, "firm": firm, "w": rng.lognormal(0, 0.6, ROWS)}
    data = pl.DataFrame(columns).with_columns(n=10)
    options = {"family": "logit", "trials": "n"} if family == "trials" else {"family": family}
    return sw.fit("y ~ x + z + treated", data, **options, **DESIGNS[design])


def rate(check, family, fault, design, runs):
    """None where the check does not apply."""
    rng, flags = np.random.default_rng(0), []
    for _ in range(runs):
        model = simulated(family, fault, design, rng)
        is_focused = check in FOCUS_CHECKS
        found = run(
            check,
            (lambda m=model: FOCUS_CHECKS[check](m, "treated")) if is_focused else lambda m=model: CHECKS[check](m),
        )
        if not found:
            return None
        flags.append(any(finding.is_flagged for finding in found))
    return float(np.mean(flags))


def main(runs):
    print("| Check | Model | Planted fault | " + " | ".join(name.capitalize() for name in DESIGNS) + " |")
    print("|---|---|---|--:|--:|--:|")
    for check, family, fault in CASES:
        cells = []
        for design in DESIGNS:
            alarms = rate(check, family, None, design, runs)
            found = rate(check, family, fault, design, runs // 5)
            cells.append("" if alarms is None else f"{alarms:.1%} / {found:.0%}")
        print(f"| {check} | {family} | {fault} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 500)
