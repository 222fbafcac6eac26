"""Adapters for the signal operators, and for Det."""

from typing import Any

import opreg_ops as ops
from opreg import Value
from opreg_onnx import NodeInfo, register_adapter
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
) -> Any:
    chosen = axis if late_axis is None else late_axis
    return ops.onnx.dft(x, dft_length=length, axis=chosen, inverse=bool(inverse), onesided=bool(onesided))


@register_adapter("STFT")
def stft(signal: Value, step: Value, window: Value | None = None, length: Value | None = None, *, onesided: int) -> Any:
    if signal.type.has_rank and signal.type.rank == 2:
        # PyTorch exports a real signal without its last axis.
        signal = ops.expand_dims(signal, axis=2)
    return ops.onnx.stft(signal, window, frame_step=step, frame_length=length, onesided=bool(onesided))


@register_adapter("HannWindow")
@register_adapter("HammingWindow")
@register_adapter("BlackmanWindow")
def cosine_window(size: Value, *, node: NodeInfo, periodic: int, output_datatype: int) -> Any:
    kind: Any = node.op_type.removesuffix("Window").lower()
    return ops.onnx.cosine_window.node(size=size, kind=kind, periodic=bool(periodic), dtype=dtype_of(output_datatype))


@register_adapter("MelWeightMatrix")
def mel_weight_matrix(bins: Value, length: Value, rate: Value, low: Value, high: Value, *, output_datatype: int) -> Any:
    return ops.onnx.mel_weight_matrix.node(
        num_mel_bins=bins,
        dft_length=length,
        sample_rate=rate,
        lower_edge_hertz=low,
        upper_edge_hertz=high,
        dtype=dtype_of(output_datatype),
    )


@register_adapter("Det")
def det(x: Value) -> Any:
    return ops.onnx.det(x)
