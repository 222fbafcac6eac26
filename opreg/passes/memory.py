"""Works out how much memory a graph's tensors take at once, for symbolic sizes too."""

import math
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from opreg.base.errors import LimitError
from opreg.graph.graph import Graph
from opreg.graph.values import Value
from opreg.shapes.algebra import dim_max
from opreg.shapes.bounds import prove_le
from opreg.shapes.dims import Dim, DimLike, product, total

Bytes: TypeAlias = dict[tuple[Dim, ...] | None, int]
"""A sum of tensors' sizes: the factor of each product of symbolic dims. None stands for a tensor of unknown rank."""
Proofs: TypeAlias = dict[tuple[Dim, Dim], bool | None]
"""Whether one dim is at most another, for the pairs that have come up in one graph."""

# Beyond these, a symbolic peak is too long to be of use, and would make the count slow.
_MOST_TERMS, _MOST_PEAKS = 64, 64


def bytes_of(values: Iterable[Value]) -> Bytes:
    found: Bytes = {}
    for value in values:
        _count_bytes(found, value, 1)
    return found


def _count_bytes(alive: Bytes, value: Value, sign: int) -> None:
    shape = value.shape or ()
    key = tuple(sorted((dim for dim in shape if isinstance(dim, Dim)), key=str)) if value.type.has_rank else None
    alive[key] = alive.get(key, 0) + sign * value.dtype.itemsize * math.prod(
        dim for dim in shape if isinstance(dim, int)
    )
    if not alive[key]:
        del alive[key]


def alive_at_each_node(graph: Graph) -> Iterator[Bytes]:
    """Yield what is alive while each node runs."""
    alive = bytes_of(graph.inputs.values())
    kept = set(graph.outputs.values())
    last_reader = {value: node for node in graph.nodes for value in (*node.operands, *node.outputs)}

    def takes_memory(value: Value) -> bool:
        # What follows from parameters alone is worked out once, and is as good as one.
        return value.producer is not None and (graph.depends_on_input(value) or value.type.static_shape is None)

    for node in graph.nodes:
        for value in filter(takes_memory, node.outputs):
            _count_bytes(alive, value, 1)
        yield dict(alive) if len(alive) <= _MOST_TERMS else {None: 1}
        for value in filter(takes_memory, {*node.operands, *node.outputs}):
            if last_reader[value] is node and value not in kept:
                _count_bytes(alive, value, -1)


class Peak:
    """The greatest of some sums, wherever no size is 0."""

    def __init__(self, proofs: Proofs) -> None:
        self._proofs = proofs
        self._sums: list[Bytes] | None = []
        """Those that no other is proved to cover."""

    def add(self, alive: Bytes) -> None:
        if self._sums is None or None in alive or len(self._sums) > _MOST_PEAKS:
            self._sums = None
        elif not any(_covers(other, alive, self._proofs) for other in self._sums):
            self._sums = [*(other for other in self._sums if not _covers(alive, other, self._proofs)), alive]

    def size(self) -> DimLike | None:
        """Return the bytes, or None if a rank is unknown or the expression is too long."""
        try:
            sums = [total(factor * product(dims or ()) for dims, factor in one.items()) for one in self._sums or ()]
            return dim_max(*sums) if sums else None
        except LimitError:
            return None


def _covers(larger: Bytes, smaller: Bytes, proofs: Proofs) -> bool:
    """Say whether one sum is at least another wherever each size is at least 1, by paying for each term in turn."""
    left = dict(larger)
    debts = []
    for dims, factor in smaller.items():
        held = left.get(dims, 0)
        if held:
            left[dims] = max(held - factor, 0)
        if factor > held:
            debts.append((dims or (), factor - held))
    for dims, debt in sorted(debts, key=lambda entry: -len(entry[0])):
        for other, factor in left.items():
            if debt and factor and _is_at_most(dims, other or (), proofs):
                paid = min(factor, debt)
                left[other], debt = factor - paid, debt - paid
        if debt:
            return False
    return True


def _is_at_most(dims: tuple[Dim, ...], others: tuple[Dim, ...], proofs: Proofs) -> bool:
    """Say whether each of some sizes is at most one of the others, each of which serves once."""
    unused = list(others)
    for dim in dims:
        proofs |= {(dim, other): prove_le(dim, other) for other in unused if (dim, other) not in proofs}
        bounds = [other for other in unused if proofs[dim, other]]
        if not bounds:
            return False
        unused.remove(dim if dim in bounds else bounds[0])
    return True
