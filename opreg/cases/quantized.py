"""Scales and zero points, and the search for scales that spread a quantised result over its range."""

import math
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import attrs
import numpy as np

from opreg.base.errors import OpregError
from opreg.cases.case import Case
from opreg.cases.sketches import Slot, name_of
from opreg.cases.values import integer_range, is_narrow
from opreg.registry.op import AnyOp
from opreg.shapes.dtypes import dtype_kind

Place: TypeAlias = str | Slot
"""A field or a tensor."""

_MOST_STEPS = 5
_MOST_MISSES = 4


def is_quantized(op: AnyOp) -> bool:
    return any("zero_point" in name for name in (*op.inputs, *op.attrs._fields))


def draw_scales(shape: tuple[int, ...], rng: np.random.Generator, exact: bool) -> np.ndarray:
    """Draw scales within a factor of 4 of each other. Exact ones are powers of two, with which ties are exact."""
    exponents = rng.integers(-6, -1) + rng.uniform(-1, 1, shape)
    return np.asarray(2.0 ** (np.rint(exponents) if exact else exponents))


def draw_zero_points(shape: tuple[int, ...], rng: np.random.Generator, stored: np.dtype[Any]) -> np.ndarray:
    """Draw zero points for integers of a dtype: near the middle of its range, at it, or at an end."""
    low, high = integer_range(stored)
    middle, reach = (low + high + 1) // 2, min((high - low) // 6, 40)
    if rng.random() < 0.7:
        return np.asarray(rng.integers(middle - reach, middle + reach + 1, shape))
    return np.full(shape, rng.choice([middle, middle, low, high]))


def with_exact_scales(case: Case) -> Case:
    """Round the scales among a case's fields to powers of two."""

    def rounded(scale: float) -> float:
        return 2.0 ** round(math.log2(scale)) if scale > 0 else scale

    fields = {
        name: value for name, value in case.attrs.field_values().items() if "scale" in name and _are_floats(value)
    }
    return _with_fields(case, {name: _mapped(rounded, value) for name, value in fields.items()})


