"""The hook by which a plugin writes its own Relax for an op. It needs no TVM until a graph is converted."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias, TypeVar

import opreg
from opreg import DimLike, Graph, Node, TensorType, Value
from opreg_tvm.untyped import BlockBuilder, Expr, PrimExpr, RelaxType


class Writer(Protocol):
    """The Relax function that is being written, as an exporter sees it."""

    builder: BlockBuilder

    def expr(self, value: Value) -> Expr:
        """Return the expression for one of the node's inputs or late attributes."""

    def size(self, dim: DimLike) -> PrimExpr:
        """Return a dim as an int64 expression."""

    def type_of(self, given: TensorType) -> RelaxType:
        """Return a tensor type as Relax's."""

    def call_graph(self, graph: Graph, arguments: Sequence[Expr]) -> Expr:
        """Return a call of one of the node's subgraphs, which gives a tuple."""


Exporter: TypeAlias = Callable[[Writer, Node], Expr | None]
E = TypeVar("E", bound=Exporter)

EXPORTERS: opreg.Table[opreg.AnyOp, Exporter] = opreg.Table(owner="opreg_tvm")


def register_exporter(op: opreg.AnyOp) -> Callable[[E], E]:
    """Make the decorated function write an op's nodes in Relax, in place of Relax's own op or a decomposition.

    It gets a `Writer` and the node, and returns the expression for the result, which is a tuple for several, or None
    to decline. It is also called to try a node out, so it must change nothing but the writer.
    """
    if not isinstance(op, opreg.Op):
        raise opreg.ArgumentError(f"register_exporter needs an op, got {opreg.brief(op)}")

    def register(exporter: E) -> E:
        EXPORTERS.register(op, exporter, f"a Relax exporter for {op.name}")
        return exporter

    return register
