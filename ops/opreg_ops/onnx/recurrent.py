"""ONNX's recurrent layers: RNN, GRU and LSTM."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

import opreg
from opreg import Example, TensorType, rules
from opreg_ops.helpers.dtypes import widened, working_dtype
from opreg_ops.kernels.matmul import matmul
from opreg_ops.onnx.recurrent_attrs import Activation, GRUAttrs, LSTMAttrs, RNNAttrs

__all__ = ["GRUAttrs", "LSTMAttrs", "RNNAttrs", "gru", "lstm", "rnn"]

States = Sequence[np.ndarray]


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


class _Pass(NamedTuple):
    """What the steps of one direction share."""

    number: int
    r: np.ndarray
    """(hidden, gates * hidden)."""
    functions: Sequence[Activation]


def _matrices(weights: np.ndarray, dtype: np.dtype) -> list[np.ndarray]:
    return [opreg.freeze(matrix.T.astype(dtype, copy=False)) for matrix in weights]


def _unroll(
    attrs: RNNAttrs,
    step: Callable[[_Pass, np.ndarray, States], States],
    x: np.ndarray,
    w: np.ndarray,
    r: np.ndarray,
    offsets: np.ndarray | None,
    lengths: np.ndarray | None,
    initial: Sequence[np.ndarray | None],
) -> tuple[np.ndarray, ...]:
    """Run `step(pass, x @ w + offsets, states)` along the sequence; the first state is also the output."""
    wide, hidden = working_dtype(x.dtype), r.shape[2]
    inputs = np.ascontiguousarray(x.swapaxes(0, attrs.layout), wide)
    steps, batch, _ = inputs.shape
    if lengths is not None and (stray := lengths[(lengths < 0) | (lengths > steps)]).size:
        raise opreg.InvalidValueError(f"sequence_lens holds {stray[0]}, but x has {steps} steps")
    shortest = steps if lengths is None else lengths.min(initial=steps)
    y = np.zeros((steps, attrs.directions, batch, hidden), x.dtype)
    final = np.zeros((len(initial), *y.shape[1:]), wide)
    for state, given in zip(final, initial):
        if given is not None:
            state[...] = given.swapaxes(0, attrs.layout)
    functions, each = attrs.functions(), len(attrs.usual)
    for index, weights in enumerate(zip(opreg.packed(_matrices, w, wide), opreg.packed(_matrices, r, wide))):
        projected = matmul(inputs, weights[0])
        if offsets is not None:
            projected += offsets[index]
        shared = _Pass(index, weights[1], functions[index * each : (index + 1) * each])
        states: States = list(final[:, index])
        for time in range(steps)[:: -1 if index or attrs.direction == "reverse" else 1]:
            new = step(shared, projected[time], states)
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


def _halves(bias: np.ndarray) -> list[np.ndarray]:
    return np.split(bias.astype(working_dtype(bias.dtype)), 2, axis=1)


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

    def step(shared: _Pass, projected: np.ndarray, states: States) -> States:
        return [shared.functions[0](attrs.clipped(projected + states[0] @ shared.r))]

    offsets = None if bias is None else np.add(*_halves(bias))
    return _unroll(attrs, step, x, w, r, offsets, sequence_lens, [initial_h])


@opreg.register_op(
    "onnx.gru",
    attrs=GRUAttrs,
    infer=infer_recurrent,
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
    size = r.shape[2]
    offsets, inner = _halves(np.zeros((len(r), 6 * size), x.dtype) if bias is None else bias)
    merged = slice(2 * size if attrs.linear_before_reset else None)
    offsets[:, merged] += inner[:, merged]

    def step(shared: _Pass, projected: np.ndarray, states: States) -> States:
        (h,), (f, g) = states, shared.functions
        own = h @ (shared.r if attrs.linear_before_reset else shared.r[:, : 2 * size])
        gates = f(attrs.clipped(projected[:, : 2 * size] + own[:, : 2 * size]))
        update, reset = gates[:, :size], gates[:, size:]
        if attrs.linear_before_reset:
            kept = reset * (own[:, 2 * size :] + inner[shared.number, 2 * size :])
        else:
            kept = (reset * h) @ shared.r[:, 2 * size :]
        return [(1 - update) * g(attrs.clipped(projected[:, 2 * size :] + kept)) + update * h]

    return _unroll(attrs, step, x, w, r, offsets, sequence_lens, [initial_h])


@opreg.register_op(
    "onnx.lstm",
    attrs=LSTMAttrs,
    infer=infer_recurrent,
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
    size = r.shape[2]
    peeps = None if peepholes is None else widened(peepholes).reshape(len(r), 3, 1, size)

    def step(shared: _Pass, projected: np.ndarray, states: States) -> States:
        (h, c), (f, g, squash) = states, shared.functions
        sums = (projected + h @ shared.r).reshape(len(h), 4, size).swapaxes(0, 1)
        gates = f(attrs.clipped(sums[:3] if peeps is None else sums[:3] + peeps[shared.number] * c))
        c = (1 - gates[0] if attrs.input_forget else gates[2]) * c + gates[0] * g(attrs.clipped(sums[3]))
        # The output gate alone looks at the new cell.
        output = gates[1] if peeps is None else f(attrs.clipped(sums[1] + peeps[shared.number, 1] * c))
        return output * squash(c), c

    offsets = None if bias is None else np.add(*_halves(bias))
    return _unroll(attrs, step, x, w, r, offsets, sequence_lens, [initial_h, initial_c])
