"""Computes symbolic dims in a graph, from the shapes of its tensors."""

import functools
import operator
from collections.abc import Callable, Sequence

import opreg
import opreg_ops as ops
from opreg import Dim, DimLike, Graph, TensorType, Value, rules

_FUNCTIONS: dict[str, Callable[[Value, Value], Value]] = {
    "floordiv": lambda a, b: (a - a % b) / b,
    "mod": operator.mod,
    "min": lambda a, b: ops.minimum(a, b),
    "max": lambda a, b: ops.maximum(a, b),
    "broadcast": lambda a, b: ops.where(a == 1, b, a),
    "or": lambda a, b: ops.where(a == 0, b, a),
}


def _shape(x: Value, start: int, end: int | None, length: DimLike) -> Value:
    from opreg_onnx.export.nodes import add_node

    return add_node("Shape", [x], {"start": start, "end": end}, [TensorType((length,), "int64")])[0]


def size_of(x: Value, axis: int) -> Value:
    """Return the size of an axis as a vector of one, be the rank known or not."""
    return _shape(x, axis, axis + 1 or None, 1)


def sizes_of(x: Value, start: int = 0, end: int | None = None) -> Value:
    """Return a slice of a tensor's shape as a vector, be the rank known or not."""
    return _shape(x, start, end, opreg.unknown_dim())


class Sizes:
    """The dims of one graph."""

    def __init__(self, graph: Graph) -> None:
        sources = [*graph.inputs.values(), *(x for node in graph.nodes if node.fresh for x in node.outputs)]
        self.holders = {dim: (x, axis) for x in reversed(sources) for axis, dim in enumerate(x.shape or ())}
        self.computed = functools.cache(self._compute)

    def vector(self, dims: Sequence[DimLike]) -> Value:
        """Return some dims as an int64 vector."""
        if rules.known(*dims):
            # Beyond int64 a bound means no more than its limit does.
            return opreg.constant([min(max(int(dim), -(2**63)), 2**63 - 1) for dim in dims], "int64")
        parts = [self.computed(dim) if isinstance(dim, Dim) else self.vector([dim]) for dim in dims]
        return ops.concat(parts) if len(parts) > 1 else parts[0]

    def _compute(self, dim: Dim) -> Value:
        if dim.name:
            if dim not in self.holders:
                raise opreg.UnsupportedError(f"no input has an axis of size {dim.name}")
            return size_of(*self.holders[dim])
        terms = []
        for atoms, coefficient in dim.terms.items():
            factors = [] if atoms and coefficient == 1 else [self.vector([coefficient])]
            for atom in atoms:
                arguments = [self.vector([argument]) for argument in atom.args or [Dim(atom.name)]]
                factors.append(functools.reduce(_FUNCTIONS[atom.kind], arguments) if atom.args else arguments[0])
            terms.append(functools.reduce(operator.mul, factors))
        return functools.reduce(operator.add, terms)
