"""The `vcov` argument, parsed once into the kind of error that it asks for."""

import dataclasses
import numbers as abstract
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from slopewise import limits
from slopewise.arrays import Array
from slopewise.data.rows import Rows
from slopewise.errors import SlopewiseError, require_choice, unknown
from slopewise.sampling.schemes import Clustered, Independent, Sampling
from slopewise.translations import VCOV_WORDS

CR1, CR2 = "CR1", "CR2"  # Stata's correction for small samples, and Bell and McCaffrey's
HETEROSKEDASTIC = ("HC0", "HC1", "HC2", "HC3")
KINDS = ("model", "robust", *HETEROSKEDASTIC)
FOR_QUESTIONS = ("unconditional", "conditional", "simulation", "bootstrap")


class Vcov:
    """A kind of error."""

    belongs_to_question: ClassVar[bool] = False  # it is no covariance of the parameters, so a model cannot hold it


@dataclass(frozen=True)
class Default(Vcov):
    """In a fit, the kind that suits the data. In a question, the model's own."""


@dataclass(frozen=True)
class NoErrors(Vcov):
    pass


@dataclass(frozen=True)
class ModelBased(Vcov):
    pass


@dataclass(frozen=True)
class Sandwich(Vcov):
    sampling: Sampling = field(default_factory=Independent)
    correction: str = CR1  # CR2, or one of HETEROSKEDASTIC


@dataclass(frozen=True, eq=False)
class Supplied(Vcov):
    matrix: Any


@dataclass(frozen=True)
class Unconditional(Vcov):
    belongs_to_question = True


@dataclass(frozen=True)
class Conditional(Vcov):
    """The model's own errors, with the rows that are averaged held fixed, even in a survey."""

    belongs_to_question = True


@dataclass(frozen=True)
class Drawn(Vcov):
    belongs_to_question = True

    draws: int = 1000
    seed: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.draws, abstract.Integral) or self.draws < 2:
            raise SlopewiseError(f"draws is {self.draws!r}. Give a whole number from 2; 1,000 is usual.")
        limits.DRAWS.check(self.draws, f"The {type(self).__name__.lower()}", "Ask for fewer.")
        if self.seed is not None and (not isinstance(self.seed, abstract.Integral) or self.seed < 0):
            raise SlopewiseError(f"seed is {self.seed!r}. Give a whole number from 0, or None.")

    def seeded(self) -> Self:
        """With a seed, so that each use of it gives the same draws."""
        seed = int(np.random.default_rng().integers(2**31)) if self.seed is None else self.seed
        return dataclasses.replace(self, seed=seed)


@dataclass(frozen=True)
class Simulation(Drawn):
    """Pass as `vcov`: `draws` of the coefficients from their normal distribution, repeatable with a `seed`."""


@dataclass(frozen=True)
class Bootstrap(Drawn):
    """Pass as `vcov`: resample rows, or the clusters of the column `cluster`, refit and ask again, `draws` times.

    Without `cluster`, a model that was fitted with clustered errors is resampled by its clusters.
    """

    cluster: str | None = None


@dataclass(frozen=True)
class SharedBootstrap(Bootstrap):
    """One seed redraws the same rows for every model of them, because none is first merged in a way of its own."""

    # Where the models' rows differ: the rows of them all, and the (rows,) places of this model's among those,
    # which in a stream are not known beforehand.
    among: tuple[Rows, Array | None] | None = field(default=None, compare=False)


DEFAULT, NO_ERRORS = Default(), NoErrors()
_BY_NAME: dict[str, Vcov] = {
    "model": ModelBased(),
    "robust": Sandwich(),
    **{name: Sandwich(correction=name) for name in HETEROSKEDASTIC},
    "unconditional": Unconditional(),
    "conditional": Conditional(),
    "simulation": Simulation(),
    "bootstrap": Bootstrap(),
}


def parse_vcov(given: Any, columns: Collection[str] = ()) -> Vcov:
    """`columns` are the table's, so that a cluster without its tilde can be recognised."""
    if isinstance(given, Vcov):
        return given
    if given is None or isinstance(given, bool):
        return NO_ERRORS if given is False else DEFAULT
    if not isinstance(given, str):
        return Supplied(given)
    if given in _BY_NAME:
        return _BY_NAME[given]
    if "~" in given:
        correction, _, clusters = given.partition("~")
        correction = require_choice("correction for clusters", correction.strip().upper() or CR2, (CR1, CR2))
        return Sandwich(Clustered.parse(clusters), correction)
    if given in columns:
        raise SlopewiseError(f"There is no vcov {given!r}. To cluster on that column, write '~{given}'.")
    raise unknown("vcov", given, [*_BY_NAME, "~cluster"], VCOV_WORDS)
