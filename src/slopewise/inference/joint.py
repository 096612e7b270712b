"""The joint covariance of several models of the same rows (Mize, Doan and Long 2019)."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from slopewise.arrays import Array
from slopewise.data.block import CLUSTER, COUNT, WEIGHT, Block
from slopewise.data.rows import MemoryRows, in_memory
from slopewise.errors import SlopewiseError
from slopewise.estimates.spread import Covariance, signed_root
from slopewise.inference.covariance import cluster_notes, small_sample
from slopewise.inference.sandwich import Influence, Scores, meat, with_clusters
from slopewise.model import Model
from slopewise.runtime.parallel import numerics


@dataclass(frozen=True, eq=False)
class _Stacked(Influence):
    """Each model's columns are in the block under keys that start with its number."""

    members: Sequence[tuple[Scores, Array]]
    block_rows: int = 4096

    def each(self, block: Block) -> Array:
        parts = []
        for number, (scores, directions) in enumerate(self.members):
            prefix = f"\0{number}:"
            own = {key.removeprefix(prefix): values for key, values in block.columns.items() if key.startswith(prefix)}
            parts.append(scores.along(Block(own, block.size), directions))
        return np.concatenate(parts)


def _rows(model: Model) -> MemoryRows:
    return in_memory(model.fitted("compare_models")[1].rows, "compare_models", "Ask each model on its own")


def _same_values(first: Model, second: Model, name: str) -> bool:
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


def check_same_rows(models: Mapping[str, Model]) -> None:
    (first_name, first), *others = models.items()
    for name, model in others:
        one, other = _rows(first), _rows(model)
        assert first.sample is not None and model.sample is not None
        is_same = one.size == other.size and first.sample.roles.weights.keys() == model.sample.roles.weights.keys()
        is_same = is_same and (one.kept is None or other.kept is None or np.array_equal(one.kept, other.kept))
        is_same = is_same and all(
            np.array_equal(*(r.block.columns.get(key, ()) for r in (one, other))) for key in (COUNT, WEIGHT)
        )
        is_same = is_same and _same_table(one, other)
        if not (
            is_same
            and all(
                _same_values(first, model, v) for v in first.sample.variables.keys() & model.sample.variables.keys()
            )
        ):
            raise SlopewiseError(
                f"{first_name!r} ({one.size:,} rows) and {name!r} ({other.size:,} rows) were fitted to different "
                "rows or "
                "weights, so their effects cannot be compared. "
                "Drop incomplete rows first, and fit all to the same table."
            )


def have_same_clusters(models: Sequence[Model], names: Sequence[str]) -> bool:
    """One name may hold other clusters in another model's table, as when each fit was given an array of them."""
    first, *others = (_clustered(model, names).block.columns for model in models)
    keys = [f"{CLUSTER}{way}" for way in range(len(names))]
    return all(_same_partition(first[key], other[key]) for other in others for key in keys)


def _clustered(model: Model, names: Sequence[str]) -> MemoryRows:
    rows = with_clusters(_rows(model), names)[0]
    assert isinstance(rows, MemoryRows)
    return rows


def _same_partition(one: Array, other: Array) -> bool:
    pairs = pl.DataFrame({"one": one, "other": other})
    return pairs.n_unique() == pairs["one"].n_unique() == pairs["other"].n_unique()


def with_joint_covariance(models: Mapping[str, Model], clusters: Sequence[str]) -> dict[str, Model]:
    """Each model gets its rows of one root, so that results from different models share their columns."""
    members = []
    columns: dict[str, Array] = {}
    for number, model in enumerate(models.values()):
        fit, sample = model.fitted("A joint covariance")
        observed: Any = sample.observations(_rows(model))
        members.append((Scores(fit.scored, fit.theta), fit.setup.to_original(fit.bread).T))
        columns |= {f"\0{number}:{key}": values for key, values in observed.block.columns.items()}
    if len({len(values) for values in columns.values()}) > 1:
        raise SlopewiseError("The models count different successes out of their trials. Compare models of one outcome.")

    def stacked(block: Block) -> Block:
        return block.with_columns(columns)

    with numerics():
        found = meat(_Stacked(members), sample, sample.rows, observed.mapped(stacked), clusters, stacked)
    root, signs = signed_root(found.matrix)
    asked_for_t = [m for m in models.values() if m.foreign and m.covariance and m.covariance.dof is not None]
    dof = min(filter(None, (small_sample(model, found)[1] for model in asked_for_t)), default=None)
    joint = Covariance(root, signs, f"joint, {found.label}", dof, tuple(clusters), cluster_notes(found, signs))
    roots = np.split(root, np.cumsum([model.layout.size for model in models.values()])[:-1])
    return {
        name: dataclasses.replace(model, covariance=dataclasses.replace(joint, root=own))
        for (name, model), own in zip(models.items(), roots, strict=True)
    }
