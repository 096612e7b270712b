"""Tests on a result or on a model's coefficients."""

from collections.abc import Sequence
from typing import Any

from slopewise.builders.any_model import as_model
from slopewise.errors import checks_keywords
from slopewise.estimates.hypotheses import test
from slopewise.estimates.result import Estimates
from slopewise.model import Model


def _whole_term(model: Model, hypothesis: Any) -> Any:
    """The name of a factor, spline or product stands for each of its coefficients."""
    groups = [group for group in model.design.groups if isinstance(hypothesis, str) and group.label == hypothesis]
    names = {model.design.names[column] for group in groups for column in group.columns}
    return [f"b{row}" for row, (_, name) in enumerate(model.parameter_labels()) if name in names] or hypothesis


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
            `"reference"`, `"sequential"` or `"pairwise"`; or a weight matrix with a row for each test. For a model,
            also the name of a whole term, such as `"g:x"`.
        by: Columns within which `"reference"`, `"sequential"` and `"pairwise"` compare.
        joint: Give one Wald test of all the rows.
        equivalence: `(low, high)`: adds `p_value_equiv`, from two one-sided tests.
        multcomp: `"holm"`, `"bonferroni"`, `"fdr"`, or `"sup-t"` for simultaneous limits.
    """
    if isinstance(estimates_or_model, Estimates):
        return test(estimates_or_model, hypothesis, by, joint, equivalence, multcomp)
    model = as_model(estimates_or_model)
    return test(model.coefficients(), _whole_term(model, hypothesis), by, joint, equivalence, multcomp)
