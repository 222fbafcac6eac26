"""A kernel with its loops arranged for vectors, and its addresses and sizes taken out. Code depends on this alone."""

from typing import Any, NamedTuple

import numpy as np


class Given(NamedTuple):
    """A number that the code reads from its table when it runs."""

    at: int


Number = int | Given


class Steps(NamedTuple):
    """How far, in bytes, a load or a store moves with each loop."""

    outer: tuple[Number, ...]
    row: Number
    lane: Number
    inner: tuple[Number, ...]
    packed: bool = False
    """Whether each panel of lanes has its own copy, in which no vector overlaps another."""
    slide: int = 0
    """If not 0, a row is this many steps of the reduction's last loop, so that rows share loads."""


class Place(NamedTuple):
    """Where a load or a store is. `at` is the table's entry for its buffer's slot, and the next has its offset."""

    at: int
    steps: Steps
    gathered: bool = False
    """Whether the offset that a load adds differs between lanes."""


class Instruction(NamedTuple):
    """An expression, whose arguments are earlier instructions.

    `detail` is the Place of a "load" or a "store", the number or the Given bits of a "const", and the operation of a
    "reduce".
    """

    op: str
    dtype: np.dtype[Any]
    args: tuple[int, ...]
    detail: Any = None


class Tile(NamedTuple):
    """What is computed at once, in registers."""

    rows: int
    vectors: int
    width: int

    @property
    def lanes(self) -> int:
        return self.vectors * self.width


class Span(NamedTuple):
    """The loop over rows or that over lanes. Its last tile is moved back until it fits, and so repeats some work."""

    size: Number
    block: Number
    """How much of it a task has: a whole number of tiles."""


class Nest(NamedTuple):
    code: tuple[Instruction, ...]
    tile: Tile
    grid: tuple[tuple[int | str, Number], ...]
    """What a task's index counts, from the outermost: an outer loop's index, "rows" or "lanes", and a count."""
    parted: tuple[tuple[int | str, Number], ...]
    """If `grid` has a "part" and a "task" within it: what those two count together."""
    deep: Number
    """Unless it is 1, the size of the last outer loop, which is not in the grid but inside the loops over tiles."""
    rows: Span
    lanes: Span
    last_vector: Number
    """The lane at which a tile's last vector starts. It overlaps the one before where there are too few lanes."""
    inner: tuple[Number, ...]
    """The sizes of the reduction's loops. A last one that is an integer is unrolled."""
    across: int
    """If not 0, the width of vectors that go along the reduction's last loop. A tile is then one lane wide."""
    ragged: bool
    """Whether that loop is longer than a vector, and ends in one that overlaps the one before it."""
    turned: tuple[int, ...]
    """The loads that read a square tile along its rows, and transpose it."""
    ahead: Place | None
    """What each step of the reduction fetches into the cache: its share of the next panel of weights."""
    ahead_by_part: Number
