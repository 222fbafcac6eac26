"""A graph that is compiled for some input types, and for the dims that take it down the same paths."""

from collections.abc import Callable, Mapping

import numpy as np

import opreg
from opreg import Graph, Node, TensorType
from opreg_llvm.constants import Constants
from opreg_llvm.cutting import Rest
from opreg_llvm.linking import Linked
from opreg_llvm.lowering.expanding import is_sized
from opreg_llvm.lowering.graphs import lower
from opreg_llvm.machines import Machine
from opreg_llvm.plans import Plan
from opreg_llvm.sizes import Dims, Tape


class Variant:
    def __init__(
        self,
        graph: Graph,
        types: Mapping[str, TensorType],
        dims: Dims,
        fixed: Mapping[str, np.ndarray],
        constants: Constants,
        machine: Machine,
        rest_of: Callable[[frozenset[str]], Rest],
    ) -> None:
        """`dims` has a value for each name in the types, and `fixed` the inputs that are taken for constants.

        `rest_of` takes the names of the nodes that the program leaves out.
        """
        if dims or types != {name: value.type for name, value in graph.inputs.items()}:
            graph = opreg.passes.with_input_types(graph, types)
        nodes, later = _divided(graph, dims)
        self.rest = rest_of(frozenset(map(graph.name_of, later))) if later else None
        """What follows the program, where shapes depend on data."""
        results = [graph[name] for name in self.rest.made] if self.rest else list(graph.outputs.values())
        self.tape = Tape(dims)
        given = {graph.inputs[name]: array.copy() for name, array in fixed.items()}
        try:
            self.linked = Linked(lower(graph, nodes, results, given, self.tape, constants, machine), machine)
        finally:
            self._constants, constants.used = constants.used, []

    def plan(self, dims: Dims) -> Plan | None:
        """Return the plan for some dims, if the program holds for them."""
        values = self.tape.replay(dims)
        return None if values is None else Plan(self.linked, dims, values)


def _divided(graph: Graph, dims: Dims) -> tuple[list[Node], dict[Node, None]]:
    """Return the nodes whose shapes the dims decide, and those that are or follow one whose shapes they do not."""
    nodes: list[Node] = []
    later: dict[Node, None] = {}
    for node in graph.nodes:
        if is_sized(node, dims) and not any(value.producer in later for value in node.operands):
            nodes.append(node)
        else:
            later[node] = None
    return nodes, later
