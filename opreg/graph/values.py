"""The tensors of a graph, and the nodes that make them."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import DTypeLike

from opreg.attrs.base import Attrs
from opreg.base.errors import ArgumentError, FrozenError, OpregError, UndecidedError, brief
from opreg.base.frozen import freeze
from opreg.registry.catalog import get_op
from opreg.registry.late import dim_names
from opreg.registry.op import AnyOp, Operand
from opreg.registry.signature import Arguments, flatten
from opreg.shapes.arrays import as_array
from opreg.shapes.dims import Dim, DimLike
from opreg.shapes.dtypes import as_dtype
from opreg.shapes.types import TensorType

_serial = itertools.count()


def _operator(op: str, reflected: bool = False) -> Callable[["Value", Any], "Value"]:
    def apply(value: "Value", other: Any) -> "Value":
        result: Value = get_op(op)(*((other, value) if reflected else (value, other)))
        return result

    return apply


class Value(Operand):
    """A tensor in a graph: an input, a constant or a node's output."""

    __slots__ = ("_name", "_type", "data", "producer")
    # An array on the left of an operator leaves the work to this class.
    __array_ufunc__ = None

    def __init__(self, type: TensorType, producer: "Node | None", data: np.ndarray | None, name: str | None) -> None:
        self._type, self._name = type, name
        self.producer = producer
        """The node that computes it; None for an input or a constant."""
        self.data = data
        """Its elements, for a constant, and for a small result that follows from constants."""

    @property
    def type(self) -> TensorType:
        return self._type

    @property
    def shape(self) -> tuple[DimLike, ...]:
        return self._type.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._type.dtype

    @property
    def name(self) -> str | None:
        """The name that it was given. `graph.name_of` also knows those that a graph makes up."""
        return self._name

    @property
    def is_constant(self) -> bool:
        return self.producer is None and self.data is not None

    def named(self, name: str) -> Self:
        """Give the value a name in the graphs made from now on, and return it."""
        if self.producer is None and self.data is None and name != self._name:
            raise FrozenError(f"the input {self._name!r} keeps its name")
        self._name = checked_name(name)
        return self

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", True)

    def __neg__(self) -> "Value":
        result: Value = get_op("negative")(self)
        return result

    def __bool__(self) -> NoReturn:
        raise UndecidedError(f"{self!r} has no truth value until its graph runs")

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise UndecidedError(f"{self!r} has no elements until its graph runs")

    def __reduce__(self) -> NoReturn:
        raise ArgumentError("a value cannot be pickled or copied on its own; its Graph can")

    def __repr__(self) -> str:
        source = self.producer.op.name if self.producer else "constant" if self.is_constant else "input"
        return f"<{source}{'' if self._name is None else f' {self._name!r}'}: {self._type}>"


class Node:
    """One use of an op. Read it; never change it."""

    __slots__ = ("attrs", "fresh", "inputs", "label", "late", "op", "operands", "outputs", "serial", "single")

    outputs: tuple[Value, ...]
    single: bool
    """Whether the op gave one value rather than a tuple."""
    fresh: Mapping[str, tuple[int, int]]
    """The dims that first appear here, since they depend on data, each with its output and axis."""
    label: str | None
    """The name that those dims are named after."""

    def __init__(self, op: AnyOp, attrs: Attrs, inputs: Arguments[Value], late: Mapping[str, Value]) -> None:
        self.op = op
        self.attrs = attrs
        """What the rule saw. A field in `late` holds what is known of it."""
        self.inputs = inputs
        """One entry for each of the op's inputs: a value, a tuple of them, or None."""
        self.late = late
        """The values of the late fields that a run computes."""
        self.operands = (*flatten(inputs), *late.values())
        """Every value that the node reads: its inputs, flat, and then its late attributes."""
        self.serial = next(_serial)

    @property
    def attr_dims(self) -> tuple[str, ...]:
        """The names in the dims of the attributes that are not in `late`."""
        return tuple(dim_names(tuple(self.fixed_attrs.values()))) if self.op.has_attributes else ()

    @property
    def fixed_attrs(self) -> dict[str, Any]:
        """The attributes that are not in `late`, by name."""
        values = self.attrs.field_values()
        return {name: value for name, value in values.items() if name not in self.late} if self.late else values

    @property
    def keywords(self) -> dict[str, Any]:
        """The keywords that make this node again: `node.op.node(*node.inputs, **node.keywords)`."""
        return self.fixed_attrs | dict(self.late)

    @property
    def result(self) -> Any:
        """The outputs as the op call returned them."""
        return self.outputs[0] if self.single else self.outputs

    def __repr__(self) -> str:
        return f"<node {self.op.name}: {', '.join(str(output.type) for output in self.outputs)}>"


def checked_name(name: object) -> str:
    if not isinstance(name, str) or not name:
        raise ArgumentError(f"a tensor's name is a string that is not empty, got {brief(name)}")
    return str(name)


def graph_input(name: str, shape: Iterable[DimLike | str | None] | None, dtype: DTypeLike = "float32") -> Value:
    """Declare an input of a graph. A string names a dim, and a None among the dims is a dim of its own."""
    try:
        dims: Any = shape
        if isinstance(shape, Sequence) and not isinstance(shape, str):
            dims = [Dim(f"{name}.{axis}") if dim is None else dim for axis, dim in enumerate(shape)]
        return Value(TensorType(dims, dtype), None, None, checked_name(name))
    except OpregError as error:
        raise error.at(f"input {brief(name)}") from None


def constant(data: Any, dtype: DTypeLike | None = None) -> Value:
    """Make a constant of a copy of an array."""
    array = as_array(data)
    array = freeze(array if dtype is None else array.astype(as_dtype(dtype), copy=False))
    return Value(TensorType.of(array), None, array, None)
