"""Reductions and running totals."""

from typing import Any

import opreg
import opreg_ops as ops
from opreg import Value
from opreg_onnx import NodeInfo, register_adapter

_KINDS = {
    f"Reduce{kind.title().replace('_', '')}": kind
    for kind in ("sum", "mean", "prod", "max", "min", "l1", "l2", "sum_square", "log_sum", "log_sum_exp")
}


def reduce(data: Value, axes: Any = None, *, keepdims: int, noop_with_empty_axes: int = 0, node: NodeInfo) -> Any:
    """The axes are an attribute before opset 18, or 13 for ReduceSum, and an input from then on."""
    kind: Any = _KINDS[node.op_type]
    axes = () if axes is None else axes
    noop = bool(noop_with_empty_axes)
    return ops.onnx.reduce(data, kind=kind, axes=axes, keepdims=bool(keepdims), noop_with_empty_axes=noop)


for _name in _KINDS:
    register_adapter(_name)(reduce)


@register_adapter("ArgMax")
@register_adapter("ArgMin")
def arg_extreme(data: Value, *, axis: int, keepdims: int, select_last_index: int = 0, node: NodeInfo) -> Any:
    op = opreg.get_op(node.op_type.lower())
    return op(data, axis=axis, keepdims=bool(keepdims), select_last_index=bool(select_last_index))


@register_adapter("CumSum")
@register_adapter("CumProd")
def accumulate(x: Value, axis: Any, *, exclusive: int, reverse: int, node: NodeInfo) -> Any:
    kind: Any = node.op_type.removeprefix("Cum").lower()
    return ops.onnx.accumulate(x, kind=kind, axis=axis, exclusive=bool(exclusive), reverse=bool(reverse))


@register_adapter("LogCumSumExp")
def log_cum_sum_exp(x: Value, *, axis: int) -> Any:
    return ops.onnx.accumulate(x, kind="log_sum_exp", axis=axis)
