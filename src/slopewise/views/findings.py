"""An overview in sentences. Every variable has its say, whatever its p-value."""

from slopewise.design.terms import Categorical
from slopewise.errors import SlopewiseError
from slopewise.estimates.result import rows_by
from slopewise.present import sentences
from slopewise.public.estimates import Estimates
from slopewise.public.model import Model
from slopewise.questions.hypotheses import hypotheses
from slopewise.views.overview import Overview

_MOST_ROWS = 3  # of one term, that each get a sentence
_MOST_OF_FOCUS = 8


def rows_by_term(result: Estimates) -> dict[str, list[int]]:
    return {term: rows for (term,), rows in rows_by(result, ["term"]).items()}


def _terms_holding(model: Model, name: str) -> list[str]:
    """The labels of the formula's terms that hold a factor."""
    groups = (group for design in model.specification.designs for group in design.groups)
    holding = (own for own in groups if any(isinstance(part, Categorical) and part.name == name for part in own.parts))
    return list(dict.fromkeys(group.label for group in holding))


def _joint_test(overview: Overview, result: Estimates, term: str, rows: list[int]) -> Estimates | None:
    """Of a factor's coefficients, which are nearer to normal than its effects, where those have the same errors."""
    try:
        if overview.has_own_errors and (terms := _terms_holding(overview.model, term)):
            found = hypotheses(overview.model, terms, joint=True)
        else:
            found = hypotheses(result, [f"b{row}" for row in rows], joint=True)
    except SlopewiseError:
        return None
    return found if found["p_value"].is_finite().all() and not found["p_value"].has_nulls() else None


def _about_term(overview: Overview, result: Estimates, term: str, rows: list[int], most: int) -> list[str]:
    if len(rows) <= most:
        return sentences.about_rows(result, rows)
    if result["contrast"].gather(rows).n_unique() > 1:
        return [sentences.about_range(result, rows, _joint_test(overview, result, term, rows))]
    # One change, for many outcomes or groups.
    estimates = result["estimate"].gather(rows)
    ends = sorted({rows[estimates.arg_min() or 0], rows[estimates.arg_max() or 0]})
    return [" ".join([*sentences.about_rows(result, ends), f"The other {len(rows) - len(ends):,} are in the table."])]


def about_terms(overview: Overview, result: Estimates, without: str | None = None) -> list[str]:
    if "term" not in result:  # with no predictors, there is only a prediction
        return sentences.findings(result)
    terms = {term: rows for term, rows in rows_by_term(result).items() if term != without}
    return [line for term, rows in terms.items() for line in _about_term(overview, result, term, rows, _MOST_ROWS)]


def about_focus(overview: Overview) -> list[str]:
    if (focus := overview.focus) is None:
        return []
    lines = []
    for result in (overview.effects, *overview.by_type.values()):
        if rows := rows_by_term(result).get(focus):
            lines += _about_term(overview, result, focus, rows, _MOST_OF_FOCUS)
    return lines


def about_others(overview: Overview) -> list[str]:
    return about_terms(overview, overview.effects, without=overview.focus)
