"""If, Loop and Scan."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Graph, TensorType, Value
from opreg_onnx import register_adapter
from opreg_onnx.protos import declared_sizes
from opreg_onnx.scope import Subgraph
from opreg_ops.helpers.subgraphs import CANNOT_RUN, DeclaredShapes, Types, settle, slice_types


def _branch(branch: Subgraph) -> Graph:
    try:
        return branch.build([])
    except CANNOT_RUN:
        # It may be meant for other sizes, which the graph can be given later.
        return branch.build([], any_sizes=True)


@register_adapter("If")
def if_else(condition: Value, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Value, ...]:
    graphs: list[Graph | None] = []
    failure = ""
    for branch in then_branch, else_branch:
        try:
            graphs.append(_branch(branch))
        except CANNOT_RUN as error:
            if failure:
                raise
            graphs.append(None)
            failure = str(error)
    inputs = [branch.captured if graph else [] for branch, graph in zip((then_branch, else_branch), graphs)]
    return ops.onnx.if_else(condition, *inputs, then_branch=graphs[0], else_branch=graphs[1], failure=failure)


def _built_body(body: Subgraph, before: Types, carried: Types, after: Types, skip: int) -> Graph:
    """Build a body for types that its carried tensors have in every iteration."""
    graphs = []

    def step(types: Types) -> Types:
        graphs.append(body.build([*before, *types, *after]))
        return [value.type for value in graphs[-1].outputs.values()][skip:]

    settle([body.declared(tensor) for tensor in carried], step)
    return graphs[-1]


def _declared_shapes(body: Subgraph, graph: Graph, first: int) -> DeclaredShapes:
    """Return the sizes that a body declares for its outputs from `first` on, unless they are plain from its inputs."""
    given = {dim for x in graph.inputs.values() for dim in x.shape or ()}
    shapes: list[tuple[int | None, ...] | None] = []
    for info, value in list(zip(body.proto.output, graph.outputs.values()))[first:]:
        sizes = declared_sizes(info)
        if sizes is not None and value.type.has_rank:
            needed = [not isinstance(dim, int) and dim not in given for dim in value.shape]
            fits = any(needed) and len(needed) == len(sizes)
            sizes = tuple(size if wanted else None for size, wanted in zip(sizes, needed)) if fits else None
        shapes.append(sizes)
    return tuple(shapes) if any(shapes) else ()


@register_adapter("Loop")
def loop(
    count: Value | None = None, condition: Value | None = None, *carried: Value, body: Subgraph
) -> tuple[Value, ...]:
    ranks = [len(info.type.tensor_type.shape.dim) for info in body.proto.input]
    counters = [TensorType((1,) * rank, dtype) for rank, dtype in zip(ranks, ("int64", "bool"))]
    graph = _built_body(body, counters, [value.type for value in carried], [], skip=1)
    shapes = _declared_shapes(body, graph, 1 + len(carried))
    return ops.onnx.loop(carried, body.captured, count, condition, body=graph, declared_shapes=shapes)


def _states_and_sequences(inputs: Sequence[Value], count: int) -> tuple[Sequence[Value], Sequence[Value]]:
    if not 1 <= count <= len(inputs):
        raise opreg.FormatError(f"num_scan_inputs must be from 1 to {len(inputs)}, got {count}")
    return inputs[:-count], inputs[-count:]


@register_adapter("Scan", since=9)
def scan(*inputs: Value, body: Subgraph, num_scan_inputs: int, **attributes: Any) -> tuple[Value, ...]:
    states, sequences = _states_and_sequences(inputs, num_scan_inputs)
    axes = attributes.get("scan_input_axes") or [0] * num_scan_inputs
    _, slices = slice_types([value.type for value in sequences], axes)
    graph = _built_body(body, [], [value.type for value in states], [body.declared(t) for t in slices], skip=0)
    shapes = _declared_shapes(body, graph, len(states))
    return ops.onnx.scan(states, sequences, body.captured, body=graph, declared_shapes=shapes, **attributes)


@register_adapter("Scan", since=8)
def batched_scan(
    lengths: Value | None, *inputs: Value, body: Subgraph, num_scan_inputs: int, directions: tuple[int, ...] = ()
) -> tuple[Value, ...]:
    """At opset 8 every tensor has a batch axis, so this is a scan over the batch of a scan over time."""
    batched = [*inputs, *([] if lengths is None else [lengths])]
    _, slices = slice_types([value.type for value in batched], [0] * len(batched))
    types = [body.declared(tensor) for tensor in [*slices, *(value.type for value in body.captured)]]
    entries = [opreg.input(f"x{index}", tensor.shape, tensor.dtype) for index, tensor in enumerate(types)]
    states, whole = _states_and_sequences(entries[: len(inputs)], num_scan_inputs)
    length = None if lengths is None else entries[len(inputs)].reshape(1)
    sequences = whole if length is None else [ops.onnx.slice(x, starts=(0,), ends=length) for x in whole]
    _, steps = slice_types([value.type for value in whole], [0] * num_scan_inputs)
    graph = _built_body(body, [], [value.type for value in states], steps, skip=0)
    shapes, captured = _declared_shapes(body, graph, len(states)), entries[len(batched) :]
    results = list(
        ops.onnx.scan(states, sequences, captured, body=graph, scan_input_directions=directions, declared_shapes=shapes)
    )
    if length is not None:
        missing = ops.take(ops.shape_of(whole[0]), np.array([0])) - length
        pads = ops.concat([opreg.constant([0]), missing])
        results[len(states) :] = [ops.onnx.pad(x, pads=pads, axes=0) for x in results[len(states) :]]
    return ops.onnx.scan([], batched, body.captured, body=Graph(entries, results))
