"""One table of the usual changes, as SPost's mchange gives."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Unpack

from slopewise.errors import checks_keywords, require_choice
from slopewise.public.estimates import Estimates
from slopewise.public.model import Model
from slopewise.questions import contrasts
from slopewise.questions.effects import sides
from slopewise.questions.options import Options
from slopewise.questions.request import Request

AMOUNTS = ("+1", "+sd", "marginal", "range", "iqr")


def _of_amount(model: Model, name: str, amount: str, centered: bool) -> contrasts.Contrasts:
    if amount == "marginal":
        return contrasts.derivative(name, amount)
    if amount == "+sd":
        return contrasts.step(name, contrasts.standard_deviation(model, model.variables[name]), centered, amount)
    how = {"+1": 1, "range": "minmax", "iqr": "iqr"}[amount]
    return dataclasses.replace(contrasts.discrete(model, name, how, centered), labels=[amount])


@checks_keywords
def changes(
    model: Model | Any,
    variables: Any = None,
    *,
    amounts: Sequence[str] = ("+1", "+sd", "marginal"),
    centered: bool = False,
    **options: Unpack[Options],
) -> Estimates:
    """Average changes, with the predictions from and to: each amount for a number, and all pairs for a factor.

    `amounts` are `"+1"`, `"+sd"` (from each row's own value), `"marginal"`, `"range"` and `"iqr"`.
    """
    request = Request(model, options, averaged=True)
    listed = [amounts] if isinstance(amounts, str) else amounts or [""]
    wanted, each = [require_choice("amount", amount, AMOUNTS) for amount in listed], []
    for name, how in contrasts.chosen(request.model, variables).items():
        if how is not None or request.model.variables[name].is_discrete:
            each.append(contrasts.discrete(request.model, name, "pairwise" if how is None else how, centered))
        else:
            each += [_of_amount(request.model, name, amount, centered) for amount in wanted]
    parts = [request.part(one) for one in each]
    measured = request.measure(parts)
    return request.result("comparisons", parts, measured, sides(measured))
