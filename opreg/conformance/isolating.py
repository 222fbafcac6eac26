"""Runs a peer in a process of its own, which is replaced when it dies or hangs."""

import faulthandler
import multiprocessing
import os
import signal
import tempfile
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO, Any, Self

from opreg.cases.case import Case
from opreg.conformance.judging import Verdict

_MOST_SAID = 300


class Isolated:
    """Calls a function of a case in a child. A fork has the ops and kernels that this process registered by hand."""

    def __init__(self, function: Callable[[Case], Any]) -> None:
        self.function = function
        self._child: tuple[Any, Connection] | None = None

    def __enter__(self) -> Self:
        self._folder = tempfile.TemporaryDirectory(prefix="opreg-")
        self._log = Path(self._folder.name, "log").open("w+b")
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()
        self._log.close()
        self._folder.cleanup()

    def __call__(self, case: Case, timeout: float) -> Any:
        self._log.truncate(self._log.seek(0))
        process, connection = self._child = self._child or self._start()
        try:
            connection.send(case)
            if connection.poll(timeout):
                return connection.recv()
            verdict = hung(timeout)
        except (EOFError, OSError):
            process.join(timeout)
            verdict = crashed(process.exitcode or 0, self._log)
        self._stop()
        return verdict

    def _start(self) -> tuple[Any, Connection]:
        context: Any = multiprocessing.get_context("fork" if hasattr(os, "fork") else "spawn")
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(self.function, theirs, ours, self._log.name))
        process.start()
        theirs.close()
        return process, ours

    def _stop(self) -> None:
        if self._child is not None:
            (process, connection), self._child = self._child, None
            connection.close()
            kill_group(process)
            process.join()


def _serve(function: Callable[[Case], Any], connection: Connection, parents: Connection, log: str) -> None:
    # With the parent's end closed here, the pipe ends when the parent does.
    parents.close()
    faulthandler.disable()
    # The parent removes this folder, with whatever a crash leaves in it.
    tempfile.tempdir = os.path.dirname(log)
    if hasattr(os, "setsid"):
        os.setsid()
    with open(log, "ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    with suppress(EOFError, BrokenPipeError):
        while True:
            connection.send(function(connection.recv()))


def kill_group(process: Any) -> None:
    """Kill a process that leads a group of its own, and whatever it started."""
    with suppress(ProcessLookupError, PermissionError, AttributeError):
        os.killpg(process.pid, signal.SIGKILL)
    process.kill()


def hung(timeout: float) -> Verdict:
    return Verdict("hung", f"it gave no answer, and was stopped after {timeout:.3g} s")


def crashed(code: int, log: IO[bytes]) -> Verdict:
    """Describe a process's end, given its exit code and the file that it printed to."""
    how = f"died ({signal.strsignal(-code)})" if code < 0 else f"exited with status {code}"
    said = last_words(log)
    return Verdict("crashed", f"it {how}; it said: {said}" if said else f"it {how}")


def last_words(log: IO[bytes]) -> str:
    log.seek(max(log.seek(0, os.SEEK_END) - 16 * _MOST_SAID, 0))
    lines = log.read().decode(errors="replace").strip().splitlines()
    return " ".join(" ".join(lines[-2:]).split())[-_MOST_SAID:]
