"""Converts models to and from ONNX. Importing this package does not need onnx; converting does."""

import os
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import opreg
from opreg.frontend import Shapes
from opreg_onnx.export.hook import Emitter, Subgraph, register_exporter
from opreg_onnx.registry import NodeInfo, register_adapter

if TYPE_CHECKING:
    import onnx

__all__ = [
    "Emitter",
    "NodeInfo",
    "Subgraph",
    "from_onnx",
    "read",
    "register_adapter",
    "register_exporter",
    "to_bytes",
    "to_onnx",
]


def _require_onnx() -> None:
    if find_spec("onnx") is None:
        raise opreg.PluginError("ONNX models need the package onnx, which the extra brings: pip install 'opreg[onnx]'")


def from_onnx(
    proto: "onnx.ModelProto", shapes: Shapes | None = None, *, path: str | os.PathLike[str] | None = None
) -> opreg.Graph:
    """Convert a model to a graph. `shapes` overrides the shapes of some inputs, as in `{"x": (1, 3, "h", "w")}`.

    `path` is the file that the model came from, which is needed if its external data has not been loaded.
    """
    _require_onnx()
    from opreg_onnx.model import convert_model

    return convert_model(proto, shapes, None if path is None else Path(path), [])


def read(path: str | os.PathLike[str], shapes: Shapes | None = None) -> opreg.Graph:
    """Convert a `.onnx` file, with the external data in its folder. `opreg.load` calls this."""
    _require_onnx()
    from opreg_onnx.model import convert_file

    return convert_file(path, shapes)


def to_onnx(graph: opreg.Graph) -> "onnx.ModelProto":
    """Convert a graph to a model. One UnsupportedError names all the ops and attributes with no exact counterpart."""
    _require_onnx()
    from opreg_onnx.export.writer import write_model

    if not isinstance(graph, opreg.Graph):
        raise opreg.ArgumentError(f"to_onnx needs a Graph, got {opreg.brief(graph)}")
    return write_model(graph)


def to_bytes(graph: opreg.Graph) -> bytes:
    """Return a graph as the bytes of a `.onnx` file. `opreg graph -o model.onnx` calls this."""
    model = to_onnx(graph)
    if sum(tensor.ByteSize() for tensor in model.graph.initializer) >= 2**31:
        raise opreg.UnsupportedError(
            "one ONNX file holds at most 2 GB; use onnx.save(to_onnx(graph), path, save_as_external_data=True)"
        )
    data: bytes = model.SerializeToString()
    return data


def __getattr__(name: str) -> ModuleType:
    if name != "backend":
        raise AttributeError(f"opreg_onnx has no attribute {name!r}")
    _require_onnx()
    return import_module(f"{__name__}.backend")
