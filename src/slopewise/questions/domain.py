"""The rows that a question is asked of: `newdata`, `where`, `by` and `wts`."""

import dataclasses
import functools
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from slopewise.arrays import Array
from slopewise.data.block import GROUP, INSIDE, SHARE, WEIGHT, Block, Shares
from slopewise.data.inventory import Roles
from slopewise.data.rows import MemoryRows, Rows, add, in_memory
from slopewise.data.sample import Sample, encode
from slopewise.data.streamed import StreamedRows
from slopewise.data.variables import Variable, level_series
from slopewise.design.conditions import is_alternative
from slopewise.design.terms import refusing_undefined
from slopewise.engine.estimand import Population
from slopewise.errors import SlopewiseError, counted, listing, unknown
from slopewise.model import FittedModel
from slopewise.notes import Note, Topic
from slopewise.questions.cautions import disagreement_notes, new_group_notes
from slopewise.questions.grids import ONE_ROW_PROFILES, PROFILES, profile_table, roles_of, sample_of
from slopewise.questions.subsets import Subset
from slopewise.sources.files import as_source
from slopewise.sources.frames import PolarsTable
from slopewise.sources.streams import Stream
from slopewise.sources.table import Level, Source, Table

_WTS = "\0wts"
_DESCRIPTIONS = {
    "mean": "for a typical row (numbers at their means, factors at their modes)",
    "median": "for a typical row (numbers at their medians, factors at their modes)",
    "atmeans": "at the means (factors at their shares)",
    "balanced": "on a balanced grid of the factors, with numbers at their means",
}


@dataclass(frozen=True, eq=False)
class RowChoice:
    """Which rows were asked for. Each model finds its own."""

    newdata: Any
    by: tuple[str, ...]
    wts: Any
    provided: Mapping[str, float]  # the variables that the question sets for every row, each with one of its values
    where: str | None = None


@dataclass(frozen=True, eq=False)
class Domain:
    """The rows that were found, with what is needed to label and describe their results."""

    population: Population
    averaged_over: str = ""
    profile: str = ""
    held: str = "as observed"
    levels: Mapping[str, tuple[Level, ...]] = field(default_factory=dict)  # of the `by` columns
    notes: tuple[Note, ...] = ()
    where: str = ""  # the conditions that its rows meet, the fit's included

    @property
    def held_rows(self) -> MemoryRows:
        remedy = "Use the avg_ verb, or write the rows to Parquet with sw.sink_rows"
        return in_memory(self.population.rows, "A result for each row", remedy)

    def group_columns(self, ids: Array) -> list[pl.Series]:
        codes = np.unravel_index(ids, [len(levels) for levels in self.levels.values()]) if self.levels else ()
        return [
            level_series("", levels).gather(c).alias(name)
            for (name, levels), c in zip(self.levels.items(), codes, strict=True)
        ]


def _sizes(roles: Roles, variables: Mapping[str, Variable], table: Table) -> tuple[int, int]:
    return encode(roles, variables, table).size, table.height


def _new_rows(model: FittedModel, source: Source, provided: Collection[str]) -> tuple[Rows, int]:
    """The complete rows, and how many rows there were."""
    unread = {*provided, *model.predictor.optional}
    variables = {name: v for name, v in model.variables.items() if name not in unread}
    if absent := [name for name in variables if name not in source.names]:
        groups = {name for grouping in model.predictor.groupings for name in grouping.split(":")}
        is_for_groups = model.predictor.random == "fitted" and groups.issuperset(absent)
        remedy = "drop random='fitted'" if is_for_groups else "fill in typical values with sw.datagrid(model, ...)"
        raise SlopewiseError(
            f"newdata has no column {listing(map(repr, absent))}, which the model needs; it has "
            f"{listing(source.names)}. Add it, or {remedy}."
        )
    roles = roles_of(variables, [source.require(name) for name in variables])
    rows: Rows
    if isinstance(source, Stream):
        names = roles.names or list(source.names[:1])
        size, height = source.reduce(names, functools.partial(_sizes, roles, variables), add) or (0, 0)
        rows = StreamedRows.of(source, names, functools.partial(encode, roles, variables), size)
    else:
        assert isinstance(source, Table)
        rows, height = encode(roles, variables, source), source.height
    return model.predictor.completed(rows, provided), height


def _at_shares(model: FittedModel, within: Sample | None, block: Block) -> Block:
    variables = within.variables if within else model.variables
    discrete = [variables[name] for name, variable in model.variables.items() if variable.is_discrete]
    return block.with_columns(
        {v.name: Shares(np.array(v.shares)) if v.kind == "factor" else np.array(v.shares[1:]) for v in discrete}
    )


