"""Closes the branches of Relax's `if`, which see the variables around them, into subgraphs."""

from collections.abc import Collection, Sequence
from typing import Any

import opreg
from opreg import Node, Value


def closed(
    results: Sequence[Value], outer: Collection[Value], sized: Sequence[Value]
) -> tuple[opreg.Graph, list[Value]]:
    """Return the graph that leads from outer values to some results, and the values to feed it.

    It always takes those in `sized`, whose shapes give the dims in attributes their values.
    """
    captured = dict.fromkeys(sized)
    nodes: set[Node] = set()
    stack = list(results)
    while stack:
        value = stack.pop()
        if value.is_constant or value.producer in nodes:
            continue
        if value in outer or value.producer is None:
            captured[value] = None
        else:
            nodes.add(value.producer)
            stack += value.producer.operands
    inputs = [opreg.input(f"outer_{at}", value.type.shape, value.dtype) for at, value in enumerate(captured)]
    new = dict(zip(captured, inputs))

    def inner(given: Any) -> Any:
        return new.get(given, given) if isinstance(given, Value) else given and tuple(map(inner, given))

    for node in sorted(nodes, key=lambda node: node.serial):
        late = {name: inner(value) for name, value in node.late.items()}
        made = node.op.node(*map(inner, node.inputs), **node.fixed_attrs, **late)
        new |= zip(node.outputs, [made] if node.single else made)
    return opreg.Graph(inputs, {f"result_{at}": inner(value) for at, value in enumerate(results)}), list(captured)
