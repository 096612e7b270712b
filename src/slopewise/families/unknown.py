"""What is known of a black box's outcome: its kind, and what is predicted. There is no likelihood."""

from collections.abc import Sequence
from dataclasses import dataclass

from slopewise.arrays import Array
from slopewise.families.base import Contributions, Family, Start
from slopewise.families.equations import Quantity, Support
from slopewise.families.responses import LinkScale


@dataclass(frozen=True)
class Unknown(Family):
    name, title = "black-box", "Black-box model"

    support: Support = "any"
    phrase: str | None = None  # as `Quantity` has it

    @property
    def quantities(self) -> dict[str, Quantity]:
        return {"response": Quantity(LinkScale(), self.support, self.phrase, self.levels or (None,))}

    def contributions(self, eta: Sequence[Array], y: Array) -> Contributions:
        raise NotImplementedError

    def starts(self, y: Array, weights: Array) -> list[Start]:
        raise NotImplementedError


class UnknownBinary(Unknown):
    outcome_kind = "binary"


class UnknownCategories(Unknown):
    outcome_kind = "categories"
