"""Adapters for the signal operators."""

import numpy as np

import opreg_ops as ops
from opreg import Value, dtype_kind
from opreg_onnx import register_adapter
from opreg_onnx.protos import dtype_of


@register_adapter("DFT")
def dft(
    x: Value,
    length: Value | None = None,
    late_axis: Value | None = None,
    *,
    inverse: int,
    onesided: int,
    axis: int = -2,
) -> Value:
    chosen = axis if late_axis is None else late_axis
    return ops.onnx.dft(x, dft_length=length, axis=chosen, inverse=bool(inverse), onesided=bool(onesided))


@register_adapter("STFT")
def stft(
    signal: Value, step: Value, window: Value | None = None, length: Value | None = None, *, onesided: int
) -> Value:
    if signal.type.has_rank and signal.ndim == 2:
        # PyTorch exports a real signal without its last axis.
        signal = ops.expand_dims(signal, axis=2)
    return ops.onnx.stft(signal, window, frame_step=step, frame_length=length, onesided=bool(onesided))


def _window(size: Value, periodic: int, alpha: float, beta: float, dtype: np.dtype) -> Value:
    if dtype_kind(dtype) != "float":
        return _window(size, periodic, alpha, beta, np.dtype(np.float64)).astype(dtype)
    if periodic:
        # The library's window of one value is 1, where ONNX's is the first value of any other.
        return ops.onnx.slice(_window(size + 1, 0, alpha, beta, dtype), starts=(0,), ends=(-1,))
    return ops.hamming_window.node(window_size=size, periodic=False, alpha=alpha, beta=beta, dtype=dtype)


@register_adapter("HannWindow")
def hann_window(size: Value, *, periodic: int, output_datatype: int) -> Value:
    return _window(size, periodic, 0.5, 0.5, dtype_of(output_datatype))


@register_adapter("HammingWindow")
def hamming_window(
    size: Value, *, periodic: int, output_datatype: int, alpha: float = 25 / 46, beta: float = 21 / 46
) -> Value:
    # The defaults here are the fixed coefficients before opset 29.
    return _window(size, periodic, alpha, beta, dtype_of(output_datatype))


@register_adapter("BlackmanWindow")
def blackman_window(size: Value, *, periodic: int, output_datatype: int) -> Value:
    # 0.42 - 0.5 cos(x) + 0.08 cos(2x) is a quadratic in Hann's window.
    hann = _window(size, periodic, 0.5, 0.5, np.dtype(np.float64))
    return (hann * (hann * 0.64 + 0.36)).astype(dtype_of(output_datatype))


@register_adapter("MelWeightMatrix")
def mel_weight_matrix(
    bins: Value, length: Value, rate: Value, low: Value, high: Value, *, output_datatype: int
) -> Value:
    return ops.onnx.mel_weight_matrix.node(
        num_mel_bins=bins,
        dft_length=length,
        sample_rate=rate,
        lower_edge_hertz=low,
        upper_edge_hertz=high,
        dtype=dtype_of(output_datatype),
    )
