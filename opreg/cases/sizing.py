"""Finds sizes that an op's rule accepts: it is asked about symbolic dims, which then get sizes one at a time."""

import re
from collections.abc import Iterator
from itertools import chain
from random import Random
from typing import Any, NamedTuple

import attrs

from opreg.base.errors import (
    ArgumentError,
    DTypeError,
    LimitError,
    OpregError,
    ShapeError,
    UnsupportedError,
)
from opreg.cases.asking import Asker, numbers_of, text_of
from opreg.cases.sketches import Axis, Sketch, Slot
from opreg.shapes.dims import Dim

SIZES = (1, 2, 3, 4, 5, 6, 8, 7, 9, 12, 10, 16)
_MOST_SIZES, _MOST_SWAPS = 12, 4


class Kept(NamedTuple):
    """What a mend must leave alone."""

    fields: frozenset[str] = frozenset()
    dtypes: frozenset[Slot] = frozenset()
    ranks: frozenset[Slot] = frozenset()
    inputs: frozenset[int] = frozenset()
    """Those that stay present or absent."""
    sizes: frozenset[Axis] = frozenset()
    shapes: frozenset[Slot] = frozenset()

    def frees(self, axis: Axis) -> bool:
        return axis not in self.sizes and axis[0] not in self.shapes

    def merged(self, other: "Kept") -> "Kept":
        return Kept._make(mine | theirs for mine, theirs in zip(self, other))

    def covers(self, other: "Kept") -> bool:
        return any(other) and all(theirs <= mine for mine, theirs in zip(self, other))


