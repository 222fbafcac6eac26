"""The elementary functions of float32 vectors, each within a few units in the last place."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from opreg_llvm.codegen.builder import Function, Value, filled, like, mangled, width_of
from opreg_ops.helpers.polynomials import ERF

# Adding this rounds a float32 to a whole number, which its low bits then hold.
_ROUNDER, _ROUNDER_BITS = 1.5 * 2**23, 0x4B400000
# The first part of log(2) has few enough bits that its multiples are exact.
_LOG2_HIGH = 355 / 512
_LOG2_LOW = math.log(2) - _LOG2_HIGH
_ROOT_HALF_BITS = 0x3F3504F3


@dataclass(frozen=True)
class Floats:
    """A vector, with Python's operators."""

    f: Function
    value: Value

    def of(self, other: "Floats | Value | float") -> "Floats":
        if isinstance(other, Floats):
            return other
        return Floats(self.f, other if isinstance(other, Value) else filled(self.value.type, other))

    def __add__(self, other: "Floats | float") -> "Floats":
        return self.of(self.f.binary("fadd", self.value, self.of(other).value))

    def __sub__(self, other: "Floats | float") -> "Floats":
        return self.of(self.f.binary("fsub", self.value, self.of(other).value))

    def __mul__(self, other: "Floats | float") -> "Floats":
        return self.of(self.f.binary("fmul", self.value, self.of(other).value))

    def __truediv__(self, other: "Floats | float") -> "Floats":
        return self.of(self.f.binary("fdiv", self.value, self.of(other).value))

    def call(self, name: str, *others: "Floats | float") -> "Floats":
        type_, values = self.value.type, [self.of(other).value for other in others]
        return self.of(self.f.intrinsic(type_, f"{name}.{mangled(type_)}", self.value, *values))

    def times_plus(self, factor: "Floats | float", term: "Floats | float") -> "Floats":
        return self.call("fma", factor, term)

    def choose(self, test: str, bound: float, chosen: "Floats | float", other: "Floats | float") -> "Floats":
        condition = self.f.compare(f"fcmp {test}", self.value, self.of(bound).value)
        return self.of(self.f.select(condition, self.of(chosen).value, self.of(other).value))

    def at_most(self, bound: float) -> "Floats":
        return self.choose("ogt", bound, bound, self)

    def polynomial(self, coefficients: Iterable[float]) -> "Floats":
        """The highest power's coefficient comes first."""
        first, *rest = map(float, coefficients)
        total = self.of(first)
        for coefficient in rest:
            total = total.times_plus(self, coefficient)
        return total

    def bits(self) -> Value:
        return self.f.convert("bitcast", self.value, like(self.value.type, "i32"))

    def from_bits(self, bits: Value) -> "Floats":
        return self.of(self.f.convert("bitcast", bits, self.value.type))


def _integers(f: Function, op: str, x: Value, number: int) -> Value:
    return f.binary(op, x, filled(x.type, number))


def _power_of_two(x: Floats, exponent: Value) -> Floats:
    return x.from_bits(_integers(x.f, "shl", _integers(x.f, "add", exponent, 127), 23))


def _split_exponential(x: Floats) -> tuple[Value, Floats]:
    """Return the integer n and the small number t for which exp(x) = 2**n * (1 + t)."""
    shifted = x.times_plus(1 / math.log(2), _ROUNDER)
    whole = shifted - _ROUNDER
    rest = whole.times_plus(-_LOG2_LOW, whole.times_plus(-_LOG2_HIGH, x))
    series = rest.polynomial(1 / math.factorial(power) for power in range(7, 1, -1))
    return _integers(x.f, "sub", shifted.bits(), _ROUNDER_BITS), (rest * rest).times_plus(series, rest)


def exp(x: Floats) -> Floats:
    # Some processors take a hundred times as long over a product that underflows, as masked scores would.
    exponent, small = _split_exponential(x.choose("olt", -104, 0, x.at_most(89)))
    return x.choose("olt", -104, 0, _times_power_of_two(small + 1, exponent))


def _times_power_of_two(x: Floats, exponent: Value) -> Floats:
    if width_of(exponent.type) == 16:
        # Only AVX-512 has such vectors, and it has an instruction for this.
        return x.of(x.f.intrinsic(x.value.type, "ldexp.v16f32.v16i32", x.value, exponent))
    # Two factors reach both the subnormal numbers and infinity.
    half = _integers(x.f, "ashr", exponent, 1)
    return x * _power_of_two(x, half) * _power_of_two(x, x.f.binary("sub", exponent, half))


def tanh(x: Floats) -> Floats:
    exponent, small = _split_exponential(x.call("fabs").at_most(10) * 2)
    power = _power_of_two(x, exponent)
    less_one = small.times_plus(power, power - 1)
    return (less_one / (less_one + 2)).call("copysign", x)


def log(x: Floats) -> Floats:
    f, tiny = x.f, 2.0**-126
    normal = x.choose("olt", tiny, x * 2**23, x)
    # x is 2**exponent * mantissa, with the mantissa within a factor of the root of 2 from 1.
    exponent = _integers(f, "ashr", _integers(f, "sub", normal.bits(), _ROOT_HALF_BITS), 23)
    mantissa = x.from_bits(f.binary("sub", normal.bits(), _integers(f, "shl", exponent, 23)))
    whole = x.of(f.convert("sitofp", exponent, x.value.type)) - x.choose("olt", tiny, 23, 0)
    ratio = (mantissa - 1) / (mantissa + 1)
    series = ratio * (ratio * ratio).polynomial(2 / power for power in range(9, 0, -2))
    result = whole.times_plus(_LOG2_HIGH, whole.times_plus(_LOG2_LOW, series))
    return x.choose("ult", 0, math.nan, x.choose("oeq", 0, -math.inf, x.choose("oeq", math.inf, x, result)))


def erf(x: Floats) -> Floats:
    x = x.choose("olt", -5, -5, x).at_most(5)
    ratio = x * (x * x).polynomial(ERF)
    return ratio / ratio.times_plus(ratio, 1).call("sqrt")
