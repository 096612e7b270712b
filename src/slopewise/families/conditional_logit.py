"""A logit given the number of events in each set, which removes the sets' own effects (Chamberlain 1980)."""

from slopewise.families.binary import Logit
from slopewise.families.equations import Quantity


class ConditionalLogit(Logit):
    """Its likelihood is of whole sets, and is in `absorbed/conditional.py`."""

    name, title = "conditional_logit", "Conditional logistic regression"

    def with_option(self, argument: str) -> None:
        return None

    @property
    def quantities(self) -> dict[str, Quantity]:
        return {"link": super().quantities["link"]}
