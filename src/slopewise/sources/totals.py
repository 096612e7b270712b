"""Rows that sum other rows, as spreadsheets and published tables end in."""

import contextlib
import re
from collections.abc import Collection, Iterable, Iterator

import numpy as np

from slopewise.arrays import Array
from slopewise.errors import SlopewiseError
from slopewise.sources.table import Table

_LABEL = re.compile(
    r"\b((sub)?tota(l|ls|le|al|ux)|sum|somme|suma|(zwischen|gesamt)?summe|(ins)?gesamt|all|overall)\b|合計|合计|总计|итого",
    re.IGNORECASE,
)
SEARCHED_ROWS = 100_000  # a longer table is searched only at its ends
_FIRST_GROUP_ROWS = 10_000
_LEAST_UNLABELLED = 12


def _sums_to(parts: Array, total: float) -> bool:
    """Within the rounding of a published table."""
    return bool(total != 0 and abs(np.nansum(parts) - total) <= 1e-3 * abs(total))


def _are_totals(values: Array, is_marked: Array) -> bool:
    """Whether each marked row sums all unmarked rows, or the run of them before it, or the run after it."""
    marked, parts = np.flatnonzero(is_marked), np.where(is_marked, 0, np.nan_to_num(values))
    if np.count_nonzero(parts) < max(3, 1.5 * len(marked)):
        return False
    runs = np.split(parts, marked)
    grand = [_sums_to(parts, total) for total in values[marked]]
    if all(grand):
        return True
    return any(
        not beyond.any()  # subtotals cover every row
        and all(
            is_grand or _sums_to(run, total) for is_grand, run, total in zip(grand, side, values[marked], strict=True)
        )
        for side, beyond in ((runs[:-1], runs[-1]), (runs[1:], runs[0]))
    )


def _suspects(table: Table, columns: Iterable[Array]) -> list[int]:
    """The rows at the ends, and those that equal the sum of all rows before them, as a first subtotal does."""
    rows = [*range(max(table.height - 3, 0), table.height), 0]
    for column in columns:
        first = column[:_FIRST_GROUP_ROWS]
        values = np.where(np.isnan(first), 0, first)
        is_sum = (values != 0) & (np.abs(np.cumsum(values) - 2 * values) <= 1e-3 * np.abs(values))
        rows += np.flatnonzero(is_sum)[:3].tolist()
    return list(dict.fromkeys(rows))


def _numeric_columns(table: Table) -> Iterator[Array]:
    table.expect(table.names)
    for name in table.names:
        with contextlib.suppress(SlopewiseError):  # a column that the fit does not use may hold anything
            if table.kind(name) == "number":
                yield table.numbers(name)


def _labelled_totals(table: Table, columns: Iterable[Array], is_used: Array) -> Iterator[tuple[int, str]]:
    labelled = {
        name
        for row in _suspects(table, columns)
        for name, cell in zip(table.names, table.cells(row), strict=False)
        if isinstance(cell, str) and _LABEL.search(cell) and table.names.count(name) == 1
    }
    for name in sorted(labelled):
        try:
            coded = table.factor(name)
        except SlopewiseError:
            continue
        is_marked = np.array([*(bool(_LABEL.search(str(level))) for level in coded.levels), False])[coded.codes]
        if (is_marked & is_used).any() and any(_are_totals(values, is_marked) for values in _numeric_columns(table)):
            row = int((is_marked & is_used).argmax())
            yield row, coded.levels[coded.codes[row]]


def _ends_in_sum(values: Array) -> bool:
    """With no label to go by, the sum must be exact and dwarf its many parts."""
    parts, last = values[:-1], values[-1]
    if last <= 0 or (parts[:100] > last).any() or not (abs(np.nansum(parts) - last) <= 1e-9 * last):
        return False
    return bool((parts > 0).sum() >= _LEAST_UNLABELLED and np.nanmin(parts) >= 0 and last > 2 * np.nanmax(parts))


@np.errstate(all="ignore")
def refuse_totals(table: Table, names: Collection[str], kept: Array | None) -> None:
    """`names` are the numeric columns that a fit reads, and `kept` the positions of its rows, if not all."""
    is_used = table.is_kept(kept)
    columns = {name: table.numbers(name) for name in names} if table.height <= SEARCHED_ROWS else {}
    if found := next(_labelled_totals(table, columns.values(), is_used), None):
        raise SlopewiseError(
            f"The data hold a total: {table.place(found[0])}, labelled {found[1]!r}, sums other rows, and would be "
            "fitted as one more observation. Remove it, and any other totals."
        )
    if is_used[-1] and (summed := [name for name, values in columns.items() if _ends_in_sum(values)]):
        raise unlabelled_total(summed[0], table.place(table.height - 1))


def unlabelled_total(name: str, place: str) -> SlopewiseError:
    return SlopewiseError(
        f"The data hold a Total row: in {place}, {name} is the sum of all the other rows, and would be fitted as one "
        "more observation. Remove that row."
    )
