"""ONNX's recurrent layers: RNN, GRU and LSTM."""

from collections.abc import Sequence
from functools import partial

import numpy as np

import opreg
import opreg_ops as ops
from opreg import DimLike, Example, TensorType, Value, rules
from opreg_ops.helpers.dtypes import widened, working_dtype
from opreg_ops.helpers.formulas import indices, widen
from opreg_ops.helpers.traits import set_pattern, set_trait
from opreg_ops.kernels.matmul import matmul
from opreg_ops.onnx.recurrent_attrs import GRUAttrs, LSTMAttrs, RNNAttrs
from opreg_ops.onnx.recurrent_cells import Cell, split_bias

__all__ = ["GRUAttrs", "LSTMAttrs", "RNNAttrs", "gru", "lstm", "rnn"]


def infer_recurrent(
    attrs: RNNAttrs,
    x: TensorType,
    w: TensorType,
    r: TensorType,
    bias: TensorType | None = None,
    sequence_lens: TensorType | None = None,
    initial_h: TensorType | None = None,
    initial_c: TensorType | None = None,
    peepholes: TensorType | None = None,
) -> tuple[TensorType, ...]:
    rules.check_dtype(x, "x", "float")
    rules.same_dtype(x=x, w=w, r=r, bias=bias, initial_h=initial_h, initial_c=initial_c, peepholes=peepholes)
    rules.check_rank(x, "x", 3)
    rules.check_rank(r, "r", 3)
    steps, batch, count, hidden = x.shape[attrs.layout], x.shape[1 - attrs.layout], attrs.directions, r.shape[2]
    state = (batch, count, hidden) if attrs.layout else (count, batch, hidden)
    width = attrs.gates * hidden
    for name, given, shape in (
        ("w", w, (count, width, x.shape[2])),
        ("r", r, (count, width, hidden)),
        ("bias", bias, (count, 2 * width)),
        ("sequence_lens", sequence_lens, (batch,)),
        ("initial_h", initial_h, state),
        ("initial_c", initial_c, state),
        ("peepholes", peepholes, (count, 3 * hidden)),
    ):
        if given is not None:
            rules.check_shape(given, name, shape)
    if sequence_lens is not None:
        rules.check_dtype(sequence_lens, "sequence_lens", "int32")
    every = (batch, steps, count, hidden) if attrs.layout else (steps, *state)
    return TensorType(every, x.dtype), *[TensorType(state, x.dtype)] * (2 if isinstance(attrs, LSTMAttrs) else 1)


def _check_lengths(attrs: RNNAttrs, x: np.ndarray, *others: np.ndarray | None) -> None:
    _w, _r, _bias, lengths, *_ = others
    steps = x.shape[attrs.layout]
    if lengths is not None and (stray := lengths[(lengths < 0) | (lengths > steps)]).size:
        raise opreg.InvalidValueError(f"sequence_lens holds {stray[0]}, but x has {steps} steps")


def _matrices(weights: np.ndarray, dtype: np.dtype) -> list[np.ndarray]:
    return [opreg.freeze(matrix.T.astype(dtype, copy=False)) for matrix in weights]


