"""Running sums and products."""

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Attrs, DimLike, Late, TensorType, Value, field, rules
from opreg_ops.helpers.dtypes import cast
from opreg_ops.helpers.gradients import chain
from opreg_ops.helpers.traits import set_pattern, set_trait, trait_of
from opreg_ops.kernels.reduce import scan

__all__ = ["ScanopAttrs", "cumprod", "cumsum"]


class ScanopAttrs(Attrs, type_key="relax.attrs.ScanopAttrs"):
    """Attributes of a running sum or product."""

    axis: Late[int | None] = field(default=None, doc="The axis to run along, or None to flatten the data first.")
    dtype: opreg.OptionalDType = field(default=None, doc="The dtype to convert the data to first, or None to keep it.")
    exclusive: bool = field(default=False, doc="Leave each element out of its own result, so that the first is 0 or 1.")


def infer_scan(attrs: ScanopAttrs, data: TensorType) -> TensorType:
    rules.check_dtype(data, "data", "real", "bool")
    if attrs.axis is not None and rules.known(attrs.axis):
        rules.axis(attrs.axis, data.rank)
    result = TensorType(
        (data.size,) if attrs.axis is None else data.shape, data.dtype if attrs.dtype is None else attrs.dtype
    )
    rules.check_dtype(result, "the result, which `dtype` sets,", "real")
    return result


def _scan(combine: np.ufunc, attrs: ScanopAttrs, data: np.ndarray) -> np.ndarray:
    dtype = data.dtype if attrs.dtype is None else attrs.dtype
    return scan(combine, cast(data.ravel() if attrs.axis is None else data, dtype), attrs.axis or 0, attrs.exclusive)


_SCAN = ["relax.attrs.ScanopAttrs", "relay.attrs.ScanopAttrs"]


@opreg.register_op("cumsum", attrs=ScanopAttrs, infer=infer_scan, mirrors=["relax.cumsum", *_SCAN])
def cumsum(attrs: ScanopAttrs, data: np.ndarray) -> np.ndarray:
    """Return the running sum along an axis. Integers wrap."""
    return _scan(np.add, attrs, data)


@opreg.register_op("cumprod", attrs=ScanopAttrs, infer=infer_scan, mirrors=["relax.cumprod", *_SCAN])
def cumprod(attrs: ScanopAttrs, data: np.ndarray) -> np.ndarray:
    """Return the running product along an axis. Integers wrap."""
    return _scan(np.multiply, attrs, data)


@trait_of("flops", cumsum, cumprod)
def _(attrs: ScanopAttrs, data: TensorType) -> DimLike | None:
    return data.size if data.has_rank else None


@trait_of("terms", cumsum, cumprod)
def _(attrs: ScanopAttrs, data: TensorType) -> DimLike:
    return data.size if attrs.axis is None else data.shape[int(attrs.axis)]


def _sums_from_the_end(attrs: ScanopAttrs, terms: Value) -> Value:
    """Add up, for each element, the terms of the results that it goes into."""
    axis = 0 if attrs.axis is None else int(attrs.axis)
    return ops.flip(cumsum(ops.flip(terms, axis=axis), axis=axis, exclusive=attrs.exclusive), axis=axis)


@cumsum.register_gradient
def _(attrs: ScanopAttrs, incoming: Value, result: Value, data: Value) -> tuple[Value]:
    return (_sums_from_the_end(attrs, incoming).reshape(data.shape),)


@cumprod.register_gradient
def _(attrs: ScanopAttrs, incoming: Value, result: Value, data: Value) -> tuple[Value]:
    x = data.astype(result.dtype).reshape(result.shape)
    # The slope is a result over the element. The first 0 of a run is no divisor, and counts as 1 in a run of its own.
    zero = x == 0
    first = zero & (cumsum(zero, axis=attrs.axis, dtype="int64") == 1)
    without_it = cumprod(ops.where(first, 1, x), axis=attrs.axis, exclusive=attrs.exclusive)
    at_first, elsewhere = (_sums_from_the_end(attrs, chain(incoming, y)) for y in (without_it, result))
    return (ops.where(first, at_first, elsewhere / ops.where(zero, 1, x)).reshape(data.shape),)


set_pattern("opaque", cumsum, cumprod)
set_trait("rounding", "sum", cumsum, cumprod)
set_trait("any_axis_order", True, cumsum, cumprod)
