"""A progress bar for long runs, shown only on a terminal."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

_QUIET_SECONDS = 0.5


@contextmanager
def progress(description: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yields the function that reports work done. The bar appears once the run has taken half a second."""
    start, done = time.monotonic(), 0
    update: Callable[[int], None] | None = None

    def advance(amount: int) -> None:
        nonlocal done, update
        done += amount
        if update is None and time.monotonic() - start > _QUIET_SECONDS and sys.stderr.isatty():
            from rich.console import Console
            from rich.progress import Progress

            bar = stack.enter_context(Progress(console=Console(stderr=True), transient=True, redirect_stdout=False))
            task = bar.add_task(description, total=total)

            def update(completed: int) -> None:
                bar.update(task, completed=completed)

        if update is not None:
            update(done)

    with ExitStack() as stack:
        yield advance
