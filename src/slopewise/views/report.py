"""One self-contained HTML file that says what a model found."""

import base64
import io
from collections.abc import Callable
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from slopewise.builders.any_model import as_model
from slopewise.errors import SlopewiseError, checks_keywords, listing
from slopewise.inference.vcov import Drawn
from slopewise.notes import Note, Topic
from slopewise.present import exports, layout, model_table, numerals, sentences
from slopewise.present.layout import TextTable
from slopewise.public.estimates import Estimates
from slopewise.public.model import Model
from slopewise.questions.grids import sample_of
from slopewise.questions.options import Options
from slopewise.sources.output import PathLike, check_target, write_text
from slopewise.views.calibration import plot_calibration
from slopewise.views.overview import Overview
from slopewise.views.profiles import default_values, plot_predictions

_MOST_FINDINGS = 8
_MOST_PROFILES = 24
_PROFILE_POINTS = 25
_STATISTICS = {
    "log_likelihood": "Log likelihood",
    "null_log_likelihood": "Log likelihood with no predictors",
    "lr_chi2": "Likelihood-ratio chi-squared",
    "lr_df": "Its degrees of freedom",
    "lr_p_value": "Its p-value, which ignores robust or clustered errors",
    "aic": "AIC",
    "bic": "BIC",
    "mcfadden": "McFadden's R²",
    "cox_snell": "Cox and Snell's R²",
    "nagelkerke": "Nagelkerke's R²",
    "tjur": "Tjur's R²",
    "efron": "Efron's R²",
    "mckelvey_zavoina": "McKelvey and Zavoina's R²",
    "auc": "Area under the ROC curve",
    "correctly_classified": "Share correctly classified",
    "pre": "Proportional reduction in error",
    "r_squared": "R²",
    "adj_r_squared": "Adjusted R²",
    "rmse": "Root mean squared error",
}


@dataclass(frozen=True)
class Picture:
    caption: str
    source: str
    width: int  # in CSS pixels, at its natural size


def _pictures(drawings: dict[str, Callable[[], Any]], notes: list[str]) -> list[Picture]:
    """A figure that cannot be drawn, as for a factor of a thousand levels, becomes a note."""
    pictures = []
    for caption, draw in drawings.items():
        try:
            figure = draw()
        except SlopewiseError as error:
            notes.append(Note(Topic.QUESTION, f"There is no figure for “{caption}”. {error}"))
            continue
        image = io.BytesIO()
        figure.savefig(image, format="svg", metadata={"Date": None})
        source = f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
        pictures.append(Picture(caption, source, round(96 * figure.get_figwidth())))
    return pictures


def _table(shown: TextTable | Estimates) -> Markup:
    return Markup(exports.html(shown if isinstance(shown, TextTable) else layout.grid(shown), notes=False))


def _fit_statistics(model: Model) -> TextTable:
    def shown(key: str, value: float) -> str:
        return (
            numerals.p_value(value)
            if key == "lr_p_value"
            else numerals.number(value, 0 if key == "lr_df" else 1 if abs(value) >= 100 else None)
        )

    rows = [[_STATISTICS[key], shown(key, value)] for key, value in model.statistics().items() if value is not None]
    return TextTable(["Measure", "Value"], [["Observations", f"{model.nobs:,}"], *rows], [False, True])


def _code(model: Model, overview: Overview, options: Options) -> str:
    vcov = options["vcov"]
    shown = (
        {"vcov": f"sw.{vcov!r}" if isinstance(vcov, Drawn) else repr(vcov) if isinstance(vcov, str | bool) else "vcov"}
        if vcov is not None
        else {}
    )
    shown |= {"conf_level": repr(options["conf_level"])} if options["conf_level"] != 0.95 else {}
    settings = "".join(f", {name}={text}" for name, text in shown.items())
    verbs = [
        "avg_slopes" if model.predictor.explanatory else "avg_predictions",
        *([overview.ratios.meaning.verb] if overview.ratios else []),
    ]
    lines = ["import slopewise as sw", "", f"model = {model.recipe}", "print(model)"]
    lines += [f"print(sw.{verb}(model{settings}))" for verb in verbs]
    lines += [
        f"print(sw.avg_slopes(model, {list(dict.fromkeys(part['term']))!r}, type={name!r}{settings}))"
        for name, part in overview.by_type.items()
    ]
    lines += [f"print(sw.avg_interactions(model, {list(pair)!r}{settings}))" for pair in overview.interactions]
    return "\n".join([*lines, f"sw.report(model, 'report.html'{settings})"])


