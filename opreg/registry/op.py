"""The op: an attribute schema, a shape rule and a compute, under one name."""

import inspect
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeAlias, TypeGuard

import attrs as attrs_library
import numpy as np
from typing_extensions import TypeVar

from opreg.attrs.base import Attrs
from opreg.attrs.fields import FieldInfo
from opreg.base.errors import ArgumentError, RegistrationError, ShapeError, located
from opreg.base.tables import Table
from opreg.registry import late, op_attrs
from opreg.registry.call_types import Calls, Function, P, Results
from opreg.registry.inference import infer_types
from opreg.registry.plugins import ROOT_NAMESPACE
from opreg.registry.scalars import SCALARS, with_typed_scalars
from opreg.registry.siblings import siblings_of
from opreg.registry.signature import Arguments, Input, arrange, call_signature, check_takes, flatten, map_tensors
from opreg.runtime import targets
from opreg.runtime.configured import Configured, Split, array_type
from opreg.runtime.repeats import Repeat, call_key, conditions_of, remember
from opreg.shapes.arrays import as_array
from opreg.shapes.types import TensorType

if TYPE_CHECKING:
    from opreg.graph.values import Node

A = TypeVar("A", bound=Attrs, default=Any, covariant=True)
F = TypeVar("F", bound=Callable[..., Any])

_decompositions: Table[str, Callable[..., Any]] = Table()
_gradients: Table[str, Callable[..., Any]] = Table()
defining: ContextVar[bool] = ContextVar("defining", default=False)
"""Whether a composite's function, or a decomposition, is building its nodes."""


class Operand:
    """The hook by which an op call reaches a graph: the graph's values derive from this class."""

    __slots__ = ()
    add_node: ClassVar[Callable[["AnyOp", Sequence[Any], dict[str, Any]], Any]]


class Example:
    """Inputs and attributes that an op accepts. A TensorType among the inputs stands for any data of that type."""

    def __init__(self, /, *inputs: Any, **attrs: Any) -> None:
        self.inputs, self.attrs = inputs, attrs


def namespace_of(name: str) -> str:
    return name.partition(".")[0] if "." in name else ROOT_NAMESPACE


class _Signature:
    """Gives `inspect.signature` an op's own signature, and leaves it to work out that of the class."""

    def __get__(self, op: "AnyOp | None", owner: object) -> inspect.Signature | None:
        return None if op is None else call_signature(op.inputs, op.attrs)


