"""The joint covariance of several models of the same rows (Mize, Doan and Long 2019)."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np
import polars as pl

from slopewise.arrays import Array
from slopewise.data.block import COUNT, OUTCOME, WEIGHT, Block
from slopewise.data.inventory import TRIALS
from slopewise.data.rows import MemoryRows, Rows, in_memory
from slopewise.errors import SlopewiseError
from slopewise.inference.sandwich import Observations, member_of, own_sandwich, sandwiches
from slopewise.inference.vcov import CR2, Bootstrap, Default, Drawn, NoErrors, Sandwich, Unconditional, Vcov
from slopewise.model import FittedModel
from slopewise.runtime.parallel import numerics
from slopewise.sampling.covariance import Covariance
from slopewise.sampling.influence import Averaging
from slopewise.sampling.schemes import Clustered, Sampling

M = TypeVar("M", bound=FittedModel)
_SHARED = (COUNT, WEIGHT, TRIALS)


def _own_block(number: int, block: Block) -> Block:
    """Each model's columns are in the block under keys that start with its number."""
    prefix, columns = f"\0{number}:", block.columns
    own = {key.removeprefix(prefix): values for key, values in columns.items() if key.startswith(prefix)}
    # Rows of trials have been split into successes and failures, which is the same in every model.
    shared = (*_SHARED, OUTCOME) if TRIALS in columns else _SHARED
    if number not in block.memo:
        block.memo[number] = Block(own | {key: columns[key] for key in shared if key in columns}, block.size)
    return block.memo[number]


def _rows(model: FittedModel) -> MemoryRows:
    return in_memory(model.fitted("compare_models")[1].rows, "compare_models", "Ask each model on its own")


def _same_values(first: FittedModel, second: FittedModel, name: str) -> bool:
    assert first.sample is not None and second.sample is not None
    one, other = (m.sample.variables[name].decode(_rows(m).block.columns[name]) for m in (first, second))  # type: ignore[union-attr]
    if one.dtype != other.dtype:
        one, other = one.cast(pl.Float64, strict=False), other.cast(pl.Float64, strict=False)
    return bool((one == other).all())


def _same_table(one: MemoryRows, other: MemoryRows) -> bool:
    """Whether any numeric column that both tables have agrees, for models that share no variable."""
    shared = [n for n in one.source.names if other.source.names.count(n) == 1 == one.source.names.count(n)]
    numbers = [name for name in shared[:20] if one.source.kind(name) == other.source.kind(name) == "number"]
    columns = ([rows.aligned(rows.source.numbers(name)) for rows in (one, other)] for name in numbers)
    return not numbers or any(np.array_equal(first, second, equal_nan=True) for first, second in columns)


def _have_same_rows(first: FittedModel, second: FittedModel) -> bool:
    one, other = _rows(first), _rows(second)
    assert first.sample is not None and second.sample is not None
    if one.size != other.size or first.sample.roles.weights.keys() != second.sample.roles.weights.keys():
        return False
    if one.kept is not None and other.kept is not None and not np.array_equal(one.kept, other.kept):
        return False
    if not all(np.array_equal(one.block.columns.get(key, ()), other.block.columns.get(key, ())) for key in _SHARED):
        return False
    shared = first.sample.variables.keys() & second.sample.variables.keys()
    return _same_table(one, other) and all(_same_values(first, second, name) for name in shared)


def check_same_rows(models: Mapping[str, FittedModel]) -> None:
    (first_name, first), *others = models.items()
    for name, model in others:
        if not _have_same_rows(first, model):
            raise SlopewiseError(
                f"{first_name!r} ({_rows(first).size:,} rows) and {name!r} ({_rows(model).size:,} rows) were fitted to "
                "different rows or weights, so their effects cannot be compared. "
                "Drop incomplete rows first, and fit all to the same table."
            )
        one, other = _rows(first).block.columns, _rows(model).block.columns
        if TRIALS in one and not np.array_equal(one[OUTCOME], other[OUTCOME]):
            raise SlopewiseError(
                "The models count different successes out of their trials. Compare models of one outcome."
            )


