"""The line of Python that makes a model again, which the report prints."""

import inspect
from collections.abc import Callable
from typing import Any

from slopewise.sampling.survey import Survey

_MAY_HOLD_ROWS = ("data", "freq_weights", "sample_weights")


def _written(name: str, value: Any) -> str:
    """What cannot be written out stands as a variable of that name, for the reader to define."""
    if name in _MAY_HOLD_ROWS and not isinstance(value, str):
        return name
    return repr(value) if isinstance(value, str | int | float | list | tuple | Survey) else name


def recipe(builder: Callable[..., Any], /, *written: str, **keywords: Any) -> str:
    """`written` are the first arguments, as code. Keywords that have their defaults are left out."""
    parameters, arguments = inspect.signature(builder).parameters, list(written)
    for name, value in keywords.items():
        default = parameters[name].default
        if type(value) is not type(default) or value != default:
            arguments.append(f"{name}={_written(name, value)}")
    return f"sw.{builder.__name__}({', '.join(arguments)})"
