"""The kinds of numbers that kernels get wrong."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from opreg.shapes.dtypes import dtype_kind

Shape = tuple[int, ...]


class Setting(NamedTuple):
    """What the numbers of one tensor are drawn for."""

    shape: Shape
    dtype: np.dtype[Any]
    marks: Sequence[float]
    """The numbers in the call's fields, such as a threshold."""
    reach: int
    """How far from 0 an ordinary integer of 32 or 64 bits is."""


class Pattern(NamedTuple):
    name: str
    floats: Callable[[Generator, Setting], Any]
    integers: Callable[[Generator, Setting, int, int], Any]
    """It also gets the least and the greatest ordinary integer."""
    weight: float = 1
    gentle: bool = False
    """Whether its numbers are so tame that two right ways to compute agree within a fixed tolerance."""
    exact_scales: bool = False
    """Whether it goes with scales that are powers of two, which leave a tie exact."""
    at_one_end: bool = False
    """Whether its point is that all tensors push a sum the same way."""

    def draw(self, rng: Generator, setting: Setting, gentle: bool = False, small: bool = False) -> np.ndarray:
        """Draw a tensor. Gentle floats are eighths, and small integers lie between -4 and 7."""
        dtype, kind = setting.dtype, dtype_kind(setting.dtype)
        if kind == "bool":
            return np.asarray(rng.random(setting.shape) < rng.choice([0.5, 0.5, 0.1, 0.9]))
        if kind in ("int", "uint"):
            low, high = integer_range(dtype)
            if small:
                low, high = max(low, -4), min(high, 7)
            elif not is_narrow(dtype):
                low, high = max(low, -setting.reach), setting.reach
            return np.asarray(self.integers(rng, setting, low, high)).astype(dtype)
        with np.errstate(all="ignore"):
            real = self.floats(rng, setting) + (1j * self.floats(rng, setting) if kind == "complex" else 0)
            return np.asarray(np.round(np.clip(real, -4, 4) * 8) / 8 + 0.0 if gentle else real).astype(dtype)


def integer_range(dtype: np.dtype[Any]) -> tuple[int, int]:
    # It takes a third of a second to import, which every command would pay.
    import ml_dtypes

    limits = ml_dtypes.iinfo(dtype)
    return int(limits.min), int(limits.max)


def is_narrow(dtype: np.dtype[Any]) -> bool:
    """Say whether a dtype is one that quantised tensors have."""
    return dtype_kind(dtype) in ("int", "uint") and dtype.itemsize <= 2


def _between(rng: Generator, setting: Setting, low: int, high: int) -> np.ndarray:
    wide = np.uint64 if dtype_kind(setting.dtype) == "uint" else np.int64
    return np.asarray(rng.integers(low, max(low, high), setting.shape, wide, endpoint=True))


def _ordinary(rng: Generator, setting: Setting) -> np.ndarray:
    return np.asarray(rng.normal(0, rng.choice([0.7, 2, 2, 4]), setting.shape))


def _positive(rng: Generator, setting: Setting) -> np.ndarray:
    return np.asarray(rng.uniform(0.125, 4, setting.shape))


def _tied(rng: Generator, setting: Setting) -> np.ndarray:
    """A few halves and whole numbers: equal to each other, and midway between the steps of a rounding."""
    return np.asarray(rng.choice(rng.integers(-7, 8, rng.choice([2, 4, 12])) / 2, setting.shape))


def _tied_integers(rng: Generator, setting: Setting, low: int, high: int) -> np.ndarray:
    few = _between(rng, setting._replace(shape=(int(rng.choice([2, 4, 8])),)), low, high)
    return np.asarray(rng.choice(few, setting.shape))


def _large(rng: Generator, setting: Setting) -> np.ndarray:
    """Past where `exp` overflows, and at times past float16's range and 32-bit integers'."""
    sizes = [20, 60] if setting.dtype.itemsize <= 2 else [30, 100, 100, 1e3, 1e5, 1e10]
    return np.asarray(
        rng.normal(0, 1, setting.shape) * rng.choice(sizes, setting.shape if rng.random() < 0.4 else None)
    )


