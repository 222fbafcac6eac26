"""Turns graphs into ONNX models. Apart from `builder` and `writer`, each module holds the converters of one family of ops."""

from opreg_onnx.export import (
    edge_runtimes,
    elementwise,
    images,
    layers,
    native,
    quantized,
    reductions,
    shapes,
    subgraphs,
    windows,
)
from opreg_onnx.export.writer import write_model

__all__ = ["write_model"]
