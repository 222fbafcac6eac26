"""Runs a chain of kernels block by block, so that a large temporary between them stays in the cache.

Attention's scores are one: each block of their rows is made, goes through the softmax and is used up before the next.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial

from opreg_llvm.crew import HELPERS
from opreg_llvm.ir import Access, Buffer, Call, Expr, Kernel, Program, Stage, accessors, moved, reaches
from opreg_llvm.packing import LINE
from opreg_llvm.sizes import sure_factor, varies

# The bytes of a block, and the most that a kernel may read again for each block.
_BLOCK, _REREAD = 1 << 19, 1 << 19
_LARGE, _LEAST_ROWS = 8 * _BLOCK, 24

Strides = tuple[int, ...]


def in_blocks(program: Program) -> list[Stage | Call]:
    """Return a program's steps, with each chain that gains by it as one stage."""
    users = Counter(buffer for step in program.steps for buffer in set(step.buffers()))
    users.update(array.buffer for array in program.outputs)
    steps: list[Stage | Call] = []
    at = 0
    while at < len(program.steps):
        chain = _Chain(program.steps[at])
        for step in program.steps[at:] if chain.rounds else ():
            if not chain.add(step):
                break
        steps.append(chain.stage(users) if len(chain.kernels) > 1 else program.steps[at])
        at += len(chain.kernels) if len(chain.kernels) > 1 else 1
    return steps


class _Chain:
    def __init__(self, first: Stage | Call) -> None:
        self.kernels: list[Kernel] = []
        self.nodes: list[str] = []
        self.rounds: tuple[int, ...] = ()
        self.blocks: dict[Buffer, Strides | None] = {}
        """For what the chain writes, where the rounds' blocks start; or None if they do not lie one after another."""
        if (kernel := _only_kernel(first)) is not None:
            store = kernel.stores[0].detail
            if _LARGE <= math.prod(kernel.sizes) * kernel.stores[0].dtype.itemsize == store.buffer.size:
                self.rounds, self.blocks[store.buffer] = _first_rounds(kernel.sizes, store)

    def add(self, step: Stage | Call) -> bool:
        """Take in a step, if each of its rounds needs only that round's blocks."""
        if (kernel := _only_kernel(step)) is None:
            return False
        lead = next((part.detail for part in accessors(kernel.stores) if part.detail.buffer in self.blocks), None)
        strides = None if lead is None else self.blocks[lead.buffer]
        if lead is None or strides is None or (kernel := _split(kernel, lead, self.rounds, strides)) is None:
            return False
        [store], count = kernel.stores, len(self.rounds)
        for part in accessors(kernel.stores):
            if part.detail.buffer in self.blocks:
                if self._block(kernel, part) != (self.blocks[part.detail.buffer] or ()):
                    return False
            elif not part.detail.strides[count - 1] and _bytes(kernel, part, count) > _REREAD:
                return False
        self.blocks[store.detail.buffer] = self._block(kernel, store)
        self.kernels.append(kernel)
        self.nodes += step.nodes
        return True

    def _block(self, kernel: Kernel, part: Expr) -> Strides | None:
        """Return the strides of an access's rounds, if each keeps to its own part of the buffer."""
        strides = part.detail.strides[: len(self.rounds)]
        nested = all(outer == inner * size for outer, inner, size in zip(strides, strides[1:], self.rounds[1:]))
        low, high = reaches(part, (1,) * len(strides) + kernel.sizes[len(strides) :], kernel.reduction)
        is_inside = low + part.detail.offset >= 0 and high + part.detail.offset <= strides[-1]
        return strides if nested and is_inside and not (part.op == "load" and part.args) else None

    def stage(self, users: Counter[Buffer]) -> Stage:
        """Return the stage. A buffer that nothing else uses shrinks to one block."""
        own = Counter(buffer for kernel in self.kernels for buffer in set(Stage((kernel,), ()).buffers()))
        small = {old: Buffer(at[-1]) for old, at in self.blocks.items() if at and own[old] == users[old]}
        count = len(self.rounds)

        def move(access: Access) -> Access:
            if access.buffer not in small:
                return access
            return access._replace(buffer=small[access.buffer], strides=(0,) * count + access.strides[count:])

        kernels = tuple(Kernel(kernel.sizes, (moved(kernel.stores[0], move),)) for kernel in self.kernels)
        return abreast(Stage(kernels, tuple(dict.fromkeys(self.nodes)), self.rounds), small.values())


