"""Finds, or compiles, the plan for a run's inputs."""

import os
import threading
from collections import defaultdict, deque
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Dim, DimLike, Graph, TensorType, Timing, Value
from opreg_llvm.constants import Constants
from opreg_llvm.cutting import Rest
from opreg_llvm.ir import Call
from opreg_llvm.machines import Machine
from opreg_llvm.plans import Arena, Plan
from opreg_llvm.printing import program_lines
from opreg_llvm.sizes import Dims, dims_of
from opreg_llvm.variants import Variant

# A graph keeps so many plans, which hold so many bytes, and so many variants.
_PLANS, _HELD, _VARIANTS = 512, 1 << 24, 32
# A dim is compiled as a symbol once it has had so many values.
_VARYING = 3
# An input that decides a branch is compiled in, until it has had more than so many values.
_CASES = 4
# A graph is cut so often at most. Each part is run from inside the one before it.
_PARTS = 64
_compiling = threading.RLock()
os.register_at_fork(before=_compiling.acquire, after_in_parent=_compiling.release, after_in_child=_compiling.release)


class Planner:
    """Runs a graph, of which it compiles what comes before any shape that depends on data."""

    def __init__(self, graph: Graph, machine: Machine, constants: Constants, depth: int = 0) -> None:
        self.graph, self.machine = _with_named_sizes(graph), machine
        planner = partial(Planner, machine=machine, constants=constants, depth=depth + 1)
        # The variants share what follows them, or else each part would multiply the programs of the next.
        self._rest_of = cache(partial(Rest, self.graph, planner=planner if depth < _PARTS else None))
        self.variants: deque[tuple[Hashable, Variant]] = deque(maxlen=_VARIANTS)
        self._constants = constants
        self._switches: dict[int, set[bytes]] = {at: set() for at in _switches(graph)}
        self._plans: dict[Hashable, tuple[Plan, Rest | None]] = {}
        self._seen: dict[str, set[int]] = defaultdict(set)
        self._arenas: list[Arena] = []

    def run(self, arrays: Sequence[np.ndarray], threads: int) -> Sequence[np.ndarray]:
        try:
            plan, rest = self._plan(arrays)
            results = self._run(plan, arrays, threads)
        except opreg.OpregError:
            # The reference has the result for such inputs, or the error that names its node.
            return list(self.graph.run(dict(zip(self.graph.inputs, arrays)), threads=threads).values())
        return results if rest is None else rest.run([*arrays, *results], threads)

    def profile(self, arrays: Sequence[np.ndarray], threads: int) -> Sequence[Timing]:
        self.run(arrays, threads)
        seconds: list[float] = []
        try:
            plan, rest = self._plan(arrays)
            results = self._run(plan, arrays, threads, seconds)
        except opreg.OpregError as error:
            left = self.graph.profile(dict(zip(self.graph.inputs, arrays)), threads=threads).steps
            return [step._replace(left=f"the compiled program gave up: {error}") for step in left]
        steps = zip(plan.program.steps, seconds)
        timings = [Timing(step.nodes, took, step.why if isinstance(step, Call) else None) for step, took in steps]
        return timings if rest is None else timings + rest.profile([*arrays, *results], threads)

    def text(self, arrays: Sequence[np.ndarray]) -> str:
        """Return the IR of the program for some inputs."""
        return "\n".join(program_lines(self._plan(arrays)[0].program))

    def _run(
        self, plan: Plan, arrays: Sequence[np.ndarray], threads: int, seconds: list[float] | None = None
    ) -> list[np.ndarray]:
        try:
            arena = self._arenas.pop()
        except IndexError:
            arena = Arena()
        try:
            return plan.run(arrays, arena, threads, seconds)
        finally:
            self._arenas.append(arena)

    def _plan(self, arrays: Sequence[np.ndarray]) -> tuple[Plan, Rest | None]:
        key = *[array.shape for array in arrays], *[arrays[at].tobytes() for at in self._switches]
        if (found := self._plans.get(key)) is None:
            with _compiling:
                found = self._plans[key] = self._plans.get(key) or self._new_plan(arrays)
                self._forget_old_plans()
        return found

    def _forget_old_plans(self) -> None:
        held = 0
        for count, (key, (plan, _)) in enumerate(reversed(list(self._plans.items()))):
            held += plan.held
            if count and (count >= _PLANS or held > _HELD):
                del self._plans[key]

    def _new_plan(self, arrays: Sequence[np.ndarray]) -> tuple[Plan, Rest | None]:
        cases = {at: seen | {arrays[at].tobytes()} for at, seen in self._switches.items()}
        self._switches = {at: seen for at, seen in cases.items() if len(seen) <= _CASES}
        sizes = {
            dim.name: size
            for value, array in zip(self.graph.inputs.values(), arrays)
            for dim, size in zip(value.type.shape or (), array.shape)
            if isinstance(dim, Dim) and dim.name
        }
        for name, size in sizes.items():
            if len(self._seen[name]) < _VARYING:
                self._seen[name].add(size)
        # A dim that has been 0 is the length of a cache, which grows. Where one dim varies, all that have changed do.
        counts = {name: len(seen) + (0 in seen) for name, seen in self._seen.items()}
        least = min(2, _VARYING) if max(counts.values(), default=0) >= _VARYING else _VARYING
        # Sizes of 0 and 1 change what ops do, as by broadcasting.
        dims = {name: size for name, size in sizes.items() if size > 1 and len(self._seen[name]) >= least}
        if dims:
            with suppress(opreg.OpregError):
                return self._plan_with(arrays, sizes, dims)
        return self._plan_with(arrays, sizes, {})

    def _plan_with(self, arrays: Sequence[np.ndarray], sizes: Dims, dims: Dims) -> tuple[Plan, Rest | None]:
        """Return a plan of a variant in which `dims` are symbols."""
        inputs = self.graph.inputs
        given: dict[str, DimLike] = {**sizes, **{name: Dim(name, min=2) for name in dims}}
        type_of = cache(partial(_type_of, sizes=sizes, given=given))
        types = {name: type_of(value.type, array.shape) for (name, value), array in zip(inputs.items(), arrays)}
        fixed = {name: array for at, (name, array) in enumerate(zip(inputs, arrays)) if at in self._switches}
        key = *types.values(), *(array.tobytes() for array in fixed.values())
        for other, variant in self.variants:
            if other == key and (plan := variant.plan(dims)) is not None:
                return plan, variant.rest
        variant = Variant(self.graph, types, dims, fixed, self._constants, self.machine, self._rest_of)
        self.variants.appendleft((key, variant))
        plan = variant.plan(dims)
        assert plan is not None
        return plan, variant.rest


