"""The joint covariance of several models of the same rows (Mize, Doan and Long 2019)."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from slopewise.arrays import Array
from slopewise.data.block import COUNT, OUTCOME, WEIGHT, Block
from slopewise.data.inventory import TRIALS
from slopewise.data.rows import MemoryRows, in_memory
from slopewise.errors import SlopewiseError
from slopewise.estimates.variance import SumOfSquares, signed_root
from slopewise.inference.covariance import cluster_notes, stata_correction
from slopewise.model import FittedModel
from slopewise.runtime.parallel import numerics
from slopewise.sampling.covariance import Covariance
from slopewise.sampling.influence import Influence
from slopewise.sampling.schemes import Clustered, Observations, Sampling

_SHARED = (COUNT, WEIGHT, TRIALS)


def _own_block(number: int, block: Block) -> Block:
    """Each model's columns are in the block under keys that start with its number."""
    prefix, columns = f"\0{number}:", block.columns
    own = {key.removeprefix(prefix): values for key, values in columns.items() if key.startswith(prefix)}
    # Rows of trials have been split into successes and failures, which is the same in every model.
    shared = (*_SHARED, OUTCOME) if TRIALS in columns else _SHARED
    return Block(own | {key: columns[key] for key in shared if key in columns}, block.size)


@dataclass(frozen=True, eq=False)
class Stacked(Influence):
    members: Sequence[Influence]

    @property
    def block_rows(self) -> int:
        return min(member.block_rows for member in self.members)

    def each(self, block: Block) -> Array:
        return np.concatenate([member.each(_own_block(number, block)) for number, member in enumerate(self.members)])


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


def have_same_clusters(models: Sequence[FittedModel], sampling: Sampling) -> bool:
    """One name may hold other clusters in another model's table, as when each fit was given an array of them."""
    if not isinstance(sampling, Clustered):
        return True
    codes = []
    for model in models:
        rows, ways = sampling.coded(_rows(model))
        assert isinstance(rows, MemoryRows)
        codes.append([rows.block.columns[way.key] for way in ways])
    return all(_same_partition(*pair) for other in codes[1:] for pair in zip(codes[0], other, strict=True))


def with_joint_covariance(models: Mapping[str, FittedModel], sampling: Sampling) -> dict[str, FittedModel]:
    """Each model gets its rows of one root, so that results from different models share their coordinates."""
    members = []
    columns: dict[str, Array] = {}
    for number, model in enumerate(models.values()):
        fit, sample = model.fitted("A joint covariance")
        members.append(fit.influence(np.eye(model.specification.size)))
        columns |= {f"\0{number}:{key}": values for key, values in _rows(model).block.columns.items()}
    rows = _rows(model).mapped(functools.partial(Block.with_columns, columns=columns))
    with numerics():
        meat = sampling.meat(Stacked(members), Observations(sample, rows))
    root, signs = signed_root(meat.matrix)
    asked_for_t = [model for model in models.values() if model.foreign and model.foreign.dof is not None]
    dof = min(filter(None, (stata_correction(model, meat)[1] for model in asked_for_t)), default=None)
    joint = Covariance(root, SumOfSquares(signs, dof), f"joint, {meat.label}", sampling, cluster_notes(meat, signs))
    roots = np.split(root, np.cumsum([model.specification.size for model in models.values()])[:-1])
    return {
        name: dataclasses.replace(model, covariance=dataclasses.replace(joint, root=own))
        for (name, model), own in zip(models.items(), roots, strict=True)
    }
