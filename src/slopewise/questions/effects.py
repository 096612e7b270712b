"""Comparisons and slopes, row by row or averaged."""

import contextlib
import dataclasses
import functools
import numbers
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Unpack

import numpy as np

from slopewise.arrays import Array
from slopewise.design.expressions import Constant, Quotient, minus, times
from slopewise.engine.estimand import Effect
from slopewise.errors import SlopewiseError, checks_keywords, listing, require_choice
from slopewise.estimates import scales
from slopewise.estimates.combinations import (
    COMPARISONS,
    HI,
    LO,
    THIRD,
    Combination,
    Numerical,
    OfProbabilities,
    Symbolic,
)
from slopewise.estimates.number_needed import NumbersNeeded
from slopewise.estimates.numbers import Numbers
from slopewise.families import curves
from slopewise.inference.measure import Measured
from slopewise.model import FittedModel
from slopewise.notes import Note, Topic
from slopewise.public.estimates import Estimates
from slopewise.public.model import Model
from slopewise.questions import contrasts, impact
from slopewise.questions.ask import ask
from slopewise.questions.grids import ONE_ROW_PROFILES
from slopewise.questions.options import Options, asked_of
from slopewise.questions.question import Beside, Evaluate, Question, Setting
from slopewise.questions.real_changes import real_changes
from slopewise.translations import COMPARISON_WORDS


class Slope(NamedTuple):
    label: str
    of_log_y: bool = False
    by_log_x: bool = False


SLOPES = {
    "dydx": Slope("dY/dX"),
    "eyex": Slope("eY/eX", of_log_y=True, by_log_x=True),
    "eydx": Slope("eY/dX", of_log_y=True),
    "dyex": Slope("dY/eX", by_log_x=True),
}
_SCALES = {"ratio": scales.RATIO, "lift": scales.LIFT}
_IMPACTS = ("nnt", "attributable")


def compared_predictions(measured: Measured, evaluate: Evaluate) -> dict[str, Array]:
    assert measured.compared is not None
    return {"predicted_lo": measured.compared[0], "predicted_hi": measured.compared[1]}


def _no_compared_predictions(measured: Measured, evaluate: Evaluate) -> dict[str, Array]:
    return dict.fromkeys(("predicted_lo", "predicted_hi"), np.full(len(measured.numbers.estimate), np.nan))


def _predictions_of(plain: Sequence[Effect], measured: Measured, evaluate: Evaluate) -> dict[str, Array]:
    """Where rows are combined before they are averaged, the two average predictions take a pass of their own."""
    return compared_predictions(evaluate(plain), evaluate)


