"""How often the 95% limits of a bootstrap that refits hold the truth: python benchmarks/black_box_coverage.py [SAMPLES]

A learner shrinks its effects, so there are two targets: the true effect, and the learner's own mean over samples.
"""

import sys

import numpy as np
from lightgbm import LGBMClassifier
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import slopewise as sw

ROWS, DRAWS = 500, 100


def learners():
    return {
        "Ridge logit": LogisticRegression(),
        "Boosted trees": LGBMClassifier(n_estimators=30, learning_rate=0.15, num_leaves=4, n_jobs=1, verbose=-1),
        "Random forest": LGBMClassifier(
            boosting_type="rf", n_estimators=30, min_child_samples=5, num_leaves=64, subsample=0.632,
            subsample_freq=1, n_jobs=1, verbose=-1,
        ),
    }  # fmt: skip


def risk(x, treated, z):
    return expit(-0.5 + 0.8 * x + 0.7 * treated + 0.5 * (z * z - 1))


def sample(rng, rows):
    columns = rng.normal(size=rows), rng.integers(0, 2, rows), rng.normal(size=rows)
    return np.column_stack(columns), (rng.random(rows) < risk(*columns)) * 1


def truths():
    """The centred slope of the number, and the effect of the binary."""
    x, treated, z = sample(np.random.default_rng(0), 1_000_000)[0].T
    slope = (risk(x + 0.25, treated, z) - risk(x - 0.25, treated, z)).mean() / 0.5
    return np.array([slope, (risk(x, 1, z) - risk(x, 0, z)).mean()])


def main(samples):
    truth = truths()
    print("Learner, effect, truth, mean estimate, error / spread, covers its mean, covers the truth, null limits")
    for name, learner in learners().items():
        found = []
        for seed in range(samples):
            X, y = sample(np.random.default_rng([1, seed]), ROWS)
            model = sw.from_sklearn(learner.set_params(random_state=seed).fit(X, y), X, y)
            result = sw.avg_slopes(model, ["x0", "x1"], vcov=sw.Bootstrap(DRAWS, seed=seed))
            found.append(result.to_polars()["estimate", "std_error", "conf_low", "conf_high"].to_numpy())
        estimate, error, low, high = np.transpose(found, (2, 0, 1))
        mean = estimate.mean(axis=0)
        covers = [((low <= target) & (target <= high)).mean(axis=0) for target in (mean, truth)]
        figures = [truth, mean, error.mean(axis=0) / estimate.std(axis=0, ddof=1), *covers, np.isnan(low).mean(axis=0)]
        for effect, own in zip(("slope", "binary"), np.transpose(figures), strict=True):
            print(name, effect, *(f"{figure:.3f}" for figure in own), sep=", ", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100)
