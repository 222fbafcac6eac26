"""Elementwise ops of two tensors, which broadcast as in NumPy and need one dtype."""

import operator
from collections.abc import Callable

import numpy as np

import opreg
from opreg import Attrs, DimLike, TensorType, rules

__all__ = ["add", "divide", "multiply", "subtract"]


def _binary(
    name: str,
    doc: str,
    kernel: Callable[[np.ndarray, np.ndarray], np.ndarray],
    dtypes: tuple[str, ...] = ("real",),
    on_dims: Callable[[DimLike, DimLike], DimLike | None] | None = None,
) -> "opreg.Op[[]]":
    def infer(attrs: Attrs, x1: TensorType, x2: TensorType) -> TensorType:
        if x1.dtype != x2.dtype:
            rules.same_dtype(x1=x1, x2=x2)
        rules.check_dtype(x1, "x1", *dtypes)
        if x1.shape == x2.shape and None in (x1.contents, x2.contents):
            return x1
        result = TensorType(rules.broadcast_shapes(x1.shape, x2.shape), x1.dtype)
        return rules.map_contents(result, on_dims, x1, x2) if on_dims else result

    @opreg.register_op(name, infer=infer, doc=doc, mirrors=[f"relax.{name}"])
    def compute(attrs: Attrs, x1: np.ndarray, x2: np.ndarray) -> np.ndarray:
        return kernel(x1, x2)

    return compute


def _divide(x1: np.ndarray, x2: np.ndarray) -> np.ndarray:
    if opreg.dtype_kind(x1.dtype) == "float":
        return np.asarray(x1 / x2)
    if x1.size and not x2.all():
        raise opreg.InvalidValueError("x2 holds a 0, and integers cannot be divided by it")
    return np.asarray((x1 - np.fmod(x1, x2)) // x2)


def _truncated(a: DimLike, b: DimLike) -> DimLike:
    return a // b if (a >= 0) == (b >= 0) else -(-a // b)


add = _binary("add", "Add two tensors.", np.add, on_dims=operator.add)
subtract = _binary("subtract", "Subtract x2 from x1.", np.subtract, on_dims=operator.sub)
multiply = _binary("multiply", "Multiply two tensors.", np.multiply, on_dims=operator.mul)
divide = _binary("divide", "Divide x1 by x2. Integers stay integers, rounded toward zero.", _divide, on_dims=_truncated)
