"""Whether some rows are those that a model was fitted to.

A hash would not do, since a CSV file, or its reader, may change a number's last digit. So each row becomes an angle,
which is smooth in its numbers, and the fingerprint is the sum of the rows' points on the circle. It does not depend on
their order. This definition is part of the format.
"""

import functools
import math
import zlib
from collections.abc import Sequence

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import COUNT, WEIGHT, Block
from slopewise.data.inventory import TRIALS
from slopewise.data.sample import Sample
from slopewise.sampling.schemes import Sampling
from slopewise.saved import schema
from slopewise.sources.table import Level, level_text

_GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples' fractions never repeat, so no two columns count alike
_ROUNDING = 1e-13  # of each number

Column = tuple[str, Array | float]
"""Its key in the blocks; and the (levels,) angles of a factor, or the unit of a number."""


def _angles(levels: Sequence[Level]) -> Array:
    return np.array([zlib.crc32(level_text(level).encode(errors="replace")) for level in levels]) * (math.tau / 2**32)


def _points(columns: Sequence[Column], block: Block) -> Array:
    angle = np.zeros(block.size)
    for number, (key, coding) in enumerate(columns, 1):
        values = block.columns[key]
        own = coding.take(values) if isinstance(coding, np.ndarray) else np.arcsinh(np.nan_to_num(values) / coding)
        angle += (1 + number * _GOLDEN % 1) * own
    return np.array([np.cos(angle).sum(), np.sin(angle).sum()])


def _measured(sample: Sample, names: Sequence[str], sampling: Sampling) -> tuple[schema.Fingerprint, int]:
    """With the number of columns."""
    rows, columns = sample.rows, list[Column]()
    for name in names:
        if (variable := sample.variables.get(name)) is None:  # the sets of another library's conditional logit
            rows, levels = rows.with_factor(name, name)
            columns.append((name, _angles(levels)))
        elif (own := variable.moments) is None:
            columns.append((name, _angles(variable.levels)))
        else:
            columns.append((name, math.sqrt(own.squares / own.weight) or 1.0))
    weights = [sample.roles.weights[role] for role in (COUNT, WEIGHT, TRIALS) if role in sample.roles.weights]
    for name in (*weights, *sampling.weight_columns):
        rows = rows.with_numbers(key := f"\0fingerprint{len(columns)}", name)
        columns.append((key, 1.0))
    for name in sampling.columns:
        rows, levels = rows.with_factor(key := f"\0fingerprint{len(columns)}", name)
        columns.append((key, _angles(levels)))
    return schema.Fingerprint(rows.size, *rows.reduce(functools.partial(_points, columns)).tolist()), len(columns)


def fingerprint(sample: Sample, names: Sequence[str], sampling: Sampling) -> schema.Fingerprint:
    """Of the variables with these names, the weights, and the columns that say how the rows were drawn."""
    return _measured(sample, names, sampling)[0]


def matches(saved: schema.Fingerprint, sample: Sample, names: Sequence[str], sampling: Sampling) -> bool:
    found, columns = _measured(sample, names, sampling)
    gap = math.hypot(found.cosines - saved.cosines, found.sines - saved.sines)
    return found.rows == saved.rows and gap <= _ROUNDING * (1000 + found.rows * columns)
