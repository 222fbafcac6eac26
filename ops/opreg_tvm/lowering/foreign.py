"""Lowerings of the ops of ONNX and Relay that are a few of Relax's."""

from collections.abc import Callable
from itertools import accumulate
from typing import Any

import opreg
import opreg_ops as ops
from opreg import Node, Value, rules
from opreg_ops.onnx.norms import statistics_dtype
from opreg_tvm.lowering.table import along, cast, lowers, refuse_if, require_known, result_shape, shaped

_MARKERS = "annotation.cast_hint", "annotation.compiler_begin", "annotation.compiler_end", "debug", "device_copy"


@lowers(*_MARKERS, "on_device", "onnx.identity", "onnx.flatten")
def same_elements(node: Node, attrs: Any, x: Value) -> Any:
    return shaped(x, result_shape(node))


@lowers("reshape_like")
def reshape_like(node: Node, attrs: Any, x: Value, like: Value) -> Any:
    """With its defaults, the writer takes it for Relax's reshape."""
    return shaped(x, result_shape(node)) if attrs.non_default_values() else None


@lowers("onnx.expand")
def expand(node: Node, attrs: Any, x: Value) -> Any:
    return ops.broadcast_to(x, shape=result_shape(node))


def _window(attrs: Any, kernel: Any, x: Value) -> dict[str, Any]:
    rank = x.type.rank - 2
    refuse_if(rank > 3, "Relax has no window of more than three axes")
    window = attrs.fixed_window(kernel, x.type.shape[2:])
    refuse_if(window is None, "Relax needs the padding when it builds, but it follows from sizes that only a run knows")
    slides = window.slides
    return {
        "strides": [slide.stride for slide in slides],
        "dilation": [slide.dilation for slide in slides],
        "padding": [*(slide.begin for slide in slides), *(slide.end for slide in slides)],
    }


@lowers("onnx.conv", "onnx.conv_transpose")
def conv(node: Node, attrs: Any, x: Value, weight: Value, bias: Value | None) -> Any:
    rank, given = x.type.rank - 2, _window(attrs, weight.type.shape[2:], x)
    if node.op.name == "onnx.conv_transpose":
        refuse_if(attrs.same or attrs.output_shape, "Relax has no auto_pad or output_shape")
        given["output_padding"] = attrs.output_padding or (0,) * rank
    op = opreg.get_op(node.op.name.replace("onnx.conv", f"nn.conv{rank}d"))
    result = op(x, weight, groups=attrs.group, **given)
    return result if bias is None else result + along(bias, 1, x.type.rank)


@lowers("onnx.max_pool", "onnx.average_pool")
def pool(node: Node, attrs: Any, x: Value) -> Any:
    refuse_if(len(node.outputs) > 1, "Relax's pools give no indices")
    given = _window(attrs, attrs.kernel_shape, x) | {"pool_size": attrs.kernel_shape}
    given["ceil_mode"] = attrs.ceil_mode and not attrs.same
    kind = "max" if node.op.name == "onnx.max_pool" else "avg"
    if kind == "avg":
        given["count_include_pad"] = attrs.count_include_pad
    result = opreg.get_op(f"nn.{kind}_pool{x.type.rank - 2}d")(x, **given)
    refuse_if(result.type != node.outputs[0].type, "Relax's pools place the last window otherwise")
    return result


@lowers("nn.global_avg_pool2d")
def global_average(node: Node, attrs: Any, x: Value) -> Any:
    return ops.nn.adaptive_avg_pool2d(x, output_size=1, layout=attrs.layout, out_layout=attrs.out_layout)


@lowers("onnx.global_pool")
def global_pool(node: Node, attrs: Any, x: Value) -> Any:
    return opreg.get_op(attrs.kind)(x, axis=tuple(range(2, x.type.rank)), keepdims=True)


@lowers("onnx.gemm")
def gemm(node: Node, attrs: Any, a: Value, b: Value, c: Value | None) -> Any:
    refuse_if(a.dtype.kind in "iu" and (attrs.alpha, attrs.beta) != (1, 1), "Relax cannot scale integers by a float")
    product = (ops.permute_dims(a) if attrs.trans_a else a) @ (ops.permute_dims(b) if attrs.trans_b else b)
    product = product if attrs.alpha == 1 else product * attrs.alpha
    return product if c is None or attrs.beta == 0 else product + (c if attrs.beta == 1 else c * attrs.beta)


@lowers("nn.dense")
def dense(node: Node, attrs: Any, x: Value, weight: Value) -> Any:
    return ops.matmul(x, ops.permute_dims(weight), out_dtype=attrs.out_dtype)


@lowers("nn.bias_add")
def bias_add(node: Node, attrs: Any, x: Value, bias: Value) -> Any:
    return x + along(bias, attrs.axis, x.type.rank)


_ACTIVATIONS: dict[str, Callable[..., Any]] = {
    "onnx.elu": lambda attrs, x: ops.where(ops.less(x, 0), (ops.exp(x) - 1) * attrs.alpha, x),
    "onnx.hard_sigmoid": lambda attrs, x: ops.clip(x * attrs.alpha + attrs.beta, min=0, max=1),
    "onnx.hard_swish": lambda attrs, x: x * ops.clip(x / 6 + 0.5, min=0, max=1),
    "onnx.prelu": lambda attrs, x, slope: ops.where(ops.less(x, 0), x * slope, x),
    "onnx.softsign": lambda attrs, x: x / (ops.abs(x) + 1),
}


