"""A profile beside scikit-learn's brute-force partial dependence, in CPU seconds on one thread.

OMP_NUM_THREADS=1 python benchmarks/black_box_speed.py [ROWS]
"""

import sys
import time

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.inspection import partial_dependence
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier

import slopewise as sw

LEARNERS = {
    "Boosted trees": HistGradientBoostingClassifier(max_iter=40, early_stopping=False),
    "Random forest": RandomForestClassifier(20, min_samples_leaf=20, random_state=0),
    "Neural network": MLPClassifier(32, tol=0.01, random_state=0),
    "Naive Bayes": GaussianNB(),
}


def seconds(job, *arguments, **options):
    """The least of three runs, and the result."""
    times = []
    for _ in range(3):
        start, result = time.process_time(), job(*arguments, **options)
        times.append(time.process_time() - start)
    return min(times), result


def main(rows):
    rng = np.random.default_rng(0)
    tables = {
        "continuous": rng.normal(size=(rows, 6)),
        "discrete": rng.integers(0, [20, 2, 3, 4, 5, 6], (rows, 6)) * 1.0,
    }
    print("Data, learner, scikit-learn, from_sklearn, profile, both / scikit-learn")
    for kind, matrix in tables.items():
        X = pd.DataFrame(matrix).add_prefix("x")
        y = rng.logistic(size=rows) < ((X - X.mean()) / X.std()) @ np.linspace(1, 0.2, 6)
        for name, learner in LEARNERS.items():
            learner.fit(X, y)
            theirs, expected = seconds(partial_dependence, learner, X, ["x0"], method="brute", grid_resolution=25)
            building, model = seconds(sw.from_sklearn, learner, X, y)
            ours, result = seconds(sw.avg_predictions, model, at={"x0": expected.grid_values[0]})
            np.testing.assert_allclose(result["estimate"], expected.average[0])
            figures = theirs, building, ours, (building + ours) / theirs
            print(kind, name, *(f"{figure:.3f}" for figure in figures), sep=", ", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 20_000)
