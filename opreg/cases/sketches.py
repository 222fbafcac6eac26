"""A call before it has data: attributes, and the types of its tensors."""

import math
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

import attrs as attrs_library
import numpy as np

from opreg.attrs.base import Attrs
from opreg.graph.graph import Graph
from opreg.graph.values import Value, constant, graph_input
from opreg.registry.inference import as_tuple
from opreg.registry.op import AnyOp, Example
from opreg.registry.signature import Arguments, arrange
from opreg.shapes.arrays import as_array
from opreg.shapes.types import TensorType

T = TypeVar("T")
Slot: TypeAlias = tuple[int, int]
"""Where a tensor goes: the number of its input, and its place in that input's list."""
Axis: TypeAlias = tuple[Slot, int]


class Tensor(NamedTuple):
    shape: tuple[Any, ...]
    """Whole numbers, but for the dims that a search has yet to give sizes."""
    dtype: np.dtype[Any]
    model: np.ndarray | None = None
    """The array that an example has here, which shows what the input holds."""

    @property
    def least_size(self) -> int:
        """Its count of elements, were its unknown and empty axes 1 long."""
        return math.prod(size for size in self.shape if type(size) is int and size)


@attrs_library.frozen(eq=False, slots=False)
class Sketch:
    op: AnyOp
    given: Mapping[str, Any]
    """Fields that need not have their defaults."""
    tensors: Mapping[Slot, Tensor]
    """In the order of their slots."""
    constants: bool = False

    @classmethod
    def of(cls, op: AnyOp, example: Example) -> Self:
        def tensor(given: Any) -> Tensor:
            if isinstance(given, TensorType):
                return Tensor(tuple(map(int, given.shape)), given.dtype)
            array = as_array(given)
            return Tensor(array.shape, array.dtype, array)

        tensors = by_slot(arrange(op.inputs, example.inputs, tensor), Tensor)
        return cls(op, op.make_attrs(example.attrs).non_default_values(), tensors)

    @cached_property
    def attrs(self) -> Attrs:
        return self.op.make_attrs(self.given)

    @property
    def types(self) -> Arguments[TensorType]:
        return arranged(self.op, {slot: TensorType(x.shape, x.dtype) for slot, x in self.tensors.items()})

    @property
    def sizes(self) -> list[int]:
        """The distinct sizes of its axes."""
        return list(dict.fromkeys(n for tensor in self.tensors.values() for n in tensor.shape if type(n) is int))

    @property
    def is_empty(self) -> bool:
        return 0 in self.sizes

    @property
    def numbers(self) -> list[Any]:
        """The distinct numbers in its fields."""
        return list(dict.fromkeys(numbers_in(self.given.values())))

    @property
    def optional_fields(self) -> list[str]:
        """The given fields that have defaults."""
        required = [info.name for info in self.op.attrs.list_field_info() if info.required]
        return [name for name in self.given if name not in required]

    def is_constant(self, slot: Slot) -> bool:
        if not self.constants or slot == next(iter(self.tensors)):
            return False
        return self.op.inputs[slot[0]] not in (self.op.get_attr("state_inputs") or ())

    def with_field(self, name: str, value: Any) -> Self:
        return attrs_library.evolve(self, given={**self.given, name: value})

    def without_fields(self, *names: str) -> Self:
        return attrs_library.evolve(self, given={key: value for key, value in self.given.items() if key not in names})

    def with_tensors(self, changed: Mapping[Slot, Tensor | None]) -> Self:
        """Return it with some tensors put in, and without those that are None."""
        merged = {**self.tensors, **changed}
        tensors = {slot: tensor for slot in sorted(merged) if (tensor := merged[slot]) is not None}
        changed_sketch = type(self)(self.op, self.given, tensors, self.constants)
        if "attrs" in vars(self):
            vars(changed_sketch)["attrs"] = self.attrs
        return changed_sketch

    def with_shape(self, slot: Slot, shape: Iterable[Any]) -> Self:
        return self.with_tensors({slot: self.tensors[slot]._replace(shape=tuple(shape))})

    def size_of(self, axis: Axis) -> Any:
        return self.tensors[axis[0]].shape[axis[1]]

    def with_sizes(self, sizes: Mapping[Axis, Any]) -> Self:
        shapes = {slot: list(self.tensors[slot].shape) for slot, _ in sizes}
        for (slot, axis), size in sizes.items():
            shapes[slot][axis] = size
        return self.with_tensors({slot: self.tensors[slot]._replace(shape=tuple(x)) for slot, x in shapes.items()})

    def with_dtype(self, slots: Iterable[Slot], dtype: np.dtype[Any]) -> Self:
        return self.with_tensors({slot: self.tensors[slot]._replace(dtype=dtype) for slot in slots})

    def graph(self, arrays: Mapping[Slot, np.ndarray]) -> Graph:
        """Return the graph of its one node, whose constants come from `arrays`."""
        values: dict[Slot, Value] = {}
        for slot, tensor in self.tensors.items():
            name = name_of(self.op, slot)
            value = constant(arrays[slot]) if self.is_constant(slot) else graph_input(name, tensor.shape, tensor.dtype)
            values[slot] = value.named(name)
        outputs = as_tuple(self.op.node(*arranged(self.op, values), **self.given))
        inputs = [value for value in values.values() if not value.is_constant]
        return Graph(inputs, {f"output.{index}": value for index, value in enumerate(outputs)})


def by_slot(arguments: Iterable[Any], single: type = np.ndarray) -> dict[Slot, Any]:
    """Key an op's tensors, which are of the type `single`, by their slots."""
    lists = (() if given is None else [given] if isinstance(given, single) else given for given in arguments)
    return {(index, place): tensor for index, tensors in enumerate(lists) for place, tensor in enumerate(tensors)}


def arranged(op: AnyOp, tensors: Mapping[Slot, T]) -> Arguments[T]:
    """Arrange tensors as an op takes them."""
    arguments: list[Any] = []
    for index, wanted in enumerate(op.inputs):
        own = tuple(tensor for slot, tensor in tensors.items() if slot[0] == index)
        if not own and wanted.optional:
            arguments.append(None)
        else:
            arguments.append(own if wanted.variadic else own[0])
    return tuple(arguments)


def name_of(op: AnyOp, slot: Slot) -> str:
    wanted = op.inputs[slot[0]]
    return f"{wanted}.{slot[1]}" if wanted.variadic else wanted.name


def numbers_in(values: Iterable[Any]) -> Iterable[Any]:
    for value in values:
        if isinstance(value, tuple | list):
            yield from numbers_in(value)
        elif type(value) in (int, float):
            yield value
