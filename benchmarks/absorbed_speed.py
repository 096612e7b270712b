"""A fit with fixed effects and all its average effects, clustered, beside the fit alone in R's fixest.

python benchmarks/absorbed_speed.py [RSCRIPT]
"""

import statistics
import subprocess
import sys
import tempfile
import timeit

import workloads

import slopewise as sw

JOBS = [
    ("panel", "amount", "linear", "feols(f, d, cluster=g)"),
    ("panel", "count", "poisson", "fepois(f, d, cluster=g)"),
    ("panel", "y", "logit", "feglm(f, d, binomial(), cluster=g)"),
    ("workers", "count", "poisson", "fepois(f, d, cluster=g)"),
]


def ours(formula, data, family, vcov):
    seconds = timeit.repeat(lambda: sw.avg_slopes(sw.fit(formula, data, family, vcov=vcov)), number=1, repeat=3)
    return statistics.median(seconds)


def theirs(rscript, formula, data, call, cluster):
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        data.write_csv(file.name)
        script = f"library(fixest); d <- read.csv('{file.name}'); f <- {formula}; g <- ~{cluster}; "
        script += f"cat(system.time({call})[['elapsed']])"
        return float(subprocess.run([rscript, "-e", script], capture_output=True, check=True).stdout)


def main(rscript=None):
    print("workload  family       CR1      CR2   fixest")
    for name, outcome, family, call in JOBS:
        data, formula = getattr(workloads, name)()
        formula, cluster = f"{outcome} ~{formula.partition('~')[2]}", formula.partition("|")[2].split()[0]
        ours(formula, data[:2000], family, None)  # for the imports
        seconds = [ours(formula, data, family, f"{kind}~{cluster}") for kind in ("CR1", "CR2")]
        seconds += [theirs(rscript, formula, data, call, cluster)] if rscript else []
        print(f"{name:9} {family:8}", *(f"{own:7.2f}s" for own in seconds), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
