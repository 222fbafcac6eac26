"""Passes: functions from a graph to a new one, and the base that they are written on."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

from opreg.attrs.structural import key_of
from opreg.base.errors import ArgumentError, NotFoundError, OpregError, ShapeError, brief, suggest
from opreg.graph.graph import Graph
from opreg.graph.nodes import fresh_dims, remake
from opreg.graph.values import Node, Value, constant
from opreg.registry.inference import as_tuple
from opreg.registry.late import dim_names, map_dims
from opreg.registry.signature import map_tensors
from opreg.runtime.program import has_state
from opreg.shapes.algebra import substitute_dim
from opreg.shapes.dims import Dim, DimLike
from opreg.shapes.types import TensorType

__all__ = ["eliminate_common_subexpressions", "fold_constants", "rewrite", "visit", "with_input_types"]


def visit(graph: Graph, visitor: Callable[[Node], object]) -> None:
    """Call `visitor` on each node in running order, and after a node on the nodes of its subgraphs."""
    for node in graph.nodes:
        visitor(node)
        for value in node.fixed_attrs.values():
            if isinstance(value, Graph):
                visit(value, visitor)


def rewrite(graph: Graph, replace: Callable[[Node], Any]) -> Graph:
    """Map a graph's nodes to new ones.

    `replace` gets each node, in order, already rebuilt on the new values of its inputs. It returns None to keep the
    node, or what stands for its outputs: a value or an array, or a tuple of them. New tensors take the old names.
    """
    return _rebuild(graph, graph.inputs, {}, replace)


def with_input_types(graph: Graph, types: Mapping[str, TensorType]) -> Graph:
    """Infer a graph again for other types of some inputs. A dim that gets replaced is replaced everywhere."""
    dims: dict[str, DimLike] = {}
    for name, new in types.items():
        if name not in graph.inputs:
            raise NotFoundError(f"the graph has no input {brief(name)}{suggest(name, graph.inputs)}")
        old = graph.inputs[name].type
        if old.has_rank and new.has_rank and old.rank != new.rank:
            raise ShapeError(f'input "{name}" is {old}, which cannot become {new}')
        for dim, other in zip(old.shape or (), new.shape or ()):
            if isinstance(dim, Dim) and dim.name:
                dims.setdefault(dim.name, other)
    inputs = {}
    for name, value in graph.inputs.items():
        kept = map_dims(lambda dim: substitute_dim(dim, dims), value.type.shape)
        inputs[name] = Value(types.get(name) or TensorType(kept, value.dtype), None, None, name)
    return _rebuild(graph, inputs, dims, lambda node: None)


def _rebuild(
    graph: Graph, inputs: Mapping[str, Value], dims: dict[str, DimLike], replace: Callable[[Node], Any]
) -> Graph:
    new = {graph.inputs[name]: value for name, value in inputs.items()}
    new |= {old: constant(old.data).named(graph.name_of(old)) for old in graph.tensors.values() if old.is_constant}
    for node in graph.nodes:
        made = remake(node, new.__getitem__, dims, graph.name_of(node))
        chosen = replace(made)
        given = made.outputs if chosen is None else as_tuple(tuple(chosen) if isinstance(chosen, list) else chosen)
        if len(given) != len(node.outputs):
            raise ArgumentError(f"{node!r} has {len(node.outputs)} outputs, but {len(given)} replace them")
        outputs = [value if isinstance(value, Value) else constant(value) for value in given]
        for old, value in zip(node.outputs, outputs):
            new[old] = value if value.name else value.named(graph.name_of(old))
        dims |= fresh_dims(node.fresh, outputs)
    return Graph(inputs.values(), {name: new[value] for name, value in graph.outputs.items()})


def fold_constants(graph: Graph) -> Graph:
    """Replace each node whose results are the same in every run by constants."""

    def fold(node: Node) -> Any:
        if all(output.data is not None for output in node.outputs):
            return tuple(output.data for output in node.outputs)
        if has_state(node) or dim_names(node.attrs) or not all(value.is_constant for value in node.operands):
            return None
        try:
            return node.op(*map_tensors(lambda value: value.data, node.inputs), **node.fixed_attrs)
        except OpregError as error:
            raise error.at(f'node "{node.label}"') from error.__cause__

    return rewrite(graph, fold)


def eliminate_common_subexpressions(graph: Graph) -> Graph:
    """Merge the nodes that apply the same op, with equal attributes, to the same values or to equal constants."""
    first: dict[Hashable, Node] = {}

    def identity(value: Value) -> Hashable:
        return frozenset([key_of(value.data)]) if value.is_constant else value

    def merge(node: Node) -> Any:
        if has_state(node):
            return None
        key = node.op, key_of(node.fixed_attrs), map_tensors(identity, node.inputs), tuple(node.late.items())
        return first.setdefault(key, node).outputs

    return rewrite(graph, merge)
