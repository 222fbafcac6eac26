"""Takes a node apart into the steps at which a device rounds, by its decomposition and the op attribute `rounding`."""

import itertools
import math
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from opreg.attrs.base import Attrs
from opreg.debug.segments import Call
from opreg.graph.graph import Graph
from opreg.graph.values import Node, Value, graph_input
from opreg.passes.decomposing import decompose
from opreg.registry.inference import as_tuple
from opreg.registry.late import subgraphs_in
from opreg.registry.op import AnyOp
from opreg.registry.signature import Arguments, flatten, map_tensors
from opreg.runtime.configured import Configured, array_type
from opreg.shapes.dtypes import dtype_kind
from opreg.shapes.types import TensorType

if TYPE_CHECKING:
    from opreg.debug.rounding.pieces import Cut

ACCUMULATING = ("sum", "product")


def is_inexact(tensor: np.ndarray | Value | TensorType) -> bool:
    return dtype_kind(tensor.dtype) in ("float", "complex")


def rounding_of(node: Node) -> str | None:
    """Return how a node rounds, or None if its op does not say."""
    if not node.subgraphs and not any(map(is_inexact, (*node.operands, *node.outputs))):
        return "exact"
    rounding: str | None = node.op.get_attr("rounding")
    return rounding


def _roundings(graph: Graph) -> set[str | None]:
    found: set[str | None] = set()
    for node in graph.nodes:
        found |= set().union(*map(_roundings, node.subgraphs)) if node.subgraphs else {rounding_of(node)}
    return found


class Step:
    """A call of an op on tensors of known shapes."""

    def __init__(self, op: AnyOp, attrs: Attrs, types: Arguments[TensorType], rounding: str | None) -> None:
        self.op, self.attrs, self.types, self.rounding = op, attrs, types, rounding
        self.configured = Configured(op, attrs, types)
        self._resized: dict[Hashable, Step] = {}

    def execute(self, operands: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        """Compute its results as opreg does."""
        return self.configured.execute(self._as_arguments(operands), None)

    def on(self, operands: Sequence[np.ndarray]) -> "Step":
        """Return the same call for operands of other shapes."""
        types = map_tensors(array_type, self._as_arguments(operands))
        if types not in self._resized:
            self._resized[types] = Step(self.op, self.attrs, types, self.rounding)
        return self._resized[types]

    def _as_arguments(self, operands: Sequence[np.ndarray]) -> Arguments[np.ndarray]:
        arrays = iter(operands)
        return map_tensors(lambda _: next(arrays), self.types)

    @cached_property
    def parts(self) -> Graph | None:
        """The graph of the steps inside it, where its op has a decomposition and does not say how it rounds."""
        if self.rounding is not None or self.op.is_primitive:
            return None
        names = (f"{self.op.name}:{index}" for index in itertools.count())
        inputs = map_tensors(lambda given: graph_input(next(names), given.shape, given.dtype), self.types)
        results = as_tuple(self.op.node(*inputs, **self.attrs.field_values()))
        whole = Graph(flatten(inputs), dict(zip(names, results)))
        parts = decompose(whole, keep=lambda node: rounding_of(node) is not None)
        return None if any(node.op is self.op for node in parts.nodes) else parts

    @cached_property
    def roundings(self) -> set[str | None]:
        """The ways in which it, or any step inside it, rounds."""
        inner = subgraphs_in(self.attrs) if self.parts is None else [self.parts]
        return (set().union(*map(_roundings, inner)) if inner else {self.rounding}) - {"exact"}

    @cached_property
    def quantizes(self) -> bool:
        """Whether it turns real numbers into narrow integers."""
        narrow = any("int" in dtype_kind(t.dtype) and t.dtype.itemsize <= 2 for t in self.configured.output_types)
        return narrow and self.parts is not None and any(map(is_inexact, flatten(self.types)))

    @cached_property
    def tiled_axes(self) -> tuple[int, ...]:
        """The result's axes along which a device may use Winograd's transform."""
        axes = self.op.get_attr("tiled_axes")
        return tuple(axes(self.attrs, *self.types)) if axes else ()

    @cached_property
    def terms(self) -> float:
        """How many terms a sum or a product adds up for one element."""
        if stated := self.op.get_attr("terms"):
            return int(stated(self.attrs, *self.types))
        size = math.prod(self.configured.output_types[0].static_shape or ()) or 1
        count = self.op.get_attr("flops")
        flops = count(self.attrs, *self.types) if count else None
        if not isinstance(flops, int):
            return math.prod(flatten(self.types)[0].static_shape or ()) / size
        return flops / size / (2 if self.rounding == "product" else 1)


class Steps:
    """The steps of one comparison's nodes. Nodes that are alike share one."""

    def __init__(self) -> None:
        self._by_node: dict[Hashable, Step] = {}
        self._by_call: dict[Hashable, Step] = {}
        self.cuts: dict[tuple[Node, Step], Cut | None] = {}
        """How each composite that has been simulated is cut into pieces."""

    def of(self, node: Node, arrays: Mapping[Value, np.ndarray], dims: Mapping[str, int]) -> Step:
        shapes: Sequence[Hashable] = [arrays[value].shape for value in node.operands]
        key = (node, *shapes, *[arrays[value].tobytes() for value in node.late.values()])
        if (step := self._by_node.get(key)) is None:
            call = Call.of(node, arrays.__getitem__, dims)
            made = call.op, call.op.make_attrs(call.keywords), map_tensors(array_type, call.inputs)
            if (step := self._by_call.get(made)) is None:
                step = self._by_call[made] = Step(*made, rounding_of(node))
            if not node.attr_dims:
                self._by_node[key] = step
        return step