def _same_partition(one: Array, other: Array) -> bool:
    pairs = pl.DataFrame({"one": one, "other": other})
    return pairs.n_unique() == pairs["one"].n_unique() == pairs["other"].n_unique()


def _have_same_clusters(models: Sequence[FittedModel], sampling: Sampling) -> bool:
    """One name may hold other clusters in another model's table, as when each fit was given an array of them."""
    if not isinstance(sampling, Clustered):
        return True
    codes = []
    for model in models:
        rows, ways = sampling.coded(_rows(model))
        assert isinstance(rows, MemoryRows)
        codes.append([rows.block.columns[way.key] for way in ways])
    return all(_same_partition(*pair) for other in codes[1:] for pair in zip(codes[0], other, strict=True))


def _shared_sandwich(models: Sequence[FittedModel], vcov: Vcov) -> Sandwich:
    if isinstance(vcov, Sandwich):
        return vcov
    if isinstance(vcov, NoErrors):
        return Sandwich()
    if isinstance(vcov, Bootstrap) and vcov.cluster:
        return Sandwich(Clustered.parse(vcov.cluster))
    if not isinstance(vcov, Default | Drawn | Unconditional):
        raise SlopewiseError(
            "Several models share a sandwich or their draws. "
            "Pass vcov='robust', '~cluster', 'unconditional', 'simulation' or 'bootstrap'."
        )
    remedy = "Say which rows are independent, with vcov='~cluster' or 'robust'"
    own = [own_sandwich(model, "compare_models", remedy) for model in models]
    if len({each.sampling for each in own}) > 1 or not _have_same_clusters(models, own[0].sampling):
        raise SlopewiseError(
            "The models are clustered differently. Say which to use, with vcov='~cluster' or 'robust'."
        )
    return next((each for each in own if each.correction == CR2), own[0])


@dataclasses.dataclass(frozen=True, eq=False)
class _SideBySide(Averaging):
    """Each model's averages in turn."""

    parts: Sequence[Averaging]
    block_rows: int
    groups: int
    group_of_estimates: Array

    @classmethod
    def of(cls, parts: Sequence[Averaging]) -> "_SideBySide":
        *starts, groups = itertools.accumulate((part.groups for part in parts), initial=0)
        positions = [start + part.group_of_estimates for start, part in zip(starts, parts, strict=True)]
        return cls(parts, min(part.block_rows for part in parts), groups, np.concatenate(positions))

    def influence(self, block: Block) -> Array:
        return np.concatenate([part.influence(_own_block(number, block)) for number, part in enumerate(self.parts)])

    def shares(self, block: Block) -> Array:
        return np.concatenate([part.shares(_own_block(number, block)) for number, part in enumerate(self.parts)])


def joint_sandwiches(
    models: Sequence[FittedModel], vcov: Sandwich, rows: Sequence[Rows], averagings: Sequence[Averaging] = ()
) -> list[Covariance]:
    """For each model. Its `rows` are those of its fit, with any columns that its averaging needs."""
    members, columns = [], dict[str, Array]()
    for number, (model, own) in enumerate(zip(models, rows, strict=True)):
        assert isinstance(own, MemoryRows)
        members.append(dataclasses.replace(member_of(model, vcov), own_block=functools.partial(_own_block, number)))
        columns |= {f"\0{number}:{key}": values for key, values in own.block.columns.items()}
    together = _rows(models[-1]).mapped(functools.partial(Block.with_columns, columns=columns))
    observations = Observations(models[-1].fitted("compare_models")[1], together)
    found = sandwiches(models, members, vcov, observations, _SideBySide.of(averagings) if averagings else None)
    return [dataclasses.replace(own, label=f"joint, {own.label}") for own in found]


def with_joint_covariance(models: Mapping[str, M], asked: Vcov) -> dict[str, M]:
    """The models share one variance, so that their results are correlated."""
    each = list(models.values())
    with numerics():
        found = joint_sandwiches(each, _shared_sandwich(each, asked), [_rows(model) for model in each])
    return {
        name: dataclasses.replace(model, covariance=own)
        for (name, model), own in zip(models.items(), found, strict=True)
    }
