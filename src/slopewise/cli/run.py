"""Runs a command, and sends results to standard output and all else to standard error."""

import argparse
import contextlib
import io
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from slopewise.cli import commands, models, published, terminal, values
from slopewise.cli.parser import FORMATS, parse
from slopewise.errors import SlopewiseError
from slopewise.present import exports, layout
from slopewise.sources.output import replacing, write_text

_BY_ENDING = {
    "": "table",
    ".txt": "table",
    ".csv": "csv",
    ".json": "json",
    ".md": "markdown",
    ".tex": "latex",
    ".html": "html",
    ".docx": "docx",
    ".parquet": "parquet",
}


@contextlib.contextmanager
def _cluster(address: str | None) -> Iterator[None]:
    if address is None:
        yield
        return
    try:
        from distributed import Client

        client = Client(address, timeout=10)
    except ImportError:
        raise SlopewiseError("--scheduler needs Dask. Install slopewise with its extra: slopewise[dask].") from None
    except (OSError, ValueError) as error:
        raise SlopewiseError(f"Cannot reach the Dask scheduler at {address}: {error}. Check the address.") from error
    with client:
        yield


def _text(answer: commands.Reply, given: argparse.Namespace) -> str:
    result, document = answer.result, answer.document or answer.result
    assert document is not None
    if given.format in ("csv", "json"):
        assert result is not None
        return exports.render(result, given.format)
    if given.format != "table":
        return getattr(document, f"to_{given.format}")(digits=given.digits, title=given.title)
    if answer.text:
        return f"{exports.wrapped(given.title)}\n\n{answer.text}\n" if given.title else f"{answer.text}\n"
    is_on_screen = not given.output and sys.stdout is not None and sys.stdout.isatty()
    if result is not None and result.meaning.per_row and is_on_screen:
        return exports.text(layout.grid(result, given.digits, abridged=True), notes=False) + "\n"
    return exports.text(document._captioned(given.digits, given.title), notes=False) + "\n"


def _deliver(answer: commands.Reply, given: argparse.Namespace) -> None:
    result, document = answer.result, answer.document or answer.result
    if result is not None and given.format == "parquet":
        with replacing(given.output, result.meaning.inputs) as scratch:
            result.to_polars().write_parquet(scratch)
    elif document is not None and given.format == "docx":
        document.to_docx(given.output, digits=given.digits, title=given.title)
    elif document is not None and given.output:
        write_text(given.output, _text(answer, given), document._inputs)
    elif document is not None:
        terminal.show(_text(answer, given))
    for line in exports.note_lines(answer.notes):
        terminal.tell(line)


def _format(given: argparse.Namespace) -> str:
    ending = Path(given.output or "").suffix.lower()
    if given.command in ("plot", "report") or given.format:
        return getattr(given, "format", "")
    if ending not in _BY_ENDING:
        raise SlopewiseError(
            f"Cannot write {ending} files. End the name in {' '.join(_BY_ENDING).strip()}, or give --format."
        )
    return _BY_ENDING[ending]


def _parsed(arguments: Sequence[str] | None) -> argparse.Namespace:
    """Help is shown as a result is, since argparse would not say that it could not be written."""
    printed = io.StringIO()
    try:
        with contextlib.redirect_stdout(printed):
            return parse(arguments)
    finally:
        if printed.getvalue():
            terminal.show(printed.getvalue())


def run(arguments: Sequence[str] | None) -> None:
    given = _parsed(arguments)
    given.format = _format(given)
    if given.format in FORMATS and Path(given.output or "").suffix.lower() == ".docx":
        raise SlopewiseError(f"Word would not open {given.output} as {given.format}. Drop --format.")
    if given.command == "table" and given.format in ("csv", "json", "parquet"):
        raise SlopewiseError(f"A table is laid out for reading. For {given.format}, use slopewise slopes or fit.")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a table is for this terminal; the other formats are for files
        sys.stdout.reconfigure(encoding=None if given.format == "table" else "utf-8", errors="backslashreplace")
    if given.command == "coefficients":
        _deliver(published.coefficients(given), given)
        return
    if given.model:
        models.check_saved(given)
    if sys.stdin is None and "-" in (given.data, getattr(given, "newdata", None)):
        raise SlopewiseError("Standard input is closed. Pipe the data in, or name a file.")
    with _cluster(given.scheduler):
        source = None if given.data is None else values.source(given.data, given)
        models.check_targets(given, source)
        _deliver(commands.WITH_DATA[given.command](given, source), given)
