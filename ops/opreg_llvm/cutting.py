"""Cuts a graph where shapes depend on data."""

import math
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

import opreg
from opreg import Graph, Node, Timing, Value
from opreg_llvm.sizes import dims_of

if TYPE_CHECKING:
    from opreg_llvm.planner import Planner

_MANY = 1024
# Each size that data decides multiplies the programs that a part may need, so a part takes at most so many.
_FREE_SIZES = 2


def is_much_work(node: Node) -> bool:
    """Say whether a node is worth a program of its own: it is a product, or a reduction with many results."""
    pattern, shape = node.op.get_attr("op_pattern"), node.outputs[0].type.shape or ()
    is_large = math.prod(size for size in shape if isinstance(size, int)) >= _MANY
    return bool(pattern == "out_elementwise_fusable" or (pattern == "reduce" and is_large))


class Rest:
    """The last nodes of a graph. They run in NumPy until shapes are known and much work follows, which is compiled."""

    def __init__(self, graph: Graph, last: Collection[str], planner: "Callable[[Graph], Planner] | None") -> None:
        names = _crossing(graph, {node for node in graph.nodes if graph.name_of(node) in last})
        self.made = [name for name in names if name not in graph.inputs]
        self._given, self._outputs = [*graph.inputs, *self.made], list(graph.outputs)
        self._head = graph.extract(names, [name for name in graph.outputs if name not in self.made])
        self._tail: Planner | None = None
        if planner is not None and (parts := _in_two(self._head)) is not None:
            self._head, self._tail = parts[0], planner(parts[1])

    def run(self, arrays: Sequence[np.ndarray], threads: int) -> list[np.ndarray]:
        """Return the whole graph's outputs, given its inputs and then the tensors of `made`."""
        known = self._after_head(arrays, threads)
        if (tail := self._tail) is not None:
            known.update(zip(tail.graph.outputs, tail.run([known[name] for name in tail.graph.inputs], threads)))
        return [known[name] for name in self._outputs]

    def profile(self, arrays: Sequence[np.ndarray], threads: int) -> list[Timing]:
        steps = self._head.profile(self._feeds(arrays), threads=threads).steps
        timings = [step._replace(left="its shapes depend on data") for step in steps]
        if (tail := self._tail) is not None:
            known = self._after_head(arrays, threads)
            timings += tail.profile([known[name] for name in tail.graph.inputs], threads)
        return timings

    def _after_head(self, arrays: Sequence[np.ndarray], threads: int) -> dict[str, np.ndarray]:
        return dict(zip(self._given, arrays)) | self._head.run(self._feeds(arrays), threads=threads)

    def _feeds(self, arrays: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        return {name: array for name, array in zip(self._given, arrays) if name in self._head.inputs}


def _in_two(graph: Graph) -> tuple[Graph, Graph] | None:
    """Cut a graph before the first heavy nodes that are worth it. The second part takes tensors by their names."""
    waits, free = _waits(graph), {name for node in graph.nodes for name in node.fresh}

    def free_sizes(names: Sequence[str]) -> int:
        return sum(not free.isdisjoint(dim.names) for dim in dims_of(graph[name] for name in names))

    heavy = {at: waits[node] for at, node in enumerate(graph.nodes) if waits[node] and is_much_work(node)}
    for least in sorted(set(heavy.values())):
        starts = [0, *(at for at in heavy if heavy[at] == least)]
        cuts = (_crossing(graph, {node for node in graph.nodes[at:] if waits[node] >= least}) for at in starts)
        # Where all that could run has too many sizes, as a layer of experts has, the cut comes after they are merged.
        if free_sizes(names := next(cuts)) > _FREE_SIZES:
            names = min(cuts, key=free_sizes)
        if free_sizes(names) <= _FREE_SIZES:
            with suppress(opreg.GraphError):
                head = graph.extract(list(graph.inputs), [name for name in names if name not in graph.inputs])
                if len((tail := graph.extract(names)).nodes) < len(graph.nodes):
                    return head, tail
    return None


def _crossing(graph: Graph, last: Collection[Node]) -> list[str]:
    """Name the tensors that some last nodes and the outputs take from the others.

    What follows from constants alone does not cross: each side computes it.
    """
    fixed: set[Node | None] = set()

    def is_fixed(value: Value) -> bool:
        return value.is_constant or value.producer in fixed

    for node in graph.nodes:
        if all(map(is_fixed, node.operands)) and not (node.attr_dims or node.op.stateful or node.subgraphs):
            fixed.add(node)
    used = {name for node in last for name in node.attr_dims}
    holders = [node.outputs[at] for node in graph.nodes for name, (at, _) in node.fresh.items() if name in used]
    if len(holders) < len(used):
        holders += graph.inputs.values()
    read = [
        *holders,
        *(value for node in graph.nodes if node in last for value in node.operands),
        *graph.outputs.values(),
    ]
    crossed = (value for value in read if value.producer not in last and not is_fixed(value))
    return [graph.name_of(value) for value in dict.fromkeys(crossed)]


def _waits(graph: Graph) -> dict[Node, int]:
    """Count for each node how many shapes that depend on data must be found, one after another, before it can run."""
    waits: dict[Node, int] = {}
    until: dict[object, int] = {}
    for node in graph.nodes:
        waits[node] = max((until.get(needed, 0) for needed in (*node.operands, *node.attr_dims)), default=0)
        is_unknown = bool(node.fresh) or not all(value.type.has_rank for value in node.outputs)
        until |= dict.fromkeys([*node.outputs, *node.fresh], waits[node] + is_unknown)
    return waits
