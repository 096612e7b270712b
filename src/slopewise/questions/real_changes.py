"""For a curved or skewed number, a slope per unit describes no real change, so its sentence gives one."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.errors import SlopewiseError
from slopewise.estimates.result import RealChange, Result
from slopewise.model import FittedModel
from slopewise.questions.link_scale import moderators
from slopewise.questions.question import Question

_MOST_SKEWNESS = 2.0  # that of an exponential distribution
# The first of these pairs of quantiles that differ is used.
_SPANS = {
    (0.25, 0.75): "its quartiles",
    (0.1, 0.9): "its 10th and 90th percentiles",
    (0.01, 0.99): "its 1st and 99th percentiles",
    (0.0, 1.0): "its extremes",
}


def _unit_misleads(model: FittedModel, name: str) -> bool:
    """Whether the number enters through a curve, has a long tail, or spans less than one unit."""
    moments = model.variables[name].moments
    if model.variables[name].is_discrete or model.sample is None or moments is None or not moments.squares:
        return False
    if name not in model.specification.plain_columns and moderators(model, name) is None:
        return True
    if model.family.name == "linear" and model.family.ratio is None:
        return False
    scores = (model.sample.glimpse[name] - moments.mean) / moments.sd(model.sample.nobs)
    return moments.high - moments.low <= 1 or abs(float(np.mean(scores * scores * scores))) > _MOST_SKEWNESS


def _ends(model: FittedModel, name: str) -> tuple[Any, str]:
    """Two values that the data hold, to the digits that a sentence should give, and what they are."""
    assert model.sample is not None
    variable = model.variables[name]
    pairs = np.reshape(model.sample.quantiles(name, [share for span in _SPANS for share in span]), (-1, 2))
    ends, words = next(((own, words) for own, words in zip(pairs, _SPANS.values(), strict=True) if own[0] < own[1]))
    if variable.clock:
        return variable.settings(variable.clock.rounded(ends, ends[1] - ends[0])), words
    digits = 3 + math.floor(math.log10(max(np.abs(ends).max() / (ends[1] - ends[0]), 1)))
    return [end if end.is_integer() else float(f"{end:.{digits}g}") for end in ends.tolist()], words


@dataclass(eq=False)
class RealChanges:
    """They take passes over the rows, so they are worked out only when a sentence needs them."""

    model: FittedModel
    asked: Sequence[str]
    compare: Callable[[Mapping[str, Any]], Result]

    @functools.cached_property
    def names(self) -> list[str]:
        return [name for name in self.asked if _unit_misleads(self.model, name)]

    @functools.cached_property
    def _found(self) -> dict[str, RealChange]:
        found = {}
        for name in self.names:
            try:
                ends, words = _ends(self.model, name)
                found[name] = RealChange(self.compare({name: ends}), words)
            except SlopewiseError:  # as where the formula is undefined for some row: the slope's own sentence stands
                continue
        return found

    def get(self, name: str, /) -> RealChange | None:
        return self._found.get(name) if name in self.names else None

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self._found,)  # a pickled result holds no rows


def real_changes(
    model: FittedModel, question: Question, compare: Callable[[Mapping[str, Any]], Result]
) -> RealChanges | None:
    """For average slopes over the sample. `compare` asks the same question of a change between two values."""
    setting = question.setting
    is_plain = setting.hypothesis is None and setting.transform is None and setting.rows.newdata is None
    if question.meaning.comparison != "dydx" or not is_plain:
        return None
    placed = {*setting.at.fixed, *setting.rows.by}  # their slopes are asked for at given values
    names = [each.term for each in question.contrasts if each.term not in placed]
    return RealChanges(model, names, compare) if names else None
