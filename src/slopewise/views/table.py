"""The regression table of a paper: what to ask of each model, and what to say at its foot."""

import dataclasses
import functools
import numbers
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Unpack

from slopewise import limits
from slopewise.builders import labelling
from slopewise.builders.any_model import as_model
from slopewise.data.codebook import Codebook, Labels, parse_labels
from slopewise.errors import SlopewiseError, checks_keywords, listing, require_choice, unknown
from slopewise.estimates.result import Result
from slopewise.inference.coefficients import regressors
from slopewise.present import model_table, numerals, random, regression_table
from slopewise.present.entries import Place, entries
from slopewise.present.regression_table import UNCERTAINTIES, Item, RegressionTable
from slopewise.public.model import Model
from slopewise.public.table import Table
from slopewise.questions.effects import avg_slopes
from slopewise.questions.options import Options, as_list, for_model

SHOWS = ("effects", "coefficients", "odds_ratios")
_MOST_LEVELS = 12  # of a factor that has rows of its own
_STARS = (0.05, 0.01, 0.001)
_ESTIMATES = limits.Limit(5_000, "estimates")
_USUAL_STATISTICS = ("r_squared", "mcfadden", "icc", "log_likelihood", "aic")

Named = dict[tuple[str, ...], Model | Result]


def _flattened(items: Any, above: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], bool, Any]]:
    """Each item with the names over it, and whether it still needs a number."""
    if isinstance(items, Mapping):
        for name, item in items.items():
            yield from _flattened(item, (*above, str(name)))
    elif isinstance(items, list | tuple):
        yield from ((above, True, item) for item in items)
    else:
        yield above, not above, items


def _named(items: Any) -> Named:
    found: Named = {}
    for number, (above, is_numbered, item) in enumerate(_flattened(items), 1):
        names = (*above, f"({number})") if is_numbered else above
        if names in found:
            raise SlopewiseError(f"Two columns are named {names[-1]!r}. Give each its own name.")
        if isinstance(item, Result) and item.meaning.verb == "exposure":
            raise SlopewiseError("The result of exposure is a table already. Use its own to_docx or to_latex.")
        if isinstance(item, Result) and (item.numbers is None or "rowid" in item.keys):
            raise SlopewiseError(
                f"{' '.join(names)} holds tests, or a result for each row, so it has no place beside estimates. "
                "Use an avg_ verb, or the result's own to_docx."
            )
        if isinstance(item, Result):
            _ESTIMATES.check(len(item), " ".join(names), "Ask for fewer, or write the result as CSV.")
        found[names] = item if isinstance(item, Result) else as_model(item)
    if not found:
        raise SlopewiseError("There is nothing to put in the table. Give a list or dict of models or results.")
    return found


def _variables_of(item: Model | Result) -> list[str]:
    if isinstance(item, Model):
        return list(item.predictor.explanatory)
    return list(dict.fromkeys(name for entry in entries(item) for name in sorted(entry.place.variables)))


def _relabelled(item: Model | Result, codebook: Codebook) -> Model | Result:
    if isinstance(item, Model):
        return labelling.with_codebook(item, codebook)
    merged = item.meaning.codebook | codebook
    return dataclasses.replace(
        item, meaning=dataclasses.replace(item.meaning, titles=merged.titles, levels=merged.levels)
    )


def _with_labels(items: Named, labels: Labels | None) -> Named:
    """The labels of any one item serve for all, so that a variable keeps one row."""
    models = [item for item in items.values() if isinstance(item, Model)]
    results = [item for item in items.values() if isinstance(item, Result)]
    books = [item.labels if isinstance(item, Model) else item.meaning.codebook for item in items.values()]
    given = Codebook()
    if labels is not None:
        names = [name for model in models for name in labelling.columns_of(model)]
        names += [
            name for result in results for name in (*_variables_of(result), *result.meaning.by, *result.meaning.at)
        ]
        given = parse_labels(labels, names, functools.partial(labelling.levels_in, models))
    shared = functools.reduce(Codebook.__or__, reversed(books))
    return {
        names: _relabelled(item, shared | own | given) for (names, item), own in zip(items.items(), books, strict=True)
    }


