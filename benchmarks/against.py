"""Times the jobs of wide.py and jobs.py in this source tree and in another, such as a checkout of the last release.

The two take turns, each on one thread, and the least CPU time counts, so a busy machine does little harm.
"""

import argparse
import multiprocessing
import os
import re
import statistics
import sys
import tempfile
import time
import warnings
from pathlib import Path

HERE = Path(__file__).parent


def cpu_seconds():
    """With those of finished child processes, such as the command line."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def all_jobs(rows, folder):
    import jobs
    import run
    import wide
    import workloads

    if rows:
        yield from wide.jobs(rows, folder, vcov="model")  # named, so that trees with other defaults do the same work
        return
    for job, workload, *_ in run.JOBS:
        table, formula = jobs.load(workload)
        yield f"{job}, {workload}", jobs.slopewise(job, workloads.as_pandas(table), formula)


def serve(source, rows, pipe):
    """Sends each job's name, and then a time whenever it is asked for one: None for a job that this tree lacks."""
    sys.path.insert(0, source)
    os.environ["PYTHONPATH"] = source
    warnings.simplefilter("ignore")
    from slopewise import SlopewiseError

    with tempfile.TemporaryDirectory() as folder:
        for name, call in all_jobs(rows, Path(folder)):
            pipe.send(name)
            while pipe.recv():
                start = cpu_seconds()
                try:
                    call()
                    pipe.send(cpu_seconds() - start)
                except (SlopewiseError, TypeError, AttributeError):
                    pipe.send(None)
    pipe.send(None)


def least_times(pipes, seconds):
    rounds, started = [], time.perf_counter()
    while len(rounds) < 3 or time.perf_counter() - started < seconds:
        rounds.append([])
        for pipe in pipes:
            pipe.send(True)
            rounds[-1].append(pipe.recv())
            if rounds[-1][-1] is None:
                return None
    return [min(times) for times in zip(*rounds, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", help="the other tree's src folder")
    parser.add_argument("--rows", type=int, default=100_000, help="for the jobs of wide.py; 0 for those of jobs.py")
    parser.add_argument("--seconds", type=float, default=0.3, help="to spend on each job")
    parser.add_argument("-k", default="", help="only the jobs whose name matches this regular expression")
    given, pipes, ratios = parser.parse_args(), [], []
    os.environ.update(SLOPEWISE_THREADS="1", OMP_NUM_THREADS="1", POLARS_MAX_THREADS="1")
    for source in (given.other, str(HERE.parent / "src")):
        near, far = multiprocessing.Pipe()
        multiprocessing.Process(target=serve, args=(source, given.rows, far), daemon=True).start()
        far.close()
        pipes.append(near)
    print("| Job | Other (ms) | This (ms) | Ratio |\n|---|--:|--:|--:|")
    while name := [pipe.recv() for pipe in pipes][-1]:
        if re.search(given.k, name) and (times := least_times(pipes, given.seconds)):
            ratios.append(times[1] / times[0])
            print(f"| {name} | {1000 * times[0]:.2f} | {1000 * times[1]:.2f} | {ratios[-1]:.2f} |", flush=True)
        for pipe in pipes:
            pipe.send(False)
    print(f"\nMedian ratio: {statistics.median(ratios):.2f}")


if __name__ == "__main__":
    main()
