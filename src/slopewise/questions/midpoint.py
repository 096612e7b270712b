"""The value of a variable at which the probability reaches a given level."""

import dataclasses
import numbers as abstract
from collections.abc import Sequence
from typing import Any, NamedTuple, Unpack

import numpy as np
import polars as pl

from slopewise import limits
from slopewise.arrays import Array
from slopewise.data.block import Block
from slopewise.data.rows import MemoryRows
from slopewise.data.variables import Variable
from slopewise.design.links.links import Links
from slopewise.errors import SlopewiseError, checks_keywords
from slopewise.estimates.numbers import Numbers
from slopewise.estimates.result import DATED
from slopewise.estimates.rubin import Matching, pool
from slopewise.inference.covariance import covariance
from slopewise.inference.measure import Measured
from slopewise.inference.pooling import each_imputation, partial_notes, pooled_label, pooled_notes, shortage_notes
from slopewise.inference.vcov import DEFAULT, Drawn, Vcov, parse_vcov
from slopewise.model import FittedModel
from slopewise.notes import Note, Topic
from slopewise.predictors.scenarios import Scenarios
from slopewise.public.estimates import Estimates
from slopewise.public.model import Model
from slopewise.questions.ask import tested
from slopewise.questions.cautions import extrapolation_note
from slopewise.questions.crossings import LinkCurves, find_crossings, on_curves, on_lines
from slopewise.questions.domain import find_domain
from slopewise.questions.grids import variable_of
from slopewise.questions.labels import Labels
from slopewise.questions.link_scale import curve_link, moderators
from slopewise.questions.options import Options, asked_of, refuse_unconditional, settings_of, without_options
from slopewise.questions.question import Setting
from slopewise.sources.table import level_text

_SEARCHED_PROFILES = limits.Limit(1_000, "profiles to search")


def _profiles(rows: MemoryRows, at: Scenarios, links: Links) -> MemoryRows:
    """Each combination of `at` with each row."""
    limits.GRID_CELLS.check(at.count * rows.size, "The midpoint's profiles", "Give fewer rows or values.")
    block: Block = rows.block.take(np.tile(np.arange(rows.size), at.count))
    fixed = links.cleared(at.fixed)
    block = block.with_columns({name: np.repeat(values, rows.size) for name, values in fixed.items()})
    return MemoryRows(links.filled(links.following(fixed, fixed), block), rows.source)


def _search(curves: LinkCurves, places: Array, probability: float) -> tuple[Array, Array, list[Note]]:
    """`places` is (places, 2): a profile and a cut. They come back repeated for each crossing, beside those."""
    _SEARCHED_PROFILES.check(len(places), f"The search along {curves.name}", "Give fewer rows or values.")
    found = [find_crossings(curves, profile, cut) for profile, cut in places]
    where, notes = "" if len(found) == 1 else " for some profiles", []
    if not all(found):
        text = f"There is no crossing{where}: the probability never reaches {probability:g} along {curves.name}."
        notes.append(Note(Topic.NULLS, text))
    if (most := max(map(len, found))) > 1:
        text = (
            f"There are several crossings{where}: {most} values of {curves.name} give {probability:g}, each in a row."
        )
        notes.append(Note(Topic.QUESTION, text))
    roots = [own or [np.nan] for own in found]
    return np.repeat(places, list(map(len, roots)), axis=0), np.concatenate(roots), notes


class _Crossings(NamedTuple):
    places: Array  # (crossings, 2): the profile and the cut of each
    measured: Measured
    notes: Sequence[str]


def _crossings(curves: LinkCurves, probability: float, start: float, vcov: Vcov) -> _Crossings:
    if not isinstance(vcov, Drawn):
        model = dataclasses.replace(curves.model, covariance=covariance(curves.model, vcov))
        curves, vcov = dataclasses.replace(curves, model=model), DEFAULT
    places = np.argwhere(np.ones((curves.profiles.size, curves.cuts)))
    if not curves.is_averaged and moderators(curves.model, curves.name) is not None:
        return _Crossings(places, on_lines(curves, places, start, vcov), [])
    places, roots, notes = _search(curves, places, probability)
    return _Crossings(places, on_curves(curves, places, roots, vcov), notes)


def _pooled(each: Sequence[_Crossings], name: str) -> _Crossings:
    """Rubin's limits, unless some imputation's are infinite, which a standard error cannot show."""
    places, parts = each[0].places, [own.measured.numbers for own in each]
    if not all(np.array_equal(own.places, places) for own in each):
        raise SlopewiseError(
            f"The curve along {name} has more crossings in some imputations than in others, so they cannot be pooled. "
            "Read them from plot_predictions."
        )
    matching = Matching.in_order(len(each), len(places))
    numbers = pool(parts, matching)
    if numbers.spread is not None:
        columns = [part.columns() for part in parts]
        is_open = {
            end: np.isinf(np.array([own[end] for own in columns])).any(axis=0) for end in ("conf_low", "conf_high")
        }
        low, high = numbers.ordinary_limits()
        numbers = numbers.with_columns(
            conf_low=np.where(is_open["conf_low"], -np.inf, low), conf_high=np.where(is_open["conf_high"], np.inf, high)
        )
    notes = pooled_notes([[*own.notes, *own.measured.notes] for own in each])
    notes += [*partial_notes(parts, matching), *shortage_notes(numbers, len(each))]
    return _Crossings(places, Measured(numbers, pooled_label([own.measured.errors for own in each])), notes)


