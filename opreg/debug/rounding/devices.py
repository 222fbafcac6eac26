"""The simulated devices: one that rounds plainly, and the usual and the roughest one that round at random."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from opreg.debug.chunks import chunks, working_dtype
from opreg.debug.measures import peak, sample, typical
from opreg.debug.rounding.formats import EXACT, FLOAT32, Format, Grain, Precision, coarsest, format_of
from opreg.debug.rounding.noise import Draw, Noise, by_position, by_value, is_round, jittered
from opreg.debug.rounding.pieces import Piece
from opreg.debug.rounding.simulation import Device
from opreg.debug.rounding.steps import ACCUMULATING, Step, Steps, is_inexact
from opreg.debug.rounding.tiles import largest_nearby
from opreg.debug.segments import Held
from opreg.graph.values import Node, Value
from opreg.shapes.arrays import read_only

# Noise of this many units has the mean square of rounding to nearest.
_ROUNDING = 0.75
# In units: the error of a library's exp or tanh, and how much of it may be the same for all elements.
_FUNCTION, _FUNCTION_BIAS = 4, 2
# Bluestein's way to a Fourier transform of any length takes three, with rounded factors between them.
_MIXING = 20
# Vector units keep about this many partial sums of a reduction. A matrix product has one for each element.
_LANES = 8
# The rough device's errors are this many times the usual ones, so that a few of its runs reach a right device's worst.
_ROUGHER = 3
# In units of a product's typical result: what Winograd's or Fourier's transform spreads over all of it.
_TRANSFORM = 64
# In units of the largest result in a tile: what Winograd's transform spreads over a large tile, and over one of 2 by 2.
_LARGE_TILE, _SMALL_TILE = 8, 1
# The largest result in a tile is an outlier from this many times the typical one.
_OUTLIER = 2.5
# How near to the middle of two steps a quantiser may round either way. Fixed-point multipliers are that far off.
_TIE = 1 / 32
# Integer kernels for softmax and the norms use tables and reciprocals, which cost up to a step over the whole range.
_TIE_AFTER_NORM, _GAIN_AFTER_NORM = 1 / 8, 1 / 255
_SCALE = 2**-20
# In units for each term: how far a long sum in sequence drifts.
_EQUAL_TERMS = 1 / 4
# Noise of less than this share of the unit in which a usual device stores its tensors is lost in their rounding.
_NEGLIGIBLE = 1 / 64


class PlainDevice(Device):
    """Rounds weights, operands and each node's results to the nearest, and computes everything else as opreg does."""

    by_steps = False

    def __init__(self, precision: Precision, steps: Steps, toward_zero: bool = False) -> None:
        super().__init__(precision, steps)
        self.toward_zero = toward_zero
        self.first_loss: tuple[Node | None, str] | None = None
        """The node at which a tensor first went out of range, and how."""

    def stored(self, array: np.ndarray, grain: Grain | None, last: bool = False) -> np.ndarray:
        if last and grain is not None and grain.step is not None:
            steps = np.asarray(array / grain.step)
            (np.trunc if self.toward_zero else np.rint)(steps, out=steps)
            steps *= grain.step
            return np.asarray(steps, array.dtype)
        return self.rounded(array, self.precision.tensors)

    def operand(self, step: Step, index: int, array: np.ndarray, quantizing: bool) -> np.ndarray:
        return self.rounded(array, self.precision.operands) if step.rounding == "product" and index < 2 else array

    def rounded(self, array: np.ndarray, format: Format) -> np.ndarray:
        narrows = not format.integer and format.unit > format_of(array.dtype).unit
        if not narrows:
            return array
        if self.first_loss is None and (largest := peak(array)):
            rounded = format.round(np.array(largest), self.toward_zero)
            if np.isinf(rounded):
                self.first_loss = self.running, f"with an overflow of {format.name}"
            elif not rounded:
                self.first_loss = self.running, f"with a tensor flushed to zero in {format.name}"
        return format.round(array, self.toward_zero, in_place=array.flags.writeable)


class StepwiseDevice(PlainDevice):
    """Also rounds between the steps of a node, where a variance or an exponential may overflow."""

    by_steps = True

    def result(self, step: Step, array: np.ndarray, inside: bool) -> np.ndarray:
        return self.stored(array, None) if inside else array


