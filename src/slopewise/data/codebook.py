"""The user's names for variables, terms and levels: the argument `labels`."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from slopewise.data.variables import Variable, level_series
from slopewise.errors import SlopewiseError, unknown
from slopewise.sources.table import Level, level_text

Labels = Mapping[str, str | Mapping[Any, str] | tuple[str, Mapping[Any, str]]]
LevelsOf = Callable[[str], tuple[Level, ...] | None]
"""The values that a column takes; None if they are not known."""

_ONE_LEVEL = re.compile(r"(.+?)\[(.*)\]", re.DOTALL)
_NAME = re.compile(r"`([^`]+)`|(?<![\w.'\"])([^\W\d][\w.]*+)(?![('\"])")
_POWER = re.compile(r"I\((.+?) *(?:\*\*|\^) *([23])\)")


def _squeezed(term: str) -> str:
    return "".join(term.split())


@dataclass(frozen=True)
class Codebook:
    """Only ever shown: no table of numbers holds these names, and no argument takes them."""

    titles: Mapping[str, str] = field(default_factory=dict)  # of variables and terms
    levels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # by variable, and by the level as text

    def __or__(self, newer: "Codebook") -> "Codebook":
        levels = {name: {**self.levels.get(name, {}), **own} for name, own in newer.levels.items()}
        return Codebook({**self.titles, **newer.titles}, {**self.levels, **levels})

    def title(self, name: str) -> str:
        return self.titles.get(name, name)

    def level(self, name: str, level: Level) -> Any:
        """Its label, or else the level itself."""
        own = self.levels.get(name)
        return own.get(level_text(level), level) if own and level is not None else level

    def term(self, text: str) -> str:
        """A variable or an expression, such as "log(Income)" for `log(inc)`."""
        if given := self.titles.get(text) or self.titles.get(_squeezed(text)):
            return given
        if (power := _POWER.fullmatch(text)) and power[1] in self.titles:
            return self.titles[power[1]] + {"2": "²", "3": "³"}[power[2]]
        return _NAME.sub(lambda match: self.titles.get(match[1] or match[2], match[0]), text)


def _text(label: object, name: str) -> str:
    if not isinstance(label, str) or not label.strip():
        raise SlopewiseError(
            f"The label of {name} is {label!r}. Give text, a dict of levels such as {{'f': 'Women'}}, or both, as in "
            "('Sex', {'f': 'Women'})."
        )
    return label


def _spellings(level: Level) -> set[str]:
    """A result may hold True as 1, and the numeral 0.50 as 0.5."""
    found = {level_text(level), level_text(level_series("", (level,))[0])}
    return found | {str(int(level))} if isinstance(level, bool) else found


def _level_labels(name: str, given: Mapping[Any, Any], levels: tuple[Level, ...] | None) -> dict[str, str]:
    labels = {level: _text(label, f"{name}[{level}]") for level, label in given.items()}
    if levels is not None:
        variable = Variable(name, "factor", levels)
        labels = {levels[variable.code(level)]: label for level, label in labels.items()}
    shown = [labels.get(level, level_text(level)) for level in levels or labels]
    if twice := [label for label in labels.values() if shown.count(label) > 1]:
        raise SlopewiseError(
            f"Two levels of {name} would both be called {twice[0]!r}. Give each its own label, or merge them in the "
            "data."
        )
    return {spelling: label for level, label in labels.items() for spelling in _spellings(level)}


def _known(key: object, names: Collection[str]) -> str:
    """An expression need not be in this model, so that one dict serves all the models of a paper."""
    if isinstance(key, str) and (key in names or key == "Intercept"):
        return key
    if isinstance(key, str) and ("(" in key or ":" in key):
        mentioned = [quoted or bare for quoted, bare in _NAME.findall(key)]
        if any(name in names for name in mentioned):
            return _squeezed(key)
    raise unknown("column to label named", key, names)


def parse_labels(labels: Labels, names: Collection[str], levels_of: LevelsOf) -> Codebook:
    if not isinstance(labels, Mapping):
        raise SlopewiseError(
            f"labels is {labels!r}. Give a dict, such as {{'inc': 'Income', 'sex': {{'f': 'Women'}}}}."
        )
    titles: dict[str, str] = {}
    levels: dict[str, dict[Any, Any]] = {}
    for key, given in labels.items():
        if key not in names and (one := _ONE_LEVEL.fullmatch(str(key))):
            levels.setdefault(_known(one[1], names), {})[one[2]] = given
            continue
        name = _known(key, names)
        is_pair = isinstance(given, tuple | list) and len(given) == 2 and isinstance(given[1], Mapping)
        if not isinstance(given, Mapping):
            titles[name] = _text(given[0] if is_pair else given, name)
        if is_pair or isinstance(given, Mapping):
            levels.setdefault(name, {}).update(given[1] if is_pair else given)  # type: ignore[arg-type]
    return Codebook(titles, {name: _level_labels(name, own, levels_of(name)) for name, own in levels.items()})
