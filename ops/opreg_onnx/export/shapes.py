"""Converters for the ops that make, rearrange, index and pad tensors."""

import math

import opreg
from opreg import rules
from opreg_onnx.export.builder import Tensor
from opreg_onnx.export.writer import CONVERTERS, Call, converts

CONVERTERS |= {
    "broadcast_to": lambda c, x: x.to("Expand", c.vector("shape")),
    "flatten": lambda c, x: x.reshaped([-1]),
    "flip": lambda c, x: x.to("Slice", [-1], [-(2**63)], [c.attrs.axis], [-1]),
    "full": lambda c, value: value.astype(c.dtype).to("Expand", c.vector("shape")),
    "full_like": lambda c, x, value: value.astype(c.dtype).to("Expand", x.to("Shape")),
    "ones": lambda c: c.filled(c.vector("shape"), 1, c.dtype),
    "ones_like": lambda c, x: c.filled(x.to("Shape"), 1, c.dtype),
    "zeros": lambda c: c.filled(c.vector("shape"), 0, c.dtype),
    "zeros_like": lambda c, x: c.filled(x.to("Shape"), 0, c.dtype),
    "nonzero": lambda c, x: (x if x.type.shape != () else x.reshaped([1])).astype("bool").to("NonZero"),
    "shape_of": lambda c, x: x.to("Shape"),
    "size": lambda c, x: x.to("Size"),
    "squeeze": lambda c, x: x if c.attrs.axis == () else x.to("Squeeze", c.vector("axis")),
    "stack": lambda c, xs: c.op(
        "Concat", *(x.to("Unsqueeze", [c.attrs.axis or 0]) for x in xs), axis=c.attrs.axis or 0
    ),
    "tril": lambda c, x: x.to("Trilu", c.scalar("k"), upper=0),
    "triu": lambda c, x: x.to("Trilu", c.scalar("k"), upper=1),
    "gather_elements": lambda c, x, indices: c.same("GatherElements", x, indices.astype("int64")),
    "gather_nd": lambda c, x, indices: x.to("GatherND", indices.astype("int64"), batch_dims=c.attrs.batch_dims),
    "nn.batch_flatten": lambda c, x: x.to("Flatten"),
}


@converts("reshape")
def reshape(c: Call, x: Tensor) -> Tensor | list[Tensor]:
    if not c.attrs.codes:
        return c.same("Reshape", x, c.vector("shape"), codes=None, exact=None)
    if not (result := c.node.outputs[0].type).has_rank:
        raise c.refusal("codes", "on a shape that only a run knows")
    return x.to("Reshape", c.builder.dims(result.shape), allowzero=1)


@converts("permute_dims")
def permute_dims(c: Call, x: Tensor) -> Tensor:
    axes = c.attrs.axes
    return x.to("Transpose") if axes is None else x.transposed(axis % len(axes) for axis in axes)


@converts("reshape_like")
def reshape_like(c: Call, x: Tensor, like: Tensor) -> Tensor:
    attrs = c.attrs
    before, middle = x.to("Shape", end=attrs.lhs_begin), like.to("Shape", start=attrs.rhs_begin, end=attrs.rhs_end)
    after = [] if attrs.lhs_end is None else [x.to("Shape", start=attrs.lhs_end)]
    return x.reshaped(c.op("Concat", before, middle, *after, axis=0))


@converts("expand_dims")
def expand_dims(c: Call, x: Tensor) -> Tensor:
    if (count := c.attrs.num_newaxis) == 0 or c.attrs.axis == ():
        return x
    if count == 1:
        return x.to("Unsqueeze", c.vector("axis"))
    axes = sorted(rules.axes(c.fixed("axis"), x.rank + len(c.attrs.axis)))
    return x.to("Unsqueeze", [axis + at * (count - 1) + i for at, axis in enumerate(axes) for i in range(count)])


@converts("concat")
def concat(c: Call, tensors: list[Tensor]) -> Tensor:
    flat = c.attrs.axis is None
    return c.op("Concat", *(x.reshaped([-1]) if flat else x for x in tensors), axis=c.attrs.axis or 0)


@converts("split")
def split(c: Call, x: Tensor) -> list[Tensor]:
    axis, count = c.attrs.axis, len(c.node.outputs)
    if "indices_or_sections" not in c.late and x.type.has_rank:
        sizes = [output.type.shape[axis] for output in c.node.outputs]
        if rules.known(*sizes):
            return c.builder.several(count, "Split", x, sizes, axis=axis)
    size = x.size(axis)
    if isinstance(c.attrs.indices_or_sections, int):
        cuts = (size + (count - 1)) / count * c.builder.dims(range(1, count))
    else:
        cuts = c.vector("indices_or_sections")
    cuts = cuts.to("Min", size)
    lengths = c.op("Concat", cuts, size, axis=0) - c.op("Concat", [0], cuts, axis=0)
    return c.builder.several(count, "Split", x, lengths, axis=axis)


@converts("tile")
def tile(c: Call, x: Tensor) -> Tensor:
    extra, repeats = _length(c, "repeats") - x.rank, c.vector("repeats")
    if extra > 0:
        x = x.to("Unsqueeze", list(range(extra)))
    return x.to("Tile", c.op("Concat", [1] * -extra, repeats, axis=0) if extra < 0 else repeats)


def _length(c: Call, field: str) -> int:
    if not isinstance(value := getattr(c.attrs, field), tuple):
        raise opreg.UnsupportedError(f"the length of {field} must be known before the run")
    return len(value)


@converts("repeat")
def repeat(c: Call, x: Tensor) -> Tensor:
    data, axis = (x.reshaped([-1]), 0) if c.attrs.axis is None else (x, c.attrs.axis)
    count = c.vector("repeats")
    return data.to("Gather", (data.size(axis) * count).counted() / count.to("Max", 1), axis=axis)


