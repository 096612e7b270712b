"""Each row's fitted value, residuals and influence."""

from typing import Any

import numpy as np
import polars as pl
from scipy import special

from slopewise.arrays import Array
from slopewise.builders.any_model import as_model
from slopewise.checks.deletion import Deletion
from slopewise.checks.tabulated import Tabulated
from slopewise.data.block import OUTCOME, WEIGHT, Block
from slopewise.data.inventory import TRIALS
from slopewise.data.rows import in_memory
from slopewise.data.variables import level_series
from slopewise.errors import checks_keywords
from slopewise.families.residuals import RowDistribution, RowFit
from slopewise.inference.fitted_likelihood import FittedLikelihood
from slopewise.predictors.base import LINK, RESPONSE, Target
from slopewise.public.estimates import Estimates
from slopewise.public.model import Model
from slopewise.questions.options import asked_of
from slopewise.runtime.chance import apart_from_data
from slopewise.runtime.parallel import numerics


def fitted_values(model: Model, block: Block) -> Array:
    """(outcomes, rows), on the scale of the outcome as the formula writes it."""
    target = LINK if model.family.is_least_squares else RESPONSE
    found = model.predictor.values(block, target)
    return np.broadcast_to(found, (len(found), block.size))


def _linear_predictors(model: Model, likelihood: FittedLikelihood, block: Block) -> list[Array]:
    if not model.predictor.groupings:
        return likelihood.at.eta(block)
    ancillaries = [Target(equation=index) for index in range(1, len(model.specification.equations))]
    return [model.predictor.values(block, target) for target in (LINK, *ancillaries)]


def _influence(model: Model, block: Block) -> dict[str, Array]:
    if model.predictor.groupings:
        return dict.fromkeys(("leverage", "cooks_distance"), np.full(block.size, np.nan))
    deletion = Deletion.of(model)
    deleted = [deletion.on(part) for part in block.split(deletion.block_rows)]
    return {
        "leverage": np.concatenate([part.leverage for part in deleted]),
        "cooks_distance": np.concatenate([part.cooks_distance for part in deleted]),
    }


def _distribution(model: Model, likelihood: FittedLikelihood, block: Block, mean: Array) -> RowDistribution:
    eta = [own[0] for own in _linear_predictors(model, likelihood, block)]
    precision = block.columns.get(WEIGHT, 1) if likelihood.sample.weights_are_precisions else 1
    trials, dispersion = block.columns.get(TRIALS, np.ones(block.size)), likelihood.dispersion / precision
    found = model.family.distribution(RowFit(block.columns[OUTCOME], mean, eta, trials, dispersion))
    if model.outcome.is_proportion and not model.family.has_density:  # only its mean is modelled
        found = RowDistribution(found.variance, found.deviance)
    return found._replace(variance=found.variance / precision, deviance=found.deviance * precision)


def _of_levels(model: Model, y: Array, shares: Array) -> tuple[Array, Array, RowDistribution]:
    """The residual and fitted value of the level that occurred. Only ordered levels lie to one side of their fit."""
    levels, own = np.arange(len(shares))[:, None], shares[y.astype(np.intp), np.arange(len(y))]
    found = RowDistribution(own * (1 - own), -2 * np.log(own))
    if model.family.outcome_kind != "ordered":
        return 1 - own, own, found
    found = found._replace(below=(shares * (levels < y)).sum(axis=0), above=(shares * (levels > y)).sum(axis=0))
    return np.where(found.below < found.above, own - 1, 1 - own), own, found


def residual_columns(model: Model, block: Block, seed: int | None = 0) -> dict[str, Array]:
    """Each is (rows,). Quantile residuals are Dunn and Smyth's (1996), drawn at random within a discrete outcome."""
    with numerics():
        model = asked_of(model, {"random": "fitted"}) if model.predictor.groupings else model
        likelihood, influence = FittedLikelihood.of(model, "sw.residuals"), _influence(model, block)
        y, fitted = block.columns[OUTCOME], fitted_values(model, block)
        if model.family.levels:
            raw, mean, found = _of_levels(model, y, fitted)
        else:
            raw, mean, found = y - fitted[0], fitted[0], _distribution(model, likelihood, block, fitted[0])
        draws, at = apart_from_data(seed).uniform(size=block.size), 1 - found.below - found.above
        at = np.where(at < 1e-14, 0, at)
        lower, upper = found.below + draws * at, found.above + (1 - draws) * at
        return {
            "observed": y,
            "fitted": mean,
            "pearson": np.where(raw == 0, 0, raw / np.sqrt(found.variance)),
            "deviance": np.sign(raw) * np.sqrt(np.maximum(found.deviance, 0)),
            "quantile": np.where(lower < upper, special.ndtri(lower), -special.ndtri(upper)),
            **influence,
        }


@checks_keywords
def residuals(model: Model | Any, *, seed: int | None = 0) -> Estimates:
    """For each estimation row: `fitted`, the `pearson`, `deviance` and `quantile` residuals, `leverage` and
    `cooks_distance`. `rowid` is as in `predictions`; `data_row` counts all the table's rows, from 1.

    With frequency weights they are those of one observation in the row; with trials, of the whole row. With three or
    more outcomes, `fitted` is the probability of the level that occurred.

    Args:
        model: A `Model` or a statsmodels result.
        seed: For the quantile residuals of a discrete outcome, which are drawn at random.

    Example:
        >>> model = sw.fit("sex ~ body_mass_g + species", "example:penguins")
        >>> worst = sw.residuals(model).to_polars().top_k(3, by="cooks_distance")
    """
    model = as_model(model)
    rows = in_memory(
        FittedLikelihood.of(model, "sw.residuals").sample.rows, "sw.residuals", "Use sw.check, which reads streams"
    )
    columns: dict[str, Any] = residual_columns(model, rows.block, seed)
    undefined = [name for name in ("pearson", "deviance", "quantile") if np.isnan(columns[name]).all()]
    if model.family.levels:
        columns["observed"] = level_series("", model.family.levels).gather(columns["observed"].astype(np.uint32))
    places = {"rowid": np.arange(rows.size)}
    if model.foreign is None:  # another library has dropped its incomplete rows already
        places["data_row"] = 1 + rows.positions
    table = pl.DataFrame(places | columns)
    notes = [f"This {model.family.name} model has no {name} residuals, so they are null." for name in undefined]
    if model.predictor.groupings:
        notes.append(
            "These are given each row's fitted random effects, which take up some of its noise where groups are "
            "small. Rows in a group have no leverage or Cook's distance of their own."
        )
    return Tabulated.titled(table, model, f"Residuals of {model.formula}", notes, per_row=True)