@attrs_library.define(eq=False, repr=False, kw_only=True, slots=False)
class Op(Calls[P, Function, Results], Generic[P, A, Function, Results]):
    """A registered op. `register_op` and `composite` make one, and it has their options as attributes.

    `op(*tensors, **attrs)` computes from arrays, and adds a node if there is a graph value among the arguments.
    `op.node(...)` always adds a node, and `op.infer(*types, **attrs)` returns the output types.
    """

    name: str
    """`namespace.op`."""
    attrs: type[A]
    """The schema, an Attrs class."""
    doc: str
    """The description."""
    inputs: tuple[Input, ...]
    """The inputs' names. Each also has `optional`, `variadic` and `doc`."""
    rule: Callable[..., Any]
    """The shape rule."""
    compute: Callable[..., Any]
    """The reference, on arrays."""
    definition: Callable[..., Any] | None = None
    """A composite's function of graph values, from which its rule and its compute follow."""
    check_data: Callable[..., None] | None = None
    """A function of the attrs and the arrays, which raises to refuse their values."""
    mirrors: tuple[str, ...] = ()
    own_siblings: Mapping[str, str] = {}
    """The siblings that it was registered with. `siblings` adds those of `register_siblings`."""
    support_level: int = 10
    split: Split | None = None
    unknown_rank: bool = False
    stateful: bool = False
    examples: Callable[[], Sequence[Example]] | Sequence[Example] = ()
    strategy: Callable[[], Any] | None = None

    __signature__ = _Signature()

    @property
    def siblings(self) -> dict[str, str]:
        """The ops that do the same job by another convention, each with how it differs."""
        return siblings_of(self.name) | dict(self.own_siblings)

    @property
    def decomposition(self) -> Callable[..., Any] | None:
        """The function that defines the op by other ops, if there is one."""
        return self.definition or _decompositions.get(self.name)

    @property
    def is_primitive(self) -> bool:
        """Whether no other ops define this one."""
        return self.decomposition is None

    @property
    def gradient(self) -> Callable[..., Any] | None:
        """The function that `register_gradient` was given, if any."""
        return _gradients.get(self.name)

    @property
    def namespace(self) -> str:
        """The part of its name before the first dot, or "tensor" if there is no dot."""
        return namespace_of(self.name)

    @property
    def arguments(self) -> list[tuple[str, str, str]]:
        """The name, type and description of each input, as TVM lists them."""
        return [
            (i.name, ("list of Tensor" if i.variadic else "Tensor") + " | None" * i.optional, i.doc)
            for i in self.inputs
        ]

    @cached_property
    def has_attributes(self) -> bool:
        return self.attrs is not Attrs

    @cached_property
    def takes_lists(self) -> bool:
        return any(given.variadic for given in self.inputs)

    @cached_property
    def late_fields(self) -> dict[str, FieldInfo]:
        return {info.name: info for info in self.attrs.list_field_info() if info.late}

    @cached_property
    def _default_attrs(self) -> Attrs:
        return self.attrs()

    @cached_property
    def _repeats(self) -> dict[Hashable, Repeat]:
        return {}

    def make_attrs(self, given: Mapping[str, Any]) -> Attrs:
        """Build the attrs from a call's keywords, where a late field may be given as an array."""
        if not given:
            return self._default_attrs
        for name in self.inputs:
            if name in given and name not in self.attrs._fields:
                raise ArgumentError(f"{name} is a tensor, and tensors go by position ({', '.join(self.inputs)})")
        if self.late_fields:
            arrays = {name: given[name] for name in self.late_fields if isinstance(given.get(name), np.ndarray)}
            given = {**given, **{name: late.late_value(self.late_fields[name], arrays[name]) for name in arrays}}
        return self.attrs(**given)

    def _call(self, /, *tensors: Any, **given: Any) -> Any:
        """Compute now from arrays, or add a graph node if a graph value, or a symbolic size alone, decides."""
        key, conditions = call_key(tensors, given), conditions_of(self)
        repeat = self._repeats.get(key)
        if repeat is not None and repeat.conditions == conditions and not (self.stateful and defining.get()):
            return repeat.run(tensors)
        for argument in (*tensors, *given.values()):
            if isinstance(argument, Operand) or (
                type(argument) in (list, tuple) and any(isinstance(entry, Operand) for entry in argument)
            ):
                return Operand.add_node(self, tensors, given)
        if not self.inputs:
            with located(self.name):
                symbolic = late.dim_names(self.make_attrs(given))
            if symbolic:
                return Operand.add_node(self, tensors, given)
        configured, arrays = self._configure(tensors, given)
        if self.stateful and defining.get():
            # One result, computed now, would stand for that of every run.
            return Operand.add_node(self, tensors, given)
        if key is not None:
            remember(self._repeats, key, conditions, configured, tensors, arrays)
        return configured.run(*arrays)

    def _node(self, /, *tensors: Any, **given: Any) -> Any:
        """Add a graph node, even with no graph value among the arguments."""
        return Operand.add_node(self, tensors, given)

    def _infer(self, /, *types: Any, **given: Any) -> Any:
        """Return the output types for these input types. A late attribute may be given as a type too."""
        with located(self.name):
            views = {
                name: late.late_view(info, given.pop(name))
                for name, info in self.late_fields.items()
                if isinstance(given.get(name), TensorType)
            }
            attrs = late.with_views(self.attrs, given, views) if views else self.make_attrs(given)
            return infer_types(self, attrs, arrange(self.inputs, types, _as_type))

    def _configure(self, tensors: Sequence[Any], given: Mapping[str, Any]) -> tuple[Configured, Arguments[Any]]:
        def attempt(arguments: Arguments[Any]) -> tuple[Configured, Arguments[Any]]:
            types = map_tensors(lambda tensor: tensor if type(tensor) is TensorType else array_type(tensor), arguments)
            if any(given.static_shape is None for given in flatten(types)) or late.dim_names(attrs):
                raise ShapeError("needs concrete shapes and attributes to compute; symbolic dims belong in a graph")
            return Configured(self, attrs, types), arguments

        with located(self.name):
            attrs = self.make_attrs(given)
            arguments = arrange(self.inputs, tensors, lambda t: t if type(t) in (*SCALARS, TensorType) else as_array(t))
            return with_typed_scalars(attrs, arguments, attempt)

    def configure(self, /, *tensors: Any, **given: Any) -> Configured:
        """Check attributes and concrete input types (or arrays) once, for many runs."""
        return self._configure(tensors, given)[0]

    if not TYPE_CHECKING:
        __call__, node, infer = _call, _node, _infer

    def matches(self, node: "Node[Any]") -> "TypeGuard[Node[A]]":
        """Say whether a node is a call of this op. A type checker then knows the class of `node.attrs`."""
        return node.op is self

    def register_decomposition(self, function: F) -> F:
        """Define the op by other ops: `function` takes the attrs and graph values, and returns graph values.

        It may return None to decline a call. `check_op` holds the compute to it.
        """
        with located(self.name):
            if self.definition is not None:
                raise RegistrationError("a composite is its own decomposition")
            check_takes(function, "the decomposition", self.inputs)
            _decompositions.register(self.name, function, "a decomposition")
        return function

    def register_gradient(self, function: F) -> F:
        """Attach the op's derivative, as a function of the attrs, the incoming gradient, the result and the inputs.

        It returns a tuple with a gradient for each input: a graph value, 0 where the result is piecewise constant in
        that input, or None where there is none. It may return None itself, to leave a call to the decomposition.
        """
        with located(self.name):
            check_takes(function, "the gradient", ["incoming", "result", *self.inputs])
            _gradients.register(self.name, function, "a gradient")
        return function

    def set_attr(self, key: str, value: Any, plevel: int = 10) -> None:
        """Attach a value to the op. The highest `plevel` wins, and the same level twice is an error."""
        op_attrs.set_attr(self.name, key, value, plevel)

    def get_attr(self, key: str, default: Any = None) -> Any:
        """Return the value attached under `key`, or `default`."""
        return default if (value := op_attrs.get_attr(self, key)) is None else value

    def has_attr(self, key: str) -> bool:
        """Say whether this op has a value under `key`."""
        return op_attrs.get_attr(self, key) is not None

    def reset_attr(self, key: str) -> None:
        """Remove the values under `key`, at every level."""
        op_attrs.take_attr(self.name, key)

    @contextmanager
    def temp_attr(self, key: str, value: Any) -> Iterator[None]:
        """Override a value for the `with` block, then restore what was there, with its level."""
        saved = op_attrs.take_attr(self.name, key)
        try:
            self.set_attr(key, value)
            yield
        finally:
            op_attrs.take_attr(self.name, key)
            op_attrs.put_back(saved)

    def register_kernel(self, target: str) -> Callable[[F], F]:
        """Attach another compute, which `graph.run(..., target=target)` uses in place of the reference."""

        def register(kernel: F) -> F:
            with located(self.name):
                check_takes(kernel, f"the kernel for {target!r}", self.inputs)
                targets.add_kernel(self.name, target, kernel)
            return kernel

        return register

    def kernel(self, target: str) -> Callable[..., Any] | None:
        """Return the compute attached for a target, if there is one."""
        return targets.kernels.get((self.name, target))

    @property
    def targets(self) -> list[str]:
        """The targets that have a kernel for this op, among the plugins that are loaded."""
        return sorted(target for (name, target), _ in targets.kernels.items() if name == self.name)

    def __repr__(self) -> str:
        return f"<op {self.name}({', '.join(self.inputs)})>"

    def __reduce__(self) -> tuple[Any, ...]:
        from opreg.registry.catalog import get_op

        return get_op, (self.name,)


AnyOp: TypeAlias = Op[..., Any, Any, Any]
"""An op of any attributes, inputs and outputs."""


def forget_definitions(name: str) -> None:
    """Drop what defined an earlier op of a name, such as one from the last run of a notebook cell."""
    for table in (_decompositions, _gradients):
        table.keep_only({key: entry for key, entry in table.entries.items() if key != name})


def _as_type(tensor: Any) -> TensorType:
    if isinstance(tensor, TensorType):
        return tensor
    if isinstance(tensor, np.ndarray | np.generic):
        return TensorType.of(np.asarray(tensor))
    raise ArgumentError(f"needs a TensorType or an array, got {type(tensor).__name__}")
