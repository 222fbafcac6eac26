"""Hidden folders in which files are written before they take their places."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def is_staging(name: str) -> bool:
    """Say whether a name is that of a staging folder."""
    return re.fullmatch(r"\.opreg-[0-9a-f]{16}\.tmp", name) is not None


@contextmanager
def staging_in(folder: Path) -> Iterator[Path]:
    """Yield an empty folder within `folder` that goes when the block ends, and remove those of killed processes.

    A lock marks it as in use. The system lifts that lock however its process ends.
    """
    from filelock import FileLock

    for other in list(folder.glob(".opreg-*.tmp")):
        # `files` appears only once its owner holds the lock.
        with suppress(OSError):
            if is_staging(other.name) and not other.is_symlink() and (other / "files").is_dir():
                with FileLock(other / "lock", timeout=0):
                    pass
                shutil.rmtree(other)
    own = folder / f".opreg-{os.urandom(8).hex()}.tmp"
    own.mkdir()
    try:
        with FileLock(own / "lock", timeout=0):
            (own / "files").mkdir()
            yield own / "files"
    finally:
        shutil.rmtree(own, ignore_errors=True)
