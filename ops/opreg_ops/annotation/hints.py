"""Markers for Relay's quantisation and partitioning passes."""

import opreg
from opreg import Attrs
from opreg_ops.helpers.markers import OnDeviceAttrs, hint_field, marker

__all__ = ["CastHintAttrs", "CompilerAttrs", "cast_hint", "compiler_begin", "compiler_end", "on_device"]


class CastHintAttrs(Attrs, type_key="relay.attrs.CastHintAttrs"):
    """Attributes of cast_hint."""

    dtype: opreg.DType = hint_field("The dtype that a quantisation pass may cast to.")


class CompilerAttrs(Attrs, type_key="relay.attrs.CompilerAttrs"):
    """Attributes of the ends of a region."""

    compiler: str = hint_field("The name of the external compiler that takes the region.")


cast_hint = marker("annotation.cast_hint", CastHintAttrs, "Mark a tensor that may later be cast.")
compiler_begin = marker("annotation.compiler_begin", CompilerAttrs, "Mark an input of an external compiler's region.")
compiler_end = marker("annotation.compiler_end", CompilerAttrs, "Mark an output of an external compiler's region.")
on_device = marker("annotation.on_device", OnDeviceAttrs, "Do as `on_device`, under its name in Relay's Python API.")