class UsualDevice(Device):
    """Has the errors of an ordinary device, at random: it computes a node in float32, and stores its results."""

    louder = 1.0
    lanes = _LANES

    def __init__(self, precision: Precision, steps: Steps, seed: int) -> None:
        super().__init__(precision, steps)
        self.random = np.random.default_rng(seed)
        self.disturbed = False
        """Whether it has changed anything. If not, the result is exact."""
        self.negligible = 0 if precision.tensors.integer else _NEGLIGIBLE * precision.tensors.unit

    def alike(self, pieces: Iterable[Piece]) -> Iterator[Piece]:
        # With draws of their own, the pieces' biases would cancel.
        state = self.random.bit_generator.state
        for piece in pieces:
            self.random.bit_generator.state = state
            yield piece

    def stored(self, array: np.ndarray, grain: Grain | None, last: bool = False) -> np.ndarray:
        grain = grain or _grain_of(array, self.precision.tensors)
        unit = coarsest(grain.format, format_of(array.dtype)).unit
        if grain.step is None and is_round(array, unit):
            return array
        # Nothing follows the last rounding, and its bound is known.
        louder = 1 if last else self.louder
        return self._jittered(array, Noise(louder * _ROUNDING * unit, louder * grain.absolute))

    def operand(self, step: Step, index: int, array: np.ndarray, quantizing: bool) -> np.ndarray:
        working, precision = _working_unit(array), self.precision
        if step.rounding == "transform" and array.size:
            return self._jittered(array, self._of_a_transform(array))
        if step.rounding is None and not is_round(array, working):
            # Any stable way to compute an op gives the exact result for slightly other operands.
            return self._jittered(array, Noise(self.louder * _FUNCTION * working))
        if step.rounding not in ACCUMULATING or index > 1:
            return array
        relative = 0.0
        if step.rounding == "product" and precision.tensors.integer and index == 1:
            return self.stored(array, None)
        if step.rounding == "product" and precision.operands not in (EXACT, precision.tensors):
            relative = 0 if is_round(array, precision.operands.unit) else precision.operands.unit
        if index == 0:
            # The errors of the partial sums come to as much as these in the terms, and those in `result`.
            relative = math.hypot(relative, self._summing(step, array) / math.sqrt(2))
        array = self._jittered(array, Noise(self.louder * _ROUNDING * relative))
        if step.rounding == "product" and precision.operands.truncates:
            return precision.operands.round(array, in_place=array.flags.writeable)
        return array

    def result(self, step: Step, array: np.ndarray, inside: bool) -> np.ndarray:
        if step.rounding in ("once", "to_integer"):
            return self.stored(array, Grain()) if inside else array
        if step.rounding == "transform" and array.size:
            # Its factors are rounded too, so a part that is exactly 0 does not stay so.
            return self._jittered(array, self._of_a_transform(array))
        if is_round(array, _working_unit(array)):
            return array
        if step.tiled_axes and (errors := self._tile_errors(step, array)) is not None:
            self.disturbed = True
            array = jittered(array, self._draw(), Noise(0, absolute=errors))
        return self._jittered(array, self._noise(step, array))

    def _tile_errors(self, step: Step, array: np.ndarray) -> np.ndarray | None:
        """Return how far Winograd's transform moves each of a convolution's results, if the device uses it."""
        if self.precision.winograd is EXACT:
            return None
        errors = largest_nearby(array, step.tiled_axes)
        errors *= self.louder * _LARGE_TILE * self.precision.winograd.unit
        return errors

    def _noise(self, step: Step, array: np.ndarray) -> Noise:
        """Return the noise of a sum, a product or a function."""
        if step.rounding in ACCUMULATING:
            return Noise(self.louder * _ROUNDING * self._summing(step, array) / math.sqrt(3))
        error = self.louder * _working_unit(array)
        gain = _FUNCTION_BIAS * error * self.random.uniform(-1, 1)
        return Noise(_FUNCTION * error, absolute=error * (step.rounding == "function_absolute"), gain=gain)

    def _of_a_transform(self, array: np.ndarray) -> Noise:
        """Return noise that goes with the size of a whole tensor, however small an element is."""
        error = self.louder * _MIXING * _working_unit(array)
        return Noise(error, absolute=error * _root_mean_square(array))

    def _summing(self, step: Step, array: np.ndarray) -> float:
        """Return the relative error that the additions of a sum come to, if each is as large as the result."""
        lanes = 1 if step.rounding == "product" else self.lanes
        return max(self.precision.sums.unit, _working_unit(array)) * math.sqrt(step.terms / lanes)

    def _jittered(self, array: np.ndarray, noise: Noise) -> np.ndarray:
        if noise.relative < max(format_of(array.dtype).unit / 4, self.negligible):
            # The array's own rounding hides it, as a float16 graph's hides what float32 arithmetic adds.
            return array
        self.disturbed = True
        relative = max(noise.relative, 2 * self.louder * _working_unit(array))
        return jittered(array, self._draw(), noise._replace(relative=relative))

    def _draw(self) -> Draw:
        return by_value(self.random)


