"""Dims: integer polynomials in normal form, over names and terms such as floordiv and min.

The arithmetic that makes new terms is in `algebra`, and proofs are in `bounds`.
"""

import itertools
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, NoReturn, SupportsIndex, TypeAlias

import numpy as np

from opreg.base.errors import ArgumentError, FrozenError, InvalidValueError, UndecidedError, brief
from opreg.base.limits import check_limit
from opreg.shapes.assuming import caller, guide, guide_of_caller

PLAIN_NAME = re.compile(r"[A-Za-z_?][\w.?]*", re.ASCII)
_AS_VALUE = "make a tensor of it with opreg.dim_as_value(dim).astype(dtype)"
_INFIX = {"floordiv": "//", "mod": "%", "or": "or"}

Bound: TypeAlias = int | float
"""An integer, or an infinity."""
Range: TypeAlias = tuple[int, int | None]
"""The least size, and the greatest or None."""
Bounds: TypeAlias = Mapping[str, Range]
"""The ranges of some names."""


class Atom:
    """A factor that polynomial arithmetic cannot open: a name, or a function of dims.

    Its text is its identity. `low` and `high` bound its value.
    """

    __slots__ = ("args", "depth", "high", "kind", "low", "name", "size", "text")

    def __init__(self, kind: str, args: "tuple[DimLike, ...]", low: Bound, high: Bound, name: str = "") -> None:
        self.kind, self.args, self.low, self.high, self.name = kind, args, low, high, name
        self.size: int = 1 + sum(map(size_of, args))
        self.depth: int = 1 + max((arg.depth for arg in args if isinstance(arg, Dim)), default=0)
        if kind == "name":
            plain = PLAIN_NAME.fullmatch(name) and name not in ("or", "inf", "nan")
            self.text = name if plain else json.dumps(name, ensure_ascii=not name.isprintable())
            return
        check_limit("dim_size", self.size, "the size of a dim expression")
        check_limit("nesting", self.depth, "the depth of a dim expression")
        if kind in _INFIX:
            self.text = f"({_operand(args[0])} {_INFIX[kind]} {_operand(args[1])})"
        else:
            self.text = f"{kind}({', '.join(map(str, args))})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __lt__(self, other: "Atom") -> bool:
        return self.text < other.text


Monomial: TypeAlias = tuple[Atom, ...]
Terms: TypeAlias = Mapping[Monomial, int]


