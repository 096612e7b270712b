"""Values from R, Stata and published tables. Each names its source; reference/recompute.py reruns those from R."""

import numpy as np
import pandas as pd
import pytest
from reference.compare import CASES, differences
from reference.tables import load

import slopewise as sw


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_agrees(case):
    scope = {"sw": sw, "np": np, "pd": pd, "data": load(case["data"]) if case.get("data") else None}
    exec(case.get("setup", ""), scope)
    scope["model"] = eval(case["model"], scope)
    result = eval(case["call"], scope)
    rows = [result] if isinstance(result, dict) else result.to_polars().to_dicts()
    assert len(rows) == case.get("count", len(rows))
    assert differences(case, rows, case["rtol"]) == []
