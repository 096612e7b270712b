"""One table of the usual changes, as SPost's mchange gives."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Unpack

from slopewise.errors import checks_keywords, require_choice
from slopewise.model import FittedModel
from slopewise.public.estimates import Estimates
from slopewise.public.model import Model
from slopewise.questions import contrasts
from slopewise.questions.ask import ask
from slopewise.questions.effects import compared_predictions
from slopewise.questions.options import Options, asked_of
from slopewise.questions.question import Question, Setting

AMOUNTS = ("+1", "+sd", "marginal", "range", "iqr")


def _of_amount(model: FittedModel, name: str, amount: str, centered: bool) -> contrasts.Contrasts:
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

    Example:
        >>> model = sw.fit("sex ~ body_mass_g + species", "example:penguins")
        >>> result = sw.changes(model, amounts=["+sd", "iqr"])
    """
    model = asked_of(model, options)
    setting = Setting.of(model, options, averaged=True)
    listed = [amounts] if isinstance(amounts, str) else amounts or [""]
    wanted, each = [require_choice("amount", amount, AMOUNTS) for amount in listed], []
    for name, how in contrasts.chosen(model, variables).items():
        if how is not None or model.variables[name].is_discrete:
            each.append(contrasts.discrete(model, name, "pairwise" if how is None else how, centered))
        else:
            each += [_of_amount(model, name, amount, centered) for amount in wanted]
    meaning, effects = model.meaning("comparisons", setting.target), [setting.effect(one) for one in each]
    return ask(Question(setting, meaning, effects, each, beside=[compared_predictions]), model)