class Spread(NamedTuple):
    """How a result lies in the range of its dtype. Each is a share."""

    saturated: float
    span: float
    distinct: float

    @classmethod
    def of(cls, result: np.ndarray) -> "Spread":
        low, high = integer_range(result.dtype)
        steps = result.astype(np.int64)
        distinct = np.unique((steps - low) * 64 // (high - low + 1)).size / min(steps.size, 64, high - low + 1)
        span = (steps.max() - steps.min()) / (high - low) if steps.size > 1 else 0.5
        return cls(float(np.mean((steps == low) | (steps == high))), float(span), distinct)

    @property
    def is_good(self) -> bool:
        return self.saturated <= 0.25 and self.span >= 0.3

    @property
    def score(self) -> float:
        return self.distinct + self.span / 4 - self.saturated


class Knob(NamedTuple):
    """A field or a tensor, and the way to turn it that is thought to make results smaller."""

    place: Place
    sign: int


@attrs.define
class Spreader:
    """Turns a case's scales by powers of two. Any float may be one, so it learns which of an op's are."""

    vetted: Callable[[Case], Case | None]
    _record: Counter[Knob] = attrs.Factory(Counter)

    def spread(self, case: Case, centering: bool) -> Case:
        result = case.results[0]
        if not result.size or not is_narrow(result.dtype):
            return case
        # A zero point far from its tensor's numbers, or at an end of the range, defeats any scale.
        if Spread.of(result).saturated > 0.25 and centering:
            case = self._changed(case, _centered_zero_points(case)) or case
        case = self._by_knobs(case)
        if (best := Spread.of(case.results[0])).distinct < 0.3 and (knob := _input_scale(case)) is not None:
            # A fused activation clamps real values, whatever the result's scale is.
            smaller = self._at(case, knob, 8)
            other = smaller and self._by_knobs(smaller)
            case = other if other and Spread.of(other.results[0]).score > best.score else case
        return case

    def with_one_scale(self, case: Case) -> Case:
        """Give every tensor the first scale and the first zero point, if the op allows."""
        changes: dict[Place, Any] = {}
        for word in ("scale", "zero_point"):
            values = {place: value for place, (name, value) in _places(case).items() if word in name}
            values = {place: value for place, value in values.items() if np.size(value) and value is not None}
            for place, value in values.items():
                first = np.ravel(next(iter(values.values())))[0].item()
                changes[place] = (first,) * len(value) if type(value) is tuple else first
        return self._changed(case, changes) or case

    def with_ties(self, case: Case) -> Case:
        """Put results midway between steps, where scales are powers of two."""
        (slot, data), *_ = case.arrays.items()
        scales = [value for name, value in _places(case).values() if "scale" in name and value is not None]
        if not is_narrow(case.results[0].dtype) or not (knobs := _knobs(case)):
            return case
        if dtype_kind(data.dtype) != "float":
            # Whole numbers meet ties only where they are scaled down.
            return self._at(case, knobs[0], 1) or case
        step = float(np.max(scales[0], initial=0)) if scales else 0
        if not step > 0:
            return case
        return self._changed(case, {slot: (np.floor(data.astype(np.float64) / step) + 0.5) * step}) or case

    def _by_knobs(self, case: Case) -> Case:
        best, knobs = Spread.of(case.results[0]), sorted(_knobs(case), key=lambda knob: -self._record[knob])
        # Once a knob has proved itself, no other is tried.
        count = 0 if best.is_good else 1 if knobs and self._record[knobs[0]] > 6 else 2
        for knob in [knob for knob in knobs if self._record[knob] > -_MOST_MISSES][:count]:
            turned, spread = self._turned(case, knob, best)
            self._record[knob] += 3 if spread.score > best.score else -1
            if spread.score > best.score:
                return turned
        return case

    def _turned(self, case: Case, knob: Knob, spread: Spread) -> tuple[Case, Spread]:
        """Search for the best exponent, taking it that a greater one leaves more room."""
        best, exponent, low, high = (case, spread), 0, -24, 24
        for _ in range(_MOST_STEPS):
            if spread.saturated > 0.25:
                low, step = exponent, 6 if spread.saturated > 0.9 else 2
            else:
                high, step = exponent, min(round(math.log2(spread.span / 0.7)), -1) if spread.span else -6
            exponent = exponent + step if low < exponent + step < high else (low + high) // 2
            if exponent in (low, high) or (other := self._at(case, knob, exponent)) is None:
                break
            spread = Spread.of(other.results[0])
            best = max(best, (other, spread), key=lambda pair: pair[1].score)
            if spread.is_good:
                break
        return best

    def _at(self, case: Case, knob: Knob, exponent: int) -> Case | None:
        turn, value = knob.sign * exponent, _places(case)[knob.place][1]
        if isinstance(value, np.ndarray):
            return self._changed(case, {knob.place: value.astype(np.float64) * 2.0**turn})
        turned = value + turn if type(value) is int else _mapped(lambda x: x * 2.0**turn, value)
        return self._changed(case, {knob.place: turned})

    def _changed(self, case: Case, changes: dict[Place, Any]) -> Case | None:
        """Return a case with other fields and tensors, if it is still sound and has a result of the same shape."""
        arrays = dict(case.arrays)
        for slot in [slot for slot in arrays if slot in changes]:
            with np.errstate(all="ignore"):
                arrays[slot] = np.broadcast_to(changes[slot], arrays[slot].shape).astype(arrays[slot].dtype)
        try:
            fields = {name: value for name, value in changes.items() if isinstance(name, str)}
            other = self.vetted(attrs.evolve(_with_fields(case, fields), arrays=arrays)) if changes else None
        except OpregError:
            return None
        return other if other and other.results[0].shape == case.results[0].shape else None


def _places(case: Case) -> dict[Place, tuple[str, Any]]:
    """Return the name and the value of each field and tensor."""
    fields: dict[Place, tuple[str, Any]] = {name: (name, value) for name, value in case.attrs.field_values().items()}
    return fields | {slot: (name_of(case.op, slot), array) for slot, array in case.arrays.items()}


def _is_output(name: str) -> bool:
    return name.startswith(("out", "y_")) or name in ("scale", "zero_point")


def _centered_zero_points(case: Case) -> dict[Place, Any]:
    """Return zero points in the midst of their tensors' numbers, and in the middle of the result's range."""
    tensors = case.named | dict(zip(("input", "kernel"), case.arrays.values()))
    centers: dict[Place, Any] = {}
    for place, (name, value) in _places(case).items():
        if "zero_point" not in name or not isinstance(value, int | np.ndarray):
            continue
        if _is_output(name):
            centers[place] = (sum(integer_range(case.results[0].dtype)) + 1) // 2
        elif (own := tensors.get(name.partition("_zero_point")[0])) is not None and is_narrow(own.dtype) and own.size:
            centers[place] = round(own.astype(np.int64).mean())
    return centers


def _input_scale(case: Case) -> Knob | None:
    names = {place: name for place, (name, _) in _places(case).items()}
    return next(
        (
            knob
            for knob in _knobs(case)
            if knob.sign < 0 and "_scale" in names[knob.place] and not _is_output(names[knob.place])
        ),
        None,
    )


def _knobs(case: Case) -> list[Knob]:
    """List the knobs, with the result's scale first if a name tells which that is."""
    names = {}
    for place, (name, value) in _places(case).items():
        is_tensor = isinstance(value, np.ndarray) and not isinstance(place, str) and dtype_kind(value.dtype) == "float"
        if is_tensor or _are_floats(value) or (type(value) is int and "shift" in name):
            names[place] = name
    ordered = sorted(names, key=lambda place: (not _is_output(names[place]), "scale" not in names[place]))
    likely = [Knob(place, 1 if _is_output(names[place]) else -1) for place in ordered]
    return likely + [Knob(knob.place, -knob.sign) for knob in likely]


def _are_floats(value: Any) -> bool:
    entries = value if type(value) is tuple else (value,)
    return bool(entries) and all(type(entry) is float and math.isfinite(entry) for entry in entries)


def _mapped(function: Callable[[float], float], value: Any) -> Any:
    return tuple(map(function, value)) if type(value) is tuple else function(value)


def _with_fields(case: Case, changed: dict[str, Any]) -> Case:
    return attrs.evolve(case, attrs=case.op.make_attrs(case.attrs.non_default_values() | changed))
