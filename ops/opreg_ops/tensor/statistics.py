"""Reductions that measure spread or pick an element by its rank."""

from collections.abc import Callable

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Attrs, TensorType, Value, field, rules
from opreg_ops.helpers.dtypes import is_float, widened
from opreg_ops.helpers.formulas import indices, merge_axes_last, rounded_once, scalar
from opreg_ops.helpers.gradients import set_piecewise_constant
from opreg_ops.helpers.shapes import reduced_axes, reduced_shape, reduced_type
from opreg_ops.helpers.traits import set_pattern, set_trait
from opreg_ops.kernels.reduce import as_rows, first_extreme, moments
from opreg_ops.tensor.reductions import StatisticalAttrs, reduced_count, reduction_keywords

__all__ = ["ArgmaxArgminAttrs", "VarianceAttrs", "argmax", "argmin", "median", "std", "variance"]


class VarianceAttrs(StatisticalAttrs, type_key="relay.attrs.VarianceAttrs"):
    """Attributes of the variance and the standard deviation."""

    unbiased: bool = field(default=False, doc="Divide by one less than the number of elements.")


def infer_variance(attrs: StatisticalAttrs, x: TensorType) -> TensorType:
    rules.check_dtype(x, "x", "float")
    return reduced_type(x, attrs.axis, attrs.keepdims, attrs.exclude)


_SPREAD = ["relax.attrs.StatisticalAttrs", "relay.attrs.VarianceAttrs"]


@opreg.register_op("variance", attrs=VarianceAttrs, infer=infer_variance, mirrors=["relax.variance", *_SPREAD])
def variance(attrs: VarianceAttrs, x: np.ndarray) -> np.ndarray:
    """Return the mean squared distance from the mean along axes. Too few elements give NaN."""
    axes = attrs.axes_of(x.ndim)
    _, result = moments(x, axes, correction=attrs.unbiased)
    return (result if attrs.keepdims else result.squeeze(axes)).astype(x.dtype, copy=False)


@variance.register_decomposition
@rounded_once
def _(attrs: VarianceAttrs, x: Value) -> Value:
    keywords = reduction_keywords(attrs)
    distances = x - ops.mean(x, **keywords | {"keepdims": True})
    count = reduced_count(attrs, x)
    return ops.sum(ops.square(distances), **keywords) / (ops.maximum(count - 1, 0) if attrs.unbiased else count)


@opreg.composite("std", attrs=VarianceAttrs, mirrors=["relax.std", *_SPREAD])
@rounded_once
def std(attrs: VarianceAttrs, x: Value) -> Value:
    """Return the square root of the variance along axes."""
    return ops.sqrt(variance(x, unbiased=attrs.unbiased, **reduction_keywords(attrs)))


def _check_some(x: TensorType, axes: tuple[int, ...]) -> None:
    for axis in axes:
        rules.require(opreg.prove_le(1, x.shape[axis]), f"x needs an element to pick along axis {axis}, got {x}")


def _has_indices(attrs: StatisticalAttrs) -> bool:
    return attrs.axis is not None and len(attrs.axis) == 1 and not attrs.exclude


def infer_median(attrs: StatisticalAttrs, x: TensorType) -> TensorType | tuple[TensorType, TensorType]:
    rules.check_dtype(x, "x", "real")
    values = reduced_type(x, attrs.axis, attrs.keepdims, attrs.exclude)
    if rules.known(attrs.axis):
        _check_some(x, attrs.axes_of(x.rank))
    return (values, TensorType(values.shape, "int64")) if _has_indices(attrs) else values


@opreg.register_op(
    "median", attrs=StatisticalAttrs, infer=infer_median, mirrors=["relax.median", "relax.attrs.StatisticalAttrs"]
)
def median(attrs: StatisticalAttrs, x: np.ndarray) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
    """Return the middle element along axes, the lower of two, or NaN if there is one.

    If `axis` lists one axis to reduce, a second output holds the index, with equal elements counted in their order.
    """
    axes = attrs.axes_of(x.ndim)
    shape = tuple(map(int, reduced_shape(x.shape, axes, attrs.keepdims)))
    rows = widened(as_rows(x, axes))
    middle = (rows.shape[-1] - 1) // 2
    order = rows.argsort(kind="stable") if _has_indices(attrs) else rows.argpartition(middle)
    missing = np.isnan(rows)
    index = np.where(missing.any(-1), missing.argmax(-1), order[..., middle])
    values = np.take_along_axis(rows, index[..., None], -1).astype(x.dtype, copy=False).reshape(shape)
    return (values, index.astype(np.int64, copy=False).reshape(shape)) if _has_indices(attrs) else values


