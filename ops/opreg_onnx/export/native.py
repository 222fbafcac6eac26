"""Converters for the `onnx.*` ops, most of which go back to the operator that they stand for."""

from typing import Any

import numpy as np

from opreg import UnsupportedError, rules
from opreg_onnx.export.builder import Tensor
from opreg_onnx.export.layers import swapped
from opreg_onnx.export.windows import check_pool, same_padding
from opreg_onnx.export.writer import CONVERTERS, Call, Converter, converts, direct
from opreg_ops.helpers.window import Window
from opreg_ops.onnx.norms import statistics_dtype

# fmt: off
_SAME = {
    name: name.title().replace("_", "") for name in [
        "bit_shift", "celu", "deform_conv", "dequantize_packed", "det",
        "dynamic_quantize_linear", "elu", "expm1", "flatten", "grid_sample", "hard_sigmoid", "hard_swish", "hardmax",
        "identity", "max_roi_pool", "mish", "roi_align", "rotary_embedding", "selu",
        "shrink", "softsign", "tensor_scatter", "thresholded_relu",
    ]
} | {"log1p": "Log1p", "matmul_integer": "MatMulInteger", "prelu": "PRelu", "qlinear_matmul": "QLinearMatMul"}

# The late attributes that follow the op's inputs, in ONNX's order.
_WITH_VECTORS = {
    "affine_grid": ("AffineGrid", "size"), "col2im": ("Col2Im", "image_shape", "block_shape"),
    "expand": ("Expand", "shape"), "max_unpool": ("MaxUnpool", "output_shape"),
    "slice": ("Slice", "starts", "ends", "axes", "steps"),
}
_CONVOLUTIONS = {"onnx.conv": "Conv", "onnx.conv_integer": "ConvInteger", "onnx.qlinear_conv": "QLinearConv"}
_POOLS = {"onnx.average_pool": "AveragePool", "onnx.lp_pool": "LpPool", "onnx.max_pool": "MaxPool"}
# fmt: on


def _with_vectors(op_type: str, *fields: str) -> Converter:
    return lambda c, *inputs: c.same(op_type, *inputs, *map(c.vector, fields))


CONVERTERS |= {f"onnx.{name}": direct(op_type) for name, op_type in _SAME.items()}
CONVERTERS |= {f"onnx.{name}": _with_vectors(*entry) for name, entry in _WITH_VECTORS.items()}
CONVERTERS |= {
    "onnx.conv_transpose": direct("ConvTranspose"),
    "onnx.swish": lambda c, x: x * (x if c.attrs.alpha == 1 else x * c.attrs.alpha).to("Sigmoid"),
    "onnx.compress": lambda c, x, kept: c.same("Compress", x.reshaped([-1]) if c.attrs.axis is None else x, kept),
    "onnx.dft": lambda c, x: c.same("DFT", x, c.scalar("dft_length"), c.scalar("axis")),
    "onnx.stft": lambda c, x, window: c.same("STFT", x, c.scalar("frame_step"), window, c.scalar("frame_length")),
    "onnx.pad": lambda c, x: c.same("Pad", x, c.vector("pads"), c.scalar("constant_value", x.dtype), c.vector("axes")),
    "onnx.fresh_seed": lambda c: c.op("RandomUniform", shape=[], high=2.0**53, dtype=np.dtype("float64")),
}


@converts(*_CONVOLUTIONS)
def conv(c: Call, *inputs: Any) -> list[Tensor]:
    weight = inputs[3 if c.name == "onnx.qlinear_conv" else 1]
    return c.same(
        _CONVOLUTIONS[c.name], *inputs, **same_padding(c, "auto_pad", c.attrs, inputs[0], (weight.type.shape or ())[2:])
    )


@converts(*_POOLS)
def pool(c: Call, x: Tensor) -> list[Tensor]:
    given = same_padding(c, "auto_pad", c.attrs, x, c.attrs.kernel_shape) | {
        "ceil_mode": c.attrs.ceil_mode and not c.attrs.same
    }
    window = Window.of(
        c.attrs.kernel_shape, c.attrs.strides, c.attrs.dilations, given.get("pads", c.attrs.pads), given["ceil_mode"]
    )
    check_pool(c, window, (c.node.outputs[0].type.shape or ())[2:])
    return c.same(_POOLS[c.name], x, return_indices=None, **given)


@converts("onnx.global_pool")
def global_pool(c: Call, x: Tensor) -> Tensor:
    if x.type.has_rank and x.rank == 2:
        return x
    return x.to("GlobalMaxPool" if c.attrs.kind == "max" else "GlobalAveragePool")


@converts("onnx.cast")
def cast(c: Call, x: Tensor) -> list[Tensor]:
    if c.attrs.saturate and c.dtype.name.endswith("fnuz"):
        # Earlier, infinities became NaN.
        c.builder.model.require(24)
    ignored = {} if c.dtype.name.startswith("float8") else {"saturate": None}
    return c.same("Cast", x, **ignored | ({} if "e8m0" in c.dtype.name else {"round_mode": None}))


