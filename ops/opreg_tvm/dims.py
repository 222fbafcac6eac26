"""Converts between symbolic dims and TVM's scalar expressions."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import tvm
from tvm import relax, tirx

import opreg
from opreg import Dim, DimLike
from opreg_ops.helpers.formulas import scalar
from opreg_tvm.untyped import BlockBuilder, Expr, PrimExpr, RelaxType

_TO_TVM: dict[str, Callable[[PrimExpr, PrimExpr], PrimExpr]] = {
    "floordiv": tirx.FloorDiv,
    "mod": tirx.FloorMod,
    "min": tirx.Min,
    "max": tirx.Max,
    "broadcast": lambda a, b: tirx.Select(tirx.EQ(a, _int64(1)), b, a),
    "or": lambda a, b: tirx.Select(tirx.EQ(a, _int64(0)), b, a),
}


class Symbols(dict[object, PrimExpr]):
    """The variables of one function: for the names in dims, and for the parts of dims that have their own."""

    def __missing__(self, name: object) -> PrimExpr:
        return self.setdefault(name, tirx.Var(name, "int64"))


def _int64(number: int) -> PrimExpr:
    return tirx.IntImm("int64", max(-(2**63), min(number, 2**63 - 1)))


def to_prim(dim: DimLike, symbols: Symbols, builder: BlockBuilder | None = None) -> PrimExpr:
    """Return a dim as an int64 expression.

    With a builder, each part that is more than a division by a number is bound to a variable, since TVM's simplifier
    crashes or stalls on such parts when they nest.
    """
    if not isinstance(dim, Dim):
        return _int64(dim)
    terms = []
    for atoms, times in dim.terms.items():
        factors = []
        for atom in atoms:
            if atom.kind == "name" or atom in symbols:
                factors.append(symbols[atom.name or atom])
                continue
            part = reduce(_TO_TVM[atom.kind], [to_prim(argument, symbols, builder) for argument in atom.args])
            if builder is not None and not (atom.kind in ("floordiv", "mod") and isinstance(atom.args[1], int)):
                part = symbols[atom] = _in_a_variable(part, atom.low, atom.high, builder)
            factors.append(part)
        terms.append(reduce(operator.mul, [*factors, _int64(times)]))
    return reduce(operator.add, terms)


def _in_a_variable(expr: PrimExpr, low: float, high: float, builder: BlockBuilder) -> PrimExpr:
    """Write an expression with these bounds in new variables, which TVM takes to be at least 0."""

    def variable(size: PrimExpr) -> PrimExpr:
        made = tirx.Var("size", "int64")
        # Without the step through an unknown size, a later pass would put the expression back.
        unknown = builder.match_cast(builder.emit(relax.ShapeExpr([size])), relax.ShapeType(ndim=1))
        builder.match_cast(unknown, relax.ShapeType([made]))
        return made

    if low > -(2**31):
        least = _int64(int(min(low, 0)))
        return variable(expr - least) + least
    if high < 2**31:
        return _int64(int(high)) - variable(_int64(int(high)) - expr)
    return variable(tirx.Max(expr, _int64(0))) - variable(tirx.Max(-expr, _int64(0)))


def with_sizes(builder: BlockBuilder, tensor: Expr, wanted: RelaxType, name: str = "") -> Expr:
    """Return a variable of another type for a tensor, which binds the new variables in its sizes."""
    # Without the step through unknown sizes, a later pass would put one side's variables in place of the other's.
    unknown = builder.match_cast(tensor, relax.TensorType(ndim=wanted.ndim, dtype=wanted.dtype))
    return builder.match_cast(unknown, wanted, name)


def _less(a: DimLike, b: DimLike) -> DimLike:
    return opreg.dim_min(opreg.dim_max(b - a, 0), 1)


def _truncated(a: DimLike, b: DimLike) -> DimLike:
    return abs(a) // abs(b) * (1 - 2 * _less(a, 0)) * (1 - 2 * _less(b, 0))


# Each operator on dims, where a truth is 0 or 1, and the op that does the same on tensors.
_FROM_TVM: dict[type, tuple[Callable[[DimLike, DimLike], DimLike], str]] = {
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


def from_prim(expr: PrimExpr, variable: Callable[[PrimExpr], Any]) -> Any:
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
    tensors = [scalar(value, str(part.ty)) for value, part in zip(values, parts)]
    if isinstance(expr, tirx.Cast):
        return scalar(tensors[0], str(expr.ty))
    return opreg.get_op(_FROM_TVM[type(expr)][1] if len(parts) == 2 else "where")(*tensors)


def _operands(expr: PrimExpr) -> list[PrimExpr]:
    if type(expr) in _FROM_TVM:
        return [expr.a, expr.b]
    if isinstance(expr, tirx.Cast):
        return [expr.value]
    if isinstance(expr, tirx.Select):
        return [expr.condition, expr.true_value, expr.false_value]
    if isinstance(expr, tvm.ir.Call) and expr.op.name.endswith(".if_then_else"):
        return list(expr.args)
    raise opreg.UnsupportedError(f"the scalar expression {expr}")


def _on_dims(expr: PrimExpr, dims: list[DimLike]) -> DimLike:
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
