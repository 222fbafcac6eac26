"""The attributes of ONNX's recurrent layers, and the activations that they name."""

import math
from collections.abc import Callable
from functools import partial
from typing import ClassVar, Literal

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Attrs, Value

# Each function on arrays, where a step is too short to pay for op calls, and the defaults of its alpha and beta.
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


def _activate(name: ActivationName, parameters: tuple[float, ...], x: Value) -> Value:
    """Apply an activation to a graph value."""
    alpha, beta, *_ = *parameters, 0.0, 0.0
    formulas: dict[str, Callable[[], Value]] = {
        "Relu": lambda: ops.nn.relu(x),
        "Tanh": lambda: ops.tanh(x),
        "Sigmoid": lambda: ops.sigmoid(x),
        "Affine": lambda: alpha * x + beta,
        "LeakyRelu": lambda: ops.where(x < 0, alpha * x, x),
        "ThresholdedRelu": lambda: ops.where(x <= alpha, 0, x),
        "ScaledTanh": lambda: alpha * ops.tanh(beta * x),
        "HardSigmoid": lambda: ops.clip(alpha * x + beta, min=0, max=1),
        "Elu": lambda: ops.where(x < 0, alpha * ops.onnx.expm1(x), x),
        "Softsign": lambda: x / (1 + abs(x)),
        "Softplus": lambda: ops.nn.softplus(x, threshold=math.inf),
    }
    return formulas[name]()


class RNNAttrs(Attrs):
    """Attributes of ONNX's RNN."""

    activation_names: ClassVar[tuple[str, ...]] = tuple(_ACTIVATIONS)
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

    def _names(self) -> tuple[ActivationName, ...]:
        return self.activations or self.usual * self.directions

    def parameters(self) -> list[tuple[float, ...]]:
        """Return the alpha and beta of each activation, as far as it takes them."""
        given = iter(self.activation_alpha), iter(self.activation_beta)
        return [tuple(map(next, given, _ACTIVATIONS[name][1])) for name in self._names()]

    def _of_direction(self, direction: int) -> list[tuple[ActivationName, tuple[float, ...]]]:
        each = len(self.usual)
        return list(zip(self._names(), self.parameters()))[direction * each : (direction + 1) * each]

    def array_functions(self, direction: int) -> list[Callable[[np.ndarray], np.ndarray]]:
        """Return the activations of one direction, for arrays."""
        return [partial(_ACTIVATIONS[name][0], *given) for name, given in self._of_direction(direction)]

    def value_functions(self, direction: int) -> list[Callable[[Value], Value]]:
        """Return the activations of one direction, for graph values."""
        return [partial(_activate, name, given) for name, given in self._of_direction(direction)]

    def is_reversed(self, direction: int) -> bool:
        """Say whether a pass goes from the last step to the first."""
        return direction == 1 or self.direction == "reverse"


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
