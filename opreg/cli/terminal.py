"""Everything that the command line prints goes through here."""

import json
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from opreg.base.text import printable

_SLOW_SECONDS = 0.7


def say(*lines: str) -> None:
    """Print lines on stdout."""
    _write(sys.stdout, lines)


def warn(first: str, *rest: str) -> None:
    """Print a message on stderr."""
    _write(sys.stderr, [f"opreg: {first}", *rest])


def say_json(data: Any) -> None:
    say(*json.dumps(data, indent=2, allow_nan=False).split("\n"))


def _write(stream: TextIO, lines: Iterable[str]) -> None:
    text = "".join(f"{printable(line)}\n" for line in lines)
    try:
        stream.write(text.encode(stream.encoding or "utf-8", "backslashreplace").decode(stream.encoding or "utf-8"))
        stream.flush()
    except BrokenPipeError:
        # The command goes on, so that its files and its exit code do not depend on who is reading.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[[], None] | None]:
    """Yield a function to call after each step, or None off a terminal. A bar appears once the work proves slow."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task(label, total=total)
    timer = threading.Timer(_SLOW_SECONDS, bar.start)
    timer.start()
    try:
        yield lambda: bar.advance(task)
    finally:
        timer.cancel()
        timer.join()
        if bar.live.is_started:
            bar.stop()
