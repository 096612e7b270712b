"""Each row's fitted value, residuals and influence."""

from typing import Any, NamedTuple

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
from slopewise.families.base import Family
from slopewise.families.beta import Beta
from slopewise.families.counts import Counts
from slopewise.families.curves import LinearPredictor
from slopewise.families.gamma import Gamma
from slopewise.families.glm import Glm
from slopewise.families.hurdle import HurdleGamma
from slopewise.families.other_counts import GeneralisedPoisson, Geometric, NegativeBinomialP, Truncated
from slopewise.inference.fitted_likelihood import FittedLikelihood
from slopewise.predictors.base import LINK, RESPONSE, Target
from slopewise.predictors.scenarios import UNCHANGED
from slopewise.public.estimates import Estimates
from slopewise.public.model import Model
from slopewise.questions.options import asked_of
from slopewise.runtime.chance import apart_from_data
from slopewise.runtime.parallel import numerics


class _Distribution(NamedTuple):
    """What a row's fitted distribution says of its outcome y. Each is (rows,), or NaN where it is undefined."""

    variance: Any  # up to the dispersion
    deviance: Any = np.nan
    below: Any = np.nan  # the probability of less than y
    above: Any = np.nan  # and of more


def fitted_values(model: Model, block: Block) -> Array:
    """(outcomes, rows), on the scale of the outcome as the formula writes it."""
    target = LINK if model.family.is_least_squares else RESPONSE
    found = model.predictor.on(block).predict(UNCHANGED, target, (), with_jacobian=False)[0][:, 0]
    return np.broadcast_to(found, (len(found), block.size))


def _binomial(y: Array, p: Array, trials: Array, is_proportion: bool) -> _Distribution:
    deviance = 2 * trials * (special.rel_entr(y, p) + special.rel_entr(1 - y, 1 - p))
    if is_proportion:
        return _Distribution(p * (1 - p), deviance)
    hits = np.rint(y * trials)
    below = np.where(hits > 0, special.betainc(trials - hits + 1, hits, 1 - p), 0)
    above = np.where(hits < trials, special.betainc(hits + 1, trials - hits, p), 0)
    return _Distribution(p * (1 - p) / trials, deviance, below, above)


def _gamma_tails(y: Array, mean: Array, shape: Any) -> tuple[Array, Array]:
    return special.gammainc(shape, shape * y / mean), special.gammaincc(shape, shape * y / mean)


def _beta(y: Array, mean: Array, precision: Array) -> _Distribution:
    def log_density(center: Array) -> Array:
        a, b = center * precision, (1 - center) * precision
        return a * np.log(y) + b * np.log1p(-y) - special.betaln(a, b)

    a, b = mean * precision, (1 - mean) * precision
    deviance = 2 * np.abs(log_density(y) - log_density(mean))
    return _Distribution(
        mean * (1 - mean) / (1 + precision), deviance, special.betainc(a, b, y), special.betainc(b, a, 1 - y)
    )


def _plain_counts(y: Array, mean: Array, alpha: Array | None) -> _Distribution:
    if alpha is None:
        deviance = 2 * special.kl_div(y, mean)
        below, above = special.gammaincc(y, mean), special.gammainc(y + 1, mean)
    else:
        size, share = 1 / alpha, alpha * mean / (1 + alpha * mean)
        deviance = 2 * (special.rel_entr(y, mean) - special.rel_entr(y + size, mean + size))
        below, above = special.betainc(size, y, 1 - share), special.betainc(y + 1, size, share)
    is_count = np.where(y % 1 == 0, 1, np.nan)
    variance = mean if alpha is None else mean * (1 + alpha * mean)
    return _Distribution(variance, deviance, np.where(y > 0, below, 0) * is_count, above * is_count)


def _untruncated(counts: Family, y: Array, rate: Array, logs: dict[str, Array]) -> _Distribution:
    """`logs` are the linear predictors, by equation."""
    if isinstance(counts, GeneralisedPoisson):
        return _Distribution(rate * (1 + logs["alpha"] * rate ** (counts.power - 1)) ** 2)
    if isinstance(counts, NegativeBinomialP):  # its alpha moves with the mean, so NB2's deviance is not its own
        return _plain_counts(y, rate, np.exp(logs["alpha"]) * rate ** (counts.power - 2))._replace(deviance=np.nan)
    if isinstance(counts, Geometric):
        return _plain_counts(y, rate, np.ones(1))
    return _plain_counts(y, rate, np.exp(logs["alpha"]) if "alpha" in logs else None)


