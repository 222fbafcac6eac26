"""Opens a model of any format that a reader is installed for."""

import os
from collections.abc import Collection, Mapping, Sequence
from typing import TypeAlias

from opreg.base.errors import ArgumentError, FormatError, NotFoundError, PluginError, ShapeError, brief, suggest
from opreg.base.files import about_file, check_file
from opreg.base.garbage import without_full_collections
from opreg.graph import archive
from opreg.graph.graph import Graph
from opreg.graph.values import graph_input
from opreg.passes import with_input_types
from opreg.registry.plugins import entry_points
from opreg.shapes.bounds import prove_le
from opreg.shapes.dims import Dim, DimLike
from opreg.shapes.ranges import format_range

Shapes: TypeAlias = Mapping[str, Sequence[DimLike | str | None]]
"""Shapes for some inputs, by name, in place of those that a file declares."""


def load(path: str | os.PathLike[str], *, shapes: Shapes | None = None) -> Graph:
    """Read a `.opreg` file, or a model whose suffix names an entry point in the group `opreg.readers`.

    `shapes` overrides the shapes of some inputs, as in `{"x": (1, 3, "h", "w")}`.
    """
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"load needs a path, got {brief(path)}")
    with about_file(path) as file, without_full_collections():
        check_file(file)
        readers = {f".{entry.name}": entry for entry in entry_points("opreg.readers")}
        if entry := readers.get(file.suffix.lower()):
            try:
                read = entry.load()
            except Exception as error:
                raise PluginError(f"the reader for {file.suffix} failed to load: {error}") from error
            graph: Graph = read(file, shapes)
            return graph
        try:
            graph = Graph(*archive.read(file))
        except FormatError as error:
            if file.suffix.lower() == ".opreg":
                raise
            raise FormatError(f"{error}; the known suffixes are {', '.join(['.opreg', *readers])}") from None
        return _reshaped(graph, shapes) if shapes else graph


def check_shapes(shapes: Shapes, inputs: Collection[str]) -> None:
    """Refuse `shapes` that name something other than these inputs."""
    for name in shapes:
        if name not in inputs:
            raise NotFoundError(f"shapes names {brief(name)}, which is not an input{suggest(name, inputs)}")


def _reshaped(graph: Graph, shapes: Shapes) -> Graph:
    check_shapes(shapes, graph.inputs)
    types = {name: graph_input(name, shapes[name], graph[name].dtype).type for name in shapes}
    resized = with_input_types(graph, types)
    for name in shapes:
        for old, new in zip(graph[name].shape or (), resized[name].shape or ()):
            # A sum of several names cannot take a bound over, so no run would check it.
            if isinstance(old, Dim) and old.name and old.name in graph.bounds:
                low, high = graph.bounds[old.name]
                if not (prove_le(low, new) or low == 0) or not (high is None or prove_le(new, high)):
                    wanted = format_range(old, low, high)
                    raise ShapeError(f'input "{name}": the graph needs {wanted}; give {new} bounds that show it')
    return resized
