"""Takes in what users pass as tensors, and gives arrays the flags and the memory order that their readers need."""

from typing import Any

import numpy as np

from opreg.base.errors import ArgumentError, DTypeError, brief
from opreg.shapes.dtypes import as_dtype

# Copying this many elements outweighs the Python around it.
_STRIP = 8192
# Addresses that differ by a multiple of this compete for the same few places in a processor's caches.
_CACHE_PERIOD = 2**16


def as_array(tensor: Any) -> np.ndarray:
    """Return a plain ndarray in native byte order, for an array of any library. It copies only if it must."""
    # Looking at np.ma would import it, which is slow.
    if type(tensor) is not np.ndarray and isinstance(tensor, np.ndarray) and isinstance(tensor, np.ma.MaskedArray):
        raise ArgumentError("a masked array would lose its mask; pass array.filled(value)")
    try:
        by_dlpack = hasattr(tensor, "__dlpack__") and not hasattr(tensor, "__array__")
        array = np.from_dlpack(tensor) if by_dlpack else np.asarray(tensor)
        return array.astype(as_dtype(array.dtype), copy=False)
    except DTypeError:
        raise ArgumentError(f"needs an array of numbers, got {brief(tensor)}") from None
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(f"needs an array of numbers, got {brief(tensor)} ({error})") from error


def read_only(array: np.ndarray) -> np.ndarray:
    """Return the array, or a view of it, that cannot be written to."""
    if array.flags.writeable:
        array = array.view()
        # NumPy's stubs want the keyword `write`, with which the call takes twice as long.
        array.setflags(False)  # type: ignore[call-arg]
    return array


def row_major(array: np.ndarray) -> np.ndarray:
    """Return the array if it is row-major, and otherwise a copy that is.

    A large transposed array is copied in strips that stay in the cache, up to several times as fast as by NumPy.
    """
    if array.flags.c_contiguous:
        return array
    length, stride = array.shape[-1], abs(array.strides[-1])
    if array.size < 4 * _STRIP or (length > 4 and stride <= 2 * array.itemsize):
        return array.copy()
    # NumPy restarts its loop at each row, so very short rows are better copied a column at a time.
    width = 1 if length <= 4 else min(max(_CACHE_PERIOD // (stride & -stride), 16), 256)
    width = max(width, _STRIP * length // array.size)
    out = np.empty(array.shape, array.dtype)
    for start in range(0, length, width):
        out[..., start : start + width] = array[..., start : start + width]
    return out
