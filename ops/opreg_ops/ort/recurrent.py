"""The LSTM that the dynamic quantiser writes."""

from collections.abc import Mapping

import numpy as np

import opreg
import opreg_ops as ops
from opreg import DimLike, Example, TensorType, Value, rules
from opreg_ops.helpers.examples import in_three_forms
from opreg_ops.helpers.formulas import indices
from opreg_ops.helpers.traits import set_pattern, set_trait
from opreg_ops.kernels.index import check_range
from opreg_ops.onnx.convolutions import floats
from opreg_ops.onnx.recurrent import infer_recurrent
from opreg_ops.onnx.recurrent_attrs import LSTMAttrs
from opreg_ops.onnx.recurrent_cells import Cell, split_bias
from opreg_ops.ort.integer_products import dynamic_quantize_matmul

__all__ = ["dynamic_quantize_lstm"]


def _check_weights(name: str, stored: Value, scale: Value, zero_point: Value) -> None:
    rules.check_dtype(stored.type, name, "int8", "uint8")
    rules.check_rank(stored.type, name, 3)
    rules.check_dtype(scale.type, f"{name}_scale", "float32")
    rules.check_rank(scale.type, f"{name}_scale", 1, 2)
    rules.check_shape(scale.type, f"{name}_scale", stored.shape[::2][: scale.ndim])
    rules.check_shape(zero_point.type, f"{name}_zero_point", scale.shape)


def _step_graph(attrs: LSTMAttrs, direction: int, state: Value, weights: Mapping[str, Value]) -> opreg.Graph:
    """Return the body of the scan. A sequence that has ended shows zeros, which count toward the state's range."""
    sizes = zip(state.shape, ("batch", "hidden"))
    batch, hidden = (size if isinstance(size, int) else opreg.Dim(name) for size, name in sizes)
    shapes: dict[str, tuple[DimLike, ...]] = dict.fromkeys(("shown", "h", "c"), (batch, hidden))
    shapes |= {"projected": (batch, 4 * hidden), "live": (batch, 1)}
    given = {name: opreg.input(name, shape, "bool" if name == "live" else "float32") for name, shape in shapes.items()}
    columns = (4 * hidden,)[: weights["scale"].ndim]
    shapes = {"r": (hidden, 4 * hidden), "scale": columns, "zero_point": columns, "peepholes": (3 * hidden,)}
    given |= {name: opreg.input(name, shapes[name], x.dtype) for name, x in weights.items()}

    def clip(gate: Value) -> Value:
        return gate if attrs.clip is None else ops.clip(gate, min=-attrs.clip, max=attrs.clip)

    cell = Cell(attrs, attrs.value_functions(direction), clip, given["r"], given.get("peepholes"))
    recurrent = dynamic_quantize_matmul(given["shown"], given["r"], given["scale"], given["zero_point"])
    h, c = cell.lstm_states(attrs, given["projected"] + recurrent, given["c"])
    live = given["live"]
    y, h, c = ops.where(live, h, 0), ops.where(live, h, given["h"]), ops.where(live, c, given["c"])
    return opreg.Graph(given.values(), {"next_shown": y, "next_h": h, "next_c": c, "y": ops.onnx.identity(y)})


def _check_lengths(attrs: LSTMAttrs, x: np.ndarray, *others: np.ndarray | None) -> None:
    *_, sequence_lens, _initial_h, _initial_c, _peepholes = others
    if sequence_lens is not None:
        check_range(sequence_lens, 0, len(x), "sequence_lens")


def _call(steps: int, batch: int, hidden: int) -> Example:
    x = np.sin(np.arange(steps * batch * 3, dtype="float32") + 1).reshape(steps, batch, 3)
    w, r = (TensorType((2, rows, 4 * hidden), "int8") for rows in (3, hidden))
    scaling = np.full(2, 0.11, "float32"), np.zeros(2, "int8")
    lengths = np.arange(batch, dtype="int32") % steps + 1 if batch > 1 else None
    return Example(x, w, *scaling, r, *scaling, *floats((2, 8 * hidden)), lengths, direction="bidirectional")


@opreg.composite(
    "ort.dynamic_quantize_lstm",
    attrs=LSTMAttrs,
    check_data=_check_lengths,
    mirrors=["com.microsoft.DynamicQuantizeLSTM"],
    arguments={
        "x": "(steps, batch, features).",
        "w": "(directions, features, 4 * hidden), of bytes.",
        "w_scale": "(directions,) or (directions, 4 * hidden). So are the other scale and the zero points.",
        "r": "(directions, hidden, 4 * hidden), of bytes.",
    },
    examples=in_three_forms(_call, 3, 2, 2),
)
def dynamic_quantize_lstm(
    attrs: LSTMAttrs,
    x: Value,
    w: Value,
    w_scale: Value,
    w_zero_point: Value,
    r: Value,
    r_scale: Value,
    r_zero_point: Value,
    bias: Value | None = None,
    sequence_lens: Value | None = None,
    initial_h: Value | None = None,
    initial_c: Value | None = None,
    peepholes: Value | None = None,
) -> tuple[Value, ...]:
    """Run `onnx.lstm` with quantised weights. The input is quantised once, and the state at each step."""
    if attrs.layout:
        raise opreg.InvalidValueError("layout must be 0, got 1")
    _check_weights("w", w, w_scale, w_zero_point)
    _check_weights("r", r, r_scale, r_zero_point)
    as_floats = (m.transpose(0, 2, 1).astype("float32").type for m in (w, r))
    optional = [None if v is None else v.type for v in (bias, sequence_lens, initial_h, initial_c, peepholes)]
    y_type, state_type, _ = infer_recurrent(attrs, x.type, *as_floats, *optional)
    steps, batch, _ = x.shape
    lengths = indices(batch) * 0 + steps if sequence_lens is None else sequence_lens.astype("int64")
    live = indices(steps)[:, None, None] < lengths[:, None]
    inputs = ops.where(ops.any(live, axis=1, keepdims=True), x, 0)
    zeros = ops.zeros.node(shape=state_type.shape, dtype="float32")
    first_h, first_c = (zeros if given is None else given for given in (initial_h, initial_c))

    def in_order(sequences: Value, direction: int) -> Value:
        backwards = attrs.is_reversed(direction)
        return ops.reverse_sequence(sequences, lengths, seq_axis=0, batch_axis=1) if backwards else sequences

    passes = []
    for at in range(attrs.directions):
        shift = None if bias is None else split_bias(attrs, bias)[0][at]
        projected = dynamic_quantize_matmul(in_order(inputs, at), w[at], w_scale[at], w_zero_point[at], shift)
        states = [first_h[at], first_h[at], first_c[at]]
        weights = {"r": r[at], "scale": r_scale[at], "zero_point": r_zero_point[at]}
        weights |= {} if peepholes is None else {"peepholes": peepholes[at]}
        body = _step_graph(attrs, at, states[0], weights)
        _, h, c, y = ops.onnx.scan(states, [projected, live], list(weights.values()), body=body)
        passes.append((in_order(y, at), h, c))
    y, h, c = (ops.stack(results, axis=-3) for results in zip(*passes))
    h, c = (ops.where(lengths[:, None] == 0, 0, state).reshape(state_type.shape) for state in (h, c))
    return y.reshape(y_type.shape), h, c


set_pattern("opaque", dynamic_quantize_lstm)
set_trait("checked_inputs", ("sequence_lens",), dynamic_quantize_lstm)
