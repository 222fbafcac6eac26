"""Writes a run's tensors to disk as they come."""

import fnmatch
import json
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import numpy as np

from opreg.base.errors import FileError, InvalidValueError, NotFoundError, brief, suggest
from opreg.base.files import about_file
from opreg.debug.arrays import write_npy, write_raw, writing_npz
from opreg.debug.sources import MANIFEST, read_manifest
from opreg.graph.graph import Graph

_DEVICES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)


def dump(
    graph: Graph,
    feeds: Mapping[str, Any],
    path: str | os.PathLike[str],
    *,
    only: Iterable[str] | str | None = None,
    format: Literal["npz", "npy", "bin"] | None = None,
    threads: int | None = None,
    target: str | None = None,
    progress: Callable[[], object] | None = None,
) -> dict[str, np.ndarray]:
    """Run a graph, write its tensors, and return its outputs.

    Args:
        graph: What to run.
        feeds: Its inputs.
        path: A `.npz` file, or a folder that is new, empty or an earlier dump.
        only: The tensors to write, by name or by a pattern such as `"*/Conv*"`. The default is all.
        format: For a folder, "npy" (the default) or raw "bin".
        threads: As for `Graph.run`.
        target: As for `Graph.run`.
        progress: Called after each tensor.
    """
    zipped = Path(path).suffix.lower() == ".npz"
    if format not in ((None, "npz") if zipped else (None, "npy", "bin")):
        raise InvalidValueError(f"the format is npz for a .npz path and npy or bin for a folder, got {brief(format)}")
    chosen = set(graph.tensors) if only is None else _matching(graph, [only] if isinstance(only, str) else only)
    tensors = graph.trace(feeds, threads=threads, target=target)
    outputs = {}
    with writing_npz(path) if zipped else _writing_folder(Path(path), format or "npy") as add:
        for name, array in tensors:
            if name in chosen:
                add(name, array)
            if name in graph.outputs:
                outputs[name] = array.copy()
            if progress:
                progress()
    return {name: outputs[name] for name in graph.outputs}


def _matching(graph: Graph, patterns: Iterable[str]) -> set[str]:
    chosen: set[str] = set()
    for pattern in patterns:
        names = [pattern] if pattern in graph.tensors else [n for n in graph.tensors if fnmatch.fnmatchcase(n, pattern)]
        if not names:
            raise NotFoundError(f"no tensor's name matches {brief(pattern)}{suggest(pattern, graph.tensors)}")
        chosen.update(names)
    return chosen


@contextmanager
def _writing_folder(folder: Path, suffix: str) -> Iterator[Callable[[str, np.ndarray], None]]:
    """Write to a hidden folder inside, so that a run that fails leaves an earlier dump whole."""
    entries: list[dict[str, Any]] = []
    uses: dict[str, int] = {}

    def add(name: str, array: np.ndarray) -> None:
        stem = re.sub(r"[^A-Za-z0-9_.-]|^[.-]", "_", name)[:200]
        stem = f"_{stem}" if _DEVICES.match(stem) else stem
        # Some file systems ignore case. No stem has a "~" of its own.
        count = uses[stem.lower()] = uses.get(stem.lower(), 0) + 1
        file = f"{stem}{f'~{count}' * (count > 1)}.{suffix}"
        with about_file(folder / file), Path(staging, file).open("xb") as opened:
            (write_npy if suffix == "npy" else write_raw)(opened, array)
        entries.append({"name": name, "file": file, "dtype": array.dtype.name, "shape": list(array.shape)})

    earlier = {*read_manifest(folder), MANIFEST} if folder.is_dir() else set()
    with about_file(folder):
        folder.mkdir(parents=True, exist_ok=True)
        old = [path for path in folder.iterdir() if not path.name.startswith(".")]
        for path in old:
            if path.name not in earlier or len(earlier) == 1:
                raise FileError(f"holds {brief(path.name)}, which is no part of an earlier dump; name a new folder")
        temporary = tempfile.TemporaryDirectory(prefix=".dump", dir=folder)
    with temporary as staging:
        yield add
        with about_file(folder):
            listed = ",\n".join(f"  {json.dumps(entry)}" for entry in entries)
            Path(staging, MANIFEST).write_text(f'{{"opreg_dump": 1, "tensors": [\n{listed}\n]}}\n')
            for path in old:
                path.unlink()
            for file in [*(entry["file"] for entry in entries), MANIFEST]:
                Path(staging, file).replace(folder / file)
