"""Lines through something other than the mean. Another library fits them, and they have no likelihood here."""

from dataclasses import dataclass

from slopewise.families.base import WithoutLikelihood
from slopewise.families.equations import Quantity
from slopewise.families.responses import LinkScale


class Location(WithoutLikelihood):
    @property
    def phrase(self) -> str:
        raise NotImplementedError

    @property
    def quantities(self) -> dict[str, Quantity]:
        return dict.fromkeys(("response", "link"), Quantity(LinkScale(), phrase=self.phrase))


@dataclass(frozen=True)
class Quantile(Location):
    """Koenker and Bassett (1978). An average of its predictions is no quantile of the whole population."""

    name, title = "quantile", "Quantile regression"
    quantile: float = 0.5

    @property
    def phrase(self) -> str:
        return "conditional median of {}" if self.quantile == 0.5 else f"conditional {self.quantile:g} quantile of {{}}"


class RobustLocation(Location):
    """An M-estimate (Huber 1973), which is the mean only where the errors are symmetric."""

    name, title = "robust", "Robust regression"

    @property
    def phrase(self) -> str:
        return "robust centre of {}"
