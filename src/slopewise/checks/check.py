"""All the checks of a model, and what they found."""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import polars as pl

from slopewise.builders.any_model import as_model
from slopewise.builders.refit import own_errors, refit
from slopewise.checks import distribution, form, influence, support
from slopewise.checks.finding import Finding, median_findings
from slopewise.checks.remedies import ORIGINAL, effects_under_remedies
from slopewise.checks.tabulated import Tabulated
from slopewise.errors import SlopewiseError, checks_keywords, unknown
from slopewise.inference.fitted_likelihood import FittedLikelihood
from slopewise.present import exports, numerals
from slopewise.public.estimates import Estimates
from slopewise.public.model import Model
from slopewise.runtime.parallel import numerics

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CHECKS: dict[str, Callable[[Model], Iterable[Finding]]] = {
    "calibration": form.calibration,
    "link": form.link,
    "linearity": form.linearity,
    "dispersion": distribution.dispersion,
    "zeros": distribution.zeros,
    "proportional odds": distribution.proportional_odds,
    "influential rows": influence.influential_rows,
    "influential clusters": influence.influential_clusters,
    "collinearity": support.collinearity,
}
FOCUS_CHECKS: dict[str, Callable[[Model, str], Iterable[Finding]]] = {
    "products": form.products,
    "overlap": support.overlap,
}
_BY_MEDIAN = "Each check was made in all {:,} imputations, and its verdict is that of the median one."
_SCHEMA: dict[str, Any] = {"check": pl.String, "term": pl.String, "flagged": pl.Boolean}
_SCHEMA |= dict.fromkeys(("statistic", "df", "p_value"), pl.Float64) | {"verdict": pl.String, "remedy": pl.String}


@dataclass(frozen=True, eq=False, repr=False)
class Checks(Tabulated):
    """What `check` found. As a table it has a row for each test: `check`, `term`, `flagged`, `statistic`, `df`,
    `p_value`, `verdict` and `remedy`.

    Attributes:
        effects: With a focus, its average effect under each `remedy`. `shift` is the distance from the original, in
            the larger of their standard errors.
    """

    effects: Estimates | None = None
    _model: Model | None = None

    def lines(self) -> list[str]:
        """A line for each fault with its remedy, one for each check that could not be made, and one for the rest."""
        rows, lines = self.to_polars().to_dicts(), []
        for row in rows:
            if row["flagged"]:
                test = "" if row["p_value"] is None else f" ({numerals.p_clause(row['p_value'])})"
                lines.append(f"{numerals.capital(row['check'])}{test}: {row['verdict']} {row['remedy']}")
        lines += [f"Not checked, {row['check']}: {row['verdict']}" for row in rows if row["flagged"] is None]
        others = {row["check"] for row in rows if row["flagged"] is not False}
        if passed := dict.fromkeys(row["check"] for row in rows if row["check"] not in others):
            lines.append(f"Nothing found: {', '.join(passed)}.")
        if lines and self._model is not None and self._model.imputations:
            lines.append(_BY_MEDIAN.format(len(self._model.imputations)))
        return lines or ["No check applies to this model."]

    def movement(self) -> list[str]:
        """With a focus, a line on the remedy that moves its effect most."""
        if self.effects is None:
            return []
        moved = self.effects.to_polars().filter(pl.col("remedy") != ORIGINAL).drop_nulls("shift")
        if moved.is_empty():
            return []
        most = moved.row(int(moved["shift"].abs().arg_max() or 0), named=True)
        remedy = numerals.lower_first(most["remedy"])
        return [f"The effect moves most {remedy}: by {abs(most['shift']):.2f} standard errors."]

    def explain(self) -> str:
        """The verdicts, in sentences."""
        return numerals.Text("\n".join([*self.lines(), *self.movement()]))

    def plot(self, ax: Any = None) -> "Figure":
        """Calibration, quantile residuals and Cook's distances; with a focus, its effect under each remedy too."""
        from slopewise.checks.plots import plot_checks

        assert self._model is not None
        return plot_checks(self._model, self.effects, ax)

    def __repr__(self) -> str:
        return self.text()

    def text(self, digits: int = 3) -> str:
        """As it prints."""
        parts = ["\n".join(exports.wrapped(line, "  ") for line in self.lines())]
        if self.effects is not None:
            parts.append(
                "\n".join([exports.render(self.effects, "text", digits), *map(exports.wrapped, self.movement())])
            )
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        lines, moved = (
            "".join(f"<p>{exports.escaped(line)}</p>" for line in own) for own in (self.lines(), self.movement())
        )
        return lines + ("" if self.effects is None else self.effects._repr_html_()) + moved


