"""Walks a graph, hands each node to its op's converter, and assembles the model."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper

import opreg
from opreg import Graph, Node, TensorType, UnsupportedError, Value, rules
from opreg_onnx.export.builder import Builder, Model, Tensor, code_of

Converter = Callable[..., Tensor | Sequence[Tensor]]
C = TypeVar("C", bound=Converter)

CONVERTERS: dict[str, Converter] = {}
"""For each op's name, a function of a `Call` and the op's inputs. Its results are cast to the op's dtypes."""


def converts(*names: str) -> Callable[[C], C]:
    """Make the decorated function the converter of some ops."""

    def register(converter: C) -> C:
        CONVERTERS.update(dict.fromkeys(names, converter))
        return converter

    return register


def direct(op_type: str, **fixed: Any) -> Converter:
    """Return a converter to an operator that has the op's inputs, outputs and attributes."""
    return lambda c, *inputs: c.same(op_type, *inputs, **fixed)


class Call:
    """A node that is being converted."""

    def __init__(self, builder: Builder, node: Node, late: dict[str, Tensor]) -> None:
        self.builder, self.node, self.late = builder, node, late
        self.attrs: Any = node.attrs
        self.op = builder.op
        self.name = node.op.name
        self.dtype = node.outputs[0].dtype

    def refusal(self, field: str, why: str = "") -> UnsupportedError:
        """Return the error for an attribute's value."""
        value = opreg.brief(getattr(self.attrs, field))
        return UnsupportedError(f"{field}={value} has no exact counterpart{f' {why}' if why else ''}")

    def fixed(self, field: str) -> Any:
        """Return a late attribute that must be known now."""
        if not rules.known(value := getattr(self.attrs, field)):
            raise UnsupportedError(f"{field} must be known before the run")
        return value

    def vector(self, field: str, dtype: DTypeLike = "int64") -> Any:
        """Return an attribute as a vector, or None if it is None."""
        value, edge = getattr(self.attrs, field), self.late.get(field)
        if edge is None:
            if value is None:
                return None
            entries = value if isinstance(value, tuple) else (value,)
            whole = np.dtype(dtype).kind == "i" and not any(isinstance(entry, float) for entry in entries)
            symbolic = not rules.known(entries)
            return (
                self.builder.dims(entries).astype(dtype) if whole or symbolic else self.builder.constant(entries, dtype)
            )
        vector = edge.astype(dtype) if edge.type.has_rank and edge.rank == 1 else edge.astype(dtype).reshaped([-1])
        # Some fields repeat what they are given.
        if isinstance(value, tuple) and edge.type.static_shape is not None and 0 < edge.type.size < len(value):
            return vector.to("Tile", [len(value) // edge.type.size])
        return vector

    def scalar(self, field: str, dtype: DTypeLike = "int64") -> Any:
        """Return an attribute as a scalar, or None if it is None."""
        value, edge = getattr(self.attrs, field), self.late.get(field)
        if edge is not None:
            return (edge if edge.type.shape == () else edge.reshaped([])).astype(dtype)
        if isinstance(value, opreg.Dim):
            return self.builder.dims([value]).reshaped([]).astype(dtype)
        with np.errstate(all="ignore"):
            return None if value is None else self.builder.constant(np.array(value).astype(dtype))

    def same(self, op_type: str, *inputs: Any, **changed: Any) -> list[Tensor]:
        """Add an operator with the node's outputs, and its attributes but for the late ones and those `changed`."""
        given = {name: value for name, value in self.node.fixed_attrs.items() if name not in self.node.op.late_fields}
        return self.builder.several(len(self.node.outputs), op_type, *inputs, **given | changed)

    def filled(self, shape: Tensor | Sequence[opreg.DimLike], value: float, dtype: DTypeLike) -> Tensor:
        """Return a tensor full of one value."""
        return self.builder.constant(value, dtype).to("Expand", shape)


def _arguments(tensors: Sequence[Any], convert: Callable[[Value], Tensor]) -> list[Any]:
    return [x if x is None else convert(x) if isinstance(x, Value) else [*map(convert, x)] for x in tensors]


def write_nodes(
    builder: Builder, graph: Graph, inputs: Sequence[Tensor], name_of: Callable[[Value], str]
) -> list[Tensor]:
    """Convert a graph's nodes, given the tensors that stand for its inputs, and return those for its outputs."""
    tensors: dict[Value, Tensor] = {}

    def define(value: Value, name: str) -> None:
        tensors[value] = Tensor(builder, name, value.type)
        builder.hold_dims(tensors[value])

    def tensor_of(value: Value) -> Tensor:
        if value not in tensors:
            tensors[value] = builder.constant(value.data, name=name_of(value))
        return tensors[value]

    for value, tensor in zip(graph.inputs.values(), inputs, strict=True):
        define(value, tensor.name)
    for node in graph.nodes:
        names = [name_of(value) for value in node.outputs]
        builder.prefix, start = names[0], len(builder.nodes)
        try:
            if node.op.name not in CONVERTERS:
                raise UnsupportedError("ONNX has no exact counterpart")
            call = Call(builder, node, {field: tensor_of(value) for field, value in node.late.items()})
            made = CONVERTERS[node.op.name](call, *_arguments(node.inputs, tensor_of))
            pairs = zip([made] if isinstance(made, Tensor) else made, node.outputs, strict=True)
            _give_names(builder, start, [result.astype(value.dtype) for result, value in pairs], names)
        except UnsupportedError as error:
            builder.model.problems.setdefault((node.op.name, str(error)), graph.name_of(node))
        for value, name in zip(node.outputs, names):
            define(value, name)
    return [tensor_of(value) for value in graph.outputs.values()]


def _give_names(builder: Builder, start: int, results: Sequence[Tensor], names: Sequence[str]) -> None:
    """Rename results that the nodes from `start` on have made, and copy the others."""
    made = {name for node in builder.nodes[start:] for name in node.output}
    renamed: dict[str, str] = {}
    for result, name in zip(results, names):
        renamed[result.name if result.name in made and result.name not in renamed else result.to("Identity").name] = (
            name
        )
    for node in builder.nodes[start:]:
        for edges in node.input, node.output:
            edges[:] = [renamed.get(name, name) for name in edges]
        node.name = node.output[0]


def value_info(name: str, tensor: TensorType) -> onnx.ValueInfoProto:
    """Declare a tensor. A symbolic dim is named by its text."""
    shape = [dim if isinstance(dim, int) else dim.name or str(dim) for dim in tensor.shape or ()]
    return helper.make_tensor_value_info(name, code_of(tensor.dtype), shape if tensor.has_rank else None)


def write_model(graph: Graph) -> onnx.ModelProto:
    """Convert a graph, or raise one error for everything in it that cannot be converted."""
    builder = Builder(Model(graph.tensors))
    inputs = [Tensor(builder, name, value.type) for name, value in graph.inputs.items()]
    results = write_nodes(builder, graph, inputs, graph.name_of)
    if problems := builder.model.problems:
        listed = "; ".join(f'{op} (node "{node}"): {reason}' for (op, reason), node in problems.items())
        raise UnsupportedError(f"the graph cannot be exported to ONNX: {listed}")
    aliases = [(result.name, name) for result, name in zip(results, graph.outputs) if result.name != name]
    nodes = [*builder.nodes, *(helper.make_node("Identity", [old], [new], new) for old, new in aliases)]
    first, last = ([value_info(name, x.type) for name, x in side.items()] for side in (graph.inputs, graph.outputs))
    inner = [(name, value) for name, value in graph.tensors.items() if value.producer and name not in graph.outputs]
    infos = [value_info(name, value.type) for name, value in inner]
    body = helper.make_graph(nodes, "opreg", first, last, builder.initializers, value_info=infos)
    opsets = [helper.make_opsetid("", builder.model.opset)]
    version = helper.find_min_ir_version_for(opsets)
    return helper.make_model(body, opset_imports=opsets, ir_version=version, producer_name="opreg")
