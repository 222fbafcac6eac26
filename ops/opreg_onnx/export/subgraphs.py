"""Converters for branches and loops. What a subgraph captured becomes a name from the enclosing graph again."""

from collections.abc import Sequence
from typing import Any

import onnx
from onnx import helper

from opreg import Graph, TensorType
from opreg_onnx.export.builder import Builder, Tensor
from opreg_onnx.export.writer import Call, converts, value_info, write_nodes


def _finished(builder: Builder, inputs: Sequence[Tensor], results: Sequence[Tensor]) -> onnx.GraphProto:
    # Each output must be a tensor of its own, made inside.
    last = [value_info(builder.op("Identity", x).name, TensorType(None, x.dtype)) for x in results]
    first = [value_info(x.name, x.type) for x in inputs]
    return helper.make_graph(builder.nodes, builder.model.unique("body"), first, last, builder.initializers)


def _body(
    c: Call, graph: Graph, captured: Sequence[Tensor], counters: int = 0, endless: bool = False
) -> onnx.GraphProto:
    """Convert a subgraph whose last inputs are `captured`. Only its first `counters` inputs declare a shape."""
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
    return _finished(builder, inputs, [builder.constant(True), *results[1:]] if endless else results)


def _failing(c: Call, condition: Tensor) -> onnx.GraphProto:
    """Return a branch that fails if it is taken, by reading beyond the end of a constant."""
    builder = Builder(c.builder.model)
    beyond = builder.op("Size", condition) + 1
    return _finished(builder, [], [builder.constant([0], x.dtype).to("Gather", beyond) for x in c.node.outputs])


def _control(c: Call, op_type: str, inputs: Sequence[Tensor | None], **attributes: Any) -> list[Tensor]:
    """Add a node without the builder's check, which cannot see the names that subgraphs take from outside."""
    outputs = [Tensor(c.builder, c.builder.model.unique(op_type), value.type) for value in c.node.outputs]
    names = [tensor.name if tensor else "" for tensor in inputs], [tensor.name for tensor in outputs]
    c.builder.nodes.append(helper.make_node(op_type, *names, **attributes))
    return outputs


@converts("onnx.if_else")
def if_else(c: Call, condition: Tensor, *captured: list[Tensor]) -> list[Tensor]:
    graphs = c.attrs.then_branch, c.attrs.else_branch
    then, other = (_failing(c, condition) if g is None else _body(c, g, inputs) for g, inputs in zip(graphs, captured))
    return _control(c, "If", [condition], then_branch=then, else_branch=other)


@converts("onnx.loop")
def loop(
    c: Call, carried: list[Tensor], captured: list[Tensor], count: Tensor | None, condition: Tensor | None
) -> list[Tensor]:
    # onnxruntime heeds the body's condition even in a loop that only counts.
    body = _body(c, c.attrs.body, captured, counters=2, endless=count is not None and condition is None)
    inputs = [count and count.astype("int64"), condition or c.builder.constant(True), *carried]
    return _control(c, "Loop", inputs, body=body)


@converts("onnx.scan")
def scan(c: Call, states: list[Tensor], sequences: list[Tensor], captured: list[Tensor]) -> list[Tensor]:
    given = {name: value for name, value in c.node.fixed_attrs.items() if value != ()}
    given |= {"body": _body(c, c.attrs.body, captured), "num_scan_inputs": len(sequences)}
    return _control(c, "Scan", [*states, *sequences], **given)
