"""Tests on a result or on a model's coefficients."""

from collections.abc import Sequence
from typing import Any

from slopewise.builders.any_model import as_model
from slopewise.errors import checks_keywords
from slopewise.estimates.hypotheses import test
from slopewise.estimates.result import Estimates


@checks_keywords
def hypotheses(
    estimates_or_model: Estimates | Any,
    hypothesis: Any = None,
    *,
    by: str | Sequence[str] | None = None,
    joint: bool = False,
    equivalence: Sequence[float] | None = None,
    multcomp: str | None = None,
) -> Estimates:
    """Test or contrast the rows of a result, or a model's coefficients.

    Args:
        estimates_or_model: Any result, or a model.
        hypothesis: A null value; an equation, or a list of them, in `b0`, `b1`, ... or in term names;
            `"reference"`, `"sequential"` or `"pairwise"`; or a weight matrix with a row for each test.
        by: Columns within which `"reference"`, `"sequential"` and `"pairwise"` compare.
        joint: Give one Wald test of all the rows.
        equivalence: `(low, high)`: adds `p_value_equiv`, from two one-sided tests.
        multcomp: `"holm"`, `"bonferroni"`, `"fdr"`, or `"sup-t"` for simultaneous limits.
    """
    result = (
        estimates_or_model if isinstance(estimates_or_model, Estimates) else as_model(estimates_or_model).coefficients()
    )
    return test(result, hypothesis, by, joint, equivalence, multcomp)