def _unroll(
    attrs: RNNAttrs,
    x: np.ndarray,
    w: np.ndarray,
    r: np.ndarray,
    bias: np.ndarray | None,
    lengths: np.ndarray | None,
    initial: Sequence[np.ndarray | None],
    peepholes: np.ndarray | None = None,
) -> tuple[np.ndarray, ...]:
    """Run the layer's cell along the sequence, in each direction."""
    wide, hidden = working_dtype(x.dtype), r.shape[2]
    inputs = np.ascontiguousarray(x.swapaxes(0, attrs.layout), wide)
    steps, batch, _ = inputs.shape
    shortest = steps if lengths is None else lengths.min(initial=steps)
    y = np.zeros((steps, attrs.directions, batch, hidden), x.dtype)
    final = np.zeros((len(initial), *y.shape[1:]), wide)
    for state, given in zip(final, initial):
        if given is not None:
            state[...] = given.swapaxes(0, attrs.layout)
    offsets, extra = (None, None) if bias is None else split_bias(attrs, widened(bias))
    extra = extra if peepholes is None else widened(peepholes)

    def clip(gate: np.ndarray) -> np.ndarray:
        return gate if attrs.clip is None else gate.clip(-attrs.clip, attrs.clip)

    for index, weights in enumerate(zip(opreg.packed(_matrices, w, wide), opreg.packed(_matrices, r, wide))):
        projected = matmul(inputs, weights[0])
        if offsets is not None:
            projected += offsets[index]
        cell = Cell(attrs, attrs.array_functions(index), clip, weights[1], None if extra is None else extra[index])
        step, states = cell.step_function(), list(final[:, index])
        for time in range(steps)[:: -1 if attrs.is_reversed(index) else 1]:
            new = step(projected[time], *states)
            if lengths is None or time < shortest:
                states, y[time, index] = new, new[0]
            else:
                live = (time < lengths)[:, None]
                states, y[time, index] = [np.where(live, *pair) for pair in zip(new, states)], np.where(live, new[0], 0)
        final[:, index] = states
    if lengths is not None:
        # As in onnxruntime, an empty sequence ends in zeros, not in its initial state.
        final[:, :, lengths == 0] = 0
    last = [state.swapaxes(0, attrs.layout).astype(x.dtype) for state in final]
    return y.transpose(2, 0, 1, 3) if attrs.layout else y, *last


def _step_graph(attrs: RNNAttrs, direction: int, given: dict[str, Value]) -> opreg.Graph:
    """Return the body of a scan, whose inputs stand for the tensors that are given by name."""
    sizes = zip(given["h"].shape, ("batch", "hidden"))
    batch, hidden = (size if isinstance(size, int) else opreg.Dim(name) for size, name in sizes)
    shapes: dict[str, list[DimLike]] = {
        "h": [batch, hidden],
        "c": [batch, hidden],
        "projected": [batch, attrs.gates * hidden],
        "live": [batch, 1],
        "r": [hidden, attrs.gates * hidden],
        "extra": [3 * hidden if isinstance(attrs, LSTMAttrs) else hidden],
    }
    inputs = {name: opreg.input(name, shapes[name], value.dtype) for name, value in given.items()}

    def clip(gate: Value) -> Value:
        return gate if attrs.clip is None else ops.clip(gate, min=-attrs.clip, max=attrs.clip)

    cell = Cell(attrs, attrs.value_functions(direction), clip, inputs["r"], inputs.get("extra"))
    states = [inputs[name] for name in ("h", "c") if name in inputs]
    new = cell.step_function()(inputs["projected"], *states)
    y = new[0]
    if (live := inputs.get("live")) is not None:
        new, y = [ops.where(live, *pair) for pair in zip(new, states)], ops.where(live, y, 0)
    return opreg.Graph(inputs.values(), dict(zip(("next_h", "next_c"), new)) | {"y": y})


def _as_scans(
    attrs: RNNAttrs,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    sequence_lens: Value | None = None,
    initial_h: Value | None = None,
    initial_c: Value | None = None,
    peepholes: Value | None = None,
) -> tuple[Value, ...]:
    time_first = (1, 0, 2) if attrs.layout else (0, 1, 2)
    inputs = widen(x).transpose(time_first)
    (steps, batch, _), hidden = inputs.shape, r.shape[2]
    zeros = ops.zeros.node(shape=(attrs.directions, batch, hidden), dtype=inputs.dtype)
    initial = {"h": initial_h, "c": initial_c} if isinstance(attrs, LSTMAttrs) else {"h": initial_h}
    first = {name: zeros if given is None else widen(given).transpose(time_first) for name, given in initial.items()}
    offsets, extra = (None, None) if bias is None else split_bias(attrs, widen(bias))
    extra = extra if peepholes is None else widen(peepholes)
    passes = []
    for index in range(attrs.directions):
        projected = inputs @ widen(w)[index].T
        states = {name: state[index] for name, state in first.items()}
        sequences = {"projected": projected if offsets is None else projected + offsets[index]}
        if sequence_lens is not None:
            sequences["live"] = indices(steps)[:, None, None] < sequence_lens.astype("int64")[:, None]
        weights = {"r": widen(r)[index].T} | ({} if extra is None else {"extra": extra[index]})
        backwards = int(attrs.is_reversed(index))
        results = ops.onnx.scan(
            *(list(group.values()) for group in (states, sequences, weights)),
            body=_step_graph(attrs, index, states | sequences | weights),
            scan_input_directions=(backwards,) * len(sequences),
            scan_output_directions=(backwards,),
        )
        passes.append(results)
    *last, y = (ops.stack(results, axis=-3).astype(x.dtype) for results in zip(*passes))
    if sequence_lens is not None:
        last = [ops.where(sequence_lens[:, None] == 0, 0, state) for state in last]
    return y.transpose(2, 0, 1, 3) if attrs.layout else y, *(state.transpose(time_first) for state in last)


