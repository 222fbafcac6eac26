"""TFLite's recurrent layers on floats. With integer weights they are hybrid, and quantise what they multiply."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Attrs, Example, TensorType, Value, field, rules
from opreg.frontend import trace_subgraph
from opreg_ops.helpers.dtypes import is_float
from opreg_ops.helpers.traits import set_pattern, set_trait
from opreg_ops.tflite.fields import activated, activation_field, scales_field
from opreg_ops.tflite.hybrid import Dynamic, integer_weight, quantized_on_the_fly, with_narrow_weights

__all__ = ["FloatLSTMAttrs", "RNNAttrs", "float_lstm", "rnn"]

Function: TypeAlias = Literal["NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH"]

LSTM_ARGUMENTS = {
    "data": "(batch, time, inputs), or with the time first.",
    "hidden": "(batch, outputs): the last step's result.",
    "cell": "(batch, cells).",
    "input_weights": "(cells, inputs) for the input, forget, cell and output gate. Without the first, the input gate "
    "is 1 less the forget gate.",
    "recurrent_weights": "(cells, outputs) for the same gates.",
    "biases": "(cells,) for the same gates.",
    "peepholes": "None at all, or (cells,) for the same gates but the cell gate: the cell's weights in them.",
    "norm_weights": "None at all, or (cells,) for each gate, which is then normalised before its bias is added.",
    "projection": "(outputs, cells). Without it the outputs are the cells.",
    "projection_bias": "(outputs,).",
}


class Timed(Attrs, type_key="tflite.Timed"):
    """How a sequence is laid out and read."""

    time_major: bool = field(default=False, doc="The time is the first axis, and the batch the second.")
    backwards: bool = field(default=False, doc="Go from the last step to the first.")


class MaybeHybrid(Dynamic, type_key="tflite.MaybeHybrid"):
    """What a layer's weights stand for, if they are integers."""

    weight_scales: opreg.Several[float] = scales_field(
        "For integer weights, the real size of a step of each, in the order of the inputs.", default=()
    )

    def scaled(self, weights: Sequence[Value]) -> "list[Weight]":
        count = 0 if all(map(is_float, weights)) else len(weights)
        rules.require(
            len(self.weight_scales) == count, f"weight_scales needs {count} entries, got {len(self.weight_scales)}"
        )
        return [
            Weight(self, weight, scale) for weight, scale in zip(weights, self.weight_scales or [1.0] * len(weights))
        ]


class Weight(NamedTuple):
    """A weight of floats, or of integers and their scale."""

    attrs: Dynamic
    values: Value
    scale: float

    def real(self) -> Value:
        return self.values if is_float(self.values) else self.values.astype("float32") * np.float32(self.scale)

    def times(self, rows: Value) -> Value:
        """Return `rows @ weight.T`."""
        if is_float(self.values):
            return ops.nn.dense(rows, self.values)
        steps, step = quantized_on_the_fly(self.attrs, rows, (-1,))
        return ops.nn.dense(steps, integer_weight(self.values)).astype("float32") * (step * np.float32(self.scale))


def over_time(
    attrs: Timed, step: Callable[..., Sequence[Value]], states: Sequence[Value], sequences: Sequence[Value]
) -> tuple[Value, ...]:
    """Repeat `states = step(*states, *slices)`. Return the first state of every step, and then the last states."""
    axis = 0 if attrs.time_major else 1
    slices = [TensorType(x.shape[:axis] + x.shape[axis + 1 :], x.dtype) for x in sequences]

    def body(*inputs: Value) -> list[Value]:
        following = [new.reshape(old.shape) for new, old in zip(step(*inputs), inputs)]
        return [*following, following[0]]

    graph, captured = trace_subgraph(body, [*(x.type for x in states), *slices])
    *last, outputs = ops.onnx.scan(
        states,
        sequences,
        captured,
        body=graph,
        scan_input_axes=(axis,) * len(sequences),
        scan_input_directions=(int(attrs.backwards),) * len(sequences),
        scan_output_axes=(axis,),
        scan_output_directions=(int(attrs.backwards),),
    )
    shape = *sequences[0].shape[:2], states[0].shape[-1]
    return outputs.reshape(shape), *(new.reshape(old.shape) for new, old in zip(last, states))


