"""Converts graphs to and from TVM's Relax. Importing this package does not need TVM; converting does."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

import opreg
from opreg_tvm.exporters import Writer, register_exporter

if TYPE_CHECKING:
    import tvm

__all__ = ["Writer", "from_relax", "register_exporter", "to_relax"]


def _require_tvm() -> None:
    if find_spec("tvm") is None:
        raise opreg.PluginError("Relax needs the package apache-tvm, which the extra brings: pip install 'opreg[tvm]'")


def to_relax(graph: opreg.Graph) -> "tvm.IRModule":
    """Convert a graph to a module whose `main` takes the inputs in order and returns a tensor, or a tuple of several.

    A call that TVM lacks or gets wrong becomes other calls with the same result. One UnsupportedError names every
    node for which there are none.
    """
    _require_tvm()
    from opreg_tvm.rewriting import lower_graph
    from opreg_tvm.writer import write_module

    if not isinstance(graph, opreg.Graph):
        raise opreg.ArgumentError(f"to_relax needs a Graph, got {type(graph).__name__}")
    return write_module(lower_graph(graph))


def from_relax(module: "tvm.IRModule", function: str | None = None) -> opreg.Graph:
    """Convert a module's function, by default `main` or else the only public one, to a graph with its input names.

    Calls to the module's other Relax functions are inlined, and tuples among parameters and results are flattened.
    """
    _require_tvm()
    from opreg_tvm.reader import read_module
    from opreg_tvm.rewriting import without_mends

    return without_mends(read_module(module, function))
