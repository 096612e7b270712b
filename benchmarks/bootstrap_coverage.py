"""How often a bootstrap of few clusters covers an average effect of 0, with and without Student's t."""

import sys

import numpy as np
from default_coverage import clustered, unequal

import slopewise as sw

DESIGNS = {
    "8 clusters, logit": clustered([40] * 8),
    "12 unequal clusters, linear": clustered(unequal(12), family="linear"),
    "4 treated of 40 clusters, linear": clustered([20] * 40, 4, "linear"),
}


def covers(design, seed):
    data, family, options = design(np.random.default_rng(seed))
    result = sw.avg_slopes(sw.fit("y ~ t + u + x", data, family, **options), "t", vcov=sw.Bootstrap(199, seed))
    low, high = result.numbers.spread.limits(0.95)
    return low[0] <= 0 <= high[0], result["conf_low"][0] <= 0 <= result["conf_high"][0]


if __name__ == "__main__":
    print("| Design | Percentiles | Widened |\n|---|--:|--:|")
    for name, design in DESIGNS.items():
        plain, widened = 100 * np.mean([covers(design, seed) for seed in range(int(sys.argv[1]))], axis=0)
        print(f"| {name} | {plain:.1f} | {widened:.1f} |", flush=True)
