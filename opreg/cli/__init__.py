"""The `opreg` command."""

import sys
from collections.abc import Sequence

from opreg.base.errors import OpregError
from opreg.cli.terminal import guarded_stderr, guarded_stdout, warn


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit code: 0, 1 for a difference, 2 for bad input, or 130 after Ctrl-C."""
    with guarded_stderr():
        try:
            with guarded_stdout():
                return _run(sys.argv[1:] if arguments is None else arguments)
        except (OpregError, OSError, MemoryError) as error:
            warn(*f"error: {str(error) or 'ran out of memory'}".split("\n"))
            return 2
        except KeyboardInterrupt:
            return 130


def _run(arguments: Sequence[str]) -> int:
    from opreg.cli.app import app

    try:
        app(_limits_first(arguments), prog_name="opreg")
    except SystemExit as stop:
        return stop.code if isinstance(stop.code, int) else 2
    return 0


def _limits_first(arguments: Sequence[str]) -> list[str]:
    """Move `--limit` in front of the command, since people add it at the end when an error suggests it."""
    limits, rest = [], []
    words = iter(arguments)
    for word in words:
        if word.partition("=")[0] == "--limit":
            limits.append(word if "=" in word else f"--limit={next(words, '')}")
        else:
            rest.append(word)
    return limits + rest
