"""The op attributes that `opreg.compare` and `opreg.conform` read."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np

from opreg import AnyOp, Attrs
from opreg_ops.helpers.traits import declare_trait, only_moves


def _changed(op: AnyOp, attrs: Attrs, number: int, result: np.ndarray, *inputs: np.ndarray) -> np.ndarray | None:
    defined = op.get_attr("defined_inputs")(attrs, *inputs)
    # NaN differs from itself, and may be as defined as any number.
    return None if defined is None else (defined[0] != inputs[0]) & (defined[0] == defined[0])


declare_trait(
    "rounding",
    Literal["exact", "once", "to_integer", "function", "function_absolute", "transform", "sum", "product"],
    "How a device's result may differ from the exact one, which `opreg.compare` simulates. Unless it is set, that "
    "follows from the op's decomposition.",
    lambda op: "exact" if only_moves(op) else None,
)
declare_trait(
    "ranking",
    Callable[[Any], tuple[int, bool] | None],
    "A function of the attrs that gives the axis along which the op ranks its first input, and whether its results "
    "are in order; or None. Its last result is then indices along that axis.",
)
declare_trait(
    "tiled_axes",
    Callable[..., tuple[int, ...]],
    "For a convolution, a function of the attrs and the input types that gives the result's axes along which a device "
    "may use Winograd's transform.",
)
declare_trait(
    "approximations",
    Mapping[str, Callable[[np.ndarray], np.ndarray]],
    "Functions of an array that devices compute in the op's place, by name. `opreg.compare` tries them.",
)
declare_trait(
    "kernel_sets",
    Callable[..., Mapping[str, str]],
    "A function of the attrs and the inputs' types that gives, for each set of kernels that runtimes have, the value "
    "of the field `rounding` under which the op computes what that set does. `opreg.compare` names the set that a "
    "dump follows.",
)
declare_trait(
    "defined_inputs",
    Callable[..., Sequence[Any] | None],
    "For an op that leaves its result open on some data, such as an unsorted sequence to search: a function of the "
    "attrs and the arrays that gives like arrays on which it is defined, or None. Drawn cases go through it.",
)
declare_trait(
    "unspecified",
    Callable[..., np.ndarray | None],
    "A function of the attrs, a result's number, that result and the inputs, that marks its elements which a device "
    "may fill as it likes, or gives None. For an elementwise op they are those that `defined_inputs` would change.",
    lambda op: (
        partial(_changed, op) if op.get_attr("op_pattern") == "elementwise" and op.has_attr("defined_inputs") else None
    ),
)
declare_trait("channels_last", bool, "The op has no layout attribute, and its first input and its results are NHWC.")
declare_trait(
    "terms",
    Callable[..., int],
    "For a sum whose results share their work, a function of the attrs and the input types that gives the most terms "
    "behind one result. Otherwise that follows from `flops`.",
)
declare_trait(
    "state_inputs",
    tuple[str, ...],
    "The inputs that a runtime keeps from call to call. Drawn cases feed them even where the weights are constants.",
)