def _with_placeholders(provided: Mapping[str, float], block: Block) -> Block:
    """Variables that every scenario sets still need a column for the block's own matrix."""
    return block.with_columns({name: np.broadcast_to(value, block.size) for name, value in provided.items()})


def _base(model: FittedModel, newdata: Any, provided: Mapping[str, float], within: Sample | None = None) -> Domain:
    if isinstance(newdata, MemoryRows):  # a batch of the estimation rows
        return Domain(Population(newdata, newdata, is_sample=True))
    if newdata is None and (model.sample is not None or model.variables.keys() - provided.keys()):
        sample = sample_of(model, "This question")
        return Domain(Population(sample.rows, sample.compact, is_sample=True))
    profile = "mean" if newdata is None else newdata if isinstance(newdata, str) and newdata in PROFILES else None
    if profile is None and isinstance(newdata, str) and newdata.isalpha() and not Path(newdata).exists():
        raise unknown("newdata", newdata, PROFILES)
    source = PolarsTable(profile_table(model, profile, {}, provided, within)) if profile else as_source(newdata)
    # A variable that is set for every row is read only to be grouped by, which has its own way to the source.
    links = model.specification.links
    derived = [name for name in links.derived if name not in source.names and name not in provided]
    rows, height = _new_rows(model, source, [*provided, *derived])
    if not rows.size:
        raise SlopewiseError(f"newdata has {'no complete rows' if height else 'no rows'}. Check it for missing values.")
    if profile == "atmeans":
        rows = rows.mapped(functools.partial(_at_shares, model, within))
    rows = rows.mapped(functools.partial(_with_placeholders, provided))
    notes = [] if profile else list(disagreement_notes(model, rows, [*provided, *derived]))
    with refusing_undefined(rows):
        rows = rows.mapped(functools.partial(links.filled, derived))
    if newdata is not None and profile and model.nobs:
        return Domain(Population(rows, rows), profile=_DESCRIPTIONS[profile], held="fixed")
    notes += new_group_notes(model, rows, provided)
    if rows.size < height:
        lost = counted(height - rows.size, "row")
        notes.append(Note(Topic.DROPPED_ROWS, f"{lost} of newdata with missing values cannot be predicted."))
    domain = Domain(Population(rows, rows), held="as given", notes=tuple(notes))
    return dataclasses.replace(domain, profile="at the values given") if rows.size == 1 else domain


def _grouped(keys: Sequence[tuple[str, int]], block: Block) -> Block:
    group = block.columns[keys[0][0]].astype(np.int64)
    for key, size in keys[1:]:
        group = group * size + block.columns[key].astype(np.int64)
    return block.with_columns({GROUP: group})


def _with_groups(domain: Domain, model: FittedModel, by: Sequence[str]) -> Domain:
    population, keys, found = domain.population, [], {}
    rows, merged = population.rows, population.merged
    for name in by:
        variable = None if name in model.predictor.optional else model.variables.get(name)
        if variable and variable.is_discrete and population.is_sample:
            key, found[name] = name, variable.levels
        else:
            key = f"{GROUP}{name}"
            rows, levels = rows.with_factor(key, name)
            # Groups run in the model's order of levels.
            if variable and variable.kind == "factor" and not variable.takes_new_levels:
                order = sorted(range(len(levels)), key=lambda index: variable.code(levels[index]))
                rows = rows.mapped(functools.partial(_renumbered, key, np.argsort(order)))
                levels = tuple(variable.levels[variable.code(levels[index])] for index in order)
            merged, found[name] = rows, levels
        keys.append((key, len(found[name])))
    groups = math.prod(size for _, size in keys)
    if groups >= 2**62:
        raise SlopewiseError(f"by={list(by)} crosses too many values to number. Group by fewer columns.")
    is_shared, add_group = merged is rows, functools.partial(_grouped, keys)
    rows = rows.mapped(add_group)
    grouped = Population(rows, rows if is_shared else merged.mapped(add_group), groups, population.is_sample)
    return dataclasses.replace(domain, population=grouped, levels=found)


def _renumbered(key: str, new_codes: Array, block: Block) -> Block:
    return block.with_columns({key: new_codes.take(block.columns[key])})


def _with_shares(label: str, block: Block) -> Block:
    """A row's averaging weight replaces its count, so it is shared out among the row's observations."""
    weights = block.columns.get(_WTS, np.ones(block.size))
    if INSIDE in block.columns:
        weights = np.where(block.columns[INSIDE], weights, 0)
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise SlopewiseError(
            f"{label} has missing, negative or infinite values in the rows used. Give each a weight from 0."
        )
    return block.with_columns({SHARE: weights / block.counts()})


