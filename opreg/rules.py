"""Helpers for shape rules. A check refuses what it can prove wrong, and leaves the rest to the run."""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from opreg.base.errors import DTypeError, InvalidValueError, ShapeError, UndecidedError
from opreg.registry.inference import join_types
from opreg.registry.late import known
from opreg.shapes.algebra import ceil_div, dim_broadcast, dim_max, dim_min
from opreg.shapes.bounds import prove_eq, prove_le
from opreg.shapes.dims import Dim, DimLike, is_unknown, unknown_dim
from opreg.shapes.dtypes import dtype_kind, dtype_name
from opreg.shapes.layout import Layout
from opreg.shapes.slides import Slide, recording
from opreg.shapes.types import TensorType, format_shape

# fmt: off
__all__ = [
    "Layout", "axes", "axis", "broadcast_shapes", "check_broadcasts_to", "check_dtype", "check_rank", "check_shape",
    "format_shape", "is_unknown", "join_types", "known", "map_contents", "move_contents", "require", "same_dim",
    "same_dtype", "same_padding", "slice_length", "window_count",
]
# fmt: on

Shape = tuple[DimLike, ...]

_GROUPS = {"integer": ("int", "uint"), "real": ("int", "uint", "float"), "number": ("int", "uint", "float", "complex")}


def require(answer: bool | None, message: str) -> None:
    """Raise ShapeError if a proof's answer is no. Unknown passes."""
    if answer is not None and not answer:
        raise ShapeError(message)


def check_rank(tensor: TensorType, name: str, *ranks: int, at_least: int = 0) -> None:
    """Require one of some ranks, or a least rank."""
    if (ranks and tensor.rank not in ranks) or tensor.rank < at_least:
        wanted = " or ".join(map(str, ranks)) if ranks else f"{at_least} or more"
        raise ShapeError(f"{name} needs rank {wanted}, got shape {format_shape(tensor.shape)}")


def check_shape(tensor: TensorType, name: str, wanted: Sequence[DimLike | str]) -> None:
    """Require a shape. A string in it stands for any size, as in `("k", 5)`."""
    pairs = zip(tensor.shape, wanted)
    if tensor.rank != len(wanted) or any(not isinstance(b, str) and prove_eq(a, b) is False for a, b in pairs):
        raise ShapeError(f"{name} needs shape {format_shape(wanted)}, got {format_shape(tensor.shape)}")


def check_dtype(tensor: TensorType, name: str, *allowed: str) -> None:
    """Require a dtype, given by name or by group: bool, int, uint, integer, float, real, complex or number."""
    kind = dtype_kind(tensor.dtype)
    for wanted in allowed:
        if kind == wanted or kind in _GROUPS.get(wanted, ()) or dtype_name(tensor.dtype) == wanted:
            return
    raise DTypeError(f"{name} needs a dtype that is {' or '.join(allowed)}, got {tensor.dtype.name}")


def same_dtype(**tensors: TensorType | None) -> np.dtype[Any]:
    """Return the dtype that the named inputs share. Absent ones are passed over."""
    dtypes = {name: tensor.dtype for name, tensor in tensors.items() if tensor is not None}
    if len(set(dtypes.values())) > 1:
        found = ", ".join(f"{name} is {dtype.name}" for name, dtype in dtypes.items())
        raise DTypeError(f"the inputs need one dtype, but {found}")
    return next(iter(dtypes.values()))


def same_dim(a: DimLike, b: DimLike, what: str) -> DimLike:
    """Return the plainer of two dims that must agree. `what` names them in the error."""
    if prove_eq(a, b) is False:
        raise ShapeError(f"{what} must agree, got {a} and {b}")
    return min(a, b, key=lambda dim: (is_unknown(dim), dim.size) if isinstance(dim, Dim) else (False, 0))


def axis(index: int, rank: int, name: str = "axis") -> int:
    """Return an axis counted from the front."""
    index = operator.index(index)
    if not -rank <= index < rank:
        raise ShapeError(f"{name} {index} is out of range for rank {rank}")
    return index % rank


def axes(indices: Iterable[int] | None, rank: int, name: str = "axis") -> tuple[int, ...]:
    """Return distinct axes counted from the front, in the order given. None stands for all."""
    if indices is None:
        return tuple(range(rank))
    counted = tuple(axis(index, rank, name) for index in indices)
    if len(set(counted)) < len(counted):
        raise InvalidValueError(f"{name} {format_shape(counted)} names an axis twice")
    return counted


def broadcast_shapes(*shapes: Sequence[DimLike]) -> Shape:
    """Return the shape that NumPy's broadcasting gives.

    >>> broadcast_shapes((Dim("n"), 1), (3,))
    (n, 3)
    """
    distinct = {tuple(shape) for shape in shapes} - {()}
    if len(distinct) <= 1:
        return distinct.pop() if distinct else ()
    rank = max(map(len, distinct))
    try:
        return tuple(dim_broadcast(*dims) for dims in zip(*((1,) * (rank - len(s)) + s for s in distinct)))
    except ShapeError:
        raise ShapeError(f"the shapes {' and '.join(map(format_shape, shapes))} do not broadcast") from None


