"""A statsmodels result as a `Model`."""

import dataclasses
import re
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import pandas as pd

from slopewise.builders import foreign
from slopewise.builders.foreign import add_column
from slopewise.builders.statsmodels.families import OtherGlm, family_of
from slopewise.builders.statsmodels.outcomes import outcome_of
from slopewise.builders.statsmodels.specs import Factor, rebuilt, spec_of, terms_of
from slopewise.builders.statsmodels.translate import Translator, columns_in, plain_factor
from slopewise.data.block import COUNT, WEIGHT, Array
from slopewise.data.survey import TRIALS
from slopewise.design.design import Design, full_rank
from slopewise.design.expressions import Column, Function
from slopewise.design.terms import Numeric
from slopewise.errors import SlopewiseError, checks_keywords, counted
from slopewise.estimates.spread import Covariance
from slopewise.families.base import Family
from slopewise.fitting.parameters import Layout
from slopewise.fitting.solve import solve
from slopewise.inference.covariance import KINDS, covariance
from slopewise.model import ForeignTerms, Model

_LIBRARY = "statsmodels"
_CONVERGED = 0.05  # standard errors from the maximum, within which a fit has converged whatever it says
_AT_MAXIMUM = 0.5
_CHECKED_ROWS = 200


def _used_rows(model: Any, data: Any) -> tuple[Any, int]:
    """A copy of the rows of the user's table that the fit used, and how many it dropped."""
    table, size = getattr(model.data, "frame", None) if data is None else data, len(model.endog)
    dropped = list(getattr(model.data, "missing_row_idx", None) or ())
    if table is None:
        return pd.DataFrame(index=range(size)), len(dropped)
    frame = foreign.as_pandas(table)
    if len(frame) == size + len(dropped):
        frame = frame.iloc[np.setdiff1d(np.arange(len(frame)), dropped)]
    if len(frame) != size:
        raise SlopewiseError(
            f"The table has {counted(len(frame), 'row')}, but the fit used {size:,}. "
            "Pass as data= the table that was fitted."
        )
    return frame.reset_index(drop=True).copy(), len(dropped)


def _terms(model: Any, frame: Any) -> list[tuple[Factor, ...]]:
    if (spec := spec_of(model)) is not None:
        return terms_of(spec)
    terms: list[tuple[Factor, ...]] = []
    for name, column in zip(map(str, model.exog_names), model.exog.T, strict=False):
        if name in frame.columns and frame[name].dtype.kind in "biuf" and not np.allclose(frame[name], column):
            raise SlopewiseError(
                f"Column {name!r} of data is not the one that was fitted. Pass the same rows, in order."
            )
        frame[name] = column
        terms.append((Factor(f"`{name}`", np.asarray),) if np.ptp(column) else ())
    return terms