def run(name: str, make: Callable[[], Iterable[Finding]]) -> list[Finding]:
    """A check that the data cannot bear says so, and does not stop the others."""
    try:
        with numerics():
            return list(make())
    except SlopewiseError as error:
        return [Finding(name, None, str(error), "")]


def _findings(model: Model, focus: str | None) -> list[Finding]:
    jobs = {name: functools.partial(make, model) for name, make in CHECKS.items()}
    if focus is not None:
        jobs |= {name: functools.partial(make, model, focus) for name, make in FOCUS_CHECKS.items()}
    return [finding for name, job in jobs.items() for finding in run(name, job)]


@checks_keywords
def check(model: Model | Any, focus: str | None = None, *, vcov: Any = None, conf_level: float = 0.95) -> Checks:
    """What a referee would test, as it applies to the model, each with a verdict and its remedy.

    The checks are calibration, the link, each number's linearity, dispersion, zeros, proportional odds, influential
    rows and clusters, and collinearity. Their tests use the model's kind of error. The result prints, has `plot()`,
    and gives a data frame by `to_polars()` or `to_pandas()`. With random effects, the tests of zeros, proportional odds
    and unequal variance say that they cannot be made.

    Args:
        model: A `Model` or a statsmodels result.
        focus: The variable whose effect matters. Its product terms and overlap are checked too, and `effects` holds
            its average effect with another link, splines, product terms, robust errors, and without the most
            influential rows.
        vcov: Another kind of error than the model's, as in `fit`.
        conf_level: Of the effects' limits. The tests are at 5%.

    Example:
        >>> model = sw.fit("sex ~ body_mass_g + species", "example:penguins")
        >>> found = sw.check(model, focus="body_mass_g")
        >>> table, figure = found.effects.to_polars(), found.plot()
    """
    model = as_model(model)
    FittedLikelihood.of(model.fits[0], "sw.check")
    if focus is not None and (not isinstance(focus, str) or focus not in model.predictor.explanatory):
        raise unknown("predictor to focus on named", focus, model.predictor.explanatory)
    if vcov is not None:
        model = refit(model, vcov=vcov)
    own_errors(model, "sw.check")
    if model.family.is_least_squares and (model.statistics().get("r_squared") or 0) > 1 - 1e-14:
        raise SlopewiseError(
            "The formula gives the outcome exactly, so there is nothing to check. Look for a copy of it."
        )
    findings = median_findings([_findings(each, focus) for each in model.fits])
    rows = [
        (
            own.check,
            own.term,
            own.is_flagged,
            float(own.statistic),
            float(own.df),
            float(own.p_value),
            own.verdict,
            own.remedy,
        )
        for own in findings
    ]
    notes = [_BY_MEDIAN.format(len(model.imputations))] if model.imputations else []
    found = Checks.titled(pl.DataFrame(rows, _SCHEMA, orient="row"), model, f"Checks of {model.formula}", notes)
    flagged = {finding.check for finding in findings if finding.is_flagged}
    with numerics():
        effects = None if focus is None else effects_under_remedies(model, focus, flagged, conf_level)
    return dataclasses.replace(found, effects=effects, _model=model)
