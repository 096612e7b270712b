"""The size of saved models, and the CPU time to fit, save and load them: python benchmarks/saved.py [ROWS]"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import slopewise as sw


def timed(job, *arguments, **options):
    start = time.process_time()
    return job(*arguments, **options), time.process_time() - start


def table(rows):
    rng = np.random.default_rng(0)
    data = {f"x{k}": rng.normal(size=rows) for k in range(5)}
    data |= {"firm": np.arange(rows) // 10, "year": np.arange(rows) % 10, "state": rng.integers(0, 50, rows)}
    data["amount"] = data["x0"] + np.sin(data["firm"]) + rng.normal(size=rows)
    return data | {"y": (data["amount"] > 0) * 1, "w": rng.uniform(1, 2, rows), "g": rng.integers(0, 200, rows)}


RIGHT = "x0 + x1 + x2 + x3 + x4"
JOBS = {
    "logit": (f"y ~ {RIGHT}", "logit", {}),
    "logit, weights (CR2)": (f"y ~ {RIGHT}", "logit", {"sample_weights": "w"}),
    "logit, 205 coefficients, 50 clusters": (f"y ~ {RIGHT} + C(g)", "logit", {"vcov": "~state"}),
    "fixed effects": (f"amount ~ {RIGHT} | firm", "linear", {}),
    "two fixed effects, clustered": (f"amount ~ {RIGHT} | firm + year", "linear", {"vcov": "~firm"}),
    "random intercepts": (f"amount ~ {RIGHT} + (1 | firm)", "linear", {}),
}

if __name__ == "__main__":
    data = table(int(sys.argv[1]) if len(sys.argv) > 1 else 200_000)
    print("| Model | Fit | Save | Load | Load with data | Size |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.json"
        sw.fit("y ~ x0", table(2000)).save(path)  # for the imports
        for name, (formula, family, options) in JOBS.items():
            model, fitting = timed(sw.fit, formula, data, family, **options)
            times = fitting, timed(model.save, path)[1], timed(sw.load, path)[1], timed(sw.load, path, data)[1]
            print(f"| {name} | {' | '.join(f'{own:.2f} s' for own in times)} | {path.stat().st_size / 1e3:,.0f} kB |")
