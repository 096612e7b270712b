"""Sizes past which slopewise refuses at once, before memory or time is spent."""

from dataclasses import dataclass

from slopewise.errors import SlopewiseError


@dataclass(frozen=True)
class Limit:
    most: int
    unit: str

    def check(self, size: float, culprit: str, remedy: str) -> None:
        if size > self.most:
            amount = f"{size:,}" if size < 1e18 else "more than 10^18"
            raise SlopewiseError(f"{culprit} comes to {amount} {self.unit}; the limit is {self.most:,}. {remedy}")


FORMULA_LENGTH = Limit(50_000, "characters")
NESTING = Limit(40, "levels of nesting")
TERMS = Limit(2_000, "terms")
TERM_DEGREE = Limit(8, "variables in one product")
RANDOM_TERMS = Limit(30, "random terms")
RANDOM_COLUMNS = Limit(20, "effects for each group")
MIXED_NUMBERS = Limit(300_000_000, "numbers (rows times coefficients)")
BASIS_COLUMNS = Limit(50, "columns")
IMPUTATIONS = Limit(1_000, "imputations")
LEVELS = Limit(3_000, "levels")
OUTCOMES = Limit(50, "outcomes")
COUNT = Limit(1_000, "for a count")
COEFFICIENTS = Limit(5_000, "coefficients")
GRID_CELLS = Limit(1_000_000, "combinations")
RESULT_ROWS = Limit(50_000_000, "result rows")
JACOBIAN = Limit(150_000_000, "derivatives (averages times coefficients)")
JOINT_ESTIMATES = Limit(5_000, "estimates")
CLUSTER_LEVERAGES = Limit(300_000_000, "numbers (coefficients times the clusters' ranks)")
LEVERAGED_LEVELS = Limit(8_000, "levels of absorbed factors after the largest")
ABSORBED_LEVERAGES = Limit(100_000_000, "numbers (pairs of absorbed levels that meet in a cluster)")
CONDITIONAL_STEPS = Limit(2_000_000_000, "steps (rows times events in a set, times coefficients squared)")
CROSSED_EFFECTS = Limit(8_000, "random effects that are crossed with the largest grouping")
CROSSED_CELLS = Limit(50_000_000, "pairs of effects that meet")
QUADRATURE_POINTS = Limit(400, "points")
QUADRATURE_NODES = Limit(100_000, "nodes")
QUADRATURE_IN_GROUP = Limit(15_000_000, "evaluations in one group (nodes times its rows)")
QUADRATURE_WORK = Limit(1_000_000_000, "evaluations (nodes times rows)")
DRAWS = Limit(100_000, "draws")
STORED_DRAWS = Limit(100_000_000, "numbers (averages times draws)")
MODEL_FILE_BYTES = Limit(250_000_000, "bytes")
MODEL_FILE_VALUES = Limit(12_000_000, "values")
PANELS = Limit(60, "panels or lines")