def draw_sums(shape: Shape, rng: Generator, dtype: np.dtype[Any]) -> np.ndarray:
    """Draw sums of products, or biases to add to them: past 8, 16, 24 or 32 bits, but far from overflowing."""
    reach = 2 ** int(rng.choice([12, 12, 18, 26, *[34, 34] * (dtype.itemsize == 8)]))
    return np.asarray(rng.integers(-reach, reach, shape))


def _large_integers(rng: Generator, setting: Setting, low: int, high: int) -> np.ndarray:
    """Past what a float32 or a float64 holds exactly. Narrow ones are all near one end, where sums overflow."""
    low, high = integer_range(setting.dtype)
    if is_narrow(setting.dtype):
        eighth = (high - low) // 8
        return _between(rng, setting, *((low, low + eighth) if low and rng.random() < 0.4 else (high - eighth, high)))
    if not low and rng.random() < 0.4:
        return _between(rng, setting, low, high)
    wide = _between(rng, setting, low // 8, high // 8)
    bits = 8 * setting.dtype.itemsize - 4
    kept = rng.choice([n for n in (17, 26, 28, 40, 60, 60) if n <= bits], setting.shape if rng.random() < 0.4 else None)
    return np.asarray(wide >> np.asarray(bits - kept, wide.dtype))


def _midway(rng: Generator, setting: Setting) -> np.ndarray:
    """Odd multiples of several powers of two, so that some lie midway between the steps of any such scale."""
    return np.asarray((2 * rng.integers(-60, 60, setting.shape) + 1) / 2.0 ** rng.integers(1, 9, setting.shape))


def _edges(rng: Generator, setting: Setting) -> np.ndarray:
    """The call's own numbers, the bends of common activations, and the ends of the ranges that floats convert to."""
    import ml_dtypes

    marks = [sign * mark for mark in setting.marks if abs(mark) < 1e4 for sign in (1, 1, -1)]
    usual = [0, 0, -0.0, 1, -1, 3, -3, 6, 0.5, -0.5]
    ends = [127, 127.5, 128, -128, -128.5, -129, 255, 255.5, 256] * int(rng.random() < 0.4)
    # Adding a half rounds these: the number just below it, and an odd one where floats are whole.
    digits = ml_dtypes.finfo(setting.dtype).nmant
    traps = [sign * x for x in (0.5 - 2.0 ** -(digits + 2), 2.0**digits + 1) for sign in (1, -1)]
    return np.asarray(rng.choice([*marks, *usual, *ends, *traps * int(rng.random() < 0.5)], setting.shape))


def _on_marks(rng: Generator, setting: Setting) -> np.ndarray:
    """The call's own floats, and small whole numbers, whose ratios are such floats too."""
    marks = [mark for mark in setting.marks if type(mark) is float and abs(mark) < 1e4]
    return np.asarray(rng.choice([*marks, 0.0, 1, 2] if rng.random() < 0.5 else [0.0, 0, 1, 1, 2], setting.shape))


def _integer_edges(rng: Generator, setting: Setting, low: int, high: int) -> np.ndarray:
    low, high = integer_range(setting.dtype)
    edges = np.array([low, low, low + 1, high - 1, high, high, 0, 1, max(low, -1)], setting.dtype)
    return np.asarray(rng.choice(edges, setting.shape))


def _alike(rng: Generator, setting: Setting) -> np.ndarray:
    """One sign and nearly one size, with which sums grow fastest."""
    return np.asarray(rng.choice([1, 100, 100, -100]) * rng.uniform(1, rng.choice([1, 1.1]), setting.shape))


def _at_one_end(rng: Generator, setting: Setting, low: int, high: int) -> np.ndarray:
    end = low if low and rng.random() < 0.6 else high
    return np.where(rng.random(setting.shape) < rng.choice([1, 0.9, 0.8]), end, _between(rng, setting, low, high))


def _sparse(rng: Generator, dense: np.ndarray) -> np.ndarray:
    return np.asarray(dense * (rng.random(dense.shape) < rng.choice([0.5, 0.5, 0.1, 0])))


def _sorted(rng: Generator, numbers: np.ndarray) -> np.ndarray:
    """The extremes lie together at the ends, and a running maximum changes at every step or at none."""
    return np.sort(numbers, axis=None)[:: rng.choice([1, -1])].reshape(numbers.shape)


def _not_finite(rng: Generator, setting: Setting) -> np.ndarray:
    special = rng.choice([np.nan, np.inf, -np.inf], setting.shape)
    return np.where(rng.random(setting.shape) < 0.2, special, _ordinary(rng, setting))


def _lower(rng: Generator, setting: Setting, low: int, high: int) -> np.ndarray:
    return _between(rng, setting, low, -1 if low else high // 2)


def _upper(rng: Generator, setting: Setting, low: int, high: int) -> np.ndarray:
    return _between(rng, setting, 1, high)


def _tiny(rng: Generator, setting: Setting, low: int, high: int) -> np.ndarray:
    return _between(rng, setting, max(low, -2), min(high, 2))


def _bits(rng: Generator, setting: Setting, low: int, high: int) -> np.ndarray:
    return _between(rng, setting, 0, 1)


ORDINARY = Pattern("ordinary", _ordinary, _between, weight=4, gentle=True)
POSITIVE = Pattern("all positive", _positive, _upper, gentle=True)
LARGE = Pattern("large", _large, _large_integers, weight=2)
EXTREME = Pattern("at one end", _alike, _at_one_end, weight=1.5, at_one_end=True)
PATTERNS = (
    ORDINARY,
    Pattern("ties", _tied, _tied_integers, weight=2, gentle=True, exact_scales=True),
    Pattern("midway", _midway, _between, weight=1.5, exact_scales=True),
    Pattern("all negative", lambda rng, setting: -_positive(rng, setting), _lower, weight=1.5, gentle=True),
    POSITIVE,
    LARGE,
    Pattern("small", lambda rng, setting: _ordinary(rng, setting) * rng.choice([1e-2, 1e-3]), _tiny),
    EXTREME,
    Pattern("at thresholds", _on_marks, _tiny),
    Pattern("edges", _edges, _integer_edges, weight=1.5),
    Pattern("far from 0", lambda rng, setting: _ordinary(rng, setting) + rng.choice([-100, 30, 1000]), _upper),
    Pattern(
        "sorted",
        lambda rng, setting: _sorted(rng, _positive(rng, setting) * rng.choice([1, -1])),
        lambda rng, *arguments: _sorted(rng, _between(rng, *arguments)),
    ),
    Pattern(
        "zeros",
        lambda rng, setting: _sparse(rng, _ordinary(rng, setting)),
        lambda rng, *arguments: _sparse(rng, _between(rng, *arguments)),
        gentle=True,
    ),
)
NOT_FINITE = Pattern("not finite", _not_finite, _between, weight=5)

# For the inputs that refuse other numbers, as those of `acos`, `acosh` and a shift do.
FRACTIONS = Pattern("fractions", lambda rng, setting: rng.uniform(0.125, 0.875, setting.shape), _bits)
WHOLE = Pattern("whole numbers", lambda rng, setting: rng.integers(-3, 4, setting.shape) * 1.0, _tiny)
NARROWER = (
    POSITIVE,
    WHOLE,
    Pattern("within 1", lambda rng, setting: rng.uniform(-0.93, 0.93, setting.shape), _tiny),
    Pattern("above 1", lambda rng, setting: 1 + _positive(rng, setting), lambda r, s, *_: _between(r, s, 0, 7)),
    FRACTIONS,
)
ONES = Pattern("ones", lambda rng, setting: np.full(setting.shape, 1.0), lambda r, s, *_: _between(r, s, 1, 1))
FIRST = Pattern("first", lambda rng, setting: np.full(setting.shape, 0.5), lambda r, s, *_: _between(r, s, 0, 0))
