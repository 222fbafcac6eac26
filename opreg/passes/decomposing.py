"""Passes that put decompositions in place of nodes."""

from collections.abc import Callable

from opreg.graph.decomposition import decompose_node
from opreg.graph.graph import Graph
from opreg.graph.values import Node
from opreg.passes.rewriter import rewrite


def decompose(graph: Graph, keep: Callable[[Node], object] | None = None) -> Graph:
    """Replace nodes by their decompositions, and those in turn, until only primitives and what `keep` accepts are left.

    A node also stays if its decomposition declines it.
    """

    def replace(node: Node) -> object:
        return None if node.op.is_primitive or (keep is not None and keep(node)) else decompose_node(node)

    return rewrite(graph, replace, fixpoint=True, reads_sizes=True)


def canonicalize(graph: Graph) -> Graph:
    """Give a graph the library's spelling, such as `nn.conv2d` for `onnx.conv`.

    It decomposes the ops whose op attribute `spelling` is true.
    """
    return decompose(graph, keep=lambda node: not node.op.get_attr("spelling"))
