"""Reductions and running totals."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import opreg_ops as ops
from opreg import Value
from opreg_onnx import NodeInfo, register_adapter

_REDUCTIONS: dict[str, Callable[..., Value]] = {
    "ReduceL1": partial(ops.onnx.reduce, kind="l1"),
    "ReduceL2": partial(ops.onnx.reduce, kind="l2"),
    "ReduceLogSum": partial(ops.onnx.reduce, kind="log_sum"),
    "ReduceLogSumExp": partial(ops.onnx.reduce, kind="log_sum_exp"),
    "ReduceMax": partial(ops.onnx.reduce, kind="max"),
    "ReduceMean": partial(ops.onnx.reduce, kind="mean"),
    "ReduceMin": partial(ops.onnx.reduce, kind="min"),
    "ReduceProd": partial(ops.onnx.reduce, kind="prod"),
    "ReduceSum": partial(ops.onnx.reduce, kind="sum"),
    "ReduceSumSquare": partial(ops.onnx.reduce, kind="sum_square"),
}


def reduce(
    data: Value,
    axes: Value | tuple[int, ...] | None = None,
    *,
    keepdims: int,
    noop_with_empty_axes: int = 0,
    node: NodeInfo,
) -> Value:
    """The axes are an attribute before opset 18, or 13 for ReduceSum, and an input from then on."""
    op = _REDUCTIONS[node.op_type]
    axes = () if axes is None else axes
    return op(data, axes=axes, keepdims=bool(keepdims), noop_with_empty_axes=bool(noop_with_empty_axes))


for _name in _REDUCTIONS:
    register_adapter(_name)(reduce)


@register_adapter("ArgMax")
@register_adapter("ArgMin")
def arg_extreme(data: Value, *, axis: int, keepdims: int, select_last_index: int = 0, node: NodeInfo) -> Value:
    kind: Literal["max", "min"] = "max" if node.op_type == "ArgMax" else "min"
    return ops.onnx.arg_reduce(
        data, kind=kind, axis=axis, keepdims=bool(keepdims), select_last_index=bool(select_last_index)
    )


@register_adapter("CumSum")
@register_adapter("CumProd")
def accumulate(x: Value, axis: Value, *, exclusive: int, reverse: int, node: NodeInfo) -> Value:
    kind: Literal["sum", "prod"] = "sum" if node.op_type == "CumSum" else "prod"
    return ops.onnx.accumulate(x, kind=kind, axis=axis, exclusive=bool(exclusive), reverse=bool(reverse))


@register_adapter("LogCumSumExp")
def log_cum_sum_exp(x: Value, *, axis: int) -> Value:
    return ops.onnx.accumulate(x, kind="log_sum_exp", axis=axis)
