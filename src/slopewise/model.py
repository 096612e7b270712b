"""The record of a fitted model: what every question is asked of."""

import dataclasses
import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from slopewise.arrays import Array
from slopewise.data.codebook import Codebook
from slopewise.data.pickling import UsedOnly, only_columns
from slopewise.data.sample import Sample
from slopewise.data.variables import Variable
from slopewise.errors import SlopewiseError, listing
from slopewise.estimates.meaning import Meaning
from slopewise.families.base import Family
from slopewise.families.hurdle import Hurdle
from slopewise.families.two_parts import TwoParts
from slopewise.fitting import statistics
from slopewise.fitting.fit import Estimator, Statistics
from slopewise.fitting.learner import Learner
from slopewise.fitting.maximum_likelihood import MaximumLikelihood
from slopewise.fitting.saved_fit import SavedFit
from slopewise.notes import Note
from slopewise.predictors.base import RESPONSE, Target
from slopewise.predictors.regression import Regression
from slopewise.predictors.specification import Specification
from slopewise.sampling.covariance import Covariance
from slopewise.sampling.schemes import Independent
from slopewise.sources.table import Level, Source, level_text


@dataclass(frozen=True)
class Outcome:
    name: str  # for display: the variable's label if it has one
    event: str | None = None  # such as "sex = male"
    column: str | None = None
    is_proportion: bool = False
    level: str | None = None  # the value that is the event
    written: str | None = None  # in the formula, where neither `column` nor `name` is that

    @classmethod
    def at_level(cls, name: str, level: Level, column: str | None = None) -> "Outcome":
        return cls(name, f"{name} = {level_text(level)}", column, level=level_text(level))

    @property
    def key(self) -> str:
        """What `labels` calls it."""
        return self.written or self.column or self.name

    @property
    def subject(self) -> str:
        return self.event or self.name


@dataclass(frozen=True, eq=False)
class ForeignTerms:
    """The parameters of another library's fit, in its own order, and the derivatives of ours in them."""

    names: tuple[object, ...]
    jacobian: Array  # (parameters, their parameters)
    dof: float | None = None  # where that fit uses Student's t
    method: str = ""  # its estimator, where the family's title does not say it, such as "GEE, exchangeable"


@dataclass(frozen=True, eq=False)
class Saved:
    """What a loaded model knows from its file. Its rows, if it has them, take precedence."""

    record: Any  # to be saved again
    nobs: int | None
    where: str
    quantiles: Mapping[str, Mapping[float, float]]  # for every variable, by probability
    cautions: tuple[Note, ...] = ()  # on the errors of questions, where it has no rows
    new_rows: Source | None = None  # other data than the fit's, which stand in for `newdata`

    def __reduce__(self) -> tuple[Any, ...]:
        rows = self.new_rows and only_columns(self.new_rows, self.quantiles)
        return type(self), (self.record, self.nobs, self.where, self.quantiles, self.cautions, rows)


