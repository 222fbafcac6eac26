"""Lowers a graph of known shapes to a program, and decides which tensors are stored."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Graph, Node, Value
from opreg_llvm.blocking import in_blocks
from opreg_llvm.calls import arranged
from opreg_llvm.constants import Constant, Constants, Shaped
from opreg_llvm.ir import CHECK, Array, Buffer, Call, Program, Stage
from opreg_llvm.lowering import elementwise, moves, reductions  # noqa: F401
from opreg_llvm.lowering.codings import scaled_integers
from opreg_llvm.lowering.expanding import DTYPES, Body, Expansion, Use, shape_of
from opreg_llvm.lowering.scans import scanned
from opreg_llvm.lowering.storing import Memory, blank, is_cheap, placed
from opreg_llvm.lowering.table import LOWERINGS, lowered
from opreg_llvm.lowering.tensors import Tensor
from opreg_llvm.lowering.unfolding import unfolded
from opreg_llvm.machines import Machine
from opreg_llvm.sizes import Tape, hint, require

# An expression is stored before it gets deeper than this, which bounds both a kernel and Python's recursion.
_DEEPEST = 48


def lower(
    graph: Graph,
    nodes: Iterable[Node],
    results: Sequence[Value],
    fixed: Mapping[Value, np.ndarray],
    tape: Tape,
    constants: Constants,
    machine: Machine,
) -> Program:
    """Return the program of some of a graph's nodes. `fixed` has the inputs that are taken for constants."""
    expansion = Expansion(constants, fixed, tape)
    for node in nodes:
        size = sum(math.prod(shape_of(value, tape)) * value.dtype.itemsize for value in node.outputs)
        opreg.check_limit("memory", hint(size), "the size of a node's results, in bytes,")
        expansion.add(node, graph.name_of(node))
    outputs = [expansion.resolve(value) for value in results]
    lowering = _Lowering(expansion, Memory(machine, constants, tape))
    program = lowering.memory.program
    program.inputs = [lowering.new_array(value).buffer for value in graph.inputs.values()]
    program.unchecked, program.checks = list(expansion.checks.of_sizes.values()), expansion.checks.of_plans
    lowering.add_all(expansion.uses, outputs)
    lowering.memory.node = ""
    program.outputs = [lowering.array(value) for value in outputs]
    program.steps = _without_dead_steps(program)
    program.steps = in_blocks(program)
    return program


class _Lowering:
    def __init__(self, expansion: Expansion, memory: Memory) -> None:
        self.expansion, self.known, self.memory = expansion, expansion.known, memory
        self.tensors: dict[Value, Tensor] = {}
        self.arrays: dict[Value, Array] = {}
        self._shaped: dict[Shaped, Buffer] = {}

    def new_array(self, value: Value, buffer: Buffer | None = None) -> Array:
        """Note that a value lies in a row-major array."""
        shape = shape_of(value, self.memory.tape)
        array = self.arrays[value] = Array(
            buffer or Buffer(math.prod(shape) * value.dtype.itemsize), shape, value.dtype
        )
        if array.dtype in DTYPES and array.buffer.size:
            self.tensors[value] = placed(array.buffer, blank(shape, array.dtype))
        return array

    def tensor(self, value: Value) -> Tensor:
        if isinstance(known := self.known.get(value), Constant):
            return self.memory.of_constant(known)
        if known is not None:
            self.array(value)
        return self.tensors[value]

    def array(self, value: Value) -> Array:
        if isinstance(known := self.known.get(value), Constant):
            return Array(self.memory.buffer_of(known), known.shape, known.dtype)
        if known is not None:
            buffer = self._shaped[known] = self.new_array(value, self._shaped.get(known)).buffer
            self.memory.program.shaped[buffer] = known
        elif value not in self.arrays:
            self.arrays[value] = self.memory.as_array(self.tensors[value])
        return self.arrays[value]

    def add_all(self, uses: Sequence[Use], outputs: Sequence[Value]) -> None:
        needed = _needed(uses, outputs)
        shared = _shared(needed, outputs)
        for use in needed:
            self.memory.node = use.name
            if use.left is not None:
                self._call(use, use.left)
            elif use.body is not None:
                self._scan(use, use.body)
            else:
                self._add(use, shared)

    def _call(self, use: Use, why: str) -> None:
        operands = tuple(map(self.array, use.operands))
        results = () if why == CHECK else tuple(map(self.new_array, use.node.outputs))
        self.memory.program.steps.append(Call(use.node, operands, results, (use.name,), why))

    def _scan(self, use: Use, body: Body) -> None:
        def step(inputs: Sequence[Tensor]) -> list[Tensor]:
            self.tensors.update(zip(body.inputs, inputs))
            self.add_all(body.uses, body.outputs)
            return list(map(self.tensor, body.outputs))

        states, sequences, captured = arranged(use.node, use.operands)[0]
        self.tensors |= {x: self.memory.store(self.tensors[x]) for x in captured if x in self.tensors}
        initial, read = [*map(self.tensor, states)], [*map(self.tensor, sequences)]
        self.tensors.update(zip(use.node.outputs, scanned(self.memory, use.node.attrs, initial, read, step)))

    def _factor(self, factors: Sequence[Value], value: Value) -> Tensor:
        meets_integers = any(scaled_integers(self.tensors[other].expr) for other in factors if other in self.tensors)
        return unfolded(self.memory, self.expansion, value, meets_integers) or self.tensor(value)

    def _add(self, use: Use, shared: set[Value]) -> None:
        node, memory = use.node, self.memory
        tensor_of = partial(self._factor, use.operands) if node.op is ops.einsum else self.tensor
        tensor = lowered(memory, node, use.operands, tensor_of)
        if use.name not in tensor.nodes and tensor.expr.op != "load":
            tensor = tensor._replace(nodes=(*tensor.nodes, use.name))
        [value] = node.outputs
        require(tensor.shape == memory.shape_of(node), "a result has another shape than its type says")
        is_stored = (value in shared and not is_cheap(tensor)) or tensor.expr.depth > _DEEPEST
        self.tensors[value] = memory.store(tensor) if is_stored else tensor


def _needed(uses: Sequence[Use], outputs: Iterable[Value]) -> list[Use]:
    wanted, needed = set(outputs), []
    for use in reversed(uses):
        if use.left == CHECK or not wanted.isdisjoint(use.node.outputs):
            wanted.update(use.operands)
            needed.append(use)
    return needed[::-1]


def _shared(uses: Sequence[Use], outputs: Iterable[Value]) -> set[Value]:
    """Return the values that more than one kernel would compute. Uses that meet again in one kernel do not count."""
    # For each value, the values at which the kernels that read it end.
    ends: dict[Value, set[object]] = defaultdict(set, {value: {"output"} for value in outputs})
    for use in reversed(uses):
        result = use.node.outputs[0]
        fuses = use.left is None and use.body is None and LOWERINGS[use.node.op].fuses
        own = ends[result] if len(ends[result]) == 1 else {result}
        for at, value in enumerate(use.operands):
            ends[value] |= own if fuses and value.type.size == result.type.size else {(use.node, at)}
    return {value for value, found in ends.items() if len(found) > 1}


def _without_dead_steps(program: Program) -> list[Stage | Call]:
    wanted, steps = {array.buffer for array in program.outputs}, []
    for step in reversed(program.steps):
        if isinstance(step, Call) or any(store.detail.buffer in wanted for k in step.kernels for store in k.stores):
            wanted.update(step.buffers())
            steps.append(step)
    return steps[::-1]