class Dim:
    """A symbolic integer. `Dim("n")` is a size of at least 0; arithmetic gives an `int` where it is constant.

    `min` and `max` bound the name: proofs use them, and a run checks them. `==` compares structure, and leaves out
    bounds. `<` and its kin give a proved answer or raise UndecidedError.

    >>> n = Dim("n")
    >>> (n + 4) - n, (2 * n + 3) // 2, (n + 1) // 2
    (4, n + 1, (n + 1) // 2)
    >>> Dim("h", min=4) // 4 > 0
    True
    """

    __slots__ = ("_bounds", "_names", "_text", "depth", "size", "terms")
    # NumPy scalars leave their arithmetic with a Dim to it.
    __array_priority__ = 100

    terms: Terms
    """The polynomial: the integer factor of each product of atoms. An atom has a `kind`, and a `name` or `args`."""
    size: int
    depth: int
    _text: str
    # These two are filled in at first use.
    _names: tuple[str, ...]
    _bounds: Bounds

    def __init__(self, name: str, *, min: int = 0, max: int | None = None) -> None:
        if not isinstance(name, str) or not name:
            raise ArgumentError(f"a dim's name is a string that is not empty, got {brief(name)}")
        self._fill({(Atom("name", (), *_checked_range(name, min, max), str(name)),): 1})

    def _fill(self, terms: Terms) -> None:
        size = depth = 0
        for atoms, factor in terms.items():
            if factor.bit_length() > 4096:
                check_limit("dim_size", abs(factor), "a number in a dim expression")
            size += 1 + factor.bit_length() // 64
            for atom in atoms:
                size, depth = size + atom.size, max(depth, atom.depth)
        if size > 2:
            check_limit("dim_size", size, "the size of a dim expression")
        fill = object.__setattr__
        fill(self, "terms", terms)
        fill(self, "size", size)
        fill(self, "depth", depth)
        fill(self, "_text", _format(terms))

    @property
    def atom(self) -> Atom | None:
        """The single factor that this dim consists of, if it does."""
        if len(self.terms) == 1:
            [(atoms, factor)] = self.terms.items()
            if factor == 1 and len(atoms) == 1:
                return atoms[0]
        return None

    @property
    def name(self) -> str | None:
        """The name, if this dim is a bare name."""
        atom = self.atom
        return atom.name if atom is not None and atom.kind == "name" else None

    @property
    def names(self) -> tuple[str, ...]:
        """Every name in this dim."""
        try:
            return self._names
        except AttributeError:
            object.__setattr__(self, "_names", tuple(dict.fromkeys(atom.name for atom in name_atoms(self))))
            return self._names

    @property
    def bounds(self) -> Bounds:
        """For each of its names that has bounds, the least size, and the greatest or None."""
        try:
            return self._bounds
        except AttributeError:
            found = (
                (a.name, (int(max(a.low, 0)), None if a.high == math.inf else int(a.high))) for a in name_atoms(self)
            )
            object.__setattr__(self, "_bounds", MappingProxyType(intersection(found)))
            return self._bounds

    @property
    def min(self) -> int | None:
        """A number that it is never below, or None if none is known."""
        low = bounds.interval(self)[0]
        return low if isinstance(low, int) else None

    @property
    def max(self) -> int | None:
        """A number that it is never above, or None if none is known."""
        high = bounds.interval(self)[1]
        return high if isinstance(high, int) else None

    def __str__(self) -> str:
        return self._text

    __repr__ = __str__

    def __eq__(self, other: object) -> bool:
        if guide.get() and guide_of_caller() and isinstance(other, _OPERANDS):
            return _decided(bounds.prove_eq(self, _plain(other)), f"{self} == {other}")
        if isinstance(other, Dim):
            return self._text == other._text
        # A graph value compares itself with a dim.
        return False if isinstance(other, _OPERANDS) else NotImplemented

    def __hash__(self) -> int:
        # A set or a dict would miss an equal integer without ever comparing.
        if guide.get() and not caller().startswith("opreg."):
            raise UndecidedError(f"the dim {self} has no value until the graph runs")
        return hash(self._text)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise FrozenError("a Dim is immutable")

    def __reduce__(self) -> tuple[Any, ...]:
        return from_terms, (dict(self.terms),)

    def __add__(self, other: "Operand") -> "DimLike":
        if type(other) is int:
            # The constant comes last, so the terms stay in order.
            terms = {atoms: factor for atoms, factor in self.terms.items() if atoms}
            constant = self.terms.get((), 0) + other
            return _from_ordered(terms | {(): constant} if constant else terms) if other else self
        return total([self, _plain(other)]) if isinstance(other, _OPERANDS) else NotImplemented

    __radd__ = __add__

    def __mul__(self, other: "Operand") -> "DimLike":
        if not isinstance(other, _OPERANDS):
            return NotImplemented
        other = _plain(other)
        if other == 1:
            return self
        theirs = terms_of(other)
        check_limit("dim_size", len(self.terms) * len(theirs), "the size of a dim expression")
        product: dict[Monomial, int] = {}
        for (left, a), (right, b) in itertools.product(self.terms.items(), theirs.items()):
            atoms = tuple(sorted(left + right))
            product[atoms] = product.get(atoms, 0) + a * b
        return from_terms(product)

    __rmul__ = __mul__

    def __neg__(self) -> "DimLike":
        return _from_ordered({atoms: -factor for atoms, factor in self.terms.items()})

    def __pos__(self) -> "Dim":
        return self

    def __abs__(self) -> "DimLike":
        return algebra.dim_max(self, -self)

    def __sub__(self, other: "Operand") -> "DimLike":
        return self + -_plain(other) if isinstance(other, _OPERANDS) else NotImplemented

    def __rsub__(self, other: "Operand") -> "DimLike":
        return -self + _plain(other) if isinstance(other, _OPERANDS) else NotImplemented

    def __pow__(self, exponent: int) -> "DimLike":
        if isinstance(exponent, float) or (isinstance(exponent, int) and exponent < 0):
            raise ArgumentError(f"the dim {self} is an integer, which its power {exponent} is not; {_AS_VALUE}")
        if not isinstance(exponent, int):
            return NotImplemented
        check_limit("dim_size", exponent, "the exponent of a dim")
        return product([self] * exponent)

    def __floordiv__(self, other: "Operand") -> "DimLike":
        return algebra.floordiv(self, _plain(other)) if isinstance(other, _OPERANDS) else NotImplemented

    def __rfloordiv__(self, other: "Operand") -> "DimLike":
        return algebra.floordiv(_plain(other), self) if isinstance(other, _OPERANDS) else NotImplemented

    def __mod__(self, other: "Operand") -> "DimLike":
        return algebra.mod(self, _plain(other)) if isinstance(other, _OPERANDS) else NotImplemented

    def __rmod__(self, other: "Operand") -> "DimLike":
        return algebra.mod(_plain(other), self) if isinstance(other, _OPERANDS) else NotImplemented

    def __truediv__(self, other: object) -> Any:
        if not isinstance(other, Dim | int | float | np.number):
            return NotImplemented
        raise ArgumentError(f"the dim {self} is an integer; divide it with // or opreg.ceil_div, or {_AS_VALUE}")

    __rtruediv__ = __truediv__

    def __divmod__(self, other: "Operand") -> "tuple[DimLike, DimLike]":
        return self // other, self % other

    def __le__(self, other: "DimLike") -> bool:
        if not isinstance(other, _ORDERED):
            return NotImplemented
        return _decided(bounds.prove_le(self, other), f"{self} <= {other}")

    def __lt__(self, other: "DimLike") -> bool:
        if not isinstance(other, _ORDERED):
            return NotImplemented
        return _decided(bounds.prove_le(self + 1, other), f"{self} < {other}")

    def __ge__(self, other: "DimLike") -> bool:
        if not isinstance(other, _ORDERED):
            return NotImplemented
        return _decided(bounds.prove_le(other, self), f"{self} >= {other}")

    def __gt__(self, other: "DimLike") -> bool:
        if not isinstance(other, _ORDERED):
            return NotImplemented
        return _decided(bounds.prove_le(other + 1, self), f"{self} > {other}")

    def __bool__(self) -> bool:
        return not _decided(bounds.prove_eq(self, 0), f"{self} is zero")

    def __index__(self) -> int:
        raise UndecidedError(f"the dim {self} has no value until the graph runs")


