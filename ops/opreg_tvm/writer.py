"""Writes a graph as a Relax module."""

import re
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm import relax, tirx

import opreg
import opreg_ops as ops
from opreg import Dim, Node, TensorType, UnsupportedError, Value
from opreg_tvm.calls import OUTPUT_NAMES, relax_name, write_call
from opreg_tvm.dims import to_prim
from opreg_tvm.lowering import lower, open_fields
from opreg_tvm.trial import check_lowers, check_types


def write_module(graph: opreg.Graph) -> Any:
    """Return the module for a graph."""
    if not isinstance(graph, opreg.Graph):
        raise opreg.ArgumentError(f"to_relax needs a Graph, got {type(graph).__name__}")
    return _Writer(graph).module()


def _names(dims: Iterable[Any]) -> set[str]:
    return {name for dim in dims if isinstance(dim, Dim) for name in dim.names}


class _Symbols(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        return self.setdefault(name, tirx.Var(name, "int64"))


class _Writer:
    def __init__(self, graph: opreg.Graph) -> None:
        self.graph, self.builder, self.symbols = graph, relax.BlockBuilder(), _Symbols()
        self.exprs: dict[Value, Any] = {}
        self.names = {value: graph.name_of(value) for value in graph.tensors.values()}
        self.tried: set[Hashable] = set()
        self.refused: dict[str, list[str]] = {}

    def module(self) -> Any:
        graph, builder = self.graph, self.builder
        shapes = [dim for value in graph.inputs.values() for dim in value.type.shape or ()]
        if hidden := _names(shapes) - {dim.name for dim in shapes if isinstance(dim, Dim)}:
            raise UnsupportedError(f"Relax needs each dim alone on some input's axis, but not so: {sorted(hidden)}")
        if complex_ones := [name for name, value in graph.tensors.items() if value.dtype.kind == "c"]:
            raise UnsupportedError(f"Relax has no complex dtypes, which {opreg.brief(complex_ones)[1:-1]} need")
        for name, value in graph.inputs.items():
            self.exprs[value] = relax.Var(name, self.type_of(value.type))
        with builder.function("main", list(self.exprs.values()), {OUTPUT_NAMES: list(graph.outputs)}):
            with builder.dataflow():
                # A node that brings in a dim is needed even if only that dim is used.
                wanted = [*graph.outputs.values(), *(node.outputs[0] for node in graph.nodes if node.fresh)]
                for node in self.pending(wanted):
                    self.write_or_refuse(node)
                results = [builder.emit_output(self.expr(value)) for value in graph.outputs.values()]
            builder.emit_func_output(results[0] if len(results) == 1 else results)
        if self.refused:
            lines = [f"\n  {why} (at {opreg.brief(names)[1:-1]})" for why, names in self.refused.items()]
            raise UnsupportedError(f"the graph has no counterpart in Relax:{''.join(lines)}")
        return builder.get()

    def type_of(self, given: TensorType) -> Any:
        shape = [to_prim(dim, self.symbols) for dim in given.shape] if given.has_rank else None
        return relax.TensorType(shape, given.dtype.name)

    def expr(self, value: Any) -> Any:
        if not isinstance(value, Value):
            return value and [self.expr(entry) for entry in value]
        if value not in self.exprs:
            self.exprs[value] = relax.const(tvm.runtime.tensor(np.array(value.data, order="C")))
        return self.exprs[value]

    def pending(self, values: Sequence[Value]) -> list[Node]:
        """List the unwritten nodes behind some values. One that only feeds a known attribute is left out."""
        found: set[Node] = set()
        stack = list(values)
        while stack:
            value = stack.pop()
            if (node := value.producer) and node not in found and value not in self.exprs:
                found.add(node)
                stack += node.operands[: len(node.operands) - len(node.late)]
                stack += [node.late[name] for name in open_fields(node)]
                stack += [v for v in node.late.values() if _names(v.type.contents or ()) - self.symbols.keys()]
        return sorted(found, key=lambda node: node.serial)

    def write_or_refuse(self, node: Node) -> None:
        try:
            self.write(node)
        except UnsupportedError as error:
            if all(value.data is not None for value in node.outputs):
                return
            self.refused.setdefault(f"{node.op.name}: {error}", []).append(self.graph.name_of(node))
            # Stand-ins let the search go on, so that one error names everything.
            self.exprs |= {value: relax.Var("refused", self.type_of(value.type)) for value in node.outputs}

    def write(self, node: Node) -> None:
        if node.outputs[0] in self.exprs:
            return
        if not all(value.type.has_rank for value in (*node.operands, *node.outputs)):
            raise UnsupportedError("TVM compiles nothing whose rank is unknown")
        others = lower(node)
        if others is None:
            results = self.call(node)
        else:
            for other, value in zip(others, node.outputs):
                if value in self.names:
                    self.names.setdefault(other, self.names[value])
            for inner in self.pending(others):
                self.write(inner)
            results = [self.expr(other) for other in others]
        for value, result in zip(node.outputs, results, strict=True):
            wanted = self.type_of(value.type)
            # This binds the sizes that depend on data, and keeps opreg's form of the others.
            if not tvm_ffi.structural_equal(result.ty, wanted):
                result = self.builder.match_cast(result, wanted, self.names.get(value, ""))
            self.exprs[value] = result

    def call(self, node: Node) -> list[Any]:
        name = "reshape" if node.op is ops.reshape_like else relax_name(node.op)
        if name is None:
            raise UnsupportedError("Relax has no such op")
        if fields := open_fields(node):
            node = self.with_sizes_read(node, fields)
        tensors = [self.expr(value) for value in node.inputs]
        try:
            call = self.builder.normalize(write_call(node, name, tensors, self.symbols))
            check_types(node, call.ty)
            key = node.op, node.attrs, tuple(value.type for value in node.operands)
            if key not in self.tried:
                check_lowers(node, call, list(self.symbols.values()))
                self.tried.add(key)
        except opreg.OpregError:
            raise
        except Exception as error:  # TVM refuses with errors of many classes.
            said = re.sub(r'ir\.Op\(.*?name="([\w.]+)".*?support_level=\d+\)', r"\1", " ".join(str(error).split()))
            raise UnsupportedError(f"TVM says: {said[:300] or type(error).__name__}") from error
        if name == "shape_of":
            call = relax.op.shape_to_tensor(call)
        if not isinstance(call.ty, relax.TupleType):
            return [self.builder.emit(call, self.names.get(node.outputs[0], ""))]
        results = self.builder.emit(call)
        return [self.builder.emit(results[at], self.names.get(value, "")) for at, value in enumerate(node.outputs)]

    def with_sizes_read(self, node: Node, fields: Sequence[str]) -> Node:
        """Return a node in which variables stand for the sizes that a run reads from tensors."""
        given = node.attrs.field_values()
        for field in fields:
            value = node.late[field]
            is_size = node.op.late_fields[field].bounds.get("ge") == 0 and value.dtype.kind in "iu"
            if not is_size or value.type.static_shape is None:
                raise UnsupportedError(f"Relax needs {field} when it builds, but a run computes it")
            vector = ops.astype(ops.reshape(value, shape=(value.type.size,)), dtype="int64")
            for inner in self.pending([vector]):
                self.write(inner)
            sizes = [Dim(f"{field}.{len(self.symbols)}.{at}") for at in range(int(value.type.size))]
            shape = relax.ShapeType([to_prim(size, self.symbols) for size in sizes])
            self.builder.match_cast(relax.op.tensor_to_shape(self.expr(vector)), shape)
            given[field] = tuple(sizes) if isinstance(given[field], tuple) else sizes[0]
        result = node.op.node(*node.inputs, **given)
        made: Node = (result if node.single else result[0]).producer
        return made