def own_prediction(setting: Setting, measured: Measured, evaluate: Evaluate) -> dict[str, Array]:
    """Each row's, repeated for every contrast."""
    own = evaluate([setting.prediction()]).numbers.estimate
    return {"predicted": np.tile(own, len(measured.numbers.estimate) // len(own))}


def _changing_by_percent(model: FittedModel, variables: Any, label: str) -> tuple[dict[str, Any], list[Note]]:
    wanted, notes = contrasts.chosen(model, variables), []
    if discrete := [name for name in wanted if model.variables[name].is_discrete]:
        if variables is not None or len(discrete) == len(wanted):
            raise SlopewiseError(
                f"{listing(discrete)} cannot change by a percent, so {label} does not apply. Use slope='eydx'."
            )
        notes = [Note(Topic.QUESTION, f"Left out {listing(discrete)}: {label} does not apply to a factor or a binary.")]
    for name in wanted:
        if (clock := model.variables[name].clock) and clock.kind != "duration":
            raise SlopewiseError(f"{name} is a {clock.kind}, so it cannot change by a percent. Use slope='eydx'.")
    return {name: how for name, how in wanted.items() if name not in discrete}, notes


def slopes_question(
    model: FittedModel, setting: Setting, variables: Any, slope: str, eps: float | None = None
) -> Question:
    label, of_log_y, by_log_x = SLOPES[require_choice("slope", slope, SLOPES)]
    if eps is not None and (not isinstance(eps, numbers.Real) or not 0 < eps < np.inf):
        raise SlopewiseError(f"eps is {eps!r}. Give a number above 0, or leave it out for the exact derivative.")
    target = dataclasses.replace(setting.target, form="logarithm") if of_log_y else setting.target
    wanted, notes = (
        _changing_by_percent(model, variables, label) if by_log_x else (contrasts.chosen(model, variables), [])
    )
    each, effects = [], []
    for name, how in wanted.items():
        multiplier = name if by_log_x else None
        if model.variables[name].is_discrete:
            own = contrasts.discrete(model, name, how)
            effect = setting.effect(own, target=target)
        elif how is not None:
            raise SlopewiseError(
                f"A slope of {name} takes no change, but got {how!r}. Use comparisons, or set {name} with at=."
            )
        elif eps is None:
            own = contrasts.derivative(name, label)
            effect = setting.effect(own, target=target, times=multiplier)
        else:
            own = contrasts.finite_slope(name, eps, label)
            relative = Symbolic(Quotient(minus(HI, LO), times(Constant(eps), THIRD))) if of_log_y else None
            effect = setting.effect(own, relative, per_row=of_log_y or by_log_x, times=multiplier)
        each.append(own)
        effects.append(effect)
    beside = [] if setting.averaged else [functools.partial(own_prediction, setting)]
    meaning = model.meaning("slopes", setting.target, comparison=slope)
    return Question(setting, meaning, effects, each, beside=beside, notes=notes)


def _slopes_as_comparisons(question: Question) -> Question:
    """With the columns that every comparison has. They are null where what was compared are not two predictions."""

    def predictions(measured: Measured, evaluate: Evaluate) -> dict[str, Array]:
        if measured.compared is None or SLOPES[question.meaning.comparison].of_log_y:
            return _no_compared_predictions(measured, evaluate)
        return compared_predictions(measured, evaluate)

    meaning = dataclasses.replace(question.meaning, verb="comparisons")
    return dataclasses.replace(question, meaning=meaning, beside=[predictions, *question.beside])


def _user_function(function: Callable[[Array, Array], Any], averaged: bool) -> tuple[Combination, bool]:
    """The function as a combination, and whether it works row by row, not on the two averages."""
    hi, lo = np.array([0.31, 0.52, 0.77]), np.array([0.11, 0.47, 0.29])
    with np.errstate(all="ignore"), contextlib.suppress(TypeError):  # it takes other arguments, or no arrays
        whole = np.asarray(function(hi, lo), dtype=float)
        if whole.shape == (3,) and np.allclose(function(hi[:2], lo[:2]), whole[:2], equal_nan=True):
            return Numerical(function), True
        if whole.size == 1 and averaged and np.isclose(whole, function(hi.mean(keepdims=True), lo.mean(keepdims=True))):
            return Numerical(
                np.vectorize(lambda high, low: np.ravel(function(np.array([high]), np.array([low])))[0])
            ), False
    raise SlopewiseError(
        "A comparison function must work on each row alone, as `lambda hi, lo: hi / lo` does, or, in an average, "
        "only on "
        "the two means, as `lambda hi, lo: hi.mean() / lo.mean()` does. Rewrite it in one of those ways."
    )


def _exponentiated(logs: Numbers) -> Numbers:
    """Ratios, which are still tested with the digits that their logarithms have."""
    return dataclasses.replace(logs.through(curves.exponential), scale=scales.RATIO, on_scale=logs.estimate)


def _impact_question(
    model: FittedModel, setting: Setting, variables: Any, name: str, centered: bool, cross: bool
) -> Question:
    impact.require_risks(model, setting.target, name)
    meaning = model.meaning("comparisons", setting.target, comparison=name)
    if name == "nnt":
        if not setting.averaged:
            raise SlopewiseError(
                "comparison='nnt' is 1 over an average difference. Use avg_comparisons, with newdata= for one person."
            )
        differences = comparisons_question(model, setting, variables, "difference", centered, cross, None)
        return dataclasses.replace(differences, meaning=meaning, reported_as=NumbersNeeded.of)
    if isinstance(setting.rows.newdata, str) and setting.rows.newdata in ONE_ROW_PROFILES:
        raise SlopewiseError("An attributable fraction is of a population, not of one typical row. Drop newdata=.")
    each, notes = impact.removals(model, variables)
    if cross:
        each = [contrasts.all_at_once(each)]
    effects = [setting.effect(one, impact.ATTRIBUTABLE) for one in each]
    return Question(setting, meaning, effects, each, scales.FRACTION, beside=[compared_predictions], notes=notes)


def comparisons_question(
    model: FittedModel,
    setting: Setting,
    variables: Any,
    comparison: Any,
    centered: bool,
    cross: bool,
    eps: float | None,
) -> Question:
    known = [*COMPARISONS, *_IMPACTS, *SLOPES]
    name = "function" if callable(comparison) else require_choice("comparison", comparison, known, COMPARISON_WORDS)
    if name in SLOPES:
        if cross:
            raise SlopewiseError(
                "cross=True changes variables together, which a slope cannot. Use interactions, or a difference."
            )
        return _slopes_as_comparisons(slopes_question(model, setting, variables, name, eps))
    if eps is not None:
        raise SlopewiseError(
            "eps belongs to slopes. Pass comparison='dydx', or give the step as variables={'x': step}."
        )
    if name in _IMPACTS:
        return _impact_question(model, setting, variables, name, centered, cross)
    meaning = model.meaning("comparisons", setting.target, comparison=name)
    if name == "lnor" and not meaning.is_probability:
        raise SlopewiseError(f"comparison='lnor' needs probabilities, not the {meaning.noun}. Use 'lnratio'.")
    combination, per_row = (
        _user_function(comparison, setting.averaged) if name == "function" else (COMPARISONS[name], False)
    )
    each = [contrasts.discrete(model, *pair, centered) for pair in contrasts.chosen(model, variables).items()]
    if cross:
        each = [contrasts.all_at_once(each)]
    support = model.predictor.quantity(setting.target).support
    is_relative = name in ("ratio", "lnratio", "lift", "lnor") and support == "probability"
    if is_relative:
        combination = OfProbabilities("lnratio" if name == "ratio" else name)
    effects = [setting.effect(one, combination, per_row=per_row, with_complements=is_relative) for one in each]
    beside: Beside = compared_predictions
    if per_row and setting.averaged:
        beside = functools.partial(_predictions_of, [setting.effect(one) for one in each])
    if is_relative and name == "ratio":
        return Question(setting, meaning, effects, each, reported_as=_exponentiated, beside=[beside])
    return Question(setting, meaning, effects, each, _SCALES.get(name, scales.PLAIN), beside=[beside])


@checks_keywords
def comparisons(
    model: Model | Any,
    variables: Any = None,
    *,
    comparison: str | Callable[[Array, Array], Any] = "difference",
    centered: bool = False,
    cross: bool = False,
    eps: float | None = None,
    **options: Unpack[Options],
) -> Estimates:
    """For each row, how the prediction changes when a variable does.

    Args:
        model: A `Model` or a statsmodels result.
        variables: A name, a list, or `{name: how}`. For a number, `how` is a step (default 1), `[lo, hi]`, `"sd"`,
            `"2sd"`, `"iqr"`, `"minmax"` or a percent such as `"10%"`. For a factor it is `"reference"` (default),
            `"sequential"`, `"pairwise"` or `[lo, hi]`.
        comparison: `difference`, `ratio`, `lnratio`, `lift`, `lnor`, the name of a slope, or a function of `(hi, lo)`.
            Also `attributable`, and in an average `nnt`; see `avg_comparisons`.
        centered: Take half of a step each way.
        cross: Change all the variables at once.
        eps: As in `slopes`, when `comparison` names a slope.
        **options: See `Options`.

    Example:
        >>> model = sw.fit("sex ~ body_mass_g + species", "example:penguins")
        >>> result = sw.comparisons(model, {"body_mass_g": 100}, newdata="mean")
    """
    model = asked_of(model, options)
    setting = Setting.of(model, options, averaged=False)
    return ask(comparisons_question(model, setting, variables, comparison, centered, cross, eps), model)


@checks_keywords
def avg_comparisons(
    model: Model | Any,
    variables: Any = None,
    *,
    comparison: str | Callable[[Array, Array], Any] = "difference",
    centered: bool = False,
    cross: bool = False,
    eps: float | None = None,
    **options: Unpack[Options],
) -> Estimates:
    """The average of `comparisons`. A ratio, lift or odds ratio compares the two average predictions.

    `comparison="nnt"` is the number needed to treat, 1 over the difference: positive for one more event, negative for
    one fewer. Where the difference's limits span 0, the interval runs from `conf_low` to infinity to `conf_high`.
    `comparison="attributable"` is 1 less the mean prediction with the variable at its low value over that as observed.

    Example:
        >>> model = sw.fit("sex ~ body_mass_g + species", "example:penguins")
        >>> result = sw.avg_comparisons(model, {"body_mass_g": 100}, comparison="nnt")
    """
    model = asked_of(model, options)
    setting = Setting.of(model, options, averaged=True)
    return ask(comparisons_question(model, setting, variables, comparison, centered, cross, eps), model)


@checks_keywords
def slopes(
    model: Model | Any,
    variables: Any = None,
    *,
    slope: str = "dydx",
    eps: float | None = None,
    **options: Unpack[Options],
) -> Estimates:
    """For each row, the exact derivative of the prediction in each number, and the contrasts of each factor.

    Args:
        model: A `Model` or a statsmodels result.
        variables: A name or a list; a factor takes a `how` as in `comparisons`.
        slope: `dydx`, or the elasticities `eyex`, `eydx` and `dyex`.
        eps: Use the change over `x - eps/2` to `x + eps/2`, divided by `eps`, instead of the derivative.
        **options: See `Options`.

    Example:
        >>> model = sw.fit("sex ~ body_mass_g + species", "example:penguins")
        >>> result = sw.slopes(model, "body_mass_g", newdata="mean")
    """
    model = asked_of(model, options)
    setting = Setting.of(model, options, averaged=False)
    return ask(slopes_question(model, setting, variables, slope, eps), model)


@checks_keywords
def avg_slopes(
    model: Model | Any,
    variables: Any = None,
    *,
    slope: str = "dydx",
    eps: float | None = None,
    **options: Unpack[Options],
) -> Estimates:
    """Average marginal effects: the average of `slopes`.

    Example:
        >>> model = sw.fit("sex ~ body_mass_g * species", "example:penguins")
        >>> result = sw.avg_slopes(model, "body_mass_g", by="species", vcov="robust")
        >>> words, figure = result.explain(), result.plot()
    """
    model = asked_of(model, options)
    setting = Setting.of(model, options, averaged=True)
    question = slopes_question(model, setting, variables, slope, eps)

    def compare(between: Any) -> Estimates:
        return ask(comparisons_question(model, setting, between, "difference", False, False, None), model)

    return dataclasses.replace(ask(question, model), real_changes=real_changes(model, question, compare))
