"""Gives a sketch data. The op's own compute tells which numbers an input may hold."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any

import attrs
import numpy as np

from opreg.base.errors import InvalidValueError, OpregError
from opreg.base.limits import limits
from opreg.cases import values
from opreg.cases.asking import Watcher
from opreg.cases.case import Case
from opreg.cases.quantized import draw_scales, draw_zero_points, is_quantized
from opreg.cases.sketches import Sketch, Slot, Tensor, by_slot, name_of
from opreg.cases.values import Pattern, Setting, integer_range, is_narrow
from opreg.passes.decomposing import decompose
from opreg.shapes.dtypes import dtype_kind

# A short last axis may have a meaning for each column, as boxes and coordinates do.
_MOST_COLUMNS = 7
_MOST_TRIES = 12
# float16 holds a coordinate up to this.
_FARTHEST = 2**15


@attrs.frozen
class Standard:
    """What data must be to make a case."""

    gentle: bool = False
    finite: bool = True
    """Whether results that are not finite, or that have overflowed, rule it out."""
    watcher: Watcher | None = None

    def vetted(self, case: Case) -> Case | OpregError:
        """Return a case on data for which the op is defined, with its results computed, or why there is none."""
        try:
            with limits(memory=2**26, loop_count=1000):
                case = _defined(case)
                results = case.results
                if self.finite and _all_finite(case.arrays.values()) and not _all_finite(results):
                    return InvalidValueError("the result is not finite")
                if self.finite and _overflows(case):
                    return InvalidValueError("the result overflows")
        except OpregError as error:
            if self.watcher is not None:
                self.watcher(error, case)
            return error
        return case


class Filler:
    """Finds data for one sketch that is as near to a pattern as the op allows."""

    def __init__(self, sketch: Sketch, pattern: Pattern, standard: Standard, rng: np.random.Generator) -> None:
        self.sketch, self.pattern, self.standard, self.rng = sketch, pattern, standard, rng
        self.stored = [tensor.dtype for tensor in sketch.tensors.values() if is_narrow(tensor.dtype)]
        self.quantized = is_quantized(sketch.op)
        self.first = next(iter(sketch.tensors), None)

    def fill(self) -> Case | OpregError:
        choices = {slot: self._choices(slot, tensor) for slot, tensor in self.sketch.tensors.items()}
        wished = {slot: next(choice) for slot, choice in choices.items()}
        refusal = self._tried({slot: array for slot, (_, array) in wished.items()})
        if isinstance(refusal, Case):
            return self._labelled(refusal, wished[self.first][0]) if self.first else refusal
        case = next((case for case in map(self._tried, self._tame()) if isinstance(case, Case)), None)
        if case is None:
            return refusal
        # From data that is known to do, each tensor in turn goes as far as it can.
        label = "tame"
        for slot, choice in choices.items():
            case, name = self._improved(case, slot, chain([wished[slot]], choice))
            label = name if slot == self.first else label
        return self._labelled(case, label)

    def _tried(self, arrays: Mapping[Slot, np.ndarray]) -> Case | OpregError:
        return self.standard.vetted(Case.of(self.sketch, arrays))

    def _labelled(self, case: Case, label: str) -> Case:
        labelled = attrs.evolve(case, values=label)
        labelled.__dict__["results"] = case.results
        return labelled

    def _improved(self, case: Case, slot: Slot, choices: Iterator[tuple[str, np.ndarray]]) -> tuple[Case, str]:
        shape = case.arrays[slot].shape
        has_columns = slot != self.first and len(shape) > 1 and 1 < shape[-1] <= _MOST_COLUMNS
        for count, (name, array) in enumerate(islice(choices, _MOST_TRIES)):
            if isinstance(other := self._tried({**case.arrays, slot: array}), Case):
                return other, name
            if has_columns and count == 0 and self._is_placed(slot):
                return self._by_columns(case, slot), "columns"
        return case, "tame"

    def _is_placed(self, slot: Slot) -> bool:
        """Say whether a tensor may hold places in the first: it is no parameter, nor a second operand."""
        tensor, name = self.sketch.tensors[slot], name_of(self.sketch.op, slot)
        first = next(iter(self.sketch.tensors.values()))
        is_operand = tensor.dtype == first.dtype and tensor.shape == first.shape
        return not (is_operand or self._is_stored(tensor) or "scale" in name or "zero_point" in name)

    def _by_columns(self, case: Case, slot: Slot) -> Case:
        tensor = self.sketch.tensors[slot]
        column = tensor._replace(shape=tensor.shape[:-1])
        for at in range(tensor.shape[-1]):
            for _, entries in islice(self._places(column), _MOST_TRIES):
                array = case.arrays[slot].copy()
                array[..., at] = entries
                if isinstance(other := self._tried({**case.arrays, slot: array}), Case):
                    case = other
                    break
        return case

    def _choices(self, slot: Slot, tensor: Tensor) -> Iterator[tuple[str, np.ndarray]]:
        """Yield arrays for a tensor, each with a name for its kind of numbers. Each is tamer than the last."""
        name, kind = name_of(self.sketch.op, slot), dtype_kind(tensor.dtype)
        if "scale" in name and kind == "float" and (self.quantized or self.stored):
            for _ in range(2):
                yield "scales", draw_scales(tensor.shape, self.rng, self.pattern.exact_scales).astype(tensor.dtype)
        elif "zero_point" in name and kind in ("int", "uint"):
            for dtype in [tensor.dtype] if is_narrow(tensor.dtype) else self._stored_for(name):
                yield "zero points", draw_zero_points(tensor.shape, self.rng, dtype).astype(tensor.dtype)
        if (like := self._like_model(tensor)) is not None and (self.standard.gentle or self.rng.random() < 0.5):
            yield "like an example", like
        if "zero_point" not in name:
            # Weights are often ordinary whatever the data is.
            is_like = slot == self.first or self.rng.random() < 0.5 or self.pattern.at_one_end
            is_bias = slot != self.first and self.stored and kind == "int" and not is_narrow(tensor.dtype)
            is_sum = "bias" in name if slot != self.first else self.pattern.name == values.ORDINARY.name
            if is_sum and self.quantized and kind == "int" and tensor.dtype.itemsize > 2 and self._is_bold(0.5):
                yield self.pattern.name, values.draw_sums(tensor.shape, self.rng, tensor.dtype).astype(tensor.dtype)
            pattern = self.pattern if is_like and (self.pattern.gentle or not is_bias) else values.ORDINARY
            yield pattern.name, self._drawn(pattern, tensor)
        if like is not None:
            yield "like an example", like
        if kind in ("int", "uint") and not self._is_stored(tensor):
            yield values.ORDINARY.name, self._drawn(values.ORDINARY, tensor)
            yield from self._places(tensor)
        for pattern in values.NARROWER:
            yield pattern.name, self._drawn(pattern, tensor)

    def _is_stored(self, tensor: Tensor) -> bool:
        """Say whether a tensor holds quantised numbers, and so no indices."""
        return self.quantized and is_narrow(tensor.dtype)

    def _is_bold(self, share: float) -> bool:
        return not self.standard.gentle and self.rng.random() < share

    def _stored_for(self, name: str) -> list[np.dtype[Any]]:
        """Guess the dtype whose range a wide zero point lies in."""
        tensors = {name_of(self.sketch.op, slot): tensor for slot, tensor in self.sketch.tensors.items()}
        own = tensors.get(name.partition("_zero_point")[0])
        if own is not None and is_narrow(own.dtype):
            return [own.dtype]
        return self.stored[:1] or [np.dtype("int8")]

    def _places(self, tensor: Tensor) -> Iterator[tuple[str, np.ndarray]]:
        """Yield coordinates around the call's axes, and then indices into each, from the longest down."""
        whole = [n for n in self.sketch.numbers if type(n) is int and 0 < n <= 1024]
        sizes = sorted({size for size in (*self.sketch.sizes, *whole) if size}, reverse=True) or [1]
        if dtype_kind(tensor.dtype) == "float":
            longest = max(next(iter(self.sketch.tensors.values())).shape, default=1) * self.rng.choice([1, 1, 2])
            eighths = self.rng.integers(-12, 8 * min(longest, _FARTHEST) + 13, tensor.shape) / 8
            yield "coordinates", np.asarray(eighths).astype(tensor.dtype)
        signed = dtype_kind(tensor.dtype) == "int" and self.rng.random() < 0.4
        most = integer_range(tensor.dtype)[1] if is_narrow(tensor.dtype) else sizes[0]
        for size in dict.fromkeys(min(size, most) for size in sizes):
            for low in [-size, 0] if signed else [0]:
                indices = self.rng.integers(low, size, tensor.shape)
                if tensor.shape and indices.size > 1:
                    # The last place is where a bound is wrong, and shows at once whether this axis is too long.
                    indices.flat[self.rng.integers(indices.size)] = size - 1
                yield "indices", np.asarray(indices).astype(tensor.dtype)

    def _like_model(self, tensor: Tensor) -> np.ndarray | None:
        """Return the example's array, cut or repeated along each axis."""
        model = tensor.model
        if model is None or model.ndim != len(tensor.shape) or (not model.size and model.shape != tensor.shape):
            return None
        return refitted(model, tensor)

    def _tame(self) -> Iterator[dict[Slot, np.ndarray]]:
        """Yield sets of data that most ops take."""
        tensors = self.sketch.tensors
        models = {slot: like for slot, tensor in tensors.items() if (like := self._like_model(tensor)) is not None}
        for pattern in (values.FIRST, values.ONES)[:: self.rng.choice([1, -1])]:
            drawn = {slot: self._drawn(pattern, tensor) for slot, tensor in tensors.items()}
            yield from [drawn | models, drawn] if models else [drawn]
        yield {slot: self._drawn(values.FRACTIONS, tensor) for slot, tensor in tensors.items()} | models

    def _drawn(self, pattern: Pattern, tensor: Tensor) -> np.ndarray:
        # An integer may be an index that the op clips or wraps, so half of the time it stays near the sizes.
        reach = int(self.rng.choice([100, max(self.sketch.sizes, default=1) + 1]))
        setting = Setting(tensor.shape, tensor.dtype, self.sketch.numbers, reach)
        gentle = self.standard.gentle
        return pattern.draw(self.rng, setting, gentle, small=gentle and not self._is_stored(tensor))


