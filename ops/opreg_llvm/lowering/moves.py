"""Lowers the primitives that only move elements."""

import math
from collections.abc import Sequence

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Node, rules
from opreg_llvm import arithmetic
from opreg_llvm.arithmetic import INT32, INT64, apply, cast, check, clamp, where
from opreg_llvm.constants import SMALL, strided
from opreg_llvm.ir import Expr
from opreg_llvm.lowering.codings import coding_of
from opreg_llvm.lowering.storing import Memory, allocated, blank, is_constant
from opreg_llvm.lowering.table import lowers
from opreg_llvm.lowering.tensors import Tensor, Walk
from opreg_llvm.sizes import hint, require, same, varies
from opreg_ops.helpers.dtypes import typed_scalar

_MOST_SLICES = 4


@lowers(ops.reshape, fuses=True)
def _(memory: Memory, node: Node, x: Tensor) -> Tensor:
    return memory.reshape(x, memory.shape_of(node))


@lowers(ops.permute_dims, fuses=True)
def _(memory: Memory, node: Node, x: Tensor) -> Tensor:
    rank, axes = len(x.shape), node.fixed_attrs["axes"]
    return x.permuted(reversed(range(rank)) if axes is None else rules.axes(axes, rank))


@lowers(ops.broadcast_to, fuses=True)
def _(memory: Memory, node: Node, x: Tensor) -> Tensor:
    return memory.together([x], memory.shape_of(node))[0]


@lowers(ops.strided_slice)
def _(memory: Memory, node: Node[ops.StridedSliceAttrs], x: Tensor) -> Tensor:
    shape = memory.shape_of(node)
    for axis, bounds in node.attrs.bounds(node.operands[0].shape).items():
        (begin, _, step), size = memory.tape.shape(bounds), x.shape[axis]
        if not same(shape[axis], size) or step != 1:
            start = min(max(begin + size if begin < 0 else begin, 0), size - 1)
            require(0 <= start + (shape[axis] - 1) * step < size, "a slice leaves its axis")
            x = memory.with_single_loops(x, [axis]).stepped(axis, start, (shape[axis], step))
    return x


@lowers(ops.sliding_window)
def _(memory: Memory, node: Node[ops.SlidingWindowAttrs], x: Tensor) -> Tensor:
    attrs, shape = node.attrs, memory.shape_of(node)
    first = rules.axis(attrs.axis, len(x.shape))
    dilation = attrs.dilation or (1,) * len(attrs.strides)
    slides = list(
        zip(range(first, len(x.shape)), *map(memory.tape.shape, (attrs.strides, attrs.window_shape, dilation)))
    )
    if math.prod(shape) > x.size or any(taps > 1 for _, _, taps, _ in slides):
        x = memory.store(x)
    x = memory.with_single_loops(x, [axis for axis, stride, taps, _ in slides if (stride, taps) != (1, 1)])
    axes, windows = x.axes(), []
    for axis, stride, taps, distance in slides:
        loop = axes[axis][0].loop if axes[axis] else None
        windows.append([Walk(taps, loop, distance)])
        if (stride, taps) != (1, 1):
            axes[axis] = [Walk(shape[axis], loop, stride)]
    return x.view(axes + windows)


def _pads_with_a_number(node: Node) -> bool:
    attrs = node.attrs.field_values()
    return attrs["pad_mode"] == "constant" and not any(opreg.prove_le(width, -1) for width in attrs["pad_width"])


@lowers(ops.nn.pad, takes=_pads_with_a_number)
def _(memory: Memory, node: Node, x: Tensor) -> Tensor:
    attrs, dtype = node.attrs.field_values(), x.expr.dtype
    value = arithmetic.const(typed_scalar(attrs["pad_value"], dtype, "pad_value").item(), dtype)
    widths = memory.tape.shape(attrs["pad_width"])
    require(all(width >= 0 for width in widths), "a width of padding is negative")
    starts, sizes = list(widths[::2]), list(x.shape)
    pieces = [(tuple(starts), x)]
    # The borders of an axis are as wide as the axes after it have become.
    for axis, whole in reversed(list(enumerate(memory.shape_of(node)))):
        for start, size in ((0, starts[axis]), (end := starts[axis] + sizes[axis], whole - end)):
            if size:
                border = blank((*sizes[:axis], size, *sizes[axis + 1 :]), dtype)._replace(expr=value)
                pieces.append(((*starts[:axis], start, *starts[axis + 1 :]), border))
        starts[axis], sizes[axis] = 0, whole
    return _assembled(memory, memory.shape_of(node), pieces)


