"""The keywords that every verb takes."""

import functools
import numbers
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypedDict, cast

import numpy as np

from slopewise import limits
from slopewise.builders.any_model import as_model
from slopewise.errors import P, SlopewiseError, T, require_choice
from slopewise.estimates.scales import Transform
from slopewise.inference.vcov import Unconditional, parse_vcov
from slopewise.predictors.base import Target
from slopewise.predictors.random import RANDOM, Random
from slopewise.public.model import Model
from slopewise.translations import RANDOM_WORDS

TRANSFORMS = {"exp": np.exp, "log": np.log, "ln": np.log}


class Options(TypedDict, total=False):
    """The keywords that every verb takes.

    Attributes:
        newdata: The rows to evaluate: a table, `"mean"`, `"median"`, `"atmeans"` or `"balanced"`. By default, the
            estimation sample.
        at: `{name: value or values}`, set for every row. One result for each combination.
        by: Columns to average within, as the rows are observed.
        where: A condition that picks the rows to evaluate or average over, such as `"treated == 1"`. It may use any
            column, with `and`, `or`, `not` and `in`. With `newdata="mean"`, the means are those of these rows.
        wts: Averaging weights: a column or an array. By default the fit's weights; `False` is none.
        type: `"response"` or `"link"`. In a zero-inflated or hurdle model also `"zero"`, the zero equation's
            probability; `"count"`, `exp(xb)`; and `"positive"`, the mean given more than zero.
        counts: In a model of counts, ask about the probabilities of these, as in `[0, 1, "2+"]`.
        random: With random effects: `"average"` integrates over them, for the population; `"zero"` is for the median
            group; and `"fitted"` for each row's own groups, with the uncertainty of their effects.
        vcov: The kind of standard error. By default the model's; `False` skips uncertainty.
        conf_level: By default 0.95.
        hypothesis: Passed on to `hypotheses`.
        transform: `"exp"` or a function, applied last to the estimate and its limits.
    """

    newdata: Any
    at: Mapping[str, Any] | None
    by: str | Sequence[str] | bool | None
    where: str | None
    wts: Any
    type: str
    counts: Sequence[int | str] | int | str | None
    random: str | None
    vcov: Any
    conf_level: float
    hypothesis: Any
    transform: str | Callable[[Any], Any] | None


def asked_of(model: object, options: Options) -> Model:
    """The model, predicting as `random` says."""
    found = as_model(model)
    if (random := options.get("random")) is None:
        return found
    require_choice("random", random, RANDOM, RANDOM_WORDS)
    if not found.predictor.groupings:
        if found.foreign is not None:  # which may be a mixed model of which only the fixed part is known
            found.estimated("random=")
        raise SlopewiseError(
            "random= is for models with random effects, such as (1 | group), and this has none. Drop it."
        )
    from slopewise.inference import mixed  # only then, for the sake of a cold start

    return mixed.given(found, cast(Random, random))


def for_model(model: Model, others: Collection[Model], options: Options) -> Options:
    """Among several models, `random` is for those that have random effects."""
    if model.predictor.groupings or not any(other.predictor.groupings for other in others):
        return options
    return cast(Options, {key: value for key, value in options.items() if key != "random"})


def settings_of(options: Options) -> dict[str, Any]:
    at = options.get("at")
    if at is not None and not isinstance(at, Mapping):
        raise SlopewiseError(
            f"at is a {type(at).__name__}. Give a dict such as {{'age': [30, 40]}}; rows go in newdata=."
        )
    return dict(at or {})


def _count(given: Any) -> int | str:
    text = f"{given:.0f}" if isinstance(given, numbers.Real) and given % 1 == 0 else str(given).strip()
    if not (match := re.fullmatch(r"([0-9]{1,12})\s*(\+?)", text)):
        raise SlopewiseError(f"counts has {given!r}. Give whole numbers from 0, or text such as '2+' for 2 or more.")
    limits.COUNT.check(int(match[1]), "counts=", "Ask for smaller counts, or for the mean.")
    return f"{int(match[1])}+" if match[2] else int(match[1])


def target_of(options: Options) -> Target:
    """From `type` and `counts`."""
    name, given = options.get("type") or "response", options.get("counts")
    if given is None:
        return Target(str(name))
    listed = as_list(given)
    if name != "response" or not listed:
        raise SlopewiseError("counts= lists the counts whose probabilities are wanted. Give some, and drop type=.")
    limits.OUTCOMES.check(len(listed), "counts=", "Ask for fewer, and end with a tail such as '10+'.")
    return Target(counts=tuple(dict.fromkeys(map(_count, listed))))


def transform_of(options: Options) -> Transform | None:
    transform = options.get("transform")
    if transform is None or callable(transform):
        return transform
    return TRANSFORMS[require_choice("transform", transform, TRANSFORMS)]


def as_list(given: Any) -> list[Any]:
    """For an argument that takes nothing, one thing or several."""
    if given is None:
        return []
    return list(given) if isinstance(given, Collection) and not isinstance(given, str) else [given]


def group_names(by: Any) -> list[str]:
    names = [] if by is None or isinstance(by, bool) else [by] if isinstance(by, str) else by
    if not isinstance(names, Collection) or not all(isinstance(name, str) for name in names):
        raise SlopewiseError("by must be the name of a column, or a list of names. Add the groups to the table first.")
    return list(dict.fromkeys(map(str, names)))


def without_options(*names: str) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """For a verb to which some of `Options` do not apply: they are refused, and its help leaves them out."""

    def decorate(verb: Callable[P, T]) -> Callable[P, T]:
        @functools.wraps(verb)
        def checked(*args: P.args, **kwargs: P.kwargs) -> T:
            if given := [name for name in names if kwargs.get(name) is not None]:
                raise SlopewiseError(
                    f"{given[0]}= does not apply to {verb.__name__}. Drop it, and set other variables with at=."
                )
            return verb(*args, **kwargs)

        vars(checked)["refused_options"] = names
        return checked

    return decorate


def refuse_unconditional(options: Options, job: str) -> None:
    if isinstance(parse_vcov(options.get("vcov")), Unconditional):
        raise SlopewiseError(f"{job} is no average over rows, so vcov='unconditional' does not apply. Use 'robust'.")
