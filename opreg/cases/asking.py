"""Asks an op's rule, and a device, about a sketch, and reads their refusals."""

import re
from collections.abc import Callable, Sequence
from random import Random
from typing import Any, TypeAlias

import attrs
import numpy as np

from opreg.base.errors import (
    DTypeError,
    InvalidValueError,
    LimitError,
    OpregError,
    UnsupportedError,
)
from opreg.cases.marks import Marks
from opreg.cases.sketches import Sketch, Slot, Tensor
from opreg.devices.constraints import InputType, objection_of
from opreg.devices.device import Device
from opreg.devices.folding import Source
from opreg.registry.inference import apply_rule, as_tuple
from opreg.registry.signature import map_tensors

MOST_AXES = 5
Watcher: TypeAlias = Callable[[OpregError, Any], None]
"""Gets each refusal with its sketch or its case, and may raise."""


@attrs.define
class Asker:
    rng: Random
    dtypes: Sequence[np.dtype[Any]]
    most_elements: int
    device: Device | None = None
    marks: Marks = attrs.Factory(Marks)
    watcher: Watcher | None = None
    only_offered: bool = False
    """Whether the first tensor must have one of `dtypes`, even if an example has another."""
    spent: int = 0
    """How often the rule has been asked. A question about symbolic dims counts twice."""
    accepted: dict[Slot, Tensor] = attrs.Factory(dict)
    """The last tensor that was accepted in each slot."""

    def refusal(self, sketch: Sketch, concrete: bool = True) -> OpregError | None:
        """Return why a sketch will not do. Unless it is `concrete`, only the op's rule and constraints are asked."""
        self.spent += 1 if concrete else 2
        try:
            self._check(sketch, concrete)
        except OpregError as error:
            if self.watcher is not None:
                self.watcher(error, sketch)
            return error
        if concrete and not sketch.is_empty:
            self.accepted.update(sketch.tensors)
        return None

    def _check(self, sketch: Sketch, concrete: bool) -> None:
        try:
            fields = sketch.attrs
        except ValueError as error:
            # A class's own `__attrs_post_init__` may raise that.
            raise error if isinstance(error, OpregError) else InvalidValueError(str(error)) from None
        first = next(iter(sketch.tensors.values()), None)
        if self.only_offered and first is not None and first.dtype not in self.dtypes:
            wanted = " or ".join(dtype.name for dtype in self.dtypes)
            raise DTypeError(f"{sketch.op.inputs[0]} is {first.dtype.name}, and {wanted} was asked for")
        large = LimitError(f"a tensor would have over {self.most_elements:,} elements")
        if any(tensor.least_size > self.most_elements for tensor in sketch.tensors.values()):
            raise large
        outputs = as_tuple(apply_rule(sketch.op, fields, sketch.types))
        for output in (Tensor(output.shape, output.dtype) for output in outputs if output.has_rank):
            if output.least_size > 2 * self.most_elements or len(output.shape) > 2 * MOST_AXES:
                raise large
        if not concrete and self.device is not None:
            _check_constraints(self.device, sketch)
        if concrete and self.device is not None:
            stand_ins = {slot: _stand_in(tensor) for slot, tensor in sketch.tensors.items()}
            if refused := self.device.refusal(sketch.graph(stand_ins).nodes[-1]):
                raise UnsupportedError(refused.reason)


def _check_constraints(device: Device, sketch: Sketch) -> None:
    """Raise what a device has against a sketch whatever sizes its symbolic dims get."""
    sources = (Source.CONSTANTS if sketch.is_constant(slot) else Source.DATA for slot in sketch.tensors)
    types = map_tensors(lambda given: InputType(given, next(sources)), sketch.types)
    for constraint in device.constraints(sketch.op):
        if (objection := objection_of(constraint, sketch.attrs, types)) is not None and not objection.undecided:
            raise UnsupportedError(objection.text)


def _stand_in(tensor: Tensor) -> np.ndarray:
    fits = tensor.model is not None and tensor.model.shape == tensor.shape
    return np.asarray(tensor.model if fits else np.ones(tensor.shape)).astype(tensor.dtype)


def text_of(outcome: object) -> str:
    """Return a refusal's text without the names of fresh dims, which count up as a process runs."""
    return re.sub(r"\?\w+", "?", str(outcome)) if isinstance(outcome, OpregError) else ""


def numbers_of(refusal: OpregError) -> list[int]:
    if isinstance(refusal, LimitError):
        return []
    return list(dict.fromkeys(map(int, re.findall(r"(?<![\w.])\d{1,4}(?![\w.]\d|\w)", text_of(refusal)))))
