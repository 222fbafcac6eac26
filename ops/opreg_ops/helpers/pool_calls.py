"""Reads a 2-D pool of TVM's or ONNX's in one form, for the edge runtimes' pools to be tried in its place."""

from typing import Any, NamedTuple

import numpy as np

from opreg import rules


class PlainPool(NamedTuple):
    layout: rules.Layout
    size: tuple[int, ...]
    strides: tuple[int, ...]
    padding: tuple[int, ...]
    """Top, left, bottom, right."""


def plain_pool(attrs: Any, data: np.ndarray) -> PlainPool | None:
    """Return the window, or None if it is dilated, is not 2-D or changes the layout."""
    if hasattr(attrs, "pool_size"):
        plain = max(attrs.dilation) == 1 and attrs.out_layout in (None, "", attrs.layout)
        layout = rules.Layout(attrs.layout, "NCHW")
        return PlainPool(layout, attrs.pool_size, attrs.strides, attrs.padding) if plain else None
    if data.ndim != 4 or max(attrs.dilations or (1,)) > 1:
        return None
    window = attrs.placed(attrs.kernel_shape, data.shape[2:])
    return PlainPool(rules.Layout("NCHW", "NCHW"), window.kernel, attrs.strides or (1, 1), window.padding)
