"""The one error that bad input raises, and the wording that its messages share."""

import difflib
import functools
import inspect
import re
import typing
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import ParamSpec, TypeVar

from slopewise.translations import ARGUMENT_WORDS, SWITCH_ADVICE, advice_for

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


def _is_slip(given: str, name: str) -> bool:
    """One letter wrong, or two in a long word, or the start of the name.

    Another first letter or digit makes another word, as with ologit and logit, female and male, or HC4 and HC3.
    """
    if sorted(given) == sorted(name):
        return True
    if given[:1] != name[:1] or re.findall(r"\d", given) != re.findall(r"\d", name):
        return False
    kept = sum(block.size for block in difflib.SequenceMatcher(None, given, name).get_matching_blocks())
    is_start = len(given) > 3 and name.startswith(given)
    length = max(len(given), len(name))
    return is_start or length - kept <= (2 if length > 6 else 1)


def _meant(given: str, names: Iterable[str]) -> list[str]:
    """The names that it may be a slip for, or else those of which it is one word."""
    given, folded = given.casefold()[:200], {name.casefold(): name for name in names}
    if given in folded:
        return [folded[given]]
    near = [name for name in difflib.get_close_matches(given, folded, n=10) if _is_slip(given, name)]
    return [folded[name] for name in near or (name for name in folded if given in re.split(r"[\W_]+", name))][:3]


def unknown(
    what: str, name: object, known: Iterable[object], translations: Mapping[str, str] | None = None
) -> SlopewiseError:
    """The refusal of a name: with ours for another tool's word, or with those that it may be a slip for."""
    names = [str(item) for item in known]
    if translations and (advice := advice_for(name, translations)):
        return SlopewiseError(f"There is no {what} {name!r}. {advice}")
    if near := _meant(str(name), names[:5000]):
        return SlopewiseError(f"There is no {what} {name!r}. Did you mean {' or '.join(map(repr, near))}?")
    return SlopewiseError(f"There is no {what} {name!r}. Choose from: {listing(names, 20) or '(none)'}.")


def require_choice(
    what: str, name: object, known: Collection[str], translations: Mapping[str, str] | None = None
) -> str:
    if not isinstance(name, str) or name not in known:
        raise unknown(what, name, known, translations)
    return name


def checks_keywords(function: Callable[P, T]) -> Callable[P, T]:
    """Refuse an unknown keyword as `unknown` does, also among the keys of `**options: Unpack[...]`.

    Refuse text or a list for a switch too, since "no" would count as true.
    """
    known: list[str] = []
    parameters = inspect.signature(function).parameters.values()
    switches = {parameter.name for parameter in parameters if parameter.annotation is bool}
    for parameter in parameters:
        if parameter.kind is parameter.VAR_KEYWORD:
            known += typing.get_args(parameter.annotation)[0].__annotations__
        else:
            known.append(parameter.name)

    @functools.wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> T:
        for keyword, value in kwargs.items():
            if keyword not in known:
                raise unknown(f"{function.__name__}() argument", keyword, known, ARGUMENT_WORDS)
            if keyword in switches and isinstance(value, str | list | tuple):
                raise SlopewiseError(f"{keyword} is {value!r}. Give True or False{SWITCH_ADVICE.get(keyword, '')}.")
        return function(*args, **kwargs)

    return checked
