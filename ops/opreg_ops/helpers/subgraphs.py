"""What the ops with subgraphs share: the types that a subgraph gives, once or repeatedly, and stacked outputs."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from weakref import WeakKeyDictionary

import numpy as np

import opreg
from opreg import Dim, DimLike, Graph, TensorType, Value, rules

Types = Sequence[TensorType]
DeclaredShapes = tuple[tuple[int | None, ...] | None, ...]

CANNOT_RUN = (opreg.ShapeError, opreg.InvalidValueError)
"""The errors of a subgraph that is sound, but not for some shapes. That matters only if it is run."""

# A subgraph's own dims may be named like those around it, which are marked with this while they are inside.
_OUTER = "outer:"

# Each round of a loop's inference infers the loops inside it. Past this depth they go by their bodies' declared types,
# or the time would be exponential.
_MOST_LOOPS = 3
_loops = ContextVar("loops", default=0)

iterations: ContextVar[tuple[int, ...]] = ContextVar("iterations", default=())
"""The number of the iteration that is running, in each loop from the outermost in."""

target_for: ContextVar[Callable[[Graph], str | None]] = ContextVar("target_for", default=lambda graph: None)
"""Gives the target that a subgraph is run on. An engine that leaves a loop to its compute can so still run the body."""

_for_any_sizes: WeakKeyDictionary[Graph, Graph] = WeakKeyDictionary()


def with_named_sizes(tensor: TensorType, name: str) -> TensorType:
    """Return a type in which each static size has become a dim of its own."""
    shape = [f"{name}.size.{axis}" if isinstance(dim, int) else dim for axis, dim in enumerate(tensor.shape or ())]
    return TensorType(shape if tensor.has_rank else None, tensor.dtype)


def fitted(graph: Graph, shapes: Sequence[Sequence[DimLike] | None]) -> Graph:
    """Return a subgraph that takes inputs of these shapes, which differ from its own once its parent is resized."""
    declared = (value.type.shape for value in graph.inputs.values())
    sizes = (pair for own, given in zip(declared, shapes) for pair in zip(own or (), given or ()))
    if all(own == given for own, given in sizes if isinstance(own, int)):
        return graph
    if graph not in _for_any_sizes:
        types = {name: with_named_sizes(x.type, f"input.{at}") for at, (name, x) in enumerate(graph.inputs.items())}
        _for_any_sizes[graph] = opreg.passes.with_input_types(graph, types)
    return _for_any_sizes[graph]


def call(graph: Graph, inputs: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
    """Run a subgraph."""
    graph = fitted(graph, [array.shape for array in inputs])
    return tuple(graph.run(dict(zip(graph.inputs, inputs, strict=True)), target=target_for.get()(graph)).values())


def inlined(graph: Graph, inputs: Sequence[Value]) -> tuple[Value, ...]:
    """Return a subgraph's results as copies of its nodes compute them, under their own names and scopes."""
    graph = fitted(graph, [value.shape for value in inputs])
    if not inputs:
        # Only a call on a graph value inlines.
        graph, inputs = Graph([opreg.input("no input", ())], graph.outputs), [opreg.constant(0, "float32")]
    with opreg.scope("", absolute=True):
        results = graph(*inputs)
    seen, pending = set(inputs), list(results)
    while pending:
        if (value := pending.pop()) not in seen and value.producer is not None:
            seen.update(value.producer.outputs)
            pending += value.producer.operands
            for output in value.producer.outputs:
                if output.suggested_name is not None:
                    output.named(output.suggested_name)
    return results


