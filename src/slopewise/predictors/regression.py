"""A regression as a predictor: a specification at given parameters. `base.Predictor` states the shapes."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from slopewise import limits
from slopewise.arrays import Array
from slopewise.data.block import Block
from slopewise.data.variables import Variable
from slopewise.design.matrix import block_rows
from slopewise.errors import SlopewiseError, require_choice
from slopewise.families.base import Family
from slopewise.families.equations import Quantity
from slopewise.families.responses import LinkScale, Response
from slopewise.predictors.base import BlockPredictor, Predictor, Target
from slopewise.predictors.chain_rule import RegressionOnBlock
from slopewise.predictors.estimability import Estimability
from slopewise.predictors.random import Random, VarianceComponent
from slopewise.predictors.specification import Specification


@dataclass(frozen=True, eq=False)
class Regression(Predictor):
    specification: Specification
    parameters: Array  # (parameters,)
    estimability: Estimability | None = None  # None where the data settle every parameter

    def __post_init__(self) -> None:
        self.parameters.setflags(write=False)

    @property
    def family(self) -> Family:
        return self.specification.family

    @property
    def variables(self) -> Mapping[str, Variable]:
        return self.specification.variables

    @property
    def explanatory(self) -> tuple[str, ...]:
        return tuple(name for name in self.specification.explanatory if name not in self.specification.links.unlisted)

    @property
    def absorbed(self) -> Mapping[str, int]:
        """The factors whose effects have no coefficients, each with its number of groups."""
        return {}

    @property
    def has_row_leverages(self) -> bool:
        """False where the absorbed factors after the largest have too many levels."""
        return sum(sorted(self.absorbed.values())[:-1]) <= limits.LEVERAGED_LEVELS.most

    @property
    def groupings(self) -> Mapping[str, int]:
        """Those with random effects, each with its number of groups."""
        return {}

    @property
    def random(self) -> Random | None:
        """What it does with those effects."""
        return None

    @property
    def slopes(self) -> Mapping[str, Variable]:
        """The variables with random slopes."""
        return {}

    @property
    def components(self) -> Sequence[VarianceComponent]:
        return ()

    @property
    def evaluated(self) -> Specification:
        """With any equations that random effects add to the family's."""
        return self.specification

    @property
    def of_coefficients(self) -> "Regression":
        """One whose parameters are just those that a table quotes."""
        return self

    def coefficient_changes(self, changes: Array) -> Array:
        """(parameters, directions) to the changes of those."""
        return changes

    @property
    def is_separated(self) -> bool:
        return self.estimability is not None and bool(self.estimability.separation)

    @functools.cached_property
    def _quantities(self) -> dict[Target, Quantity]:
        return {Target(name): quantity for name, quantity in self.family.quantities.items()}

    def _named(self, target: Target) -> Quantity:
        if target.equation is not None:
            return Quantity(LinkScale((target.equation,)), outcomes=self.family.equations[target.equation].labels)
        if not target.counts:
            require_choice(f"type, in a {self.family.name} model,", target.name, self.family.quantities)
            return self._quantities[Target(target.name)]
        if (quantity := self.family.count_probabilities(target.counts)) is None:
            raise SlopewiseError(f"counts= is for models of counts, and this is a {self.family.name} model. Drop it.")
        return quantity

    def quantity(self, target: Target) -> Quantity:
        if target not in self._quantities:
            quantity = self._named(target)
            response = quantity.response
            if target.form == "complement":
                response = response.complement()
            elif target.form == "logarithm":
                # A family's own logarithm would turn the zero of a separated row into some large number.
                response = Response.logged(response) if self.is_separated else response.logged()
            self._quantities[target] = dataclasses.replace(quantity, response=response)
        return self._quantities[target]

    def on(self, block: Block, draws: Array | None = None) -> BlockPredictor:
        parameters = self.parameters if draws is None else draws
        return RegressionOnBlock(self.specification, parameters, self.estimability, self.quantity, block)

    def directions(self, changes: Array) -> list[Array]:
        return self.specification.padded(changes, offset=0)

    def block_rows(self, depth: int) -> int:
        return block_rows(self.evaluated.designs, depth * self.evaluated.predictor_count)

    def plain_slopes(self, names: Sequence[str]) -> Sequence[str]:
        plain = [name for name in names if name in self.evaluated.plain_columns]
        return plain if self.is_estimable and len(plain) > len(self.specification.equations[0].labels) else ()

    @property
    def is_estimable(self) -> bool:
        return self.estimability is None

    def estimable(self, values: Array, gradients: Array, is_linear: bool) -> tuple[Array, Array]:
        if self.estimability is None:
            return super().estimable(values, gradients, is_linear)
        return self.estimability.estimable(values, gradients, is_linear)
