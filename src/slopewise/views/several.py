"""One question put to several models, for a figure that sets them side by side."""

from collections.abc import Callable, Mapping
from typing import Any, cast

from slopewise.builders.any_model import as_model
from slopewise.errors import SlopewiseError
from slopewise.estimates.numbers import unrelated
from slopewise.present import model_table
from slopewise.public.estimates import Estimates
from slopewise.public.model import Model
from slopewise.questions.ask import side_by_side
from slopewise.questions.options import Options, asked_of, for_model

Models = Mapping[str, Model]


def named_models(given: Any, options: Options) -> Models:
    """A model, or a dict or list of them. Those of a list go by their kinds if these differ, and else by numbers."""
    if isinstance(given, Mapping):
        found = {str(name): as_model(model) for name, model in given.items()}
    else:
        models = [as_model(model) for model in (given if isinstance(given, list | tuple) else [given])]
        found = {model_table.kind(model): model for model in models}
        if len(found) < len(models):
            found = {f"({number})": model for number, model in enumerate(models, 1)}
    if not found:
        raise SlopewiseError("There is no model to plot. Give one, or a dict such as {'Logit': m1, 'Boosted': m2}.")
    return {name: asked_of(model, for_model(model, found.values(), options)) for name, model in found.items()}


def leading(models: Models) -> Model:
    """The one whose rows give a figure its ranges and its observed points."""
    return next((model for model in models.values() if model.sample), next(iter(models.values())))


def asked_of_each(models: Models, ask: Callable[..., Estimates], *arguments: Any, **options: Any) -> Estimates:
    """Each keeps its own errors, and nothing is known of how they covary."""
    if len(models) == 1:
        return ask(leading(models), *arguments, **options)
    if given := [name for name in ("hypothesis", "transform") if options.get(name) is not None]:
        raise SlopewiseError(f"{given[0]}= applies to a plot of one model. To test models, use sw.compare_models.")
    results = {}
    for name, model in models.items():
        try:
            results[name] = ask(model, *arguments, **for_model(model, models.values(), cast(Options, options)))
        except SlopewiseError as error:
            raise SlopewiseError(f"In the model {name!r}: {error}") from error
    if len({result.keys for result in results.values()}) > 1:
        raise SlopewiseError("Some of the models predict several outcomes, and some one. Plot them apart.")
    return side_by_side(results, unrelated([result.numbers for result in results.values() if result.numbers]))