def _term_key(term: str) -> str:
    return ":".join(sorted("".join(term.split()).split(":")))


def _rank(chosen: Sequence[str], folded: Collection[str], place: Place) -> int | None:
    """A chosen variable brings its own terms, and its products with other chosen variables."""
    keys = [_term_key(name) for name in chosen]
    if _term_key(place.term) in keys:
        return keys.index(_term_key(place.term))
    if not place.variables.isdisjoint(folded):
        return None
    if not chosen:
        return 0
    return max(map(chosen.index, place.variables)) if place.variables and place.variables <= set(chosen) else None


def _big_factors(models: Sequence[Model]) -> list[str]:
    """Unless they are all that there is."""
    sizes = [(name, len(model.variables[name].levels)) for model in models for name in model.predictor.explanatory]
    big = list(dict.fromkeys(name for name, size in sizes if size > _MOST_LEVELS))
    return big if any(name not in big for name, _ in sizes) else []


def _ratio_names(model: Model, result: Result) -> tuple[str, str]:
    ratio = model.family.ratio
    if ratio is None or ratio.factor != 1:
        raise SlopewiseError(
            f"A {model.family.name} model of {model.outcome.name} has no odds ratios. Use show='effects' or "
            "show='coefficients', or leave it out."
        )
    if model.family.outcome_kind == "categories":
        return f"Relative-risk ratios, against {result.meaning.base_level}", "Relative-risk ratios"
    if model.family.is_in_parts:
        return "Exponentiated coefficients", "exp(b)"
    if model.family.outcome_kind == "ordered":
        return "Odds ratios for a higher level", "Odds ratios"
    if ratio.kind == "odds":
        return "Odds ratios", "Odds ratios"
    return "Ratios of means (exponentiated coefficients)", "Ratios of means"


def _asked(names: tuple[str, ...], model: Model, show: str, variables: Mapping[str, Any], options: Options) -> Item:
    if show == "effects":
        if variables:
            result = avg_slopes(model, variables, **options)
            is_of_sample = all(options.get(key) is None for key in ("newdata", "where", "wts"))
            return Item(names, result, *regression_table.described(result, is_of_sample=is_of_sample))
        # A model with none of the variables keeps its column, for the rows at the foot.
        result = avg_slopes(model, vcov=False) if model.predictor.is_black_box else model.coefficients()
        return Item(names, dataclasses.replace(result, _table=result.to_polars().clear()), "", "")
    if others := [key for key in options if key != "conf_level"]:
        raise SlopewiseError(f"{listing(others)} applies to show='effects' only. Drop it, or pass it to sw.fit.")
    result = model.coefficients(show == "odds_ratios", conf_level=options.get("conf_level", 0.95))
    if show == "odds_ratios":
        description, kind = _ratio_names(model, result)
        return Item(names, result, random.placed(description, result.meaning), kind)
    if model.family.is_least_squares and model.family.ratio:  # nothing else in the table says that it was logged
        return Item(names, result, f"Coefficients, on the {result.meaning.noun}", "Coefficients, log scale")
    base = f", against {result.meaning.base_level}" if result.meaning.base_level else ""
    return Item(names, result, f"Coefficients{base}", "Coefficients")


def _effects_row(model: Model, names: Sequence[str]) -> str:
    return f"{numerals.capital(' × '.join(map(model.codebook.title, names)))} effects"


def _control(model: Model, row: str, controls: Collection[str]) -> str:
    if row in controls:
        return "Yes"
    return "Random" if any(_effects_row(model, name.split(":")) == row for name in model.predictor.groupings) else "No"


def _controls(model: Model, folded: Collection[str], chosen: Sequence[str], show: str) -> list[str]:
    """The rows that say "Yes" for terms of the model which are not shown."""
    found, codebook = [], model.codebook
    for regressor in dict.fromkeys(dataclasses.replace(own, levels=()) for own in regressors(model).values()):
        place = Place(":".join(regressor.parts), "", variables=regressor.variables)
        is_shown = _rank(chosen, folded, place) is not None
        if regressor.variables.isdisjoint(folded):
            is_shown |= show == "effects" and regressor.variables <= set(chosen)
            found += [] if is_shown or not regressor.parts else ["Other controls"]
        elif not is_shown:
            found.append(f"{numerals.capital(regressor.title(codebook))} effects")
    for name in model.predictor.explanatory if model.predictor.is_black_box else ():
        if name in folded:
            found.append(_effects_row(model, [name]))
        elif chosen and name not in chosen:
            found.append("Other controls")
    for name in model.predictor.absorbed:
        found.append(_effects_row(model, name.split("^")))
    return sorted(dict.fromkeys(found), key=lambda row: row != "Other controls")


