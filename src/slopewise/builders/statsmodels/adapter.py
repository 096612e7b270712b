"""A statsmodels result as a `Model`. `kinds.py` says how each class of model is read."""

import dataclasses
from typing import Any

import numpy as np

from slopewise.builders import foreign
from slopewise.builders.equations import with_links
from slopewise.builders.labelling import labelled
from slopewise.builders.recipes import recipe
from slopewise.builders.statsmodels.cov_type import cluster_columns
from slopewise.builders.statsmodels.fitted import LIBRARY
from slopewise.builders.statsmodels.kinds import Kind, kind_of
from slopewise.builders.statsmodels.maximum import NOT_CONVERGED
from slopewise.builders.statsmodels.outline import outline
from slopewise.builders.statsmodels.parameters import with_parameters
from slopewise.builders.statsmodels.rows import used_rows, weight_notes
from slopewise.data.codebook import Labels
from slopewise.errors import SlopewiseError, checks_keywords
from slopewise.public.model import Model


def _checked_kind(result: Any) -> Kind:
    theirs, name = getattr(result, "model", None), type(result).__name__
    if theirs is None or not hasattr(result, "params") or not hasattr(theirs, "endog"):
        raise SlopewiseError(
            f"A {name} is not a fitted statsmodels result. Call .fit() on the model, and pass what it returns."
        )
    is_penalised_gee = name.startswith("GEE") and not hasattr(result, "converged")
    if name.startswith(("L1", "Regularized")) or is_penalised_gee:
        raise SlopewiseError(
            f"A statsmodels {name} is penalised, which is not supported. Use .fit(), or sw.fit(firth=True)."
        )
    if theirs.exog is None or not theirs.exog.size:
        raise SlopewiseError(
            "The fit has no predictors, or its data were removed. Fit it again, without remove_data()."
        )
    if np.ndim(theirs.endog) > 1:
        raise SlopewiseError(
            f"The statsmodels {type(theirs).__name__} has {theirs.endog.shape[1]} outcomes. Fit one at a time."
        )
    kind = kind_of(theirs)
    if not np.isfinite(np.asarray(result.params, dtype=float)).all():
        raise SlopewiseError(NOT_CONVERGED)
    return kind


@checks_keywords
def from_statsmodels(result: Any, data: Any = None, *, labels: Labels | None = None, linked: bool = True) -> Model:
    """A model from a fitted statsmodels result, with that result's covariance. Every verb does this on its own.

    Args:
        result: Of OLS, WLS, GLM, Logit, Probit, MNLogit, OrderedModel or ConditionalLogit; of a count model, plain,
            truncated, zero-inflated or hurdle; or of BetaModel, GEE, MixedLM, QuantReg or RLM.
        data: The table that was fitted. Needed if it has since been edited, or for `by` columns with a fit from arrays.
        labels: Names for variables and levels, as in `fit`.
        linked: Move together the columns that were made from one another, such as `age` and `age_squared`, or the
            dummies of one factor. A note states each link that is found.

    Example:
        >>> import pandas as pd
        >>> import statsmodels.formula.api as smf
        >>> data = pd.DataFrame({"y": [0, 1, 0, 0, 1, 1], "x": [1, 2, 3, 4, 5, 6]})
        >>> model = sw.from_statsmodels(smf.logit("y ~ x", data).fit(disp=0), labels={"x": "Dose"})
    """
    kind = _checked_kind(result)
    fitted = kind.read(result)
    frame, dropped = used_rows(fitted, data)
    fitted = dataclasses.replace(fitted, clusters=cluster_columns(fitted, frame))
    model = outline(fitted, kind, frame)
    assert model.sample is not None
    specification = with_links(model.specification, model.sample, linked)
    model = dataclasses.replace(
        model,
        predictor=dataclasses.replace(model.predictor, specification=specification),
        notes=(*dropped, *model.sample.notes, *weight_notes(fitted), *specification.links.notes),
        recipe=recipe(from_statsmodels, "result", data=data, linked=linked),
    )
    model = with_parameters(model, fitted, kind.parameters)
    foreign.prove(model, fitted.predicted, LIBRARY)
    return labelled(kind.estimator(model, fitted), labels)
