"""Lowers a scan to a stage: the kernels of its body run in turn, once for each step."""

from collections.abc import Callable, Sequence

import opreg
import opreg_ops as ops
from opreg import rules
from opreg_llvm.ir import Access, Buffer, Kernel, Stage, accessors, moved
from opreg_llvm.lowering.storing import Memory, allocated, blank
from opreg_llvm.lowering.tensors import Tensor
from opreg_llvm.sizes import require


def scanned(
    memory: Memory,
    attrs: ops.onnx.ScanAttrs,
    initial: Sequence[Tensor],
    sequences: Sequence[Tensor],
    body: Callable[[Sequence[Tensor]], list[Tensor]],
) -> list[Tensor]:
    """Return the last states and the stacked outputs. `body` lowers one step, given the states and the slices."""
    placements = attrs.placements("input", len(sequences))
    length = sequences[0].shape[placements[0][0]]
    require(length <= opreg.get_limits().loop_count, "a scan has too many steps")
    loop = _Loop(length)
    states = [allocated(blank(tensor.shape, tensor.expr.dtype)) for tensor in initial]
    for tensor, state in zip(initial, states):
        memory.write(tensor, state)
    slices = []
    for sequence, (axis, step) in zip(sequences, placements):
        at = rules.axis(axis, len(sequence.shape))
        slices.append(loop.slice_of(memory.with_single_loops(memory.store(sequence), [at]), at, step))
    held, stacks = {state.expr.detail.buffer for state in states}, []
    with memory.looping() as kernels:
        results = body([*states, *slices])
        # No state may be overwritten while another result still reads it.
        results = [memory.copy(result) if held & _read_by(result) else result for result in results]
        outputs = results[len(states) :]
        for result, (axis, step) in zip(outputs, attrs.placements("output", len(outputs))):
            at = rules.axis(axis, len(result.shape) + 1)
            stack = allocated(blank((length, *result.shape), result.expr.dtype))
            memory.write(result, loop.slice_of(stack, 0, step))
            stacks.append(stack.permuted([*range(1, at + 1), 0, *range(at + 1, len(stack.shape))]))
        for result, state in zip(results, states):
            memory.write(result, state)
    memory.program.steps += loop.stages(kernels, held, (memory.node,))
    return [*states, *stacks]


class _Loop:
    """A body is lowered as if it ran once. What moves with the steps is reached through a stand-in for its buffer."""

    def __init__(self, length: int) -> None:
        self.length = length
        self._moving: dict[Buffer, tuple[Buffer, int]] = {}
        """The buffer that each stands in for, and the bytes of a step."""

    def slice_of(self, tensor: Tensor, axis: int, step: int) -> Tensor:
        """Return a step's slice of a tensor, whose axis has at most one loop."""
        require(tensor.shape[axis] == self.length, "the sequences' lengths differ")
        walks = tensor.axes()[axis]

        def stand_in(access: Access) -> Access:
            buffer = Buffer(access.buffer.size)
            self._moving[buffer] = access.buffer, sum(access.strides[walk.loop or 0] * step for walk in walks)
            return access._replace(buffer=buffer)

        first = tensor._replace(expr=moved(tensor.expr, stand_in)).stepped(axis, 0 if step > 0 else self.length - 1)
        return first._replace(shape=tensor.shape[:axis] + tensor.shape[axis + 1 :])

    def stages(self, kernels: Sequence[Kernel], states: set[Buffer], nodes: tuple[str, ...]) -> list[Stage]:
        """Return the kernels that do the same in every step, to run once, and then the loop."""
        changing, once, repeated = {*states, *self._moving}, [], []
        for kernel in kernels:
            if changing.isdisjoint(part.detail.buffer for part in accessors(kernel.stores)):
                once.append(Stage((kernel,), nodes))
                continue
            changing.update(store.detail.buffer for store in kernel.stores)
            stores = tuple(moved(store, self._in_loop) for store in kernel.stores)
            repeated.append(Kernel((self.length, *kernel.sizes), stores))
        return [*once, Stage(tuple(repeated), nodes, (self.length,))]

    def _in_loop(self, access: Access) -> Access:
        buffer, stride = self._moving.get(access.buffer, (access.buffer, 0))
        return access._replace(buffer=buffer, strides=(stride, *access.strides))


def _read_by(tensor: Tensor) -> set[Buffer]:
    return {load.detail.buffer for load in accessors([tensor.expr])}
