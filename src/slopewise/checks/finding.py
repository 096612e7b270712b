"""What one check found."""

import math
from dataclasses import dataclass

from slopewise.public.model import Model

LEVEL = 0.05
NOTHING = "Nothing found."


@dataclass(frozen=True)
class Finding:
    check: str
    is_flagged: bool | None  # None where the check applies, but could not be made
    verdict: str
    remedy: str
    term: str | None = None  # the variable or term that it is about
    statistic: float = math.nan
    df: float = math.nan
    p_value: float = math.nan

    @classmethod
    def of(
        cls, check: str, is_flagged: bool, fault: str, remedy: str, term: str | None = None, **numbers: float
    ) -> "Finding":
        """`fault` is the verdict if it is flagged."""
        return cls(check, bool(is_flagged), fault if is_flagged else NOTHING, remedy, term, **numbers)


def least_of(p_value: float, tests: int) -> float:
    """Šidák's p-value for one of several tests, so that together they raise one test's false alarms."""
    return -math.expm1(tests * math.log1p(-p_value)) if p_value < 1 else p_value


def title_of(model: Model, name: str) -> str:
    return model.meaning("table").titles.get(name, name)
