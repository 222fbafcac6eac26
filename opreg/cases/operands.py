"""The shapes that a call's other operands have in real networks: scalars, rows, columns, channels and groups."""

from collections.abc import Iterator, Sequence
from itertools import islice
from random import Random

from opreg.cases.asking import Asker
from opreg.cases.sketches import Axis, Sketch, Slot, name_of
from opreg.registry.inference import apply_rule, as_tuple

_MOST_TRIES = 4


def with_other_operands(sketch: Sketch, tied: Sequence[Sequence[Axis]], asker: Asker) -> Sketch:
    """Give an operand another shape that the op takes. `tied` has the groups of axes that are equally long."""
    rng = asker.rng
    if len(sketch.tensors) < 2:
        return sketch
    ways = [_for_each_channel(sketch, rng), _grouped(sketch, tied, rng), _broadcast(sketch, rng)]
    for way in ways[rng.choice((0, 0, 1, 2)) :]:
        for other in islice(way, _MOST_TRIES):
            if other.types != sketch.types and not asker.refusal(other):
                return other
    return sketch


def _for_each_channel(sketch: Sketch, rng: Random) -> Iterator[Sketch]:
    """Make vectors of one tensor's scale and zero point."""
    owners: dict[str, list[Slot]] = {}
    for slot in sketch.tensors:
        name = name_of(sketch.op, slot)
        if name.endswith(("scale", "zero_point")):
            owners.setdefault(name.removesuffix("scale").removesuffix("zero_point"), []).append(slot)
    # Those of the weights come second, and are the likeliest.
    for slots in [*owners.values()][1::-1]:
        data = [tensor.shape for slot, tensor in sketch.tensors.items() if slot < slots[0] and len(tensor.shape) > 1]
        shape = data[-1] if data else sketch.tensors[min(sketch.tensors)].shape
        axis = getattr(sketch.attrs, "axis", None)
        axes = [axis] if isinstance(axis, int) and -len(shape) <= axis < len(shape) else rng.sample([0, -1], 2)
        for size in [shape[axis] for axis in axes if shape]:
            yield sketch.with_tensors({slot: sketch.tensors[slot]._replace(shape=(size,)) for slot in slots})


def _grouped(sketch: Sketch, tied: Sequence[Sequence[Axis]], rng: Random) -> Iterator[Sketch]:
    """Make an axis of the later tensors a divisor of the first one's, as the heads of keys are."""
    groups = [group for group in tied if len({slot for slot, _ in group}) > 2]
    for group in rng.sample(groups, len(groups)):
        size = sketch.size_of(group[0])
        if divisors := [n for n in range(2, size // 2 + 1) if size % n == 0]:
            yield sketch.with_sizes(dict.fromkeys([axis for axis in group if axis[0][0]], rng.choice(divisors)))


def _broadcast(sketch: Sketch, rng: Random) -> Iterator[Sketch]:
    """Make one operand a scalar, or constant along one axis, along all but one, or along any."""
    result = as_tuple(apply_rule(sketch.op, sketch.attrs, sketch.types))[0].static_shape or ()
    while True:
        slot = rng.choice([*sketch.tensors, max(sketch.tensors)])
        whole = rng.choice([sketch.tensors[slot].shape, result])
        one = rng.randrange(len(whole) or 1)
        masks = [[at == one for at in range(len(whole))], [at != one for at in range(len(whole))]]
        mask = rng.choice([*masks, *masks, [False] * len(whole), [rng.random() < 0.5 for _ in whole]])
        shape = [size if kept else 1 for size, kept in zip(whole, mask)]
        first = next((at for at, kept in enumerate(mask) if kept), len(mask))
        yield sketch.with_shape(slot, shape[rng.choice((0, first)) :])
