"""The stored cases, and how a result is held against one. A number in quotes is good to its last digit."""

import json
import math
from decimal import Decimal
from pathlib import Path

CASES = [case for file in sorted(Path(__file__).parent.glob("cases/*.json")) for case in json.loads(file.read_text())]


def same_label(got, want):
    return math.isclose(got, want) if isinstance(got, float) else str(got) == str(want)


def close(got, want, rtol):
    if got is None or want is None:
        return got is want
    slack = 0.51 * 10.0 ** Decimal(want).as_tuple().exponent if isinstance(want, str) else 1e-11
    return abs(got - float(want)) <= slack + rtol * abs(float(want))


def differences(case, rows, rtol):
    """A line for each stored value that the rows do not give. Rows with the same labels are taken in order."""
    left, lines = list(rows), []
    for expected in case["rows"]:
        labels = expected["where"]
        row = next((r for r in left if all(same_label(r.get(k), v) for k, v in labels.items())), None)
        if row is None:
            lines.append(f"no row has {labels}")
            continue
        left.remove(row)
        for column, want in expected["values"].items():
            if column not in row or not close(row[column], want, rtol):
                lines.append(f"{labels} {column}: {row.get(column, 'no such column')}, stored as {want}")
    return lines
