"""One call of an op, with its data."""

import enum
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, Self

import attrs as attrs_library
import numpy as np

from opreg.attrs.base import Attrs
from opreg.attrs.fields import format_value
from opreg.cases.sketches import Sketch, Slot, Tensor, arranged, by_slot, name_of
from opreg.graph.graph import Graph
from opreg.registry.inference import as_tuple
from opreg.registry.op import AnyOp, Example
from opreg.registry.signature import Arguments
from opreg.shapes.types import TensorType


@attrs_library.frozen(eq=False, repr=False, slots=False)
class Case:
    """An op with attributes and arrays."""

    op: AnyOp
    attrs: Attrs
    arrays: Mapping[Slot, np.ndarray]
    constants: bool = False
    """Whether every tensor but the first, and any state, is a constant of the graph, as weights are."""
    values: str = "given"
    """The kind of numbers in its first tensor, such as "ties"."""

    @classmethod
    def of(cls, sketch: Sketch, arrays: Mapping[Slot, np.ndarray], values: str = "given") -> Self:
        return cls(sketch.op, sketch.attrs, dict(sorted(arrays.items())), sketch.constants, values)

    @classmethod
    def from_example(cls, op: AnyOp, example: Example) -> Self:
        """Make a case of an example whose inputs are all arrays."""
        return cls(op, op.make_attrs(example.attrs), by_slot(example.inputs))

    @property
    def inputs(self) -> Arguments[np.ndarray]:
        """The arrays, as the op takes them."""
        return arranged(self.op, self.arrays)

    @property
    def named(self) -> dict[str, np.ndarray]:
        """The arrays by their inputs' names. Those of a list are numbered, as in "tensors.1"."""
        return {name_of(self.op, slot): array for slot, array in self.arrays.items()}

    @cached_property
    def results(self) -> tuple[np.ndarray, ...]:
        """What the reference computes."""
        inputs = self.inputs
        return as_tuple(self.op.configure(*inputs, **self.attrs.non_default_values()).run(*inputs, threads=1))

    @cached_property
    def sketch(self) -> Sketch:
        tensors = {slot: Tensor(array.shape, array.dtype) for slot, array in self.arrays.items()}
        return Sketch(self.op, self.attrs.non_default_values(), tensors, self.constants)

    @cached_property
    def graph(self) -> Graph:
        """Its one node. The outputs are "output.0" and so on."""
        return self.sketch.graph(self.arrays)

    @property
    def feeds(self) -> dict[str, np.ndarray]:
        """The arrays that `graph` takes."""
        return {name: array for name, array in self.named.items() if name in self.graph.inputs}

    @property
    def example(self) -> Example:
        return Example(*self.inputs, **self.attrs.non_default_values())

    def source(self) -> str:
        """Return Python that makes `example`, given `numpy as np` and `opreg`."""
        keywords = (f"{name}={_source(value)}" for name, value in self.attrs.non_default_values().items())
        inputs = list(self.inputs)
        while inputs and inputs[-1] is None:
            inputs.pop()
        return f"opreg.Example({', '.join([*map(_source, inputs), *keywords])})"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.op, self.attrs, self.arrays, self.constants, self.values)

    def __repr__(self) -> str:
        return f"{self.op.name}({', '.join(self._words())})"

    def _words(self) -> Iterator[str]:
        for slot, (name, array) in zip(self.arrays, self.named.items()):
            yield f"{name}: {'constant ' * self.sketch.is_constant(slot)}{TensorType(array.shape, array.dtype)}"
        for name, value in self.attrs.non_default_values().items():
            yield f"{name}={format_value(value)}"


def _source(value: Any) -> str:
    match value:
        case np.ndarray():
            dtype = repr(value.dtype.name) if value.dtype.isbuiltin == 1 else f"opreg.as_dtype({value.dtype.name!r})"
            if not value.size:
                return f"np.zeros({value.shape}, {dtype})"
            # The fewest digits that give the same number in its own dtype.
            short = value.astype(str).astype(float) if value.dtype.name in ("float16", "float32") else value
            return f"np.array({_source(short.tolist())}, {dtype})"
        case tuple() | list():
            return f"[{', '.join(map(_source, value))}]"
        case np.dtype() | enum.Enum():
            return repr(value.name)
        case float() if not np.isfinite(value):
            return f"float('{value}')"
        case Attrs():
            return f"opreg.get_attrs({value.type_key!r}).from_dict({value.to_dict()})"
        case Graph():
            return f"opreg.Graph.from_dict({value.to_dict()})"
    return repr(value)
