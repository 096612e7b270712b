"""A fitted model: what every question is asked of."""

import dataclasses
import functools
from dataclasses import dataclass

import numpy as np
import polars as pl

from slopewise.arrays import Array
from slopewise.data.sample import Sample
from slopewise.data.variables import level_series
from slopewise.design.design import Design
from slopewise.design.expressions import Function
from slopewise.errors import SlopewiseError, checks_keywords
from slopewise.estimates.combinations import LO, Symbolic
from slopewise.estimates.meaning import Meaning
from slopewise.estimates.numbers import Numbers, check_conf_level
from slopewise.estimates.result import Estimates
from slopewise.estimates.scales import RATIO
from slopewise.estimates.spread import Covariance, Loadings
from slopewise.families.base import Family
from slopewise.fitting import statistics
from slopewise.fitting.gaps import Gaps
from slopewise.fitting.parameters import Layout
from slopewise.fitting.solve import Fit


@dataclass(frozen=True)
class Outcome:
    name: str  # for display: the variable's label if it has one
    event: str | None = None  # such as "sex = male"
    column: str | None = None
    is_proportion: bool = False


@dataclass(frozen=True, eq=False)
class ForeignTerms:
    """The parameters of another library's fit, in its own order, and the derivatives of ours in them."""

    names: tuple[object, ...]
    jacobian: Array


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A fitted model, from `fit` or one of the `from_` functions. It is immutable, and it pickles.

    Attributes:
        formula: The formula, as text.
        notes: What a reader should know about the fit.
    """

    formula: str
    design: Design
    family: Family
    outcome: Outcome
    parameters: Array
    covariance: Covariance | None = None
    gaps: Gaps | None = None
    sample: Sample | None = None
    fit: Fit | None = None  # None where the parameters maximise no likelihood that we know
    notes: tuple[str, ...] = ()
    why_no_fit: str = "it was not fitted to data here"
    foreign: ForeignTerms | None = None
    recipe: str = ""  # Python that makes this model again

    def __post_init__(self) -> None:
        self.parameters.setflags(write=False)

    @property
    def nobs(self) -> int | None:
        """The number of observations: rows, or the sum of frequency weights or trials. None without data."""
        return None if self.sample is None else self.sample.nobs

    @functools.cached_property
    def layout(self) -> Layout:
        return Layout.of(self.design, self.family)

    def detached(self) -> "Model":
        """Without its rows, to travel to workers."""
        return dataclasses.replace(self, sample=None, fit=None, covariance=None)

    def fitted(self, job: str) -> tuple[Fit, Sample]:
        if self.fit is None or self.sample is None:
            raise SlopewiseError(f"{job} is not available for this model, because {self.why_no_fit}. Use sw.fit.")
        return self.fit, self.sample

    def quantity(self, scale: str = "response") -> str:
        """What a prediction is of, in words. With several outcomes, the level is still to be added."""
        subject = self.outcome.event or self.outcome.name
        if scale == "link" and self.family.units != Family.units:
            return f"{self.family.units} of {subject}"
        is_chance = self.predicts_shares and not self.outcome.is_proportion
        return f"probability of {subject}" if is_chance else f"expected {subject}"

    @property
    def predicts_shares(self) -> bool:
        return self.family.support == "probability" or self.outcome.event is not None

    def meaning(self, verb: str, scale: str = "response") -> Meaning:
        return Meaning(
            verb,
            self.quantity(scale),
            self.outcome.name,
            self.predicts_shares and scale == "response",
            errors=self.covariance.label if self.covariance else "",
            titles={name: variable.label for name, variable in self.design.variables.items() if variable.label},
            in_days=frozenset(name for name, variable in self.design.variables.items() if variable.clock),
            inputs=self.sample.rows.source.paths if self.sample else (),
        )

    @property
    def reported(self) -> Array:
        """The positions of the parameters that `coefficients` lists."""
        end = self.layout.linear if self.family.extra_follows_fit else self.layout.size
        return np.arange(int(self.family.has_cut_points), end)

    def parameter_labels(self) -> list[tuple[object, str]]:
        """The outcome and the term of each reported parameter."""
        labels = [(equation, name) for name in self.design.names for equation in self.family.equations]
        labels += [(None, name) for name in self.family.extra_names]
        return [labels[position] for position in self.reported]

    def identified_parameters(self) -> Array:
        """An aliased column has no coefficient, and the others are given its absence, as in R and Stata."""
        values = self.parameters.copy()
        if self.gaps is not None and self.fit is not None:
            unit, layout = np.eye(len(values)), self.layout
            is_tied = self.gaps.along(unit, layout, self.gaps.aliased).any(axis=(-1, -2))
            untied = dataclasses.replace(self.gaps, aliased=self.gaps.aliased[:, :0])
            strict = untied.identify(values, unit, layout, is_linear=True)[0]
            values = np.where(is_tied & np.isnan(strict), values, strict)
            values[: layout.linear].reshape(layout.width, -1)[list(self.fit.setup.aliased)] = np.nan
        return values

    @checks_keywords
    def coefficients(self, exponentiate: bool = False, *, conf_level: float = 0.95) -> Estimates:
        """The coefficient table. With `exponentiate`, odds or rate ratios; ancillary parameters stay as they are."""
        values, linear, shown = self.identified_parameters(), self.layout.linear, self.reported
        slopes = np.ones(len(values))
        values[linear:], slopes[linear:] = self.family.reported(values[linear:])
        spread, covariance = None, self.covariance
        if covariance is not None:
            loadings = covariance.root * np.where(np.isfinite(values), slopes, np.nan)[:, None]
            spread = Loadings(loadings[shown], covariance.signs)
        numbers = Numbers(values[shown], spread, covariance.dof if covariance else None, check_conf_level(conf_level))
        # A positive ancillary has limits on the log scale, and no test of 0, which is the edge of its range.
        is_logged, is_extra = (values != self.parameters)[shown] & (shown >= linear), shown >= linear
        plain = numbers.columns()
        if is_logged.any():
            logged = dataclasses.replace(numbers, scale=RATIO, null=np.nan).columns()
            plain = {name: np.where(is_logged, logged[name], column) for name, column in plain.items()}
            numbers = numbers.with_columns(**{name: plain[name] for name in list(plain)[2:]})
        outcomes, terms = zip(*self.parameter_labels(), strict=True) if len(shown) else ((), ())
        keys = [level_series("outcome", outcomes)] if len(self.family.equations) > 1 else []
        keys.append(pl.Series("term", terms, dtype=pl.String))
        meaning = self.meaning("coefficients", "link")
        if exponentiate:
            numbers, meaning = (
                _exponentiated(numbers, is_extra, plain),
                dataclasses.replace(meaning, comparison="ratio"),
            )
        return Estimates.of(keys, numbers, meaning, (*self.notes, *(covariance.notes if covariance else ())))

    def statistics(self) -> statistics.Statistics:
        """Log likelihood, information criteria, and R² or its substitutes."""
        with np.errstate(all="ignore"):
            return statistics.statistics(*self.fitted("statistics()"))

    def __repr__(self) -> str:
        from slopewise.present import model_table

        return model_table.text(self)

    def _repr_html_(self) -> str:
        from slopewise.present import model_table

        return model_table.html(self)


def _exponentiated(numbers: Numbers, is_extra: Array, plain: dict[str, Array]) -> Numbers:
    ratios = numbers.mapped(Symbolic(Function("exp", LO)), RATIO)
    if not is_extra.any():
        return ratios
    spread = ratios.spread
    if isinstance(spread, Loadings) and isinstance(numbers.spread, Loadings):
        spread = Loadings(np.where(is_extra[:, None], numbers.spread.matrix, spread.matrix), spread.signs)
    mixed = {name: np.where(is_extra, plain[name], column) for name, column in ratios.columns().items()}
    return dataclasses.replace(ratios, estimate=mixed["estimate"], spread=spread, settled=mixed)
