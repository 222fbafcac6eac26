"""Layouts: the order of a tensor's axes, with an axis optionally cut into blocks, as in NCHW4c."""

import re
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from opreg.errors import InvalidValueError, ShapeError, brief
from opreg.shapes.bounds import prove_eq
from opreg.shapes.dims import DimLike
from opreg.shapes.types import format_shape


def layout_pattern(axes: str) -> str:
    """Return the regular expression of the layouts of these axes: each once, and at most one block of each."""
    once = "".join(f"(?=[^{axis}]*{axis}[^{axis}]*$)(?!.*{axis.lower()}.*{axis.lower()})" for axis in axes)
    return f"^{once}([{axes}]|[1-9][0-9]{{0,8}}[{axes.lower()}])+$"


@lru_cache(maxsize=1024)
def _parse(text: str, plain: str) -> tuple[tuple[str, int], ...]:
    if not re.fullmatch(layout_pattern(plain), text):
        raise InvalidValueError(f"needs a layout with each of the axes {plain} once, got {brief(text)}")
    return tuple((letter, int(block or 0)) for block, letter in re.findall(r"(\d*)(\D)", text))


class Layout:
    """Converts shapes and arrays between a layout and a plain order of the same axes.

    >>> Layout("NHWC", "NCHW").unpack_shape((1, 8, 6, 3))
    (1, 3, 8, 6)
    >>> Layout("NCHW4c", "NCHW").pack_shape((1, 8, 5, 5))
    (1, 2, 5, 5, 4)
    """

    def __init__(self, text: str, plain: str) -> None:
        self.text, self.plain = text, plain
        parts = _parse(text, plain)
        self.letters = [letter for letter, _ in parts]
        self.blocks = {letter.upper(): block for letter, block in parts if block}
        # The layout's axes in plain order, each block right after the axis that it is cut from.
        self._order = [self.letters.index(c) for axis in plain for c in (axis, axis.lower()) if c in self.letters]

    def unpack_shape(self, shape: Sequence[DimLike], name: str = "data") -> tuple[DimLike, ...]:
        """Check the shape of the input called `name` against the layout, and return it in plain order."""
        sizes = dict(zip(self.letters, shape))
        if len(shape) != len(self.letters) or any(
            prove_eq(sizes[a.lower()], n) is False for a, n in self.blocks.items()
        ):
            raise ShapeError(f"{name} needs the layout {self.text}, got shape {format_shape(shape)}")
        return tuple(sizes[axis] * self.blocks.get(axis, 1) for axis in self.plain)

    def pack_shape(self, shape: Sequence[DimLike]) -> tuple[DimLike, ...]:
        """Return a plain shape in this layout."""
        sizes = dict(zip(self.plain, shape))
        for axis, block in self.blocks.items():
            if prove_eq(sizes[axis] % block, 0) is False:
                raise ShapeError(f"the layout {self.text} needs {axis} to be a multiple of {block}, got {sizes[axis]}")
            sizes[axis], sizes[axis.lower()] = sizes[axis] // block, block
        return tuple(sizes[letter] for letter in self.letters)

    def unpack(self, array: np.ndarray) -> np.ndarray:
        """Return an array of this layout in plain order. Without blocks it is a view."""
        ordered = array if self.text == self.plain else array.transpose(self._order)
        return ordered.reshape([int(size) for size in self.unpack_shape(array.shape)]) if self.blocks else ordered

    def pack(self, array: np.ndarray) -> np.ndarray:
        """Return a plain array in this layout."""
        if self.text == self.plain:
            return array
        shape = self.pack_shape(array.shape)
        return array.reshape([int(shape[axis]) for axis in self._order]).transpose(np.argsort(self._order))
