"""The terms of a patsy or formulaic specification, in one shape."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.arrays import Array


@dataclass(frozen=True, eq=False)
class Factor:
    code: str
    evaluate: Callable[[Any], Any]  # from a pandas table, with the state that the fit learnt
    categories: tuple[Any, ...] | None = None  # with the reference first
    knots: Array | None = None
    pickles: bool = True


Term = tuple[Factor, ...]


def _reference_first(categories: Any, contrasts: list[Array]) -> tuple[Any, ...]:
    unused = [int(row) for matrix in contrasts for row in np.flatnonzero(~np.asarray(matrix).any(axis=1))]
    return tuple(categories[index] for index in dict.fromkeys([*unused[:1], *range(len(categories))]))


def _patsy_values(info: Any, table: Any) -> Any:
    values = info.factor.eval(info.state, table)
    return values.data if type(values).__name__ == "_CategoricalBox" else values


def _from_patsy(spec: Any) -> list[Term]:
    factors = {}
    for factor, info in spec.factor_infos.items():
        coded = [part.contrast_matrices for parts in spec.term_codings.values() for part in parts]
        contrasts = [matrices[factor].matrix for matrices in coded if factor in matrices]
        categories = None if info.categories is None else _reference_first(info.categories, contrasts)
        knots = [
            state._all_knots for state in info.state.get("transforms", {}).values() if hasattr(state, "_all_knots")
        ]
        factors[factor] = Factor(
            factor.name(), functools.partial(_patsy_values, info), categories, next(iter(knots), None), pickles=False
        )
    return [tuple(factors[factor] for factor in term.factors) for term in spec.terms]


def _formulaic_values(spec: Any, code: str, is_lookup: bool, table: Any) -> Any:
    from formulaic.transforms import TRANSFORMS
    from formulaic.utils.layered_mapping import LayeredMapping
    from formulaic.utils.stateful_transforms import stateful_eval

    if is_lookup:
        return table[code]
    columns = LayeredMapping({name: table[name] for name in table}, name="data")
    values = stateful_eval(code, LayeredMapping(columns, TRANSFORMS), {}, dict(spec.transform_state), spec)
    values = getattr(values, "__wrapped__", values)
    if isinstance(values, Mapping):
        return np.column_stack([column for name, column in values.items() if not str(name).startswith("__")])
    return values


def _from_formulaic(spec: Any) -> list[Term]:
    factors = {}
    for factor in spec.factors:
        method = factor.eval_method.value
        if method == "literal":
            continue
        state = spec.factor_contrasts.get(factor)
        categories = state and _reference_first(list(state.levels), [state.get_coding_matrix(reduced_rank=True)])
        knots = spec.transform_state.get(factor.expr, {}).get("knots")
        evaluate = functools.partial(_formulaic_values, spec, factor.expr, method == "lookup")
        code = f"`{factor.expr}`" if method == "lookup" else factor.expr
        factors[factor] = Factor(code, evaluate, categories, None if knots is None else np.array(knots))
    return [tuple(factors[factor] for factor in term.factors if factor in factors) for term in spec.terms]


def spec_of(holder: Any) -> Any:
    """Of a model's data or of a matrix; None if no formula made it."""
    return getattr(holder, "model_spec", None) or getattr(holder, "design_info", None)


def gives_again(spec: Any, table: Any, names: list[str], matrix: Array, tolerance: float) -> bool:
    """Whether the library that made the specification makes these (rows, named columns) of the table."""
    try:
        if hasattr(spec, "factor_infos"):
            import patsy

            again = np.asarray(patsy.build_design_matrices([spec], table)[0])
        else:
            again = np.asarray(spec.get_model_matrix(table)[names], dtype=float)
    except Exception:  # each library has errors of its own, as for a column that is gone or a level that it never saw
        return False
    return again.shape == matrix.shape and np.allclose(again, matrix, tolerance, 1e-3 * tolerance)


def terms_of(spec: Any) -> list[Term]:
    return _from_patsy(spec) if hasattr(spec, "factor_infos") else _from_formulaic(spec)
