"""Their parameters as ours. Each part takes its run of their vector, and fills one of our equations."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.arrays import Array
from slopewise.builders import foreign
from slopewise.builders.statsmodels.fitted import LIBRARY, Fitted
from slopewise.errors import SlopewiseError
from slopewise.families.equations import Equation, Intercept
from slopewise.model import ForeignTerms
from slopewise.public.model import Model


class Part(ABC):
    @abstractmethod
    def place(self, equations: Sequence[Equation]) -> int | None:
        """Which of ours it fills, if any."""

    @abstractmethod
    def read(self, theirs: Array, equation: Equation, columns: Array, fitted: Fitted) -> tuple[Array, Array]:
        """From the front of `theirs`: the equation's first parameters, and their Jacobian in as many as it took.

        `columns` is (columns, their columns), and maps their design to the equation's.
        """


@dataclass(frozen=True)
class Coefficients(Part):
    argument: str = "formula"  # of our equation
    keyword: str | None = None  # of their matrix, if it is not the main one
    sign: int = 1

    def place(self, equations: Sequence[Equation]) -> int | None:
        return next((index for index, each in enumerate(equations) if each.argument == self.argument), None)

    def matrix(self, fitted: Fitted) -> Any:
        """As the user gave it, since that may still have its names and terms."""
        if self.keyword == "exog_infl":
            return fitted.model.model_infl.data.orig_exog
        return fitted.exog if self.keyword is None else getattr(fitted.model, self.keyword)

    def read(self, theirs: Array, equation: Equation, columns: Array, fitted: Fitted) -> tuple[Array, Array]:
        # Theirs run by linear predictor and then by column, and ours the other way round.
        predictors = np.eye(len(equation.labels))
        jacobian = self.sign * np.einsum("cw,pq->cpqw", columns, predictors).reshape(len(columns) * len(predictors), -1)
        return jacobian @ theirs[: jacobian.shape[1]], jacobian


@dataclass(frozen=True)
class Ancillary(Part):
    name: str

    def place(self, equations: Sequence[Equation]) -> int | None:
        return next((index for index, each in enumerate(equations) if each.name == self.name), None)

    def read(self, theirs: Array, equation: Equation, columns: Array, fitted: Fitted) -> tuple[Array, Array]:
        if equation.intercept is not Intercept.LOGARITHM:
            return theirs[:1], np.eye(1)
        if theirs[0] < -0.01:
            raise SlopewiseError(
                f"The fit's {self.name} is {theirs[0]:.3g}, and no distribution has one below 0: the counts show no "
                "overdispersion. Fit the Poisson model instead."
            )
        value = np.maximum(theirs[:1], 1e-10)  # an optimiser may stop just past the edge
        return np.log(value), 1 / value[None]


@dataclass(frozen=True)
class Precision(Ancillary):
    """Of a beta model, on the scale of its own link."""

    name: str = "precision"

    def read(self, theirs: Array, equation: Equation, columns: Array, fitted: Fitted) -> tuple[Array, Array]:
        link = fitted.model.link_precision
        value = link.inverse(theirs[:1])
        return np.log(value), (link.inverse_deriv(theirs[:1]) / value)[None]


@dataclass(frozen=True)
class Cuts(Part):
    """Ours are the intercepts for passing each cut. With two levels, the one is a binary model's intercept."""

    as_log_gaps: bool = False  # they keep the first cut point, and then the logarithms of the gaps

    def place(self, equations: Sequence[Equation]) -> int:
        return len(equations) - 1

    def read(self, theirs: Array, equation: Equation, columns: Array, fitted: Fitted) -> tuple[Array, Array]:
        count = len(fitted.levels) - 1
        if not self.as_log_gaps:
            return theirs[:count], np.eye(count)
        gaps = np.exp(theirs[1:count])
        return -np.cumsum([theirs[0], *gaps]), -np.tri(count) * np.append(1, gaps)


def _names(fitted: Fitted) -> tuple[object, ...]:
    """As `cov_params` has them."""
    params, data = fitted.result.params, fitted.model.data
    if np.ndim(params) > 1:
        return tuple(data.cov_names)
    names = list(getattr(params, "index", data.param_names))
    return (*names, *range(len(names), len(params)))[: len(params)]


def with_parameters(model: Model, fitted: Fitted, parts: Sequence[Part]) -> Model:
    """Any of theirs that are left at the end, such as a mixed model's variances, move no prediction."""
    assert model.sample is not None
    specification, theirs = model.specification, np.asarray(fitted.result.params, dtype=float).ravel(order="F")
    ours, jacobian, taken = np.zeros(specification.size), np.zeros((specification.size, len(theirs))), 0
    placed = [(part, place) for part in parts if (place := part.place(specification.equations)) is not None]
    matrices = {
        place: np.asarray(part.matrix(fitted), float) for part, place in placed if isinstance(part, Coefficients)
    }
    maps, estimability = foreign.column_maps(specification, model.sample, matrices, LIBRARY)
    for part, place in placed:
        values, slopes = part.read(theirs[taken:], specification.equations[place], maps.get(place, np.eye(1)), fitted)
        own, used = specification.parameter_spans[place], slice(taken, taken + slopes.shape[1])
        ours[own][: len(values)] += values
        jacobian[own][: len(values), used] = slopes
        taken = used.stop
    if specification.equations[0].intercept is Intercept.ABSORBED:  # their coding may have given it one
        for index, cuts in map(specification.by_equation, (ours, jacobian)):
            cuts[0] += index[0]
            index[0] = 0
    predictor = dataclasses.replace(model.predictor, parameters=ours, estimability=estimability)
    return dataclasses.replace(model, predictor=predictor, foreign=ForeignTerms(_names(fitted), jacobian))
