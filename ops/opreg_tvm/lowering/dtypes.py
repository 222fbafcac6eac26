"""Lowerings that compute in a wider dtype, where TVM lacks the narrow one or would sum in it."""

from collections.abc import Callable
from typing import Any

import numpy as np

import opreg
from opreg import Node, Value
from opreg_tvm.lowering.table import again, cast, lowers

# TVM's kernels fail on bool for these.
_ORDERED = """argmax argmin equal greater greater_equal isfinite isinf isnan less less_equal max maximum min minimum
not_equal"""
# opreg sums narrow floats in float32 for these, or LLVM has no such function for them.
_SUMMING = """atan2 collapse_sum_like collapse_sum_to cumprod cumsum einsum mean prod std sum variance nn.attention
nn.attention_bias nn.adaptive_avg_pool1d nn.adaptive_avg_pool2d nn.adaptive_avg_pool3d nn.avg_pool1d nn.avg_pool2d
nn.avg_pool3d nn.batch_norm nn.cross_entropy_with_logits nn.group_norm nn.instance_norm nn.layer_norm nn.log_softmax
nn.nll_loss nn.rms_norm nn.softmax vision.roi_align vision.roi_pool acos acosh asin asinh atan atanh cosh sinh tan"""
_SORTING = "argsort", "median", "sort", "topk"
_PRODUCTS = "matmul", *(f"nn.conv{rank}d{kind}" for rank in (1, 2, 3) for kind in ("", "_transpose"))


def _is_float(dtype: np.dtype[Any]) -> bool:
    return opreg.dtype_kind(dtype) == "float"


def _converted(node: Node, wide: Callable[[np.dtype[Any]], Any], **changes: Any) -> Any:
    """Call a node's op on inputs in other dtypes, and cast the results back. Return None if nothing changes."""

    def convert(given: Any) -> Any:
        return cast(given, wide(given.dtype)) if isinstance(given, Value) else given and tuple(map(convert, given))

    inputs = tuple(map(convert, node.inputs))
    if inputs == node.inputs and not changes:
        return None
    results = again(node, *inputs, **changes)
    return [cast(new, old.dtype) for new, old in zip([results] if node.single else results, node.outputs)]


@lowers(*_ORDERED.split())
def booleans(node: Node, attrs: Any, *inputs: Value) -> Any:
    return _converted(node, lambda dtype: "uint8" if dtype == np.bool else dtype)


@lowers(*_SUMMING.split())
def narrow_floats(node: Node, attrs: Any, *inputs: Any) -> Any:
    def wide(dtype: np.dtype[Any]) -> Any:
        return "float32" if _is_float(dtype) and dtype.itemsize < 4 else dtype

    dtype = getattr(attrs, "dtype", None)
    return _converted(node, wide, **{} if dtype is None or wide(dtype) == dtype else {"dtype": "float32"})


@lowers(*_SORTING)
def sort_keys(node: Node, attrs: Any, x: Value) -> Any:
    """TVM's runtime sorts signed numbers of 32 and 64 bits."""

    def wide(dtype: np.dtype[Any]) -> Any:
        if dtype.name in ("int32", "int64", "float32", "float64"):
            return dtype
        return "float32" if _is_float(dtype) else "int64"

    if x.dtype == np.uint64:
        raise opreg.UnsupportedError("TVM's runtime does not sort uint64")
    usual = getattr(attrs, "dtype", np.dtype("int64")).name in ("int32", "int64")
    return _converted(node, wide, **{} if usual else {"dtype": "int64"})


@lowers(*_PRODUCTS)
def products(node: Node, attrs: Any, *inputs: Value) -> Any:
    """TVM's convolutions ignore out_dtype, and its products sum narrow floats as they are."""
    dtypes = [value.dtype for value in (*inputs, *node.outputs)]
    wide = dtypes[-1]
    if _is_float(wide):
        wide = np.dtype("float64" if any(dtype.itemsize == 8 for dtype in dtypes) else "float32")
    return None if set(dtypes) == {wide} else _converted(node, lambda _: wide, out_dtype=None)
