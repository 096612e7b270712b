"""Average effects of several models on the same rows, with their joint covariance (Mize, Doan and Long 2019)."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import polars as pl

from slopewise.builders.any_model import as_model
from slopewise.data.block import COUNT, WEIGHT, Array, Block
from slopewise.data.rows import MemoryRows, in_memory
from slopewise.errors import SlopewiseError, checks_keywords, listing, unknown
from slopewise.estimates.numbers import Numbers
from slopewise.estimates.result import Estimates
from slopewise.estimates.spread import Loadings, signed_root
from slopewise.inference.covariance import cluster_notes
from slopewise.inference.sandwich import Influence, Scores, cluster_names, meat
from slopewise.inference.unconditional import score_directions
from slopewise.model import Model
from slopewise.questions.cautions import scenario_notes
from slopewise.questions.effects import slope_parts
from slopewise.questions.request import Options, Request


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


def _check_same_rows(models: Mapping[str, Model]) -> None:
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


def _clusters(models: Mapping[str, Model], vcov: Any) -> tuple[str, ...]:
    if isinstance(vcov, str) and "~" in vcov:
        return cluster_names(vcov)
    if not (vcov is None or vcov is True or (isinstance(vcov, str) and vcov == "robust")):
        raise SlopewiseError(
            "The joint covariance of several models is a sandwich. Pass vcov='robust' or '~cluster', or none."
        )
    own = {model.covariance.clusters if model.covariance else () for model in models.values()}
    if vcov != "robust" and len(own) > 1:
        raise SlopewiseError(
            "The models are clustered differently. Say which to use, with vcov='~cluster' or 'robust'."
        )
    return () if vcov == "robust" else own.pop()


def _joint(models: Mapping[str, Model], jacobians: Sequence[Array], vcov: Any) -> tuple[Loadings, str, tuple[str, ...]]:
    members, clusters = [], _clusters(models, vcov)
    columns: dict[str, Array] = {}
    for number, (model, jacobian) in enumerate(zip(models.values(), jacobians, strict=True)):
        fit, sample = model.fitted("compare_models")
        observed: Any = sample.observations(_rows(model))
        members.append((Scores(fit.scored, fit.theta), score_directions(model, jacobian)))
        columns |= {f"\0{number}:{key}": values for key, values in observed.block.columns.items()}
    if len({len(values) for values in columns.values()}) > 1:
        raise SlopewiseError("The models count different successes out of their trials. Compare models of one outcome.")

    def stacked(block: Block) -> Block:
        return block.with_columns(columns)

    found = meat(_Stacked(members), sample, sample.rows, observed.mapped(stacked), clusters, stacked)
    root, signs = signed_root(found.matrix)
    root[np.concatenate([np.isnan(jacobian).any(axis=1) for jacobian in jacobians])] = np.nan
    return Loadings(root, signs), f"joint, {found.label}", cluster_notes(found, signs)


def _own_variables(model: Model, variables: Any) -> Any:
    if variables is None:
        return None
    wanted = (
        dict(variables)
        if isinstance(variables, Mapping)
        else dict.fromkeys([variables] if isinstance(variables, str) else variables)
    )
    return {name: how for name, how in wanted.items() if name in model.design.variables}


@checks_keywords
def compare_models(
    models: Mapping[str, Any], variables: Any = None, *, slope: str = "dydx", **options: Unpack[Options]
) -> Estimates:
    """Average slopes of models fitted to the same rows, in one table with a joint robust covariance.

    Pass the result to `hypotheses`, for instance with `"pairwise"` and `by="term"`, to test whether the models differ.
    """
    if not isinstance(models, Mapping) or len(models) < 2:
        raise SlopewiseError(
            "compare_models needs a dict of two or more named models, such as {'logit': m1, 'lpm': m2}."
        )
    fitted = {str(name): as_model(model) for name, model in models.items()}
    _check_same_rows(fitted)
    known = [name for model in fitted.values() for name in model.design.variables]
    for name in [variables] if isinstance(variables, str) else variables or ():
        if name not in known:
            raise unknown("predictor", name, dict.fromkeys(known))
    tables, values, jacobians, notes = [], [], [], []
    changes: dict[Any, Any] = {}
    for name, model in fitted.items():
        request = Request(model, options, averaged=True)
        if (own := _own_variables(model, variables)) == {}:
            raise SlopewiseError(
                f"The model {name!r} has none of the variables asked for. Leave it out, or add one of its own."
            )
        parts = slope_parts(request, own, slope)
        measured = request.measure(parts, vcov=np.eye(len(model.reported)) if model.covariance is None else True)
        table = pl.DataFrame(request.keys(parts, measured.groups))
        tables.append(table.insert_column(0, pl.Series("model", [name] * table.height)))
        values.append(measured.numbers.estimate)
        jacobians.append(measured.jacobian)
        notes += [*request.notes, *scenario_notes(model, request.audience.population, [part.effect for part in parts])]
        meaning = request.meaning("slopes", parts, "", comparison=slope)
        changes |= meaning.changes
    if len(quantities := dict.fromkeys(model.quantity(request.scale) for model in fitted.values())) > 1:
        notes.append(f"The models predict different things: {listing(quantities)}.")
        meaning = dataclasses.replace(meaning, quantity="prediction for the outcome", is_probability=False)
    vcov = options.get("vcov")
    with np.errstate(all="ignore"):
        spread, label, more = (None, "", ()) if vcov is False else _joint(fitted, jacobians, vcov)  # type: ignore[arg-type]
    keys = pl.concat(tables, how="diagonal_relaxed").get_columns()
    numbers = Numbers(np.concatenate(values), spread, None, request.conf_level)
    return request.finished(
        Estimates.of(keys, numbers, dataclasses.replace(meaning, errors=label, changes=changes), [*notes, *more])
    )
