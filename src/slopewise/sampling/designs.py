"""A survey's design, as the whole table shows it: strata of PSUs, or columns of replicate weights."""

import dataclasses
import functools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import WEIGHT, Block
from slopewise.data.inventory import Roles, complete_rows
from slopewise.data.rows import MemoryRows, Rows, add, in_memory
from slopewise.data.sample import Sample
from slopewise.data.streamed import changed_data
from slopewise.errors import SlopewiseError, counted, listing
from slopewise.sampling.schemes import Clustered, Resample, Sampling
from slopewise.sampling.survey import METHODS, Survey
from slopewise.sources.streams import Stream
from slopewise.sources.table import Coded, Level, Source, Table, coded_numbers, level_text

T = TypeVar("T")
NO_BOOTSTRAP = (
    "The bootstrap would ignore the survey's design. Leave vcov out, or give the survey's own bootstrap weights with "
    "sw.Survey(replicates=...)."
)


@dataclass(frozen=True)
class SurveyDesign(Sampling):
    survey: Survey

    def resampler(self, block: Block) -> tuple[Resample, str]:
        raise SlopewiseError(NO_BOOTSTRAP)


@dataclass(frozen=True)
class Strata:
    """Those that hold some of a model's rows. Each array is (strata,)."""

    sizes: Array  # their PSUs in the whole design
    factors: Array  # on the squares of their PSUs' totals
    centring: Array  # the share of the square of a stratum's total that is taken off those


def _require_pairs(sizes: Iterable[int]) -> None:
    if max(sizes) < 2:
        raise SlopewiseError(
            "No stratum has two PSUs, so all are lonely and the design gives no variance. Check strata= and psu=, and "
            "that they are not swapped."
        )


@dataclass(frozen=True)
class Stratified(SurveyDesign):
    """PSUs that were drawn independently within strata."""

    strata: frozenset[tuple[Level, int, float]]  # each with its number of PSUs, and its sampling rate

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(name for name in (self.survey.strata, self.survey.psu) if name is not None)

    @property
    def clusters(self) -> Clustered | None:
        return None if self.survey.psu is None else Clustered((self.columns,))

    def among(self, levels: Sequence[Level]) -> Strata:
        known = {level: (size, rate) for level, size, rate in self.strata}
        if not known.keys() >= set(levels):
            raise changed_data()
        sizes, rates = np.array([known[level] for level in levels]).T
        is_lonely = sizes == 1
        _require_pairs(sizes.tolist())
        if self.survey.lonely == "refuse" and len(refused := np.flatnonzero(is_lonely & (rates < 1))):
            names = listing([level_text(levels[place]) for place in refused.tolist()], 5)
            raise SlopewiseError(
                f"There is a lonely PSU in {counted(len(refused), 'stratum', 'strata')} ({self.survey.strata} = "
                f"{names}), and one PSU gives no variance. If the table was filtered, pass all of it, with where=. "
                "Otherwise merge strata, or give lonely='center' (cautious) or 'certain' (if it was sure to be drawn)."
            )
        alone = 1.0 if self.survey.lonely == "center" else 0.0  # influences sum to 0, so that is their grand mean
        factors = (1 - rates) * np.where(is_lonely, alone, sizes / np.maximum(sizes - 1, 1))
        return Strata(sizes, factors, np.where(is_lonely, 0, 1 / sizes))


@dataclass(frozen=True)
class Replicated(SurveyDesign):
    names: tuple[str, ...]

    @property
    def weight_columns(self) -> tuple[str, ...]:
        return self.names

    @property
    def scales(self) -> Array:
        """(replicates,)."""
        return self.survey.replicate_scales(len(self.names))

    @property
    def dof(self) -> int:
        return len(self.names) - 1

    @property
    def described(self) -> str:
        kind = f"Fay ({self.survey.fay:g})" if self.survey.fay else METHODS.get(self.survey.method or "")
        return " ".join(filter(None, [f"{len(self.names):,}", kind, "replicates"]))

    def held(self, rows: Rows) -> MemoryRows:
        return in_memory(rows, "A design of replicate weights", "Use strata= and psu=")

    def multipliers(self, rows: MemoryRows, replicate: int) -> Array:
        """(rows,): its weights over the full ones."""
        return rows.aligned(rows.source.numbers(self.names[replicate])) / rows.block.columns.get(WEIGHT, 1.0)

    def check(self, rows: MemoryRows) -> None:
        # Successive differences, once calibrated, do go below zero, as in the American Community Survey.
        least, total = -np.inf if self.survey.method in ("sdr", None) else 0, np.zeros(rows.size)
        for name in self.names:
            values = rows.aligned(rows.source.numbers(name))
            if (wrong := ~np.isfinite(values) | (values < least)).any():
                row = int(rows.positions[wrong.argmax()])
                value = values[wrong.argmax()]
                fault = "missing" if np.isnan(value) else "infinite" if np.isinf(value) else f"negative ({value:g})"
                raise SlopewiseError(
                    f"The replicate weight {name!r} is {fault} in {rows.source.place(row)}. Correct it: a row that a "
                    "replicate leaves out has 0, and only method='sdr' has negative weights."
                )
            total += values
        self._check_whole(total / len(self.names), rows.block.columns.get(WEIGHT))

    def _check_whole(self, mean: Array, weights: Array | None) -> None:
        """A row's replicates, whose `mean` is given, lie around its full weight. Both are (rows,)."""
        if weights is None:
            if not 0.5 < mean.mean() < 2:
                raise SlopewiseError("The replicates vary around weights that were not named. Give weights= too.")
        elif _variation(mean / weights) > max(3 * _variation(mean), 0.05):
            raise SlopewiseError(
                f"The replicates do not follow {self.survey.weights!r}, so they seem to be multipliers, or to belong "
                "to another weight. Multiply each by the weights, or name the weights that they go with."
            )