def _examples(gates: int) -> list[Example]:
    shapes = (4, 2, 3), (2, 5 * gates, 3), (2, 5 * gates, 5), (2, 10 * gates)
    x, w, r, bias = (TensorType(shape, "float32") for shape in shapes)
    state = TensorType((2, 2, 5), "float32")
    more = [state, TensorType((2, 15), "float32")] if gates == 4 else []
    return [
        Example(x, w, r, direction="bidirectional"),
        Example(x, w, r, bias, np.array([4, 2], "int32"), state, *more, direction="bidirectional"),
    ]


_ARGUMENTS = {
    "x": "(steps, batch, features).",
    "w": "(directions, gates * hidden, features).",
    "r": "(directions, gates * hidden, hidden).",
    "bias": "(directions, 2 * gates * hidden): that of w, then that of r.",
    "sequence_lens": "(batch,): each sequence's length. Outputs beyond it are 0.",
    "initial_h": "(directions, batch, hidden); zeros if absent.",
}


@opreg.register_op(
    "onnx.rnn",
    attrs=RNNAttrs,
    infer=infer_recurrent,
    check_data=_check_lengths,
    mirrors=["onnx.RNN"],
    arguments=_ARGUMENTS,
    examples=partial(_examples, 1),
)
def rnn(
    attrs: RNNAttrs,
    x: np.ndarray,
    w: np.ndarray,
    r: np.ndarray,
    bias: np.ndarray | None = None,
    sequence_lens: np.ndarray | None = None,
    initial_h: np.ndarray | None = None,
) -> tuple[np.ndarray, ...]:
    """Run a simple recurrent layer, giving every step's state and the last one."""
    return _unroll(attrs, x, w, r, bias, sequence_lens, [initial_h])


@opreg.register_op(
    "onnx.gru",
    attrs=GRUAttrs,
    infer=infer_recurrent,
    check_data=_check_lengths,
    mirrors=["onnx.GRU"],
    arguments=_ARGUMENTS,
    examples=partial(_examples, 3),
)
def gru(
    attrs: GRUAttrs,
    x: np.ndarray,
    w: np.ndarray,
    r: np.ndarray,
    bias: np.ndarray | None = None,
    sequence_lens: np.ndarray | None = None,
    initial_h: np.ndarray | None = None,
) -> tuple[np.ndarray, ...]:
    """Run a GRU, giving every step's state and the last one. Its gates are in the order update, reset, candidate."""
    return _unroll(attrs, x, w, r, bias, sequence_lens, [initial_h])


@opreg.register_op(
    "onnx.lstm",
    attrs=LSTMAttrs,
    infer=infer_recurrent,
    check_data=_check_lengths,
    mirrors=["onnx.LSTM"],
    arguments=_ARGUMENTS | {"peepholes": "(directions, 3 * hidden): the cell's weights in the three gates."},
    examples=partial(_examples, 4),
)
def lstm(
    attrs: LSTMAttrs,
    x: np.ndarray,
    w: np.ndarray,
    r: np.ndarray,
    bias: np.ndarray | None = None,
    sequence_lens: np.ndarray | None = None,
    initial_h: np.ndarray | None = None,
    initial_c: np.ndarray | None = None,
    peepholes: np.ndarray | None = None,
) -> tuple[np.ndarray, ...]:
    """Run an LSTM, giving every step's state, the last one and the last cell.

    Its gates are in the order input, output, forget, candidate.
    """
    return _unroll(attrs, x, w, r, bias, sequence_lens, [initial_h, initial_c], peepholes)


rnn.register_decomposition(_as_scans)
gru.register_decomposition(_as_scans)
lstm.register_decomposition(_as_scans)
set_pattern("opaque", rnn, gru, lstm)
set_trait("checked_inputs", ("sequence_lens",), rnn, gru, lstm)
