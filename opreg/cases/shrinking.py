"""Makes a failing case as small and plain as it can be while it still fails."""

from collections.abc import Callable, Iterator
from itertools import islice
from random import Random
from typing import Any

import attrs
import numpy as np

from opreg.attrs.base import Attrs
from opreg.base.errors import OpregError
from opreg.cases.case import Case
from opreg.cases.filling import refitted
from opreg.cases.sizing import Kept
from opreg.cases.sketches import Sketch, Slot, name_of, numbers_in
from opreg.cases.solving import Solver
from opreg.devices.device import Device
from opreg.shapes.dtypes import dtype_kind

_PLAINEST = np.dtype("float32")
# Elements are simplified one by one only in a tensor that has so few.
_FEW = 16


def shrink(
    case: Case,
    failing: Callable[[Case], Case | None],
    budget: int,
    device: Device | None = None,
    has_time: Callable[[], bool] = lambda: True,
) -> Case:
    """Return the smallest case found in `budget` tries. `failing` gives a case back, perhaps mended, if it fails."""
    largest = max([1, *(array.size for array in case.arrays.values())])
    shrinker = _Shrinker(case, Solver(Random(0), [_PLAINEST], max(4 * largest, 2**14), device))
    steps = shrinker.without_parts, shrinker.shorter, shrinker.lower_ranks, shrinker.smaller_fields, shrinker.plainer
    before = None
    while shrinker.case is not before:
        before = shrinker.case
        for step in steps:
            # After a success, a step starts again from where it was, since what came before has failed.
            done, tries = 0, step()
            while budget and has_time() and (attempt := next(tries, None)) is not None:
                other = attempt()
                if other is not None and _size(other) < _size(shrinker.case):
                    budget -= 1
                    if (failed := failing(other)) is not None and _size(failed) < _size(shrinker.case):
                        shrinker.case, tries = failed, islice(step(), done, None)
                        continue
                done += 1
    return shrinker.case


Attempt = Callable[[], Case | None]


@attrs.define
class _Shrinker:
    """Each step yields attempts, which are put off so that those that are skipped cost nothing."""

    case: Case
    solver: Solver

    def without_parts(self) -> Iterator[Attempt]:
        sketch = self.case.sketch
        optional = sketch.optional_fields
        yield self._attempt(attrs.evolve(sketch, constants=False))
        yield self._attempt(sketch.without_fields(*optional))
        for name in optional:
            yield self._attempt(sketch.without_fields(name))
        for index, place in sketch.tensors:
            wanted = sketch.op.inputs[index]
            if (index, place + 1) not in sketch.tensors and (wanted.optional or place):
                yield self._attempt(sketch.with_tensors({(index, place): None}))
        for dtype in dict.fromkeys(tensor.dtype for tensor in sketch.tensors.values()):
            alike = [slot for slot, tensor in sketch.tensors.items() if tensor.dtype == dtype]
            yield self._attempt(sketch.with_dtype(alike, _PLAINEST))

    def shorter(self) -> Iterator[Attempt]:
        sketch = self.case.sketch
        for slot, tensor in sketch.tensors.items():
            for axis, size in enumerate(tensor.shape):
                # A fault in a loop's tail needs one more than a power of two, and one in its body just that.
                sizes = (1, 2, 3, 5, 8, 9, 16, 17, 33, size // 2, size // 2 | 1, size * 3 // 4, size - 1)
                for new in sorted({n for n in sizes if 0 < n < size}):
                    cut, kept = sketch.with_sizes({(slot, axis): new}), Kept(sizes=frozenset([(slot, axis)]))
                    yield self._attempt(cut, kept)
                    yield self._attempt(cut, kept, from_end=True)

    def lower_ranks(self) -> Iterator[Attempt]:
        sketch = self.case.sketch
        for slot, tensor in sketch.tensors.items():
            for axis in [axis for axis, size in enumerate(tensor.shape) if size == 1]:
                alike = [other for other, x in sketch.tensors.items() if len(x.shape) == len(tensor.shape)]
                for slots in [alike, [slot]] if len(alike) > 1 else [alike]:
                    lower = sketch
                    for other in slots:
                        shape = sketch.tensors[other].shape
                        lower = lower.with_shape(other, shape[:axis] + shape[axis + 1 :])
                    yield self._attempt(lower)

    def smaller_fields(self) -> Iterator[Attempt]:
        sketch = self.case.sketch
        for name, value in sketch.given.items():
            for smaller in _smaller(value):
                yield self._attempt(sketch.with_field(name, smaller))

    def plainer(self) -> Iterator[Attempt]:
        for slot, array in self.case.arrays.items():
            is_scale = "scale" in name_of(self.case.op, slot)
            for other in (other for other in _plainer(array) if not is_scale or other.all()):
                yield self._with_array(slot, other)

    def _with_array(self, slot: Slot, array: np.ndarray) -> Attempt:
        return lambda: attrs.evolve(self.case, arrays={**self.case.arrays, slot: array})

    def _attempt(self, sketch: Sketch, kept: Kept = Kept(), from_end: bool = False) -> Attempt:  # noqa: B008
        def attempt() -> Case | None:
            if isinstance(solved := self.solver.solve(sketch, kept, effort=0), OpregError):
                return None
            arrays = {slot: refitted(self.case.arrays[slot], x, from_end) for slot, x in solved.tensors.items()}
            return Case.of(solved, arrays, self.case.values)

        return attempt


def _smaller(value: Any) -> Iterator[Any]:
    if type(value) is int:
        yield from dict.fromkeys(n for n in (0, 1, 2, int(value / 2), value - 1, value + 1) if abs(n) < abs(value))
    elif type(value) is float and np.isfinite(value):
        yield from (1.0, 0.5, 2.0, float(f"{value:.1g}"), float(f"{value:.2g}"))
    elif type(value) is tuple:
        for at, entry in enumerate(value):
            yield from ((*value[:at], smaller, *value[at + 1 :]) for smaller in _smaller(entry))
        yield value[:1]
    elif isinstance(value, Attrs):
        given = value.non_default_values()
        yield from ({key: other for key, other in given.items() if key != name} for name in given)


def _plainer(array: np.ndarray) -> Iterator[np.ndarray]:
    yield np.zeros_like(array)
    yield np.ones_like(array)
    if dtype_kind(array.dtype) in ("float", "int"):
        yield np.asarray(np.sign(array.astype(np.float64))).astype(array.dtype)
    if dtype_kind(array.dtype) == "float":
        for digits in (0, 1, 2):
            yield np.asarray(np.round(array.astype(np.float64), digits) + 0.0).astype(array.dtype)
    for at in range(array.size if array.size <= _FEW else 0):
        for number in (0, 1):
            other = array.copy()
            other.reshape(-1)[at] = number
            yield other


def _size(case: Case) -> tuple[int, ...]:
    """Order cases: the smaller has fewer fields and tensors, then fewer elements, and then shorter numbers."""
    arrays, given = list(case.arrays.values()), case.attrs.non_default_values()
    return (
        len(given) + len(arrays) + case.constants + sum(array.dtype != _PLAINEST for array in arrays),
        sum(max(array.size, 1) for array in arrays),
        sum(array.ndim + sum(array.shape) for array in arrays),
        sum(abs(number) for number in numbers_in(given.values()) if type(number) is int),
        len(repr(given)),
        sum(int(np.count_nonzero(array)) + int(np.count_nonzero((array != 0) & (array != 1))) for array in arrays),
        sum(len(str(x)) for array in arrays for x in array.ravel()[:64]),
    )
