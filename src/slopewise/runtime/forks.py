"""A forked process inherits polars' thread pools without their threads, so work that is sent to them never ends.

Much of slopewise needs no pool, and still answers. So a call is refused only once it is seen to be stuck.
"""

import functools
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from slopewise.errors import SlopewiseError

P = ParamSpec("P")
T = TypeVar("T")

THREAD_PREFIX = "slopewise"  # our own threads, which start no others
_FIRST_PROCESS = os.getpid()
_STUCK_SECONDS = 1.0


def _is_forked() -> bool:
    if os.getpid() != _FIRST_PROCESS:
        return True
    workers = sys.modules.get("multiprocessing")  # for a worker that imports slopewise only after the fork
    return workers is not None and workers.parent_process() is not None and workers.get_start_method(True) == "fork"


@functools.cache
def _probe(process: int) -> threading.Thread:
    """A tiny query, which ends at once unless the pools are dead."""
    import polars as pl

    thread = threading.Thread(target=lambda: pl.scan_csv(b"a\n2\n1\n").sort("a").collect(), daemon=True)
    thread.start()
    thread.join(0.05)
    return thread


def _is_in_polars(thread: threading.Thread) -> bool:
    frame = sys._current_frames().get(thread.ident or 0)
    return frame is not None and frame.f_globals.get("__name__", "").startswith("polars.")


def _watched(job: Callable[[], T], probe: threading.Thread) -> T:
    from concurrent.futures import Future

    outcome: Future[T] = Future()

    def work() -> None:
        try:
            outcome.set_result(job())
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=work, name=THREAD_PREFIX, daemon=True)
    thread.start()
    while thread.is_alive():
        before = time.process_time()
        thread.join(_STUCK_SECONDS)
        is_idle = time.process_time() - before < _STUCK_SECONDS / 100
        if is_idle and probe.is_alive() and _is_in_polars(thread):
            raise SlopewiseError(
                "This process was forked after polars had started its threads, so polars cannot work in it. "
                "Start workers with multiprocessing.get_context('spawn')."
            )
    return outcome.result()


def fork_guarded(function: Callable[P, T]) -> Callable[P, T]:
    """Raises where the function would hang in a forked process."""

    @functools.wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> T:
        if _is_forked() and not threading.current_thread().name.startswith(THREAD_PREFIX):
            probe = _probe(os.getpid())
            if probe.is_alive():
                return _watched(functools.partial(function, *args, **kwargs), probe)
        return function(*args, **kwargs)

    return guarded
