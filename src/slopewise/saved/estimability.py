"""What the data leave open: collinear columns, and separation."""

import dataclasses
import functools
import math
import operator

import numpy as np

from slopewise.data.block import Block
from slopewise.data.sample import Sample
from slopewise.predictors.estimability import Estimability
from slopewise.predictors.separation import Cells, Separation
from slopewise.predictors.specification import Specification
from slopewise.saved import schema
from slopewise.saved.consistency import array, mask, named, require


def _opposed_cells(separation: Separation, block: Block) -> set[tuple[int, ...]]:
    return set(map(tuple, separation.contested_cells(block).T.tolist()))


def write_separation(separation: Separation | None, sample: Sample | None) -> schema.Separation | None:
    if not separation:
        return None
    crosses = [
        schema.SeparatedCells([variable.name for variable in cells.variables], cells.speeds.astype(float).tolist())
        for cells in separation.crosses
    ]
    if separation.contests is None or sample is None:
        return schema.Separation(crosses)
    found = sample.compact.reduce(functools.partial(_opposed_cells, separation), operator.or_)
    return schema.Separation(crosses, [[None if cell < 0 else cell for cell in cells] for cells in sorted(found)])


def write_estimability(own: Estimability, sample: Sample | None) -> schema.Estimability:
    return schema.Estimability(
        np.where(own.lengths > 0, own.lengths, 1.0).tolist(),
        np.flatnonzero(own.dropped).tolist(),
        own.aliased.T.tolist(),
        own.unseen.T.tolist(),
        own.escapes.T.tolist(),
        write_separation(own.separation, sample),
    )


def _cells(record: schema.SeparatedCells, specification: Specification) -> Cells:
    variables = tuple(named(specification.variables, name) for name in record.variables)
    require(len(variables) < 32 and all(variable.is_discrete for variable in variables), "a separated cell")
    shape = [len(specification.family.boundaries), math.prod(len(variable.levels) for variable in variables)]
    require(shape[0], "a separated cell")
    return Cells(variables, array(record.speeds, shape, "the separated cells"))


def read_separation(record: schema.Separation | None, specification: Specification) -> Separation:
    if record is None:
        return Separation(specification)
    separation = Separation(specification, tuple(_cells(own, specification) for own in record.crosses))
    if record.opposed_cells is None or not separation:
        return separation
    cells = np.nan_to_num(array(record.opposed_cells, [None, len(record.crosses)], "the opposed cells"), nan=-1)
    require((cells < [own.speeds.shape[1] for own in separation.crosses]).all(), "an opposed cell")
    return dataclasses.replace(separation, contests=np.unique(separation.signatures(cells.T.astype(np.intp))))


def read_estimability(record: schema.Estimability, specification: Specification) -> Estimability:
    size = specification.size
    dropped = mask(record.dropped, size, "the dropped columns")
    aliased = array(record.aliased, [int(dropped.sum()), size], "the aliased directions").T
    require(not dropped.any() or np.linalg.slogdet(aliased[dropped])[0], "the aliased directions")
    return Estimability(
        array(record.column_scales, [size], "the columns' scales"),
        dropped,
        np.ascontiguousarray(aliased),
        np.ascontiguousarray(array(record.unidentified, [None, size], "the unidentified directions").T),
        read_separation(record.separation, specification),
        np.ascontiguousarray(array(record.divergences, [None, size], "the directions of divergence").T),
    )
