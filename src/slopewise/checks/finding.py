"""What one check found."""

import math
from collections import Counter
from collections.abc import Sequence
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


def median_findings(each: Sequence[Sequence[Finding]]) -> list[Finding]:
    """Over imputations, by the median p-value (Eekhout, van de Wiel and Heymans 2017), or else by the majority."""
    if len(each) == 1:
        return list(each[0])
    # A check that reports once names its worst term, which may differ between imputations.
    is_by_term = {check for own in each for check, count in Counter(one.check for one in own).items() if count > 1}
    alike: dict[object, list[Finding]] = {}
    for finding in (finding for own in each for finding in own):
        alike.setdefault((finding.check, finding.term if finding.check in is_by_term else None), []).append(finding)
    found = []
    for own in alike.values():
        own.sort(key=lambda one: (not one.is_flagged, one.is_flagged is None, one.p_value if one.p_value >= 0 else 1))
        if len(own) > (middle := (len(each) - 1) // 2):
            found.append(own[middle])
    return found


def least_of(p_value: float, tests: int) -> float:
    """Šidák's p-value for one of several tests, so that together they raise one test's false alarms."""
    return -math.expm1(tests * math.log1p(-p_value)) if p_value < 1 else p_value


def title_of(model: Model, name: str) -> str:
    return model.codebook.title(name)
