"""Lets vectors go across a short innermost loop, such as that over a group's channels or a pixel's colours."""

from collections.abc import Callable, Sequence

from opreg_llvm.ir import Expr, Kernel, accessors, moved
from opreg_llvm.loops import count_of
from opreg_llvm.lowering.tensors import Tensor
from opreg_llvm.sizes import same, varies

# A kernel has at least so many steps for each element that is copied for it, and so many in all.
_GAIN, _LEAST = 16, 1 << 14


def widened(kernel: Kernel, lanes: int, copy: Callable[[Tensor, Sequence[int]], Tensor]) -> Kernel:
    """Spread out the small operands that keep the two innermost loops from joining."""
    [store], sizes = kernel.stores, kernel.sizes
    if kernel.reduction or count_of(sizes) < _LEAST:
        return kernel

    def loop_at(distance: int) -> int | None:
        return next((loop for loop, stride in enumerate(store.detail.strides) if same(stride, distance)), None)

    inner = loop_at(store.dtype.itemsize)
    if inner is None or varies(length := sizes[inner]) or length % lanes == 0 or length > 2 * lanes:
        return kernel
    if (outer := loop_at(store.dtype.itemsize * length)) is None:
        return kernel
    apart: dict[Expr, list[int]] = {}
    for load in accessors(store.args):
        strides = load.detail.strides
        others = [loop for loop, stride in enumerate(strides) if loop not in (outer, inner) and not same(stride, 0)]
        if load.args or not same(strides[outer], strides[inner] * length):
            apart[load] = [*others, outer, inner]
    if any(load.args or _GAIN * count_of(sizes[at] for at in apart[load]) > count_of(sizes) for load in apart):
        return kernel
    spread = {}
    for load, loops in apart.items():
        whole = Tensor(sizes, sizes, load)
        small = whole.view([walks if loop in loops else [] for loop, walks in enumerate(whole.axes())])
        spread[load] = copy(small, [sorted(loops).index(loop) for loop in loops]).broadcast(sizes).expr
    return Kernel(sizes, (moved(store, lambda access: access, spread),))
