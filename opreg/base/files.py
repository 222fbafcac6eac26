"""Reads and writes the files that users name, with errors that say what is wrong."""

import json
import os
import stat
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from opreg.base.errors import FileError, FormatError, MemoryLimitError, MissingFileError, OpregError, brief
from opreg.base.limits import check_limit
from opreg.base.outputs import check_not_output, real_path
from opreg.base.staging import staging_in

_LFS_POINTER = b"version https://git-lfs"


@contextmanager
def about_file(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Put a file's name in front of the errors of the `with` block, and make the system's errors OpregErrors."""
    try:
        yield Path(path)
    except OpregError as error:
        raise error.at(os.fspath(path)) from error.__cause__
    except MemoryError:
        raise MemoryLimitError(f"{os.fspath(path)}: ran out of memory") from None
    except OSError as error:
        kind = MissingFileError if isinstance(error, FileNotFoundError) else FileError
        raise kind(f"{os.fspath(path)}: {error.strerror or error}") from None


def check_file(path: Path) -> None:
    """Refuse what is not a plain file, is over the size limit, is a Git LFS pointer, or is the command's output."""
    status = path.stat()
    check_not_output(path)
    if not stat.S_ISREG(status.st_mode):
        raise FileError("is a folder or a device, not a file")
    check_limit("file_size", status.st_size, "the file's size")
    with path.open("rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise FormatError("is a Git LFS pointer, not the file itself; run `git lfs pull`")


def parse_json(text: bytes | str) -> Any:
    """Parse a JSON document, within the limits."""
    check_limit("text_size", len(text), "the size of the JSON text")
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except RecursionError:
        raise FormatError("the JSON is nested too deeply") from None
    except ValueError as error:
        raise FormatError(f"is not valid JSON: {error}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"an object has the key {brief(key)} twice")
    return found


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a file for writing that takes the place of `path` only if the `with` block ends well."""
    target = real_path(path)
    with ExitStack() as stack:
        with about_file(path):
            if target.exists() and not target.is_file():
                raise FileError("is a folder or a device, not a file")
            temporary = stack.enter_context(staging_in(target.parent)) / target.name
        try:
            with temporary.open("xb") as file:
                if target.exists():
                    temporary.chmod(stat.S_IMODE(target.stat().st_mode))
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.replace(temporary, target)
        except OSError as error:
            raise error if isinstance(error, OpregError) else FileError(f"{os.fspath(path)}: {error}") from None
