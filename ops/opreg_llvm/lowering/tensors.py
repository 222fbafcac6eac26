"""Tensors that are not stored yet: an expression over loops. Moving elements only changes the strides of its loads."""

import itertools
import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from opreg_llvm.arithmetic import reduce
from opreg_llvm.ir import Access, Expr, accessors, moved
from opreg_llvm.sizes import hint, require, same


class Walk(NamedTuple):
    """A loop of a view, each step of which goes `step` steps along a loop of the tensor that it views."""

    size: int
    loop: int | None = None
    """None for one that stays in place."""
    step: int = 1


class Tensor(NamedTuple):
    shape: tuple[int, ...]
    sizes: tuple[int, ...]
    """The loops that go over its elements in row-major order. An axis has one or more, or none if its size is 1."""
    expr: Expr
    nodes: tuple[str, ...] = ()
    """The nodes whose work it holds, and that of its reduction first."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def repeated(self) -> Expr | None:
        """The one load that it reads, apart from scalars, if it has more elements than that, as windows have."""
        loads = accessors([self.expr])
        loads = [load for load in loads if any(map(hint, load.detail.strides))] or loads
        repeats = len(loads) == 1 and self.size * loads[0].dtype.itemsize > loads[0].detail.buffer.size
        return loads[0] if repeats else None

    def axes(self) -> list[list[Walk]]:
        """Return each axis's loops."""
        loops = iter(enumerate(self.sizes))
        axes: list[list[Walk]] = []
        for left in self.shape:
            axes.append([])
            while left > 1:
                loop, size = next(loops)
                axes[-1].append(Walk(size, loop))
                left //= size
        return axes

    def view(
        self, axes: Sequence[Sequence[Walk]], starts: Mapping[int, int] = {}, inner: Sequence[Walk] | None = None
    ) -> "Tensor":
        """Return the tensor whose axes have these loops. `inner` are those of a reduction that is about to be made."""
        walks = [walk for axis in axes for walk in axis if walk.size > 1]

        def along(access: Access, loops: Iterable[Walk]) -> tuple[int, ...]:
            return tuple([0 if loop is None else access.strides[loop] * step for _, loop, step in loops])

        def move(access: Access) -> Access:
            offset = access.offset + sum([access.strides[loop] * start for loop, start in starts.items()])
            return Access(access.buffer, offset, along(access, walks), along(access, inner) if inner else access.inner)

        sizes = tuple([walk.size for walk in walks])
        shape = tuple([math.prod([walk.size for walk in axis]) for axis in axes])
        in_place = [walk[1:] for walk in walks] == [(loop, 1) for loop in range(len(self.sizes))]
        stays = in_place and not starts and not inner
        return Tensor(shape, sizes, self.expr if stays else moved(self.expr, move), self.nodes)

    def cut(self, cuts: Iterable[int]) -> "Tensor | None":
        """Split loops so that one starts at each of these distances, in elements, if their sizes allow it."""
        chain = [cut for cut, _ in itertools.groupby(sorted({*cuts, *cuts_of(self.sizes)}))]
        if len(chain) == len(self.sizes) + 1:
            return self
        if any(outer % inner for inner, outer in itertools.pairwise(chain)):
            return None
        walks: list[Walk] = []
        loop, unit = len(self.sizes) - 1, 1
        for inner, outer in itertools.pairwise(chain):
            if inner == unit * self.sizes[loop]:
                loop, unit = loop - 1, inner
            walks.insert(0, Walk(outer // inner, loop, inner // unit))
        return self.view([walks])._replace(shape=self.shape)

    def joined(self) -> "Tensor":
        """Join the loops within each axis that all loads go through evenly."""
        strides = [expr.detail.strides for expr in accessors([self.expr])]
        axes: list[list[Walk]] = []
        for walks in self.axes():
            axes.append(walks[:1])
            for size, loop, _ in walks[1:]:
                assert loop is not None
                if all(same(each[loop - 1], each[loop] * size) for each in strides):
                    size *= axes[-1].pop().size
                axes[-1].append(Walk(size, loop))
        return self.view(axes)

    def reshaped(self, shape: tuple[int, ...]) -> "Tensor | None":
        """Return the same elements in another shape, if loops can be found for its axes."""
        require(math.prod(shape) == self.size, "a reshape changes the count of elements")
        flat = self._replace(shape=(self.size,))
        found = flat.cut(cuts_of(shape)) or flat.joined().cut(cuts_of(shape))
        return found and found._replace(shape=shape)

    def permuted(self, order: Iterable[int]) -> "Tensor":
        axes = self.axes()
        return self.view([axes[axis] for axis in order])

    def broadcast(self, shape: tuple[int, ...]) -> "Tensor":
        if shape == self.shape:
            return self
        axes: list[list[Walk]] = [[] for _ in range(len(shape) - len(self.shape))] + self.axes()
        result = self.view([walks or [Walk(size)] for walks, size in zip(axes, shape)])
        require(result.shape == shape, "shapes do not broadcast")
        return result

    def reduced(self, op: str, axes: Sequence[int]) -> "Tensor":
        """Reduce a tensor that holds no reduction. The axes go."""
        walks = self.axes()
        inner = [walk for axis in axes for walk in walks[axis]]
        terms = self.view([own for axis, own in enumerate(walks) if axis not in axes], inner=inner)
        sizes = tuple(walk.size for walk in inner)
        return terms._replace(expr=reduce(op, sizes, terms.expr)) if inner else terms

    def stepped(self, axis: int, start: int, *runs: tuple[int, int]) -> "Tensor":
        """Go through an axis of at most one loop from `start`, by nested runs that each have a size and a step."""
        axes = self.axes()
        loop = axes[axis][0].loop if axes[axis] else None
        axes[axis] = [Walk(size, loop, step) for size, step in runs]
        return self.view(axes, {} if loop is None or not start else {loop: start})


def cuts_of(sizes: Sequence[int]) -> set[int]:
    """Return the distance in elements between the steps of each of some nested loops, and their whole length."""
    return set(itertools.accumulate(reversed(sizes), operator.mul, initial=1))
