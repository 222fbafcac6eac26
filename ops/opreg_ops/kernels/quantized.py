"""Per-channel parameters and fixed-point scaling of quantised tensors."""

import numpy as np

import opreg
from opreg_ops.helpers.dtypes import magnitude
from opreg_ops.kernels.axes import along
from opreg_ops.kernels.elementwise import round_half_away


def per_channel(parameter: np.ndarray, rank: int, axis: int) -> np.ndarray:
    """Shape a parameter that passed `check_channels` to broadcast against data of this rank."""
    return parameter.reshape(()) if parameter.size == 1 else along(parameter, axis, rank)


def centred(data: np.ndarray, zero_point: np.ndarray, axis: int) -> np.ndarray:
    """Return integers less their zero point, as int64."""
    return np.asarray(data.astype(np.int64) - per_channel(zero_point, data.ndim, axis).astype(np.int64))


def fixed_point_product(
    values: np.ndarray, multiplier: np.ndarray | int, shift: np.ndarray | int, *, ties_away: bool = False
) -> np.ndarray:
    """Return `values * multiplier * 2**(shift - 31)` as int64, rounded once; ties go up, or away from zero.

    It is exact for values below 2**32, multipliers up to 2**31 and shifts up to 31.
    """
    product = values.astype(np.int64) * np.asarray(multiplier, np.int64)
    drop = 31 - np.asarray(shift, np.int64)
    nudged = product - (product < 0) if ties_away else product
    # Keeping one more bit and adding 1 to it cannot overflow, as adding half of the divisor can.
    return np.where(drop > 0, ((nudged >> np.clip(drop - 1, 0, 63)) + 1) >> 1, product)


def rescale(values: np.ndarray, scale: np.ndarray, new_scale: np.ndarray, *, ties_away: bool = False) -> np.ndarray:
    """Multiply integers by `scale / new_scale`, held as a 31-bit fraction and a power of two."""
    ratio = scale.astype(np.float64) / new_scale.astype(np.float64).reshape(())
    if not (np.abs(ratio) < 2**31 - 1).all():
        raise opreg.InvalidValueError(f"the ratio of the scales must be below 2**31, got {np.abs(ratio).max()}")
    if (largest := magnitude(values)) >= 2**32:
        raise opreg.InvalidValueError(f"fixed-point scaling needs magnitudes below 2**32, got {largest}")
    fraction, shift = np.frexp(ratio)
    return fixed_point_product(values, round_half_away(fraction * 2**31), shift, ties_away=ties_away)
