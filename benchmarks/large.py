"""The fit and all average effects of the `survey` model on Parquet that is streamed: time and peak memory."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import polars as pl
import workloads
from memory import megabytes

import slopewise as sw

PART_ROWS = 1_000_000


def write(folder, rows):
    """Parts of one million rows, and all of them as a single file too. Each part has its own coefficients."""
    for number in range(rows // PART_ROWS):
        workloads.survey(PART_ROWS, seed=number)[0].write_parquet(folder / f"part{number:03}.parquet")
    pl.scan_parquet(folder / "part*.parquet").sink_parquet(folder / "whole.parquet")


def measure(kind, folder):
    """In a process of its own, so that its peak memory is the job's."""
    data = {"glob": f"{folder}/part*.parquet", "one file": f"{folder}/whole.parquet"}.get(kind)
    start = time.perf_counter()
    model = sw.fit(workloads.survey(1)[1], data or pl.scan_parquet(f"{folder}/part*.parquet"))
    fitted = time.perf_counter()
    sw.avg_slopes(model)
    print(
        f"| {model.nobs:,} | {kind} | {fitted - start:.1f} | {time.perf_counter() - fitted:.1f} | {megabytes():.0f} |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millions", type=int, nargs="+", default=[10, 30])
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.measure:
        measure(*given.measure)
        return
    print(
        "| Rows | Source | Fit (s) | Average effects (s) | Peak memory of the process (MB) |\n|--:|---|--:|--:|--:|",
        flush=True,
    )
    for millions in given.millions:
        with tempfile.TemporaryDirectory() as folder:
            write(Path(folder), millions * PART_ROWS)
            for kind in ("glob", "one file", "LazyFrame"):
                subprocess.run([sys.executable, __file__, "--measure", kind, folder], check=True)


if __name__ == "__main__":
    main()
