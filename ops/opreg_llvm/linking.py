"""Compiles a program's kernels, and gathers all that they are given into one table."""

from collections.abc import Iterator

import numpy as np

from opreg_llvm.arena import Layouts, lifetimes
from opreg_llvm.calls import apart
from opreg_llvm.codegen.kernels import FAILED
from opreg_llvm.compiler import kernel_address
from opreg_llvm.constants import Constant
from opreg_llvm.ir import APART, Buffer, Call, Program, Stage
from opreg_llvm.machines import Machine
from opreg_llvm.scheduling import Schedule, schedule
from opreg_llvm.sizes import Numbers

ARENA = FAILED + 1
"""The slot of the temporary buffers. Slot 0 stays 0, for constants. The buffers of `Linked.slots` follow this one."""

# A compiled kernel: its step, its address, where its numbers start in the table, and a guess at the time of one step of
# its innermost loop.
_KERNEL = np.dtype([("step", np.int64), ("function", np.int64), ("table", np.int64), ("cycles", np.float64)])


class Linked:
    """A compiled program. Its numbers may still depend on dims."""

    def __init__(self, program: Program, machine: Machine) -> None:
        self.program = program
        outside = [*program.inputs, *program.shaped, *(array.buffer for array in program.outputs)]
        outside = [buffer for buffer in dict.fromkeys(outside) if buffer.constant is None]
        self.slots = {buffer: ARENA + 1 + at for at, buffer in enumerate(outside)}
        spans = lifetimes(filter(self._is_temporary, step.buffers()) for step in program.steps)
        self.temporaries = {buffer: at for at, buffer in enumerate(spans)}
        self.constants: dict[Constant, np.ndarray] = {}
        self.packed: list[np.ndarray] = []
        self._numbers: list[int] = []
        self._in_arena: list[tuple[int, int]] = []
        self._counts: list[int] = []
        self.calls = {at: step for at, step in enumerate(program.steps) if isinstance(step, Call)}
        self.apart = {call.node: apart(call.node) for call in self.calls.values() if call.why == APART}
        stages = {at: step for at, step in enumerate(program.steps) if isinstance(step, Stage)}
        self.kernels = np.array([row for at, step in stages.items() for row in self._link(at, step, machine)], _KERNEL)
        self.table = Numbers(self._numbers)
        self.layouts = Layouts(spans)
        self.counts = Numbers(self._counts)
        """For each kernel: its rounds, the tasks of each, and the steps of its innermost loop in each."""
        self.in_arena = np.array(self._in_arena, np.intp).reshape(-1, 2).T
        """The table's entries that are offsets in temporaries, and which those are."""

    def _is_temporary(self, buffer: Buffer) -> bool:
        return buffer.constant is None and buffer not in self.slots

    def constant(self, constant: Constant) -> np.ndarray:
        if constant not in self.constants:
            self.constants[constant] = constant.form("plain", np.asarray)
        return self.constants[constant]

    def _link(self, at: int, stage: Stage, machine: Machine) -> Iterator[tuple[int, int, int, float]]:
        for kernel in stage.kernels:
            scheduled = schedule(kernel, len(stage.rounds), machine)
            at_once = stage.abreast
            self._counts += [scheduled.rounds // at_once, scheduled.tasks * at_once, scheduled.steps * at_once]
            yield at, kernel_address(scheduled.nest, machine), self._add_numbers(scheduled), scheduled.cycles

    def _add_numbers(self, scheduled: Schedule) -> int:
        start, numbers = len(self._numbers), self._numbers
        numbers += scheduled.numbers
        for at, memory, offset in scheduled.pointers:
            if isinstance(memory, np.ndarray):
                self.packed.append(memory)
                slot, offset = 0, memory.ctypes.data + offset
            elif memory.constant is not None:
                slot, offset = 0, self.constant(memory.constant).ctypes.data + offset
            elif (slot := self.slots.get(memory, ARENA)) == ARENA:
                self._in_arena.append((start + at + 1, self.temporaries[memory]))
            numbers[start + at : start + at + 2] = slot, offset
        return start
