"""How often a mixed model's 95% intervals hold the truth, in percent.

python benchmarks/mixed_coverage.py [SAMPLES]

`x` varies within groups and `t` between them. The truth is the population's, at the rows of the sample.
An sd that is estimated as 0 has no limits, and is left out.
"""

import sys
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import special

import slopewise as sw

NODES, WEIGHTS = special.roots_hermitenorm(40)
MEANS = {"logit": special.expit, "poisson": np.exp, "linear": np.positive}


class Design(NamedTuple):
    family: str
    groups: int
    size: int
    sd: float
    slope_sd: float = 0
    crossed_sd: float = 0

    @property
    def formula(self):
        own = "(1 + x | g)" if self.slope_sd else "(1 | g)"
        return f"y ~ x + t + {own}" + (" + (1 | item)" if self.crossed_sd else "")

    def mean(self, x, t):
        sd = np.sqrt(self.sd**2 + (self.slope_sd * x) ** 2 + self.crossed_sd**2)
        eta = (-0.5 + 0.5 * x + 0.6 * t)[:, None] + sd[:, None] * NODES
        return MEANS[self.family](eta).mean(axis=0) @ WEIGHTS / WEIGHTS.sum()

    def sample(self, rng):
        g, item = np.divmod(np.arange(self.groups * self.size), self.size)
        x, t = rng.normal(size=len(g)), g % 2
        own, slope = rng.normal(size=(2, self.groups))[:, g]
        eta = -0.5 + (0.5 + self.slope_sd * slope) * x + 0.6 * t + self.sd * own
        mean = MEANS[self.family](eta + self.crossed_sd * rng.normal(size=self.size)[item])
        draw = {"logit": lambda p: rng.binomial(1, p), "poisson": rng.poisson, "linear": rng.normal}[self.family]
        return pl.DataFrame({"y": draw(mean), "x": x, "t": t, "g": g, "item": item})


DESIGNS = {
    "200 pairs, sd 1": Design("logit", 200, 2, 1),
    "200 pairs, sd 2.5": Design("logit", 200, 2, 2.5),
    "12 groups of 30, sd 0.3": Design("logit", 12, 30, 0.3),
    "12 groups of 30, sd 1": Design("logit", 12, 30, 1),
    "12 groups of 40, with slopes": Design("logit", 12, 40, 0.8, slope_sd=0.4),
    "12 groups of 20, Poisson": Design("poisson", 12, 20, 0.5),
    "12 groups of 20, linear": Design("linear", 12, 20, 0.6),
    "12 crossed with 30": Design("logit", 12, 30, 0.8, crossed_sd=0.8),
    "60 crossed with 15": Design("logit", 60, 15, 1, crossed_sd=0.7),
}


def covered(design, seed):
    data = design.sample(np.random.default_rng([18, seed]))
    model, x, t = sw.fit(design.formula, data, design.family), data["x"].to_numpy(), data["t"].to_numpy()
    slope = (design.mean(x + 1e-5, t) - design.mean(x - 1e-5, t)) / 2e-5
    truths = np.array([slope, design.mean(x, 1) - design.mean(x, 0), design.mean(x, t)])
    results = sw.avg_slopes(model, ["x", "t"]), sw.avg_predictions(model)
    low, high = (np.concatenate([own[side] for own in results]) for side in ("conf_low", "conf_high"))
    sd = model.coefficients().to_polars().row(by_predicate=pl.col("term") == "sd(Intercept|g)", named=True)
    holds_sd = np.nan if sd["conf_low"] is None else sd["conf_low"] <= design.sd <= sd["conf_high"]
    return [*((low <= truths) & (truths <= high)), holds_sd]


def main(samples=1000):
    print("| Design | Slope of `x` | Effect of `t` | Average prediction | sd |\n|---|--:|--:|--:|--:|")
    for name, design in DESIGNS.items():
        shares = 100 * np.nanmean([covered(design, seed) for seed in range(int(samples))], axis=0)
        print(f"| {name} |", *(f"{share:.1f} |" for share in shares), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
