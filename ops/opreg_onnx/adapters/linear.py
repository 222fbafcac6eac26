"""Adapters for linear algebra."""

import opreg_ops as ops
from opreg import Value
from opreg_onnx import register_adapter


@register_adapter("Gemm")
def gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
    broadcast: int = 0,
) -> Value:
    """`broadcast` only permits, before opset 7, what is always allowed here."""
    return ops.onnx.gemm(a, b, c, alpha=alpha, beta=beta, trans_a=bool(transA), trans_b=bool(transB))


@register_adapter("Einsum")
def einsum(*inputs: Value, equation: str) -> Value:
    return ops.einsum(inputs, subscripts=equation.replace(" ", ""))