DimLike: TypeAlias = int | Dim
"""A size: an integer, or a symbolic one."""
Operand: TypeAlias = int | Dim | np.integer[Any]
_OPERANDS = (int, Dim, np.integer)
_ORDERED = (*_OPERANDS, float)


def _checked_range(name: str, low: object, high: object) -> tuple[Bound, Bound]:
    def size(bound: object) -> int:
        if isinstance(bound, bool) or not isinstance(bound, int | np.integer):
            raise ArgumentError(f"a bound of the dim {name!r} is an integer, got {brief(bound)}")
        if not 0 <= int(bound) < 2**64:
            raise InvalidValueError(f"a bound of the dim {name!r} is a size from 0 to 2**64 - 1, got {brief(bound)}")
        return int(bound)

    least, most = size(low), math.inf if high is None else size(high)
    if least > most:
        raise InvalidValueError(f"the dim {name!r} cannot be at least {least} and at most {most}")
    return least, most


def intersection(ranges: Iterable[tuple[str, Range]]) -> dict[str, Range]:
    """Return for each name the range that all of its ranges share. One that allows every size is left out."""
    shared: dict[str, Range] = {}
    for name, (low, high) in ranges:
        if low or high is not None:
            least, most = shared.get(name, (low, high))
            shared[name] = max(least, low), high if most is None else most if high is None else min(most, high)
    return shared