def iterate(body: Graph, number: int, inputs: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
    """Run one iteration of a loop."""
    token = iterations.set((*iterations.get(), number))
    try:
        return call(body, inputs)
    finally:
        iterations.reset(token)


def convert_dims(tensor: TensorType, convert: Callable[[Dim], DimLike]) -> TensorType:
    """Convert each symbolic dim in a type's shape and contents."""
    shape = [convert(dim) if isinstance(dim, Dim) else dim for dim in tensor.shape] if tensor.has_rank else None
    contents = tensor.contents and [convert(entry) if isinstance(entry, Dim) else entry for entry in tensor.contents]
    return TensorType(shape, tensor.dtype, contents)


def _inward(tensor: TensorType) -> TensorType:
    def convert(dim: Dim) -> DimLike:
        bounds = {_OUTER + name: limits for name, limits in dim.bounds.items()}
        return opreg.substitute_dim(dim, {name: opreg.with_bounds(Dim(_OUTER + name), bounds) for name in dim.names})

    return convert_dims(tensor, convert)


def _outward(types: Types, given: Types) -> list[TensorType]:
    """Give outer dims the names and bounds that they have in `given`, and make the subgraph's own dims unknown.

    A bound that the subgraph adds holds only if it runs.
    """
    bounds = opreg.bounds_of(dim for tensor in given for dim in tensor.shape or ())
    unknown: dict[Dim, Dim] = defaultdict(opreg.unknown_dim)

    def convert(dim: Dim) -> DimLike:
        if not all(name.startswith(_OUTER) and name[len(_OUTER) :][:1] != "?" for name in dim.names):
            return unknown[dim]
        outer = {name: opreg.with_bounds(Dim(name.removeprefix(_OUTER)), bounds) for name in dim.names}
        return opreg.substitute_dim(dim, outer)

    return [convert_dims(tensor, convert) for tensor in types]


def _inferred(graph: Graph, types: Types) -> list[TensorType]:
    if len(types) != len(graph.inputs):
        raise opreg.GraphError(f"the subgraph takes {len(graph.inputs)} inputs, got {len(types)}")
    for (name, value), given in zip(graph.inputs.items(), types):
        if given.dtype != value.dtype:
            raise opreg.DTypeError(f'the subgraph\'s input "{name}" needs {value.dtype.name}, got {given.dtype.name}')
    return [
        value.type for value in opreg.passes.with_input_types(graph, dict(zip(graph.inputs, types))).outputs.values()
    ]


def output_types(graph: Graph, types: Types) -> list[TensorType]:
    """Return the types of a subgraph's outputs for these inputs."""
    return _outward(_inferred(graph, [_inward(tensor) for tensor in types]), types)


def settle(initial: Types, step: Callable[[Types], Types], name: str = "carried") -> list[TensorType]:
    """Return types that hold for carried tensors in every iteration. `step` gives their next types.

    A size that changes gets a dim of its own, which begins with `name`, and a tensor whose rank changes loses its rank.
    """
    types = [TensorType(tensor.shape, tensor.dtype) for tensor in initial]
    while True:
        following = step(types)
        if len(following) < len(types):
            raise opreg.GraphError(f"the body needs to hand on {len(types)} tensors, got {len(following)}")
        loosened = [_loosened(old, new, f"{name}.{index}") for index, (old, new) in enumerate(zip(types, following))]
        if loosened == types:
            return types
        types = loosened


def _loosened(old: TensorType, new: TensorType, name: str) -> TensorType:
    if not rules.join_types([old, new]).has_rank:
        return TensorType(None, old.dtype)
    return TensorType(
        [a if a == b else f"{name}.{at}" for at, (a, b) in enumerate(zip(old.shape, new.shape))], old.dtype
    )


def repeated_types(body: Graph, before: Types, carried: Types, after: Types, skip: int) -> tuple[Types, Types]:
    """Return the types of the carried tensors after any number of iterations, and those of the body's outputs.

    The body takes them between `before` and `after`, and returns them after `skip` other outputs.
    """
    results: list[TensorType] = []
    fixed = [_inward(tensor) for tensor in after]
    declared = [convert_dims(value.type, lambda dim: opreg.unknown_dim()) for value in body.outputs.values()]

    def step(types: Types) -> Types:
        results[:] = _inferred(body, [*before, *types, *fixed]) if _loops.get() <= _MOST_LOOPS else declared
        return results[skip:]

    token = _loops.set(_loops.get() + 1)
    try:
        final = settle([_inward(tensor) for tensor in carried], step)
    except CANNOT_RUN:
        # A run can still succeed, with no iteration.
        return _outward([_inward(TensorType(tensor.shape, tensor.dtype)) for tensor in carried], carried), declared
    finally:
        _loops.reset(token)
    return _outward(final, carried), _outward(results, [*carried, *after])


def slice_types(sequences: Types, axes: Sequence[int]) -> tuple[DimLike, list[TensorType]]:
    """Return the length that some sequences share, and the types of their slices."""
    length: DimLike = opreg.unknown_dim()
    slices = []
    for sequence, axis in zip(sequences, axes):
        shape = list(sequence.shape or ())
        if sequence.has_rank:
            length = rules.same_dim(length, shape.pop(rules.axis(axis, len(shape))), "the lengths of the sequences")
        slices.append(TensorType(shape if sequence.has_rank else None, sequence.dtype))
    return length, slices


def stacked_type(tensor: TensorType, length: DimLike, axis: int) -> TensorType:
    """Return the type of `length` such tensors on a new axis."""
    if not tensor.has_rank:
        return tensor
    shape = list(tensor.shape)
    shape.insert(rules.axis(axis, tensor.rank + 1), length)
    return TensorType(shape, tensor.dtype)


class Stacks:
    """Collects the outputs of a body's iterations, from the output `first` on."""

    def __init__(self, body: Graph, first: int, declared: DeclaredShapes) -> None:
        self.body, self.first, self.declared = body, first, declared
        self.rows: list[Sequence[np.ndarray]] = []
        self.nbytes = 0

    def add(self, results: Sequence[np.ndarray]) -> None:
        if row := results[self.first :]:
            self.rows.append(row)
            self.nbytes += sum(array.nbytes for array in row)
            opreg.check_limit("memory", 2 * self.nbytes, "the memory for the stacked outputs, in bytes,")

    def arrays(self, input_types: Types) -> list[np.ndarray]:
        """Return the stacks. With no iteration, they are shaped as declared, or else as for these inputs."""
        if self.rows or len(self.body.outputs) == self.first:
            for name, column in zip(list(self.body.outputs)[self.first :], zip(*self.rows)):
                if len(shapes := {array.shape for array in column}) > 1:
                    raise opreg.ShapeError(f'"{name}" is stacked, but has the shapes {opreg.brief(sorted(shapes))}')
            return [np.stack(column) for column in zip(*self.rows)]
        try:
            types = _inferred(self.body, input_types)
        except CANNOT_RUN:
            types = [value.type for value in self.body.outputs.values()]
        empty = [convert_dims(tensor, lambda dim: 0) for tensor in as_declared(types[self.first :], self.declared, 0)]
        for tensor in empty:
            extent = math.prod(size for size in tensor.static_shape or () if size)
            opreg.check_limit("memory", extent * tensor.dtype.itemsize, f"the size of an entry of {tensor}, in bytes,")
        return [np.empty((0, *(tensor.static_shape or ())), tensor.dtype) for tensor in empty]


def as_declared(types: Types, declared: DeclaredShapes, trips: DimLike) -> list[TensorType]:
    """Return the types of the entries of some stacks, given that declared sizes hold if there are no trips."""
    if opreg.prove_le(1, trips):
        return list(types)

    def size(inferred: DimLike, given: int | None) -> DimLike:
        if given is None or given == inferred:
            return inferred
        return given if trips == 0 else opreg.unknown_dim()

    def entry(tensor: TensorType, shape: Sequence[int | None] | None) -> TensorType:
        if shape is not None and trips == 0:
            tensor = tensor if tensor.has_rank else TensorType([opreg.unknown_dim() for _ in shape], tensor.dtype)
            rules.check_rank(tensor, "a stacked output with a declared shape", len(shape))
        if shape is None or not tensor.has_rank or len(shape) != tensor.rank:
            return tensor
        return TensorType(list(map(size, tensor.shape, shape)), tensor.dtype)

    return list(map(entry, types, itertools.chain(declared, itertools.repeat(None))))