def _profiles(model: Model, conditions: list[tuple[str, ...]], options: Options) -> dict[str, Callable[[], Any]]:
    def drawing(names: tuple[str, ...]) -> Callable[[], Any]:
        first, *others = sorted(names, key=lambda name: model.variables[name].is_discrete)
        return lambda: plot_predictions(
            model, {first: default_values(model, first, True, _PROFILE_POINTS), **dict.fromkeys(others)}, **options
        )

    titles = {name: model.codebook.title(name) for name in model.variables}
    return {f"By {' and '.join(titles[name] for name in names)}": drawing(names) for names in conditions}


@checks_keywords
def report(
    model: Model | Any, path: PathLike, *, title: str | None = None, vcov: Any = None, conf_level: float = 0.95
) -> Path:
    """Write one HTML file, with no remote assets, of the findings, effects, profiles, coefficients, fit and code.

    Example:
        >>> model = sw.fit("sex ~ body_mass_g + species", "example:penguins")
        >>> path = sw.report(model, "report.html")
    """
    write_report(as_model(model), path, title, {"vcov": vcov, "conf_level": conf_level})
    return Path(path)


def write_report(model: Model, path: PathLike, title: str | None, options: Options) -> tuple[str, ...]:
    """Returns the notes that the file holds."""
    inputs = sample_of(model, "A report").rows.source.paths
    if check_target(path, inputs).suffix.lower() not in ("", ".html", ".htm"):
        raise SlopewiseError(
            f"The report is an HTML file, so {path} would mislead. End it in .html; a browser prints PDF."
        )
    overview, predictors = Overview.of(model, None, options), model.predictor.explanatory
    notes = list(overview.notes)
    if len(predictors) > _MOST_PROFILES:
        left_out = listing(predictors[_MOST_PROFILES:])
        text = f"Profiles are drawn for the first {_MOST_PROFILES} predictors, and not for {left_out}."
        notes.append(Note(Topic.QUESTION, text))
    findings = sentences.findings(overview.effects, _MOST_FINDINGS, strongest=True)
    findings += sentences.remainder(overview.effects, _MOST_FINDINGS)
    findings += [line for part in overview.by_type.values() for line in sentences.findings(part, 2, strongest=True)]
    content = {
        "title": title or f"What predicts {model.outcome.subject}",
        "heading": model_table.heading(model),
        "findings": findings,
        "scope": sentences.scope(overview.effects),
        "forest": _pictures({"Average effects": overview.effects.plot}, notes),
        "effects": [
            _table(result)
            for result in (overview.effects, overview.ratios, *overview.by_type.values())
            if result is not None
        ],
        "level": numerals.percent(options["conf_level"]),
        "profiles": _pictures(_profiles(model, [(name,) for name in predictors[:_MOST_PROFILES]], options), notes),
        "interactions": [
            (
                [*sentences.findings(result, 3, strongest=True), *sentences.remainder(result, 3)],
                _pictures(_profiles(model, [pair], options), notes),
                _table(result),
            )
            for pair, result in overview.interactions.items()
        ],
        "coefficients": _table(model_table.grid(model)),
        "statistics": _table(_fit_statistics(model)) if model.fits[0].fit else None,
        "calibration": _pictures(
            {"Calibration: observed against predicted, in tenths of the rows": lambda: plot_calibration(model)}, notes
        ),
        "notes": notes,
        "code": _code(model, overview, options),
    }
    template = (resources.files(__package__) / "report.html").read_text(encoding="utf-8")
    write_text(path, jinja2.Template(template, autoescape=True, trim_blocks=True).render(content), inputs)
    return tuple(notes)
