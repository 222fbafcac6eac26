"""The engine of the target llvm."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import numpy as np

from opreg import ArgumentError, Graph, Timing
from opreg_llvm.calls import TARGET
from opreg_llvm.constants import Constants
from opreg_llvm.cutting import is_much_work
from opreg_llvm.machines import Machine, host
from opreg_llvm.planner import Planner
from opreg_ops.helpers import subgraphs


class Engine:
    """What `graph.run(feeds, target="llvm")` runs a graph with. Its methods take the inputs' arrays in order."""

    def __init__(self, graph: Graph, machine: Machine | None = None) -> None:
        self._dtypes = [value.dtype for value in graph.inputs.values()]
        self._planner = Planner(graph, machine or host(), Constants())
        self._target_for = cache(_target_for)

    def run(self, arrays: Sequence[np.ndarray], threads: int) -> Sequence[np.ndarray]:
        """Return the outputs in order."""
        self._check(arrays)
        with self._compiling_subgraphs():
            return self._planner.run(arrays, threads)

    def profile(self, arrays: Sequence[np.ndarray], threads: int) -> Sequence[Timing]:
        """Return the time of each step of a run that is not the first."""
        self._check(arrays)
        with self._compiling_subgraphs():
            return self._planner.profile(arrays, threads)

    def text(self, arrays: Sequence[np.ndarray]) -> str:
        """Return the IR of the program that runs on some inputs, up to any shape that depends on data."""
        self._check(arrays)
        return self._planner.text(arrays)

    @contextmanager
    def _compiling_subgraphs(self) -> Iterator[None]:
        token = subgraphs.target_for.set(self._target_for)
        try:
            yield
        finally:
            subgraphs.target_for.reset(token)

    def _check(self, arrays: Sequence[np.ndarray]) -> None:
        """Compiled code relies on this, which `Graph.run` sees to."""
        usable = [array.dtype for array in arrays if array.flags.c_contiguous]
        if usable != self._dtypes or len(arrays) != len(usable):
            raise ArgumentError(f"an engine needs row-major arrays of {', '.join(map(str, self._dtypes))}, in order")


def _target_for(subgraph: Graph) -> str | None:
    """A light body runs sooner in NumPy than it is compiled, or than a plan is made for each new shape."""
    return TARGET if any(map(is_much_work, subgraph.nodes)) else None
