"""Calls as real networks make them, for which kernels have their fast paths.

Every axis is long enough for a tile at once, and windows have their common forms. A field's part in a window is known
by its name, and an axis's by what the rule tells `rules.window_count`.
"""

import enum
import math
import re
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import attrs
import numpy as np

from opreg.attrs import containers, kinds
from opreg.attrs.fields import FieldInfo
from opreg.base.errors import OpregError
from opreg.cases.fields import classes_of, draw_from
from opreg.cases.operands import with_other_operands
from opreg.cases.quantized import is_quantized
from opreg.cases.sizing import Kept
from opreg.cases.sketches import Axis, Sketch, Slot
from opreg.cases.solving import Solver, hints_for
from opreg.registry.inference import apply_rule, as_tuple
from opreg.shapes.dims import Dim
from opreg.shapes.slides import recorded_slides


class Depth(enum.IntEnum):
    """How long a call's longest axis is. Sums overflow, and loops over blocks begin, only along one that is long."""

    USUAL = 0
    LONG = 1
    VAST = 2
    """Past what an index or a count of 16 bits holds."""


class Window(NamedTuple):
    kernel: int
    stride: int = 1
    before: int = 0
    after: int = 0
    dilation: int = 1


_WINDOWS = [
    *[Window(3, 1, 1, 1), Window(3, 2, 1, 1), Window(3)] * 3,
    *[Window(1), Window(2, 2), Window(3, 2, 0, 1), Window(3, 2)] * 2,
    *[Window(1, 2), Window(1, 1, 0, 1), Window(1, 1, 1, 1), Window(2), Window(3, 1, 2, 2, 2), Window(4, 2, 1, 1)],
    *[Window(5, 1, 2, 2), Window(5, 2, 2, 2), Window(7, 2, 3, 3), Window(7)],
]
_ROLES = {
    "stride": r"stride",
    "dilation": r"dilat",
    "padding": r"^pad(s|ding)?(_[hw])?$",
    "kernel": r"^(pool|kernel|filter|window)_(size|shape|height|width|h|w)$",
    "groups": r"^(num_)?groups?$",
}
_BATCHES, _EXTENTS = (1, 1, 1, 2, 3), (4, 5, 6, 7, 7, 8, 9, 10, 14, 16, 17)
_WIDTHS = (3, 4, 5, 8, 8, 9, 12, 16, 16, 17, 17, 19, 24, 32, 33, 35, 40, 64, 65, 130)
_LENGTHS = (256, 300, 768, 1024, 2049)
_VAST_LENGTH, _VAST_SIDE, _MOST_VAST = 66_000, 259, 140_000


class Anatomy(NamedTuple):
    """What a call's axes are."""

    tied: list[list[Axis]]
    """The other axes, in groups that are equally long."""
    kernels: list[Axis]
    extents: list[Axis]
    """Those that windows slide along."""
    summed: list[list[Axis]]
    """The groups of `tied` that the results do not grow with."""


