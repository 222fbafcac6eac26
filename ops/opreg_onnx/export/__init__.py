"""Turns graphs into ONNX models. Each module after `writer` holds the converters of one family of ops."""

from opreg_onnx.export import elementwise, images, layers, native, reductions, shapes, subgraphs, windows  # noqa: F401
from opreg_onnx.export.writer import write_model

__all__ = ["write_model"]
