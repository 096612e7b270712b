"""Tests on a result or on a model's coefficients."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from slopewise.arrays import Array
from slopewise.builders.any_model import as_model
from slopewise.design.formula import is_factor_call, single_term
from slopewise.errors import SlopewiseError, checks_keywords
from slopewise.estimates.equations import qualified
from slopewise.estimates.gradients import Gradients
from slopewise.estimates.hypotheses import test
from slopewise.estimates.numbers import Numbers
from slopewise.estimates.rubin import Matching, pool
from slopewise.estimates.spread import DeltaMethod
from slopewise.families.equations import Intercept
from slopewise.model import FittedModel
from slopewise.notes import Note, Topic
from slopewise.predictors.quoting import Quoted
from slopewise.public.estimates import Estimates

Factors = frozenset[str]


def _spelling(text: str) -> Factors | None:
    """The factors of a term, however it is written: C(g):x is x:g."""
    try:
        atoms = single_term(text)
    except SlopewiseError:
        return None
    plain = (atom.arguments[0] if is_factor_call(atom) and atom.arguments else atom for atom in atoms)
    return frozenset(map(repr, plain))


def _term_rows(model: FittedModel, hypothesis: Any) -> list[int] | None:
    """If the hypothesis names whole terms, the rows of their coefficients, in every equation or in the one named."""
    names = [hypothesis] if isinstance(hypothesis, str) else hypothesis
    if not isinstance(names, list | tuple) or not names or not all(isinstance(name, str) for name in names):
        return None
    listed, rows = Quoted(model.predictor).coefficients, list[int]()
    for name in names:
        spelling, columns = _spelling(name), set[tuple[int, int]]()
        for index, design in enumerate(model.specification.designs):
            equation = model.specification.equations[index].name
            for group in design.groups:
                if name in (group.label, qualified(equation, group.label)) or (
                    spelling is not None and spelling == _group_spelling(group.label)
                ):
                    columns.update((index, column) for column in group.columns)
        own = [
            row
            for row, each in enumerate(listed)
            if (each.equation, each.column) in columns and each.role is Intercept.ORDINARY
        ]
        if not (own := own or [row for row, each in enumerate(listed) if each.term == name]):
            if any(
                other == name or spelling == _group_spelling(other) for other in model.predictor.absorbed if spelling
            ):
                raise SlopewiseError(
                    f"The effects of {name} are absorbed, so they have no coefficients to test. Fit the model without "
                    "them too, and use sw.lr_test."
                )
            return None
        rows += own
    return list(dict.fromkeys(rows))


def _group_spelling(label: str) -> Factors | None:
    """A design labels a column that needs backticks without them."""
    return _spelling(label) or _spelling(":".join(f"`{part}`" for part in label.split(":")))


def _combinations(model: FittedModel, rows: list[int], weights: Array) -> Numbers:
    """`weights` is (combinations, those coefficients)."""
    quoted, covariance = Quoted(model.predictor.of_coefficients), model.covariance
    assert covariance is not None
    gradients = Gradients(weights @ quoted.changes(model.predictor.coefficient_changes(covariance.root))[rows])
    return Numbers(weights @ quoted.values[rows], DeltaMethod(gradients, covariance.variance))


def _is_unsettled(model: FittedModel) -> bool:
    """Whether the data leave some coefficients open, and in every imputation the same."""
    found = (each.predictor.of_coefficients.estimability for each in model.fits if each.covariance)
    spaces = [own.unseen for own in found if own]
    if len(spaces) < len(model.fits) or len({own.shape for own in spaces}) > 1:
        return False
    first = np.linalg.qr(spaces[0])[0]
    return all(
        np.abs(own - first @ (first.T @ own)).max(initial=0) <= 1e-7 * np.abs(own).max(initial=0) for own in spaces[1:]
    )


def _estimable_part(model: FittedModel, coefficients: Estimates, rows: list[int]) -> Estimates:
    """The combinations of those coefficients that the data settle, which are all that a joint test can use."""
    first = model.fits[0].predictor.of_coefficients
    estimability, quoted = first.estimability, Quoted(first)
    assert estimability is not None
    # In units of the columns' lengths, the settled combinations are those orthogonal to what the data cannot see.
    lengths = estimability.lengths[quoted.positions[rows], None]
    every = quoted.changes(estimability.unseen) * estimability.lengths[quoted.positions, None]
    unseen = np.linalg.qr(every)[0][rows]
    vectors, sizes, _ = np.linalg.svd(unseen)
    weights = (vectors[:, np.count_nonzero(sizes > 1e-7) :] * lengths).T
    if not len(weights):
        raise SlopewiseError("The data settle none of that term's coefficients, so it cannot be tested. See the notes.")
    parts = [_combinations(each, rows, weights) for each in model.fits]
    numbers = pool(parts, Matching.in_order(len(parts), len(weights))) if model.imputations else parts[0]
    note = f"The data settle only {len(weights):,} of the {len(rows):,} coefficients, so the test is of those."
    return Estimates.of([], numbers, coefficients.meaning, [*coefficients.notes, Note(Topic.COLLINEARITY, note)])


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
            also the name of a whole term, such as `"g:x"`, or a list of them.
        by: Columns within which `"reference"`, `"sequential"` and `"pairwise"` compare.
        joint: Give one Wald test of all the rows.
        equivalence: `(low, high)`: adds `p_value_equiv`, from two one-sided tests.
        multcomp: `"holm"`, `"bonferroni"`, `"fdr"`, or `"sup-t"` for simultaneous limits.

    Example:
        >>> model = sw.fit("sex ~ body_mass_g + species", "example:penguins")
        >>> pairs = sw.hypotheses(sw.avg_predictions(model, "species"), "pairwise", multcomp="holm")
        >>> test = sw.hypotheses(model, "species", joint=True)
    """
    if isinstance(estimates_or_model, Estimates):
        return test(estimates_or_model, hypothesis, by, joint, equivalence, multcomp)
    model = as_model(estimates_or_model)
    coefficients, rows = model.coefficients(limits="wald"), _term_rows(model, hypothesis)
    if (components := model.predictor.components) and rows is None:
        if isinstance(hypothesis, str) and hypothesis in [own.term for own in components if own.kind == "sd"]:
            raise SlopewiseError(
                f"A Wald test of {hypothesis} against 0, the edge of its range, is not valid. Use sw.lr_test."
            )
        rows = list(range(len(coefficients) - len(components))) if hypothesis is None and joint else None
    if rows is None:
        return test(coefficients, hypothesis, by, joint, equivalence, multcomp)
    if joint and _is_unsettled(model):
        part = _estimable_part(model, coefficients, rows)
        if len(part) < len(rows):
            return test(part, None, by, joint, equivalence, multcomp)
    return test(coefficients, [f"b{row}" for row in rows], by, joint, equivalence, multcomp)
