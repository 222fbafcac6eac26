"""The attributes of ONNX's recurrent layers, and the activations that they name."""

from collections.abc import Callable
from functools import partial
from typing import ClassVar, Literal

import numpy as np

import opreg
from opreg import Attrs

Activation = Callable[[np.ndarray], np.ndarray]

# Each function, with the defaults of the alpha and beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., np.ndarray], tuple[float, ...]]] = {
    "Relu": (lambda x: np.maximum(x, 0), ()),
    "Tanh": (np.tanh, ()),
    "Sigmoid": (lambda x: 1 / (1 + np.exp(-x)), ()),
    "Affine": (lambda alpha, beta, x: alpha * x + beta, (1.0, 0.0)),
    "LeakyRelu": (lambda alpha, x: np.where(x < 0, alpha * x, x), (0.01,)),
    "ThresholdedRelu": (lambda alpha, x: np.where(x <= alpha, 0, x), (1.0,)),
    "ScaledTanh": (lambda alpha, beta, x: alpha * np.tanh(beta * x), (1.0, 1.0)),
    "HardSigmoid": (lambda alpha, beta, x: (alpha * x + beta).clip(0, 1), (0.2, 0.5)),
    "Elu": (lambda alpha, x: np.where(x < 0, alpha * np.expm1(x), x), (1.0,)),
    "Softsign": (lambda x: x / (1 + np.abs(x)), ()),
    "Softplus": (lambda x: np.logaddexp(x, 0), ()),
}
ActivationName = Literal[
    "Relu", "Tanh", "Sigmoid", "Affine", "LeakyRelu", "ThresholdedRelu", "ScaledTanh", "HardSigmoid", "Elu", "Softsign",
    "Softplus",
]  # fmt: skip


class RNNAttrs(Attrs):
    """Attributes of ONNX's RNN."""

    gates: ClassVar[int] = 1
    usual: ClassVar[tuple[ActivationName, ...]] = ("Tanh",)

    direction: Literal["forward", "reverse", "bidirectional"] = opreg.field(
        default="forward", doc="The order in which the steps are taken."
    )
    layout: int = opreg.field(
        default=0, ge=0, le=1, doc="1 puts the batch axis first in x, the states and the outputs."
    )
    activations: tuple[ActivationName, ...] | None = opreg.field(
        default=None, doc="The functions of each direction in turn; if absent, Sigmoid for gates and Tanh otherwise."
    )
    activation_alpha: tuple[float, ...] = opreg.field(default=(), doc="An alpha for each function that takes one.")
    activation_beta: tuple[float, ...] = opreg.field(default=(), doc="A beta for each function that takes one.")
    clip: float | None = opreg.field(default=None, gt=0, doc="A bound on the size of each gate before its function.")

    def __attrs_post_init__(self) -> None:
        count = len(self.usual) * self.directions
        if self.activations is not None and len(self.activations) != count:
            raise opreg.InvalidValueError(f"activations needs {count} entries, got {self.activations}")

    @property
    def directions(self) -> int:
        """The number of passes over the sequence."""
        return 2 if self.direction == "bidirectional" else 1

    def _entries(self) -> list[tuple[Callable[..., np.ndarray], tuple[float, ...]]]:
        return [_ACTIVATIONS[name] for name in self.activations or self.usual * self.directions]

    def parameters(self) -> list[tuple[float, ...]]:
        """Return the alpha and beta of each activation, as far as it takes them."""
        given = iter(self.activation_alpha), iter(self.activation_beta)
        return [tuple(map(next, given, defaults)) for _, defaults in self._entries()]

    def functions(self) -> list[Activation]:
        """Return the activations of all directions."""
        return [partial(function, *given) for (function, _), given in zip(self._entries(), self.parameters())]

    def clipped(self, gate: np.ndarray) -> np.ndarray:
        """Apply `clip`."""
        return gate if self.clip is None else gate.clip(-self.clip, self.clip)


class GRUAttrs(RNNAttrs):
    """Attributes of ONNX's GRU."""

    gates: ClassVar[int] = 3
    usual: ClassVar[tuple[ActivationName, ...]] = ("Sigmoid", "Tanh")

    linear_before_reset: bool = opreg.field(
        default=False, doc="Apply the reset gate after the state's weights and bias, as PyTorch does, not before."
    )


class LSTMAttrs(RNNAttrs):
    """Attributes of ONNX's LSTM."""

    gates: ClassVar[int] = 4
    usual: ClassVar[tuple[ActivationName, ...]] = ("Sigmoid", "Tanh", "Tanh")

    input_forget: bool = opreg.field(default=False, doc="Take 1 less the input gate as the forget gate.")