class Sizer(Asker):
    def sized(self, sketch: Sketch, kept: Kept) -> tuple[Sketch, OpregError | None]:
        """Return the sketch with as few other sizes as the rule needs, and any refusal that remains."""
        refusal = self.refusal(sketch)
        if isinstance(refusal, UnsupportedError) and not sketch.constants and len(sketch.tensors) > 1:
            # A device asks less of constants, and may demand them.
            again = self.refusal(fixed := attrs.evolve(sketch, constants=True))
            sketch, refusal = (fixed, again) if text_of(again) != text_of(refusal) else (sketch, refusal)
        if refusal is None or not _may_be_of_sizes(refusal):
            return sketch, refusal
        if (swapped := self._swapped(sketch, refusal, kept)) is not None:
            return swapped, None
        if (found := self._searched(sketch, kept)) is None:
            return sketch, refusal
        return found, self.refusal(found) if self.device else None

    def _swapped(self, sketch: Sketch, refusal: OpregError, kept: Kept) -> Sketch | None:
        """Put one of a refusal's numbers in the place of another, which is quick and often right."""
        seen = {text_of(refusal)}
        for _ in range(_MOST_SWAPS):
            if (swapped := _swap(sketch, refusal, kept, self.rng)) is None:
                return None
            if (again := self.refusal(swapped)) is None:
                return swapped
            if text_of(again) in seen or not _may_be_of_sizes(again):
                return None
            seen.add(text_of(again))
            sketch, refusal = swapped, again
        return None

    def _searched(self, wanted: Sketch, kept: Kept) -> Sketch | None:
        """Make a symbolic dim of every size that is not kept, and then give them sizes again."""
        slots = list(wanted.tensors)
        if self.rng.random() < 0.5:
            slots[:2] = slots[1::-1]
        sizes = {(slot, axis): n for slot in slots for axis, n in enumerate(wanted.tensors[slot].shape)}
        sizes = {axis: size for axis, size in sizes.items() if kept.frees(axis)}
        free = wanted.with_sizes({axis: Dim(f"d{at}") for at, axis in enumerate(sizes)})
        if not sizes or self.refusal(free, concrete=False):
            return None
        return self._settled(free, sizes, refused=True)

    def _settled(self, sketch: Sketch, sizes: dict[Axis, int], refused: bool = False) -> Sketch | None:
        """Give some symbolic dims sizes: the wanted ones where they fit. `refused` says that not all of them do."""
        items = list(sizes.items())
        if len(items) == 1 or not refused:
            whole = sketch.with_sizes(sizes)
            if (refusal := self.refusal(whole, concrete=False)) is None:
                return whole
            if len(items) == 1:
                [(axis, size)] = items
                sizes_to_try = chain(self._marked_sizes(refusal, size), _sizes(sketch, refusal, size))
                others = (sketch.with_sizes({axis: other}) for other in sizes_to_try)
                return next((other for other in others if not self.refusal(other, concrete=False)), None)
        front, back = dict(items[: len(items) // 2]), dict(items[len(items) // 2 :])
        if (half := self._settled(sketch, front)) is None:
            return None
        return self._settled(half, back, refused=all(half.size_of(axis) == size for axis, size in front.items()))

    def _marked_sizes(self, refusal: OpregError, refused: int) -> list[int]:
        """List the sizes that a device's constants suggest for one that it refuses, the nearest first."""
        marks = [n for n in self.marks.constants if type(n) is int and n > 0 and isinstance(refusal, UnsupportedError)]
        sizes = {size for n in marks for size in (n, -(-refused // n) * n)} - {refused}
        return sorted(sizes, key=lambda size: (abs(size - refused), size))


def _may_be_of_sizes(refusal: OpregError) -> bool:
    others = DTypeError | ArgumentError
    is_other = isinstance(refusal, others) and not isinstance(refusal, ShapeError)
    return not is_other and not re.search(r"\brank\b|\bentries, got \(-?\d+[,)]", str(refusal))


def _is_per_channel(value: Any) -> bool:
    return type(value) is tuple and all(type(entry) is float for entry in value)


def _swap(sketch: Sketch, refusal: OpregError, kept: Kept, rng: Random) -> Sketch | None:
    """If a refusal has two or three numbers, give an axis or a tuple that has one of them as its size another."""
    words, numbers = set(re.findall(r"\w+", str(refusal))), [n for n in numbers_of(refusal) if n > 1]
    if not 2 <= len(numbers) <= 3:
        return None
    for name, value in sketch.given.items():
        if name in words and name not in kept.fields and _is_per_channel(value) and len(value) in numbers:
            length = next(n for n in numbers if n != len(value))
            return sketch.with_field(name, (value * length)[:length])
    slots = [slot for slot in sketch.tensors if sketch.op.inputs[slot[0]] in words] or sketch.tensors
    axes = [(slot, axis) for slot in slots for axis, size in enumerate(sketch.tensors[slot].shape) if size in numbers]
    if not (axes := [axis for axis in axes if kept.frees(axis)]):
        return None
    axis = rng.choice(axes)
    size = sketch.size_of(axis)
    other = next(n for n in numbers if n != size)
    # A divisor itself would do, but with one group or one block every order of them is right.
    if words & {"multiple", "divide", "divisible"} and size == numbers[-1] and rng.random() < 0.8:
        other *= max(-(-size // other), 2)
    return sketch.with_sizes({axis: other})


def _sizes(sketch: Sketch, refusal: OpregError, refused: int) -> Iterator[int]:
    """Yield sizes to try for an axis, the likeliest first."""
    factors = [n for n in (*sketch.numbers, *numbers_of(refusal)) if type(n) is int and 1 < n <= 256][:3]
    related = [size * n for n in factors for size in (refused, 2)]
    related += [size // n for n in factors for size in sketch.sizes if size % n == 0]
    sizes = [1] if isinstance(refusal, LimitError) and refused <= 2 else []
    sizes += [*numbers_of(refusal), *([] if isinstance(refusal, LimitError) else sketch.sizes + related), *SIZES]
    distinct = [size for size in dict.fromkeys(sizes) if size != refused and (size or sketch.is_empty)]
    # 1 suits many an axis, and makes a dull case.
    yield from sorted(distinct[:_MOST_SIZES], key=lambda size: size == 1)