@lowers(ops.concat)
def _(memory: Memory, node: Node[ops.ConcatAttrs], tensors: Sequence[Tensor]) -> Tensor:
    shape = memory.shape_of(node)
    if node.attrs.axis is None:
        tensors = [memory.reshape(tensor, (tensor.size,)) for tensor in tensors]
    return _joined(memory, shape, rules.axis(node.attrs.axis or 0, len(shape)), tensors)


def _joined(memory: Memory, shape: tuple[int, ...], axis: int, tensors: Sequence[Tensor]) -> Tensor:
    starts, pieces = [0] * len(shape), []
    for tensor in tensors:
        require(all(tensor.shape[at] == shape[at] for at in range(len(shape)) if at != axis), "sizes differ")
        pieces.append((tuple(starts), tensor))
        starts[axis] += tensor.shape[axis]
    return _assembled(memory, shape, pieces)


def _assembled(memory: Memory, shape: tuple[int, ...], pieces: Sequence[tuple[tuple[int, ...], Tensor]]) -> Tensor:
    """Compute each piece straight into its place in a new buffer."""
    if len(pieces) == 1:
        return pieces[0][1]
    lead = max((piece for _, piece in pieces), key=lambda piece: (piece.expr.loads > 0, hint(piece.size)))
    dtype, known = lead.expr.dtype, [piece.expr.bounds for _, piece in pieces if piece.expr.bounds is not None]
    bounds = (min(low for low, _ in known), max(high for _, high in known)) if len(known) == len(pieces) else None
    coding = coding_of([piece.expr for _, piece in pieces])
    like = blank(shape, dtype, bounds) if coding is None else blank(shape, arithmetic.UINT8)
    walks = like.axes()
    whole = allocated(like, [walk.loop or 0 for axis in memory.axis_order(lead) for walk in walks[axis]])
    for starts, piece in pieces:
        axes = [[Walk(size, own[0].loop if own else None)] for size, own in zip(piece.shape, walks)]
        place = whole.view(axes, {own[0].loop or 0: start for own, start in zip(walks, starts) if own})
        memory.write(coding.encoded(piece) if coding else piece, place)
    return coding.decoded(whole) if coding else whole


def _is_plain_take(node: Node) -> bool:
    attrs = node.attrs.field_values()
    return attrs["mode"] in ("fast", "clip", "wrap") and not attrs["batch_dims"] and node.operands[1].dtype != np.uint64


@lowers(ops.take, takes=_is_plain_take)
def _(memory: Memory, node: Node[ops.TakeAttrs], x: Tensor, indices: Tensor) -> Tensor:
    if node.attrs.axis is None:
        x = memory.reshape(x, (x.size,))
    axis = rules.axis(node.attrs.axis or 0, len(x.shape))
    size = x.shape[axis]
    shape, known = memory.shape_of(node), _known_indices(indices, size, node.attrs.mode)
    if known is not None and (runs := _even_runs(known)) is not None:
        repeats = any(step == 0 for _, step in runs) or indices.size > size
        x = memory.with_single_loops(memory.store(x) if repeats else x, [axis])
        return memory.reshape(x.stepped(axis, int(known[0]), *runs), shape)
    if known is not None and len(indices.shape) == 1 and (slices := _few_slices(known)) is not None:
        x = memory.with_single_loops(memory.store(x), [axis])
        return _joined(memory, shape, axis, [x.stepped(axis, start, run) for start, run in slices])
    index = cast(indices.expr, INT64)
    if node.attrs.mode == "wrap":
        index = apply("mod", index, size)
    index = clamp(index, 0, size - 1) if node.attrs.mode == "clip" else _checked(index, size)
    return _gathered(memory, x, axis, [indices._replace(expr=index)], 0)


def _is_plain_gather(node: Node) -> bool:
    indices = node.operands[1]
    return indices.dtype != np.uint64 and isinstance(indices.shape[-1], int)


@lowers(ops.gather_nd, takes=_is_plain_gather)
def _(memory: Memory, node: Node[ops.GatherNDAttrs], x: Tensor, indices: Tensor) -> Tensor:
    batch, last = node.attrs.batch_dims, len(indices.shape) - 1
    indices = memory.with_single_loops(memory.store(indices), [last])
    coordinates = []
    for at in range(indices.shape[last]):
        column = indices.stepped(last, at)._replace(shape=indices.shape[:-1])
        coordinates.append(column._replace(expr=_checked(cast(column.expr, INT64), x.shape[batch + at])))
    return _gathered(memory, x, batch, coordinates, batch)


