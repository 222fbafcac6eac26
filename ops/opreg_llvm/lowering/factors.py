"""Lays out the factors of a product so that it can read them in whole vectors.

Each factor has the axes that the product keeps, and then those that it sums over.
"""

import math

from opreg_llvm.ir import Access, moved, reduce_in
from opreg_llvm.lowering.storing import Memory, blank, is_constant, is_weights, placed
from opreg_llvm.lowering.tensors import Tensor, Walk
from opreg_llvm.sizes import hint, same, sure_factor, varies

# A matrix of so many elements does not stay in a core's cache.
_LARGE = 1 << 18
# Images of so many channels are worth transposing for a convolution.
_CHANNELS = 32


def laid_out(memory: Memory, factors: list[Tensor], kept: int) -> list[Tensor]:
    factors = [_loadable(memory, factor) for factor in factors]
    if len(factors) == 1:
        return factors
    factors = _with_free_lanes(memory, factors, kept)
    first, second = (_like_data(memory, factor, other, kept) for factor, other in (factors, factors[::-1]))
    return [first, _in_panels(memory, second, first, kept)]


def channels_last(memory: Memory, factor: Tensor, summed: range) -> Tensor:
    """Transpose the images that windows are read from. Winograd's transform and products of bytes need that order."""
    walks = [walk for axis in summed for walk in factor.axes()[axis]]
    if len(walks) < 3 or memory.in_loop or (load := factor.repeated) is None or reduce_in(factor.expr):
        return factor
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
    turned = Access(buffer, access.offset * channels, strides)
    return factor._replace(expr=moved(factor.expr, lambda each: turned if each == access else each))


def _loadable(memory: Memory, factor: Tensor) -> Tensor:
    """Store a factor, unless it is stored, since each of its elements is read many times."""
    expr = factor.expr
    if expr.op == "const" or (expr.op == "load" and not expr.args) or is_weights(expr):
        return factor
    return memory.store(factor) if factor.repeated or expr.dtype.kind != "f" else memory.copy(factor)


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


def _like_data(memory: Memory, weights: Tensor, data: Tensor, kept: int) -> Tensor:
    """Lay out weights of too few outputs for a vector in their data's order, so that vectors can go along the sum."""
    if not is_constant(weights.expr) or data.expr.op != "load":
        return weights
    if math.prod(weights.shape[:kept]) >= memory.machine.lanes:
        return weights
    strides = data.expr.detail.strides
    distances = [max((hint(strides[walk.loop]) for walk in walks), default=0) for walks in data.axes()]
    order = sorted(range(len(distances)), key=lambda axis: -distances[axis] if axis >= kept else -math.inf)
    return memory.rearranged(weights, [walk.loop or 0 for axis in order for walk in weights.axes()[axis]])


def _in_panels(memory: Memory, factor: Tensor, other: Tensor, kept: int) -> Tensor:
    """Copy a large matrix that many rows meet into narrow panels, each of which lies together as packed weights do."""
    expr, width = factor.expr, 4 * memory.machine.lanes
    rows = math.prod(size for axis, size in enumerate(other.shape[:kept]) if same(factor.shape[axis], 1))
    is_large = hint(factor.size) >= _LARGE and hint(rows) >= 64 and not factor.repeated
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
