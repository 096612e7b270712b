"""How often intervals cover with crossed random effects, where the rows vary more than the model assumes.

`x` and the rare `w` vary within the groups, and `t` only between those of `a`. The argument is the number of samples.
"""

import sys

import numpy as np
from scipy.special import expit

import slopewise as sw


def covers(kind, seed):
    """For each coefficient, by the model's errors and then by the default."""
    rng, (a, b) = np.random.default_rng(seed), np.divmod(np.arange(500), 20)
    data = {"a": a, "b": b, "x": rng.normal(size=500), "w": (rng.random(500) < 0.1) * 1, "t": a % 2}
    effects, noise = rng.normal(0, 0.5, 25)[a] + rng.normal(0, 0.4, 20)[b], rng.normal(0, 0.7, 500)
    data["n"], truth = rng.integers(5, 40, 500), np.zeros(3)
    if kind == "Poisson counts":
        data["y"], options = rng.poisson(np.exp(1.5 + effects + noise)), {"family": "poisson"}
    elif kind == "Trials":
        data["y"], options = rng.binomial(data["n"], expit(effects + noise)), {"trials": "n"}
    else:
        data["y"], options = (rng.random(500) < 0.08 + 0.04 * effects + 0.4 * data["w"]) * 1, {"family": "linear"}
        truth[1] = 0.4
    model = sw.fit("y ~ x + w + t + (1 | a) + (1 | b)", data, **options)
    scale = "response" if options.get("family") == "linear" else "link"
    each = (sw.avg_slopes(model, ["x", "w", "t"], type=scale, vcov=vcov) for vcov in ("model", None))
    return [(own["conf_low"].to_numpy() <= truth) & (truth <= own["conf_high"].to_numpy()) for own in each]


if __name__ == "__main__":
    print('| Outcome | `"model"`: x, w, t | Default: x, w, t |\n|---|--:|--:|')
    for kind in ("Poisson counts", "Trials", "A linear model of 0/1"):
        rates = 100 * np.mean([covers(kind, seed) for seed in range(int(sys.argv[1]))], axis=0)
        print("|", " | ".join([kind, *(", ".join(f"{rate:.1f}" for rate in own) for own in rates)]), "|", flush=True)
