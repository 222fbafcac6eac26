"""Converters for matrix products, norms, attention and losses."""

from collections.abc import Callable, Sequence

import numpy as np

import opreg
from opreg import rules
from opreg_onnx.export.builder import Tensor
from opreg_onnx.export.reductions import summable
from opreg_onnx.export.writer import CONVERTERS, Call, converts


def _product(c: Call, a: Tensor, b: Tensor) -> Tensor:
    if {a.dtype.name, b.dtype.name} <= {"int8", "uint8"} and c.dtype.kind in "iu" and c.dtype.itemsize <= 4:
        return a.to("MatMulInteger", b)
    floats = [dtype for dtype in (c.dtype, a.dtype, b.dtype) if opreg.dtype_kind(dtype) == "float"]
    if floats and c.dtype.kind in "biu":
        raise c.refusal("out_dtype", "for floats")
    common = max(floats, key=lambda dtype: dtype.itemsize, default=np.dtype("int64"))
    return c.op("MatMul", a.astype(common), b.astype(common))


def swapped(x: Tensor, swap: bool = True) -> Tensor:
    """Exchange the last two axes, if `swap`."""
    return x.transposed([*range(x.rank - 2), x.rank - 1, x.rank - 2]) if swap else x


CONVERTERS |= {
    "matmul": _product,
    "outer": lambda c, a, b: a.to("Unsqueeze", [1]) * b,
    "nn.dense": lambda c, x, weight: _product(c, x, swapped(weight)),
}


@converts("einsum")
def einsum(c: Call, operands: list[Tensor]) -> Tensor:
    equation = c.attrs.subscripts.replace(" ", "")
    terms, tensors = equation.partition("->")[0].split(","), [summable(x) for x in operands]
    # In ONNX every `...` stands for the same number of axes.
    hidden = {at: x.rank - len(term) + 3 for at, (term, x) in enumerate(zip(terms, operands)) if "..." in term}
    for at, count in hidden.items():
        if missing := [terms[at].index("...") + i for i in range(max(hidden.values()) - count)]:
            tensors[at] = tensors[at].to("Unsqueeze", missing)
    return c.op("Einsum", *tensors, equation=equation)


@converts("nn.matmul", "nn.batch_matmul")
def transposed_product(c: Call, a: Tensor, b: Tensor) -> Tensor:
    return _product(c, swapped(a, c.attrs.transpose_a), swapped(b, c.attrs.transpose_b))


def _affine(c: Call, gamma: Tensor, beta: Tensor) -> tuple[Tensor, Tensor]:
    return (
        gamma if c.attrs.scale else c.filled(gamma.to("Shape"), 1, gamma.dtype),
        beta if c.attrs.center else c.filled(beta.to("Shape"), 0, beta.dtype),
    )


