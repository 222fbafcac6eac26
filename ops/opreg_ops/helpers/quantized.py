"""The scales and zero points of quantised tensors: their checks, and their place in a decomposition."""

import opreg
from opreg import TensorType, Value, rules
from opreg_ops.helpers.formulas import along


def check_channels(data: TensorType, axis: int, **parameters: TensorType) -> None:
    """Require that each parameter has one entry, or one for each index of an axis of the data."""
    for name, parameter in parameters.items():
        if parameter.rank > 1 or data.rank == 0:
            check_single(**{name: parameter})
        elif opreg.prove_eq(parameter.size, 1) is False:
            size = data.shape[rules.axis(axis, data.rank)]
            wanted = f"1 entry, or {size} for axis {axis}"
            rules.require(opreg.prove_eq(parameter.size, size), f"{name} needs {wanted}, got {parameter.size}")


def check_single(**parameters: TensorType) -> None:
    """Require that each parameter has one entry."""
    for name, parameter in parameters.items():
        shape = rules.format_shape(parameter.shape)
        rules.require(opreg.prove_eq(parameter.size, 1), f"{name} needs one entry, got shape {shape}")


def on_channels(parameter: Value, axis: int, rank: int) -> Value:
    """Shape a parameter that passed `check_channels` to broadcast against data of this rank."""
    single = parameter.ndim != 1 or parameter.shape == (1,) or rank == 0
    return parameter.reshape(()) if single else along(parameter, axis, rank)
