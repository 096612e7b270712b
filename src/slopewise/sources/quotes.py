"""Quotes in delimited text."""

import re
from collections.abc import Iterator
from typing import IO

import numpy as np
import polars as pl

_OPENED = r' *"[^"]*(?:""[^"]*)*'
_QUOTED = rf'{_OPENED}" *\r?'


def escaped(separator: str) -> str:
    return f"\\x{ord(separator):02x}"


def matches(text: str, pattern: str) -> bool:
    """By polars' engine, which takes one quick pass whatever the pattern."""
    return bool(pl.Series([text]).str.contains(pattern)[0])


def _border_cells(text: str, separator: str) -> bool:
    """Whether quotes come in pairs, with a separator, a line's end or another quote just outside each."""
    codes, is_border = np.frombuffer(f"\n{text}\n".encode(), np.uint8), np.zeros(256, dtype=bool)
    is_border[list(b'"\n' + separator.encode("ascii", "ignore"))] = True
    places = np.flatnonzero(codes == ord('"'))
    before, after = codes[places[::2] - 1], codes[places[1::2] + 1]
    return len(before) == len(after) and bool((is_border[before] & (is_border[after] | (after == ord("\r")))).all())


def are_sound(text: str, separator: str) -> bool:
    """Whether every quote is of a quoted cell, and that cell ends."""
    if '"' not in text or _border_cells(text, separator):
        return True
    mark = escaped(separator)  # which also allows spaces around a quoted cell
    cell = f'(?:{_QUOTED}|[^"{mark}\\n]*)'
    return matches(text, rf"\A(?:{cell}[{mark}\n])*{cell}\z")


def end_open(text: str, separator: str) -> bool:
    mark = escaped(separator)
    cell = rf'(?:{_QUOTED}| *(?:[^" {mark}\n][^{mark}\n]*)?)'
    return matches(text, rf"\A(?:{cell}[{mark}\n])*{_OPENED}\z")


def lines_to_close(file: IO[str]) -> Iterator[str]:
    """Through the one that ends the cell which is open."""
    for line in iter(file.readline, ""):
        yield line
        if '"' in line.replace('""', ""):
            return


def made_sound(text: str, separator: str) -> str:
    """A quote inside a bare cell, as in 12" pipe, is text; polars would take it to open a quoted cell."""
    mark = escaped(separator)

    def mended(match: re.Match[str]) -> str:
        return match[0] if match[1] is None else '"' + match[1].replace('"', '""') + '"'

    return re.sub(rf'(?<![^{mark}\n])(?:{_QUOTED}|( *[^" {mark}\n][^"{mark}\n]*"[^{mark}\r\n]*))', mended, text)
