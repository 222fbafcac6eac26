"""Converters for branches and loops. What a subgraph captured becomes a name from the enclosing graph again."""

from collections.abc import Sequence
from typing import Any

import onnx
from onnx import helper

from opreg import Graph, TensorType
from opreg_onnx.export.builder import Builder, Tensor, code_of
from opreg_onnx.export.writer import Call, converts, value_info, write_nodes
from opreg_ops.helpers.subgraphs import CANNOT_RUN, DeclaredShapes, Types, fitted, output_types, slice_types


def _finished(
    builder: Builder, inputs: Sequence[Tensor], results: Sequence[Tensor], declared: DeclaredShapes = ()
) -> onnx.GraphProto:
    """Return a subgraph. Of its outputs, only the last may declare shapes."""
    shapes = [*[None] * (len(results) - len(declared)), *declared]
    # Each output must be a tensor of its own, made inside.
    last = [
        helper.make_tensor_value_info(builder.op("Identity", x).name, code_of(x.dtype), shape)
        for x, shape in zip(results, shapes)
    ]
    first = [value_info(x.name, x.type) for x in inputs]
    return helper.make_graph(builder.nodes, builder.model.unique("body"), first, last, builder.initializers)


def _static_sizes(tensor: TensorType, declared: tuple[int | None, ...] | None) -> tuple[int | None, ...] | None:
    """Return the sizes to declare for a tensor. ONNX refuses any that contradict those it infers."""
    if declared is None or not tensor.has_rank:
        return declared
    sizes = tuple(size if isinstance(size, int) else given for size, given in zip(tensor.shape, declared))
    return sizes if len(declared) == tensor.rank else None


def _body(
    c: Call, graph: Graph, own: Types, captured: Sequence[Tensor], counters: int = 0, stacked: int = 0
) -> onnx.GraphProto:
    """Convert a subgraph that takes some counters, inputs of the types `own`, and then `captured`.

    Its last `stacked` outputs declare the sizes that they keep with no iteration.
    """
    graph = fitted(graph, [*[None] * counters, *(x.shape for x in own), *(x.type.shape for x in captured)])
    builder = Builder(c.builder.model)
    inputs = [
        Tensor(
            builder,
            builder.model.unique(name),
            TensorType((1,) * len(x.type.shape or ()) if at < counters else None, x.dtype),
        )
        for at, (name, x) in enumerate(list(graph.inputs.items())[: len(graph.inputs) - len(captured)])
    ]
    results = write_nodes(
        builder, graph, [*inputs, *captured], lambda value: builder.model.unique(graph.name_of(value))
    )
    if not stacked or not c.attrs.declared_shapes:
        return _finished(builder, inputs, results)
    types = [value.type for value in graph.outputs.values()][-stacked:]
    return _finished(
        builder, inputs, results, tuple(map(_static_sizes, types, [*c.attrs.declared_shapes, *[None] * stacked]))
    )


def _failing(c: Call, condition: Tensor) -> onnx.GraphProto:
    """Return a branch that fails if it is taken, by reading beyond the end of a constant."""
    builder = Builder(c.builder.model)
    beyond = builder.op("Size", condition) + 1
    return _finished(builder, [], [builder.constant([0], x.dtype).to("Gather", beyond) for x in c.node.outputs])


def _branch(c: Call, graph: Graph | None, condition: Tensor, captured: Sequence[Tensor]) -> onnx.GraphProto:
    if graph is None:
        return _failing(c, condition)
    try:
        output_types(graph, [x.type for x in captured])
    except CANNOT_RUN:
        # onnxruntime would refuse the whole model.
        return _failing(c, condition)
    return _body(c, graph, [], captured)


def _control(c: Call, op_type: str, inputs: Sequence[Tensor | None], **attributes: Any) -> list[Tensor]:
    """Add a node without the builder's check, which cannot see the names that subgraphs take from outside."""
    outputs = [Tensor(c.builder, c.builder.model.unique(op_type), value.type) for value in c.node.outputs]
    names = [tensor.name if tensor else "" for tensor in inputs], [tensor.name for tensor in outputs]
    c.builder.nodes.append(helper.make_node(op_type, *names, **attributes))
    return outputs


@converts("onnx.if_else")
def if_else(c: Call, condition: Tensor, *captured: list[Tensor]) -> list[Tensor]:
    graphs = c.attrs.then_branch, c.attrs.else_branch
    then, other = (_branch(c, graph, condition, inputs) for graph, inputs in zip(graphs, captured))
    return _control(c, "If", [condition], then_branch=then, else_branch=other)


@converts("onnx.loop")
def loop(
    c: Call, carried: list[Tensor], captured: list[Tensor], count: Tensor | None, condition: Tensor | None
) -> list[Tensor]:
    body = _body(
        c, c.attrs.body, [x.type for x in carried], captured, counters=2, stacked=len(c.node.outputs) - len(carried)
    )
    inputs = [count and count.astype("int64"), condition or c.builder.constant(True), *carried]
    return _control(c, "Loop", inputs, body=body)


@converts("onnx.scan")
def scan(c: Call, states: list[Tensor], sequences: list[Tensor], captured: list[Tensor]) -> list[Tensor]:
    given = {name: value for name, value in c.node.fixed_attrs.items() if name.startswith("scan_") and value}
    _, slices = slice_types([x.type for x in sequences], c.attrs.scan_input_axes or [0] * len(sequences))
    body = _body(
        c, c.attrs.body, [*(x.type for x in states), *slices], captured, stacked=len(c.node.outputs) - len(states)
    )
    given |= {"body": body, "num_scan_inputs": len(sequences)}
    return _control(c, "Scan", [*states, *sequences], **given)