class RNNAttrs(MaybeHybrid, Timed, type_key="tflite.RNNAttrs"):
    """Attributes of rnn."""

    fused_activation_function: Function = activation_field("TANH")


def floats(*shapes: tuple[int, ...]) -> list[TensorType]:
    return [TensorType(shape, "float32") for shape in shapes]


@opreg.composite(
    "tflite.rnn",
    attrs=RNNAttrs,
    arguments={"data": LSTM_ARGUMENTS["data"], "weight": "(units, inputs).", "hidden": "(batch, units)."},
    examples=[Example(*floats((2, 3, 4), (5, 4), (5, 5), (5,), (2, 5)))],
)
def rnn(attrs: RNNAttrs, data: Value, weight: Value, recurrent: Value, bias: Value, hidden: Value) -> tuple[Value, ...]:
    """Repeat `h = activation(x @ weight.T + h @ recurrent.T + bias)`. Return every step's h, and the last."""
    rules.check_dtype(data.type, "data", "float32")
    rules.check_rank(data.type, "data", 3)
    rules.check_shape(weight.type, "weight", ("units", data.shape[2]))
    units = weight.shape[0]
    rules.check_shape(recurrent.type, "recurrent", (units, units))
    rules.check_shape(bias.type, "bias", (units,))
    rules.check_shape(hidden.type, "hidden", (data.shape[int(attrs.time_major)], units))
    on_input, on_hidden = attrs.scaled([weight, recurrent])

    def step(h: Value, x: Value) -> list[Value]:
        return [activated(x + on_hidden.times(h), attrs.fused_activation_function)]

    return over_time(attrs, step, [hidden], [bias + on_input.times(data)])


class LSTMOptions(Timed, type_key="tflite.LSTMOptions"):
    """What LSTMs of floats and of integers share."""

    cell_clip: float = field(default=0.0, ge=0, le=1e38, doc="The greatest size of the cell, or 0 for no bound.")
    proj_clip: float = field(default=0.0, ge=0, le=1e38, doc="The greatest size of the projection, or 0 for no bound.")


class FloatLSTMAttrs(MaybeHybrid, LSTMOptions, type_key="tflite.FloatLSTMAttrs"):
    """Attributes of float_lstm."""

    fused_activation_function: Function = field(default="TANH", doc="The function of the cell gate and of the cell.")


def check_lstm(
    attrs: Timed,
    data: Value,
    states: tuple[Value, Value],
    per_gate: tuple[Sequence[Value], ...],
    projection: Value | None,
    projection_bias: Value | None,
) -> str:
    """Check the shapes of an LSTM's tensors, and return the letters of its gates."""
    (hidden, cell), (input_weights, recurrent_weights, biases, peepholes, norm_weights) = states, per_gate
    counts, gates = [len(tensors) for tensors in per_gate], len(input_weights)
    fits = gates in (3, 4) and counts[1:3] == [gates] * 2 and counts[3] in (0, gates - 1) and counts[4] in (0, gates)
    rules.require(fits, f"needs weights and biases for 3 or 4 gates, and all or no peepholes and norms, got {counts}")
    rules.check_rank(data.type, "data", 3)
    rules.check_shape(cell.type, "cell", (data.shape[int(attrs.time_major)], "cells"))
    batch, cells = cell.shape
    rules.check_shape(hidden.type, "hidden", (batch, cells if projection is None else "outputs"))
    outputs = hidden.shape[1]
    for weight, recurrent in zip(input_weights, recurrent_weights):
        rules.check_shape(weight.type, "input_weights", (cells, data.shape[2]))
        rules.check_shape(recurrent.type, "recurrent_weights", (cells, outputs))
    for vector in (*biases, *peepholes, *norm_weights):
        rules.check_shape(vector.type, "each of biases, peepholes and norm_weights", (cells,))
    if projection is not None:
        rules.check_shape(projection.type, "projection", (outputs, cells))
    if projection_bias is not None:
        rules.require(projection is not None, "projection_bias needs a projection")
        rules.check_shape(projection_bias.type, "projection_bias", (outputs,))
    return "ifco"[-gates:]


