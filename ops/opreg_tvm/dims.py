"""Converts between symbolic dims and TVM's scalar expressions."""

import operator
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import tvm
from tvm import tirx

import opreg
import opreg_ops as ops
from opreg import Dim, DimLike, Value

_TO_TVM: dict[str, Callable[[Any, Any], Any]] = {
    "floordiv": tirx.FloorDiv,
    "mod": tirx.FloorMod,
    "min": tirx.Min,
    "max": tirx.Max,
    "broadcast": lambda a, b: tirx.Select(tirx.EQ(a, to_prim(1, {})), b, a),
    "or": lambda a, b: tirx.Select(tirx.EQ(a, to_prim(0, {})), b, a),
}


def to_prim(dim: DimLike, symbols: Mapping[str, Any]) -> Any:
    """Return a dim as an int64 expression in the variables that stand for its names."""
    if not isinstance(dim, Dim):
        return tirx.IntImm("int64", max(-(2**63), min(dim, 2**63 - 1)))

    def factor(atom: Any) -> Any:
        if atom.kind == "name":
            return symbols[atom.name]
        return reduce(_TO_TVM[atom.kind], [to_prim(argument, symbols) for argument in atom.args])

    terms = [reduce(operator.mul, [*map(factor, atoms), to_prim(times, {})]) for atoms, times in dim.terms.items()]
    return reduce(operator.add, terms)


def _less(a: DimLike, b: DimLike) -> DimLike:
    return opreg.dim_min(opreg.dim_max(b - a, 0), 1)


def _truncated(a: DimLike, b: DimLike) -> DimLike:
    return abs(a) // abs(b) * (1 - 2 * _less(a, 0)) * (1 - 2 * _less(b, 0))


# Each operator on dims, where a truth is 0 or 1, and the op that does the same on tensors.
_FROM_TVM: dict[type, tuple[Callable[[Any, Any], Any], str]] = {
    tirx.Add: (operator.add, "add"),
    tirx.Sub: (operator.sub, "subtract"),
    tirx.Mul: (operator.mul, "multiply"),
    tirx.Div: (_truncated, "divide"),
    tirx.Mod: (lambda a, b: a - b * _truncated(a, b), "mod"),
    tirx.FloorDiv: (operator.floordiv, "floor_divide"),
    tirx.FloorMod: (operator.mod, "floor_mod"),
    tirx.Min: (opreg.dim_min, "minimum"),
    tirx.Max: (opreg.dim_max, "maximum"),
    tirx.LT: (_less, "less"),
    tirx.LE: (lambda a, b: _less(a, b + 1), "less_equal"),
    tirx.GT: (lambda a, b: _less(b, a), "greater"),
    tirx.GE: (lambda a, b: _less(b, a + 1), "greater_equal"),
    tirx.EQ: (lambda a, b: _less(abs(a - b), 1), "equal"),
    tirx.NE: (lambda a, b: _less(0, abs(a - b)), "not_equal"),
    tirx.And: (opreg.dim_min, "logical_and"),
    tirx.Or: (opreg.dim_max, "logical_or"),
}


def scalar_tensor(scalar: Any, dtype: str) -> Value:
    """Return a number, a dim or a scalar tensor as a tensor of a dtype."""
    if isinstance(scalar, Dim):
        scalar = ops.reshape(ops.arange.node(start=scalar, end=scalar + 1), shape=())
    tensor: Value = scalar if isinstance(scalar, Value) else opreg.constant(scalar, dtype)
    return tensor if tensor.dtype == opreg.as_dtype(dtype) else ops.astype(tensor, dtype=dtype)


def from_prim(expr: Any, variable: Callable[[Any], Any]) -> Any:
    """Return a scalar expression as a number or a dim, or as a scalar tensor if only a run can work it out."""
    if isinstance(expr, tirx.IntImm | tirx.FloatImm):
        return bool(expr.value) if str(expr.ty) == "bool" else expr.value
    if isinstance(expr, tvm.ir.Var):
        return variable(expr)
    parts = _operands(expr)
    values = [from_prim(part, variable) for part in parts]
    values = [int(value) if type(value) is bool else value for value in values]
    if all(isinstance(value, int | Dim) for value in values) and "float" not in str(expr.ty):
        return _on_dims(expr, values)
    tensors = [scalar_tensor(value, str(part.ty)) for value, part in zip(values, parts)]
    if isinstance(expr, tirx.Cast):
        return scalar_tensor(tensors[0], str(expr.ty))
    return opreg.get_op(_FROM_TVM[type(expr)][1] if len(parts) == 2 else "where")(*tensors)


def _operands(expr: Any) -> list[Any]:
    if type(expr) in _FROM_TVM:
        return [expr.a, expr.b]
    if isinstance(expr, tirx.Cast):
        return [expr.value]
    if isinstance(expr, tirx.Select):
        return [expr.condition, expr.true_value, expr.false_value]
    if isinstance(expr, tvm.ir.Call) and expr.op.name.endswith(".if_then_else"):
        return list(expr.args)
    raise opreg.UnsupportedError(f"the scalar expression {expr}")


def _on_dims(expr: Any, dims: list[Any]) -> Any:
    if len(dims) == 1:
        return _less(0, abs(dims[0])) if str(expr.ty) == "bool" else dims[0]
    if len(dims) == 2:
        return _FROM_TVM[type(expr)][0](*dims)
    truth, chosen, other = dims
    if isinstance(other, Dim) and truth == _less(abs(other), 1):
        return opreg.dim_or(other, chosen)
    if isinstance(other, Dim) and isinstance(chosen, Dim) and truth == _less(abs(other - 1), 1):
        return opreg.dim_broadcast(other, chosen)
    return other + truth * (chosen - other)
