"""The estimation sample: the complete rows of a source, with what was learnt about their variables."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import COUNT, OUTCOME, WEIGHT, Block, concatenate
from slopewise.data.inventory import TRIALS, Inventory, Roles, complete_rows
from slopewise.data.merging import merge_identical
from slopewise.data.rows import MemoryRows, Rows, add, from_blocks
from slopewise.data.streamed import StreamedRows, changed_data
from slopewise.data.summaries import distribution
from slopewise.data.variables import Variable
from slopewise.errors import SlopewiseError, counted, listing
from slopewise.notes import Note, Topic
from slopewise.sources.streams import Stream
from slopewise.sources.table import Coded, Level, Source, Table


def split_trials(block: Block) -> Block:
    """A row for the successes and a row for the failures of each row of trials."""
    share = block.columns[OUTCOME]
    halves = [
        block.with_columns({OUTCOME: np.full(block.size, outcome), COUNT: np.rint(block.columns[COUNT] * part)})
        for outcome, part in ((1.0, share), (0.0, 1 - share))
    ]
    both = concatenate(halves)
    return both.take(np.flatnonzero(both.columns[COUNT]))


@dataclass(frozen=True)
class Sample:
    rows: Rows  # one for each data row
    variables: Mapping[str, Variable]
    roles: Roles
    nobs: int
    notes: tuple[str, ...]
    compact: Rows  # the observations, with identical ones merged
    glimpse: Mapping[str, Array]  # the variables in a few thousand rows
    incomplete: int = 0  # rows dropped for missing values
    weights_are_precisions: bool = False  # as those of weighted least squares are
    outcome: Callable[[Block], Block] | None = None  # which added the outcome to the rows
    copies: int = 1  # of each observation: in a stack of imputations, their number
    numbering: str | None = None  # the column that numbered those in a long table
    missing: Mapping[str, int] = dataclasses.field(default_factory=dict)  # rows, by variable; a black box may keep them

    def observations(self, rows: Rows) -> Rows:
        """`self.rows`, perhaps with columns added, as rows of observations that share one outcome."""
        return rows.mapped(split_trials) if TRIALS in self.roles.weights else rows

    def with_outcome(self, outcome: Callable[[Block], Block]) -> "Sample":
        rows = self.rows.mapped(outcome)
        compact = self.observations(rows)
        if isinstance(compact, MemoryRows):
            compact = compact.mapped(merge_identical)
        return dataclasses.replace(self, rows=rows, compact=compact, outcome=outcome)

    @property
    def has_sampling_weights(self) -> bool:
        return WEIGHT in self.roles.weights and not self.weights_are_precisions

    @property
    def where(self) -> str:
        """The condition that picked the rows, if any. In memory, `rows.kept` has their places in `rows.source`."""
        return self.roles.where.text if self.roles.where else ""

    def quantiles(self, name: str, probabilities: Collection[float]) -> list[float]:
        rows = self.known(name, self.compact)
        found = distribution(rows, lambda block: block.columns[name], Block.fit_weights)
        nobs = rows.reduce(lambda block: block.counts().sum()) if name in self.missing else self.nobs
        return [found.quantile(probability, nobs) for probability in probabilities]

    def known(self, name: str, rows: Rows) -> Rows:
        """Of some of its rows, those in which a variable is not missing."""
        if name not in self.missing:
            return rows
        assert isinstance(rows, MemoryRows)
        places = np.flatnonzero(~self.variables[name].is_missing(rows.block.columns[name]))
        return MemoryRows(rows.block.take(places), rows.source)


def thinned(rows: Rows, most: int) -> MemoryRows:
    """About `most` of the rows, spread over all of them."""
    if isinstance(rows, MemoryRows) and rows.size <= most:
        return rows
    share = min(1.0, most / rows.size)

    def chosen(size: int) -> Array:
        # Seeded, and not every k-th row, which would fall in step with panels and balanced designs.
        return np.sort(np.random.default_rng(size).choice(size, int(np.ceil(share * size)), replace=False))

    if isinstance(rows, MemoryRows):
        return from_blocks([rows.block.take(chosen(rows.size))])
    return from_blocks(rows.reduce(lambda block: [block.take(chosen(block.size))], block_rows=1 << 18))


def _inventory_of_batch(roles: Roles, table: Table) -> Inventory:
    return Inventory.of(complete_rows(table, roles), roles)


def encode(roles: Roles, variables: Mapping[str, Variable], table: Table) -> MemoryRows:
    return complete_rows(table, roles).encoded(variables)


def _encode_again(roles: Roles, variables: Mapping[str, Variable], table: Table) -> MemoryRows:
    """A stream's batch, which was sound on the first pass."""
    try:
        return encode(roles, variables, table)
    except SlopewiseError as error:
        raise changed_data() from error


def _notes(inventory: Inventory, roles: Roles) -> tuple[Note, ...]:
    notes = list(roles.where.undecided_notes(inventory.undecided)) if roles.where else []
    if dropped := inventory.incomplete:
        columns = listing(f"{name}: {count:,}" for name, count in inventory.missing.most_common())
        text = f"Dropped {dropped:,} of {counted(inventory.height, 'row')} for missing values ({columns})."
        notes.append(Note(Topic.DROPPED_ROWS, text))
    if inventory.weightless:
        notes.append(
            Note(Topic.DROPPED_ROWS, f"Dropped {counted(inventory.weightless, 'row')} with zero weight or no trials.")
        )
    return tuple(notes)


def read_sample(
    source: Source,
    roles: Roles,
    vouched: Collection[str] = (),
    arrange: Callable[[Variable], Variable] = lambda variable: variable,
) -> Sample:
    """`vouched` factors are taken as written. `arrange` may put a factor's levels in another order."""
    if isinstance(source, Stream):
        inventory = source.reduce(roles.names, functools.partial(_inventory_of_batch, roles), add)
    else:
        assert isinstance(source, Table)
        complete = complete_rows(source, roles, may_be_lazy=True)
        inventory = Inventory.of(complete, roles)
    if roles.where and inventory and not inventory.height:
        raise SlopewiseError(f"No row meets where={roles.where.text!r}. Check the condition.")
    if inventory is None or not inventory.size:
        cause = " ".join(_notes(inventory, roles)) if inventory else ""
        raise SlopewiseError(f"The data have no rows to use. {cause or 'The table is empty.'} Check the table.")
    names = [*roles.numbers, *roles.factors]
    variables = {name: arrange(inventory.variable(name, source, as_written=name in vouched)) for name in names}
    rows: Rows
    if isinstance(source, Stream):
        rows = StreamedRows.of(source, roles.names, functools.partial(_encode_again, roles, variables), inventory.size)
    else:
        rows = complete.encoded(variables)
    return Sample(
        rows,
        variables,
        roles,
        round(inventory.nobs),
        _notes(inventory, roles),
        rows,
        {
            name: variables[name].recode(own) if isinstance(own, Coded) else own
            for name, own in inventory.glimpse.items()
        },
        inventory.incomplete,
    )


def reordered(variable: Variable, levels: Collection[Level]) -> Variable:
    """The variable with these levels first, in this order."""
    order = list(dict.fromkeys([*map(variable.code, levels), *range(len(variable.levels))]))
    shares = tuple(variable.shares[code] for code in order)
    values = variable.values and tuple(variable.values[code] for code in order)
    if variable.declared and len(order) > 2 and order[1:] == sorted(order[1:]):
        variable = dataclasses.replace(variable, column_order=variable.levels)
    return dataclasses.replace(
        variable, levels=tuple(variable.levels[code] for code in order), shares=shares, values=values
    )
