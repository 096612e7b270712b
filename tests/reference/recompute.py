"""Recompute in R every reference value that came from R, and report those that differ from the stored ones.

    python tests/reference/recompute.py            # every script in tests/reference/r
    python tests/reference/recompute.py surveys    # one of them

It needs Rscript, with alpaca, estimatr, fixest, glmmTMB, jsonlite, lmerTest, logistf, marginaleffects, mice, numDeriv,
sandwich and survey.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from compare import CASES, differences
from tables import load

SCRIPTS = Path(__file__).resolve().parent / "r"
# Tighter than any case's own tolerance, which also allows for a different method or for simulation.
TOLERANCE = 1e-7


def run(scripts, cases):
    """The rows that the scripts record, by the id of their case."""
    with tempfile.TemporaryDirectory() as folder:
        for name in {case["data"] for case in cases}:
            load(name).to_csv(Path(folder, f"{name.replace('/', '-')}.csv"), index=False)
        for script in scripts:
            print(f"Running {script}.R", flush=True)
            files = [SCRIPTS / "methods.R", SCRIPTS / f"{script}.R"]
            subprocess.run(["Rscript", "-e", "for (f in commandArgs(TRUE)) source(f)", *files], cwd=folder, check=True)
        records = map(json.loads, Path(folder, "results.jsonl").read_text().splitlines())
        return {record["id"]: record["rows"] for record in records}


def main(chosen):
    cases = [case for case in CASES if case["source"].startswith("R ")]
    results = run(chosen or sorted(file.stem for file in SCRIPTS.glob("*.R") if file.stem != "methods"), cases)
    if chosen:
        cases = [case for case in cases if case["id"] in results]
    agreeing = 0
    for case in cases:
        lines = differences(case, results[case["id"]], TOLERANCE) if case["id"] in results else ["no script records it"]
        if lines:
            print(case["id"], *lines, sep="\n    ")
        else:
            agreeing += 1
    print(f"R reproduces {agreeing} of {len(cases)} cases.")
    return 0 if agreeing == len(cases) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
