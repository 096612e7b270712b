"""Average effects of several models in one table."""

from collections.abc import Mapping
from typing import Any, Unpack

from slopewise.builders.any_model import as_model
from slopewise.errors import SlopewiseError, checks_keywords, unknown
from slopewise.inference.joint import check_same_rows, with_joint_covariance
from slopewise.inference.vcov import (
    DEFAULT,
    Bootstrap,
    Drawn,
    NoErrors,
    SharedBootstrap,
    Unconditional,
    Vcov,
    parse_vcov,
)
from slopewise.model import FittedModel
from slopewise.public.estimates import Estimates
from slopewise.questions.ask import ask_each
from slopewise.questions.effects import slopes_question
from slopewise.questions.options import Options
from slopewise.questions.question import Setting


def _shared(vcov: Vcov) -> Vcov:
    """What to ask each model with, once they have their joint covariance."""
    if isinstance(vcov, Drawn):
        return (SharedBootstrap(**vars(vcov)) if isinstance(vcov, Bootstrap) else vcov).seeded()
    return vcov if isinstance(vcov, NoErrors | Unconditional) else DEFAULT


def _own_variables(model: FittedModel, variables: Any) -> Any:
    if variables is None:
        return None
    wanted = (
        dict(variables)
        if isinstance(variables, Mapping)
        else dict.fromkeys([variables] if isinstance(variables, str) else variables)
    )
    return {name: how for name, how in wanted.items() if name in model.variables}


@checks_keywords
def compare_models(
    models: Mapping[str, Any], variables: Any = None, *, slope: str = "dydx", **options: Unpack[Options]
) -> Estimates:
    """Average slopes of models fitted to the same rows, in one table with a joint robust covariance.

    Pass the result to `hypotheses`, with `"pairwise"` and `by=["term", "contrast"]` (and `"outcome"`, if there is
    one), to test whether the models differ.
    """
    if not isinstance(models, Mapping) or len(models) < 2:
        raise SlopewiseError(
            "compare_models needs a dict of two or more named models, such as {'logit': m1, 'lpm': m2}."
        )
    fitted: dict[str, FittedModel] = {str(name): as_model(model) for name, model in models.items()}
    check_same_rows(fitted)
    known = [name for model in fitted.values() for name in model.variables]
    for name in [variables] if isinstance(variables, str) else variables or ():
        if name not in known:
            raise unknown("predictor", name, dict.fromkeys(known))
    vcov = parse_vcov(options.get("vcov"))
    fitted, vcov = with_joint_covariance(fitted, vcov), _shared(vcov)
    questions = {}
    for name, model in fitted.items():
        if (own := _own_variables(model, variables)) == {}:
            raise SlopewiseError(
                f"The model {name!r} has none of the variables asked for. Leave it out, or add one of its own."
            )
        setting = Setting.of(model, {**options, "vcov": vcov}, averaged=True)
        questions[name] = slopes_question(model, setting, own, slope)
    return ask_each(questions, fitted)
