"""Orders elements. NaN is greater than every number, and equal elements keep their order."""

import numpy as np

from opreg_ops.helpers.dtypes import widened


def sort_keys(data: np.ndarray, descending: bool = False) -> np.ndarray:
    """Return integers that ascend in the wanted order."""
    keys = widened(data)
    if keys.dtype.kind == "f":
        # Adding 0 turns -0.0 into 0.0. The bits of a negative float fall as it grows, so they are inverted.
        bits = (keys + 0).view(f"i{keys.itemsize}")
        most = np.iinfo(bits.dtype).max
        keys = np.where(np.isnan(keys), most, bits ^ ((bits >> (8 * keys.itemsize - 1)) & most))
    return ~keys if descending else keys


def argsort(data: np.ndarray, axis: int, descending: bool = False) -> np.ndarray:
    """Return the int64 indices that sort along an axis."""
    keys = sort_keys(data, descending)
    if keys.dtype != np.int32 or not 16 <= keys.shape[axis] < 2**32 or keys.size < 1024:
        return np.argsort(keys, axis, kind="stable")
    # Only NumPy's unstable sort uses vector instructions. With its index in its low half, no key equals another.
    pairs = np.moveaxis(keys, axis, -1).astype(np.int64, order="C")
    pairs <<= 32
    pairs |= np.arange(pairs.shape[-1])
    pairs.sort()
    return np.moveaxis(pairs & 0xFFFFFFFF, -1, axis)


def top_indices(data: np.ndarray, k: int, axis: int, largest: bool = True) -> np.ndarray:
    """Return the int64 indices of the `k` largest or smallest elements along an axis, the most extreme first."""
    rows = widened(np.moveaxis(data, axis, -1))
    if k == 0 or rows.shape[-1] < max(4 * k, 64):
        return np.moveaxis(argsort(rows, -1, largest)[..., :k], -1, axis)
    # Floats without NaN compare as their keys do, which take several passes to make.
    comparable = rows.dtype.kind == "f" and not np.isnan(rows.max(initial=0))
    keys = (-rows if largest else rows) if comparable else sort_keys(rows, largest)
    last = np.partition(keys, k - 1)[..., k - 1 : k]
    chosen = keys <= last
    if np.count_nonzero(chosen) > k * last.size:
        tied, spare = keys == last, np.count_nonzero(chosen, -1, keepdims=True) - k
        chosen &= ~tied | (np.cumsum(tied[..., ::-1], -1)[..., ::-1] > spare)
    found = (np.flatnonzero(chosen) % keys.shape[-1]).reshape(*keys.shape[:-1], k)
    ranks = np.argsort(np.take_along_axis(keys, found, -1), kind="stable")
    return np.moveaxis(np.take_along_axis(found, ranks, -1), -1, axis)


def insertion_points(rows: np.ndarray, which: np.ndarray, values: np.ndarray, right: bool) -> np.ndarray:
    """Return where each value belongs in its row of a matrix of rising rows: before equal elements, or after them.

    `which` holds each value's row, and broadcasts against `values`.
    """
    rows, values = widened(rows), widened(values)
    dtype = np.result_type(rows, values)
    table, keys = sort_keys(rows.astype(dtype, copy=False)), sort_keys(values.astype(dtype, copy=False))
    if len(table) == 1:
        return np.asarray(np.searchsorted(table[0], keys, "right" if right else "left"))
    length = table.shape[1]
    found = np.zeros(values.shape, np.int64)
    for bit in reversed(range(length.bit_length())):
        tried = found + (1 << bit)
        passed = table[which, np.minimum(tried, length) - 1]
        found = np.where((tried <= length) & (passed <= keys if right else passed < keys), tried, found)
    return found