def lstm_call(
    dtypes: str, sizes: Sequence[int] = (2, 3, 4, 5, 3), parts: Sequence[bool] = (True,) * 4, **attrs: Any
) -> Example:
    """Return a call of an LSTM, with the dtypes of its data, cell, matrices, vectors and biases.

    The sizes are the batch, steps, inputs, cells and outputs. The parts that it may have are the input gate,
    peepholes, norms and a projection.
    """
    data, state, matrix, vector, bias = dtypes.split()
    batch, steps, inputs, cells, outputs = sizes
    gates, outputs = 3 + parts[0], outputs if parts[3] else cells
    lists = [
        [TensorType((cells, inputs), matrix)] * gates,
        [TensorType((cells, outputs), matrix)] * gates,
        [TensorType((cells,), bias)] * gates,
        [TensorType((cells,), vector)] * (gates - 1) * parts[1],
        [TensorType((cells,), vector)] * gates * parts[2],
    ]
    last = [TensorType((outputs, cells), matrix), TensorType((outputs,), bias)] * parts[3]
    if data != "float32":
        count = sum(map(len, lists)) - gates + parts[3]
        attrs |= {"weight_scales": (0.125,) * count, "gate_scales": (2.0**-10,) * len(lists[4])}
        attrs |= {"input_scale": 0.25, "output_scale": 2.0**-7, "product_scale": 2.0**-7}
    sequence = (steps, batch, inputs) if attrs.get("time_major") else (batch, steps, inputs)
    first = TensorType(sequence, data), TensorType((batch, outputs), data), TensorType((batch, cells), state)
    return Example(*first, *lists, *last, **attrs)


def _bounded(x: Value, size: float) -> Value:
    return ops.clip(x, min=-size, max=size) if size else x


@opreg.composite(
    "tflite.float_lstm",
    attrs=FloatLSTMAttrs,
    arguments=LSTM_ARGUMENTS,
    examples=[lstm_call("float32 " * 5), lstm_call("float32 " * 5, parts=(False,) * 4, time_major=True)],
)
def float_lstm(
    attrs: FloatLSTMAttrs,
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
    """Run an LSTM over a sequence. Return every step's result, the last one, and the last cell."""
    rules.check_dtype(data.type, "data", "float32")
    per_gate = input_weights, recurrent_weights, biases, peepholes, norm_weights
    gates = check_lstm(attrs, data, (hidden, cell), per_gate, projection, projection_bias)
    weights = iter(
        attrs.scaled([*input_weights, *recurrent_weights, *peepholes, *([] if projection is None else [projection])])
    )
    on_input, on_hidden = dict(zip(gates, weights)), dict(zip(gates, weights))
    on_cell = dict(zip(gates.replace("c", "") if peepholes else "", weights))
    projected = next(weights, None)

    def step(h: Value, c: Value, *from_input: Value) -> list[Value]:
        def gate(name: str, cell: Value) -> Value:
            at = gates.index(name)
            total = from_input[at] + on_hidden[name].times(h)
            if name in on_cell:
                total = total + on_cell[name].real() * cell
            if norm_weights:
                return ops.nn.layer_norm(total, norm_weights[at], biases[at], axes=-1, epsilon=1e-8)
            return total + biases[at]

        forget = ops.sigmoid(gate("f", c))
        admit = ops.sigmoid(gate("i", c)) if "i" in gates else 1 - forget
        c = _bounded(forget * c + admit * activated(gate("c", c), attrs.fused_activation_function), attrs.cell_clip)
        result = ops.sigmoid(gate("o", c)) * activated(c, attrs.fused_activation_function)
        if projected is not None:
            result = projected.times(result)
            result = _bounded(result if projection_bias is None else result + projection_bias, attrs.proj_clip)
        return [result, c]

    return over_time(attrs, step, [hidden, cell], [weight.times(data) for weight in on_input.values()])


set_trait("defined_inputs", with_narrow_weights, rnn, float_lstm)
set_pattern("opaque", rnn, float_lstm)
set_trait("state_inputs", ("hidden", "cell"), rnn, float_lstm)
