"""Closes a branch or a body, which sees the tensors around it, into a subgraph."""

from collections.abc import Container, Sequence

from opreg.graph.graph import Graph
from opreg.graph.nodes import fresh_dims, remake
from opreg.graph.values import Node, Value, graph_input
from opreg.shapes.dims import DimLike


def capture(
    results: Sequence[Value], outer: Container[Value], sized: Sequence[Value] = ()
) -> tuple[Graph, list[Value]]:
    """Return the graph that leads from outer values to some results, and the values to feed it.

    Args:
        results: What the subgraph computes.
        outer: The set of the values around it. The inputs of the graph around it count as such, and constants do not.
        sized: Outer values that it always takes, since their shapes give the dims in its attributes their values.
    """
    captured = dict.fromkeys(sized)
    nodes: set[Node] = set()
    pending = list(results)
    while pending:
        value = pending.pop()
        if value.is_constant or value.producer in nodes:
            continue
        if value in outer or value.producer is None:
            captured[value] = None
        else:
            nodes.add(value.producer)
            pending += value.producer.operands
    inputs = [graph_input(f"outer_{at}", value.shape, value.dtype) for at, value in enumerate(captured)]
    new = dict(zip(captured, inputs))
    dims: dict[str, DimLike] = {}
    for node in sorted(nodes, key=lambda node: node.serial):
        made = remake(node, lambda value: new.get(value, value), dims, None)
        new.update(zip(node.outputs, made.outputs))
        dims |= fresh_dims(node.fresh, made.outputs)
    outputs = {f"result_{at}": new.get(value, value) for at, value in enumerate(results)}
    return Graph(inputs, outputs, sized_by=new.values()), list(captured)