def abreast(stage: Stage, scratch: Iterable[Buffer]) -> Stage:
    """Give each thread a round of its own, so that its blocks stay in its core's cache.

    The rounds must not depend on each other. `scratch` has the buffers that each of them uses anew.
    """
    count = len(stage.rounds)
    factors = enumerate(map(sure_factor, stage.rounds))
    shares = [(share, at) for at, factor in factors for share in range(2, HELPERS + 1) if factor % share == 0]
    if not shares:
        return stage
    share, loop = max(shares)
    strides = {old: -(-old.size // LINE) * LINE for old in scratch}
    buffers = {old: Buffer(stride * share) for old, stride in strides.items()}

    def move(access: Access) -> Access:
        outer, inner = list(access.strides[:count]), access.strides[count:]
        step, outer[loop] = strides.get(access.buffer, outer[loop]), outer[loop] * share
        return access._replace(buffer=buffers.get(access.buffer, access.buffer), strides=(*outer, step, *inner))

    rounds = (*(size // share if at == loop else size for at, size in enumerate(stage.rounds)), share)
    kernels = [
        Kernel((*rounds, *kernel.sizes[count:]), tuple(moved(store, move) for store in kernel.stores))
        for kernel in stage.kernels
    ]
    return Stage(tuple(kernels), stage.nodes, rounds, share)


def _only_kernel(step: Stage | Call) -> Kernel | None:
    """Return the kernel of a plain step whose sizes are all fixed."""
    if isinstance(step, Call) or step.rounds or any(map(varies, _numbers(step.kernels[0]))):
        return None
    return step.kernels[0]


def _numbers(kernel: Kernel) -> Iterable[int]:
    yield from kernel.sizes
    yield from () if kernel.reduction is None else kernel.reduction.detail.sizes
    for part in accessors(kernel.stores):
        yield from (part.detail.buffer.size, part.detail.offset, *part.detail.strides, *part.detail.inner)


def _first_rounds(sizes: Sequence[int], store: Access) -> tuple[tuple[int, ...], Strides]:
    """Return rounds that cut what a kernel stores into blocks, and the bytes of a step of each."""
    rounds: dict[int, int] = {}
    for stride, size in sorted(zip(store.strides, sizes), reverse=True)[:-1]:
        if stride * size <= _BLOCK:
            break
        rows = max(rows for rows in range(1, max(_BLOCK // stride, 1) + 1) if size % rows == 0)
        is_last = len(rounds) == len(sizes) - 2
        if is_last and rows < _LEAST_ROWS:
            break
        rounds[stride * rows] = size // rows
        if stride <= _BLOCK:
            break
    return tuple(rounds.values()), tuple(rounds)


def _split(kernel: Kernel, lead: Access, rounds: Sequence[int], strides: Strides) -> Kernel | None:
    """Put the rounds before a kernel's loops. Each is the outer part of a loop along which `lead` moves that far."""
    sizes, cuts = list(kernel.sizes), []
    for count, stride in zip(rounds, strides):
        fitting = (at for at, size in enumerate(sizes) if size * lead.strides[at] == count * stride)
        if (loop := next((at for at in fitting if sizes[at] % count == 0), None)) is None:
            return None
        sizes[loop] //= count
        cuts.append((loop, sizes[loop]))
    return Kernel((*rounds, *sizes), (moved(kernel.stores[0], partial(_with_rounds, cuts)),))


def _with_rounds(cuts: Sequence[tuple[int, int]], access: Access) -> Access:
    return access._replace(strides=(*(access.strides[loop] * steps for loop, steps in cuts), *access.strides))


def _bytes(kernel: Kernel, part: Expr, rounds: int) -> int:
    """Return how much an access touches in one round."""
    loops = [*zip(kernel.sizes, part.detail.strides)][rounds:]
    loops += zip(kernel.reduction.detail.sizes, part.detail.inner) if kernel.reduction else ()
    return math.prod(size for size, stride in loops if stride) * part.dtype.itemsize
