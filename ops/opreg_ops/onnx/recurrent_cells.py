"""The equations of one step of each recurrent layer. They serve the compute and the decomposition alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic

import opreg_ops as ops
from opreg_ops.helpers.op_types import Tensor
from opreg_ops.onnx.recurrent_attrs import GRUAttrs, LSTMAttrs, RNNAttrs


@dataclass(frozen=True)
class Cell(Generic[Tensor]):
    """One direction of a layer. The first of its states is also its output."""

    attrs: RNNAttrs
    functions: Sequence[Callable[[Tensor], Tensor]]
    clip: Callable[[Tensor], Tensor]
    r: Tensor
    """(hidden, gates * hidden)."""
    extra: Tensor | None = None
    """An LSTM's peepholes, or the part of a GRU's bias that its reset gate scales."""

    def step_function(self) -> Callable[..., list[Tensor]]:
        """Return the function that gives the next states from `x @ w` plus the bias, and from the states."""
        if isinstance(self.attrs, LSTMAttrs):
            return partial(self._lstm, self.attrs)
        return partial(self._gru, self.attrs) if isinstance(self.attrs, GRUAttrs) else self._rnn

    def _rnn(self, projected: Tensor, h: Tensor) -> list[Tensor]:
        return [self.functions[0](self.clip(projected + h @ self.r))]

    def _gru(self, attrs: GRUAttrs, projected: Tensor, h: Tensor) -> list[Tensor]:
        (f, g), r, size = self.functions, self.r, h.shape[1]
        recurrent = h @ (r if attrs.linear_before_reset else r[:, : 2 * size])
        gates = f(self.clip(projected[:, : 2 * size] + recurrent[:, : 2 * size]))
        update, reset = gates[:, :size], gates[:, size:]
        if attrs.linear_before_reset:
            kept = reset * (recurrent[:, 2 * size :] + (0 if self.extra is None else self.extra))
        else:
            kept = (reset * h) @ r[:, 2 * size :]
        return [(1 - update) * g(self.clip(projected[:, 2 * size :] + kept)) + update * h]

    def _lstm(self, attrs: LSTMAttrs, projected: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
        return self.lstm_states(attrs, projected + h @ self.r, c)

    def lstm_states(self, attrs: LSTMAttrs, sums: Tensor, c: Tensor) -> list[Tensor]:
        """Return an LSTM's next states, given the sums of both products and the bias."""
        (f, g, squash), (batch, size) = self.functions, c.shape
        peepholes = None if self.extra is None else self.extra.reshape(3, 1, size)
        sums = sums.reshape(batch, 4, size).transpose(1, 0, 2)
        gates = f(self.clip(sums[:3] if peepholes is None else sums[:3] + peepholes * c))
        forget = 1 - gates[0] if attrs.input_forget else gates[2]
        c = forget * c + gates[0] * g(self.clip(sums[3]))
        # The output gate alone looks at the new cell.
        output = gates[1] if peepholes is None else f(self.clip(sums[1] + peepholes[1] * c))
        return [output * squash(c), c]


def split_bias(attrs: RNNAttrs, bias: Tensor) -> tuple[Tensor, Tensor | None]:
    """Return what is added to `x @ w` in each direction, and what is left for a GRU's reset gate to scale."""
    width = bias.shape[1] // 2
    of_w, of_r = bias[:, :width], bias[:, width:]
    if not (isinstance(attrs, GRUAttrs) and attrs.linear_before_reset):
        return of_w + of_r, None
    gates = width // 3 * 2
    return ops.concat([of_w[:, :gates] + of_r[:, :gates], of_w[:, gates:]], axis=1), of_r[:, gates:]
