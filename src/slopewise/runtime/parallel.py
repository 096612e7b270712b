"""An ordered map on threads. Results come in a fixed order, so the thread count never changes a digit."""

import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from slopewise.arrays import Array
from slopewise.errors import SlopewiseError
from slopewise.runtime.forks import THREAD_PREFIX

S = TypeVar("S")
T = TypeVar("T")

_PART = 1 << 15
_MOST_THREADS = 4  # more only queue for the interpreter lock

# Freeing one large array, never touched, teaches glibc to reuse the memory of blocks' temporaries. Without it each is
# mapped and unmapped anew, and page faults take up to half of the time.
np.empty(32_000_000, dtype=np.uint8)


def thread_count() -> int:
    setting = os.environ.get("SLOPEWISE_THREADS")
    if setting is None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return min(cores, _MOST_THREADS)
    if not setting.isdecimal() or int(setting) < 1:
        raise SlopewiseError(f"SLOPEWISE_THREADS is {setting!r}. Set it to a whole number from 1, or unset it.")
    return int(setting)


@functools.cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Keyed by process, because a forked child inherits the pool without its threads."""
    return ThreadPoolExecutor(threads, THREAD_PREFIX)


class _SerialBlas:
    """Holds BLAS to one thread for as long as any caller is inside; our own threads use the cores better."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._callers = 0
        self._changed: list[tuple[Any, int]] = []  # libraries, with the thread counts to give back

    @functools.cached_property
    def _libraries(self) -> list[Any]:
        return ThreadpoolController().select(user_api="blas").lib_controllers

    def __enter__(self) -> None:
        with self._lock:
            if not self._callers:
                self._changed = [(each, count) for each in self._libraries if (count := each.get_num_threads()) != 1]
                for library, _ in self._changed:
                    library.set_num_threads(1)
            self._callers += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._callers -= 1
            if not self._callers:
                for library, count in self._changed:
                    library.set_num_threads(count)


_serial_blas = _SerialBlas()
_is_alone = ContextVar("is_alone", default=False)


@contextmanager
def on_this_thread() -> Iterator[None]:
    """For work that calls the user's code, which may not be safe on our threads, and may want BLAS's."""
    token = _is_alone.set(True)
    try:
        yield
    finally:
        _is_alone.reset(token)


@contextmanager
def numerics() -> Iterator[None]:
    """Serial BLAS and no floating-point warnings: infinities and NaN are checked for where they matter."""
    with nullcontext() if _is_alone.get() else _serial_blas, np.errstate(all="ignore"):
        yield


def _quietly(function: Callable[[S], T], item: S) -> T:
    with np.errstate(all="ignore"):
        return function(item)


def ordered_map(function: Callable[[S], T], items: Collection[S], *, threaded: bool = True) -> Iterator[T]:
    threads = thread_count() if threaded and len(items) > 1 and not _is_alone.get() else 1
    if threads == 1 or threading.current_thread().name.startswith(THREAD_PREFIX):
        yield from map(function, items)
        return
    pool = _pool(threads, os.getpid())
    running: deque[Future[T]] = deque()
    try:
        for item in items:
            running.append(pool.submit(_quietly, function, item))
            if len(running) > 2 * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        for future in running:
            future.cancel()


def elementwise(function: Callable[..., Array], *arrays: Array) -> Array:
    """A costly function of arrays of one shape. If they are long vectors, it is taken in parts, on threads."""
    if np.ndim(arrays[0]) != 1 or len(arrays[0]) <= 2 * _PART or any(np.shape(a) != arrays[0].shape for a in arrays):
        return function(*arrays)
    result = np.empty(len(arrays[0]))

    def fill(start: int) -> None:
        result[start : start + _PART] = function(*(own[start : start + _PART] for own in arrays))

    deque(ordered_map(fill, range(0, len(result), _PART)), maxlen=0)
    return result
