"""A stream's rows, kept on disk for the passes of one fit, since decoding them costs more than a Newton step."""

import dataclasses
import functools
import shutil
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

from slopewise.data.block import Block
from slopewise.data.rows import BLOCK_ROWS, add
from slopewise.data.streamed import StreamedRows
from slopewise.runtime.parallel import numerics, ordered_map
from slopewise.sources.cells import private_file
from slopewise.sources.streams import Merge

T = TypeVar("T")
_MOST_BYTES, _MOST_OF_FREE_SPACE = 4e9, 0.25


class _Place(NamedTuple):
    offset: int
    size: int
    dtypes: dict[str, np.dtype[Any]]


class _Store:
    def __init__(self) -> None:
        self._file, self._lock = private_file(self), threading.Lock()
        self.has_failed = False

    def write(self, block: Block) -> list[_Place]:
        with self._lock:
            try:
                offset = self._file.tell()
                for values in block.columns.values():
                    self._file.write(np.ascontiguousarray(values).data)
                self._file.flush()
            except OSError:  # the disk has filled up
                self.has_failed = True
                return []
        return [_Place(offset, block.size, {key: values.dtype for key, values in block.columns.items()})]

    def read(self, place: _Place) -> Block:
        columns = {key: np.empty(place.size, dtype) for key, dtype in place.dtypes.items()}
        with self._lock:
            self._file.seek(place.offset)
            for values in columns.values():
                self._file.readinto(values.data)  # type: ignore[attr-defined]
        return Block(columns, place.size)


@dataclass(frozen=True)
class _StoredRows(StreamedRows):
    store: _Store = field(kw_only=True)
    places: list[_Place] = field(kw_only=True)

    def _with(self, **changes: Any) -> StreamedRows:
        own = {each.name: getattr(self, each.name) for each in dataclasses.fields(StreamedRows)}
        return StreamedRows(**own)._with(**changes)

    def reduce(self, visit: Callable[[Block], T], merge: Merge[T] = add, block_rows: int = BLOCK_ROWS) -> T:
        def visit_stored(place: _Place) -> T:
            block = self.store.read(place)
            return functools.reduce(merge, map(visit, [block] if block.size <= block_rows else block.split(block_rows)))

        with numerics():
            return functools.reduce(merge, ordered_map(visit_stored, self.places))


def stored(rows: StreamedRows, block_rows: int) -> StreamedRows:
    """The same rows, read once and from then on from a private file; or as they were, if there is little room."""
    if type(rows) is not StreamedRows or rows.source.on_dask:
        return rows
    try:
        room = min(_MOST_BYTES, _MOST_OF_FREE_SPACE * shutil.disk_usage(tempfile.gettempdir()).free)
        store = _Store()
    except OSError:
        return rows
    if 8 * (len(rows.names) + 1) * rows.size > room:
        return rows
    places = rows.reduce(store.write, block_rows=block_rows)
    return rows if store.has_failed else _StoredRows(**vars(rows), store=store, places=places)
