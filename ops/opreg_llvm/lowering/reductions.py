"""Lowers reductions and contractions."""

import math
from collections.abc import Sequence

import numpy as np

import opreg_ops as ops
from opreg import Node
from opreg_llvm.arithmetic import BOOL, FLOAT16, FLOAT32, FLOAT64, INT32, apply, cast
from opreg_llvm.ir import Access, accessors, moved, reduce_in
from opreg_llvm.lowering.integers import byte_product, dequantized_product
from opreg_llvm.lowering.storing import Memory, blank, is_weights, placed
from opreg_llvm.lowering.table import lowers
from opreg_llvm.lowering.tensors import Tensor, Walk
from opreg_llvm.sizes import hint, same, sure_factor, varies
from opreg_ops.helpers.subscripts import spelled_out

_COMBINED_BY = {ops.sum: "add", ops.prod: "multiply", ops.max: "maximum", ops.min: "minimum"}
# Past so many terms in each lane, or so many products, a float32 sum would drift, and is kept in float64.
_LONG_SUM, _LONG_PRODUCT = 1 << 8, 1 << 15
# A matrix of so many elements does not stay in a core's cache.
_LARGE = 1 << 18
# Images of so many channels are worth transposing for a convolution.
_CHANNELS = 32


@lowers(*_COMBINED_BY)
def _(memory: Memory, node: Node[ops.StatisticalAttrs], x: Tensor) -> Tensor:
    x, op, dtype = memory.without_reduction(x), _COMBINED_BY[node.op], x.expr.dtype
    axes = node.attrs.axes_of(len(x.shape))
    if dtype == BOOL:
        op = "maximum" if op in ("add", "maximum") else "minimum"
    most = _LONG_SUM * memory.machine.lanes
    long = _is_long(math.prod(x.shape[axis] for axis in axes), most)
    x = x._replace(nodes=(memory.node, *x.nodes))
    if long and (parts := _in_parts(x, axes, most)) is not None:
        x = memory.copy(parts._replace(expr=cast(parts.expr, _working(dtype, False))).reduced(op, [len(x.shape)]))
    result = x._replace(expr=cast(x.expr, _working(dtype, long and op == "add"))).reduced(op, axes)
    return result._replace(shape=memory.shape_of(node), expr=cast(result.expr, dtype))