def _statistics(models: Mapping[Any, Model], wanted: Sequence[str] | None) -> dict[Any, dict[str, str]]:
    found = {key: model.statistics() if model.fits[0].fit and wanted != [] else {} for key, model in models.items()}
    known = dict.fromkeys(name for own in found.values() for name in own)
    names = _USUAL_STATISTICS if wanted is None else [require_choice("fit statistic", name, known) for name in wanted]
    return {key: dict(model_table.statistic(name, own.get(name)) for name in names) for key, own in found.items()}


def _error_kind(result: Result) -> str:
    """Its name, shortened. The whole goes in the note."""
    name = result.meaning.errors.removeprefix("unconditional, ")
    return numerals.capital(name.split(",")[0].split(" by ")[0].split(" of ")[0])


def _stars(stars: Any) -> list[float]:
    levels = list(_STARS) if stars is True else [] if stars is False else as_list(stars)
    if not all(isinstance(level, numbers.Real) and 0 < float(level) < 1 for level in levels):
        raise SlopewiseError(f"stars is {stars!r}. Give True, False, or p-values such as [0.1, 0.05, 0.01].")
    return sorted(set(levels), reverse=True)


def _feet(
    items: Named, asked: Sequence[Item], controls: Mapping[Any, list[str]], statistics: Any
) -> list[dict[str, str]]:
    models = {names: item for names, item in items.items() if isinstance(item, Model)}
    fit = _statistics(models, None if statistics is None else as_list(statistics))
    families = {names: model_table.kind(model).replace(" regression", "") for names, model in models.items()}
    outcomes = {own.names: own.result.meaning.event for own in asked}
    feet = []
    for own in asked:
        names, meaning, item = own.names, own.result.meaning, items[own.names]
        rows = {"Outcome": numerals.capital(outcomes[names]) if len(set(outcomes.values())) > 1 else ""}
        rows["Model"] = families.get(names, "") if len(set(families.values())) > 1 else ""
        for row in regression_table.merged(controls.values()):
            rows[row] = _control(models[names], row, controls[names]) if names in models else ""
        rows["N"] = "" if meaning.nobs is None or meaning.nobs_by_model else f"{meaning.nobs:,}"
        for name, count in item.predictor.groupings.items() if isinstance(item, Model) else ():
            rows[f"Groups ({meaning.codebook.title(name)})"] = f"{count:,}"
        if isinstance(item, Model) and item.predictor.groupings and item.family.is_least_squares and fit[names]:
            rows["Fitted by"] = numerals.capital(item.fits[0].fit.description) if item.fits[0].fit else ""
        rows["Imputations"] = f"{len(item.imputations):,}" if isinstance(item, Model) and item.imputations else ""
        feet.append(rows | fit.get(names, {}) | {"Standard errors": _error_kind(own.result)})
    return feet


def _title(items: Named) -> str:
    models = [item for item in items.values() if isinstance(item, Model)]
    families = {model_table.kind(model) for model in models}
    outcomes = {item.outcome.subject if isinstance(item, Model) else item.meaning.event for item in items.values()}
    is_of_one_kind = len(families) == 1 and len(models) == len(items) and not models[0].predictor.is_black_box
    kind = f"{families.pop()} " if is_of_one_kind else ""
    noun = "estimates for" if not models else "models of" if len(items) > 1 else "model of"
    return numerals.capital(f"{kind}{noun} {outcomes.pop() if len(outcomes) == 1 else 'several outcomes'}")