@lowers(*_ACTIVATIONS)
def activation(node: Node, attrs: Any, *inputs: Value) -> Any:
    return _ACTIVATIONS[node.op.name](attrs, *inputs)


@lowers("onnx.cast")
def onnx_cast(node: Node, attrs: Any, x: Value) -> Any:
    refuse_if("V" in (attrs.to.kind, x.dtype.kind) or "float8" in attrs.to.name, "TVM rounds narrow dtypes otherwise")
    return cast(x, attrs.to)


@lowers("onnx.reduce")
def reduce(node: Node, attrs: Any, x: Value) -> Any:
    require_known(node)
    given = {"axis": attrs.axes if attrs.axes or attrs.noop_with_empty_axes else None, "keepdims": attrs.keepdims}
    if attrs.kind == "l2" and x.dtype.kind == "f":
        return ops.sqrt(ops.sum(ops.square(x), **given))
    refuse_if(attrs.kind not in ("sum", "mean", "prod", "max", "min"), f"Relax has no {attrs.kind} reduction")
    return opreg.get_op(attrs.kind)(x, **given)


@lowers("onnx.accumulate")
def running_total(node: Node, attrs: Any, x: Value) -> Any:
    require_known(node)
    refuse_if(attrs.kind == "log_sum_exp", "Relax has no running log_sum_exp")
    total = opreg.get_op(f"cum{attrs.kind}")
    if not attrs.reverse:
        return total(x, axis=attrs.axis, exclusive=attrs.exclusive)
    return ops.flip(total(ops.flip(x, axis=attrs.axis), axis=attrs.axis, exclusive=attrs.exclusive), axis=attrs.axis)


@lowers("onnx.squeeze")
def squeeze(node: Node, attrs: Any, x: Value) -> Any:
    require_known(node)
    return ops.squeeze(x, axis=attrs.axes or None)


@lowers("onnx.layer_normalization", "onnx.rms_normalization")
def normalization(node: Node, attrs: Any, x: Value, scale: Value, bias: Value | None = None) -> Any:
    axes = tuple(range(rules.axis(attrs.axis, x.type.rank) - x.type.rank, 0))
    centered = node.op is ops.onnx.layer_normalization
    parameters = [scale] if bias is None else [scale, bias]
    plain = all(p.type == opreg.TensorType(x.type.shape[axes[0] :], x.dtype) for p in parameters)
    if plain and not centered:
        return ops.nn.rms_norm(x, scale, axes=axes, epsilon=attrs.epsilon)
    if plain and node.single:
        return ops.nn.layer_norm(x, scale, parameters[-1], axes=axes, epsilon=attrs.epsilon, center=bias is not None)
    wide = cast(x, statistics_dtype(attrs, x.dtype))
    mean = ops.mean(wide, axis=axes, keepdims=True)
    deviation = wide - mean if centered else wide
    inverse = ops.rsqrt(ops.mean(deviation * deviation, axis=axes, keepdims=True) + attrs.epsilon)
    y = deviation * inverse * cast(scale, wide.dtype)
    y = y if bias is None else y + cast(bias, wide.dtype)
    return [cast(value, output.dtype) for value, output in zip((y, mean, inverse), node.outputs)]


@lowers("onnx.slice")
def onnx_slice(node: Node, attrs: Any, x: Value) -> Any:
    require_known(node)
    axes = tuple(range(len(attrs.starts))) if attrs.axes is None else attrs.axes
    steps = attrs.steps or (1,) * len(axes)
    # Going backwards, ONNX moves a start before the first element to that element.
    starts = [n if step > 0 else opreg.dim_max(n, -x.type.shape[at]) for n, step, at in zip(attrs.starts, steps, axes)]
    return ops.strided_slice(x, axes=axes, begin=starts, end=attrs.ends, strides=steps)


@lowers("onnx.split")
def split(node: Node, attrs: Any, x: Value) -> Any:
    require_known(node)
    cuts = tuple(accumulate(attrs.split[:-1])) if attrs.split else attrs.num_outputs
    return ops.split(x, indices_or_sections=cuts, axis=attrs.axis)


@lowers("onnx.resize")
def resize(node: Node, attrs: Any, x: Value) -> Any:
    require_known(node)
    old, new, mode = x.type.shape, result_shape(node), attrs.coordinate_transformation_mode
    axes = rules.axes(attrs.axes, len(old))
    exact = all(
        opreg.prove_eq(old[at] * p, new[at] * q)
        for at, (p, q) in zip(axes, map(float.as_integer_ratio, attrs.scales or ()))
    )
    refuse_if(len(old) != 4 or old[:2] != new[:2], "Relax resizes the last two of four axes")
    refuse_if(not exact or attrs.keep_aspect_ratio_policy != "stretch", "Relax takes the scale from the sizes")
    refuse_if(attrs.antialias, "Relax has no antialias")
    refuse_if(
        mode not in ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"), f"Relax's {mode} differs"
    )
    if attrs.mode == "nearest":
        refuse_if(attrs.nearest_mode == "simple" and min(attrs.scales or (0,)) < 1, "Relax has no such rounding")
        rounding = attrs.nearest_mode.replace("simple", "floor")
        given = {"method": "nearest_neighbor", "rounding_method": rounding}
    else:
        refuse_if(x.dtype.kind in "iu", "TVM does not round integer results")
        given = {"method": attrs.mode, "cubic_alpha": attrs.cubic_coeff_a, "cubic_exclude": attrs.exclude_outside}
    return ops.image.resize2d(x, size=new[2:], coordinate_transformation_mode=mode, **given)
