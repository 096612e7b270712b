"""The entry point, which turns every way of ending into one line and an exit status. It imports nothing slow."""

import contextlib
import gc
import signal
from collections.abc import Iterator, Sequence

from slopewise.cli import terminal
from slopewise.errors import SlopewiseError


@contextlib.contextmanager
def _interrupts_deferred() -> Iterator[None]:
    """A compiled library that is interrupted while it loads reports a broken installation."""
    if not hasattr(signal, "pthread_sigmask"):  # Windows
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextlib.contextmanager
def _uncollected() -> Iterator[None]:
    """What imports make lives until the exit, and searching it for garbage takes a sixth of a short run."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _status(arguments: Sequence[str] | None) -> int:
    owns_process = arguments is None
    with _interrupts_deferred(), _uncollected() if owns_process else contextlib.nullcontext():
        from slopewise.cli.run import run
        from slopewise.present.numerals import printable
    try:
        run(arguments)
    except SlopewiseError as error:
        terminal.tell(f"slopewise: {printable(error)}")
        return 2
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        return _status(arguments)
    except KeyboardInterrupt:
        terminal.tell("slopewise: interrupted.")
        return 130
