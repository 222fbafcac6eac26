"""Runs a compiled program on inputs of one set of shapes."""

import ctypes
import math
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import opreg
from opreg_llvm import calls
from opreg_llvm.codegen.kernels import FAILED
from opreg_llvm.constants import shaped_arrays
from opreg_llvm.crew import Burst
from opreg_llvm.ir import APART, CHECK, Array, Buffer, Call
from opreg_llvm.jobs import Jobs
from opreg_llvm.linking import ARENA, Linked
from opreg_llvm.packing import aligned, aligned_array
from opreg_llvm.sizes import Dims, Size

_LARGE = 1 << 16


class Arena:
    """The temporary memory of one run at a time. It grows to what the largest plan needs."""

    def __init__(self) -> None:
        self.memory, self.address = np.empty(0, np.uint8), 0

    def reserve(self, size: int) -> None:
        if size > self.memory.size:
            # The old block is freed first.
            self.memory = np.empty(0, np.uint8)
            self.memory = aligned(size + size // 16)
            self.address = self.memory.ctypes.data


class _Run(NamedTuple):
    arena: Arena
    arrays: dict[Buffer, np.ndarray]
    """The buffers that are neither in the arena nor constant."""
    slots: "ctypes.Array[ctypes.c_int64]"
    threads: int


class Plan:
    def __init__(self, linked: Linked, dims: Dims, values: Sequence[int]) -> None:
        """`values` are those of the program's tape for these dims."""
        self.linked, self.program, self.dims, self.values = linked, linked.program, dims, values
        calls.check_sizes(self.program.unchecked, dims)
        shaped_arrays(self.program.checks, dims)
        numbers = np.array(values, object)
        self.offsets, self.size = linked.layouts.given(numbers)
        self.outputs = [self._sized(array) for array in self.program.outputs]
        given = {*self.program.inputs, *self.program.shaped}
        self.results = {a.buffer: a for a in self.outputs if a.buffer in linked.slots and a.buffer not in given}
        self.memory = self.size + sum(math.prod(array.shape) * array.dtype.itemsize for array in self.outputs)
        self._check_memory()
        self.shaped = dict(zip(self.program.shaped, shaped_arrays(self.program.shaped.values(), dims)))
        for buffer, array in self.shaped.items():
            if array.nbytes != self._number(buffer.size):
                raise opreg.ShapeError("a tensor that follows from shapes has another size than its type says")
        self.table = linked.table.given(numbers)
        entries, temporaries = linked.in_arena
        self.table[entries] += self.offsets[temporaries]
        self._jobs = Jobs(linked, numbers, self.table.ctypes.data)
        self._parts = list(self._jobs.parts(0, len(self.program.steps)))
        self.held = sum(array.nbytes for array in (self.table, self._jobs.rows, *self.shaped.values()))
        self._configured: dict[opreg.Node, opreg.Configured] = {}
        self._slots = ctypes.c_int64 * (ARENA + 1 + len(linked.slots))

    def _number(self, size: int) -> int:
        return self.values[size.at] if isinstance(size, Size) else size

    def _sized(self, array: Array) -> Array:
        return array._replace(shape=tuple(map(self._number, array.shape)))

    def _check_memory(self) -> None:
        opreg.check_limit("memory", self.memory, "the memory needed, in bytes,")

    def run(
        self, inputs: Sequence[np.ndarray], arena: Arena, threads: int, seconds: list[float] | None = None
    ) -> list[np.ndarray]:
        """Return the outputs. With `seconds`, the steps run one by one, and their times are added to that list."""
        self._check_memory()
        arena.reserve(self.size)
        results = {buffer: _new(array) for buffer, array in self.results.items()}
        arrays = dict(zip(self.program.inputs, inputs)) | self.shaped | results
        addresses = [array.ctypes.data for array in arrays.values()]
        run = _Run(arena, arrays, self._slots(0, 0, arena.address, *addresses), threads)
        if seconds is None:
            self._run_parts(self._parts, run)
        else:
            for parts in [list(self._jobs.parts(at, at + 1)) for at in range(len(self.program.steps))]:
                start = time.perf_counter()
                self._run_parts(parts, run)
                seconds.append(time.perf_counter() - start)
        is_own = self.results.get
        return [arrays[a.buffer] if is_own(a.buffer) is a else self._view(a, run).copy() for a in self.outputs]

    def _run_parts(self, parts: Sequence[Burst | Call], run: _Run) -> None:
        for part in parts:
            if isinstance(part, Call):
                self._call(part, run)
                continue
            part.run(ctypes.addressof(run.slots), run.threads)
            if run.slots[FAILED]:
                raise opreg.InvalidValueError(
                    "it met an index out of range, a zero divisor, a huge angle or a number that is not finite"
                )

    def _call(self, call: Call, run: _Run) -> None:
        node, operands = call.node, [self._view(self._sized(array), run) for array in call.operands]
        if call.why == CHECK:
            calls.check(node, operands, self.dims)
            return
        results = self._compute_apart(node, operands, run) if call.why == APART else self._compute(node, operands, run)
        for array, result in zip(map(self._sized, call.results), results):
            if result.shape != array.shape:
                raise opreg.ShapeError(f"{node.op.name} gave another shape than its type says")
            if array.buffer in self.results and call.why == APART:
                # An output that nothing else holds need not be copied.
                run.arrays[array.buffer], run.slots[self.linked.slots[array.buffer]] = result, result.ctypes.data
            else:
                self._view(array, run)[...] = result

    def _compute(self, node: opreg.Node, operands: Sequence[np.ndarray], run: _Run) -> Sequence[np.ndarray]:
        if node.late or (configured := self._configured.get(node)) is None:
            configured = self._configured[node] = calls.configure(node, operands, self.dims)
        with opreg.computing(run.threads):
            return calls.run(node, configured, operands)

    def _compute_apart(self, node: opreg.Node, operands: Sequence[np.ndarray], run: _Run) -> Sequence[np.ndarray]:
        if node.op.check_data is not None:
            calls.check(node, [operands[at] for at in calls.checked_places(node)], self.dims)
        graph = self.linked.apart[node]
        return list(graph.run(dict(zip(graph.inputs, operands)), threads=run.threads, target=calls.TARGET).values())

    def _view(self, array: Array, run: _Run) -> np.ndarray:
        buffer = array.buffer
        if buffer.constant is not None:
            return self.linked.constant(buffer.constant).reshape(array.shape)
        if buffer in run.arrays:
            return run.arrays[buffer].reshape(array.shape)
        return np.ndarray(array.shape, array.dtype, run.arena.memory, self.offsets[self.linked.temporaries[buffer]])


def _new(array: Array) -> np.ndarray:
    """Return an unset result. A large one starts at a cache line, so that each vector is stored in one."""
    if math.prod(array.shape) * array.dtype.itemsize < _LARGE:
        return np.empty(array.shape, array.dtype)
    return aligned_array(array.shape, array.dtype)
