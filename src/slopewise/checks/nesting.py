"""Whether one model is nested in another: the same rows, and a family and terms that can give its every fit."""

import itertools
from collections.abc import Sequence

import numpy as np
import polars as pl

from slopewise.arrays import Array
from slopewise.builders.refit import absorbed_names
from slopewise.data.block import OUTCOME, Block, concatenate
from slopewise.data.rows import MemoryRows
from slopewise.data.sample import Sample
from slopewise.design.design import OFFSET, PADDING, Design
from slopewise.design.matrix import Matrix
from slopewise.errors import SlopewiseError
from slopewise.families.base import Family
from slopewise.families.conditional_logit import ConditionalLogit
from slopewise.families.glm import Glm
from slopewise.families.other_counts import GeneralisedPoisson
from slopewise.inference.fitted_likelihood import FittedLikelihood
from slopewise.predictors.specification import Specification
from slopewise.public.model import Model
from slopewise.runtime.chance import apart_from_data

WITH_ALPHA = {"poisson": "negbin", "zero_inflated_poisson": "zero_inflated_negbin", "hurdle_poisson": "hurdle_negbin"}
_COMPARED_ROWS, _COMPARED_NUMBERS = 5_000, 20_000_000


def asked(model: Model) -> Specification:
    """As it was before any boundary made it simpler."""
    return FittedLikelihood.of(model, "This check").asked


def family_name(model: Model) -> str:
    return asked(model).family.name


def _glm_kind(model: Model) -> object:
    """The variance function and link of another library's GLM, all of which share one name here."""
    return model.family if isinstance(model.family, Glm) else None


def _without_alpha(family: Family) -> str | None:
    """The name of what it becomes where alpha is 0, if that is on the edge of its range."""
    edges = (own for own in family.boundaries if family.equations[own.equation].name == "alpha")
    return next((family.simpler(edge).name for edge in edges if edge.direction[0] < 0), None)


def _some_rows(sample: Sample, count: int) -> Block:
    """The same ones for two samples of the same rows."""
    rows = sample.rows
    if isinstance(rows, MemoryRows):
        return rows.block.take(np.sort(apart_from_data().permutation(rows.size)[:count]))
    batches = (batch.block for batch in rows.in_order(count))
    first = concatenate(list(itertools.islice(batches, 20)))
    return first.take(slice(count))


def refuse_other_rows(small: Sample, large: Sample, totals: Sequence[Array]) -> None:
    if small.nobs != large.nobs:
        raise SlopewiseError(
            f"The models use different rows: {small.nobs:,} and {large.nobs:,} observations. Fit both to the rows "
            "that are complete in the larger one."
        )
    is_same = small.rows.size == large.rows.size and np.allclose(totals[0][:3], totals[1][:3], 1e-10, 1e-9)
    if is_same and isinstance(small.rows, MemoryRows) and isinstance(large.rows, MemoryRows):
        is_same = np.allclose(small.rows.block.columns[OUTCOME], large.rows.block.columns[OUTCOME], 1e-12, 0)
    if not is_same:
        raise SlopewiseError(
            "The models differ in their rows, outcome, event or weights. Fit both to the same table, in the same way."
        )


def refuse_other_sets(small: Model, large: Model) -> None:
    if not (isinstance(small.family, ConditionalLogit) and isinstance(large.family, ConditionalLogit)):
        return
    samples = [model.estimated("lr_test")[1] for model in (small, large)]
    (one,), (other,) = map(_groups, (small, large), (_some_rows(own, own.rows.size) for own in samples))
    if not pl.DataFrame({"one": one, "other": other}).n_unique() == one.max() + 1 == other.max() + 1:
        raise SlopewiseError(
            "The conditional logits have different sets, so their likelihoods are of different things. Fit both with "
            "the same sets."
        )


def columns_of(design: Design, block: Block) -> tuple[Array, Array]:
    """The design spelt out, (columns, rows), and the sum of its offsets, (rows,)."""
    slots = Matrix.of(design, block).times(np.eye(design.width + PADDING))[:, 0]
    slots = np.broadcast_to(slots, (len(slots), block.size))
    return slots[: design.width], slots[OFFSET]