def check_broadcasts_to(shape: Sequence[DimLike], target: Sequence[DimLike], name: str) -> None:
    """Require that a shape broadcasts to a target, leaving that as it is."""
    pairs = zip(reversed(shape), reversed(target))
    if len(shape) > len(target) or any(prove_eq(a, b) is False and prove_eq(a, 1) is False for a, b in pairs):
        raise ShapeError(f"{name} must broadcast to {format_shape(target)}, got {format_shape(shape)}")


def window_count(
    size: DimLike,
    kernel: DimLike,
    stride: int = 1,
    dilation: int = 1,
    before: DimLike = 0,
    after: DimLike = 0,
    ceil_mode: bool = False,
) -> DimLike:
    """Return how many places a sliding window takes along a padded axis.

    With `ceil_mode` a last window may hang over the end, unless it would begin in the end padding.

    >>> window_count(Dim("h"), 3, stride=2, before=1, after=1)
    (h + 1) // 2
    """
    extent = dilation * (kernel - 1) + 1
    room = size + (before + after - extent)
    if prove_le(1 - stride if ceil_mode else 0, room) is False:
        raise ShapeError(f"a window of {extent} does not fit in a size of {size} with padding {before} and {after}")
    if ceil_mode:
        count = ceil_div(room, stride) + 1
        count = dim_max(count - 1, dim_min(count, ceil_div(size + before, stride)))
    else:
        count = (size + (before + after - extent + stride)) // stride
    if (slides := recording.get()) is not None:
        slides.append(Slide(size, kernel, stride, dilation, before, after, count))
    return count


def same_padding(size: DimLike, kernel: DimLike, stride: int = 1, dilation: int = 1) -> tuple[DimLike, DimLike]:
    """Return the padding, before and after, that gives `ceil(size / stride)` windows. An odd cell goes after."""
    needed = dim_max((ceil_div(size, stride) - 1) * stride + dilation * (kernel - 1) + 1 - size, 0)
    before, after = needed // 2, needed - needed // 2
    if (slides := recording.get()) is not None:
        slides.append(Slide(size, kernel, stride, dilation, before, after, ceil_div(size, stride)))
    return before, after


def slice_length(size: DimLike, start: DimLike | None, stop: DimLike | None, step: DimLike = 1) -> DimLike:
    """Return `len(range(size)[start:stop:step])`, or a fresh dim if a sign is unknown.

    >>> slice_length(Dim("n"), 0, 10**9, 1), slice_length(Dim("n"), None, None, -2)
    (min(1000000000, n), (n + 1) // 2)
    """
    if step == 0:
        raise InvalidValueError("a slice's step cannot be 0")
    try:
        forward = step > 0
        low, high = (0, size) if forward else (-1, size - 1)

        def clamped(index: DimLike | None, absent: DimLike) -> DimLike:
            if index is None:
                return absent
            # No size comes near 2**62, so such an index stands for an end.
            if isinstance(index, int) and abs(index) >= 2**62:
                return high if index > 0 else low
            return dim_min(index, high) if index >= 0 else dim_max(index + size, low)

        span = clamped(stop, high) - clamped(start, low) if forward else clamped(start, high) - clamped(stop, low)
    except UndecidedError:
        return unknown_dim(size)
    return ceil_div(dim_max(span, 0), step if forward else -step)


def _objects(tensor: TensorType) -> np.ndarray:
    entries = np.empty(int(tensor.size), object)
    for index, entry in enumerate(tensor.contents or ()):
        entries[index] = entry
    return entries.reshape(tensor.shape)


def move_contents(result: TensorType, move: Callable[..., Any], *sources: TensorType) -> TensorType:
    """Give `result` the contents that `move` arranges from its sources', which it gets as arrays of objects.

    This is for ops that only move elements, such as reshape. It does nothing unless all the types are small.
    """
    if not any(source.contents is not None for source in sources):
        return result
    if not all(tensor.can_hold_contents for tensor in (result, *sources)):
        return result
    try:
        moved = move(*map(_objects, sources))
    except UndecidedError:
        return result
    return TensorType(result.shape, result.dtype, moved.flat if isinstance(moved, np.ndarray) else [moved])


def map_contents(result: TensorType, combine: Callable[..., DimLike | None], *sources: TensorType) -> TensorType:
    """Give `result` the contents that `combine` makes of its sources', element by element, after broadcasting.

    An element is unknown if an operand is, or if `combine` returns None, cannot decide or divides by zero.
    """

    def element(*operands: DimLike | None) -> DimLike | None:
        try:
            return None if None in operands else combine(*operands)
        except (UndecidedError, ZeroDivisionError):
            return None

    if any(source.contents is None for source in sources):
        return result
    return move_contents(result, np.frompyfunc(element, len(sources), 1), *sources)