def refitted(array: np.ndarray, like: Tensor, from_end: bool = False) -> np.ndarray:
    """Cut an array to a tensor's shape, or repeat it to fill that, and give it the tensor's dtype."""
    if array.ndim != len(like.shape) or not array.size:
        array = np.asarray(np.resize(array, like.shape))
    for axis, (old, new) in enumerate(zip(array.shape, like.shape)):
        array = array.take(np.arange(new) + (old - new) * from_end, axis, mode="wrap")
    with np.errstate(all="ignore"):
        return (array if dtype_kind(like.dtype) == "complex" else array.real).astype(like.dtype)


def _defined(case: Case) -> Case:
    mend = case.op.get_attr("defined_inputs")
    if mend is None:
        return case
    if (inputs := mend(case.attrs, *case.inputs)) is None:
        raise InvalidValueError("the op leaves its result open for this data")
    return attrs.evolve(case, arrays=by_slot(inputs))


def _all_finite(arrays: Iterable[np.ndarray]) -> bool:
    return all(np.isfinite(array).all() for array in arrays if dtype_kind(array.dtype) in ("float", "complex"))


def _overflows(case: Case) -> bool:
    """Say whether the result, or a step towards it, wraps around in 32 or 64 signed bits, which C leaves open."""
    dtype = case.results[0].dtype
    is_wide = dtype.name in ("int32", "int64")
    own = {slot: x.astype(np.float64) for slot, x in case.arrays.items() if is_wide and x.dtype == dtype}
    if not own:
        return False
    high = integer_range(dtype)[1]
    try:
        # A mean is in range though its sum is not.
        if sum(np.abs(array).sum() for array in own.values()) >= high:
            roundings = {node.op.get_attr("rounding") for node in decompose(case.graph).nodes}
            if roundings & {"sum", "product"}:
                return True
        real, whole = attrs.evolve(case, arrays={**case.arrays, **own}).results[0], case.results[0]
    except OpregError:
        return False
    return real.shape == whole.shape and bool((np.abs(real.real - whole.astype(np.float64)) > high / 4).any())
