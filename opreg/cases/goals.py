"""What the cases of an op should reach, and the change to a sketch that aims at each."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Literal, TypeAlias

import attrs
import numpy as np

from opreg.attrs.fields import FieldInfo
from opreg.cases.asking import MOST_AXES
from opreg.cases.fields import RARE, Values, classes_of, sentinels_of
from opreg.cases.quantized import is_quantized
from opreg.cases.sizing import Kept
from opreg.cases.sketches import Sketch, Slot
from opreg.cases.solving import Solver, hints_for, with_rank
from opreg.registry.op import AnyOp

Group: TypeAlias = Literal["field", "form", "size", "edge"]
Change: TypeAlias = Callable[[Sketch, Solver], Sequence[Sketch]]
Sizes: TypeAlias = dict[str, tuple[tuple[int, ...], float]]
"""By name: some sizes, and a weight."""

# Vectors hold 4, 8, 16, 32 or 64 elements, and a loop's tail is what they leave.
_USUAL_SIZES: Sizes = {"1": ((1,), 2), "2 to 6": ((2, 3, 4, 5, 6), 8), "7 to 14": ((7, 8, 9, 10, 11, 12, 13), 2.5)}
_EDGE_SIZES: Sizes = {
    "0": ((0,), 0.4),
    "8": ((8,), 0.6),
    "9": ((9,), 0.6),
    "15": ((15,), 1),
    "16": ((16,), 1),
    "17": ((17,), 1.5),
    "31 to 33": ((31, 32, 33, 33), 2),
    "63 to 65": ((63, 64, 65, 65), 1.5),
    "over 100": ((127, 129, 130, 257, 300, 513, 1025, 2050), 2),
}
_DTYPE_WEIGHTS = {
    "float32": 8,
    "int8": 2,
    "uint8": 2,
    "float64": 0.5,
    "bool": 0.5,
    "int16": 0.5,
    "uint16": 0.3,
    "uint32": 0.4,
}


@attrs.frozen(eq=False)
class Goal:
    """One class of one aspect of a call, such as "strides" that "holds 2"."""

    aspect: str
    name: str
    group: Group
    """An "edge" is a size that one case has, and that later ones do not inherit."""
    weight: float
    holds: Callable[[Sketch], bool]
    change: Change
    """Gives sketches to try as they are, of which the last is mended if none is accepted."""
    kept: Kept
    paired: bool = False
    """Whether it should meet each such goal of the other aspects."""

    @property
    def is_wide(self) -> bool:
        """Whether it is a class of many tuples."""
        return self.name.startswith(("holds", "entries"))

    @property
    def urgency(self) -> float:
        """One tuple is of several classes, and the types of later inputs, such as a bias, follow from the first."""
        if self.is_wide:
            return 0.6
        inputs = [index for index, _ in self.kept.dtypes | self.kept.ranks]
        return (1, 0.6, 0.15)[min(inputs[0], 2)] if inputs else 1

    def applies(self, sketch: Sketch) -> bool:
        """Say whether a sketch has the tensor and the axis that the goal is about."""
        tensors, kept = sketch.tensors, self.kept
        if not all(slot in tensors for slot in (*kept.dtypes, *kept.ranks)):
            return False
        return all(axis < len(tensors[slot].shape) for slot, axis in kept.sizes)


def goals_of(
    op: AnyOp, dtypes: Sequence[np.dtype[Any]], longest: int, limits: Sequence[int], sentinels: bool
) -> list[Goal]:
    """List an op's goals, with no axis longer than `longest`. Sizes and integer fields also try a device's limits."""
    goals = []
    edges = _EDGE_SIZES | {str(n): ((n,), 1) for n in limits}
    groups: dict[Group, Sizes] = {"size": _USUAL_SIZES, "edge": edges}
    sizes = {group: {name: x for name, x in named.items() if x[0][-1] <= longest} for group, named in groups.items()}
    for info in op.attrs.list_field_info():
        classes = classes_of(info, is_quantized(op), limits) + sentinels_of(info) * sentinels
        goals += [_field_goal(info, values) for values in classes]
    for index, wanted in enumerate(op.inputs):
        slot = (index, 0)
        goals += _count_goals(op, index)
        goals += [_dtype_goal(wanted, slot, dtype) for dtype in dtypes]
        goals += [_rank_goal(wanted, slot, rank) for rank in range(MOST_AXES + 1)]
        goals += [goal for axis in range(MOST_AXES + 1) for goal in _size_goals(wanted, slot, axis, sizes)]
        goals += _shape_goals(wanted, slot)
        goals += [_likeness_goal(wanted, slot)] * (index > 0)
    if len(op.inputs) > 1:
        goals += [_constants_goal(False), _constants_goal(True)]
    return goals


def _field_goal(info: FieldInfo, values: Values) -> Goal:
    def holds(sketch: Sketch) -> bool:
        return values.holds(getattr(sketch.attrs, info.name))

    def change(sketch: Sketch, solver: Solver) -> list[Sketch]:
        hints = hints_for(sketch, info.name)
        count = 3 if "tuple" in info.kind.name and values.name.startswith(("holds", "entries")) else 1
        return [sketch.with_field(info.name, values.draw(solver.rng, hints)) for _ in range(count)]

    kept = Kept(fields=frozenset([info.name]))
    return Goal(info.name, values.name, "field", values.weight, holds, change, kept, values.weight > RARE)


def _count_goals(op: AnyOp, index: int) -> Iterator[Goal]:
    wanted = op.inputs[index]
    counts = {"absent": 0} if wanted.optional else {}
    counts |= {f"a list of {n}": n for n in (1, 2, 3, 5)} if wanted.variadic else {"present": 1} if counts else {}

    def holds(count: int, sketch: Sketch) -> bool:
        return sum(slot[0] == index for slot in sketch.tensors) == count

    def change(count: int, sketch: Sketch, solver: Solver) -> list[Sketch]:
        sketch = sketch.with_tensors({slot: None for slot in sketch.tensors if slot[0] == index and slot[1] >= count})
        for place in range(count):
            if (index, place) not in sketch.tensors:
                sketch = solver.with_new_tensor(sketch, (index, place))
        return [sketch]

    for name, count in counts.items():
        kept = Kept(inputs=frozenset([index]))
        yield Goal(wanted.name, name, "field", 1, partial(holds, count), partial(change, count), kept, paired=True)


def _dtype_goal(name: str, slot: Slot, dtype: np.dtype[Any]) -> Goal:
    def holds(sketch: Sketch) -> bool:
        return slot in sketch.tensors and sketch.tensors[slot].dtype == dtype

    def change(sketch: Sketch, solver: Solver) -> list[Sketch]:
        alike = [other for other, tensor in sketch.tensors.items() if tensor.dtype == sketch.tensors[slot].dtype]
        own = [other for other in alike if other[0] == slot[0]]
        choices = [alike] if own == alike else solver.rng.sample([alike, own], 2)
        return [sketch.with_dtype(slots, dtype) for slots in choices]

    weight = _DTYPE_WEIGHTS.get(dtype.name, 1)
    return Goal(
        f"{name}: dtype", dtype.name, "form", weight, holds, change, Kept(dtypes=frozenset([slot])), not slot[0]
    )


def _rank_goal(name: str, slot: Slot, rank: int) -> Goal:
    def holds(sketch: Sketch) -> bool:
        return slot in sketch.tensors and len(sketch.tensors[slot].shape) == rank

    def change(sketch: Sketch, solver: Solver) -> list[Sketch]:
        old = len(sketch.tensors[slot].shape)
        alike = [other for other, tensor in sketch.tensors.items() if len(tensor.shape) == old]
        choices = [alike] if alike == [slot] else solver.rng.sample([alike, [slot]], 2)
        return [with_rank(sketch, slots, rank, solver.rng) for slots in choices]

    weight = (0.3, 1, 2, 2, 2, 0.5)[rank]
    return Goal(f"{name}: rank", str(rank), "form", weight, holds, change, Kept(ranks=frozenset([slot])))


def _size_goals(name: str, slot: Slot, axis: int, groups: Mapping[Group, Sizes]) -> Iterator[Goal]:
    def size_in(sketch: Sketch) -> int | None:
        shape = sketch.tensors[slot].shape if slot in sketch.tensors else ()
        return shape[axis] if axis < len(shape) else None

    def holds(sizes: Sequence[int], sketch: Sketch) -> bool:
        size = size_in(sketch)
        return size is not None and (sizes[0] <= size <= sizes[-1] or size > 100 < sizes[0])

    def change(sizes: Sequence[int], sketch: Sketch, solver: Solver) -> list[Sketch]:
        old, size = size_in(sketch), solver.rng.choice(sizes)
        alone = together = sketch.with_sizes({(slot, axis): size})
        for other, tensor in sketch.tensors.items():
            # Counted from the back, as broadcasting does.
            at = len(tensor.shape) - len(sketch.tensors[slot].shape) + axis
            if other != slot and at >= 0 and tensor.shape[at] == old:
                together = together.with_sizes({(other, at): size})
        return [alone] if together is alone or solver.rng.random() < 0.3 else [together, alone]

    kept = Kept(ranks=frozenset([slot]), sizes=frozenset([(slot, axis)]))
    for group, classes in groups.items():
        for label, (sizes, weight) in classes.items():
            tests = partial(holds, sizes), partial(change, sizes)
            yield Goal(f"{name}: axis {axis}", label, group, weight, *tests, kept)


def _shape_goals(name: str, slot: Slot) -> Iterator[Goal]:
    """Kernels take short cuts for one element, and mistake one axis for another only where the two are equally long."""

    def holds(is_single: bool, sketch: Sketch) -> bool:
        shape = sketch.tensors[slot].shape if slot in sketch.tensors else (0,)
        return set(shape) <= {1} if is_single else len(shape) > 1 and len(set(shape)) == 1 and shape[0] > 1

    def change(is_single: bool, sketch: Sketch, solver: Solver) -> list[Sketch]:
        size = 1 if is_single else solver.rng.choice((2, 3, 4, 4, 8))
        return [sketch.with_shape(slot, [size] * len(sketch.tensors[slot].shape))]

    kept = Kept(shapes=frozenset([slot]), ranks=frozenset([slot]))
    for label, is_single in {"one element": True, "all axes equal": False}.items():
        yield Goal(f"{name}: shape", label, "edge", 1, partial(holds, is_single), partial(change, is_single), kept)


def _likeness_goal(name: str, slot: Slot) -> Goal:
    """Operands of one shape have a path of their own, which may be a kernel's only one."""

    def holds(sketch: Sketch) -> bool:
        return slot in sketch.tensors and sketch.tensors[slot].shape == next(iter(sketch.tensors.values())).shape

    def change(sketch: Sketch, solver: Solver) -> list[Sketch]:
        return [sketch.with_shape(slot, next(iter(sketch.tensors.values())).shape)]

    kept = Kept(shapes=frozenset([slot, (0, 0)]), ranks=frozenset([slot]))
    return Goal(f"{name}: shape", "as the first input's", "edge", 4, holds, change, kept)


def _constants_goal(constants: bool) -> Goal:
    def change(sketch: Sketch, solver: Solver) -> list[Sketch]:
        return [attrs.evolve(sketch, constants=constants)]

    name = "constant" if constants else "fed"
    return Goal("later inputs", name, "form", 3, lambda sketch: sketch.constants == constants, change, Kept())
