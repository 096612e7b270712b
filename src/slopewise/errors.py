"""The one error that bad input raises, and the wording that its messages share."""

import difflib
import functools
import inspect
import typing
from collections.abc import Callable, Collection, Iterable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class SlopewiseError(ValueError):
    """Bad input. The message names the culprit, the cause and the way out."""


def listing(items: Iterable[object], most: int = 8) -> str:
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def counted(number: float, noun: str, plural: str | None = None) -> str:
    return f"{number:,.0f} {noun if number == 1 else plural or f'{noun}s'}"


def unknown(what: str, name: object, known: Iterable[object]) -> SlopewiseError:
    """The refusal of a misspelt name, with the nearest ones."""
    names = [str(item) for item in known]
    folded = {item.casefold(): item for item in names[:5000]}
    near = [folded[match] for match in difflib.get_close_matches(str(name).casefold()[:200], folded)]
    if near:
        return SlopewiseError(f"There is no {what} {name!r}. Did you mean {' or '.join(map(repr, near))}?")
    return SlopewiseError(f"There is no {what} {name!r}. Choose from: {listing(names, 20) or '(none)'}.")


def require_choice(what: str, name: object, known: Collection[str]) -> str:
    if not isinstance(name, str) or name not in known:
        raise unknown(what, name, known)
    return name


def checks_keywords(function: Callable[P, T]) -> Callable[P, T]:
    """Refuse a misspelt keyword with the nearest names, also among the keys of `**options: Unpack[...]`."""
    known: list[str] = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            known += typing.get_args(parameter.annotation)[0].__annotations__
        else:
            known.append(parameter.name)

    @functools.wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> T:
        for keyword in kwargs:
            if keyword not in known:
                raise unknown(f"{function.__name__}() argument", keyword, known)
        return function(*args, **kwargs)

    return checked