@checks_keywords
def table(
    items: Any,
    show: str = "effects",
    *,
    variables: Any = None,
    uncertainty: str | Sequence[str] | None = None,
    stars: bool | Sequence[float] = True,
    fixed_effects: str | Sequence[str] | None = None,
    statistics: Sequence[str] | None = None,
    labels: Labels | None = None,
    title: str | None = None,
    notes: str | Sequence[str] | None = None,
    **options: Unpack[Options],
) -> Table:
    """Models or results side by side, for a paper. They may differ in rows, family and outcome.

    Args:
        items: A list of models, statsmodels results or `Estimates`; or a dict of them, whose keys head the columns.
            A list or dict inside a dict is a group of columns.
        show: For models: `"effects"` (average marginal effects), `"coefficients"` or `"odds_ratios"`.
        variables: The variables or terms to show, in order. The others become the row "Other controls".
        uncertainty: What goes under an estimate: `"errors"`, `"limits"`, `"p_values"`, or a list of any or none. By
            default errors, or limits for odds ratios.
        stars: False for none, or the p-values that each earn one. By default 0.05, 0.01 and 0.001.
        fixed_effects: Variables that get a row of "Yes" and "No". By default, factors of more than 12 levels.
        statistics: Keys of `model.statistics()`. By default R² or pseudo R², the log likelihood and AIC.
        labels: As in `fit`, for models that have none.
        title: The caption.
        notes: Your own sentences, for the foot.
        **options: For the effects; see `Options`.

    Example:
        >>> model = sw.fit("sex ~ body_mass_g + species", "example:penguins")
        >>> crude = sw.fit("sex ~ body_mass_g", "example:penguins")
        >>> path = sw.table({"Crude": crude, "Adjusted": model}).to_docx("table.docx")
    """
    require_choice("show", show, SHOWS)
    named = _with_labels(_named(items), labels)
    models = {names: item for names, item in named.items() if isinstance(item, Model)}
    if options and not models:
        raise SlopewiseError(
            f"{listing(options)} cannot change a finished result. Pass it to the verb, or give models."
        )
    known = [name for item in named.values() for name in _variables_of(item)]
    known += [name for model in models.values() for name in model.variables]
    terms = ["Intercept", *(":".join(own.parts) for model in models.values() for own in regressors(model).values())]
    terms = [] if show == "effects" else terms
    terms += [entry.place.term for item in named.values() if isinstance(item, Result) for entry in entries(item)]
    chosen, keys = as_list(variables), set(map(_term_key, terms))
    for name in chosen:
        if not isinstance(name, str) or (name not in known and _term_key(name) not in keys):
            raise unknown("variable or term", name, dict.fromkeys([*known, *filter(None, terms)]))
    folded = _big_factors(list(models.values())) if fixed_effects is None else as_list(fixed_effects)
    folded = [name for name in folded if require_choice("variable", name, known) not in chosen]

    hows = dict(variables) if isinstance(variables, Mapping) else dict.fromkeys(chosen or known)
    if show != "effects" and any(how is not None for how in hows.values()):
        raise SlopewiseError("Changes of variables apply to show='effects' only. Give a list of names.")
    asked = []
    for names, item in named.items():
        if isinstance(item, Model):
            present = item.variables if chosen else _variables_of(item)
            own = {name: hows[name] for name in present if name in hows and name not in folded}
            is_folded = "Intercept" not in chosen and any(name in item.variables for name in folded)
            asked.append(
                dataclasses.replace(
                    _asked(names, item, show, own, for_model(item, models.values(), options)),
                    has_fixed_effects=is_folded,
                )
            )
        else:
            asked.append(Item(names, item, *regression_table.described(item)))
    controls = {names: _controls(model, folded, chosen, show) for names, model in models.items()}
    feet = _feet(named, asked, controls, statistics)
    default = "limits" if all(own.result.meaning.comparison in ("ratio", "nnt") for own in asked) else "errors"
    kinds = [default] if uncertainty is None else as_list(uncertainty or None)
    content = RegressionTable(
        [dataclasses.replace(own, facts=foot) for own, foot in zip(asked, feet, strict=True)],
        functools.partial(_rank, chosen, folded),
        [require_choice("uncertainty", kind, UNCERTAINTIES) for kind in kinds],
        _stars(stars),
        _title(named) if title is None else str(title),
        [str(note) for note in as_list(notes)],
    )
    regression_table.grid(content)  # so that what cannot be laid out is refused now
    return Table(content)
