"""Runs nodes on a dump's tensors in place of their own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from opreg.graph.graph import Graph
from opreg.graph.values import Node, Value, constant, graph_input
from opreg.registry.inference import as_tuple
from opreg.registry.late import map_dims
from opreg.registry.op import AnyOp
from opreg.registry.signature import Arguments, map_tensors
from opreg.shapes.algebra import substitute_dim


class Call(NamedTuple):
    """An op with arrays for its inputs and concrete values for its attributes."""

    op: AnyOp
    inputs: Arguments[np.ndarray]
    keywords: Mapping[str, Any]
    finish: Callable[[np.ndarray], np.ndarray] = np.asarray
    """What turns a sibling's first result into the form of the op that it stands in for."""

    @classmethod
    def of(cls, node: Node, array_of: Callable[[Value], Any], dims: Mapping[str, int]) -> "Call":
        fixed = {key: map_dims(lambda dim: substitute_dim(dim, dims), v) for key, v in node.fixed_attrs.items()}
        late = {key: array_of(value) for key, value in node.late.items()}
        return cls(node.op, map_tensors(array_of, node.inputs), fixed | late)

    def run(self) -> Sequence[np.ndarray]:
        first, *rest = as_tuple(self.op(*self.inputs, **self.keywords))
        return [self.finish(first), *rest]


def fresh_sizes(node: Node, results: Sequence[Any]) -> dict[str, int]:
    """Return the sizes that a node's results give to its data-dependent dims."""
    return {name: results[i].shape[axis] for name, (i, axis) in node.fresh.items() if axis < results[i].ndim}


@dataclass(eq=False)
class Held:
    """A tensor of the run that follows the dump.

    One that is not in the dump links to those it came from, which so stay alive until no segment can need them.
    """

    value: Value
    array: np.ndarray | None
    sources: tuple["Held", ...] | None = None
    """None for a tensor that was given: by the dump, as an input or as a constant."""
    grain: np.ndarray | None = None
    """The gap to each element's neighbours, if the dump rounded it."""
    depth: int = 0
    """The longest chain of nodes since given tensors."""
    varies: bool = False
    """Whether it depends on the graph's inputs."""
    reference: bool = True
    """Whether it has the bits of the reference run."""
    after_fault: bool = False
    random: bool = False
    """Whether a random op has run since given tensors."""
    comparable: bool = True
    """False if so, or if a node since then refused the dump's tensors."""


class Segment:
    """The nodes between a dumped tensor and the last ones before it. In a full dump that is one node."""

    def __init__(self, end: Held, dims: Mapping[str, int]) -> None:
        self.output, self.dims = end.value, dict(dims)
        self.given: dict[Value, Held] = {}
        varies: dict[Node, bool] = {}
        stack = [end]
        while stack:
            held = stack.pop()
            if held.sources is None or held.value.producer is None:
                self.given[held.value] = held
            elif held.value.producer not in varies:
                varies[held.value.producer] = held.varies or not end.varies
                stack += held.sources
        self.nodes = sorted(varies, key=lambda node: node.serial)
        self.suspects = [node for node in self.nodes if varies[node]]
        """Those that do more than prepare constants."""
        self.arrays: dict[Value, Any] = {value: held.array for value, held in self.given.items()}
        self.runs = 0
        self.arrays = self.run({}, fresh=True)

    def call(self, node: Node) -> Call:
        return Call.of(node, self.arrays.__getitem__, self.dims)

    def run(
        self,
        changes: Mapping[Value, np.ndarray],
        disturb: Callable[[np.ndarray], np.ndarray] | None = None,
        fresh: bool = False,
    ) -> dict[Value, np.ndarray]:
        """Return the segment's tensors once some are changed, and `disturb` has had those between its suspects.

        Only the nodes that a change reaches run again.
        """
        arrays, changed = self.arrays | dict(changes), set(changes)
        dims = self.dims if fresh else dict(self.dims)
        disturbed = set(self.suspects[:-1] if disturb else ())
        for node in self.nodes:
            if fresh or node in disturbed or not changed.isdisjoint(node.operands):
                self.runs += 1
                results = zip(node.outputs, Call.of(node, arrays.__getitem__, dims).run())
                made = {value: array for value, array in results if value not in self.given}
                arrays |= {v: disturb(array) for v, array in made.items()} if disturb and node in disturbed else made
                changed.update(v for v in made if not fresh and not np.array_equal(arrays[v], self.arrays[v]))
            if all(value in arrays for value in node.outputs):
                dims |= fresh_sizes(node, [arrays[value] for value in node.outputs])
        return arrays

    def as_graph(self, names: Graph) -> tuple[Graph, dict[str, np.ndarray]]:
        """Return the suspects as a graph of their own, with its feeds."""
        new: dict[Value, Value] = {}
        feeds = {}

        def value_of(value: Value) -> Value:
            if value not in new:
                name, array = names.name_of(value), self.arrays[value]
                if value in self.given and self.given[value].varies:
                    new[value], feeds[name] = graph_input(name, array.shape, array.dtype), array
                else:
                    new[value] = constant(array).named(name)
            return new[value]

        for node in self.suspects:
            inputs = map_tensors(value_of, node.inputs)
            made = as_tuple(node.op.node(*inputs, **self.call(node).keywords))
            new |= {old: v.named(names.name_of(old)) for old, v in zip(node.outputs, made) if old not in self.given}
        result = value_of(self.output)
        inputs_used = [value for value in new.values() if value.name in feeds]
        return Graph(inputs_used, {names.name_of(self.output): result}), feeds