def _with_last(x: Tensor, axes: Sequence[int], apply: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply a function that keeps the shape to x with some axes moved to the end."""
    if tuple(axes) == tuple(range(-len(axes), 0)):
        return apply(x)
    last = rules.axes(axes, x.rank)
    order = [*(axis for axis in range(x.rank) if axis not in last), *last]
    return apply(x.transposed(order)).transposed(np.argsort(order))


def _as_images(x: Tensor, axes: Sequence[int], apply: Callable[[Tensor], Tensor], ranks: range) -> Tensor:
    """Apply a function to x as (batch, channels, *space), where `axes` are the channels and then the space."""

    def reshaping(moved: Tensor) -> Tensor:
        channel = moved.rank - len(axes)
        if channel == 1 and moved.rank in ranks:
            return apply(moved)
        before, after = opreg.dim_product(moved.shape[:channel]), opreg.dim_product(moved.shape[channel + 1 :])
        return apply(moved.reshaped([before, moved.shape[channel], after, 1])).reshaped(moved.shape)

    return _with_last(x, axes, reshaping)


@converts("nn.batch_norm")
def batch_norm(c: Call, x: Tensor, gamma: Tensor, beta: Tensor, mean: Tensor, variance: Tensor) -> list[Tensor]:
    attrs, vectors = c.attrs, (*_affine(c, gamma, beta), mean, variance)
    statistics = [mean, variance]

    def apply(images: Tensor) -> Tensor:
        given = {"momentum": attrs.momentum, "training_mode": 1} if attrs.training else {}
        y, *updated = c.builder.several(
            1 + 2 * attrs.training, "BatchNormalization", images, *vectors, epsilon=attrs.epsilon, **given
        )
        statistics[: len(updated)] = updated
        return y

    if attrs.axis == 1:
        return [apply(x), *statistics]
    axis = rules.axis(attrs.axis, x.rank)
    return [
        _as_images(x, (axis, *(other for other in range(1, x.rank) if other != axis)), apply, range(2, 65)),
        *statistics,
    ]


@converts("nn.layer_norm")
def layer_norm(c: Call, x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    if not (axes := c.attrs.axes):
        raise c.refusal("axes")
    vectors, given = _affine(c, gamma, beta), {"axis": -len(axes), "epsilon": c.attrs.epsilon}
    return _with_last(x, axes, lambda rows: rows.to("LayerNormalization", *vectors, **given))


@converts("nn.rms_norm")
def rms_norm(c: Call, x: Tensor, weight: Tensor) -> Tensor:
    def apply(rows: Tensor) -> Tensor:
        mean = (rows * rows).to("ReduceMean", list(range(-len(c.attrs.axes), 0)), noop_with_empty_axes=1)
        return rows / c.op("Sqrt", mean + c.attrs.epsilon) * weight.wide()

    return _with_last(x.wide(), c.attrs.axes, apply)


@converts("nn.instance_norm", "nn.group_norm")
def channel_norm(c: Call, x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    attrs, vectors = c.attrs, _affine(c, gamma, beta)

    def apply(images: Tensor) -> Tensor:
        if c.name == "nn.instance_norm":
            return images.to("InstanceNormalization", *vectors, epsilon=attrs.epsilon)
        stash = np.dtype("float64") if x.dtype == "float64" else None
        return images.to(
            "GroupNormalization", *vectors, epsilon=attrs.epsilon, num_groups=attrs.num_groups, stash_type=stash
        )

    return _as_images(x, (attrs.channel_axis, *attrs.axes), apply, range(3, 65))


@converts("nn.lrn")
def lrn(c: Call, x: Tensor) -> Tensor:
    axes = range(rules.axis(c.attrs.axis, x.rank), x.rank)
    # onnxruntime takes only rank 4.
    return _as_images(x, axes, lambda images: c.same("LRN", images, axis=None)[0], range(4, 5))


@converts("nn.l2_normalize")
def l2_normalize(c: Call, x: Tensor) -> Tensor:
    wide, axes = x.wide(), c.attrs.axis
    total = (wide * wide).to("ReduceSum", axes, noop_with_empty_axes=axes is not None)
    return wide / total.to("Max", c.attrs.eps).to("Sqrt")


@converts("nn.attention", "nn.attention_bias")
def attention(c: Call, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
    attrs, (q, v) = c.attrs, (x.wide().transposed([0, 2, 1, 3]) for x in (query, value))
    k = key.wide().transposed([0, 2, 3, 1])
    if not query.type.has_rank or not key.type.has_rank or query.shape[2] != key.shape[2]:
        shared = q.size(1).counted() / (q.size(1) / k.size(1))
        k, v = (x.to("Gather", shared, axis=1) for x in (k, v))
    scale = 1 / q.size(3).astype(q.dtype).to("Sqrt") if attrs.scale is None else attrs.scale
    scores = q.to("MatMul", k) * scale
    if bias is not None:
        scores = scores + bias.astype(q.dtype)
    if attrs.causal_mask or attrs.window_size:
        queries, keys, from_end = q.size(2), k.size(3), attrs.causal_mask == "BottomRight"
        ahead = keys.counted() - queries.counted().to("Unsqueeze", [1])
        if attrs.causal_mask:
            scores = c.op("Where", ahead > ((keys - queries).to("Abs") if from_end else 0), -np.inf, scores)
        if attrs.window_size:
            distance = (keys - queries if from_end else 0) - ahead if attrs.causal_mask else ahead.to("Abs")
            scores = c.op("Where", distance < attrs.window_size, scores, -np.inf)
    weights = scores.to("Softmax")
    if bias is not None or attrs.window_size:
        weights = c.op("Where", scores.to("Equal", -np.inf), 0, weights)
    return weights.to("MatMul", v).transposed([0, 2, 1, 3])


@converts("nn.nll_loss")
def nll_loss(c: Call, predictions: Tensor, targets: Tensor, weights: Tensor | None) -> Tensor:
    if predictions.type.has_rank and predictions.rank == 1:
        batched = predictions.to("Unsqueeze", [0]), targets.astype("int64").reshaped([1])
        return c.same("NegativeLogLikelihoodLoss", *batched, weights)[0].reshaped([])
    return c.same("NegativeLogLikelihoodLoss", predictions, targets.astype("int64"), weights)[0]
