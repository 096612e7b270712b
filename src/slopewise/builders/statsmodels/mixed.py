"""statsmodels' linear mixed model. Where our own fit of it reaches the same peak, that gives the random effects."""

import contextlib
import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from slopewise.arrays import Array
from slopewise.builders import foreign, mixing
from slopewise.builders.foreign import add_column
from slopewise.builders.notes import with_notes
from slopewise.builders.statsmodels.covariance import as_given, finished, their_matrix
from slopewise.builders.statsmodels.estimators import unless_collinear, with_own_errors
from slopewise.builders.statsmodels.fitted import Fitted, RandomTerm
from slopewise.builders.statsmodels.matching import matched_terms
from slopewise.builders.statsmodels.specs import Term
from slopewise.builders.statsmodels.translate import columns_in
from slopewise.errors import SlopewiseError
from slopewise.estimates.variance import SumOfSquares
from slopewise.mixed.fit import Method, MixedFit
from slopewise.mixed.predictor import MixedRegression
from slopewise.notes import Note, Topic
from slopewise.public.model import Model
from slopewise.runtime.parallel import numerics
from slopewise.sampling.schemes import Independent

_SAME_PEAK = 0.1  # standard errors. The variances are then ours, and so must be theirs to about two digits


def _by_row(theirs: Any, component: int) -> tuple[Array, Array]:
    """Which effect of a variance component each row has, by name, and what multiplies it. Both are (rows,)."""
    labels, values = np.empty(len(theirs.endog), dtype=object), np.zeros(len(theirs.endog))
    blocks = zip(theirs.exog_vc.mats[component], theirs.exog_vc.colnames[component], strict=True)
    for group, (block, names) in zip(theirs.group_labels, blocks, strict=True):
        block, rows = np.asarray(block.toarray() if hasattr(block, "toarray") else block), theirs.row_indices[group]
        if (np.count_nonzero(block, axis=1) > 1).any():
            raise SlopewiseError("A row has several effects of one variance component.")
        labels[rows], values[rows] = np.array(names, dtype=object)[np.abs(block).argmax(axis=1)], block.sum(axis=1)
    return labels, values


def _column_of(labels: Array, name: str, frame: Any) -> str:
    """The one that labels such as "C(room)[4]" were made from, or else a new one."""
    codes = pd.factorize(labels)[0]
    named = columns_in(str(labels[0]).partition("[")[0], frame.columns)
    same = (each for each in named if np.array_equal(pd.factorize(frame[each])[0], codes))
    return next(same, None) or add_column(frame, name, codes)


def _component(fitted: Fitted, index: int, main: list[Term], frame: Any) -> RandomTerm:
    theirs, groups = fitted.model, fitted.clusters
    labels, values = _by_row(theirs, index)
    if len(set(labels)) > 1:  # crossed effects are written as the components of a single group
        inner = _column_of(labels, theirs.exog_vc.names[index], frame)
        groups = (inner,) if theirs.n_groups == 1 else (*groups, inner)
    return RandomTerm(groups, matched_terms(values[:, None], "exog_vc", fitted, main, frame))


def random_terms(fitted: Fitted, main: list[Term], frame: Any) -> tuple[RandomTerm, ...]:
    """None if they cannot all be written as ours."""
    theirs, found = fitted.model, []
    try:
        if theirs.k_re:
            matrix, covariance = pd.DataFrame(theirs.exog_re), np.asarray(fitted.result.cov_re)
            matrix.columns = getattr(theirs.data, "exog_re_names", None) or matrix.columns
            is_correlated = fitted.result.freepat is None or bool(np.tril(covariance, -1).any())
            terms = matched_terms(matrix, "exog_re", fitted, main, frame)
            found.append(RandomTerm(fitted.clusters, terms, is_correlated))
        return (*found, *(_component(fitted, index, main, frame) for index in range(theirs.k_vc)))
    except SlopewiseError:
        return ()


def _our_fit(model: Model, fitted: Fitted) -> MixedFit | None:
    """If it is at their peak."""
    assert model.sample is not None and model.foreign is not None
    predictor, result = model.predictor, fitted.result
    columns = model.foreign.jacobian[:, : result.k_fe]
    if not isinstance(predictor, MixedRegression) or not predictor.is_estimable or len(columns) != result.k_fe:
        return None
    with contextlib.suppress(SlopewiseError), numerics():
        rows = foreign.memory_rows(model.sample)
        fit = MixedFit.of(model.specification, predictor.terms, rows, Method(reml=bool(result.reml)))
        # The restricted likelihood depends on how the fixed part is coded.
        coding = np.linalg.slogdet(columns)[1] if result.reml else 0
        if np.sqrt(2 * abs(fit.log_likelihood - coding - result.llf)) < _SAME_PEAK:
            return fit
    return None


def _fixed_part(model: Model, fitted: Fitted) -> Model:
    result = fitted.result
    if not result.converged:  # the coefficients are still those of generalised least squares
        text = "statsmodels did not converge on the variances, so the errors may be off. Refit with another method=."
        model = with_notes(model, Note(Topic.ERRORS, text))
    return with_own_errors(
        dataclasses.replace(model, predictor=model.predictor.of_coefficients),
        fitted,
        unless_collinear(model, fitted),
        what="a MixedLM whose variances slopewise does not reproduce",
        errors="model-based",
        note="Predictions are the mixed model's fixed part, which is the average over its random effects.",
        method=f"fixed part, by {result.method}",
    )


def mixed(model: Model, fitted: Fitted) -> Model:
    """The fixed part and its covariance are theirs. The variances' is ours, since theirs lacks the residual's."""
    if (fit := _our_fit(model, fitted)) is None or (matrix := their_matrix(model, fitted)) is None:
        return _fixed_part(model, fitted)
    assert model.sample is not None and model.foreign is not None
    from scipy.linalg import block_diag

    size, theirs = model.specification.size, as_given(model, matrix, "model-based")
    assert isinstance(theirs.variance, SumOfSquares)
    parameters = np.append(model.predictor.parameters, fit.regression.parameters[size:])
    fit = dataclasses.replace(fit, regression=dataclasses.replace(fit.regression, parameters=parameters))
    of_variances = (fit.jacobian @ fit.peak.root)[size:]
    signs = np.append(theirs.variance.signs, np.ones(of_variances.shape[1]))
    covariance = dataclasses.replace(
        theirs, root=block_diag(theirs.root, of_variances), variance=SumOfSquares(signs), is_model_based=True
    )
    formula = " + ".join([model.formula, *(term.text for term in fit.regression.terms)])
    notes = mixing.notes(fit, model.outcome, model.sample)
    model = with_notes(dataclasses.replace(model, formula=formula, predictor=fit.predictor, fit=fit), *notes)
    return finished(model, covariance, "model-based", None, Independent())