@converts("onnx.quantize_linear", "onnx.dequantize_linear")
def linear(c: Call, x: Tensor, scale: Tensor, zero_point: Tensor | None) -> list[Tensor]:
    op_type = "QuantizeLinear" if c.name == "onnx.quantize_linear" else "DequantizeLinear"
    per_tensor = all(given is None or given.type.shape in ((), (1,)) for given in (scale, zero_point))
    if zero_point is not None and not per_tensor and zero_point.type.shape != scale.type.shape:
        # ONNX wants one shape for both. Expand takes none of the narrow dtypes.
        scale = scale.to("Expand", zero_point.to("Shape"))
        if zero_point.dtype.isbuiltin == 1:
            zero_point = zero_point.to("Expand", scale.to("Shape"))
    return c.same(op_type, x, scale, zero_point, block_size=0 if per_tensor else c.attrs.block_size)


@converts("onnx.squeeze")
def squeeze(c: Call, x: Tensor) -> Tensor:
    return x.to("Squeeze", None if c.attrs.axes == () else c.vector("axes"))


@converts("onnx.split")
def split(c: Call, x: Tensor) -> list[Tensor]:
    if c.attrs.split != ():
        return c.same("Split", x, c.vector("split"), num_outputs=None)
    if not x.type.has_rank:
        return c.same("Split", x)
    # onnxruntime refuses equal parts of which the last is empty, so the sizes are spelled out.
    return c.same("Split", x, [value.type.shape[c.attrs.axis] for value in c.node.outputs], num_outputs=None)


@converts("onnx.layer_normalization")
def layer_normalization(c: Call, x: Tensor, scale: Tensor, bias: Tensor | None) -> list[Tensor]:
    attrs, dtype = c.attrs, statistics_dtype(c.attrs, x.dtype)
    operands = [given and given.astype(dtype) for given in (x, scale, bias)]
    return c.builder.several(
        len(c.node.outputs), "LayerNormalization", *operands, axis=attrs.axis, epsilon=attrs.epsilon
    )


@converts("onnx.rms_normalization")
def rms_normalization(c: Call, x: Tensor, scale: Tensor) -> Tensor:
    wide = x.astype(statistics_dtype(c.attrs, x.dtype))
    axes = range(rules.axis(c.attrs.axis, x.rank), x.rank)
    mean = (wide * wide).to("ReduceMean", list(axes))
    return wide / c.op("Sqrt", mean + c.attrs.epsilon) * scale.astype(wide.dtype)


@converts("onnx.top_k")
def top_k(c: Call, x: Tensor) -> list[Tensor]:
    if c.attrs.k == 0:
        raise c.refusal("k")
    return c.same("TopK", x, c.vector("k"))


@converts("onnx.gemm")
def gemm(c: Call, a: Tensor, b: Tensor, term: Tensor | None) -> Tensor:
    attrs = c.attrs
    if not a.type.has_rank or a.rank == 2:
        return a.to("Gemm", b, term, alpha=attrs.alpha, beta=attrs.beta, transA=attrs.trans_a, transB=attrs.trans_b)
    left, right = (x if x.is_float else x.astype("float64") for x in (a.wide(), b.wide()))
    product: Tensor = (
        swapped(left, attrs.trans_a and a.rank > 1).to("MatMul", swapped(right, attrs.trans_b)) * attrs.alpha
    )
    return product if term is None else product.to("Add", term.astype(product.dtype) * attrs.beta)


@converts("onnx.reduce")
def reduce(c: Call, x: Tensor) -> list[Tensor]:
    return c.same(f"Reduce{c.attrs.kind.title().replace('_', '')}", x, c.vector("axes"), kind=None)


@converts("onnx.accumulate")
def accumulate(c: Call, x: Tensor) -> list[Tensor]:
    if c.attrs.kind == "log_sum_exp":
        return c.same("LogCumSumExp", x, axis=c.fixed("axis"), kind=None)
    return c.same(f"Cum{c.attrs.kind.title()}", x, c.scalar("axis"), kind=None)


@converts("onnx.one_hot")
def one_hot(c: Call, indices: Tensor, values: Tensor) -> Tensor:
    depth, places = c.scalar("depth"), indices.astype("int64")
    places = places if c.attrs.from_end else c.op("Where", places < 0, depth, places)
    # onnxruntime has OneHot for few dtypes.
    return values.to("Gather", places.to("OneHot", depth, [0, 1], axis=c.attrs.axis))


@converts("onnx.resize")
def resize(c: Call, x: Tensor) -> list[Tensor]:
    attrs, rounding = c.attrs, c.attrs.nearest_mode
    if attrs.coordinate_transformation_mode == "tf_half_pixel_for_nn":
        raise c.refusal("coordinate_transformation_mode", "after opset 12")
    if rounding == "simple":
        scales = c.fixed("scales") if attrs.mode == "nearest" else (1,)
        if not scales or min(scales) < 1 < max(scales):
            raise c.refusal("nearest_mode", "unless the scales all enlarge or all shrink")
        rounding = "floor" if min(scales) >= 1 else "ceil"
    fields = ("roi", "float32"), ("scales", "float32"), ("sizes", "int64")
    given = [None if getattr(attrs, field) == () else c.vector(field, dtype) for field, dtype in fields]
    # What has no effect is left out, since onnxruntime refuses it.
    return c.same(
        "Resize",
        x,
        *given,
        nearest_mode=rounding,
        antialias=attrs.mode != "nearest" and attrs.antialias,
        exclude_outside=(attrs.mode == "cubic" or (attrs.mode == "linear" and attrs.antialias))
        and attrs.exclude_outside,
        keep_aspect_ratio_policy=given[2] and attrs.keep_aspect_ratio_policy,
    )