@dataclass(frozen=True, eq=False, repr=False)
class FittedModel:
    """What was predicted, how it was learnt and from which rows. `Model` adds the ways to show it."""

    formula: str
    predictor: Regression
    outcome: Outcome
    sample: Sample | None = None
    fit: Estimator | None = None  # None where the parameters maximise no likelihood that we know
    covariance: Covariance | None = None
    notes: tuple[str, ...] = ()
    why_no_fit: str = "it was not fitted to data here"
    remedy_for_no_fit: str = "Use sw.fit"
    foreign: ForeignTerms | None = None
    recipe: str = ""  # Python that makes this model again
    labels: Codebook = dataclasses.field(default_factory=Codebook)  # the user's own
    # A fit to each. Then this model has their stack as its sample, and no parameters, fit or covariance of its own.
    imputations: tuple[Self, ...] = ()
    saved: Saved | None = None
    learner: Learner | None = None  # refits it for the bootstrap, where there is no `fit`

    @property
    def nobs(self) -> int | None:
        """The number of observations: rows, or the sum of frequency weights or trials. None without data."""
        if self.sample is None:
            return self.saved.nobs if self.saved else None
        return round(self.sample.nobs / self.sample.copies)

    @property
    def where(self) -> str:
        """The condition that picked the rows of the fit, if any."""
        source = self.sample or self.saved
        return source.where if source else ""

    @property
    def fits(self) -> tuple[Self, ...]:
        """The models that answer a question: one for each imputation, or else this one."""
        return self.imputations or (self,)

    @property
    def is_external(self) -> bool:
        """Whether only the user's own code can fit it, so that it has no sandwich."""
        return self.predictor.is_black_box or self.learner is not None

    @property
    def specification(self) -> Specification:
        return self.predictor.specification

    @property
    def family(self) -> Family:
        return self.predictor.family

    @property
    def variables(self) -> Mapping[str, Variable]:
        return self.predictor.variables

    @property
    def codebook(self) -> Codebook:
        """The file's labels, and over them the user's."""
        return Codebook({name: own.label for name, own in self.variables.items() if own.label}) | self.labels

    @property
    def outcome_labels(self) -> dict[str, str]:
        """Of its levels, and of the cuts between them as an ordered family names those."""
        given = self.labels.levels.get(self.outcome.key, {})
        names = {text: given.get(text, text) for text in map(level_text, self.family.levels)} if given else {}
        cuts = {f"{low}|{high}": f"{names[low]}|{names[high]}" for low, high in itertools.pairwise(names)}
        return {**given, **cuts, **{f"above {text}": f"above {name}" for text, name in names.items()}}

    def __reduce__(self) -> tuple[Any, ...]:
        sampling = own.sampling if (own := self.fits[0].covariance) else Independent()
        # A learner holds every column that its estimator is handed, as only a black box must anyway.
        fields = vars(self) if self.predictor.is_black_box else {**vars(self), "learner": None}
        return object.__new__, (type(self),), UsedOnly(fields, sampling.columns, sampling.weight_columns)

    def require_single(self, job: str, remedy: str = "Ask it of each model in model.imputations") -> None:
        if self.imputations:
            raise SlopewiseError(f"{job} cannot be pooled over imputations. {remedy}.")

    def estimated(self, job: str) -> tuple[Estimator, Sample]:
        self.require_single(job)
        if self.sample is None and self.fit is not None:
            raise self.lacks_rows(job)
        if self.fit is None or self.sample is None or (fit := self.fit.in_full(self.sample)) is None:
            raise SlopewiseError(
                f"{job} is not available for this model, because {self.why_no_fit}. {self.remedy_for_no_fit}."
            )
        return fit, self.sample

    def lacks_rows(self, job: str) -> SlopewiseError:
        if self.saved is None or not self.saved.nobs:
            remedy = "Give values with newdata=, or data= to the model"
            return SlopewiseError(f"{job} needs data, and this model has none. {remedy}.")
        given = "without them" if self.saved.new_rows is None else "with other data"
        return SlopewiseError(
            f"{job} needs the data that the model was fitted to, and it was loaded {given}. Load it with those, as in "
            "sw.load(path, data); or ask about newdata= (new rows, a grid or 'mean') with the model's own errors."
        )

    def fitted(self, job: str) -> tuple[MaximumLikelihood, Sample]:
        """For a job that needs the information as a matrix."""
        fit, sample = self.estimated(job)
        if names := listing(self.predictor.groupings):
            raise SlopewiseError(
                f"{job} is not available for a model with random effects. Leave out those of {names}, and cluster "
                "the errors."
            )
        if not isinstance(fit, MaximumLikelihood):
            names = listing(self.predictor.absorbed)
            raise SlopewiseError(
                f"{job} is not available for a model that absorbs the effects of {names}. With few enough levels, "
                "write them as terms with C(), and in a binary model pass bias_correction=False."
            )
        return fit, sample

    def is_probability(self, target: Target = RESPONSE) -> bool:
        """Whether its predictions are shares, as those of a linear probability model are too."""
        is_of_event = target.name == "response" and not target.counts and self.outcome.event is not None
        return self.predictor.quantity(target).support == "probability" or is_of_event

    @property
    def has_hurdle(self) -> bool:
        """Whether its zero equation is of all the zeros, and not of a latent class of them."""
        return isinstance(self.family, Hurdle)

    @property
    def zero_link(self) -> str | None:
        """Of its zero equation, if it has one."""
        return self.family.zero_link if isinstance(self.family, TwoParts) else None

    def _is_expectation(self, target: Target) -> bool:
        quantity = self.predictor.quantity(target)
        if quantity.phrase is not None:
            return quantity.support == "positive"
        return not self.is_probability() or self.outcome.is_proportion

    def quantity(self, target: Target = RESPONSE) -> str:
        """What a prediction is of, in words. With several outcomes, the level is still to be added."""
        phrase = self.predictor.quantity(target).phrase
        if phrase is not None:
            is_of_count = self.family.outcome_kind == "number" and not self.family.is_least_squares
            return phrase.format(self.outcome.name if is_of_count else self.outcome.subject)
        return ("expected {}" if self._is_expectation(target) else "probability of {}").format(self.outcome.subject)

    def _random(self, verb: str, is_linear: bool) -> str:
        """As `Meaning` has it. The average of a link is that of the median group."""
        if self.predictor.random is None or verb in ("coefficients", "table"):
            return ""
        is_on_link = is_linear and not self.predictor.quantity(RESPONSE).response.is_linear
        return "zero" if self.predictor.random == "average" and is_on_link else self.predictor.random

    def meaning(self, verb: str, target: Target = RESPONSE, **particulars: Any) -> Meaning:
        """`particulars` are further fields of `Meaning`, or replace those that the model would give."""
        quantity, kind = self.predictor.quantity(target), self.family.outcome_kind
        own = Meaning(
            verb,
            quantity=self.quantity(target),
            outcome=self.outcome.name,
            event=self.outcome.subject,
            outcome_kind=kind,
            base_level=level_text(self.labels.level(self.outcome.key, self.family.levels[0]))
            if kind == "categories"
            else "",
            is_probability=self.is_probability(target),
            is_expectation=self._is_expectation(target),
            is_plural=quantity.is_plural,
            is_cumulative=kind == "ordered" and quantity.outcomes not in (self.family.levels, (None,)),
            random=self._random(verb, quantity.response.is_linear),
            groupings=tuple(self.predictor.groupings),
            errors=self.covariance.label if self.covariance else "",
            titles=self.codebook.titles,
            levels=self.labels.levels,
            outcome_levels=self.outcome_labels,
            variables=self.variables,
            nobs=self.nobs,
            inputs=self.sample.rows.source.paths if self.sample else (),
        )
        return dataclasses.replace(own, **particulars)

    def statistics(self, *, brief: bool = False) -> Statistics:
        """Log likelihood, information criteria, and R² or its substitutes.

        Over imputations they are means, and those that are likelihoods or tests are None. So, with `brief`, are
        those of how well a binary model classifies, which take a pass over the rows.
        """
        if self.imputations:
            return statistics.over_imputations([each.statistics(brief=brief) for each in self.imputations])
        found, own = self._measures_of_fit(brief=brief), self.covariance
        if "lr_p_value" in found and own and (own.sampling.clusters or (own.is_default and not own.is_model_based)):
            found["lr_p_value"] = None  # the rows are dependent, or do not vary as the family says
        return found

    def _measures_of_fit(self, *, brief: bool) -> Statistics:
        if isinstance(self.fit, SavedFit):
            return dict(self.fit.measures)
        with np.errstate(all="ignore"):
            fit, sample = self.estimated("statistics()")
            if isinstance(fit, MaximumLikelihood):
                return statistics.statistics(fit, sample, brief=brief)
            return fit.statistics(sample)
