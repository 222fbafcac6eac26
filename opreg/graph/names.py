"""The table in which a reader keeps the tensors of a file by their names."""

from collections.abc import Callable, Container, Iterator, Mapping

import numpy as np

from opreg.base.errors import FormatError, NotFoundError, brief, suggest
from opreg.graph.values import Value, checked_name, constant


class _UndefinedError(FormatError, NotFoundError):
    """A file uses a name that it has not defined."""


class Names(Mapping[str, Value]):
    """The tensors that a file has defined so far. Looking up another is a FormatError.

    Args:
        name_values: Give each value its name in the graph too. The names inside a function's body are not kept.
        repeat: Makes a new value that equals a given one, for a file that gives one tensor a second name.
    """

    def __init__(self, name_values: bool = True, repeat: Callable[[Value], Value] | None = None) -> None:
        self._name_values, self._repeat = name_values, repeat
        self._values: dict[str, Value] = {}
        self._named: set[Value] = set()

    def define(self, name: str, tensor: Value | np.ndarray, replace: bool = False) -> Value:
        """Bind a name, which must be new unless `replace` is set. An array becomes a constant."""
        if checked_name(name) in self._values and not replace:
            raise FormatError(f"two tensors are named {brief(name)}")
        value = tensor if isinstance(tensor, Value) else constant(tensor)
        if self._name_values:
            if self._repeat is not None and (value in self._named or value.name not in (None, name)):
                value = constant(value.data) if value.is_constant else self._repeat(value)
            self._named.add(value.named(name))
        self._values[name] = value
        return value

    def __getitem__(self, name: str) -> Value:
        if not isinstance(name, str) or name not in self._values:
            raise _UndefinedError(f"the tensor {brief(name)} is used before anything defines it{suggest(name, self)}")
        return self._values[name]

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


def unused_name(wish: str, taken: Container[str]) -> str:
    """Return a name, with a number after it if it is taken.

    >>> unused_name("x", {"x", "x_1"})
    'x_2'
    """
    name, count = wish, 0
    while name in taken:
        count += 1
        name = f"{wish}_{count}"
    return name
