"""The words for a number needed, an attributable fraction, and interactions on the scale of ratios."""

NOUNS = {"nnt": "Number needed to treat for", "attributable": "Attributable fraction of"}
INTERACTIONS = {"ratio": "Ratio of ratios of", "reri": "Relative excess risk due to interaction (RERI) in"}
THROUGH_INFINITY = "to infinity to"


def passes_infinity(low: float | None, high: float | None) -> bool:
    """Only the limits of a number needed are ever in this order."""
    return low is not None and high is not None and low > 0 > high
