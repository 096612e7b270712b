"""A fit with fixed effects and all its average effects, clustered, beside the fit alone in fixest and pyfixest.

python benchmarks/absorbed_speed.py [--r RSCRIPT] [--python PYTHON_WITH_PYFIXEST] [--cpu]
python benchmarks/absorbed_speed.py --shapes
python benchmarks/absorbed_speed.py --memory FAMILY [--stream]

Each time is the least of three runs. `--cpu` counts processor time, which other work on the machine disturbs less; set
SLOPEWISE_THREADS=1 and OMP_NUM_THREADS=1 with it.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
import timeit

import polars as pl
import workloads

import slopewise as sw

OUTCOMES = {"linear": "amount", "poisson": "count", "logit": "y"}
FIXEST = {"linear": "feols(f, d", "poisson": "fepois(f, d", "logit": "feglm(f, d, binomial()"}
PYFIXEST = """
import sys, time, timeit, pandas, pyfixest
path, formula, cluster, clock = sys.argv[1:]
data, options = pandas.read_csv(path), {"vcov": {"CRV1": cluster}, "demeaner": pyfixest.LsmrDemeaner()}
timer = timeit.Timer(lambda: pyfixest.fepois(formula, data, **options), timer=getattr(time, clock))
print(min(timer.repeat(3, 1)))
"""


def job(workload, family, rows=1_000_000):
    data, formula = getattr(workloads, workload)(rows)
    return data, f"{OUTCOMES[family]} ~{formula.partition('~')[2]}", formula.partition("|")[2].split()[0]


def ours(formula, data, family, vcov, clock):
    def run():
        return str(sw.avg_slopes(sw.fit(formula, data, family, vcov=vcov)))

    return min(timeit.repeat(run, timer=getattr(time, clock), number=1, repeat=3))


def last_number(*command):
    return float(subprocess.run(command, capture_output=True, check=True).stdout.split()[-1])


def fixest(rscript, path, formula, family, cluster, clock):
    threads, part = (1, "1:2") if clock == "process_time" else (0, "3")
    script = f"library(fixest); setFixest_nthreads({threads}); d <- read.csv('{path}'); f <- {formula}; "
    script += f"cat(min(replicate(3, sum(system.time({FIXEST[family]}, cluster=~{cluster}))[{part}]))))"
    return last_number(rscript, "-e", script)


def beside_peers(options, clock):
    print("workload  family       CR1      CR2     peer")
    for workload, family in [*(("panel", family) for family in OUTCOMES), ("workers", "poisson")]:
        data, formula, cluster = job(workload, family)
        seconds = [ours(formula, data, family, f"{kind}~{cluster}", clock) for kind in ("CR1", "CR2")]
        with tempfile.NamedTemporaryFile(suffix=".csv") as file:
            data.write_csv(file.name)
            if workload == "panel" and options.r:
                seconds.append(fixest(options.r, file.name, formula, family, cluster, clock))
            if workload == "workers" and options.python:
                seconds.append(last_number(options.python, "-c", PYFIXEST, file.name, formula, cluster, clock))
        print(f"{workload:9} {family:8}", *(f"{own:7.2f}s" for own in seconds), flush=True)


def shapes(clock):
    data, formula, _ = job("panel", "poisson")
    tables = {
        "shuffled": data.sample(fraction=1, shuffle=True, seed=1),
        "text IDs": data.with_columns(person="p" + pl.col("person").cast(str)),
        "unbalanced, 60%": data.sample(fraction=0.6, seed=1).sort("person"),
        "2,000 rows": data[:2000],
        "50 people": data.with_columns(pl.col("person") % 50),
    }
    for name, table in tables.items():
        print(f"{name:16}{ours(formula, table, 'poisson', '~person', clock):7.3f}s", flush=True)


def memory(family, is_streamed):
    """The peak of the whole process, on ten million rows. A stream is ten files, written one at a time."""
    with tempfile.TemporaryDirectory() as folder:
        data, formula, _ = job("panel", family, 1_000_000 if is_streamed else 10_000_000)
        if is_streamed:
            for number in range(10):
                data.with_columns(pl.col("person") + 50_000 * number).write_parquet(f"{folder}/{number}.parquet")
            data = f"{folder}/*.parquet"
        print(sw.avg_slopes(sw.fit(formula, data, family, vcov="~person")))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"{peak / 1e9:.2f} GB, {time.process_time():.1f} s of processor time")


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    for name in ("--r", "--python", "--memory"):
        parser.add_argument(name)
    for name in ("--cpu", "--shapes", "--stream"):
        parser.add_argument(name, action="store_true")
    options = parser.parse_args()
    clock = "process_time" if options.cpu else "perf_counter"
    if options.memory:
        memory(options.memory, options.stream)
    elif options.shapes:
        shapes(clock)
    else:
        beside_peers(options, clock)


if __name__ == "__main__":
    main()