def _truncated(family: Truncated, y: Array, mean: Array, rate: Array, logs: dict[str, Array]) -> _Distribution:
    plain = _untruncated(family.counts, y, rate, logs)
    tails = [_untruncated(family.counts, np.full(len(y), n), rate, logs).above for n in range(family.cutoff + 1)]
    seen, unseen_squares = tails[-1], sum(n * n * (tails[n - 1] - tails[n]) for n in range(1, len(tails)))
    variance = (plain.variance + rate**2 - unseen_squares) / seen - mean**2
    return _Distribution(variance, np.nan, np.maximum(plain.below - (1 - seen), 0) / seen, plain.above / seen)


def _counts_or_amounts(model: Model, y: Array, mean: Array, eta: list[Array]) -> _Distribution:
    """In a model of two parts, outcomes above zero follow the plain distribution, scaled to what the zeros leave."""
    family, zeros = model.family, np.zeros(len(y))
    logs = {each.name: own[0] for each, own in zip(family.equations, eta, strict=True)}
    rate = np.exp(eta[0][0])
    if isinstance(family, Truncated):
        return _truncated(family, y, mean, rate, logs)
    if not family.is_in_parts:
        return _untruncated(family, y, mean, logs)
    if isinstance(family, HurdleGamma):
        shape = np.exp(logs["shape"])
        plain, positive = _Distribution(rate**2 / shape, np.nan, *_gamma_tails(y, rate, shape)), zeros + 1
    else:
        counts = getattr(family, "counts", family)
        plain, positive = _untruncated(counts, y, rate, logs), _untruncated(counts, zeros, rate, logs).above
    zero = np.exp(family.contributions(eta, zeros).objective)
    scale = (1 - zero) / positive
    # A fit that ran to the edge of its family, as to a log series, has another distribution.
    exact = family.quantities["response"].response.at([LinearPredictor(own) for own in eta], 0).value[0]
    scale = np.where(np.isclose(scale * rate, exact, 1e-6, 1e-12), scale, np.nan)
    below = np.where(y > 0, zero + scale * (plain.below - (1 - positive)), 0)
    return _Distribution(scale * (plain.variance + rate**2) - mean**2, np.nan, below, scale * plain.above)


def _linear_predictors(model: Model, likelihood: FittedLikelihood, block: Block) -> list[Array]:
    if not model.predictor.groupings:
        return likelihood.at.eta(block)
    on_block, ancillaries = model.predictor.on(block), range(1, len(model.specification.equations))
    targets = [LINK, *(Target(equation=index) for index in ancillaries)]
    return [on_block.predict(UNCHANGED, target, (), with_jacobian=False)[0][:, 0] for target in targets]


def _influence(model: Model, block: Block) -> dict[str, Array]:
    if model.predictor.groupings:
        return dict.fromkeys(("leverage", "cooks_distance"), np.full(block.size, np.nan))
    deletion = Deletion.of(model)
    deleted = [deletion.on(part) for part in block.split(deletion.block_rows)]
    return {
        "leverage": np.concatenate([part.leverage for part in deleted]),
        "cooks_distance": np.concatenate([part.cooks_distance for part in deleted]),
    }


def _distribution(model: Model, likelihood: FittedLikelihood, block: Block, mean: Array) -> _Distribution:
    sample, dispersion = likelihood.sample, likelihood.dispersion
    family, y, eta = model.family, block.columns[OUTCOME], _linear_predictors(model, likelihood, block)
    precision = block.columns.get(WEIGHT, 1) if sample.weights_are_precisions else 1
    if family.is_least_squares:
        z = (y - mean) * np.sqrt(precision / dispersion)
        found = _Distribution(1, (y - mean) ** 2, special.ndtr(z), special.ndtr(-z))
    elif isinstance(family, Beta):
        found = _beta(y, mean, np.exp(eta[1][0]))
    elif family.outcome_kind == "binary":
        found = _binomial(y, mean, block.columns.get(TRIALS, np.ones(block.size)), model.outcome.is_proportion)
    elif isinstance(family, Gamma):
        found = _Distribution(
            mean**2, 2 * (y / mean - 1 - np.log(y / mean)), *_gamma_tails(y, mean, precision / dispersion)
        )
    elif isinstance(family, Counts | HurdleGamma):
        found = _counts_or_amounts(model, y, mean, eta)
    elif isinstance(family, Glm):
        found = _Distribution(family.variance(mean)[0], family.deviance(y, mean))
    else:
        found = _Distribution(np.nan)
    return found._replace(variance=found.variance / precision, deviance=found.deviance * precision)


def _of_levels(model: Model, y: Array, shares: Array) -> tuple[Array, Array, _Distribution]:
    """The residual and fitted value of the level that occurred. Only ordered levels lie to one side of their fit."""
    levels, own = np.arange(len(shares))[:, None], shares[y.astype(np.intp), np.arange(len(y))]
    found = _Distribution(own * (1 - own), -2 * np.log(own))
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
