"""Standard output and standard error, either of which may be full or closed."""

import contextlib
import os
import sys
from typing import TextIO

from slopewise.errors import SlopewiseError


def _write(stream: TextIO, text: str) -> None:
    try:
        stream.write(text)
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # or Python tries again at exit, and complains
        raise


def show(text: str) -> None:
    """A result."""
    if sys.stdout is None:
        raise SlopewiseError("Standard output is closed. Open it, or name a file with --output.")
    try:
        _write(sys.stdout, text)
    except BrokenPipeError:
        pass  # the reader, such as `head`, has had enough
    except OSError as error:
        raise SlopewiseError(f"Cannot write to standard output: {error.strerror}. Send it elsewhere.") from error


def tell(line: str) -> None:
    """A note or an error."""
    if sys.stderr is not None:
        with contextlib.suppress(OSError):
            _write(sys.stderr, line + "\n")
