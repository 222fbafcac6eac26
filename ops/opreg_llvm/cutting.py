"""Cuts a graph where shapes depend on data."""

import math
from collections.abc import Collection, Sequence

import numpy as np

import opreg
from opreg import Graph, Node, Value

_MANY = 1024


def in_parts(graph: Graph) -> list[Graph]:
    """Cut a graph after the last node whose shapes depend on data, if much work follows.

    Each part takes some of the graph's inputs and of the results of the part before it, by their names.
    """
    last = _after_unknown_shapes(graph)
    if not any(map(is_much_work, last)):
        return [graph]
    names = crossing(graph, last)
    try:
        return [graph.extract(list(graph.inputs), [x for x in names if x not in graph.inputs]), graph.extract(names)]
    except opreg.GraphError:
        return [graph]


def is_much_work(node: Node) -> bool:
    """Say whether a node is worth a program of its own: it is a product, or a reduction with many results."""
    pattern, shape = node.op.get_attr("op_pattern"), node.outputs[0].type.shape or ()
    is_large = math.prod(size for size in shape if isinstance(size, int)) >= _MANY
    return bool(pattern == "out_elementwise_fusable" or (pattern == "reduce" and is_large))


class Rest:
    """The last nodes of a graph, which run in NumPy on its inputs and on what the others have made."""

    def __init__(self, graph: Graph, last: Collection[Node]) -> None:
        names = crossing(graph, last)
        self.made = [name for name in names if name not in graph.inputs]
        self.graph = graph.extract(names, [name for name in graph.outputs if name not in self.made])
        self._given, self._outputs = [*graph.inputs, *self.made], list(graph.outputs)

    def feeds(self, arrays: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        return dict(zip(self._given, arrays))

    def run(self, arrays: Sequence[np.ndarray], threads: int) -> list[np.ndarray]:
        """Return the whole graph's outputs, given its inputs and then the tensors of `made`."""
        known = self.feeds(arrays)
        known |= self.graph.run(known, threads=threads)
        return [known[name] for name in self._outputs]


def crossing(graph: Graph, last: Collection[Node]) -> list[str]:
    """Name the inputs, and the tensors that some last nodes and the outputs take from the others.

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
    read = [*holders, *(value for node in last for value in node.operands), *graph.outputs.values()]
    crossed = (value for value in read if value.producer not in last and not is_fixed(value))
    return [graph.name_of(value) for value in dict.fromkeys([*graph.inputs.values(), *crossed])]


def _after_unknown_shapes(graph: Graph) -> dict[Node, None]:
    """Return the nodes that follow one whose shapes depend on data, and lead to none."""
    unknown = {node for node in graph.nodes if node.fresh or not all(x.type.has_rank for x in node.outputs)}
    names = {name for node in unknown for name in node.fresh}
    before: set[Node | None] = {*unknown}
    for node in reversed(graph.nodes):
        if node in before:
            before.update(value.producer for value in node.operands)
    after = set(unknown)
    for node in graph.nodes:
        if any(value.producer in after for value in node.operands) or not names.isdisjoint(node.attr_dims):
            after.add(node)
    return dict.fromkeys(node for node in graph.nodes if node in after and node not in before)