def _variation(values: Array) -> float:
    return float(values.std() / values.mean()) if values.mean() > 0 else 0.0


@dataclass(frozen=True)
class _Census:
    """What every row of a table says of the strata, whether or not a model uses it."""

    rows: Counter[Level]
    psus: set[tuple[Level, Level]]
    populations: set[tuple[Level, float]]
    has_gaps: bool

    def __add__(self, other: "_Census") -> "_Census":
        self.rows.update(other.rows)
        self.psus.update(other.psus)
        self.populations.update(other.populations)
        return dataclasses.replace(self, has_gaps=self.has_gaps or other.has_gaps)


def _pairs(strata: Coded, other: Coded) -> set[tuple[Level, Level]]:
    is_known, width = (strata.codes >= 0) & (other.codes >= 0), max(len(other.levels), 1)
    codes = (strata.codes.astype(np.int64) * width + other.codes)[is_known]
    distinct = np.flatnonzero(np.bincount(codes)) if len(strata.levels) * width < len(codes) else np.unique(codes)
    return {(strata.levels[code // width], other.levels[code % width]) for code in distinct.tolist()}


def _census(survey: Survey, names: Sequence[str], table: Table) -> _Census:
    strata = Coded(np.zeros(table.height, np.int8), (None,)) if survey.strata is None else table.factor(survey.strata)
    rows = np.bincount(strata.codes[strata.codes >= 0], minlength=len(strata.levels))
    return _Census(
        Counter({level: count for level, count in zip(strata.levels, rows.tolist(), strict=True) if count}),
        set() if survey.psu is None else _pairs(strata, table.factor(survey.psu)),
        _pairs(strata, coded_numbers(table.numbers(survey.fpc))) if isinstance(survey.fpc, str) else set(),
        any(table.is_missing(name).any() for name in names),
    )


def _over_tables(source: Source, names: Sequence[str], visit: Callable[[Table], T]) -> T:
    if isinstance(source, Table):
        return visit(source)
    assert isinstance(source, Stream)
    found = source.reduce(list(dict.fromkeys(names)), visit, add)
    if found is None:
        raise changed_data()
    return found


def _gaps(names: Sequence[str], roles: Roles, table: Table) -> Counter[str]:
    """In the rows that the model could otherwise use."""
    others = {key: name for key, name in roles.weights.items() if key != WEIGHT}
    kept = complete_rows(table, dataclasses.replace(roles, weights=others)).kept
    is_wanted = table.is_kept(kept)
    if WEIGHT in roles.weights:
        is_wanted &= table.numbers(roles.weights[WEIGHT]) != 0
    return +Counter({name: int((table.is_missing(name) & is_wanted).sum()) for name in names})


def _refuse_gaps(names: Sequence[str], sample: Sample) -> None:
    visit = functools.partial(_gaps, names, sample.roles)
    if gaps := _over_tables(sample.rows.source, [*sample.roles.names, *names], visit):
        name, count = gaps.most_common(1)[0]
        raise SlopewiseError(
            f"The design column {name!r} is missing in {counted(count, 'row')} that the model would use. Fill it in "
            "or, if those rows are outside this sample, give them a weight of 0 or leave them out with where=."
        )


def _rates(survey: Survey, sizes: Mapping[Level, int], found: set[tuple[Level, float]]) -> dict[Level, float]:
    def place(level: Level) -> str:
        return "the sample" if survey.strata is None else f"the stratum {survey.strata} = {level_text(level)}"

    given = dict(found) if isinstance(survey.fpc, str) else dict.fromkeys(sizes, survey.fpc or 0.0)
    if varying := [level for level, value in found if given[level] != value]:
        raise SlopewiseError(
            f"fpc={survey.fpc!r} varies within {place(min(varying, key=str))}. Give each stratum one value."
        )
    are_rates = all(value <= 1 for value in given.values())
    if wrong := [level for level, value in given.items() if not value >= (0 if are_rates else sizes.get(level, 0))]:
        level = min(wrong, key=str)
        raise SlopewiseError(
            f"fpc={survey.fpc!r} is {given[level]:g} in {place(level)}, which has {counted(sizes.get(level, 0), 'PSU')}"
            ". Give populations of PSUs throughout, or sampling rates from 0 to 1 throughout."
        )
    return {
        level: given.get(level, 0) if are_rates else size / given.get(level, math.inf) for level, size in sizes.items()
    }


def read_design(survey: Survey, sample: Sample) -> SurveyDesign:
    """From every row of the table that the sample came from."""
    source = sample.rows.source
    names = [name for name in (survey.weights, survey.strata, survey.psu, survey.fpc) if isinstance(name, str)]
    census = _over_tables(source, names or sample.roles.names[:1], functools.partial(_census, survey, names))
    if census.has_gaps:
        _refuse_gaps(names, sample)
    if survey.replicates is not None:
        design = Replicated(survey, survey.replicate_columns(source))
        design.check(design.held(sample.rows))
        return design
    sizes = census.rows if survey.psu is None else Counter(stratum for stratum, _ in census.psus)
    _require_pairs(sizes.values())
    rates = _rates(survey, sizes, census.populations)
    return Stratified(survey, frozenset((level, size, rates[level]) for level, size in sizes.items()))
