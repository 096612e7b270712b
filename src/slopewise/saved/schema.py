"""Version 1 of the format, which docs/reference/model-file.md describes.

Every later release must open these files. So never change or remove a field, or what it means. A field with a default,
or another kind of record, may be added: an older release then refuses just the files that use it.
"""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

FORMAT, VERSION = "slopewise model", 1

Count = Annotated[int, Meta(ge=0, le=2**53)]
Positive = Annotated[float, Meta(gt=0)]
Share = Annotated[float, Meta(ge=0)]
Vector = list[float]
Matrix = list[list[float]]  # by row
AnyNumber = float | Literal["nan", "inf", "-inf"]  # JSON has no words for these


class Record(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True, tag_field="kind"):
    """One of several kinds of record that may stand in the same place."""


class Fields(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    pass


# Variables


class TypedLevel(Fields):
    """A level that JSON has no type for."""

    type: Literal["numeral", "decimal", "number", "date", "datetime", "time", "microseconds"]
    text: str
    zone: str | None = None


Level = bool | int | float | str | TypedLevel


class Summary(Fields):
    weight: Positive
    mean: float
    sum_of_squares: Share
    minimum: float
    maximum: float
    two_valued: bool = False


class Clock(Fields):
    type: Literal["date", "time", "duration"]
    zone: str | None = None
    whole_days: bool = False


class Variable(Fields):
    name: str
    type: Literal["number", "binary", "factor"]
    label: str | None = None
    summary: Summary | None = None
    quantiles: list[tuple[float, float]] = []
    clock: Clock | None = None
    levels: list[Level] = []
    shares: list[Share] = []
    values: list[AnyNumber] = []
    ordered: bool = False
    numeric: bool = False
    column_order: list[Level] = []


# Arithmetic


class ByLevel(Record, tag="by_level"):
    variable: str
    values: Vector


class Operation(Record, tag="operation"):
    name: Literal[
        "+", "*", "/", "^", "<", "<=", ">", ">=", "==", "!=", "&", "|",
        "log", "log2", "log10", "log1p", "exp", "sqrt", "abs",
    ]  # fmt: skip
    of: list["Expression"]


Expression = float | str | ByLevel | Operation  # text is a variable's name


# Equations


class Factor(Record, tag="factor"):
    variable: str


class Number(Record, tag="number"):
    label: str
    of: Expression


class Categories(Record, tag="categories"):
    label: str
    of: Expression
    names: list[str]


class Polynomials(Record, tag="polynomials"):
    label: str
    of: Expression
    center: float
    scale: Positive
    coefficients: Matrix
    sums_to_one: bool = False


class BSplines(Record, tag="b_splines"):
    label: str
    of: Expression
    knots: Vector
    degree: Annotated[int, Meta(ge=0, le=50)]
    coefficients: Matrix
    sums_to_one: bool = False


class CubicSplines(Record, tag="cubic_splines"):
    label: str
    of: Expression
    knots: Vector
    coefficients: list[Matrix]
    sums_to_one: bool = False


Component = Factor | Number | Categories | Polynomials | BSplines | CubicSplines


class Term(Fields):
    components: list[Count]
    contrasts: list[Count] = []


class Equation(Fields):
    name: str
    terms: list[Term]
    written: list[list[Count]] = []
    offsets: list[Count] = []
    variables: list[str] = []
    predictors: list[str] = []


class Family(Fields):
    name: str
    levels: list[Level] = []
    options: list[Literal["nonparallel", "scale"]] = []
    settings: dict[str, bool | float | str] = {}
    parts: dict[str, "Family"] = {}


class Dummies(Fields):
    variables: list[str]
    complete: bool


class Links(Fields):
    derived: dict[str, Expression] = {}
    dummies: list[Dummies] = []


class Grouping(Fields):
    variables: list[str]
    combinations: list[list[Count]] | None = None


class RandomTerm(Fields):
    groups: list[str]
    columns: Equation
    correlated: bool = True


class Mixed(Fields):
    terms: Annotated[list[RandomTerm], Meta(min_length=1, max_length=100)]
    quadrature: Annotated[int, Meta(ge=1)] | None = None
    reml: bool = False


# What the data leave open


class SeparatedCells(Fields):
    variables: list[str]
    speeds: Matrix


class Separation(Fields):
    crosses: list[SeparatedCells]
    opposed_cells: list[list[Count | None]] | None = None


class Estimability(Fields):
    column_scales: list[Positive]
    dropped: list[Count]
    aliased: Matrix
    unidentified: Matrix
    divergences: Matrix
    separation: Separation | None = None


class BiasCorrection(Fields):
    shift: Vector
    derivative: Matrix


class GroupEffects(Fields):
    """Each list has an entry for each group, and a last one for any group that is new."""

    estimates: Vector
    unidentified: tuple[Vector, Vector]
    separated: Vector | None = None
    divergences: Matrix = []
    bias_shift: Vector | None = None


class FixedEffects(Fields):
    groups: list[GroupEffects]
    rank: Count
    column_scales: list[Positive]
    dropped: list[Count]
    aliased: Matrix
    unidentified: tuple[Vector, Vector]
    divergences: Matrix = []
    separation: Separation | None = None
    bias_correction: BiasCorrection | None = None


# Uncertainty


class Note(Fields):
    topic: str
    text: str


class Clusters(Record, tag="clusters"):
    ways: Annotated[list[Annotated[list[str], Meta(min_length=1)]], Meta(min_length=1, max_length=2)]


class Stratum(Fields):
    name: Level | None
    psus: Annotated[int, Meta(ge=1, le=2**53)]
    rate: Annotated[float, Meta(ge=0, le=1)] = 0


class StratifiedSurvey(Record, tag="strata"):
    design: list[Stratum]
    weights: str | None = None
    strata: str | None = None
    psu: str | None = None
    fpc: str | float | None = None
    lonely: Literal["refuse", "center", "certain"] = "refuse"


class ReplicateSurvey(Record, tag="replicates"):
    replicates: Annotated[list[str], Meta(min_length=2)]
    weights: str | None = None
    method: str | None = None
    fay: float = 0
    scales: float | Vector | None = None


class OtherSampling(Record, tag="other"):
    description: str
    columns: list[str] = []


Sampling = Clusters | StratifiedSurvey | ReplicateSurvey | OtherSampling


class Way(Fields):
    """What is kept of the leverages in one way of clustering. All of it is summed over the clusters."""

    lone: Matrix = []
    coefficient_df: list[Annotated[float, Meta(ge=1)] | None] | None = None
    expectation: Matrix | None = None
    covariance: Matrix | None = None
    bound: Matrix | None = None


class Plain(Record, tag="plain"):
    df: Positive | None = None
    signs: list[Literal[-1, 0, 1]] | None = None


class Sandwich(Record, tag="sandwich"):
    meats: list[Matrix]
    ways: list[Way]
    clusters: Count | None = None
    satterthwaite: bool = False
    df: Positive | None = None


class Linearised(Record, tag="linearised"):
    meat: Matrix
    psus: Count
    df: Annotated[int, Meta(ge=1, le=2**53)]
    lone: Matrix = []


class Replicates(Record, tag="replicates"):
    count: Annotated[int, Meta(ge=2, le=2**53)]
    unsettled: Count = 0


class Satterthwaite(Record, tag="satterthwaite"):
    """Of a mixed model's own errors."""

    basis: Matrix
    root: Matrix
    changes: list[Matrix]
    shortfall: Matrix | None = None


Variance = Plain | Sandwich | Linearised | Replicates | Satterthwaite


class GroupErrors(Fields):
    """By group, as in `GroupEffects`. A group whose loadings are null has no error."""

    loadings: list[Vector | None]
    own_variances: list[Share] | None = None
    df: list[Positive] | None = None
    bias_loadings: list[Vector | None] | None = None


class Covariance(Fields):
    label: str
    root: Matrix | None
    variance: Variance
    groups: list[GroupErrors] | None = None
    model_based: bool = False
    by_default: bool = False
    correction: Literal["CR1", "CR2", "HC0", "HC1", "HC2", "HC3"] | None = None
    dispersion: Share | None = None
    notes: list[Note] = []
    notes_on_nulls: list[Note] = []


# Random effects


class RandomEffects(Fields):
    """Of one term."""

    cholesky: Vector
    effects: Matrix
    values: list[Vector | None]
    combinations: list[list[Count]] | None = None


class EffectErrors(Fields):
    loadings: list[Vector | None]
    first: list[Count]
    second: list[Count]
    covariances: Vector


class MixedFit(Fields):
    description: str
    terms: list[RandomEffects]
    log_sd: float | None = None
    errors: EffectErrors | None = None


# The model


class Fingerprint(Fields):
    rows: Count
    cosines: float
    sines: float


class Fit(Fields):
    parameter_names: list[str]
    parameters: Vector
    family: Family | None = None
    estimability: Estimability | None = None
    fixed_effects: FixedEffects | None = None
    covariance: Covariance | None = None
    statistics: dict[str, int | AnyNumber | None] | None = None
    profile: dict[Literal["statistic", "p_value", "conf_low", "conf_high"], list[AnyNumber]] | None = None
    observations: Count | None = None
    fingerprint: Fingerprint | None = None
    notes: list[Note] = []
    mixed: MixedFit | None = None
    alpha_bias: tuple[AnyNumber, AnyNumber] | None = None


class Outcome(Fields):
    name: str
    event: str | None = None
    level: str | None = None
    column: str | None = None
    written: str | None = None
    proportion: bool = False
    coding: Expression | None = None


class Sample(Fields):
    """Which columns were read, and as what."""

    observations: Count
    where: str | None = None
    freq_weights: str | None = None
    sample_weights: str | None = None
    weights_are_precisions: bool = False
    trials: str | None = None
    complete: list[str] = []
    imputation: str | None = None


class Library(Fields):
    """The parameters of another library's fit."""

    names: list[str]
    jacobian: Matrix
    df: Positive | None = None
    estimator: str = ""


class Header(msgspec.Struct):
    """All that every version is sure to have."""

    format: object = None
    version: object = None


class Model(Fields):
    format: str
    version: int
    release: str
    formula: str
    family: Family
    outcome: Outcome
    variables: list[Variable]
    components: list[Component]
    equations: list[Equation]
    fits: Annotated[list[Fit], Meta(min_length=1)]
    method: Literal["maximum_likelihood", "firth", "near_maximum_likelihood"] | None = None
    why_no_method: tuple[str, str] | None = None
    absorbed: list[Grouping] = []
    mixed: Mixed | None = None
    links: Links | None = None
    sample: Sample | None = None
    sampling: Sampling | None = None
    library: Library | None = None
    labels: dict[str, str] = {}
    level_labels: dict[str, dict[str, str]] = {}
    notes: list[Note] = []
    checksum: str = ""
