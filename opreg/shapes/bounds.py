"""Proofs about dims. Each answers yes, no, or None for unknown."""

import math
from collections.abc import Iterator
from functools import lru_cache

from opreg.shapes.assuming import guide_of_caller
from opreg.shapes.dims import Atom, Bound, Dim, DimLike, from_terms
from opreg.shapes.remainders import rounding_spelled_out

# How many terms a proof may replace by their bounds, one after another, and how many tries it gets in all.
_DEPTH, _TRIES = 4, 40


def interval(dim: DimLike, most: Bound = math.inf) -> tuple[Bound, Bound]:
    """Return bounds on a dim, from the bounds of its factors. No name is taken to stand for more than `most`."""
    if not isinstance(dim, Dim):
        return dim, dim
    lows: list[Bound] = []
    highs: list[Bound] = []
    for atoms, factor in dim.terms.items():
        low: Bound = factor
        high: Bound = factor
        for atom in atoms:
            corners = [_times(a, b) for a in (low, high) for b in (atom.low, _highest(atom, most))]
            low, high = min(corners), max(corners)
        lows.append(low)
        highs.append(high)
    return -math.inf if -math.inf in lows else sum(lows), math.inf if math.inf in highs else sum(highs)


def _highest(atom: Atom, most: Bound) -> Bound:
    if most == math.inf:
        return atom.high
    # No function of dims gives more than the largest of their magnitudes.
    return min(atom.high, max((abs(bound) for arg in atom.args for bound in interval(arg, most)), default=most))


def _times(a: Bound, b: Bound) -> Bound:
    if a == 0 or b == 0:
        return 0
    if isinstance(a, float) or isinstance(b, float):
        return math.inf if (a > 0) == (b > 0) else -math.inf
    return a * b


def prove_le(a: DimLike, b: DimLike) -> bool | None:
    """Say whether `a <= b` holds always (True), never (False), or is unknown (None).

    >>> n = Dim("n")
    >>> prove_le(n // 2, n), prove_le(n + 1, n), prove_le(n, 10)
    (True, False, None)
    """
    gap = b - a
    if not isinstance(gap, Dim):
        return bool(gap >= 0)
    if _never_negative(gap):
        return True
    if _never_negative(-gap - 1):
        return False
    answer = None if (plainer := rounding_spelled_out(gap)) is gap else prove_le(0, plainer)
    return assume(f"{a} <= {b}") if answer is None and (assume := guide_of_caller()) else answer


def prove_eq(a: DimLike, b: DimLike) -> bool | None:
    """Say whether two dims are equal always (True), never (False), or it is unknown (None)."""
    if a == b:
        return True
    gap = b - a
    if not isinstance(gap, Dim):
        return False
    step = math.gcd(*(factor for atoms, factor in gap.terms.items() if atoms))
    if gap.terms.get((), 0) % step or _never_negative(gap - 1) or _never_negative(-gap - 1):
        return False
    if (plainer := rounding_spelled_out(gap)) is not gap:
        answer = prove_eq(plainer, 0)
    else:
        answer = True if gap.bounds and interval(gap) == (0, 0) else None
    return assume(f"{a} == {b}") if answer is None and (assume := guide_of_caller()) else answer


def _never_negative(dim: DimLike) -> bool:
    if not isinstance(dim, Dim):
        return dim >= 0
    return _search(dim, *dim.bounds.items())


@lru_cache(maxsize=4096)
def _search(dim: DimLike, *bounds: object) -> bool:
    """Look for a proof that a dim is never negative. A model asks about a few sizes again and again.

    Its `bounds` only key the cache, since `==` leaves them out.
    """
    pending = [(dim, _DEPTH)]
    for _ in range(_TRIES):
        if not pending:
            break
        dim, depth = pending.pop()
        low, high = interval(dim)
        if low >= 0:
            return True
        if high >= 0 and depth and isinstance(dim, Dim) and dim.size < 200:
            pending += [(lower, depth - 1) for lower in _weakened(dim)]
    return False


def _weakened(dim: Dim) -> Iterator[DimLike]:
    """Yield dims with one term less to know about, each of which is negative wherever `dim` is."""
    linear = [(atoms[0], factor) for atoms, factor in dim.terms.items() if len(atoms) == 1 and atoms[0].args]
    if not linear:
        return
    atom, factor = max(linear, key=lambda term: term[0].depth)
    rest = from_terms({**dim.terms, (atom,): 0})
    if atom.kind == "floordiv" and isinstance(divisor := atom.args[1], int):
        # a - (d - 1) <= d * (a // d) <= a, and an integer above -1 is not negative.
        yield divisor * rest + factor * (atom.args[0] - (divisor - 1) * (factor > 0)) + divisor - 1
    for bound in _limits(atom, below=factor > 0):
        yield rest + factor * bound


def _limits(atom: Atom, below: bool) -> list[DimLike]:
    known = atom.low if below else atom.high
    limits: list[DimLike] = [known] if isinstance(known, int) else []
    if atom.kind == ("max" if below else "min"):
        limits += atom.args
    elif atom.kind in ("floordiv", "mod") and not below and min(interval(arg)[0] for arg in atom.args) >= 0:
        limits += [atom.args[0], atom.args[1] - 1] if atom.kind == "mod" else [atom.args[0]]
    return limits