def _check_unedited(model: Any, frame: Any, factors: Iterable[str]) -> None:
    """A rescaled column or two swapped levels would pass for another coding of the design, but show in any few rows."""
    if (spec := spec_of(model)) is None:
        return
    firsts = [np.flatnonzero(~frame[name].duplicated()) for name in factors]
    rows = np.unique(np.concatenate([np.arange(0, len(frame), 1 + len(frame) // _CHECKED_ROWS), *firsts]))
    try:
        again = rebuilt(spec, frame.iloc[rows], list(model.exog_names[: model.exog.shape[1]]))
    except Exception as error:  # each formula library has errors of its own, as for a level that it never saw
        raise foreign.mismatch(_LIBRARY, "design matrix") from error
    if again.shape != model.exog[rows].shape or not np.allclose(again, model.exog[rows], 1e-9, 1e-12):
        raise foreign.mismatch(_LIBRARY, "design matrix")


def _is_ordered(model: Any) -> bool:
    return type(model).__name__ == "OrderedModel"


def _weights(model: Any, frame: Any) -> dict[str, str]:
    is_wls = type(model).__name__ == "WLS"
    attributes = {COUNT: "freq_weights", WEIGHT: "weights" if is_wls else "var_weights", TRIALS: "n_trials"}
    found = {key: np.broadcast_to(getattr(model, name, 1), len(frame)) for key, name in attributes.items()}
    return {key: add_column(frame, attributes[key], values) for key, values in found.items() if (values != 1).any()}


def _offset(frame: Any, kind: str, values: Array, predictors: Collection[str]) -> Numeric:
    """From a column of the table if one gives it, so that newdata can supply it. Exposure is stored already logged."""
    matches = []
    for name, column in frame.select_dtypes("number").items():
        own = column.to_numpy(dtype=float, na_value=np.nan)
        with np.errstate(all="ignore"):
            matches += [
                (name, logged)
                for logged in (False, True)
                if np.allclose(np.log(own) if logged else own, values, 1e-12, 1e-12)
            ]
    is_exposure = kind == "exposure"
    if not matches:
        matches.append((add_column(frame, kind, np.exp(values) if is_exposure else values), is_exposure))
    name, logged = min(matches, key=lambda match: (match[0] in predictors, match[1] != is_exposure))
    if logged:
        return Numeric(f"offset(log({name}))", Function("log", Column(name)))
    return Numeric(f"offset({name})", Column(name))


def _offsets(model: Any, frame: Any, predictors: Collection[str]) -> list[Numeric]:
    given = {kind: getattr(model, kind, None) for kind in ("offset", "exposure")}
    return [
        _offset(frame, kind, np.broadcast_to(np.asarray(values, dtype=float), len(frame)), predictors)
        for kind, values in given.items()
        if values is not None
    ]


def _parameters(result: Any, layout: Layout, family: Family, columns: Array) -> tuple[Array, Array]:
    """Ours, and their derivatives in theirs. `columns` maps their columns to ours."""
    theirs, width = np.asarray(result.params, dtype=float).ravel(order="F"), columns.shape[1]
    jacobian, linear = np.zeros((layout.size, len(theirs))), width * layout.equations
    for equation in range(layout.equations):
        jacobian[layout.of_predictor(equation), equation * width : (equation + 1) * width] = columns
    ours, extra = jacobian[:, :linear] @ theirs[:linear], theirs[linear:]
    if _is_ordered(result.model):  # ordered: the first cut, and then the logarithms of the gaps
        gaps = np.append(extra[0], np.exp(extra[1:]))
        if layout.extras:
            ours[layout.linear :], jacobian[layout.linear :, linear:] = (
                np.cumsum(gaps),
                np.tri(len(gaps)) * np.append(1, gaps[1:]),
            )
            ours[layout.linear :], jacobian[layout.linear :] = (
                ours[layout.linear :] - ours[0],
                jacobian[layout.linear :] - jacobian[0],
            )
            ours[0] = jacobian[0] = 0
        else:
            ours[0], jacobian[0, linear] = ours[0] - gaps[0], -1
    elif len(extra) and layout.extras:
        ours[-1], jacobian[-1, -1] = np.log(extra[0]), 1 / extra[0]
    return ours, jacobian


def _with_terms(model: Model, result: Any, columns: Array) -> Model:
    parameters, jacobian = _parameters(result, model.layout, model.family, columns)
    names = list(
        result.model.data.cov_names if parameters.size and np.ndim(result.params) > 1 else result.model.exog_names
    )
    return dataclasses.replace(
        model, parameters=parameters, foreign=ForeignTerms(tuple(names[: jacobian.shape[1]]), jacobian)
    )


def _settled(model: Model, result: Any, columns: Array) -> Model:
    """Holds the foreign fit against our own maximum of the same likelihood."""
    assert model.sample is not None
    try:
        fit = solve(model.design, model.family, model.sample.compact)
    except SlopewiseError:
        if not isinstance(model.family, OtherGlm) or not result.converged:
            raise
        return dataclasses.replace(model, why_no_fit="its maximum lies on the edge of what its link allows")
    if fit.setup.likelihood.family != model.family:  # no overdispersion
        model = _with_terms(dataclasses.replace(model, family=fit.setup.likelihood.family), result, columns)
    apart = foreign.distance(model, fit)
    says_converged = getattr(result, "converged", True) and (getattr(result, "mle_retvals", None) or {}).get(
        "converged", True
    )
    is_free = getattr(result, "constraints", None) is None
    if apart > _CONVERGED and is_free and not says_converged and not fit.setup.likelihood.separated:
        raise SlopewiseError(
            "The statsmodels fit did not converge, so its numbers mean nothing. "
            "Refit with a larger maxiter, or use sw.fit."
        )
    if is_free and (apart < _AT_MAXIMUM or fit.setup.likelihood.separated):
        return foreign.with_fit(model, fit)
    why = "its coefficients do not maximise the likelihood of its terms"
    return dataclasses.replace(
        model, why_no_fit=why, notes=(*model.notes, f"The fit is constrained or inexact: {why}.")
    )


def _own_covariance(model: Model, result: Any, clusters: tuple[str, ...]) -> Covariance | None:
    """Our counterpart of the result's kind of covariance, if we have one."""
    kind = getattr(result, "cov_type", "nonrobust")
    if model.fit is None:
        return None
    if kind != "nonrobust":
        return covariance(model, f"~{'+'.join(clusters)}" if clusters else kind if kind in KINDS else False)
    own = covariance(model, "model")
    assert own is not None
    return own if model.family.has_dispersion else dataclasses.replace(own, root=own.root * np.sqrt(result.scale))


def _with_covariance(model: Model, result: Any, clusters: tuple[str, ...]) -> Model:
    try:
        matrix = np.asarray(result.cov_params(), dtype=float)
    except ValueError:  # statsmodels could not invert the Hessian
        matrix = np.full((1, 1), np.nan)
    # With redundant columns or separation the Hessian is singular, and what statsmodels makes of that can be noise.
    columns = result.model.exog.shape[1] + _is_ordered(result.model)
    is_singular = (
        model.fit is not None and len(model.fit.setup.basis.kept) < columns and not model.family.is_least_squares
    )
    if is_singular or not (np.isfinite(matrix).all() and (matrix.diagonal() >= 0).all()):
        own = _own_covariance(model, result, clusters)
        note = ("The fit has no usable covariance, so uncertainty is null. Pass vcov=.",) if own is None else ()
        return dataclasses.replace(model, covariance=own, notes=(*model.notes, *note))
    found, kind = covariance(model, (matrix + matrix.T) / 2), getattr(result, "cov_type", "nonrobust")
    assert found is not None
    dof = float(getattr(result, "df_resid_inference", result.df_resid)) if model.family.is_least_squares else None
    label = f"{'model-based' if kind == 'nonrobust' else kind}, from statsmodels"
    return dataclasses.replace(
        model, covariance=dataclasses.replace(found, label=label, dof=dof, clusters=clusters, notes=())
    )


def _clusters(result: Any, frame: Any) -> tuple[str, ...]:
    if getattr(result, "cov_type", None) != "cluster":
        return ()
    groups = np.asarray(result.cov_kwds["groups"]).reshape(len(frame), -1)
    return tuple(add_column(frame, "cluster", way) for way in groups.T)


def _check_result(result: Any) -> None:
    theirs, kind = getattr(result, "model", None), type(result).__name__
    if theirs is None or not hasattr(result, "params") or not hasattr(theirs, "endog"):
        raise SlopewiseError(
            f"A {kind} is not a fitted statsmodels result. Call .fit() on the model, and pass what it returns."
        )
    if kind.startswith(("L1", "Regularized")):
        raise SlopewiseError(
            f"A statsmodels {kind} is penalised, which is not supported. Use .fit(), or sw.fit(firth=True)."
        )
    if theirs.exog is None:
        raise SlopewiseError(
            "The fit has no predictors, or its data were removed. Fit it again, without remove_data()."
        )


def _as_written(terms: list[tuple[Factor, ...]], formula: str) -> tuple[list[Factor], list[tuple[Factor, ...]]]:
    """The factors in the order written, and the terms in that order with products last. Patsy has its own order."""
    right = re.sub(r"[\s`]", "", formula.partition("~")[2])

    def place(factor: Factor) -> int:
        code = re.escape(re.sub(r"[\s`]", "", factor.code))
        found = re.search(rf"(?<![\w.]){code}(?![\w.(])", right)
        return found.start() if found else len(right)

    factors = sorted(dict.fromkeys(factor for term in terms for factor in term), key=place)
    return factors, sorted(terms, key=lambda term: (len(term), [factors.index(factor) for factor in term]))


def _outline(theirs: Any, frame: Any) -> Model:
    """The model's design and rows, still without parameters."""
    family, formula = family_of(theirs), str(getattr(theirs, "formula", None) or "")
    (factors, terms), weights = _as_written(_terms(theirs, frame), formula), _weights(theirs, frame)
    y = np.asarray(theirs.endog, dtype=float)
    family, outcome = outcome_of(theirs, family, y, TRIALS in weights)
    predictors = list(dict.fromkeys(name for factor in factors for name in columns_in(factor, frame.columns)))
    offsets = _offsets(theirs, frame, predictors)
    names = list(dict.fromkeys([*predictors, *(name for offset in offsets for name in offset.variables)]))
    levels = {name: factor.categories or () for factor in factors if (name := plain_factor(factor, frame.columns))}
    coded = add_column(
        frame, outcome.column or "outcome", np.rint(y * frame[weights[TRIALS]]) if TRIALS in weights else y
    )
    sample = dataclasses.replace(
        foreign.foreign_sample(frame, names, levels, coded, weights), weights_are_precisions=True
    )
    kept = foreign.memory_rows(sample).kept
    translator = Translator(sample, frame if kept is None else frame.iloc[kept])
    with np.errstate(all="ignore"):
        components = {factor: translator.component(factor) for factor in factors}
    _check_unedited(theirs, frame, levels)
    terms = [(), *terms] if _is_ordered(theirs) else terms
    products = [tuple(dict.fromkeys(components[factor] for factor in term)) for term in terms]
    design = Design.assemble(
        {name: sample.variables[name] for name in names}, predictors, full_rank(products), offsets, products
    )
    formula = " + ".join(
        [formula or f"{outcome.name} ~ {' + '.join(predictors)}", *(offset.label for offset in offsets)]
    )
    return Model(formula, design, family, outcome, np.zeros(0), sample=sample, recipe="sw.from_statsmodels(result)")


@checks_keywords
def from_statsmodels(result: Any, data: Any = None) -> Model:
    """A model from a fitted statsmodels result, with that result's covariance. Every verb does this on its own.

    Args:
        result: Of OLS, WLS, GLM, Logit, Probit, Poisson, NegativeBinomial, MNLogit or OrderedModel.
        data: The table that was fitted. Needed if it has since been edited, or for `by` columns with a fit from arrays.
    """
    _check_result(result)
    theirs = result.model
    frame, dropped = _used_rows(theirs, data)
    clusters = _clusters(result, frame)
    model = _outline(theirs, frame)
    assert model.sample is not None
    columns, gaps = foreign.column_map(model.design, model.sample, np.asarray(theirs.exog, dtype=float), _LIBRARY)
    notes = (f"statsmodels dropped {counted(dropped, 'row')} with missing values.",) if dropped else ()
    model = _with_terms(dataclasses.replace(model, gaps=gaps, notes=notes), result, columns)
    foreign.prove(model, np.asarray(theirs.predict(np.asarray(result.params))), _LIBRARY)
    return _with_covariance(_settled(model, result, columns), result, clusters)