def _plain(value: SupportsIndex) -> DimLike:
    return value if isinstance(value, Dim) else int(value)


def _decided(answer: bool | None, question: str) -> bool:
    if answer is None:
        if assume := guide_of_caller(2):
            return assume(question)
        raise UndecidedError(
            f"whether {question} is not known until the graph runs; use opreg.prove_le, prove_eq, dim_min or dim_max"
        )
    return answer


def terms_of(dim: DimLike) -> Terms:
    return dim.terms if isinstance(dim, Dim) else {(): int(dim)}


def size_of(dim: DimLike) -> int:
    return dim.size if isinstance(dim, Dim) else 1 + dim.bit_length() // 64


def from_terms(terms: Terms) -> DimLike:
    """Bring terms into normal form: no zero factor, highest degree first, and an int if constant."""
    kept = sorted((term for term in terms.items() if term[1]), key=lambda term: (-len(term[0]), term[0]))
    if not kept or not kept[0][0]:
        return terms.get((), 0)
    return _from_ordered(dict(kept))


def from_atom(atom: Atom) -> Dim:
    return _from_ordered({(atom,): 1})


def _from_ordered(terms: Terms) -> Dim:
    dim = Dim.__new__(Dim)
    dim._fill(terms)
    return dim


def total(dims: Iterable[DimLike]) -> DimLike:
    """Add dims."""
    terms: dict[Monomial, int] = {}
    for dim in dims:
        for atoms, factor in terms_of(dim).items():
            terms[atoms] = terms.get(atoms, 0) + factor
    return from_terms(terms)


def product(dims: Iterable[DimLike]) -> DimLike:
    """Multiply dims."""
    result: DimLike = 1
    for dim in dims:
        result = result * dim
    return result


def name_atoms(dim: DimLike) -> Iterator[Atom]:
    for atoms in terms_of(dim):
        for atom in atoms:
            if atom.kind == "name":
                yield atom
            for arg in atom.args:
                yield from name_atoms(arg)


_serial = itertools.count()


def unknown_dim(at_most: DimLike | None = None, *, signed: bool = False) -> Dim:
    """Return a fresh dim for a size that depends on data. A graph names it after its tensor and axis.

    A run checks the size against `at_most`. A signed dim stands for an integer that may be negative.
    """
    high = at_most if type(at_most) is int else math.inf
    prefix = "?signed" if signed else "?"
    return from_atom(Atom("name", (), -math.inf if signed else 0, high, f"{prefix}{next(_serial)}"))


def is_unknown(dim: DimLike) -> bool:
    """Say whether a dim involves a fresh dim that no graph has named."""
    return isinstance(dim, Dim) and "?" in dim._text and any(_FRESH.fullmatch(name) for name in dim.names)


_FRESH = re.compile(r"\?(signed)?\d+")


def _operand(dim: DimLike) -> str:
    if isinstance(dim, Dim):
        return atom.text if (atom := dim.atom) else f"({dim})"
    return str(dim) if dim >= 0 else f"({dim})"


def _format(terms: Terms) -> str:
    text = ""
    for atoms, factor in terms.items():
        factors = [atom.text for atom in atoms]
        if abs(factor) != 1 or not atoms:
            factors.insert(0, str(abs(factor)))
        elif len(terms) == 1 == len(atoms) == factor and atoms[0].kind in _INFIX:
            return factors[0][1:-1]
        sign = (" - " if factor < 0 else " + ") if text else "-" * (factor < 0)
        text += sign + "*".join(factors)
    return text


from opreg.shapes import algebra, bounds  # noqa: E402  (they build on Dim, and Dim's operators on them)