def _is_spanned(targets: Array, columns: Array) -> bool:
    """Both are (columns, rows)."""
    columns = columns / (np.linalg.norm(columns, axis=1, keepdims=True) + 1e-300)
    misfit = targets.T - columns.T @ np.linalg.lstsq(columns.T, targets.T, rcond=1e-13)[0]
    return bool((np.abs(misfit).max(axis=0) <= 1e-6 * targets.std(axis=1) + 1e-9 * np.abs(targets).max(axis=1)).all())


def _groups(model: Model, block: Block) -> list[Array]:
    """For each absorbed factor, (rows,) codes from 0."""
    crosses = (pl.DataFrame({name: block.columns[name] for name in names}) for names in absorbed_names(model))
    return [cross.to_struct().rank("dense").to_numpy() - 1 for cross in crosses]


def _spelt_out(model: Model, block: Block) -> dict[str, tuple[Array, Array]]:
    """`columns_of` each equation, by its argument."""
    pairs = zip(asked(model).equations, asked(model).designs, strict=True)
    return {each.argument: columns_of(design, block) for each, design in pairs if each.argument}


def has_terms_of(large: Model, small: Model) -> bool:
    size = max(large.specification.size, small.specification.size)
    count = max(_COMPARED_ROWS, 3 * size)
    if large.predictor.absorbed:  # whose effects would fit anything in a few rows
        count = max(count, _COMPARED_NUMBERS // size, 3 * sum(large.predictor.absorbed.values()))
    own, block = (_some_rows(model.estimated("lr_test")[1], count) for model in (small, large))
    inner, outer = _spelt_out(small, own), _spelt_out(large, block)
    # A few random combinations of a factor's dummies lie in a span only if they all do.
    mixed = [apart_from_data().normal(size=(2, codes.max() + 1))[:, codes] for codes in _groups(small, own)]
    for argument, (columns, offset) in inner.items():
        if argument not in outer:
            return False
        wider, other_offset = outer[argument]
        if argument == "formula" and "nonparallel" in outer:
            wider = np.vstack([wider, outer["nonparallel"][0]])
        targets = np.vstack([columns, offset - other_offset, *mixed])
        if large.predictor.absorbed:
            from slopewise.absorbed.at_peak import beyond_effects

            targets, wider = np.split(
                beyond_effects(large.predictor, block, np.vstack([targets, wider])), [len(targets)]
            )
        if not _is_spanned(targets, wider):
            return False
    return True


def parameter_count(model: Model) -> int:
    """Those that the fit put on a boundary count too."""
    own, kept = asked(model), {each.key for each in model.specification.equations}
    gone = [design.width for each, design in zip(own.equations, own.designs, strict=True) if each.key not in kept]
    return FittedLikelihood.of(model, "lr_test").parameters + sum(gone)


def frees_alpha(small: Model, large: Model) -> bool:
    """Whether the smaller family is the larger with alpha at 0, the edge of its range."""
    return _without_alpha(asked(large).family) == family_name(small)


def has_family_of(large: Model, small: Model) -> bool:
    inner, outer = family_name(small), family_name(large)
    if inner == "poisson" and isinstance(large.family, GeneralisedPoisson):  # whose alpha has no edge at 0
        return True
    return (inner == outer and _glm_kind(small) == _glm_kind(large)) or frees_alpha(small, large)


def _correlated(model: Model) -> list[tuple[frozenset[str], Array]]:
    """Each run of random effects with a covariance matrix of its own: its grouping, and its (columns, rows)."""
    if not model.predictor.groupings:
        return []
    from slopewise.inference.mixed_units import fit_of  # only then, for the sake of a cold start

    block, terms = _some_rows(model.estimated("lr_test")[1], _COMPARED_ROWS), fit_of(model)[0].regression.terms
    return [
        (frozenset(term.groups.names), columns_of(term.design, block)[0][span])
        for term in terms
        for span in term.blocks
    ]


def new_variances(small: Model, large: Model) -> int | None:
    """How many more the larger model has; None unless it can give every covariance that the smaller one can."""
    inner, outer = (_correlated(own) for own in (small, large))
    if not all(any(groups == same and _is_spanned(z, wider) for same, wider in outer) for groups, z in inner):
        return None
    return sum(len(z) for _, z in outer) - sum(len(z) for _, z in inner)
