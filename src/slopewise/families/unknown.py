"""What is known of a black box's outcome: its kind, and what is predicted. There is no likelihood."""

from dataclasses import dataclass

from slopewise.families.base import WithoutLikelihood
from slopewise.families.equations import Quantity, Support
from slopewise.families.responses import LinkScale


@dataclass(frozen=True)
class Unknown(WithoutLikelihood):
    name, title = "black-box", "Black-box model"

    support: Support = "any"
    phrase: str | None = None  # as `Quantity` has it

    @property
    def quantities(self) -> dict[str, Quantity]:
        return {"response": Quantity(LinkScale(), self.support, self.phrase, self.levels or (None,))}


class UnknownBinary(Unknown):
    outcome_kind = "binary"


class UnknownCategories(Unknown):
    outcome_kind = "categories"
