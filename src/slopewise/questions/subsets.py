"""`where=` on a verb: the rows inside the condition are averaged over, and those outside stay in the design."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import INSIDE, Block
from slopewise.data.rows import MemoryRows, Rows
from slopewise.data.sample import Sample
from slopewise.data.summaries import moments
from slopewise.data.variables import Variable
from slopewise.design.conditions import Condition
from slopewise.errors import SlopewiseError
from slopewise.notes import Note


def _counts(block: Block) -> Array:
    is_inside = block.columns[INSIDE] == 1
    return np.array([is_inside.sum(), block.counts() @ is_inside, np.isnan(block.columns[INSIDE]).sum()])


def _decided(block: Block) -> Block:
    return block.with_columns({INSIDE: (block.columns[INSIDE] == 1).astype(np.int8)})


@dataclass(frozen=True)
class Subset:
    whole: Rows  # all the rows, with the column INSIDE
    text: str
    size: int
    nobs: int
    notes: tuple[Note, ...] = ()

    @classmethod
    def of(cls, rows: Rows, where: str) -> "Subset":
        if isinstance(rows, MemoryRows) and INSIDE in rows.block.columns:  # a batch of rows that were marked before
            size, nobs, _ = map(round, _counts(rows.block))
            return cls(rows.mapped(_decided), where, size, nobs)
        condition = Condition.of(where, rows.source)
        rows, text = rows.with_selection(condition), condition.text
        size, nobs, undecided = map(round, rows.reduce(_counts))
        if not size:
            raise SlopewiseError(f"None of the {rows.size:,} rows meets where={text!r}. Check the condition.")
        return cls(rows.mapped(_decided), text, size, nobs, condition.undecided_notes(undecided))

    def of_sample(self, sample: Sample) -> Sample:
        """These rows as a sample of their own, for their typical values."""
        rows = self.whole.inside(self.size)
        known = {name: sample.known(name, rows) for name in sample.variables}
        variables = {
            name: _within(own, known[name]) if known[name].size else own for name, own in sample.variables.items()
        }
        return dataclasses.replace(sample, rows=rows, compact=rows, variables=variables, nobs=self.nobs)


def _within(variable: Variable, rows: Rows) -> Variable:
    name, levels = variable.name, len(variable.levels)
    if not variable.is_discrete:
        return dataclasses.replace(variable, moments=moments(rows, lambda b: b.columns[name], Block.fit_weights))
    totals = rows.reduce(lambda b: np.bincount(b.columns[name].astype(np.intp), b.fit_weights_or_ones(), levels))
    return dataclasses.replace(variable, shares=tuple((totals / totals.sum()).tolist()))