def _with_named_sizes(graph: Graph) -> Graph:
    """Name each input size that the others do not decide, such as a sum of counts. Only a name can stay a symbol."""
    dims = dims_of(graph.inputs.values())
    alone = {dim.name for dim in dims}
    named: dict[DimLike, Dim] = {dim: Dim(str(dim)) for dim in dims if not alone.issuperset(dim.names)}
    if named:
        ranked = {name: x for name, x in graph.inputs.items() if x.type.has_rank}
        types = {name: TensorType([named.get(dim, dim) for dim in x.shape], x.dtype) for name, x in ranked.items()}
        with suppress(opreg.OpregError):
            return opreg.passes.with_input_types(graph, types)
    return graph


def _type_of(declared: TensorType, shape: tuple[int, ...], sizes: Dims, given: Mapping[str, DimLike]) -> TensorType:
    """Return an input's type, with what is `given` in place of each name whose size the shape bears out."""
    dims = [
        opreg.substitute_dim(dim, given) if isinstance(dim, Dim) and opreg.evaluate_dim(dim, sizes) == size else size
        for dim, size in zip(declared.shape if declared.has_rank else shape, shape)
    ]
    return TensorType(dims, declared.dtype)


def _switches(graph: Graph) -> list[int]:
    """Return the places of the integer and boolean inputs that alone decide which branch of an If runs."""
    found: set[Value] = set()
    for node in graph.nodes:
        if node.op is ops.onnx.if_else:
            sources = _sources(node.operands[0])
            if all(value.dtype.kind in "biu" and value.type.static_shape in ((), (1,)) for value in sources):
                found |= sources
    return [at for at, value in enumerate(graph.inputs.values()) if value in found]


def _sources(value: Value) -> set[Value]:
    """Return the inputs that a value is computed from."""
    seen, pending = {value}, [value]
    while pending:
        producer = pending.pop().producer
        operands = set(producer.operands if producer else ()) - seen
        seen |= operands
        pending += operands
    return {value for value in seen if value.producer is None and not value.is_constant}
