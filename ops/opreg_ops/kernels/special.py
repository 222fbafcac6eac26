"""The error function, smooth activations and softmax. Floats narrower than float32 are computed in float32."""

import math
from collections.abc import Callable

import numpy as np

from opreg_ops.helpers.polynomials import ERF
from opreg_ops.kernels.axes import memory_order
from opreg_ops.kernels.blockwise import blockwise, rowwise
from opreg_ops.kernels.elementwise import elementwise, fast_maximum, widening
from opreg_ops.kernels.reduce import extreme

_Kernel = Callable[[np.ndarray, np.ndarray], None]


def erf(data: np.ndarray) -> np.ndarray:
    """Return the error function; in float32, within 2e-7 absolutely and 4e-7 relatively."""
    return _apply(_erf, data)


def gelu(data: np.ndarray) -> np.ndarray:
    """Return `x * (1 + erf(x / sqrt(2))) / 2`."""
    return _apply(_gelu, data)


def gelu_tanh(data: np.ndarray) -> np.ndarray:
    """Return `x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x**3))) / 2`."""
    return _apply(_gelu_tanh, data)


def sigmoid(data: np.ndarray) -> np.ndarray:
    """Return `1 / (1 + exp(-x))`."""
    return _apply(_sigmoid, data)


def silu(data: np.ndarray) -> np.ndarray:
    """Return `x / (1 + exp(-x))`."""
    return elementwise(_silu, data)


def softplus(data: np.ndarray, beta: float, threshold: float) -> np.ndarray:
    """Return `log(1 + exp(beta * x)) / beta`, or x where `beta * x` is above the threshold."""

    def kernel(x: np.ndarray, out: np.ndarray) -> None:
        scaled = x * beta
        np.log1p(np.exp(-np.abs(scaled)), out=out)
        out += fast_maximum(scaled, 0)
        out /= beta
        np.copyto(out, x, where=scaled > threshold)

    return elementwise(kernel, data)


def softmax(data: np.ndarray, axis: int) -> np.ndarray:
    """Return `exp(x) / sum(exp(x))` along an axis, without overflow."""
    return rowwise(_in_working_dtype(_softmax, data.dtype), data, axis)


def log_softmax(data: np.ndarray, axis: int) -> np.ndarray:
    """Return `x - log(sum(exp(x)))` along an axis, without overflow."""
    return rowwise(_in_working_dtype(_log_softmax, data.dtype), data, axis)


def _in_working_dtype(kernel: _Kernel, dtype: np.dtype) -> Callable[..., object]:
    return kernel if dtype.itemsize >= 4 else widening(kernel)


def _apply(kernel: _Kernel, data: np.ndarray) -> np.ndarray:
    # The kernels work in place, and at rank 0 their temporaries would be scalars.
    return (
        blockwise(_in_working_dtype(kernel, data.dtype), data) if data.ndim else _apply(kernel, data[None]).reshape(())
    )


def _scratch(like: np.ndarray, count: int) -> list[np.ndarray]:
    """Return arrays with the shape and memory order of one. They are one allocation, which malloc keeps for reuse."""
    order = memory_order(like)
    arrays = np.empty((count, *like.transpose(order).shape), like.dtype)
    return list(arrays.transpose(0, *(1 + order.index(axis) for axis in range(like.ndim))))


def _erf(x: np.ndarray, out: np.ndarray) -> None:
    if x.dtype == np.float64:
        import scipy.special

        scipy.special.erf(x, out=out)
        return
    x.clip(-5, 5, out=out)
    out /= _erf_ratio(out, *_scratch(out, 2))


def _erf_ratio(out: np.ndarray, square: np.ndarray, polynomial: np.ndarray) -> np.ndarray:
    """Turn x, in [-5, 5], into u in place, and return `sqrt(1 + u*u)`. The other arrays are scratch."""
    np.square(out, out=square)
    np.multiply(square, ERF[0], out=polynomial)
    for coefficient in ERF[1:-1]:
        polynomial += coefficient
        polynomial *= square
    polynomial += ERF[-1]
    out *= polynomial
    np.square(out, out=square)
    square += 1
    root: np.ndarray = np.sqrt(square, out=square)
    return root


def _gelu(x: np.ndarray, out: np.ndarray) -> None:
    if x.dtype == np.float64:
        import scipy.special

        np.multiply(x, scipy.special.ndtr(x), out=out)
        return
    # GELU is max(x, 0) - |x| * erfc(|x| / sqrt(2)) / 2. With erf = u / root, erfc is 1 / (root * (root + u)),
    # which keeps the digits that 1 - erf would lose in the tails.
    tail, square, polynomial = _scratch(out, 3)
    np.abs(x, out=tail).clip(0, 7, out=tail)
    root = _erf_ratio(np.multiply(tail, math.sqrt(0.5), out=out), square, polynomial)
    out += root
    out *= root
    tail /= out
    tail *= -0.5
    # Unlike a maximum, this product makes NaN of -inf, as the formula does.
    np.greater(x, 0, out=out)
    out *= x
    out += tail


def _gelu_tanh(x: np.ndarray, out: np.ndarray) -> None:
    # (1 + tanh(u)) / 2 is sigmoid(2u), which is quicker and does not cancel in the left tail.
    scale = 2 * math.sqrt(2 / math.pi)
    np.square(x, out=out)
    out *= 0.044715 * scale
    out += scale
    out *= x
    _sigmoid(out, out)
    out *= x


def _sigmoid(x: np.ndarray, out: np.ndarray) -> None:
    np.exp(np.negative(x, out=out), out=out)
    out += 1
    np.divide(1, out, out=out)


def _silu(x: np.ndarray, out: np.ndarray) -> None:
    np.exp(np.negative(x, out=out), out=out)
    out += 1
    np.divide(x, out, out=out)


def _softmax(x: np.ndarray, out: np.ndarray) -> None:
    np.subtract(x, extreme(np.maximum, x, (1,), -np.inf), out=out)
    np.exp(out, out=out)
    out /= _row_sums(out)


def _log_softmax(x: np.ndarray, out: np.ndarray) -> None:
    np.subtract(x, extreme(np.maximum, x, (1,), -np.inf), out=out)
    # The largest term is 1, which would swallow the others, and with them a log-probability near 0.
    peaks, terms = (out == 0).astype(out.dtype), np.exp(out)
    terms -= peaks
    out -= np.log1p(_row_sums(terms) + (_row_sums(peaks) - 1))


def _row_sums(x: np.ndarray) -> np.ndarray:
    if x.shape[2] == 1 and x.shape[1] <= 256:
        # On short rows einsum is several times as fast as `sum`, and its partial sums are no longer.
        return np.asarray(np.einsum("ijk->ik", x))[:, None]
    # NumPy sums pairwise only along the last axis; along another, a float32 sum would drift.
    sums: np.ndarray = x.sum(axis=1, keepdims=True, dtype=None if x.shape[2] == 1 else np.float64)
    return sums.astype(x.dtype, copy=False)
