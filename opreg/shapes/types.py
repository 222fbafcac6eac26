"""The type of a tensor: its shape, its dtype and, for a small integer tensor, its contents."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from opreg.base.errors import ArgumentError, FormatError, FrozenError, ShapeError, brief
from opreg.shapes.bounds import interval
from opreg.shapes.dims import Dim, DimLike, is_unknown, product
from opreg.shapes.dtypes import as_dtype, dtype_name
from opreg.shapes.parse import parse_shape

MAX_CONTENTS = 64
"""The most elements whose values a type keeps."""
MAX_RANK = 64
"""NumPy's limit."""

Contents = tuple[DimLike | None, ...]


class TensorType:
    """A shape and a dtype. A string in the shape names a dim, and a shape of None means that the rank is unknown.

    `contents` holds the elements of a small integer or bool tensor, flat, with None for each unknown one.
    It takes no part in `==`.

    >>> TensorType(("n", 3), "float32")
    float32[n, 3]
    """

    __slots__ = ("contents", "dtype", "shape")

    # Typed as rules see it. Outside a rule, `has_rank` tells whether it is None.
    shape: tuple[DimLike, ...]
    """The dims."""
    dtype: np.dtype[Any]
    """The type of the elements."""
    contents: Contents | None

    def __init__(
        self,
        shape: Iterable[DimLike | str] | None,
        dtype: DTypeLike,
        contents: Iterable[DimLike | None] | None = None,
    ) -> None:
        if shape is not None:
            if isinstance(shape, str) or not isinstance(shape, tuple | Iterable):
                raise ArgumentError(f"a shape is a sequence of dims, got {brief(shape)}")
            shape = tuple([dim if type(dim) is int and 0 <= dim < 2**64 else _size(dim) for dim in shape])
            if len(shape) > MAX_RANK:
                raise ShapeError(f"a tensor has at most {MAX_RANK} axes, got {len(shape)}")
        fill = object.__setattr__
        fill(self, "shape", shape)
        fill(self, "dtype", as_dtype(dtype))
        fill(self, "contents", None if contents is None else self._kept(contents))

    def _kept(self, contents: Iterable[DimLike | None]) -> Contents | None:
        if not self.can_hold_contents:
            return None
        entries = [entry if entry is None or isinstance(entry, Dim) else int(entry) for entry in contents]
        if len(entries) != self.size:
            raise ShapeError(f"{self} has {self.size} elements, got contents for {len(entries)}")
        low, high = (0, 1) if self.dtype == bool else (np.iinfo(self.dtype).min, np.iinfo(self.dtype).max)

        def fits(entry: DimLike) -> bool:
            least, most = interval(entry)
            # A size is taken to fit in 32 bits. Anything else that might wrap around is not known.
            if isinstance(entry, Dim) and self.dtype.itemsize >= 4:
                small = all(abs(factor) <= high for factor in entry.terms.values())
                return small and (low < 0 or least >= 0) and not is_unknown(entry) and entry.size < 500
            return low <= least and most <= high

        kept = tuple(entry if entry is not None and fits(entry) else None for entry in entries)
        return kept if not kept or any(entry is not None for entry in kept) else None

    @classmethod
    def of(cls, array: np.ndarray) -> "TensorType":
        """Return an array's type, with its contents if it is a small integer tensor."""
        small = array.size <= MAX_CONTENTS and array.dtype.kind in "biu"
        return cls(array.shape, array.dtype, array.flat if small else None)

    @property
    def has_rank(self) -> bool:
        """Whether the number of axes is known."""
        return self.shape is not None

    @property
    def rank(self) -> int:
        """The number of axes."""
        if not self.has_rank:
            raise ShapeError(f"the rank of {self} is unknown")
        return len(self.shape)

    @property
    def size(self) -> DimLike:
        """The number of elements."""
        return product(self.shape[: self.rank])

    @property
    def static_shape(self) -> tuple[int, ...] | None:
        """The shape, if every dim is an int."""
        if not self.has_rank or Dim in map(type, self.shape):
            return None
        return tuple(map(int, self.shape))

    @property
    def can_hold_contents(self) -> bool:
        """Whether this is an integer or bool tensor of a small, static shape."""
        if self.dtype.kind not in "biu" or (shape := self.static_shape) is None:
            return False
        return math.prod(size or 1 for size in shape) <= MAX_CONTENTS

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorType) and self.shape == other.shape and self.dtype == other.dtype

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))

    def __repr__(self) -> str:
        return f"{dtype_name(self.dtype)}[{', '.join(map(str, self.shape)) if self.has_rank else '...'}]"

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise FrozenError("a TensorType is immutable")

    def __reduce__(self) -> tuple[Any, ...]:
        return TensorType, (self.shape, self.dtype.name, self.contents)

    def structure(self) -> dict[str, Any]:
        """Return what structural comparison looks at."""
        return {"shape": self.shape, "dtype": self.dtype}


def _size(dim: object) -> DimLike:
    if isinstance(dim, str):
        return Dim(dim)
    if isinstance(dim, bool) or not isinstance(dim, Dim | int | np.integer):
        raise ArgumentError(f"a dim is an int, a name or a Dim, got {brief(dim)}")
    if not isinstance(dim, Dim) and dim < 0:
        raise ShapeError(f"a size is at least 0, got {brief(dim)}")
    if not isinstance(dim, Dim) and int(dim) >= 2**64:
        raise ShapeError(f"a size must fit in 64 bits, got {brief(dim)}")
    return dim if isinstance(dim, Dim) else int(dim)


def format_shape(shape: Sequence[object] | None) -> str:
    """Write a shape as messages show it."""
    return "unknown" if shape is None else f"({', '.join(map(str, shape))}{',' * (len(shape) == 1)})"


def parse_type(text: str) -> TensorType:
    """Read a type as it prints. `float32[]` is a scalar and `float32[...]` has an unknown rank.

    >>> parse_type("int8[n, 2*n]").shape
    (n, 2*n)
    """
    match = re.fullmatch(r"(\w+)\s*:?\s*([\[(].*[\])])", text.strip(), re.DOTALL)
    if not match:
        raise FormatError(f"a type looks like float32[n, 3], got {brief(text)}")
    return TensorType(None if match[2] == "[...]" else parse_shape(match[2]), match[1])
