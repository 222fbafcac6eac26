"""Operators that make a tensor from nothing, or pass one on."""

from typing import Any

import numpy as np

import opreg
from opreg import Value
from opreg_onnx import register_adapter


@register_adapter("Constant")
def constant(**given: Any) -> np.ndarray:
    if len(given) != 1:
        raise opreg.FormatError(f"needs exactly one attribute, got {list(given)}")
    [(name, value)] = given.items()
    if "string" in name:
        raise opreg.UnsupportedError("string tensors are not supported")
    return np.asarray(value, "float32" if "float" in name else "int64" if "int" in name else None)


@register_adapter("Identity")
def identity(x: Value) -> Value:
    return x
