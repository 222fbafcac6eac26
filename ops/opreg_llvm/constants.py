"""Tensors that are the same in every run. They are computed when asked for, and shared by all of a graph's plans."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import numpy as np

import opreg
from opreg_llvm.calls import compute
from opreg_llvm.ir import Access, Bounds
from opreg_llvm.sizes import Dims

T = TypeVar("T")

# A constant of more elements than this is taken for weights: it is neither kept as it is, nor searched for patterns.
SMALL = 1 << 14


class Constant:
    """An array, or the recipe for one."""

    def __init__(
        self, type_: opreg.TensorType, make: Callable[..., np.ndarray], operands: Sequence["Constant"]
    ) -> None:
        self.shape, self.dtype, self.size = tuple(map(int, type_.shape)), type_.dtype, int(type_.size)
        self._make, self._operands = make, operands
        self._kept: np.ndarray | None = None
        self._forms: WeakValueDictionary[Hashable, np.ndarray] = WeakValueDictionary()
        self.packings: dict[Hashable, Any] = {}
        """How its weights were last cut into panels, by the loops that read them."""

    def data(self) -> np.ndarray:
        """Compute the array, in row-major order."""
        return _evaluated([self], lambda each: each._operands if each._kept is None else (), Constant._computed)[0]

    def _computed(self, *operands: np.ndarray) -> np.ndarray:
        array = self._make(*operands) if self._kept is None else self._kept
        if self.size <= SMALL:
            self._kept = array
        return array

    def form(self, key: Hashable, arrange: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Return a function of the data, which is computed once for as long as some plan holds it."""
        if (found := self._forms.get(key)) is None:
            found = self._forms[key] = arrange(self.data())
        return found

    @cached_property
    def bounds(self) -> Bounds:
        if not self.size or (self.dtype.kind == "f" and self.size > SMALL):
            return None
        data = self.data()
        low, high = data.min().item(), data.max().item()
        return (low, high) if np.isfinite([float(low), float(high)]).all() else None

    @cached_property
    def only_value(self) -> Any:
        """The number that all elements are, bit for bit, or None."""
        if not self.size or (self.size > SMALL and self.dtype != bool):
            return None
        bits = self.data().reshape(-1).view(f"u{self.dtype.itemsize}")
        return self.data().flat[0].item() if (bits == bits[0]).all() else None


class Constants:
    """Gives constants that have the same recipe the same object, for as long as a plan holds it."""

    def __init__(self) -> None:
        self._known: WeakValueDictionary[Hashable, Constant] = WeakValueDictionary()
        self.used: list[Constant] = []
        """All that were asked for. A plan takes them over."""

    def of_array(self, array: np.ndarray) -> Constant:
        key = (array.dtype, array.shape, array.tobytes()) if array.size <= 64 else id(array)
        return self._get(key, opreg.TensorType(array.shape, array.dtype), lambda: array, ())

    def of_node(self, node: opreg.Node, index: int, operands: Sequence[Constant]) -> Constant:
        """Return a node's output, where all of its operands are constant."""
        key = recipe_of(node), index, *operands
        return self._get(key, node.outputs[index].type, lambda *arrays: compute(node, arrays, {})[index], operands)

    def derived(
        self, key: Hashable, source: Constant, type_: opreg.TensorType, make: Callable[[np.ndarray], np.ndarray]
    ) -> Constant:
        """Return a function of a constant, which `key` tells from others."""
        return self._get((key, source), type_, make, [source])

    def of_view(
        self,
        key: Hashable,
        access: Access,
        sizes: tuple[int, ...],
        type_: opreg.TensorType,
        make: Callable[[np.ndarray], np.ndarray],
    ) -> Constant:
        """Return a function of what an access to a constant reads, which it gets with an axis for each of `sizes`."""
        assert access.buffer.constant is not None
        view = access.offset, sizes, access.strides
        return self.derived((key, view), access.buffer.constant, type_, lambda data: make(strided(data, *view)))

    def _get(
        self, key: Hashable, type_: opreg.TensorType, make: Callable[..., np.ndarray], operands: Sequence[Constant]
    ) -> Constant:
        if (found := self._known.get(key)) is None:
            found = self._known[key] = Constant(type_, make, operands)
        self.used.append(found)
        return found


def recipe_of(node: opreg.Node) -> Hashable:
    # Attributes such as 0.0 and -0.0 are equal.
    return node.op, node.attrs, repr(node.attrs)


@dataclass(eq=False)
class Shaped:
    """A tensor that is the same in all runs on inputs of the same shapes, such as positions or a causal mask."""

    make: Callable[..., np.ndarray]
    """Takes the dims' values, and the operands' arrays."""
    operands: tuple["Constant | Shaped", ...]


def shaped_arrays(wanted: Iterable[Shaped], dims: Dims) -> list[np.ndarray]:
    def compute_one(each: Constant | Shaped, *arrays: np.ndarray) -> np.ndarray:
        return each.make(dims, *arrays) if isinstance(each, Shaped) else each.data()

    return _evaluated(list(wanted), lambda each: each.operands if isinstance(each, Shaped) else (), compute_one)


def _evaluated(
    wanted: Sequence[T], operands_of: Callable[[Any], Sequence[Any]], make: Callable[..., np.ndarray]
) -> list[np.ndarray]:
    """Compute some recipes in row-major order, each part once, however long their chains."""
    arrays: dict[T, np.ndarray] = {}
    pending = list(wanted)
    while pending:
        operands = operands_of(last := pending[-1])
        if missing := [operand for operand in operands if operand not in arrays]:
            pending += missing
        elif pending.pop() not in arrays:
            arrays[last] = make(last, *map(arrays.__getitem__, operands))
    return [np.require(arrays[each], requirements=("C", "A")) for each in wanted]


def strided(data: np.ndarray, offset: int, shape: Sequence[int], strides: Sequence[int]) -> np.ndarray:
    """View an array's row-major bytes by an offset and strides. NumPy checks that the view stays inside."""
    return np.ndarray(tuple(shape), data.dtype, data.ravel().view(np.uint8), offset, tuple(strides))