@median.register_decomposition
def _(attrs: StatisticalAttrs, x: Value) -> Value | tuple[Value, Value]:
    axes = attrs.axes_of(x.ndim)
    shape = reduced_shape(x.shape, axes, attrs.keepdims)
    rows = merge_axes_last(x, axes)
    middle = scalar((rows.shape[-1] - 1) // 2, "int64")
    index = ops.take(ops.argsort(rows, dtype="int64"), middle, axis=-1)
    if is_float(x):
        missing = ops.isnan(rows)
        index = ops.where(ops.any(missing, axis=-1), argmax(missing, axis=-1), index)
    values = ops.gather_elements(rows, index[..., None], axis=-1).reshape(shape)
    return (values, index.reshape(shape)) if _has_indices(attrs) else values


class ArgmaxArgminAttrs(Attrs, type_key="relax.attrs.ArgmaxArgminAttrs"):
    """Attributes of argmax and argmin."""

    axis: int | tuple[int, ...] | None = field(
        default=None, doc="The axis to search, or several, or None for all. Several count as one, in row-major order."
    )
    keepdims: bool = field(default=False, doc="Keep each searched axis, with size 1.")
    select_last_index: bool = field(default=False, doc="Pick the last of equal elements, and not the first.")
    exclude: bool = field(default=False, doc="Search the axes that are not listed.")

    def axes_of(self, rank: int) -> tuple[int, ...]:
        """Return the axes to search in a tensor of this rank, counted from the front and sorted."""
        return reduced_axes((self.axis,) if isinstance(self.axis, int) else self.axis, self.exclude, rank)


def infer_index(attrs: ArgmaxArgminAttrs, x: TensorType) -> TensorType:
    rules.check_dtype(x, "x", "real", "bool")
    axes = attrs.axes_of(x.rank)
    _check_some(x, axes)
    return TensorType(reduced_shape(x.shape, axes, attrs.keepdims), "int64")


def _index(attrs: ArgmaxArgminAttrs, x: np.ndarray, largest: bool) -> np.ndarray:
    axes = attrs.axes_of(x.ndim)
    rows = widened(as_rows(x, axes))
    if attrs.select_last_index:
        index = rows.shape[-1] - 1 - first_extreme(rows[..., ::-1], largest)
    else:
        index = first_extreme(rows, largest)
    return np.asarray(index, np.int64).reshape([*map(int, reduced_shape(x.shape, axes, attrs.keepdims))])


_INDEX = ["relax.attrs.ArgmaxArgminAttrs", "relay.attrs.ArgReduceAttrs"]


@opreg.register_op("argmax", attrs=ArgmaxArgminAttrs, infer=infer_index, mirrors=["relax.argmax", *_INDEX])
def argmax(attrs: ArgmaxArgminAttrs, x: np.ndarray) -> np.ndarray:
    """Return the int64 index of the largest element. A NaN wins, as in max."""
    return _index(attrs, x, largest=True)


@opreg.register_op("argmin", attrs=ArgmaxArgminAttrs, infer=infer_index, mirrors=["relax.argmin", *_INDEX])
def argmin(attrs: ArgmaxArgminAttrs, x: np.ndarray) -> np.ndarray:
    """Return the int64 index of the smallest element. A NaN wins, as in min."""
    return _index(attrs, x, largest=False)


def _index_of(attrs: ArgmaxArgminAttrs, x: Value, extreme: Callable[..., Value]) -> Value:
    axes = attrs.axes_of(x.ndim)
    rows = merge_axes_last(x, axes)
    count = rows.shape[-1]
    is_best = rows == extreme(rows, axis=-1, keepdims=True)
    if is_float(x):
        is_best |= ops.isnan(rows)
    places = indices(count).astype("int32" if opreg.prove_le(count, 2**31 - 1) else "int64")
    if attrs.select_last_index:
        index = ops.max(ops.where(is_best, places, 0), axis=-1)
    else:
        index = ops.min(ops.where(is_best, places, scalar(count, places.dtype)), axis=-1)
    return index.astype("int64").reshape(reduced_shape(x.shape, axes, attrs.keepdims))


@argmax.register_decomposition
def _(attrs: ArgmaxArgminAttrs, x: Value) -> Value:
    return _index_of(attrs, x, ops.max)


@argmin.register_decomposition
def _(attrs: ArgmaxArgminAttrs, x: Value) -> Value:
    return _index_of(attrs, x, ops.min)


set_piecewise_constant(argmax, argmin)
set_pattern("reduce", variance, std, argmax, argmin)
set_pattern("opaque", median)
set_trait(
    "ranking",
    lambda attrs: (attrs.axis, True) if type(attrs.axis) is int and not attrs.exclude else None,
    argmax,
    argmin,
)
set_trait("rounding", "exact", argmax, argmin)
