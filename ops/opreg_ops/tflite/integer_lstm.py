"""The LSTM of int8 tensors and weights, whose gates and cell are int16."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Literal

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Attrs, Example, TensorType, Value, field, rules
from opreg_ops.helpers.fixed_point import Operand, ratio_in_float64, rounded_twice, shifted_right
from opreg_ops.helpers.formulas import library_of, scalar
from opreg_ops.helpers.op_types import Tensor
from opreg_ops.helpers.traits import set_pattern, set_trait
from opreg_ops.tflite import gemmlowp
from opreg_ops.tflite.fields import (
    Scales,
    centered,
    scale_field,
    scales_field,
    set_kernel_sets,
    stored,
    zero_point_field,
)
from opreg_ops.tflite.gemmlowp import saturate
from opreg_ops.tflite.recurrent import LSTM_ARGUMENTS, LSTMOptions, check_lstm, lstm_call, over_time
from opreg_ops.tflite.rescaling import multiplier_of, ratio_in_float32, rescale
from opreg_ops.tflite.tables import levels_of, logistic_by_table, looked_up, tanh_by_table

__all__ = ["GateNormAttrs", "LSTMAttrs", "gate_norm", "lstm"]

# A gate is a fraction of 15 bits, made of a sum with 12.
_GATE_STEP, _SUM_STEP = 2.0**-15, 2.0**-12


class LSTMAttrs(Scales, LSTMOptions, type_key="tflite.LSTMAttrs"):
    """Attributes of lstm. The result's scale and zero point are also those of `hidden`."""

    weight_scales: opreg.Several[float] = scales_field(
        "The real size of a step of each weight, in the order of the inputs: input_weights, recurrent_weights, "
        "peepholes, norm_weights and projection.",
        default=(),
    )
    cell_scale: float = field(
        default=2.0**-11, ge=2.0**-15, le=2.0**-9, doc="The real size of a step of the cell, a power of two."
    )
    gate_scales: opreg.Several[float] = scales_field(
        "With norm_weights, the real size of a step of each gate's sum before it is normalised.", default=()
    )
    product_scale: float = scale_field("the output gate's product with the cell, if a projection follows")
    product_zero_point: int = zero_point_field("that product")
    rounding: Literal["gemmlowp", "table"] = field(
        default="gemmlowp",
        doc='"gemmlowp" has the activations of that library. "table" interpolates between 256 entries, and rescales '
        "the gates' products by multipliers in place of shifts.",
    )


@cache
def _activation(is_tanh: bool, whole_bits: int, rounding: str) -> np.ndarray:
    """Return the table of an activation for all int16 numbers with so many whole bits."""
    levels = levels_of("int16")
    if rounding == "gemmlowp":
        table = (gemmlowp.tanh if is_tanh else gemmlowp.logistic)(levels, whole_bits, 16)
    else:
        thirds = shifted_right(3 * levels << max(whole_bits - 3, 0), max(3 - whole_bits, 0), ties_away=False)
        table = tanh_by_table(thirds) if is_tanh else logistic_by_table(thirds)
    return opreg.freeze(table.astype(np.int16))


class GateNormAttrs(Attrs, type_key="tflite.GateNormAttrs"):
    """Attributes of gate_norm."""

    weight_scale: float = scale_field("the weight")


def infer_gate_norm(attrs: GateNormAttrs, x: TensorType, weight: TensorType, bias: TensorType) -> TensorType:
    rules.check_shape(x, "x", ("batch", "cells"))
    for name, tensor, dtypes in ("x", x, ["int16"]), ("weight", weight, ["int16"]), ("bias", bias, ["int32", "int64"]):
        rules.check_dtype(tensor, name, *dtypes)
    rules.check_shape(weight, "weight", x.shape[1:])
    rules.check_shape(bias, "bias", x.shape[1:])
    return x


