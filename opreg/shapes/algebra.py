"""The functions of dims that are not polynomials, simplified as they are made, and substitution."""

import functools
import math
from collections import Counter
from collections.abc import Callable, Mapping

from opreg.base.errors import DimDivisionError, ShapeError
from opreg.shapes.bounds import interval, prove_eq, prove_le
from opreg.shapes.dims import Atom, Bound, Dim, DimLike, from_atom, from_terms, product, terms_of, total

INF = math.inf


def floordiv(a: DimLike, b: DimLike) -> DimLike:
    if b == 0:
        raise DimDivisionError(f"{a} is divided by zero")
    if isinstance(a, Dim) and b == 1:
        return a
    if isinstance(b, Dim):
        a, b = _cancel(a, b)
    if isinstance(b, Dim):
        if (quotient := _multiple(a, b)) is not None:
            return quotient
        natural = interval(a)[0] >= 0 and interval(b)[0] >= 0
        return from_atom(Atom("floordiv", (a, b), 0 if natural else -INF, interval(a)[1] if natural else INF))
    if not isinstance(a, Dim):
        return a // b
    if b < 0:
        return floordiv(-a, -b)
    whole = from_terms({atoms: factor // b for atoms, factor in a.terms.items()})
    return whole + _divide_rest(from_terms({atoms: factor % b for atoms, factor in a.terms.items()}), b)


def _divide_rest(rest: DimLike, divisor: int) -> DimLike:
    """Divide a polynomial whose factors all lie in [0, divisor)."""
    if not isinstance(rest, Dim):
        return 0
    common = math.gcd(divisor, *(factor for atoms, factor in rest.terms.items() if atoms))
    if common > 1:
        return floordiv(from_terms({atoms: f // common for atoms, f in rest.terms.items()}), divisor // common)
    for atoms, factor in rest.terms.items():
        if factor == 1 and len(atoms) == 1 and atoms[0].kind == "floordiv":
            inner, by = atoms[0].args
            if isinstance(by, int):
                # (x // c + y) // d is (x + c*y) // (c*d), which keeps a chain of strides flat.
                return floordiv(inner + by * from_terms({**rest.terms, atoms: 0}), by * divisor)
    low, high = (bound // divisor if isinstance(bound, int) else bound for bound in interval(rest))
    return int(low) if low == high else from_atom(Atom("floordiv", (rest, divisor), low, high))


def _cancel(a: DimLike, b: Dim) -> tuple[DimLike, DimLike]:
    """Take out of both what all their terms share."""
    if a == 0:
        return 0, 1
    terms = [*terms_of(a).items(), *b.terms.items()]
    shared = functools.reduce(Counter.__and__, (Counter(atoms) for atoms, _ in terms))
    common = math.gcd(*(factor for _, factor in terms))
    a, smaller = (
        from_terms({tuple((Counter(atoms) - shared).elements()): f // common for atoms, f in terms_of(dim).items()})
        for dim in (a, b)
    )
    return a, smaller


def _multiple(a: DimLike, b: Dim) -> DimLike | None:
    """Return `a / b` where long division leaves nothing over."""
    lead, lead_factor = next(iter(b.terms.items()))
    quotient: DimLike = 0
    for _ in terms_of(a):
        atoms, factor = next(iter(terms_of(a).items()))
        if factor % lead_factor or Counter(lead) - Counter(atoms):
            return None
        part = from_terms({tuple((Counter(atoms) - Counter(lead)).elements()): factor // lead_factor})
        quotient, a = quotient + part, a - part * b
        if a == 0:
            return quotient
    return None


def mod(a: DimLike, b: DimLike) -> DimLike:
    quotient = floordiv(a, b)
    if not isinstance(quotient, Dim) or a == quotient * b:
        return a - quotient * b
    if isinstance(b, Dim):
        low, high = interval(b)
        return from_atom(Atom("mod", (a, b), 0 if low >= 0 else -INF, max(high - 1, 0)))
    if b < 0:
        return -mod(-a, -b)
    for atoms, factor in terms_of(a).items():
        if len(atoms) == 1 and atoms[0].kind == "mod" and isinstance(by := atoms[0].args[1], int) and by % b == 0:
            # That remainder differs from its dividend by a multiple of b.
            return mod(from_terms({**terms_of(a), atoms: 0}) + factor * atoms[0].args[0], b)
    rest = from_terms({atoms: factor % b for atoms, factor in terms_of(a).items()})
    return from_atom(Atom("mod", (rest, b), 0, b - 1)) if isinstance(rest, Dim) else rest


def ceil_div(a: DimLike, b: DimLike) -> DimLike:
    """Divide and round up."""
    return -floordiv(-a, b) if isinstance(b, Dim) or b < 0 else floordiv(a + b - 1, b)


def dim_min(*dims: DimLike) -> DimLike:
    """Return the least of some dims.

    >>> dim_min(Dim("n"), 10**9), dim_min(Dim("n"), Dim("n") + 1)
    (min(1000000000, n), n)
    """
    return _extreme("min", min, dims, prove_le)


def dim_max(*dims: DimLike) -> DimLike:
    """Return the greatest of some dims."""
    return _extreme("max", max, dims, lambda a, b: prove_le(b, a))


def _extreme(
    kind: str,
    pick: Callable[[list[Bound]], Bound],
    dims: tuple[DimLike, ...],
    beats: Callable[[DimLike, DimLike], bool | None],
) -> DimLike:
    if Dim not in map(type, dims):
        return int(pick([int(dim) for dim in dims]))
    kept: list[DimLike] = []
    for dim in _flatten(kind, dims):
        if not any(beats(other, dim) for other in kept):
            kept = [other for other in kept if not beats(dim, other)] + [dim]
    if len(kept) == 1:
        return kept[0]
    lows, highs = zip(*map(interval, kept))
    return from_atom(Atom(kind, tuple(kept), pick(list(lows)), pick(list(highs))))


def _flatten(kind: str, dims: tuple[DimLike, ...]) -> list[DimLike]:
    flat: set[DimLike] = set()
    for dim in dims:
        atom = dim.atom if isinstance(dim, Dim) else None
        flat.update(atom.args if atom and atom.kind == kind else [dim if isinstance(dim, Dim) else int(dim)])
    return sorted(flat, key=str)


def dim_broadcast(*dims: DimLike) -> DimLike:
    """Return the size that some sizes broadcast to, in every run where they do.

    >>> dim_broadcast(Dim("n"), 1), dim_broadcast(Dim("n"), 3), dim_broadcast(Dim("n"), Dim("m"))
    (n, 3, broadcast(m, n))
    """
    others = [dim for dim in dims if type(dim) is not int or dim != 1]
    if others and others.count(others[0]) == len(others):
        return others[0] if isinstance(others[0], Dim) else int(others[0])
    sizes = [dim for dim in _flatten("broadcast", dims) if dim != 1]
    sizes = [dim for dim in sizes if not any(_yields_to(dim, other) for other in sizes)]
    if len(sizes) <= 1:
        return sizes[0] if sizes else 1
    # A size that is never 1 cannot stretch, so it is the result.
    fixed = sorted((dim for dim in sizes if prove_eq(dim, 1) is False), key=lambda dim: isinstance(dim, Dim))
    if any(prove_eq(fixed[0], other) is False for other in fixed[1:]):
        raise ShapeError(f"the sizes {' and '.join(map(str, fixed))} do not broadcast")
    if fixed:
        return fixed[0]
    lows, highs = zip(*map(interval, sizes))
    return from_atom(Atom("broadcast", tuple(sizes), max(lows) if min(lows) >= 1 else 0, max(highs)))


def _yields_to(dim: DimLike, size: DimLike) -> bool:
    """Say whether `dim` is `size or other`, or `min(size, limit)` with a limit above 0. Both broadcast to `size`."""
    atom = dim.atom if isinstance(dim, Dim) else None
    if atom is None or not isinstance(size, Dim) or size not in atom.args:
        return False
    if atom.kind == "or":
        return atom.args[0] == size
    return atom.kind == "min" and all(arg == size or prove_le(1, arg) for arg in atom.args)


def _vanishes_with(b: DimLike, a: Dim) -> bool:
    """Say whether `b` is 0 wherever `a` is."""
    if b == 0 or _multiple(b, a) is not None:
        return True
    [atoms, *others] = a.terms
    try:
        return not others and all(
            atom.low > 0 or (atom.kind == "name" and substitute_dim(b, {atom.name: 0}) == 0) for atom in atoms
        )
    except ShapeError:
        return False


def dim_or(a: DimLike, b: DimLike) -> DimLike:
    """Return `a`, or `b` where `a` is 0, as Python's `a or b` does."""
    zero = prove_eq(a, 0)
    if zero is not None or not isinstance(a, Dim):
        return b if zero else a
    if _vanishes_with(b, a):
        return a
    (low, high), (other_low, other_high) = interval(a), interval(b)
    return from_atom(Atom("or", (a, b), min(low or 1, other_low), max(high, other_high)))


FUNCTIONS: dict[str, Callable[..., DimLike]] = {
    "floordiv": floordiv,
    "mod": mod,
    "min": dim_min,
    "max": dim_max,
    "broadcast": dim_broadcast,
    "or": dim_or,
}


def substitute_dim(dim: DimLike, values: Mapping[str, DimLike]) -> DimLike:
    """Replace names in a dim by other dims, and simplify."""
    if not isinstance(dim, Dim):
        return dim

    def replaced(atom: Atom) -> DimLike:
        if atom.kind != "name":
            return FUNCTIONS[atom.kind](*(substitute_dim(arg, values) for arg in atom.args))
        value = values.get(atom.name)
        return from_atom(atom) if value is None else value if isinstance(value, Dim) else int(value)

    return total(factor * product(map(replaced, atoms)) for atoms, factor in dim.terms.items())


def evaluate_dim(dim: DimLike | str, values: Mapping[str, int]) -> int | None:
    """Return a dim's value, or None if it needs more than these names.

    >>> evaluate_dim(Dim("n") * 2 + 1, {"n": 3})
    7
    """
    result = substitute_dim(Dim(dim) if isinstance(dim, str) else dim, values)
    return None if isinstance(result, Dim) else result
