"""The op: an attribute schema, a shape rule and a compute, under one name."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Generic, ParamSpec, TypeAlias, TypeVar

import numpy as np

from opreg.attrs.base import Attrs
from opreg.attrs.fields import FieldInfo
from opreg.base.errors import ArgumentError, OpregError, ShapeError
from opreg.registry import extras, late
from opreg.registry.inference import infer_types
from opreg.registry.scalars import SCALARS, with_typed_scalars
from opreg.registry.signature import Arguments, Input, arrange, check_takes, flatten, map_tensors
from opreg.runtime.configured import Configured, Split, array_type
from opreg.shapes.arrays import as_array
from opreg.shapes.types import TensorType

P = ParamSpec("P")
F = TypeVar("F", bound=Callable[..., Any])

ROOT_NAMESPACE = "tensor"
"""The namespace of the ops whose names have no dot."""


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


@dataclass(eq=False, repr=False, kw_only=True)
class Op(Generic[P]):
    """A registered op. `register_op` makes one, and describes these fields."""

    name: str
    attrs: type[Attrs]
    doc: str
    inputs: tuple[Input, ...]
    rule: Callable[..., Any]
    compute: Callable[..., Any]
    mirrors: tuple[str, ...] = ()
    siblings: Mapping[str, str] = field(default_factory=dict)
    support_level: int = 10
    split: Split | None = None
    unknown_rank: bool = False
    stateful: bool = False
    examples: Callable[[], Sequence[Example]] | Sequence[Example] = ()
    strategy: Callable[[], Any] | None = None

    @property
    def namespace(self) -> str:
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
        """Compute now from arrays, or add a graph node if there is a graph value among the arguments."""
        for argument in (*tensors, *given.values()):
            if isinstance(argument, Operand) or (
                type(argument) in (list, tuple) and any(isinstance(entry, Operand) for entry in argument)
            ):
                return Operand.add_node(self, tensors, given)
        configured, arrays = self._configure(tensors, given)
        return configured.run(*arrays)

    def _node(self, /, *tensors: Any, **given: Any) -> Any:
        """Add a graph node, even with no graph value among the arguments."""
        return Operand.add_node(self, tensors, given)

    def _infer(self, /, *types: Any, **given: Any) -> Any:
        """Return the output types for these input types. A late attribute may be given as a type too."""
        with self._naming_errors():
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

        with self._naming_errors():
            attrs = self.make_attrs(given)
            arguments = arrange(self.inputs, tensors, lambda t: t if type(t) in (*SCALARS, TensorType) else as_array(t))
            return with_typed_scalars(attrs, arguments, attempt)

    def configure(self, /, *tensors: Any, **given: Any) -> Configured:
        """Check attributes and concrete input types (or arrays) once, for many runs."""
        return self._configure(tensors, given)[0]

    if TYPE_CHECKING:
        # A ParamSpec cannot follow *tensors, so they are counted out.
        # fmt: off
        def __call__(
            self, a: Any = ..., b: Any = ..., c: Any = ..., d: Any = ..., e: Any = ..., f: Any = ..., g: Any = ...,
            h: Any = ..., i: Any = ..., j: Any = ..., k: Any = ..., m: Any = ..., /, *_: P.args, **attrs: P.kwargs,
        ) -> Any: ...
        # fmt: on
        node = infer = __call__
    else:
        __call__, node, infer = _call, _node, _infer

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except OpregError as error:
            raise error.at(self.name) from error.__cause__

    def set_attr(self, key: str, value: Any, plevel: int = 10) -> None:
        """Attach a value to the op. The highest `plevel` wins, and the same level twice is an error."""
        extras.set_attr(self.name, key, value, plevel)

    def get_attr(self, key: str, default: Any = None) -> Any:
        """Return the value attached under `key`, or `default`."""
        return extras.get_attr(self.name, key, default)

    def has_attr(self, key: str) -> bool:
        """Say whether this op has a value under `key`."""
        return extras.get_attr(self.name, key, None) is not None

    def reset_attr(self, key: str) -> None:
        """Remove the values under `key`, at every level."""
        extras.take_attr(self.name, key)

    @contextmanager
    def temp_attr(self, key: str, value: Any) -> Iterator[None]:
        """Override a value for the `with` block, then restore what was there, with its level."""
        saved = extras.take_attr(self.name, key)
        try:
            self.set_attr(key, value)
            yield
        finally:
            extras.take_attr(self.name, key)
            extras.put_back(saved)

    def register_kernel(self, target: str) -> Callable[[F], F]:
        """Attach another compute, which `graph.run(..., target=target)` uses in place of the reference."""

        def register(kernel: F) -> F:
            with self._naming_errors():
                check_takes(kernel, f"the kernel for {target!r}", self.inputs)
            extras.add_kernel(self.name, target, kernel)
            return kernel

        return register

    def kernel(self, target: str) -> Callable[..., Any] | None:
        """Return the compute attached for a target, if there is one."""
        return extras.kernels.get((self.name, target))

    @property
    def targets(self) -> list[str]:
        """The targets that have a kernel for this op, among the plugins that are loaded."""
        return sorted(target for (name, target), _ in extras.kernels.items() if name == self.name)

    def __repr__(self) -> str:
        return f"<op {self.name}({', '.join(self.inputs)})>"

    def __reduce__(self) -> tuple[Any, ...]:
        from opreg.registry.catalog import get_op

        return get_op, (self.name,)


AnyOp: TypeAlias = Op[...]


def _as_type(tensor: Any) -> TensorType:
    if isinstance(tensor, TensorType):
        return tensor
    if isinstance(tensor, np.ndarray | np.generic):
        return TensorType.of(np.asarray(tensor))
    raise ArgumentError(f"needs a TensorType or an array, got {type(tensor).__name__}")
