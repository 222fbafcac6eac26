"""Puts a file's nodes in an order in which they can be converted."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

from opreg.base.errors import FormatError, brief

N = TypeVar("N")


def in_dependency_order(
    nodes: Sequence[N], reads: Callable[[N], Iterable[Hashable]], makes: Callable[[N], Iterable[Hashable]]
) -> Iterator[N]:
    """Yield each node after those that make the tensors that it reads, and otherwise in the order given."""
    makers = {name: index for index, node in enumerate(nodes) for name in makes(node)}
    waits = [{makers[name] for name in reads(node) if name in makers} for node in nodes]
    readers = defaultdict(list)
    for index, sources in enumerate(waits):
        for source in sources:
            readers[source].append(index)
    ready = [index for index, sources in enumerate(waits) if not sources]
    while ready:
        done = heapq.heappop(ready)
        yield nodes[done]
        for index in readers[done]:
            waits[index].remove(done)
            if not waits[index]:
                heapq.heappush(ready, index)
    if stuck := [name for node, sources in zip(nodes, waits) if sources for name in makes(node)]:
        raise FormatError(f"the nodes form a cycle, which leads to {brief(stuck)}")
