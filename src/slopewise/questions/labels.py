"""The columns that say what each row of a result is, and what its rows and groups add to its meaning."""

import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from slopewise.arrays import Array
from slopewise.data.block import GROUP, INSIDE, Shares
from slopewise.data.rows import MemoryRows
from slopewise.data.variables import Variable, level_series
from slopewise.estimates.meaning import Meaning
from slopewise.estimates.result import column_name
from slopewise.model import FittedModel
from slopewise.questions.contrasts import Contrasts
from slopewise.questions.domain import Domain
from slopewise.questions.question import Setting
from slopewise.runtime.parallel import ordered_map

_THREADED_ROWS = 50_000


def repeated(series: pl.Series, inner: int, outer: int) -> pl.Series:
    """Each value `inner` times in a run, and all of that `outer` times over."""
    if inner > 10_000:  # filling a run is quicker than gathering it
        series = pl.concat([series.new_from_index(index, inner) for index in range(len(series))], rechunk=False)
    elif inner > 1:
        series = series[np.repeat(np.arange(len(series), dtype=np.uint32), inner)]
    if outer == 1:
        return series
    if len(series) > 1000:  # then the copies can share one buffer
        return pl.concat([series] * outer, rechunk=False)
    return series[np.tile(np.arange(len(series), dtype=np.uint32), outer)]


@dataclass(frozen=True)
class Labels:
    model: FittedModel
    setting: Setting
    domain: Domain

    def name(self, column: str) -> str:
        """Of a data column, in the result."""
        return column_name(column, itertools.chain(self.model.variables, self.domain.levels))

    def at_columns(self) -> list[pl.Series]:
        variables = self.model.variables
        return [variables[name].decode(values).alias(self.name(name)) for name, values in self.setting.at.fixed.items()]

    def row_ids(self) -> Array:
        """Where rows were left out, the others keep their positions in newdata or among the estimation rows."""
        rows = self.domain.held_rows
        if not self.domain.population.is_sample and rows.kept is not None:
            return rows.positions
        whole = self.domain.population.whole
        assert isinstance(whole, MemoryRows)
        return np.arange(rows.size) if whole is rows else np.flatnonzero(whole.block.columns[INSIDE])

    def keys(self, contrasts: Sequence[Contrasts], groups: Array | None) -> list[pl.Series]:
        """Estimates run over (contrasts, cells of `at`, groups, outcomes, rows). `groups` is (groups,), of ids."""
        levels = self.model.predictor.quantity(self.setting.target).outcomes
        compared, cells, outcomes = sum(len(each.labels) for each in contrasts) or 1, self.setting.at.count, len(levels)
        group_count, rows = (len(groups), 1) if groups is not None else (1, self.domain.held_rows.size)
        each_cell, keys = group_count * outcomes * rows, []
        if not self.setting.averaged:
            keys.append(repeated(pl.Series("rowid", self.row_ids()), 1, compared * cells * outcomes))
        if levels != (None,):
            keys.append(repeated(level_series("outcome", levels), rows, compared * cells * group_count))
        if contrasts:
            terms = pl.Series("term", [each.term for each in contrasts for _ in each.labels])
            labels = pl.Series("contrast", [label for each in contrasts for label in each.labels])
            keys += [repeated(series, cells * each_cell, 1) for series in (terms, labels)]
        if groups is not None:
            by = self.domain.group_columns(groups)
            keys += [repeated(series.alias(self.name(series.name)), outcomes, compared * cells) for series in by]
        return keys + [repeated(series, each_cell, compared) for series in self.at_columns()]

    def _values(self, variable: Variable) -> pl.Series:
        rows = self.domain.held_rows
        codes = rows.block.columns[variable.name]
        if not (variable.takes_new_levels and (codes == len(variable.levels)).any()):
            return variable.decode(codes)
        named, levels = rows.with_factor(GROUP, variable.name)  # new groups all have one code, and keep their names
        assert isinstance(named, MemoryRows)
        return level_series("", levels).gather(named.block.columns[GROUP].astype(np.uint32))

    def row_variables(self, without: Sequence[str] = ()) -> list[pl.Series]:
        """Each row's own values: of the outcome, if they are the estimation rows, and of the predictors."""
        model, columns = self.model, self.domain.held_rows.block.columns
        variables, outcome = dict(model.variables), model.outcome.column
        if self.domain.population.is_sample and model.sample and outcome and outcome in model.sample.variables:
            variables = {outcome: model.sample.variables[outcome]} | variables
        without = [*model.specification.links.moved_by([*without, *self.setting.at.fixed]), *model.predictor.unheeded]
        shown = [v for name, v in variables.items() if name not in without and not isinstance(columns[name], Shares)]
        values = ordered_map(self._values, shown, threaded=self.domain.held_rows.size > _THREADED_ROWS)
        return [series.alias(self.name(own.name)) for own, series in zip(shown, values, strict=True)]

    def meaning(self, asked: Meaning, contrasts: Sequence[Contrasts], errors: str) -> Meaning:
        domain, fixed, source = self.domain, self.setting.at.fixed, self.domain.population.rows.source
        changes = {
            (each.term, label): change
            for each in contrasts
            for label, change in zip(each.labels, each.changes, strict=True)
        }
        links = self.model.specification.links
        free = self.model.variables.keys() - links.moved_by(fixed) - {*links.derived, *self.model.predictor.unheeded}
        has_others = len(free) > max(map(len, changes.values()), default=0)
        titles = {
            self.name(name): asked.titles.get(name, source.labels.get(name, name)) for name in (*fixed, *domain.levels)
        }
        meaning = dataclasses.replace(
            asked,
            errors=errors,
            at=tuple(map(self.name, fixed)),
            by=tuple(map(self.name, domain.levels)),
            per_row=not self.setting.averaged,
            titles={**asked.titles, **titles},
            changes=changes,
            inputs=(*asked.inputs, *source.paths),
        )
        if asked.is_same_for_all_rows:
            return meaning
        held = domain.held if has_others else ""
        return dataclasses.replace(
            meaning, averaged_over=domain.averaged_over, profile=domain.profile, held=held, where=domain.where
        )
