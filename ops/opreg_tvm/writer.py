"""Writes as Relax functions a graph whose nodes all have a counterpart."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext

import numpy as np
import tvm
import tvm_ffi
from tvm import relax

from opreg import Dim, DimLike, Graph, Node, TensorType, UnsupportedError, Value
from opreg_tvm.calls import OUTPUT_NAMES, write_call
from opreg_tvm.control import WRITERS
from opreg_tvm.dims import Symbols, to_prim, with_sizes
from opreg_tvm.exporters import EXPORTERS
from opreg_tvm.untyped import BlockBuilder, Expr, IRModule, PrimExpr, RelaxType


def write_module(graph: Graph) -> IRModule:
    """Return the module for a graph."""
    if hidden := hidden_dims(graph):
        raise UnsupportedError(f"Relax needs each dim alone on some input's axis, but not so: {hidden}")
    writer = FunctionWriter(builder := relax.BlockBuilder())
    with builder.function("main", writer.parameters(graph.inputs), {OUTPUT_NAMES: list(graph.outputs)}):
        results = writer.write_graph(graph)
        builder.emit_func_output(results[0] if len(results) == 1 else results)
    return builder.get()


def dim_names(values: Iterable[Value]) -> set[str]:
    """Return the names in the shapes of some tensors."""
    return {name for value in values for dim in value.shape or () if isinstance(dim, Dim) for name in dim.names}


def hidden_dims(graph: Graph) -> list[str]:
    """List the names in the inputs' shapes that are not an axis's whole size, which is all that Relax solves for."""
    alone = {dim.name for value in graph.inputs.values() for dim in value.shape or () if isinstance(dim, Dim)}
    return sorted(dim_names(graph.inputs.values()) - alone)


def _is_unsafe_literal(value: Value) -> bool:
    """Whether TVM would simplify wrongly around a constant, if it stood in a call and not in a variable."""
    if value.data is None or value.shape != () or value.dtype.kind in "ib":
        return False
    # It takes a product with 0 for 0, even of NaN, and refuses to divide by one. In uint32 it loses a factor of -1.
    return value.dtype.kind == "u" or bool(value.data == 0)


class FunctionWriter:
    """Writes one function. `exporters.Writer` describes the methods that exporters use."""

    def __init__(self, builder: BlockBuilder) -> None:
        self.builder, self.symbols = builder, Symbols()
        self.exprs: dict[Value, Expr] = {}

    def expr(self, value: Value) -> Expr:
        if value not in self.exprs:
            constant = relax.const(tvm.runtime.tensor(np.array(value.data, order="C")))
            self.exprs[value] = self.builder.emit(constant) if _is_unsafe_literal(value) else constant
        return self.exprs[value]

    def size(self, dim: DimLike) -> PrimExpr:
        return to_prim(dim, self.symbols, self.builder)

    def type_of(self, given: TensorType) -> RelaxType:
        return relax.TensorType([self.size(dim) for dim in given.shape], given.dtype.name)

    def call_graph(self, graph: Graph, arguments: Sequence[Expr]) -> Expr:
        inner, hidden = FunctionWriter(self.builder), hidden_dims(graph)
        sizes = relax.Var("sizes", relax.ShapeType([inner.symbols[name] for name in hidden]))
        with self.builder.function("subgraph", [sizes, *inner.parameters(graph.inputs)], private=True):
            function = self.builder.emit_func_output(inner.write_graph(graph))
        return function(relax.ShapeExpr([self.symbols[name] for name in hidden]), *arguments)

    def parameters(self, inputs: Mapping[str, Value]) -> list[Expr]:
        """Return a variable for each input."""
        for name, value in inputs.items():
            shape = [to_prim(dim, self.symbols) for dim in value.shape]
            self.exprs[value] = relax.Var(name, relax.TensorType(shape, value.dtype.name))
        return [self.exprs[value] for value in inputs.values()]

    def write_graph(self, graph: Graph) -> list[Expr]:
        """Write a graph's nodes, and return its outputs."""
        # A dataflow block can hold no branch.
        with nullcontext() if graph.depth() else self.builder.dataflow():
            for value in graph.inputs.values():
                self.bind(value, self.exprs[value], graph.name_of(value))
            for node in graph.nodes:
                result = self.builder.normalize(self.call(node))
                if isinstance(result.ty, relax.TupleType):
                    result = self.builder.emit(result)
                for at, value in enumerate(node.outputs):
                    part = result[at] if isinstance(result.ty, relax.TupleType) else result
                    self.bind(value, self.builder.normalize(part), graph.name_of(value))
            emit = self.builder.emit if graph.depth() else self.builder.emit_output
            return [emit(self.expr(value)) for value in graph.outputs.values()]

    def call(self, node: Node) -> Expr:
        """Return the expression for a node's result: its exporter's, or else a call of Relax's op."""
        exporter = EXPORTERS.get(node.op)
        result = None if exporter is None else exporter(self, node)
        return WRITERS.get(node.op, write_call)(self, node) if result is None else result

    def bind(self, value: Value, result: Expr, name: str) -> None:
        """Make a variable of a tensor's name and type stand for it."""
        wanted = self.type_of(value.type)
        if not tvm_ffi.structural_equal(result.ty, wanted):
            # This binds the sizes that depend on data, and keeps opreg's form of the others.
            self.exprs[value] = with_sizes(self.builder, self.builder.emit(result, name), wanted, name)
        elif value not in self.exprs:
            self.exprs[value] = self.builder.emit(result, name)
