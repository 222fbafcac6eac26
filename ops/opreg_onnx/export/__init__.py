"""Turns graphs into ONNX models. Beside `builder` and `writer`, each module has the converters of a family of ops."""

import importlib
import pkgutil

from opreg_onnx.export.writer import write_model

__all__ = ["write_model"]

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
