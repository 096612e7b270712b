"""The arguments that every verb shares, and the way from effects to a labelled result."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from slopewise import limits
from slopewise.arrays import Array
from slopewise.builders.any_model import as_model
from slopewise.data.block import Shares
from slopewise.data.rows import MemoryRows, in_memory
from slopewise.data.variables import level_series
from slopewise.engine.estimand import Effect, Estimand
from slopewise.errors import SlopewiseError, counted
from slopewise.estimates.combinations import ITSELF, Combination, Weighted
from slopewise.estimates.meaning import Meaning
from slopewise.estimates.numbers import check_conf_level
from slopewise.estimates.result import column_name, number_series
from slopewise.estimates.scales import PLAIN, Scale
from slopewise.inference.measure import Measured, measure_averages, measure_rows
from slopewise.inference.vcov import Vcov, parse_vcov
from slopewise.predictors.base import Target
from slopewise.public.estimates import Estimates
from slopewise.questions.cautions import scenario_notes
from slopewise.questions.contrasts import Contrasts
from slopewise.questions.grids import grid
from slopewise.questions.options import Options, finished, group_names, settings_of, target_of, transform_of
from slopewise.questions.population import find_audience


@dataclass(frozen=True, eq=False)
class Part:
    """An effect with the contrasts that label its outputs. Predictions have none."""

    effect: Effect
    contrasts: Contrasts | None = None


def _spread_out(series: pl.Series, inner: int, outer: int) -> pl.Series:
    """Each value `inner` times in a run, and all of that `outer` times over."""
    if inner > 1:
        series = series.gather(np.repeat(np.arange(len(series), dtype=np.uint32), inner))
    if outer > 1:
        is_long = len(series) > 1000  # then the copies can share one buffer
        series = (
            pl.concat([series] * outer, rechunk=False)
            if is_long
            else series.gather(np.tile(np.arange(len(series)), outer))
        )
    return series


class Request:
    def __init__(
        self, model: Any, options: Options, *, averaged: bool, sets: Mapping[str, float] | None = None
    ) -> None:
        """`sets` are variables that the caller will set itself, so that the rows need not have them."""
        self.model, self.options = as_model(model), options
        self.target, sample = target_of(options), self.model.sample
        self.quantity = self.model.predictor.quantity(self.target)
        self.outcomes = self.quantity.outcomes
        self.vcov = parse_vcov(options.get("vcov"), sample.rows.source.names if sample else ())
        self.conf_level = check_conf_level(options.get("conf_level", 0.95))
        self.at = grid(self.model, settings_of(options))
        by, wts = group_names(options.get("by")), options.get("wts")
        self.averaged = averaged or bool(by) or options.get("by") is True
        if not self.averaged and wts is not None and wts is not False:
            raise SlopewiseError(
                "wts= weights an average, and this result has a row for each row. Use the avg_ verb, or by=."
            )
        transform_of(options)  # refused before the work, not after it
        provided = {name: values[0] for name, values in self.at.fixed.items()} | dict(sets or {})
        by = [name for name in by if name not in self.at.fixed]
        self.audience = find_audience(self.model, options.get("newdata"), provided, by, wts if self.averaged else None)
        self.notes = [*self.model.notes, *self.audience.notes]

    @property
    def rows(self) -> MemoryRows:
        remedy = "Use the avg_ verb, or write the rows to Parquet with sw.sink_rows"
        return in_memory(self.audience.population.rows, "A result for each row", remedy)

    def part(self, contrasts: Contrasts, combination: Combination | None = None, **settings: Any) -> Part:
        """The contrasts under each combination of `at`. By default they are the weighted sums that they describe."""
        cells = self.at.count
        size = max(contrasts.scenarios.count, len(contrasts.inputs)) * cells
        limits.GRID_CELLS.check(size // 4, f"Crossing {contrasts.term} with at=", "Give fewer values.")
        inputs = (contrasts.inputs[:, None] * cells + np.arange(cells)[:, None]).reshape(-1, contrasts.inputs.shape[1])
        settings = {"target": self.target, "wrt": contrasts.wrt, **settings}
        combination = combination or Weighted(contrasts.weights)
        return Part(
            Effect(contrasts.scenarios.crossed(self.at), inputs=inputs, combination=combination, **settings), contrasts
        )

    def prediction(self, target: Target | None = None) -> Part:
        return Part(Effect(self.at, target or self.target, np.arange(self.at.count)[:, None], ITSELF))

    def estimand(self, parts: Sequence[Part]) -> Estimand:
        outcomes = len(self.model.predictor.quantity(parts[0].effect.target).outcomes)
        return Estimand(tuple(part.effect for part in parts), self.audience.population, outcomes)

    def measure(self, parts: Sequence[Part], scale: Scale = PLAIN, vcov: Vcov | None = None) -> Measured:
        estimand, vcov = self.estimand(parts), vcov or self.vcov
        if self.averaged:
            return measure_averages(self.model, estimand, vcov, self.conf_level, scale)
        size = estimand.outputs * estimand.outcomes * self.rows.size
        limits.RESULT_ROWS.check(
            size, "The question", "Use the avg_ verb, ask for fewer variables, or use sw.sink_rows."
        )
        return measure_rows(self.model, estimand, vcov, self.conf_level, scale)

    def name(self, column: str) -> str:
        others = itertools.chain(self.model.variables, self.audience.levels)
        return column_name(column, others)

    def at_columns(self) -> list[pl.Series]:
        variables = self.model.variables
        return [variables[name].decode(values).alias(self.name(name)) for name, values in self.at.fixed.items()]

    def keys(self, parts: Sequence[Part], groups: Array | None) -> list[pl.Series]:
        labelled = [part.contrasts for part in parts if part.contrasts]
        contrasts = sum(len(each.labels) for each in labelled) or 1
        cells, outcomes = self.at.count, len(self.outcomes)
        group_count, rows = (len(groups), 1) if groups is not None else (1, self.rows.size)
        keys = []
        if not self.averaged:
            rowid = pl.Series(
                "rowid", self.rows.aligned(np.arange(self.rows.source.height)) if self._has_gaps else np.arange(rows)
            )
            keys.append(_spread_out(rowid, 1, contrasts * cells * outcomes))
        if self.outcomes != (None,):
            keys.append(_spread_out(level_series("outcome", self.outcomes), rows, contrasts * cells * group_count))
        each_cell = group_count * outcomes * rows
        if labelled:
            terms = pl.Series("term", [each.term for each in labelled for _ in each.labels])
            labels = pl.Series("contrast", [label for each in labelled for label in each.labels])
            keys += [_spread_out(series, cells * each_cell, 1) for series in (terms, labels)]
        if groups is not None:
            by = self.audience.group_columns(groups)
            keys += [_spread_out(series.alias(self.name(series.name)), outcomes, contrasts * cells) for series in by]
        return keys + [_spread_out(series, each_cell, contrasts) for series in self.at_columns()]

    @property
    def _has_gaps(self) -> bool:
        """Whether rows of newdata were left out, so that the others keep their positions in it."""
        return not self.audience.population.is_sample and self.rows.kept is not None

    def row_variables(self, without: Sequence[str] = ()) -> list[pl.Series]:
        model, columns = self.model, self.rows.block.columns
        variables = dict(model.variables)
        if (
            self.audience.population.is_sample
            and model.sample
            and model.outcome.column
            and model.outcome.column in model.sample.variables
        ):
            variables = {model.outcome.column: model.sample.variables[model.outcome.column]} | variables
        shown = [v for name, v in variables.items() if name not in self.at.fixed and name not in without]
        return [
            v.decode(columns[v.name]).alias(self.name(v.name)) for v in shown if not isinstance(columns[v.name], Shares)
        ]

    def meaning(self, verb: str, parts: Sequence[Part], errors: str, /, **more: Any) -> Meaning:
        labelled = [part.contrasts for part in parts if part.contrasts]
        changes = {
            (each.term, label): c for each in labelled for label, c in zip(each.labels, each.changes, strict=True)
        }
        base = self.model.meaning(verb, self.target)
        changed = max((len(change) for change in changes.values()), default=0)
        has_others = len(self.model.variables.keys() - self.at.fixed.keys()) > changed
        named = (*self.at.fixed, *self.audience.levels)
        labels = self.audience.population.rows.source.labels
        titles = {self.name(name): base.titles.get(name, labels.get(name, name)) for name in named}
        settings: dict[str, Any] = {
            "population": self.audience.description,
            "errors": errors,
            "at": tuple(map(self.name, self.at.fixed)),
            "by": tuple(map(self.name, self.audience.levels)),
            "per_row": not self.averaged,
            "held": self.audience.held if has_others else "",
            "titles": {**base.titles, **titles},
            "changes": changes,
            "inputs": (*base.inputs, *self.audience.population.rows.source.paths),
        }
        return dataclasses.replace(base, **settings | more)

    def result(
        self,
        verb: str,
        parts: Sequence[Part],
        measured: Measured,
        after: Mapping[str, Array] | None = None,
        /,
        **meaning: Any,
    ) -> Estimates:
        columns = [number_series(name, values) for name, values in (after or {}).items()]
        if not self.averaged:
            repeats = len(measured.numbers.estimate) // self.rows.size
            columns += [_spread_out(series, 1, repeats) for series in self.row_variables()]
        effects = [part.effect for part in parts]
        notes = [*self.notes, *measured.notes, *scenario_notes(self.model, self.audience.population, effects)]
        described = self.meaning(verb, parts, measured.errors, **meaning)
        if nulls := int(np.isnan(measured.numbers.estimate).sum()):
            notes.append(f"Null in {counted(nulls, 'row')}: the data cannot identify them, or they are undefined.")
        return finished(
            Estimates.of(self.keys(parts, measured.groups), measured.numbers, described, notes, columns), self.options
        )
