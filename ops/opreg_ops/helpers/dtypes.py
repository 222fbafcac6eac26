"""The dtypes that kernels compute in, the range of each dtype, and the ways from one to another."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

import opreg

# NumPy converts narrow floats one at a time, and mispredicts a branch at each zero or subnormal number. From about this
# many elements on, several passes over a run of them in the cache are quicker.
_RUN = 1 << 14


def is_float(x: opreg.Value | opreg.TensorType | np.ndarray) -> bool:
    """Say whether a tensor holds floats."""
    return opreg.dtype_kind(x.dtype) == "float"


@cache
def working_dtype(dtype: np.dtype) -> np.dtype:
    """Return the dtype to compute in: float32 for narrower floats, 8 bits for narrower integers, or else the same."""
    kind = opreg.dtype_kind(dtype)
    if kind == "float":
        return dtype if dtype.itemsize >= 4 else np.dtype(np.float32)
    return dtype if dtype.kind in "biuc" else np.dtype(f"{kind}8")


def widened(data: np.ndarray) -> np.ndarray:
    """Return an array in its `working_dtype`, copying only if needed."""
    dtype = working_dtype(data.dtype)
    if data.size >= _RUN and dtype == np.float32 and data.dtype != dtype and data.dtype.name != "bfloat16":
        values, codes = _every_value(data.dtype), data.view(f"u{data.itemsize}")
        return _in_runs(lambda run, out: values.take(run, out=out, mode="wrap"), codes, np.empty_like(data, dtype))
    return data.astype(dtype, copy=False)


def narrowed(data: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Return an array in a `working_dtype` as the dtype that it stands for, copying only if needed."""
    if data.size >= _RUN and dtype == np.float16 and data.dtype == np.float32:
        return _in_runs(_round_to_float16, data, np.empty_like(data, dtype))
    return data.astype(dtype, copy=False)


@cache
def _every_value(dtype: np.dtype) -> np.ndarray:
    """List the values of a narrow float as float32, in the order of their bits."""
    with np.errstate(invalid="ignore"):
        return np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype).astype(np.float32)


def _in_runs(convert: Callable[[Any, Any], object], data: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Fill `out` by calling `convert` on a vector of the data and the same part of `out`, and return it."""
    with np.nditer(
        [data, out], ["external_loop", "buffered"], [["readonly"], ["writeonly"]], buffersize=2 * _RUN
    ) as runs:
        for source, target in runs:
            convert(source, target)
    return out


def _round_to_float16(x: np.ndarray, out: np.ndarray) -> None:
    size = np.abs(x)
    if not size.max() < 65520:
        # Some element is NaN, or rounds to infinity.
        out[...] = x
        return
    # Adding a power of two that is 2**13 times as large rounds away the 13 bits that float16 lacks, and leaves the
    # others, with the leading 1, at the end of the sum. Subnormal numbers share the least exponent.
    power = size.clip(2.0**-14, np.inf).view(np.uint32)
    power &= 0xFF << 23
    power += 13 << 23
    size += power.view(np.float32)
    bits = size.view(np.uint32)
    bits += power >> 13
    bits -= 126 << 10
    bits |= (x.view(np.uint32) >> 16) & 0x8000
    out.view(np.uint16)[...] = bits


def without_nan(data: np.ndarray) -> np.ndarray:
    """Return an array with 0 for each NaN."""
    return np.where(np.isnan(data), np.zeros_like(data), data) if is_float(data) else data


def float_dtype(dtype: DTypeLike) -> np.dtype:
    """Return the dtype in which values of `dtype` are interpolated: float32, unless that would lose digits."""
    dtype = np.dtype(dtype)
    return np.dtype(np.float64 if dtype.itemsize > (2 if dtype.kind in "iu" else 4) else np.float32)


def as_float(values: np.ndarray) -> np.ndarray:
    """Return values in their `float_dtype`."""
    return values.astype(float_dtype(values.dtype), copy=False)


def sum_dtype(dtype: np.dtype) -> np.dtype:
    """Return the dtype in which to add up values: 64 bits for integers, and at least float32 for floats."""
    wide = working_dtype(dtype)
    return np.dtype(np.int64) if wide.kind in "biu" and wide != np.uint64 else wide


@cache
def integer_range(dtype: np.dtype) -> tuple[int, int]:
    """Return the least and greatest value of an integer or bool dtype."""
    if dtype.kind == "b":
        return 0, 1
    bits = int(dtype.name.rpartition("int")[2])
    return (0, 2**bits - 1) if opreg.dtype_kind(dtype) == "uint" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


@cache
def finite_range(dtype: np.dtype) -> tuple[float, float]:
    """Return the least and greatest finite value of a real or bool dtype."""
    if opreg.dtype_kind(dtype) != "float":
        return integer_range(dtype)
    if dtype.type in (np.float16, np.float32, np.float64):
        return float(np.finfo(dtype).min), float(np.finfo(dtype).max)
    # Importing it takes as long as loading a model does.
    import ml_dtypes

    info = ml_dtypes.finfo(dtype)
    return float(info.min), float(info.max)


@cache
def lowest(dtype: np.dtype) -> float:
    """Return the value that no other of this dtype is below. Most 8-bit floats have no -inf."""
    has_infinity = opreg.dtype_kind(dtype) == "float" and np.isneginf(widened(np.array(-np.inf).astype(dtype)))
    return -math.inf if has_infinity else finite_range(dtype)[0]


def magnitude(integers: np.ndarray) -> int:
    """Return the greatest absolute value, or 0 if there is none."""
    return max(int(integers.max(initial=0)), -int(integers.min(initial=0)))


def cast(data: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Convert to a dtype. Integers wrap. A float that becomes an integer truncates and saturates, with 0 for NaN."""
    if data.dtype == dtype:
        return data
    data = widened(data)
    if data.dtype.kind != "f" or "int" not in opreg.dtype_kind(dtype) or not data.size:
        return narrowed(data, dtype)
    low, high = integer_range(dtype)
    wide = working_dtype(dtype)
    if low <= float(data.min()) and float(data.max()) <= high:
        return data.astype(wide).astype(dtype, copy=False)
    # Unlike `high`, `high + 1` is exact as a float.
    below, above = data < low, data >= float(high + 1)
    result = np.where(below | above | np.isnan(data), 0, data).astype(wide)
    result[below], result[above] = low, high
    return result.astype(dtype, copy=False)


def typed_scalar(value: float, dtype: np.dtype, name: str) -> np.ndarray:
    """Return an attribute's number as a scalar of a dtype. An integer dtype must hold its whole part."""
    if opreg.dtype_kind(dtype) not in ("int", "uint"):
        return np.array(value).astype(dtype)
    if math.isfinite(value) and int(scalar := np.array(int(value) % 2**64, np.uint64).astype(dtype)) == int(value):
        return scalar
    raise opreg.InvalidValueError(f"{name} must fit in {dtype.name}, got {value}")