def _as_dates(variable: Variable, numbers: Numbers) -> list[pl.Series]:
    """The estimate and its limits, which are days, once more as what the variable holds."""
    clock, moments, columns = variable.clock, variable.moments, numbers.columns()
    if clock is None or moments is None or clock.kind == "duration":
        return []
    spread = moments.high - moments.low
    return [clock.decode(clock.rounded(columns[key], spread)).alias(dated) for key, dated in DATED.items()]


def _notes(model: FittedModel, name: str, numbers: Numbers) -> list[Note]:
    notes = list(extrapolation_note(model, name, numbers.estimate))
    if np.isnan(numbers.estimate).any() and moderators(model, name) is not None:
        text = f"There is no crossing where the data do not identify the curve along {name}, or it is flat."
        notes.append(Note(Topic.NULLS, text))
    if np.isinf(np.concatenate([numbers.settled.get(end, [0]) for end in ("conf_low", "conf_high")])).any():
        notes.append(Note(Topic.ERRORS, f"A limit is infinite where the slope of {name} is not told from zero."))
    return notes


def _result(
    labels: Labels, name: str, probability: float, places: Array, measured: Measured, searched: Sequence[str]
) -> Estimates:
    model, setting, numbers, rows = labels.model, labels.setting, measured.numbers, labels.domain.held_rows
    cell, row = np.divmod(places[:, 0], rows.size)
    keys = [pl.Series("rowid", labels.row_ids()[row])] if rows.size > 1 else []
    if model.family.levels:
        cuts = pl.Series("outcome", [f"above {level_text(level)}" for level in model.family.levels])
        keys.append(cuts.gather(places[:, 1]))
    keys += [pl.Series("term", [name] * len(row)), *(series.gather(cell) for series in labels.at_columns())]
    notes = [*model.notes, *labels.domain.notes, *searched, *measured.notes, *_notes(model, name, numbers)]
    asked = model.meaning(
        "midpoint",
        probability=probability,
        is_probability=False,
        is_cumulative=True,
        is_same_for_all_rows=len(model.variables) - len(setting.at.fixed) == 1,
    )
    meaning = dataclasses.replace(labels.meaning(asked, (), measured.errors), per_row=False)
    others = [series.gather(row) for series in labels.row_variables(without=[name])]
    dates = _as_dates(model.variables[name], numbers) if setting.transform is None else []
    if dates:  # a test against day 0, which is in 1970, would say nothing
        numbers = dataclasses.replace(numbers, null=np.nan)
    return tested(Estimates.of(keys, numbers, meaning, notes, [*dates, *others]), setting)


@checks_keywords
@without_options("by", "wts", "type", "counts")
def midpoint(model: Model | Any, variable: str, *, probability: float = 0.5, **options: Unpack[Options]) -> Estimates:
    """The value of `variable` at which the prediction equals `probability`: an ED50 or ED90, with Fieller limits.

    Other variables are at `newdata`, by default `"mean"`, or at `at`. In an ordered model there is a row for each cut
    point: the value at which the probability of lying above it is `probability`. For a date or a time of day, the
    estimate is in days, and `estimate_date`, `conf_low_date` and `conf_high_date` give it on the calendar.

    Example:
        >>> model = sw.fit("sex ~ body_mass_g + species", "example:penguins")
        >>> result = sw.midpoint(model, "body_mass_g", at={"species": ["Adelie", "Gentoo"]})
    """
    model = asked_of(model, options)
    link, own = curve_link(model, "A midpoint"), variable_of(model, variable)
    if own.is_discrete or variable in settings_of(options):
        raise SlopewiseError(
            f"A midpoint solves for a continuous variable, and {variable} is a factor or is set by at=. Choose another."
        )
    if not isinstance(probability, abstract.Real) or not 0 < probability < 1:
        raise SlopewiseError(f"probability is {probability!r}. Give a number between 0 and 1, such as 0.5.")
    vcov, start = parse_vcov(options.get("vcov")), own.typical() if own.moments else 1.0
    refuse_unconditional(options, "A midpoint")
    newdata = "mean" if options.get("newdata") is None else options["newdata"]
    setting = Setting.of(model, {**options, "newdata": newdata}, averaged=False, sets={variable: start})
    domain, level = find_domain(model, setting.rows), float(link.quantile(np.array(probability)))
    links = model.specification.links
    if held := [name for name in links.following([variable]) if name in setting.at.fixed]:
        raise SlopewiseError(f"{held[0]} moves with {variable}, so a midpoint cannot hold it. Drop it from at=.")
    profiles = _profiles(domain.held_rows, setting.at, links)
    each = [LinkCurves(fit, variable, profiles, level, setting.conf_level) for fit in model.fits]
    with np.errstate(all="ignore"):
        found = each_imputation(lambda curves: _crossings(curves, probability, start, vcov), each)
        crossings = _pooled(found, variable) if model.imputations else found[0]
        return _result(Labels(model, setting, domain), variable, probability, *crossings)
