"""Keeps a command from replacing a file that it reads.

A command declares its outputs first, and every reader reports its file. Files are told apart by device and inode, so
neither a path's spelling nor a link hides one.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

from opreg.base.errors import ArgumentError


class _Output(NamedTuple):
    label: str
    path: Path
    replaced: set[tuple[int, int]]


_outputs: ContextVar[tuple[_Output, ...]] = ContextVar("outputs", default=())


def real_path(path: str | os.PathLike[str]) -> Path:
    """Return where a write to a path lands. `new/../old` is `old`, though it does not exist until `new` is made."""
    return Path(os.path.realpath(path))


@contextmanager
def declared_output(label: str, path: Path, replaced: Iterable[Path]) -> Iterator[None]:
    """Within the block, refuse to read any of the files that writing to `path` may replace."""
    output = _Output(label, real_path(path), {identity for file in replaced if (identity := _identity(file))})
    for other in _outputs.get():
        if other.path == output.path or other.replaced & output.replaced:
            raise ArgumentError(f"{other.label} and {label} both name the same file")
    token = _outputs.set((*_outputs.get(), output))
    try:
        yield
    finally:
        _outputs.reset(token)


def check_not_output(path: Path) -> None:
    """Refuse an input that a declared output would replace."""
    for output in _outputs.get():
        if output.replaced and _identity(path) in output.replaced:
            raise ArgumentError(f"is an input of this command, and {output.label} would replace it; write elsewhere")


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = real_path(path).stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
