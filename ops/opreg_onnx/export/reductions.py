"""Converters for reductions, scans and sorting."""

from typing import Any

from opreg import rules
from opreg_onnx.export.builder import Tensor
from opreg_onnx.export.writer import Call, converts
from opreg_ops.helpers.shapes import reduced_axes


def _axes(c: Call, x: Tensor) -> Any:
    """Return the axes to reduce, or None for all."""
    if not c.attrs.exclude:
        return c.vector("axis")
    return c.builder.dims(reduced_axes(c.fixed("axis"), True, x.rank))


def _reduced(op_type: str, x: Tensor, axes: Tensor | None, keepdims: bool) -> Tensor:
    return x.to(op_type, axes, keepdims=keepdims, noop_with_empty_axes=axes is not None)


def summable(x: Tensor) -> Tensor:
    """Return floats as they are, and anything else as int64, whose sums wrap to what a narrower dtype's would."""
    return x if x.is_float else x.astype("int64")


@converts("sum", "prod", "mean", "max", "min")
def reduce(c: Call, x: Tensor) -> Tensor:
    if x.dtype == bool and c.name != "mean":
        return (every if c.name in ("prod", "min") else some)(c, x)
    data = x if c.name in ("max", "min") or x.dtype == "uint64" else summable(x)
    return _reduced(f"Reduce{c.name.title()}", data, _axes(c, x), c.attrs.keepdims)


@converts("any")
def some(c: Call, x: Tensor) -> Tensor:
    return _reduced("ReduceSum", summable(x), _axes(c, x), c.attrs.keepdims) > 0


@converts("all")
def every(c: Call, x: Tensor) -> Tensor:
    return _reduced("ReduceSum", summable(x.to("Not")), _axes(c, x), c.attrs.keepdims) < 1


@converts("variance", "std")
def variance(c: Call, x: Tensor) -> Tensor:
    wide, axes = x.wide(), _axes(c, x)
    distances = wide - _reduced("ReduceMean", wide, axes, True)
    result = _reduced("ReduceMean", distances * distances, axes, c.attrs.keepdims)
    if c.attrs.unbiased:
        count = (x.to("Size") / result.to("Size").to("Max", 1)).astype(wide.dtype)
        result = result * count / (count - 1)
    return result.to("Sqrt") if c.name == "std" else result


@converts("argmax", "argmin")
def arg_extreme(c: Call, x: Tensor) -> Tensor:
    attrs, op_type = c.attrs, "ArgMax" if c.name == "argmax" else "ArgMin"
    data, last = x.numeric(), attrs.select_last_index
    if isinstance(attrs.axis, int) and not attrs.exclude:
        return data.to(op_type, axis=attrs.axis, keepdims=attrs.keepdims, select_last_index=last)
    axes = reduced_axes((attrs.axis,) if isinstance(attrs.axis, int) else attrs.axis, attrs.exclude, x.rank)
    kept = [axis for axis in range(x.rank) if axis not in axes]
    rows = data.transposed([*kept, *axes]).to("Flatten", axis=len(kept))
    return rows.to(op_type, axis=1, select_last_index=last).reshaped(c.node.outputs[0].type.shape)


@converts("cumsum", "cumprod")
def accumulate(c: Call, x: Tensor) -> Tensor:
    if c.dtype == bool:
        raise c.refusal("dtype", "on bools")
    data, axis = summable(x.astype(c.dtype)), c.scalar("axis")
    operands = (data.reshaped([-1]), c.builder.constant(0, "int64")) if axis is None else (data, axis)
    return c.op("CumSum" if c.name == "cumsum" else "CumProd", *operands, exclusive=c.attrs.exclusive)


def _best(c: Call, x: Tensor, count: Tensor, largest: bool) -> list[Tensor]:
    data = x.numeric()
    return c.builder.several(2, "TopK", data, count, axis=c.attrs.axis, largest=largest)


@converts("sort", "argsort")
def sort(c: Call, x: Tensor) -> Tensor:
    return _best(c, x, x.size(c.attrs.axis), c.attrs.descending)[c.name == "argsort"]


@converts("topk")
def topk(c: Call, x: Tensor) -> list[Tensor]:
    if "k" in c.late or not rules.known(c.attrs.k):
        count = c.vector("k")
        count = c.op("Where", count < 1, x.size(c.attrs.axis), count)
    else:
        count = x.size(c.attrs.axis) if c.attrs.k < 1 else c.vector("k")
    wanted = {"both": slice(2), "values": slice(1), "indices": slice(1, 2)}[c.attrs.ret_type]
    return _best(c, x, count, c.attrs.largest)[wanted]


@converts("unique")
def unique(c: Call, x: Tensor) -> list[Tensor]:
    attrs = c.attrs
    values, first, inverse, counts = c.builder.several(4, "Unique", x, axis=attrs.axis, sorted=attrs.sorted)
    if attrs.axis is None and attrs.return_inverse:
        inverse = inverse.reshaped(x.to("Shape"))
    extras = (first, attrs.return_index), (inverse, attrs.return_inverse), (counts, attrs.return_counts)
    return [values, *(tensor for tensor, wanted in extras if wanted)]