def _in_parts(x: Tensor, axes: Sequence[int], most: int) -> Tensor | None:
    """Move the innermost steps of a long reduction to a new last axis. Threads can then share the parts."""
    x = x.joined()
    walks, strides = x.axes(), next((load.detail.strides for load in accessors([x.expr])), x.sizes)
    loops = sorted(
        ((axis, walk) for axis in axes for walk in walks[axis]), key=lambda each: abs(hint(strides[each[1].loop or 0]))
    )
    part: list[Walk] = []
    for axis, walk in loops:
        room = most // math.prod(inner.size for inner in part)
        whole = sure_factor(walk.size)
        size = next(size for size in range(min(room, whole), 0, -1) if whole % size == 0)
        part.insert(0, Walk(size, walk.loop))
        walks[axis][walks[axis].index(walk)] = Walk(walk.size // size, walk.loop, size)
        if size < walk.size:
            break
    return x.view([*walks, part]) if math.prod(walk.size for walk in part) >= 64 else None


def _is_long(count: int, most: int) -> bool:
    # What is done for long sums is right for all, so a count that varies and comes near needs no second variant.
    return (varies(count) and hint(count) > most // 16) or count > most


def _working(dtype: np.dtype, long: bool) -> np.dtype:
    return FLOAT64 if long and dtype.kind == "f" else FLOAT32 if dtype == FLOAT16 else dtype


def _is_one_product(node: Node) -> bool:
    terms, _ = spelled_out(node.fixed_attrs["subscripts"], [value.ndim for value in node.operands])
    return len(terms) <= 2 and node.outputs[0].dtype != BOOL and all(len({*term}) == len(term) for term in terms)


@lowers(ops.einsum, takes=_is_one_product)
def _(memory: Memory, node: Node[ops.EinsumAttrs], operands: Sequence[Tensor]) -> Tensor:
    terms, kept = spelled_out(node.attrs.subscripts, [len(operand.shape) for operand in operands])
    letters = "".join(dict.fromkeys(kept + "".join(terms)))
    factors = [_along(operand, term, letters) for operand, term in zip(operands, terms)]
    shape = tuple(map(max, zip(*(factor.shape for factor in factors))))
    summed = range(len(kept), len(letters))
    factors = [_channels_last(memory, factor, summed) for factor in factors]
    dtype = node.outputs[0].dtype
    of_integers = byte_product if dtype == INT32 else dequantized_product
    if dtype in (INT32, FLOAT32) and len(factors) == 2 and (result := of_integers(memory, factors, shape, summed)):
        return result
    working = _working(dtype, _is_long(math.prod(shape[len(kept) :]), _LONG_PRODUCT))
    factors = [_loadable(memory, factor) for factor in factors]
    if len(factors) == 2:
        factors = _with_free_lanes(memory, factors, len(kept))
        factors[1] = _in_panels(memory, factors[1], factors[0], len(kept))
    wide = memory.together(factors, shape)
    product = cast(wide[0].expr, working)
    for factor in wide[1:]:
        product = apply("multiply", product, cast(factor.expr, working))
    result = Tensor(shape, wide[0].sizes, product, (memory.node,)).reduced("add", summed)
    return result._replace(expr=cast(result.expr, dtype))


def _along(tensor: Tensor, term: str, letters: str) -> Tensor:
    """Give an operand an axis for each letter."""
    axes = dict(zip(term, tensor.axes()))
    return tensor.view([axes.get(letter, []) for letter in letters])


def _channels_last(memory: Memory, factor: Tensor, summed: range) -> Tensor:
    """Transpose the images that windows are read from. Winograd's transform and products of bytes need that order."""
    walks = [walk for axis in summed for walk in factor.axes()[axis]]
    if len(walks) < 3 or memory.in_loop or not factor.repeats or reduce_in(factor.expr):
        return factor
    [load] = accessors([factor.expr])
    access, item = load.detail, load.dtype.itemsize
    plane, channels = max(((access.strides[walk.loop], walk.size) for walk in walks), key=lambda each: hint(each[0]))
    numbers = (access.buffer.size, access.offset, *access.strides, *factor.sizes)
    if any(map(varies, numbers)) or min(numbers) < 0 or load.args or channels < _CHANNELS or plane <= item:
        return factor
    image = plane * channels
    within = sum(stride * (size - 1) for stride, size in zip(access.strides, factor.sizes) if stride < plane)
    beyond = [stride for stride in (access.buffer.size, *access.strides) if stride >= plane and stride % image]
    if access.offset + within >= plane or beyond != [plane]:
        return factor
    images = placed(access.buffer, blank((access.buffer.size // image, channels, plane // item), load.dtype))
    *batch, channel, place = range(len(images.sizes))
    buffer = memory.copy(images, [*batch, place, channel]).expr.detail.buffer
    strides = tuple(item if step == plane else step * channels if step < plane else step for step in access.strides)
    return factor._replace(expr=moved(factor.expr, lambda _: Access(buffer, access.offset * channels, strides)))


def _loadable(memory: Memory, factor: Tensor) -> Tensor:
    """Store a factor, unless it is stored, since each of its elements is read many times."""
    expr = factor.expr
    if expr.op == "const" or (expr.op == "load" and not expr.args) or is_weights(expr):
        return factor
    return memory.store(factor) if factor.repeats or expr.dtype.kind != "f" else memory.copy(factor)


def _with_free_lanes(memory: Memory, factors: list[Tensor], kept: int) -> list[Tensor]:
    """Transpose a factor if neither can be read in vectors along a loop that the other does not have."""
    free = []
    for factor, other in (factors, factors[::-1]):
        axes = factor.axes()
        walks = [walk for axis in range(kept) if other.shape[axis] == 1 for walk in axes[axis]]
        if factor.expr.op != "load" or factor.expr.detail.buffer.constant or math.prod(w.size for w in walks) < 8:
            return factors
        if any(same(factor.expr.detail.strides[walk.loop], factor.expr.dtype.itemsize) for walk in walks):
            return factors
        free.append([walk.loop or 0 for walk in walks])
    at = int(hint(factors[1].size) <= hint(factors[0].size))
    order = [loop for loop in range(len(factors[at].sizes)) if loop not in free[at]] + free[at]
    return [memory.copy(factor, order) if place == at else factor for place, factor in enumerate(factors)]


def _in_panels(memory: Memory, factor: Tensor, other: Tensor, kept: int) -> Tensor:
    """Copy a large matrix that many rows meet into narrow panels, each of which lies together as packed weights do."""
    expr, width = factor.expr, 4 * memory.machine.lanes
    rows = math.prod(size for axis, size in enumerate(other.shape[:kept]) if same(factor.shape[axis], 1))
    is_large = hint(factor.size) >= _LARGE and hint(rows) >= 64 and not factor.repeats
    if not is_large or expr.op != "load" or expr.detail.buffer.constant:
        return factor
    axes = factor.axes()
    for axis, walks in enumerate(axes[:kept]):
        if walks and same(other.shape[axis], 1) and same(expr.detail.strides[walks[-1].loop], expr.dtype.itemsize):
            size, loop, _ = walks.pop()
            if sure_factor(size) % width or hint(size) < 4 * width:
                break
            walks += [Walk(size // width, loop, width), Walk(width, loop)]
            last = sum(map(len, axes[: axis + 1])) - 1
            cut = factor.view(axes)
            return memory.copy(cut, sorted(range(len(cut.sizes)), key=lambda at: at == last))
    return factor
