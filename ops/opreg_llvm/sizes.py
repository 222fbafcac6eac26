"""Sizes that differ from run to run, so that one compiled program serves many shapes.

The compiler is written for integers. Where a size is a Size instead, its arithmetic goes on a tape, and so does the
answer to every question that is asked of it. The program then holds for any dims that give the same answers.
"""

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, cast

import numpy as np

import opreg
from opreg import Dim, DimLike

Dims = Mapping[str, int]
_Operation = Callable[[Any, Any], Any]


class Tape:
    def __init__(self, dims: Dims) -> None:
        self.dims = dims
        """The values that it is recorded with."""
        self._sizes: dict[DimLike, Size] = {}
        self._steps: list[DimLike | tuple[_Operation, int, int]] = []
        self._answers: dict[tuple[_Operation, int, int], bool] = {}
        self._results: dict[tuple[_Operation, int, int], int] = {}

    def size(self, dim: DimLike) -> int:
        """Return a dim as an integer, or as a Size, which stands in for one everywhere."""
        return dim if isinstance(dim, int) else cast(int, self._entry(dim))

    def shape(self, dims: Iterable[DimLike]) -> tuple[int, ...]:
        return tuple(map(self.size, dims))

    def _entry(self, dim: DimLike) -> "Size":
        return self._sizes[dim] if dim in self._sizes else self._add(dim, dim, _evaluate(dim, self.dims))

    def _add(self, dim: DimLike, step: DimLike | tuple[_Operation, int, int], value: int) -> "Size":
        self._steps.append(step)
        size = self._sizes[dim] = Size(self, len(self._steps) - 1, dim, value)
        return size

    def _operands(self, *numbers: "int | Size") -> list["Size"]:
        return [number if isinstance(number, Size) else self._entry(operator.index(number)) for number in numbers]

    def compute(self, operation: _Operation, *numbers: "int | Size") -> int:
        x, y = self._operands(*numbers)
        if (step := (operation, x.at, y.at)) not in self._results:
            # The algebra of dims makes equal sizes one object, and integers of those that do not vary.
            dim = operation(x.dim, y.dim)
            if isinstance(dim, Dim) and dim not in self._sizes:
                self._add(dim, step, operation(x.value, y.value))
            self._results[step] = self.size(dim)
        return self._results[step]

    def ask(self, operation: _Operation, *numbers: "int | Size") -> bool:
        x, y = self._operands(*numbers)
        answer = self._answers[operation, x.at, y.at] = operation(x.value, y.value)
        return bool(answer)

    def replay(self, dims: Dims) -> list[int] | None:
        """Return every Size's value for other dims, or None if a question would get another answer."""
        values: list[int] = []
        try:
            for step in self._steps:
                values.append(
                    step[0](values[step[1]], values[step[2]]) if type(step) is tuple else _evaluate(step, dims)
                )
        except (ZeroDivisionError, opreg.OpregError):
            return None
        holds = all(operation(values[x], values[y]) == answer for (operation, x, y), answer in self._answers.items())
        return values if holds else None


def _evaluate(dim: Any, dims: Dims) -> int:
    return dim if isinstance(dim, int) else cast(int, opreg.evaluate_dim(dim, dims))


def _computing(operation: _Operation) -> tuple[Callable[["Size", Any], int], Callable[["Size", Any], int]]:
    return lambda x, y: x.tape.compute(operation, x, y), lambda x, y: x.tape.compute(operation, y, x)


def _asking(operation: _Operation) -> Callable[["Size", Any], Any]:
    def ask(x: "Size", y: Any) -> Any:
        return x.tape.ask(operation, x, y) if isinstance(y, int | Size) else operation(operator.index(x), y)

    return ask


class Size:
    """An integer on a tape. Taken as a real one, as by `range`, it binds the program to its value."""

    __slots__ = ("at", "dim", "tape", "value")

    def __init__(self, tape: Tape, at: int, dim: DimLike, value: int) -> None:
        self.tape, self.at, self.dim, self.value = tape, at, dim, value

    __add__, __radd__ = _computing(operator.add)
    __sub__, __rsub__ = _computing(operator.sub)
    __mul__, __rmul__ = _computing(operator.mul)
    __floordiv__, __rfloordiv__ = _computing(operator.floordiv)
    __mod__, __rmod__ = _computing(operator.mod)
    __lt__, __le__, __gt__, __ge__ = map(_asking, (operator.lt, operator.le, operator.gt, operator.ge))
    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        return other is self or (isinstance(other, int | Size) and self.tape.ask(operator.eq, self, other))

    def __bool__(self) -> bool:
        return self != 0

    def __lshift__(self, bits: int) -> int:
        return cast(int, self) * (1 << bits)

    def __rshift__(self, bits: int) -> int:
        return cast(int, self) // (1 << bits)

    def __neg__(self) -> int:
        return self.tape.compute(operator.sub, 0, self)

    def __abs__(self) -> "int | Size":
        return -self if self < 0 else self

    def __index__(self) -> int:
        self.tape.ask(operator.eq, self, self.value)
        return self.value

    def __repr__(self) -> str:
        return f"({self.dim})"


def varies(size: object) -> bool:
    return isinstance(size, Size)


def hint(size: int) -> int:
    """Return a size as it is now, for a choice that is right at any size."""
    return size.value if isinstance(size, Size) else size


def guess(size: int) -> int:
    """Return a size to reckon costs by. One that varies is taken not to stay small."""
    return max(size.value, 32) if isinstance(size, Size) else size


def same(x: int, y: int) -> bool:
    """Say whether two sizes are equal whatever the dims."""
    return x is y or (not varies(x) and not varies(y) and x == y)


def sure_factor(size: int) -> int:
    """Return a number that divides a size whatever the dims."""
    return math.gcd(*cast(Dim, size.dim).terms.values()) if isinstance(size, Size) else size


def follows_from(entries: Iterable[DimLike | None], dims: Dims) -> bool:
    return all(type(entry) is int or (isinstance(entry, Dim) and dims.keys() >= {*entry.names}) for entry in entries)


def require(condition: object, what: str) -> None:
    """Check what a shape rule could not while sizes were symbols."""
    if not condition:
        raise opreg.ShapeError(what)


class Numbers:
    """Integers and Sizes, to be read for many dims."""

    def __init__(self, numbers: Sequence[Any]) -> None:
        self._fixed = np.array(list(map(hint, numbers)), np.int64)
        varying = [(place, number.at) for place, number in enumerate(numbers) if isinstance(number, Size)]
        self._places, self._entries = np.array(varying, np.intp).reshape(-1, 2).T

    def given(self, values: np.ndarray) -> np.ndarray:
        """Return them for what a tape's `replay` gave."""
        numbers = self._fixed.copy()
        numbers[self._places] = values[self._entries]
        return numbers


def dims_of(values: Iterable[opreg.Value]) -> set[Dim]:
    """Return the sizes of some tensors that are no numbers."""
    return {dim for value in values for dim in value.type.shape or () if isinstance(dim, Dim)}
