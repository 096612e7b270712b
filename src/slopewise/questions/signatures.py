"""What `help` and tab completion show of a verb: each of `Options` by name, in place of `**options`."""

import inspect
import re
import typing
from collections.abc import Callable, Collection
from typing import Any

from slopewise.questions.options import Options

_DEFAULTS = {"type": "response", "conf_level": 0.95}  # and None for the rest
_ATTRIBUTE = re.compile(r"^    (\w+): .*(?:\n        .*)*", re.MULTILINE)
_POINTER = re.compile(r"\n    \*\*options: .*")


def _with_keywords(text: str, names: Collection[str]) -> str:
    described = [match[0] for match in _ATTRIBUTE.finditer(inspect.getdoc(Options) or "") if match[1] in names]
    body, heading, example = _POINTER.sub("", text).partition("\n\nExample:")
    return "\n".join([body, "", "Keyword Args:", *described]) + heading + example


def spell_out(verb: Callable[..., Any]) -> None:
    """Annotations are left out, since their full names would bury the arguments."""
    own = inspect.signature(verb).parameters.values()
    parameters = [each.replace(annotation=each.empty) for each in own]
    if any(typing.get_args(each.annotation) == (Options,) for each in own if each.kind is each.VAR_KEYWORD):
        left_out = {*getattr(verb, "refused_options", ()), *(each.name for each in own)}
        names = [name for name in Options.__annotations__ if name not in left_out]
        parameters[-1:] = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=_DEFAULTS.get(name)) for name in names
        ]
        verb.__doc__ = _with_keywords(inspect.getdoc(verb) or "", names)
    vars(verb)["__signature__"] = inspect.Signature(parameters)
