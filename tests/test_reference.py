"""Values from R, Stata and published tables. Each names its source; a number in quotes is good to its last digit."""

import json
import math
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from reference.tables import load

import slopewise as sw

CASES = [
    case
    for file in sorted(Path(__file__).parent.glob("reference/cases/*.json"))
    for case in json.loads(file.read_text())
]


def same_label(got, want):
    return math.isclose(got, want) if isinstance(got, float) else str(got) == str(want)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_agrees(case):
    scope = {"sw": sw, "np": np, "pd": pd, "data": load(case["data"]) if case.get("data") else None}
    exec(case.get("setup", ""), scope)
    scope["model"] = eval(case["model"], scope)
    result = eval(case["call"], scope)
    rows = [result] if isinstance(result, dict) else result.to_polars().to_dicts()
    assert len(rows) == case.get("count", len(rows))
    for expected in case["rows"]:
        row = next(r for r in rows if all(same_label(r[k], v) for k, v in expected["where"].items()))
        rows.remove(row)
        for column, want in expected["values"].items():
            if want is None:
                assert row[column] is None
                continue
            slack = 0.51 * 10.0 ** Decimal(want).as_tuple().exponent if isinstance(want, str) else 1e-11
            assert abs(row[column] - float(want)) <= slack + case["rtol"] * abs(float(want)), (expected, column)