def _normalized(attrs: GateNormAttrs, x: Tensor, weight: Tensor, bias: Tensor, count: Operand) -> Tensor:
    """The mean has 10 more bits than the rows."""
    library, rows, scale = library_of(x), x.astype("int64"), float(np.float32(attrs.weight_scale))
    total, squares = (library.sum(terms, axis=-1, keepdims=True) for terms in (rows, rows * rows))
    mean = library.sign(total) * (1024 * abs(total) // count)
    variance = (squares * (2**20 // count) - mean * mean) >> 20
    variance = library.where(variance < 1, max(int(min(10000 * scale, 2**30)), 1), variance)
    normal = rounded_twice(1024 * rows - mean, *gemmlowp.inverse_root(variance))
    multiplier, shift = multiplier_of(scale)
    scaled = shifted_right(normal * weight.astype("int64") + bias.astype("int64"), 10)
    result: Tensor = saturate(rounded_twice(scaled, multiplier, np.minimum(shift + 12, 12)), 16).astype("int16")
    return result


@opreg.register_op(
    "tflite.gate_norm",
    attrs=GateNormAttrs,
    infer=infer_gate_norm,
    examples=[Example(*map(TensorType, [(2, 5), (5,), (5,)], ["int16", "int16", "int32"]), weight_scale=0.125)],
)
def gate_norm(attrs: GateNormAttrs, x: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """Normalise the rows of an LSTM gate's sums in fixed point. A step of the result is 2**-12."""
    return _normalized(attrs, x, weight, bias, max(x.shape[1], 1))


@gate_norm.register_decomposition
def _(attrs: GateNormAttrs, x: Value, weight: Value, bias: Value) -> Value:
    return _normalized(attrs, x, weight, bias, ops.maximum(scalar(x.shape[1], "int64"), 1)).reshape(x.shape)


_DTYPES = "int8 int16 int8 int16 int32"


@opreg.composite(
    "tflite.lstm",
    attrs=LSTMAttrs,
    arguments=LSTM_ARGUMENTS,
    examples=[
        lstm_call(_DTYPES, parts=(True, False, False, False)),
        lstm_call(_DTYPES, (1, 2, 2, 3, 2), (False, True, True, True)),
    ],
)
def lstm(
    attrs: LSTMAttrs,
    data: Value,
    hidden: Value,
    cell: Value,
    input_weights: Sequence[Value],
    recurrent_weights: Sequence[Value],
    biases: Sequence[Value],
    peepholes: Sequence[Value],
    norm_weights: Sequence[Value],
    projection: Value | None = None,
    projection_bias: Value | None = None,
) -> tuple[Value, ...]:
    """Run a quantised LSTM over a sequence. Return every step's result, the last one, and the last cell."""
    per_gate = input_weights, recurrent_weights, biases, peepholes, norm_weights
    gates = check_lstm(attrs, data, (hidden, cell), per_gate, projection, projection_bias)
    matrices = [*input_weights, *recurrent_weights, *([] if projection is None else [projection])]
    rules.same_dtype(data=data.type, hidden=hidden.type)
    for name, tensors, dtypes in [
        ("each matrix", matrices, ["int8"]),
        ("each of cell, peepholes and norm_weights", [cell, *peepholes, *norm_weights], ["int16"]),
        ("each bias", [*biases, *([] if projection_bias is None else [projection_bias])], ["int32", "int64"]),
    ]:
        for tensor in tensors:
            rules.check_dtype(tensor.type, name, *dtypes)
    wanted = len(matrices) + len(peepholes) + len(norm_weights), len(norm_weights)
    counts = len(attrs.weight_scales), len(attrs.gate_scales)
    rules.require(counts == wanted, f"weight_scales and gate_scales need {wanted} entries, got {counts}")
    scales = iter(attrs.weight_scales)
    input_scales, hidden_scales = dict(zip(gates, scales)), dict(zip(gates, scales))
    peephole = dict(zip(gates.replace("c", ""), zip(peepholes, scales)))
    norm = dict(zip(gates, zip(norm_weights, biases, scales)))
    sum_scales = dict(zip(gates, attrs.gate_scales or [_SUM_STEP] * 4))
    cell_bits, by_table = -round(math.log2(attrs.cell_scale)), attrs.rounding == "table"
    # Sums of int16 data have 64 bits, which leave room only for a short multiplier.
    sum_rounding = "short" if data.dtype == np.int16 else "double"

    def product(rows: Value, weight: Value, bias: Value | None, ratio: np.ndarray) -> Value:
        sums = ops.nn.dense(rows, weight.astype("int64"))
        return rescale(sums if bias is None else sums + bias.astype("int64"), ratio, sum_rounding)

    def activated(x: Value, is_tanh: bool, whole_bits: int = 3) -> Value:
        return looked_up(_activation(is_tanh, whole_bits, attrs.rounding), x, "int16").astype("int64")

    def divided(x: Value, bits: int) -> Value:
        return rescale(x, 2.0**-bits) if by_table else shifted_right(x, bits)

    def step(h: Value, last_cell: Value, *from_input: Value) -> list[Value]:
        def gate(name: str, c: Value) -> Value:
            at, scale = gates.index(name), sum_scales[name]
            ratio = ratio_in_float32(hidden_scales[name], attrs.output_scale, scale)
            recurrent = product(h.astype("int64") - attrs.output_zero_point, recurrent_weights[at], None, ratio)
            total = saturate(from_input[at] + (saturate(recurrent, 16) if by_table else recurrent), 16)
            if name in peephole:
                weight, weight_scale = peephole[name]
                ratio = ratio_in_float32(2.0**-cell_bits, weight_scale, scale)
                total = saturate(total + rescale(c * weight.astype("int64"), ratio), 16)
            if norm:
                weight, bias, weight_scale = norm[name]
                total = gate_norm(total.astype("int16"), weight, bias, weight_scale=weight_scale)
            return activated(total, is_tanh=name == "c")

        c = last_cell.astype("int64")
        forget = gate("f", c)
        admit = gate("i", c) if "i" in gates else 32767 - forget
        c = saturate(divided(forget * c, 15) + divided(admit * gate("c", c), 30 - cell_bits), 16)
        if size := int(min(attrs.cell_clip * 2**cell_bits, 32767)):
            c = ops.clip(c, min=-size, max=size)
        result = gate("o", c) * activated(c, is_tanh=True, whole_bits=15 - cell_bits)
        scale = attrs.output_scale if projection is None else attrs.product_scale
        result = rescale(result, (ratio_in_float64 if by_table else ratio_in_float32)(_GATE_STEP, _GATE_STEP, scale))
        if projection is None:
            return [stored(attrs, result, h.dtype), c.astype("int16")]
        result = saturate(result - attrs.product_zero_point, 8) + attrs.product_zero_point
        ratio = ratio_in_float32(attrs.weight_scales[-1], attrs.product_scale, attrs.output_scale)
        result = stored(attrs, product(result, projection, projection_bias, ratio), h.dtype)
        if size := int(min(attrs.proj_clip / max(attrs.output_scale, 1e-30), 127)):
            result = ops.clip(result, min=-size, max=size)
        return [result, c.astype("int16")]

    steps, from_input = centered(attrs, data, "int8", "int16"), []
    for name, weight, bias in zip(gates, input_weights, biases):
        ratio = ratio_in_float32(input_scales[name], attrs.input_scale, sum_scales[name])
        from_input.append(saturate(product(steps, weight, None if norm else bias, ratio), 16))
    return over_time(attrs, step, [hidden, cell], from_input)


set_kernel_sets(lstm, "gemmlowp", micro="table")
set_pattern("opaque", gate_norm, lstm)
set_trait("state_inputs", ("hidden", "cell"), lstm)