@converts("strided_slice")
def strided_slice(c: Call, x: Tensor) -> Tensor:
    attrs = c.attrs
    if attrs.axes == ():
        return x
    begin, end, axes, strides = map(c.vector, ("begin", "end", "axes", "strides"))
    forward = strides is None or (rules.known(attrs.strides) and min(attrs.strides) > 0)
    if attrs.slice_mode == "size" or not forward:
        sizes = x.to("Shape").to("Gather", axes)
        first = c.op("Where", begin < 0, begin + sizes, begin)
        if attrs.slice_mode == "size":
            end = c.op("Where", end < 0, sizes, first.to("Max", 0) + end.to("Min", sizes))
        else:
            # Going backwards from before the first element gives nothing, where ONNX would start at that element.
            end = c.op("Where", (first < 0) & (strides < 0), 0, end.to("Min", sizes))
    return x.to("Slice", begin, end, axes, strides)


@converts("take")
def take(c: Call, x: Tensor, indices: Tensor) -> Tensor:
    for field, unsupported in ("batch_dims", c.attrs.batch_dims), ("mode", c.attrs.mode == "nan"):
        if unsupported:
            raise c.refusal(field)
    data, axis = (x.reshaped([-1]), 0) if c.attrs.axis is None else (x, c.attrs.axis)
    indices = indices if indices.dtype == "int32" and c.attrs.mode == "fast" else indices.astype("int64")
    if c.attrs.mode != "fast":
        size = data.size(axis).reshaped([])
        indices = indices.to("Mod", size) if c.attrs.mode == "wrap" else indices.to("Clip", 0, size - 1)
    return data.to("Gather", indices, axis=axis)


@converts("scatter_elements", "scatter_nd")
def scatter(c: Call, x: Tensor, indices: Tensor, updates: Tensor) -> list[Tensor]:
    op_type = "ScatterND" if c.name == "scatter_nd" else "ScatterElements"
    reduction = c.attrs.reduction.replace("update", "none")
    if reduction == "mean":
        raise c.refusal("reduction")
    return c.same(op_type, x, indices.astype("int64"), updates, reduction=reduction)


@converts("reverse_sequence")
def reverse_sequence(c: Call, x: Tensor, lengths: Tensor) -> Tensor:
    leading = rules.axes((c.attrs.seq_axis, c.attrs.batch_axis), x.rank)
    order = [*leading, *(axis for axis in range(x.rank) if axis not in leading)]
    # ONNX wants lengths in range, and zeroes a sequence whose length is 0.
    lengths = lengths.astype("int64").to("Max", 1).to("Min", x.size(leading[0]))
    return x.transposed(order).to("ReverseSequence", lengths).transposed(map(order.index, range(x.rank)))


@converts("one_hot")
def one_hot(c: Call, indices: Tensor) -> Tensor:
    # OneHot would count a negative index from the end.
    axis, places = c.attrs.axis, c.vector("depth").counted()
    places = places.along(axis if axis < 0 else axis - 1 - indices.rank, indices)
    marked = indices.astype("int64").to("Unsqueeze", [axis]).to("Equal", places)
    dtype = c.dtype if c.dtype != bool else "uint8"
    return c.op("Where", marked, c.scalar("on_value", dtype), c.scalar("off_value", dtype))


@converts("arange")
def arange(c: Call) -> Tensor:
    names = "start", "end", "step"
    floats = any(c.late[name].is_float if name in c.late else type(getattr(c.attrs, name)) is float for name in names)
    start, end, step = (c.scalar(name, "float64" if floats else "int64") for name in names)
    return c.op("Range", *((0, start) if end is None else (start, end)), step)


@converts("eye", "eye_like")
def eye(c: Call, like: Tensor | None = None) -> Tensor:
    rows, columns = (c.vector("n"), c.vector("m")) if like is None else (like.size(0), like.size(1))
    return c.op("Equal", rows.counted().to("Unsqueeze", [1]) + c.scalar("k"), (columns or rows).counted())


@converts("hamming_window")
def hamming_window(c: Call) -> Tensor:
    size = c.vector("window_size")
    period = (size if c.attrs.periodic else size - 1).astype("float32")
    cosines = (size.counted().astype("float32") * (2 * math.pi) / period).to("Cos")
    return c.op("Where", size > 1, c.attrs.alpha - c.attrs.beta * cosines, 1)


@converts("nn.pad")
def pad(c: Call, x: Tensor) -> Tensor:
    mode = {"replicate": "edge", "circular": "wrap"}.get(c.attrs.pad_mode, c.attrs.pad_mode)
    if (widths := c.attrs.pad_width) == ():
        return x
    if "pad_width" in c.late:
        pads = c.vector("pad_width").to("Reshape", [-1, 2]).transposed([1, 0]).reshaped([-1])
    else:
        pads = widths[::2] + widths[1::2]
    return x.to("Pad", pads, c.scalar("pad_value", x.dtype) if mode == "constant" else None, mode=mode)


@converts("nn.mirror_pad")
def mirror_pad(c: Call, x: Tensor) -> Tensor:
    # ONNX cannot repeat the edge cell, and onnxruntime mirrors only once.
    for axis, (before, after) in enumerate(c.attrs.pad_width):
        if before or after:
            size, edge = x.size(axis), int(c.attrs.mode == "SYMMETRIC")
            period = (2 * size - 2 * (1 - edge)).to("Max", 1)
            places = ((size + (before + after)).counted() - before).to("Mod", period)
            x = x.to("Gather", places.to("Min", period - edge - places), axis=axis)
    return x
