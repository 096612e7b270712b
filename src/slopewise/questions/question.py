"""A question as a value: what is to be estimated, how the estimates are combined, and what they are called.

It holds neither a fit nor its rows. Levels and steps such as "sd" are settled when it is made, so that it can be asked
of any model with the same variables.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from slopewise import limits
from slopewise.arrays import Array
from slopewise.engine.estimand import Effect
from slopewise.errors import SlopewiseError
from slopewise.estimates.combinations import ITSELF, Combination, Weighted
from slopewise.estimates.meaning import Meaning
from slopewise.estimates.numbers import Numbers, check_conf_level
from slopewise.estimates.scales import PLAIN, Scale, Transform
from slopewise.inference.measure import Measured
from slopewise.inference.relearnt import require_available
from slopewise.inference.vcov import Supplied, Vcov, parse_vcov
from slopewise.model import FittedModel
from slopewise.notes import Note
from slopewise.predictors.base import Target
from slopewise.predictors.scenarios import Scenarios
from slopewise.questions.contrasts import Contrasts
from slopewise.questions.domain import RowChoice
from slopewise.questions.grids import grid
from slopewise.questions.options import Options, group_names, settings_of, target_of, transform_of


@dataclass(frozen=True, eq=False)
class Setting:
    """The keywords that every verb takes, parsed and checked."""

    target: Target
    at: Scenarios
    rows: RowChoice
    averaged: bool
    vcov: Vcov
    conf_level: float
    hypothesis: Any
    transform: Transform | None

    @classmethod
    def of(
        cls, model: FittedModel, options: Options, *, averaged: bool, sets: Mapping[str, float] | None = None
    ) -> "Setting":
        """`sets` are variables that the verb will set itself, so that the rows need not have them."""
        assert options.get("random") in (None, model.predictor.random), "The verb must start with `asked_of`."
        target = target_of(options)
        model.predictor.quantity(target)  # refuses what the model does not predict
        vcov = parse_vcov(options.get("vcov"), model.sample.rows.source.names if model.sample else ())
        if isinstance(vcov, Supplied):
            model.require_single("A matrix given as vcov", "Name a kind, such as vcov='robust'")
        require_available(model, vcov)
        conf_level = check_conf_level(options.get("conf_level", 0.95))
        at = grid(model, settings_of(options))
        by, wts = group_names(options.get("by")), options.get("wts")
        averaged = averaged or bool(by) or options.get("by") is True
        if not averaged and wts is not None and wts is not False:
            raise SlopewiseError(
                "wts= weights an average, and this result has a row for each row. Use the avg_ verb, or by=."
            )
        cleared = model.specification.links.cleared(at.fixed)
        newdata = options.get("newdata")
        rows = RowChoice(
            model.saved.new_rows if newdata is None and model.saved else newdata,
            by=tuple(name for name in by if name not in at.fixed),
            wts=wts if averaged else None,
            provided={name: values[0] for name, values in cleared.items()} | dict(sets or {}),
            where=options.get("where"),
        )
        return cls(target, at, rows, averaged, vcov, conf_level, options.get("hypothesis"), transform_of(options))

    def effect(self, contrasts: Contrasts, combination: Combination | None = None, **settings: Any) -> Effect:
        """The contrasts under each combination of `at`. By default they are the weighted sums that they describe."""
        cells = self.at.count
        size = max(contrasts.scenarios.count, len(contrasts.inputs)) * cells
        limits.GRID_CELLS.check(size // 4, f"Crossing {contrasts.term} with at=", "Give fewer values.")
        inputs = (contrasts.inputs[:, None] * cells + np.arange(cells)[:, None]).reshape(-1, contrasts.inputs.shape[1])
        return Effect(
            contrasts.scenarios.crossed(self.at),
            inputs=inputs,
            combination=combination or Weighted(contrasts.weights),
            **{"target": self.target, "wrt": contrasts.wrt, **settings},
        )

    def prediction(self, target: Target | None = None) -> Effect:
        """Under each combination of `at`."""
        return Effect(self.at, target or self.target, np.arange(self.at.count)[:, None], ITSELF)


class Evaluate(Protocol):
    """Measures further effects, without errors, on the same model and rows as the question."""

    def __call__(self, effects: Sequence[Effect], /) -> Measured: ...


Beside = Callable[[Measured, Evaluate], Mapping[str, Array]]
"""Further (estimates,) columns, from the effects as they were measured."""


@dataclass(frozen=True, eq=False)
class Question:
    setting: Setting
    meaning: Meaning
    effects: Sequence[Effect]
    contrasts: Sequence[Contrasts] = ()  # the labels of each effect's outputs. Predictions have none
    scale: Scale = PLAIN  # on which the effects' limits are built
    reported_as: Callable[[Numbers], Numbers] | None = None  # such as from log odds ratios to odds ratios
    beside: Sequence[Beside] = ()
    first_differences: Sequence[Effect] = ()  # the two behind a second difference, which its sentence quotes
    notes: Sequence[Note] = ()
    averaging_notes: Sequence[Note] = ()  # which hold only where there are several rows to average