@converts("onnx.non_max_suppression")
def non_max_suppression(c: Call, boxes: Tensor, scores: Tensor) -> list[Tensor]:
    thresholds = (c.vector(field, "float32") for field in ("iou_threshold", "score_threshold"))
    return c.same("NonMaxSuppression", boxes, scores, c.vector("max_output_boxes_per_class"), *thresholds)


@converts("onnx.rnn", "onnx.gru", "onnx.lstm")
def recurrent(c: Call, x: Tensor, w: Tensor, r: Tensor, *others: Tensor | None) -> list[Tensor]:
    if not rules.known(hidden := r.shape[2]):
        raise UnsupportedError("the hidden size must be known before the run")
    # onnxruntime has neither the layout with the batch first nor defaults for every activation's parameters.
    swap = (1, 0, 2) if c.attrs.layout else (0, 1, 2)
    rest = [given and (given.transposed(swap) if at in (2, 3) else given) for at, given in enumerate(others)]
    alphas, betas = ([entry[at] for entry in c.attrs.parameters() if len(entry) > at] for at in (0, 1))
    given = {"hidden_size": hidden, "layout": None, "activation_alpha": alphas, "activation_beta": betas}
    y, *states = c.same(c.name.removeprefix("onnx.").upper(), x.transposed(swap), w, r, *rest, **given)
    return [y.transposed((2, 0, 1, 3)) if c.attrs.layout else y, *(state.transposed(swap) for state in states)]


@converts("onnx.attention")
def attention(c: Call, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, *cache: Tensor | None) -> list[Tensor]:
    if len({x.rank for x in (q, k, v) if x.type.has_rank}) > 1:
        raise UnsupportedError("ONNX's Attention needs q, k and v of one rank")
    if mask is not None:
        if c.attrs.broadcast_mask:
            keys = k.size(-2) if cache[0] is None else k.size(-2).to("Add", cache[0].size(-2))
            mask = mask.to("Expand", c.op("Where", mask.size(-1).to("Equal", [1]), keys, [1]))
        # Only from opset 24 may a mask be short of keys.
        c.builder.model.require(24)
        # onnxruntime does not broadcast it over the queries.
        mask = mask.to("Expand", c.op("Concat", q.size(-2), [1], axis=0))
    heads = dict.fromkeys(["q_num_heads", "kv_num_heads"] if q.type.has_rank and q.rank == 4 else [])
    given = c.node.fixed_attrs | heads | {"softcap": max(c.attrs.softcap, 0), "broadcast_mask": None}
    if cache[-1] is None:
        return c.same("Attention", q, k, v, mask, *cache, **given)
    # With key lengths, ONNX forbids the outputs that hold the cache.
    wanted = [0] if len(c.node.outputs) == 3 else [0, 3]
    y, *scores = c.builder.several(wanted, "Attention", q, k, v, mask, *cache, **given)
    split = [0, 0, c.attrs.kv_num_heads, -1]
    return [y, *(x if x.rank == 4 else x.to("Reshape", split).transposed([0, 2, 1, 3]) for x in (k, v)), *scores]


@converts("onnx.mel_weight_matrix")
def mel_weight_matrix(c: Call) -> list[Tensor]:
    counts = map(c.scalar, ("num_mel_bins", "dft_length", "sample_rate"))
    edges = (c.scalar(f"{side}_edge_hertz", "float32") for side in ("lower", "upper"))
    return c.same("MelWeightMatrix", *counts, *edges, dtype=None, output_datatype=c.dtype)


def _seed(c: Call) -> int | None:
    seed = c.node.operands[len(c.node.inputs) - 1]
    if seed.data is None and not (seed.producer and seed.producer.op.stateful):
        raise UnsupportedError("the seed must be known before the run")
    return None if seed.data is None else int(seed.data)


@converts("onnx.random_normal", "onnx.random_uniform")
def draw(c: Call, seed: Tensor) -> list[Tensor]:
    op_type = "RandomNormalLike" if "normal" in c.name else "RandomUniformLike"
    return c.same(op_type, c.filled(c.vector("shape"), 0, "float32"), seed=_seed(c))


@converts("onnx.multinomial")
def multinomial(c: Call, logits: Tensor, seed: Tensor) -> list[Tensor]:
    return c.same("Multinomial", logits, seed=_seed(c))


@converts("onnx.dropout")
def dropout(c: Call, x: Tensor, seed: Tensor) -> list[Tensor]:
    return c.same("Dropout", x, c.scalar("ratio", "float32"), c.scalar("training_mode", "bool"), seed=_seed(c))
