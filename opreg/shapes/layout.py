"""Layouts: the order of a tensor's axes, with an axis optionally cut into blocks, as in NCHW4c."""

import math
import re
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from opreg.base.errors import InvalidValueError, ShapeError, brief
from opreg.shapes.bounds import prove_eq
from opreg.shapes.dims import DimLike
from opreg.shapes.types import format_shape


def layout_pattern(axes: str) -> str:
    """Return the regular expression of the layouts of these axes: each once, and any number of blocks."""
    once = "".join(f"(?=[^{axis}]*{axis}[^{axis}]*$)" for axis in axes)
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

    An axis may be cut more than once, as in OIHW2i8o4i. Of its blocks the last is the innermost.
    """

    def __init__(self, text: str, plain: str) -> None:
        self.text, self.plain = text, plain
        # Each axis of the layout as its letter and its size, which is 0 for a capital.
        self.parts = _parse(text, plain)
        self.letters = [letter for letter, _ in self.parts]
        self.blocks = {
            axis: math.prod(block for letter, block in self.parts if letter == axis.lower())
            for axis in plain
            if axis.lower() in self.letters
        }
        # The layout's axes in plain order, each one's blocks right after it.
        ranks = [(plain.index(letter.upper()), block > 0) for letter, block in self.parts]
        self.order = sorted(range(len(ranks)), key=ranks.__getitem__)

    def unpack_shape(self, shape: Sequence[DimLike], name: str = "data") -> tuple[DimLike, ...]:
        """Check the shape of the input called `name` against the layout, and return it in plain order."""
        if len(shape) != len(self.parts) or any(
            block and prove_eq(size, block) is False for size, (_, block) in zip(shape, self.parts)
        ):
            raise ShapeError(f"{name} needs the layout {self.text}, got shape {format_shape(shape)}")
        sizes = dict(zip(self.letters, shape))
        return tuple(sizes[axis] * self.blocks.get(axis, 1) for axis in self.plain)

    def pack_shape(self, shape: Sequence[DimLike]) -> tuple[DimLike, ...]:
        """Return a plain shape in this layout."""
        sizes = dict(zip(self.plain, shape))
        for axis, block in self.blocks.items():
            if prove_eq(sizes[axis] % block, 0) is False:
                raise ShapeError(f"the layout {self.text} needs {axis} to be a multiple of {block}, got {sizes[axis]}")
            sizes[axis] //= block
        return tuple(block or sizes[letter] for letter, block in self.parts)

    def unpack(self, array: np.ndarray) -> np.ndarray:
        """Return an array of this layout in plain order. Without blocks it is a view."""
        ordered = array if self.text == self.plain else array.transpose(self.order)
        return ordered.reshape([int(size) for size in self.unpack_shape(array.shape)]) if self.blocks else ordered

    def pack(self, array: np.ndarray) -> np.ndarray:
        """Return a plain array in this layout."""
        if self.text == self.plain:
            return array
        shape = self.pack_shape(array.shape)
        return array.reshape([int(shape[axis]) for axis in self.order]).transpose(np.argsort(self.order))