def _checked(index: Expr, size: int) -> Expr:
    """Count an index from the front, and fail the run if it is out of range."""
    index = where(apply("less", index, 0), apply("add", index, size), index)
    inside = clamp(index, 0, size - 1)
    return inside if inside is index else check(apply("equal", inside, index), inside)


def _gathered(memory: Memory, x: Tensor, axis: int, coordinates: Sequence[Tensor], shared: int) -> Tensor:
    """Put the coordinates' axes, less the first `shared`, in place of the axes from `axis` on that they index."""
    indexed = range(axis, axis + len(coordinates))
    if x.expr.op != "load" or x.expr.args:
        x = memory.copy(x)
    joined = x.joined()
    x = joined if all(len(joined.axes()[at]) <= 1 for at in indexed) else memory.row_major(x)
    if coordinates[0].size >= math.prod(x.shape[axis : indexed.stop]):
        x = _in_rows(memory, x, [*range(shared), *indexed])
    axes, access = x.axes(), x.expr.detail
    offset_type = INT32 if access.buffer.size < 2**31 else INT64
    places = coordinates[0].shape[shared:]
    base = x.view(axes[:axis] + [[Walk(size)] for size in places] + axes[indexed.stop :])
    spread = (*coordinates[0].shape, *[1] * (len(axes) - indexed.stop))
    parts = [memory.without_reduction(part)._replace(shape=spread) for part in coordinates]
    base, *parts = memory.together([base, *parts], base.shape)
    offset = arithmetic.const(0, offset_type)
    for at, part in zip(indexed, parts):
        # Whatever a buffer may hold, this keeps the address inside the axis.
        index = arithmetic.confined(part.expr, x.shape[at] - 1)
        stride = access.strides[axes[at][0].loop] if axes[at] else 0
        offset = apply("add", offset, apply("multiply", cast(index, offset_type), stride))
    expr = arithmetic.load(base.expr.detail, x.expr.dtype, x.expr.bounds, offset)
    return Tensor(base.shape, base.sizes, expr, tuple(name for part in parts for name in part.nodes))


def _in_rows(memory: Memory, x: Tensor, indexed: Sequence[int]) -> Tensor:
    """Lay out a stored tensor so that one index picks a whole vector, if its other axes are long enough."""
    axes, access = x.axes(), x.expr.detail
    others = [walk for at, walks in enumerate(axes) if at not in indexed for walk in walks]
    if not others or any(same(access.strides[walk.loop], x.expr.dtype.itemsize) for walk in others):
        return x
    longest = max(others, key=lambda walk: hint(walk.size))
    if hint(longest.size) < memory.machine.lanes:
        return x
    return memory.copy(x, sorted(range(len(x.sizes)), key=lambda loop: loop == longest.loop))


def _known_indices(indices: Tensor, size: int, mode: str) -> np.ndarray | None:
    """Return indices as a vector, if they are a small constant and in range."""
    expr = indices.expr
    if varies(indices.size) or varies(size) or indices.size > SMALL:
        return None
    if expr.op == "const" and not varies(expr.detail):
        flat = np.full(indices.size, expr.detail, np.int64)
    elif is_constant(expr):
        access = expr.detail
        flat = strided(access.buffer.constant.data(), access.offset, indices.sizes, access.strides)
        flat = flat.ravel().astype(np.int64)
    else:
        return None
    flat = flat % size if mode == "wrap" else flat
    return flat if 0 <= flat.min() <= flat.max() < size else None


def _few_slices(flat: np.ndarray) -> list[tuple[int, tuple[int, int]]] | None:
    """Write indices as a start, a size and a step for each of a few slices, as those of a reflected border are."""
    slices: list[tuple[int, tuple[int, int]]] = []
    while flat.size and len(slices) < _MOST_SLICES:
        length = _even_length(flat)
        slices.append((int(flat[0]), (length, int(flat[1] - flat[0]) if length > 1 else 0)))
        flat = flat[length:]
    return None if flat.size or max(length for _, (length, _) in slices) < 8 else slices


def _even_length(flat: np.ndarray) -> int:
    """Return how many of the first indices are evenly spaced."""
    uneven = np.flatnonzero(np.diff(flat, 2))
    return int(uneven[0]) + 2 if uneven.size else flat.size


def _even_runs(flat: np.ndarray) -> list[tuple[int, int]] | None:
    """Write indices as nested runs from the first, each of a size and a step, if they are that."""
    runs: list[tuple[int, int]] = []
    while flat.size > 1:
        length, step = _even_length(flat), int(flat[1] - flat[0])
        if flat.size % length or (np.diff(flat.reshape(-1, length)) != step).any():
            return None
        runs.insert(0, (length, step))
        flat = flat[::length]
    return runs
