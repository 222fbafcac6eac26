"""Runs the command line inside the test's process."""

import contextlib
import io
from pathlib import Path
from typing import NamedTuple

from opreg.cli import main


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


def command(*words):
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        code = main([str(word) for word in words])
    return Outcome(code, out.getvalue(), err.getvalue())


def printed(*words):
    """Return the output of a command that must succeed."""
    code, out, err = command(*words)
    assert code == 0, out + err
    return out


def refusal(*words):
    """Return the message of a command that must be refused."""
    code, out, err = command(*words)
    assert code == 2, out + err
    assert "Traceback" not in err
    return err


def files_in(folder="."):
    """Return the bytes of each file under a folder, and None for each folder, by path."""
    paths = Path(folder).rglob("*")
    return {path.relative_to(folder).as_posix(): path.read_bytes() if path.is_file() else None for path in paths}
