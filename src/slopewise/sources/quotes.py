"""Quotes in delimited text. `mark` is the separator as a regular expression, from `escaped`."""

import re
from collections.abc import Iterator
from typing import IO

import polars as pl

_OPENED = r' *"[^"]*(?:""[^"]*)*'
_QUOTED = rf'{_OPENED}" *\r?'


def escaped(separator: str) -> str:
    return f"\\x{ord(separator):02x}"


def matches(text: str, pattern: str) -> bool:
    """By polars' engine, which takes one quick pass whatever the pattern."""
    return bool(pl.Series([text]).str.contains(pattern)[0])


def are_sound(text: str, mark: str) -> bool:
    """Whether every quote is of a quoted cell, and that cell ends."""
    cell = f'(?:{_QUOTED}|[^"{mark}\\n]*)'
    return '"' not in text or matches(text, rf"\A(?:{cell}[{mark}\n])*{cell}\z")


def end_open(text: str, mark: str) -> bool:
    cell = rf'(?:{_QUOTED}| *(?:[^" {mark}\n][^{mark}\n]*)?)'
    return matches(text, rf"\A(?:{cell}[{mark}\n])*{_OPENED}\z")


def lines_to_close(file: IO[str]) -> Iterator[str]:
    """Through the one that ends the cell which is open."""
    for line in iter(file.readline, ""):
        yield line
        if '"' in line.replace('""', ""):
            return


def made_sound(text: str, mark: str) -> str:
    """A quote inside a bare cell, as in 12" pipe, is text; polars would take it to open a quoted cell."""

    def mended(match: re.Match[str]) -> str:
        return match[0] if match[1] is None else '"' + match[1].replace('"', '""') + '"'

    return re.sub(rf'(?<![^{mark}\n])(?:{_QUOTED}|( *[^" {mark}\n][^"{mark}\n]*"[^{mark}\r\n]*))', mended, text)
