"""Composites: ops that are a function of graph values, from which their rule and their compute follow."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple, ParamSpec, TypeVar, Unpack, overload

import numpy as np

from opreg.attrs.base import Attrs
from opreg.base.errors import ComputeError
from opreg.graph import ordering
from opreg.graph.decomposition import apply_definition, as_values
from opreg.graph.graph import Graph
from opreg.graph.scopes import scope
from opreg.graph.values import Value
from opreg.registry import late as lates
from opreg.registry.catalog import OpOptions, Registration, ops_revision
from opreg.registry.inference import Inferred, beyond_equality, with_fresh_dims
from opreg.registry.op import AnyOp
from opreg.registry.signature import Arguments, flatten, map_tensors
from opreg.runtime import targets
from opreg.runtime.configured import array_type
from opreg.runtime.program import Program, has_state
from opreg.shapes import slides
from opreg.shapes.dims import Dim, DimLike, unknown_dim
from opreg.shapes.types import TensorType

P = ParamSpec("P")
A = TypeVar("A", bound=Attrs)

_MOST_KEPT_BYTES = 1 << 18


class _Form(NamedTuple):
    """An array's type, which is quicker to make and to look up than a TensorType."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]


@overload
def composite(name: str, **options: Unpack[OpOptions]) -> "Registration[[], Attrs]": ...
@overload
def composite(name: str, *, attrs: Callable[P, A], **options: Unpack[OpOptions]) -> Registration[P, A]: ...
def composite(
    name: str, *, attrs: Callable[..., Attrs] = Attrs, **options: Unpack[OpOptions]
) -> Registration[..., Any]:
    """Make an op of the decorated function, which takes the attrs and then graph values, and returns graph values.

    The op's shape rule, compute and exports all follow from it. The options are those of `register_op`.
    """

    def define(op: AnyOp, function: Callable[..., Any]) -> None:
        op.definition = function
        op.rule, op.compute = _Rule(op), _Compute(op)

    return Registration(name, attrs, options, define)


class _Rule:
    """A composite's shape rule: the types of the values that its function gives."""

    def __init__(self, op: AnyOp) -> None:
        self.op = op

    def __call__(self, attrs: Attrs, *types: Any) -> Inferred:
        # A pass needs to see what a rule infers its subgraphs for.
        if any(lates.is_open(getattr(attrs, name)) for name in self.op.late_fields) or lates.subgraphs_in(attrs):
            return _inferred(self.op, attrs, types)
        # And test cases need to see the windows that it counts.
        if slides.recording.get() is not None:
            return _inferred(self.op, attrs, types)
        return with_fresh_dims(
            _cached(self.op, attrs, types, beyond_equality(attrs, types), ops_revision()), keep=types
        )


@lru_cache(maxsize=1024)
def _cached(op: AnyOp, attrs: Attrs, types: Arguments[TensorType], more: Hashable, revision: int) -> Inferred:
    """Infer once for like calls, until an op that it calls may have been replaced."""
    return _inferred(op, attrs, types)


def _inferred(op: AnyOp, attrs: Attrs, types: Arguments[TensorType]) -> Inferred:
    inputs = map_tensors(lambda given: Value(given, None, None, "input"), types)
    seen = {name: getattr(attrs, name) for name in op.late_fields}
    late = {name: _stand_in(op, name, view) for name, view in seen.items() if lates.is_open(view)}
    values, single = _applied(op, attrs, inputs, late)
    nodes = ordering.in_running_order(values)
    # An op that draws random numbers, say, makes the composite around it do so.
    op.stateful = op.stateful or any(map(has_state, nodes))
    inner = {name for node in nodes for name in node.fresh}
    unknown: dict[Dim, DimLike] = defaultdict(unknown_dim)

    def outside(dim: Any) -> Any:
        return unknown[dim] if isinstance(dim, Dim) and not inner.isdisjoint(dim.names) else dim

    def seen_outside(given: TensorType) -> TensorType:
        shape = [*map(outside, given.shape)] if given.has_rank else None
        return TensorType(shape, given.dtype, given.contents and [*map(outside, given.contents)])

    outputs = tuple(seen_outside(value.type) for value in values)
    return outputs[0] if single else outputs


def _stand_in(op: AnyOp, name: str, view: Any) -> Value:
    """Return a graph value for a late field, of the shape and kind that the rule sees."""
    entries = view if type(view) is tuple else (view,)
    whole = all(isinstance(entry, int | Dim) for entry in entries)
    dtype = "int64" if whole else "bool" if op.late_fields[name].kind.name == "bool" else "float64"
    contents = [None if lates.is_open(entry) else entry for entry in entries] if whole else None
    return Value(TensorType((len(view),) if type(view) is tuple else (), dtype, contents), None, None, name)


def _applied(
    op: AnyOp, attrs: Attrs, inputs: Arguments[Value], late: Mapping[str, Value]
) -> tuple[tuple[Value, ...], bool]:
    """Return what a composite's function gives, and whether that was one value rather than a tuple."""
    # What it builds serves like calls in any scope.
    with scope("", absolute=True):
        result = apply_definition(op, attrs, inputs, late)
    if not (values := as_values(result, "a composite's function")):
        raise ComputeError("a composite's function must return graph values; it cannot decline, as it has no compute")
    return values, not isinstance(result, tuple | list)


class _Compute:
    """A composite's compute: a run of the graph that its function builds."""

    def __init__(self, op: AnyOp) -> None:
        self.op = op

    def __call__(self, attrs: Attrs, *arrays: Any) -> Any:
        cached = _cached_graph(self.op, attrs, map_tensors(_form, arrays), ops_revision())
        graph, single = cached or _graph(self.op, attrs, map_tensors(array_type, arrays))
        program = graph._program(None) if cached else Program(graph, targets.current.get(), once=True)
        assert isinstance(program, Program)
        results = program.results(dict(zip(graph.inputs, flatten(arrays))))
        return results[0] if single else tuple(results)


def _form(array: np.ndarray) -> _Form:
    return _Form(array.shape, array.dtype)


@lru_cache(maxsize=1024)
def _cached_graph(op: AnyOp, attrs: Attrs, forms: Arguments[_Form], revision: int) -> tuple[Graph, bool] | None:
    """Build once for like calls, but not where the cache would keep large tensors alive."""
    graph, single = _graph(op, attrs, map_tensors(lambda form: TensorType(*form), forms))
    # A graph keeps what depends on no input from one run to the next.
    fixed = [value for value in graph.tensors.values() if not graph.depends_on_input(value)]
    kept_bytes = sum(math.prod(value.type.static_shape or ()) * value.dtype.itemsize for value in fixed)
    return (graph, single) if kept_bytes <= _MOST_KEPT_BYTES else None


def _graph(op: AnyOp, attrs: Attrs, types: Arguments[TensorType]) -> tuple[Graph, bool]:
    # The function may name its own tensors, so these names are ones that it is unlikely to choose.
    names = (f"{op.name}:{index}" for index in itertools.count())
    inputs = map_tensors(lambda given: Value(given, None, None, next(names)), types)
    values, single = _applied(op, attrs, inputs, {})
    return Graph(flatten(inputs), dict(zip(names, values))), single
