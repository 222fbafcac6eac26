"""Runs windows of work on threads, so that the thread count never changes a result."""

import contextvars
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache, partial
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar

import numpy as np

from opreg.base.errors import InvalidValueError

W = TypeVar("W")

# Asking the system for its cores is put off until there is work to share.
_EVERY_CORE = 0
# None outside any op or run.
_threads: contextvars.ContextVar[int | None] = contextvars.ContextVar("threads", default=None)


def windows(length: int, size: int) -> list[slice]:
    """Cut `range(length)` into near-equal slices of at most `size`.

    >>> windows(10, 4)
    [slice(0, 3, None), slice(3, 6, None), slice(6, 10, None)]
    """
    count = -(-length // max(size, 1))
    return [slice(i * length // count, (i + 1) * length // count) for i in range(count)]


def parallel(work: Callable[[W], object], parts: Sequence[W]) -> None:
    """Call `work` on each part, on as many threads as the current run may use.

    The parts must depend on shapes and attributes alone, and write to separate places. If several fail, the
    first one's error is raised. A call from inside `work` stays on its thread.
    """
    may_share = len(parts) > 1 and _threads.get() is not None
    helpers = min(thread_count(None), len(parts)) - 1 if may_share else 0
    if helpers <= 0:
        for part in parts:
            work(part)
    else:
        _Job(work, parts).run(helpers)


def computing(threads: int | None = None) -> AbstractContextManager[None]:
    """Set up for computes: `threads` threads for windows, one for BLAS, and IEEE results without warnings.

    None keeps the count of an enclosing call, and otherwise takes every core.
    """
    return _Computing(threads)


class _Computing:
    """What `computing` gives. Every eager call enters one, and a generator would take twice as long."""

    __slots__ = ("errors", "threads", "token")

    def __init__(self, threads: int | None) -> None:
        self.threads, self.errors = threads, np.errstate(all="ignore")

    def __enter__(self) -> None:
        count = (_threads.get() or _EVERY_CORE) if self.threads is None else thread_count(self.threads)
        _shared.hold_blas()
        self.token = _threads.set(count)
        self.errors.__enter__()

    def __exit__(self, *_: object) -> None:
        self.errors.__exit__(None, None, None)
        _threads.reset(self.token)
        _shared.release_blas()


def thread_count(threads: int | None) -> int:
    """Return how many threads a run may use that was given this count."""
    if threads is not None and (isinstance(threads, bool) or not isinstance(threads, int | np.integer) or threads < 1):
        raise InvalidValueError(f"threads needs a positive integer, got {threads!r}")
    return int(threads or _threads.get() or _cores())


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Job:
    """Parts that the calling thread and its helpers take in order."""

    def __init__(self, work: Callable[[Any], object], parts: Sequence[Any]) -> None:
        self.work = work
        self.pending = iter(list(enumerate(parts)))
        self.errors: dict[int, BaseException] = {}
        self.stopped = False

    def run(self, helpers: int) -> None:
        token = _threads.set(1)
        claims = [threading.Lock() for _ in range(helpers)]
        try:
            _shared.submit([(self, claim, contextvars.copy_context()) for claim in claims])
            self.drain()
        finally:
            self.stopped = True
            _threads.reset(token)
            # This waits for a helper that has started, and keeps out one that has not.
            for claim in claims:
                claim.acquire()
            del self.work, self.pending
        if self.errors:
            raise self.errors[min(self.errors)]

    def drain(self) -> None:
        while not self.stopped and (item := next(self.pending, None)):
            try:
                self.work(item[1])
            except Exception as error:
                self.errors[item[0]] = error
                self.stopped = True


_Task = tuple[_Job, threading.Lock, contextvars.Context]


class _Shared:
    """What all runs in a process share: the helper threads and BLAS's thread count."""

    def __init__(self) -> None:
        self.reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.reset)

    def reset(self) -> None:
        self.lock = threading.Lock()
        # concurrent.futures would add more to each hand-over than a small window takes.
        self.tasks: SimpleQueue[_Task] = SimpleQueue()
        self.helpers = 0
        self.blas_users = 0
        self.blas_threads: list[tuple[_Blas, int]] = []

    def submit(self, tasks: list[_Task]) -> None:
        if self.helpers < len(tasks):
            with self.lock:
                while self.helpers < len(tasks):
                    threading.Thread(target=self.serve, name="opreg-window", daemon=True).start()
                    self.helpers += 1
        for task in tasks:
            self.tasks.put(task)

    def serve(self) -> None:
        limited = False
        while True:
            job, claim, context = self.tasks.get()
            if claim.acquire(blocking=False):
                try:
                    if not limited:
                        _limit_blas()
                        limited = True
                    context.run(job.drain)
                except BaseException as error:
                    job.errors[-1] = error
                finally:
                    claim.release()

    def hold_blas(self) -> None:
        # BLAS's own threading changes low bits. Its setting is mostly per process, so the last run out restores it.
        # With OpenMP it is per thread, so each thread sets it.
        with self.lock:
            before = _limit_blas()
            if self.blas_users == 0:
                self.blas_threads = before
            self.blas_users += 1

    def release_blas(self) -> None:
        with self.lock:
            self.blas_users -= 1
            if self.blas_users == 0:
                for library, count in self.blas_threads:
                    if library.get_threads() != count:
                        library.set_threads(count)


class _Blas(NamedTuple):
    """The functions that tell and set a BLAS library's thread count."""

    get_threads: Callable[[], int]
    set_threads: Callable[[int], object]


def _limit_blas() -> list[tuple[_Blas, int]]:
    """Give each BLAS library one thread, and return the counts that they had."""
    before = []
    for library in _blas():
        count = library.get_threads()
        before.append((library, count))
        if count != 1:
            library.set_threads(1)
    return before


@cache
def _blas() -> list[_Blas]:
    from threadpoolctl import ThreadpoolController

    return [_functions_of(library) for library in ThreadpoolController().select(user_api="blas").lib_controllers]


def _functions_of(library: Any) -> _Blas:
    # NumPy's wheels have this kind. Its own functions take a sixth of the time of threadpoolctl's around them.
    if library.internal_api == "openblas" and library.threading_layer == "pthreads":
        for getter in library.check_symbols:
            setter = getter.replace("_get_", "_set_")
            if "_get_num_threads" in getter and hasattr(library.dynlib, getter) and hasattr(library.dynlib, setter):
                return _Blas(getattr(library.dynlib, getter), getattr(library.dynlib, setter))
    return _Blas(library.get_num_threads, partial(_set_from_any_thread, library))


def _set_from_any_thread(library: Any, count: int) -> None:
    # threadpoolctl ignores every thread but the first that set OpenBLAS's count, until it is told to forget.
    forget = getattr(library, "clear_controlling_thread", lambda force: None)
    forget(force=True)
    library.set_num_threads(count)
    forget(force=True)


_shared = _Shared()
