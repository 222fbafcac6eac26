"""A graph as a Graphviz picture."""

import html
from typing import TYPE_CHECKING, Any

from opreg.attrs.fields import format_value, is_subgraph
from opreg.base.errors import PluginError
from opreg.base.text import printable
from opreg.graph.printing import shown_attrs
from opreg.graph.values import Node, Value

if TYPE_CHECKING:
    from opreg.graph.graph import Graph

# Graphviz takes seconds beyond this, and a notebook would wait for it.
_MOST_NODES_IN_A_CELL = 300
_LONGEST_LINE = 120


def to_dot(graph: "Graph") -> str:
    """Return DOT source with a box for each node. A constant is a line in the boxes that read it."""
    import graphviz

    font = {"fontname": "Helvetica", "fontsize": "10"}
    box = {"shape": "box", "style": "rounded,filled", "fillcolor": "#f4f6f8", "color": "#8895a3", "margin": "0.15,0.06"}
    dot = graphviz.Digraph("opreg", graph_attr={"ranksep": "0.3", **font}, node_attr=font | box, edge_attr=font)
    _draw(dot, graph, "n")
    return str(dot.source)


def to_svg(graph: "Graph") -> str:
    """Lay the graph out with Graphviz's `dot` program."""
    import graphviz

    try:
        return str(graphviz.pipe_string("dot", "svg", to_dot(graph), encoding="utf-8", quiet=True))
    except graphviz.ExecutableNotFound:
        raise PluginError("drawing needs Graphviz's dot program; install Graphviz, or write a .dot file") from None
    except graphviz.CalledProcessError as error:
        raise PluginError(f"Graphviz could not draw the graph: {error.stderr}") from None


def notebook_forms(graph: "Graph") -> dict[str, str]:
    """Return the graph by MIME type: as text, and as a picture if it is small and Graphviz is there."""
    forms = {"text/plain": str(graph)}
    try:
        return forms | {"image/svg+xml": to_svg(graph)} if len(graph.nodes) <= _MOST_NODES_IN_A_CELL else forms
    except PluginError:
        return forms


def _draw(dot: Any, graph: "Graph", prefix: str) -> dict[str, str]:
    """Add a graph's boxes, and return those of its outputs. Boxes are numbered, so names appear only in labels."""
    boxes: dict[Value, str] = {}
    for index, (name, value) in enumerate(graph.inputs.items()):
        boxes[value] = f"{prefix}_in{index}"
        dot.node(boxes[value], _label(name, [str(value.type)]), fillcolor="#dbeafe")
    for index, node in enumerate(graph.nodes):
        box = f"{prefix}_{index}"
        dot.node(box, _label(node.op.name, _details(graph, node)))
        for role, value in _roles(node):
            if value in boxes:
                several = value.producer and len(value.producer.outputs) > 1
                words = [graph.name_of(value)] * bool(several) + [role] * (len(node.operands) > 1)
                dot.edge(boxes[value], box, f"< {_escaped(': '.join(words))} >")
        boxes |= dict.fromkeys(node.outputs, box)
        inner = {key: value for key, value in node.fixed_attrs.items() if is_subgraph(value)}
        for number, (key, subgraph) in enumerate(inner.items()):
            with dot.subgraph(name=f"cluster_{box}_{number}", graph_attr={"label": _label(key, [])}) as cluster:
                results = _draw(cluster, subgraph, f"{box}_{number}")
            for result in results.values():
                dot.edge(result, box, style="dashed")
    outputs = {name: f"{prefix}_out{index}" for index, name in enumerate(graph.outputs)}
    for name, value in graph.outputs.items():
        dot.node(outputs[name], _label(name, [str(value.type)]), fillcolor="#dcfce7")
        if value in boxes:
            dot.edge(boxes[value], outputs[name])
    return outputs


def _roles(node: Node) -> list[tuple[str, Value]]:
    roles = []
    for name, given in zip(node.op.inputs, node.inputs):
        if isinstance(given, tuple):
            roles += [(f"{name}[{index}]", value) for index, value in enumerate(given)]
        elif given is not None:
            roles.append((name, given))
    return [*roles, *node.late.items()]


def _details(graph: "Graph", node: Node) -> list[str]:
    return [
        *(f"{key}={format_value(value)}" for key, value in shown_attrs(node).items() if not is_subgraph(value)),
        *(f"{role}={format_value(value.data)}" for role, value in _roles(node) if value.is_constant),
        *(f"→ {_short(graph.name_of(value))}: {value.type}" for value in node.outputs),
    ]


def _label(title: str, lines: list[str]) -> str:
    return f"<<b>{_escaped(title)}</b>{''.join(f'<br/>{_escaped(line)}' for line in lines)}>"


def _short(text: str, length: int = _LONGEST_LINE // 2) -> str:
    return text if len(text) <= length else f"{text[: length // 2]}…{text[-length // 2 :]}"


def _escaped(text: str) -> str:
    # Graphviz expands \N and its kin even in HTML labels.
    return html.escape(printable(_short(text, _LONGEST_LINE))).replace("\\", "\\\\")