class RoughDevice(UsualDevice):
    """Has several times the errors of the roughest right device.

    That one rounds after every step, adds in sequence, may convolve by a transform, and breaks a quantiser's ties as
    it likes. Two trials in a row have opposite errors, so that a threshold nearby is crossed from both sides.
    """

    louder = _ROUGHER
    lanes = 1

    def __init__(self, precision: Precision, steps: Steps, trial: int, choosing: bool = False) -> None:
        """It is `choosing` if all that it runs is one node that selects, compares or truncates."""
        super().__init__(precision, steps, 1000 + trial // 2)
        self.choosing, self.negligible = choosing, 0
        self.sign = -1 if trial % 2 else 1
        self.normalised: set[Value] = set()
        self.after_norm = self.after_product = False
        self.tiny_share = 0.0
        self.has_equal_terms = self.has_equal_weights = False

    def stored(self, array: np.ndarray, grain: Grain | None, last: bool = False) -> np.ndarray:
        if last or grain is None or not self.choosing:
            return super().stored(array, grain, last)
        # The device chose from numbers that round to the dumped ones, and a wide float that is a half is just that.
        self.disturbed = True
        moved = jittered(array, self._draw(), Noise(grain.format.unit, grain.absolute))
        wide = grain.format.unit <= FLOAT32.unit and grain.step is None
        return np.where(2 * array == np.rint(2 * array), array, moved) if wide and array.dtype.kind == "f" else moved

    def given(self, held: Held) -> np.ndarray:
        grain = held.grain and held.grain.on(self.precision)
        if grain is not None and not self.choosing and (lifted := _before_underflow(held, grain)) is not None:
            return self.stored(lifted, grain)
        return super().given(held)

    def node(self, node: Node, step: Step, operands: dict[Value, np.ndarray], varies: bool) -> list[np.ndarray]:
        self.after_norm = not self.normalised.isdisjoint(node.operands)
        if {"sum", "function"} <= step.roundings or (self.after_norm and not step.roundings):
            self.normalised.update(node.outputs)
        self.after_product |= "product" in step.roundings
        if step.quantizes and varies and not is_inexact(node.operands[0]):
            # Integer arithmetic has exact ties, which the slightest change of a scale breaks.
            scale = next(value for value in node.operands if is_inexact(value))
            self.disturbed, factor = True, scale.dtype.type(1 + self.sign * _SCALE)
            operands[scale] = read_only(np.asarray(operands[scale] * factor))
        return super().node(node, step, operands, varies)

    def operand(self, step: Step, index: int, array: np.ndarray, quantizing: bool) -> np.ndarray:
        if step.rounding == "sum":
            self.tiny_share = _tiny_share(array)
        if step.rounding in ACCUMULATING and index == 0:
            self.has_equal_terms = _are_equal(array)
        if step.rounding == "product" and index == 1:
            self.has_equal_weights = _are_equal(array)
        if not quantizing or step.rounding != "to_integer":
            return super().operand(step, index, array, quantizing)
        self.disturbed = True
        width: np.ndarray | float = _tie_width(array) if self.after_product else _TIE
        if self.after_norm:
            width = _TIE_AFTER_NORM + _GAIN_AFTER_NORM * np.minimum(np.abs(array), 200)
        return np.asarray(array + width * (self.sign * int(self.random.choice([-1, 1]))), array.dtype)

    def result(self, step: Step, array: np.ndarray, inside: bool) -> np.ndarray:
        array = super().result(step, array, inside=False)
        return self.stored(array, Grain().on(self.precision)) if inside else array

    def _tile_errors(self, step: Step, array: np.ndarray) -> np.ndarray | None:
        if self.precision.winograd is not EXACT:
            return super()._tile_errors(step, array)
        errors = largest_nearby(array, step.tiled_axes)
        if (unit := Grain(format_of(array.dtype)).on(self.precision).format.unit) > FLOAT32.unit:
            errors *= _SMALL_TILE * unit
            return errors
        # Large tiles in float32 give typical results no more error than `_noise` does.
        errors -= _OUTLIER * typical(array)
        errors *= self.louder * _TRANSFORM * unit
        return errors.clip(0, out=errors)

    def _noise(self, step: Step, array: np.ndarray) -> Noise:
        noise, working = super()._noise(step, array), _working_unit(array)
        if step.rounding == "product":
            noise = noise._replace(absolute=_TRANSFORM * self.louder * working * typical(array))
            if not self.has_equal_weights:
                return noise
            # It is a plain sum, as a box filter is.
            self.tiny_share = 0.0
        if step.rounding in ACCUMULATING:
            # In sequence, equal terms all round one way, and those that are tiny beside the sum are dropped.
            most = step.terms * working
            noise = noise._replace(relative=max(noise.relative, most * _EQUAL_TERMS))
            # Results that have the same terms, or share their partial sums, also drift together.
            alike = 1 if self.has_equal_terms or step.op.has_attr("terms") else 1 / 6
            gain = min(most * _EQUAL_TERMS * alike + 2 * self.tiny_share, most)
        else:
            # A division by a constant is often a product with its rounded reciprocal.
            gain = self.louder * max(_FUNCTION_BIAS * working, Grain().on(self.precision).format.unit / 2)
        return noise._replace(gain=self.sign * gain * self.random.uniform(-1, 1))

    def _draw(self) -> Draw:
        return by_position(self.random, self.sign)


def _working_unit(array: np.ndarray) -> float:
    """Return the unit of the arithmetic inside a node."""
    return min(format_of(array.dtype).unit, FLOAT32.unit)


def _root_mean_square(array: np.ndarray) -> float:
    sizes = np.abs(sample(array, 4096)).astype(np.float64)
    return float(np.sqrt(np.mean(np.where(np.isfinite(sizes), sizes, 0) ** 2)))


def _grain_of(array: np.ndarray, format: Format) -> Grain:
    """Return how a format holds an array. Integers span its range."""
    if not format.integer:
        return Grain(format)
    return Grain(EXACT, np.asarray(2 * format.unit * peak(array)))


def _before_underflow(held: Held, grain: Grain) -> np.ndarray | None:
    """Put the most that rounds to zero in place of each zero, if the tensor reaches down to its format's last steps."""
    array = held.array
    if array is None or held.value.dtype.kind != "f" or grain.step is not None or grain.format.unit <= FLOAT32.unit:
        return None
    if held.least > 4 * grain.absolute:
        return None
    lifted = np.empty_like(array, held.value.dtype)
    for values, out in chunks([array], working_dtype(array), lifted):
        out[...] = np.where(values == 0, np.copysign(grain.absolute, values), values)
    return lifted


def _tie_width(steps: np.ndarray) -> float:
    """Return how wide the ties of a quantised product are, given its result in steps.

    TFLite's kernels round twice, first to about the worth of 1 in the integer sum, which is the gap between results.
    """
    gaps = np.diff(np.sort(sample(steps, 4096)))
    distinct = gaps[gaps > _TIE / 4]
    on_grid = gaps.size >= 256 and distinct.size >= 32
    return min(max(float(distinct.min()), _TIE), 1 / 4 + _TIE) if on_grid else _TIE


def _are_equal(array: np.ndarray) -> bool:
    """Say whether all elements are one number, but for the noise that a device has put on them."""
    some = sample(array, 256)
    return bool(some.size and np.abs(some - some[0]).max() <= 1e-4 * abs(some[0]))


def _tiny_share(terms: np.ndarray) -> float:
    """Return how much of the terms' total size is in those that adding them to the largest would drop."""
    tiny = total = 0.0
    for (values,) in chunks([terms], working_dtype(terms)):
        sizes = np.abs(values)
        tiny += float(sizes.sum(where=sizes < 4 * _working_unit(terms) * sizes.max()))
        total += float(sizes.sum())
    return tiny / total if 0 < total < math.inf else 0.0
