"""A record as the parts of a model that need no rows.

Fixed and random effects are imported only where a file has them, for the sake of a cold start.
"""

import dataclasses
from dataclasses import dataclass
from typing import Any, cast

from slopewise import limits
from slopewise.data.codebook import Codebook
from slopewise.data.variables import Variable
from slopewise.design.design import Design
from slopewise.families.conditional_logit import ConditionalLogit
from slopewise.fitting.saved_fit import SavedFit
from slopewise.model import ForeignTerms, Outcome
from slopewise.notes import Note, Topic
from slopewise.predictors.quoting import Quoted
from slopewise.predictors.regression import Regression
from slopewise.predictors.specification import Specification
from slopewise.sampling.covariance import Covariance
from slopewise.sampling.schemes import Sampling
from slopewise.saved import schema
from slopewise.saved.consistency import Inconsistent, array, require
from slopewise.saved.covariances import read_covariance, read_root, read_sampling, read_variance
from slopewise.saved.equations import read_specification
from slopewise.saved.estimability import read_estimability
from slopewise.saved.families import read_family
from slopewise.saved.variables import read_variable

Parts = tuple[Regression, Covariance | None, SavedFit | None]
_FEWER_DOF = Note(
    Topic.ERRORS,
    "Without the rows, degrees of freedom are a lower bound, so limits may be wider than need be. For exact ones, load "
    "the model with its data.",
)


@dataclass(frozen=True, eq=False)
class Contents:
    """What the fits of a file share."""

    record: schema.Model
    variables: dict[str, Variable]  # with those of the outcome
    asked: Specification
    random: list[Design]  # the columns of each random term
    sampling: Sampling

    @classmethod
    def of(cls, record: schema.Model) -> "Contents":
        require(len(record.fits) <= limits.IMPUTATIONS.most, "the number of fits")
        variables = {own.name: read_variable(own) for own in record.variables}
        require(len(variables) == len(record.variables), "the names of the variables")
        if record.sample is not None:
            require(all(own.moments or own.kind == "factor" for own in variables.values()), "the variables' summaries")
        return cls(record, variables, *read_specification(record, variables), read_sampling(record.sampling))

    @property
    def outcome(self) -> Outcome:
        own = self.record.outcome
        return Outcome(own.name, own.event, own.column, own.proportion, own.level, own.written)

    @property
    def labels(self) -> Codebook:
        return Codebook(self.record.labels, self.record.level_labels)

    def foreign(self, specification: Specification) -> ForeignTerms | None:
        if (own := self.record.library) is None:
            return None
        jacobian = array(own.jacobian, [specification.size, None], "a Jacobian")
        return ForeignTerms(tuple(own.names), jacobian, own.df, own.estimator)

    def _specification(self, fit: schema.Fit) -> Specification:
        if fit.family is None:
            return self.asked
        family, asked = read_family(fit.family), self.asked.family
        arguments = {each.argument for each in self.asked.equations}
        require(
            family.levels == asked.levels and all(each.argument in arguments for each in family.equations), "a family"
        )
        return self.asked.in_family(family)

    def _regression(self, fit: schema.Fit) -> Regression:
        """Without any random effects."""
        specification, absorbed = self._specification(fit), self.record.absorbed
        parameters = array(fit.parameters, [specification.size], "the parameters")
        estimability = read_estimability(fit.estimability, specification) if fit.estimability else None
        is_conditional = isinstance(specification.family, ConditionalLogit)
        require(len(absorbed) == 1 if is_conditional else bool(absorbed) == bool(fit.fixed_effects), "the groups")
        if not absorbed:
            return Regression(specification, parameters, estimability)
        from slopewise.absorbed.conditional import ConditionalRegression
        from slopewise.absorbed.factors import Factors
        from slopewise.saved.fixed_effects import read_effects, read_grouping

        factors = tuple(read_grouping(own, self.variables, specification.variables) for own in absorbed)
        if is_conditional:
            return ConditionalRegression(specification, parameters, estimability, sets=factors[0])
        return read_effects(fit, specification, Factors(factors), parameters)

    def _covariance(self, record: schema.Covariance | None, predictor: Regression) -> Covariance | None:
        if record is None:
            return None
        if predictor.absorbed and not isinstance(predictor.family, ConditionalLogit):
            from slopewise.saved.effect_errors import read_effect_errors

            return read_covariance(record, *read_effect_errors(record, cast(Any, predictor)), self.sampling)
        root = read_root(record, len(predictor.parameters))
        return read_covariance(record, root, read_variance(record.variance, root, predictor), self.sampling)

    def _estimator(self, fit: schema.Fit, predictor: Regression) -> SavedFit | None:
        if fit.statistics is None:
            return None
        statistics = {name: float(value) if isinstance(value, str) else value for name, value in fit.statistics.items()}
        size = len(Quoted(predictor).coefficients) + len(predictor.components) if fit.profile else 0
        profile = {str(name): array(each, [size], "the profile limits") for name, each in (fit.profile or {}).items()}
        bias = None if fit.alpha_bias is None else (float(fit.alpha_bias[0]), float(fit.alpha_bias[1]))
        return SavedFit(predictor, statistics, self.record.method == "firth", profile=profile, alpha_bias=bias)

    def _mixed(self, fit: schema.Fit, fixed: Regression) -> Parts:
        from slopewise.saved.random_effects import read_effect_errors, read_terms

        if self.record.mixed is None or fit.mixed is None or self.record.absorbed:
            raise Inconsistent("the random effects cannot be right")
        average, fitted = read_terms(self.record.mixed, fit.mixed, fixed, self.random, self.variables)
        own, effects = self._covariance(fit.covariance, average), len(fitted.parameters) - fitted.size
        by_random: dict[str, tuple[Regression, Covariance | None]] = {
            "average": (average, own),
            "zero": (dataclasses.replace(average, choice="zero"), own),
            "fitted": (fitted, read_effect_errors(fit.mixed.errors, own, effects) if own else None),
        }
        if (estimator := self._estimator(fit, average)) is None:
            raise Inconsistent("a mixed model has no statistics")
        return average, own, dataclasses.replace(estimator, method=fit.mixed.description, by_random=by_random)

    def parts(self, fit: schema.Fit) -> Parts:
        predictor = self._regression(fit)
        if self.record.mixed or fit.mixed:
            return self._mixed(fit, predictor)
        return predictor, self._covariance(fit.covariance, predictor), self._estimator(fit, predictor)


def _has_fewer_dof(own: schema.Covariance | None) -> bool:
    if own is None or not isinstance(own.variance, schema.Sandwich) or not own.variance.satterthwaite:
        return False
    return bool(own.groups) or any(way.covariance is None for way in own.variance.ways)


def cautions(record: schema.Model) -> tuple[Note, ...]:
    """For the results of questions that are asked without the rows."""
    return (_FEWER_DOF,) if any(_has_fewer_dof(fit.covariance) for fit in record.fits) else ()