def _with_weights(domain: Domain, wts: Any) -> Domain:
    population = domain.population
    rows = population.rows
    if isinstance(wts, str):
        rows = rows.with_numbers(_WTS, wts)
    elif wts is not False:
        held = in_memory(rows, "An array of weights", "Name a column in wts=")
        try:
            values = np.array(wts, dtype=float)
        except (TypeError, ValueError):
            values = np.empty(0)
        if values.shape not in ((held.size,), (held.source.height,)):
            raise SlopewiseError(f"wts must be a column's name, or numbers: one for each of the {held.size:,} rows.")
        rows = held.with_values(_WTS, values if len(values) == held.size else held.aligned(values))
    rows = rows.mapped(functools.partial(_with_shares, f"wts={wts!r}" if isinstance(wts, str) else "wts"))
    if isinstance(rows, MemoryRows) and not rows.block.columns[SHARE].any():
        raise SlopewiseError("wts is 0 in every row, so there is nothing to average. Give some rows a weight.")
    weighted = Population(rows, rows, population.groups, population.is_sample)
    return dataclasses.replace(domain, population=weighted)


def _conditions(*texts: str) -> str:
    """As one. A part with `or` needs parentheses to keep its meaning."""
    given = [text for text in dict.fromkeys(texts) if text]
    return " and ".join(f"({text})" if len(given) > 1 and is_alternative(text) else text for text in given)


def _averaged_over(model: FittedModel, domain: Domain, wts: Any, subset: Subset | None) -> str:
    population, sample = domain.population, model.sample
    size, where = population.rows.size, f" where {domain.where}" if domain.where else ""
    if wts is not None and wts is not True:
        how = "unweighted" if wts is False else f"weighted by {wts if isinstance(wts, str) else 'the weights given'}"
        return f"{counted(size, 'row')}{where}, {how}"
    if not population.is_sample or sample is None:
        return f"the {counted(size, 'row')} of newdata{where}"
    nobs = subset.nobs if subset else sample.nobs
    weighted = ", with their weights" if WEIGHT in sample.roles.weights else ""
    return f"{counted(nobs, 'row' if nobs == size else 'observation')}{where}{weighted}"


def _typical_rows(model: FittedModel, choice: RowChoice) -> Domain:
    """A profile, such as the means, of the estimation rows that meet `where`."""
    subset = within = None
    if choice.where is not None:
        sample = sample_of(model, f"where= with newdata={choice.newdata!r}")
        subset = Subset.of(sample.rows, choice.where)
        within = subset.of_sample(sample)
    domain = _base(model, choice.newdata, choice.provided, within)
    if not (where := _conditions(model.where, subset.text if subset else "")):
        return domain
    profile = f"{domain.profile} among the rows where {where}"
    return dataclasses.replace(domain, profile=profile, where=where, notes=subset.notes if subset else ())


def find_domain(model: FittedModel, choice: RowChoice) -> Domain:
    newdata, by = choice.newdata, choice.by
    subset = None
    if isinstance(newdata, str) and newdata in PROFILES and model.nobs:
        domain = _typical_rows(model, choice)
    else:
        domain = _base(model, newdata, choice.provided)
        population = domain.population
        if choice.where is not None:
            subset = Subset.of(population.rows, choice.where)
            population = dataclasses.replace(population, rows=subset.whole, merged=subset.whole)
            domain = dataclasses.replace(domain, population=population, notes=(*domain.notes, *subset.notes))
        of_fit = model.sample.where if model.sample and population.is_sample else ""
        domain = dataclasses.replace(domain, where=_conditions(of_fit, subset.text if subset else ""))
    if by and isinstance(newdata, str) and newdata in ONE_ROW_PROFILES:
        raise SlopewiseError(
            f"newdata={newdata!r} is a single row, so it has no groups of {by[0]}. Set {by[0]} with at=."
        )
    if by:
        domain = _with_groups(domain, model, by)
    if choice.wts is not None and choice.wts is not True:
        domain = _with_weights(domain, choice.wts)
    if subset:
        whole = domain.population.rows
        rows = whole.inside(subset.size)
        population = dataclasses.replace(domain.population, rows=rows, merged=rows, with_outside=whole)
        domain = dataclasses.replace(domain, population=population)
    if domain.profile and (choice.wts is None or choice.wts is True):
        return domain
    return dataclasses.replace(domain, averaged_over=_averaged_over(model, domain, choice.wts, subset))