class Typical:
    def __init__(self, solver: Solver) -> None:
        self.solver, self.rng = solver, solver.rng
        self._anatomies: dict[Hashable, Anatomy] = {}

    def of(self, sketch: Sketch, depth: Depth) -> Sketch:
        """Make a typical call of a plain one. What the op or the device refuses is left out."""
        infos = sketch.op.attrs.list_field_info()
        roles = {info.name: _role(info) for info in infos}
        last, boldness = self.rng.random() < 0.35, self.rng.choice((0.5, 1, 1))
        for info in infos:
            if not roles[info.name] and (value := self._choice(sketch, info, last, boldness)) is not None:
                sketch = self._with(sketch, info.name, value)
        anatomy = self._anatomy(sketch)
        window = self._window(is_global=depth == Depth.LONG and "kernel" in roles.values() and not anatomy.kernels)
        if depth == Depth.VAST:
            return self._vast(sketch, anatomy)
        sketch = self._roomy(sketch, anatomy, window, depth)
        kept = Kept(sizes=frozenset(anatomy.kernels))
        for info in infos:
            for value in self._numbers(sketch, info, roles[info.name], window, anatomy):
                if (changed := self._with(sketch, info.name, value, kept)) is not sketch:
                    sketch = changed
                    break
        return with_other_operands(sketch, anatomy.tied, self.solver) if self.rng.random() < 0.6 else sketch

    def with_other_choice(self, sketch: Sketch) -> Sketch:
        """Change one flag or choice, if the op has any and the sizes allow it."""
        infos = [info for info in sketch.op.attrs.list_field_info() if info.choices or info.kind.name == "bool"]
        if not infos or self.rng.random() < 0.2:
            return sketch
        info = self.rng.choice(infos)
        value = draw_from(classes_of(info), self.rng, hints_for(sketch, info.name))
        return sketch if self.solver.refusal(other := sketch.with_field(info.name, value)) else other

    def _window(self, is_global: bool) -> Window:
        rng = self.rng
        if is_global and rng.random() < 0.7:
            # A pool whose sum needs more than 16 bits.
            return Window(rng.choice((17, 20, 24, 28)))
        if rng.random() < 0.65:
            return rng.choice(_WINDOWS)
        before = rng.choice((0, 1, 1, 2))
        after = rng.choice((before, before, 0, 1))
        return Window(rng.choice((1, 1, 2, 3, 3, 5)), rng.choice((1, 2, 2, 3)), before, after, rng.choice((1, 1, 1, 2)))

    def _with(self, sketch: Sketch, name: str, value: Any, kept: Kept = Kept()) -> Sketch:  # noqa: B008
        if getattr(sketch.attrs, name) == value:
            return sketch
        # Only the first tensor's sizes stay, since the weights' follow from them and the fields.
        first = frozenset(list(sketch.tensors)[:1] if kept.sizes else ())
        solved = self.solver.solve(sketch.with_field(name, value), kept._replace(shapes=first), 0)
        return solved if isinstance(solved, Sketch) and not solved.is_empty else sketch

    def _choice(self, sketch: Sketch, info: FieldInfo, channels_last: bool, boldness: float) -> Any:
        """Return a value for a field that is no size, or None to leave it."""
        if isinstance(info.kind, kinds.LayoutKind):
            axes = info.kind.axes
            return axes[0] + axes[2:] + axes[1:2] if channels_last and self.rng.random() < 0.8 else None
        quantized = is_quantized(sketch.op)
        if quantized and "scale" in info.name and isinstance(info.kind, kinds.FloatKind):
            # A calibrated scale is no round number.
            return float(np.float32(2 ** self.rng.uniform(-6, -2)))
        is_number = quantized and "zero_point" in info.name
        if info.name in ("axis", "axes") and self.rng.random() < 0.7:
            axis = self.rng.choice((-1, -1, -1, 1, 1, 0, -2))
            return axis if info.kind.name.startswith(("int", "dim")) else (axis,)
        if "dtype" in info.kind.name or "tuple" in info.kind.name or "layout" in info.kind.name:
            return None
        # At its least, a count of blocks or repeats leaves the op nothing to do.
        if isinstance(info.kind, kinds.IntKind) and not info.required and info.default == 1 and self.rng.random() < 0.5:
            return self.rng.choice((2, 2, 3, 4))
        chance = 0.7 if info.choices else 0.5 if is_number or info.kind.name == "bool" else 0.2
        if self.rng.random() > chance * boldness or not (classes := classes_of(info, quantized)):
            return None
        return draw_from(classes, self.rng, hints_for(sketch, info.name))

    def _numbers(self, sketch: Sketch, info: FieldInfo, role: str, window: Window, anatomy: Anatomy) -> Iterator[Any]:
        """Yield values to try for a field that goes with the sizes."""
        shapes, current = [tensor.shape for tensor in sketch.tensors.values()], getattr(sketch.attrs, info.name)
        kind = info.kind.inner if isinstance(info.kind, containers.OptionalKind) else info.kind
        is_tuple, count = isinstance(kind, containers.TupleKind), len(anatomy.extents) or 2
        if role == "groups" and shapes and (chance := self.rng.random()) < 0.5:
            channels = [
                sketch.size_of(axis) for group in anatomy.tied for axis in group if axis[0] == (0, 0) and axis[1]
            ]
            yield from channels[:1] if chance < 0.35 else (2, 3)
        elif role == "padding":
            sides = [window.before] * count + [window.after] * count
            if self.rng.random() < 0.2:
                # "Same" padding differs between an even axis and an odd one.
                sides[self.rng.randrange(len(sides))] = int(not window.before)
            yield tuple(sides) if is_tuple else window.before
        elif role in ("stride", "dilation", "kernel") and not (role == "kernel" and anatomy.kernels):
            yield (getattr(window, role),) * count if is_tuple else getattr(window, role)
        elif isinstance(kind, kinds.IntKind) and shapes and shapes[0] and _may_count(info):
            # A count, such as top-k's, is often a good part of an axis.
            size = self.rng.choice([max(shapes[0]), shapes[0][-1]])
            counts = size, size - 1, size // 2, size // 3, self.rng.randint(1, min(size, 40))
            yield from [self.rng.choice(counts)] * (self.rng.random() < 0.25)
        elif not isinstance(kind, containers.TupleKind) or not shapes or self.rng.random() < 0.4:
            return
        elif isinstance(kind.item, kinds.FloatKind) and not kind.length and current:
            # One for each channel, which is an axis of the weights.
            for length in dict.fromkeys(size for shape in shapes[1:2] for size in (*shape[:1], *shape[-1:])):
                yield tuple(current[0] * self.rng.choice((0.5, 0.75, 1, 1.25)) for _ in range(length))
        elif isinstance(kind.item, kinds.IntKind) and "size" in info.name and kind.length:
            # A resize or an adaptive pool mostly doubles or halves.
            is_last = getattr(sketch.attrs, "layout", "").endswith("C") or sketch.op.get_attr("channels_last")
            start = 1 if is_last else max(len(shapes[0]) - kind.length, 0)
            factor = self.rng.choice((2, 2, 2, 0.5, 0.5, 1, 3, 4))
            yield tuple(max(int(size * factor), 1) for size in shapes[0][start : start + kind.length])

    def _anatomy(self, sketch: Sketch) -> Anatomy:
        layouts = tuple(value for name, value in sketch.given.items() if name.endswith(("layout", "axis")))
        key = repr(layouts), tuple((slot, len(tensor.shape)) for slot, tensor in sketch.tensors.items())
        if key not in self._anatomies:
            self._anatomies[key] = self._dissected(sketch)
        return self._anatomies[key]

    def _dissected(self, sketch: Sketch) -> Anatomy:
        axes = [(slot, axis) for slot, tensor in sketch.tensors.items() for axis in range(len(tensor.shape))]
        dims = {axis: Dim(f"d{at}") for at, axis in enumerate(axes)}
        try:
            with recorded_slides() as slides:
                apply_rule(sketch.op, sketch.attrs, sketch.with_sizes(dims).types)
        except OpregError:
            slides = []
        kernels = [axis for axis in axes if any(slide.kernel == dims[axis] for slide in slides)]
        extents = [axis for axis in axes if any(slide.size == dims[axis] for slide in slides)]
        # Each other axis in turn is made longer, and those that have to follow it are tied to it.
        tied: list[list[Axis]] = []
        summed, results = [], _result_size(sketch)
        solver = attrs.evolve(self.solver, device=None, most_elements=2**30)
        for axis in (axis for axis in axes if axis not in kernels + extents):
            if not any(axis in group for group in tied):
                size = 2 * max(sketch.size_of(axis), 3) + 12
                solved = solver.solve(sketch.with_sizes({axis: size}), Kept(sizes=frozenset([axis])), 0)
                if isinstance(solved, Sketch):
                    tied.append([x for x in axes if solved.size_of(x) == size])
                    summed += tied[-1:] if results and _result_size(solved) == results else []
        return Anatomy(tied, kernels, extents, summed)

    def _vast(self, sketch: Sketch, anatomy: Anatomy) -> Sketch:
        """Make a summed axis vast, or else two axes so long that the elements are. No kernel takes long over those."""
        groups = [group for group in anatomy.tied + [[axis] for axis in anatomy.extents] if group[0][0] == (0, 0)]
        sizes = {axis: 1 for group in anatomy.tied for axis in group}
        if anatomy.summed:
            sizes |= dict.fromkeys(self.rng.choice(anatomy.summed), _VAST_LENGTH)
        else:
            sizes |= {axis: _VAST_SIDE for group in groups[-2:] for axis in group}
        solved = attrs.evolve(self.solver, most_elements=_MOST_VAST).solve(sketch.with_sizes(sizes), Kept(), 0)
        return solved if isinstance(solved, Sketch) and not solved.is_empty else sketch

    def _roomy(self, sketch: Sketch, anatomy: Anatomy, window: Window, depth: Depth) -> Sketch:
        """Give all the axes ample sizes, as far as the elements allow."""
        rng, extent = self.rng, window.dilation * (window.kernel - 1) + 1
        sizes = dict.fromkeys(anatomy.kernels, window.kernel)
        side = max(rng.choice(_EXTENTS), extent)
        sizes |= {axis: side if rng.random() < 0.7 else max(rng.choice(_EXTENTS), extent) for axis in anatomy.extents}
        is_image = any(len(tensor.shape) > 3 for tensor in list(sketch.tensors.values())[:1])
        # Where axes are equally long, a kernel may take one for another.
        widths = [rng.choice((3, 4, 8, 9, 16))] if rng.random() < 0.25 else _WIDTHS
        for group in anatomy.tied:
            is_batch = group[0] == ((0, 0), 0) and (is_image or rng.random() < 0.25)
            choices = _BATCHES if is_batch else widths
            step = rng.choice([1, *(n for n in self.solver.marks.limits if n <= 128)])
            size = rng.choice(choices)
            sizes |= dict.fromkeys(group, size if choices is _BATCHES else -(-size // step) * step)
        shrinkable = list(anatomy.tied)
        if shrinkable and depth == Depth.LONG and window.kernel < 17:
            longest = rng.choice([shrinkable[-1], rng.choice(shrinkable), *anatomy.summed * 3])
            shrinkable.remove(longest)
            sizes |= dict.fromkeys(longest, rng.choice(_LENGTHS))
        while large := self._too_large(sketch.with_sizes(sizes)):
            groups = [group for group in shrinkable if sizes[group[0]] > 1 and any(x[0] == large for x in group)]
            if not groups:
                break
            group = rng.choice(groups)
            sizes |= dict.fromkeys(group, rng.choice([n for n in (1, *_WIDTHS) if n < sizes[group[0]]][-4:]))
        # The anatomy must still hold.
        kept = Kept(ranks=frozenset(sketch.tensors), inputs=frozenset(range(len(sketch.op.inputs))))
        solved = self.solver.solve(sketch.with_sizes(sizes), kept, 1)
        return solved if isinstance(solved, Sketch) and not solved.is_empty else sketch

    def _too_large(self, sketch: Sketch) -> Slot | None:
        most = self.solver.most_elements
        return next((slot for slot, tensor in sketch.tensors.items() if math.prod(tensor.shape) > most), None)


def _result_size(sketch: Sketch) -> int | None:
    """Return how many elements the results have, unless that depends on data."""
    shapes = [output.static_shape for output in as_tuple(apply_rule(sketch.op, sketch.attrs, sketch.types))]
    return None if None in shapes else sum(math.prod(shape or ()) for shape in shapes)


def _may_count(info: FieldInfo) -> bool:
    return not re.search(r"axis|dim|zero_point|shift|seed", info.name)


def _role(info: FieldInfo) -> str:
    is_whole = "int" in info.kind.name or "dim" in info.kind.name
    return next((role for role, pattern in _ROLES.items() if is_whole and re.search(pattern, info.name)), "")
