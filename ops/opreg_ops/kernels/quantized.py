"""The per-channel parameters of quantised tensors."""

import numpy as np

from opreg_ops.kernels.axes import along


def per_channel(parameter: np.ndarray, rank: int, axis: int) -> np.ndarray:
    """Shape a parameter that passed `check_channels` to broadcast against data of this rank."""
    return parameter.reshape(()) if parameter.size == 1 else along(parameter, axis, rank)
