"""Gives Python scalars among an op's inputs a dtype."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, TypeVar

import numpy as np

from opreg.attrs.base import Attrs
from opreg.base.errors import DTypeError, RuleError, brief
from opreg.base.frozen import freeze
from opreg.registry.signature import Arguments, flatten, map_tensors
from opreg.shapes.dtypes import dtype_kind

T = TypeVar("T")

SCALARS: dict[type, type] = {bool: np.bool_, int: np.int64, float: np.float32, complex: np.complex64}
_HOLDS = {"bool": (bool,), "int": (int,), "uint": (int,), "float": (int, float), "complex": (int, float, complex)}


def with_typed_scalars(attrs: Attrs, arguments: Arguments[Any], attempt: Callable[[Arguments[Any]], T]) -> T:
    """Call `attempt` with arrays for the Python scalars.

    They take the first dtype that holds them and that `attempt` accepts: another input's, one that an attribute
    names, or else their default.
    """
    flat: list[Any] = flatten(arguments)
    scalars = [tensor for tensor in flat if type(tensor) in SCALARS]
    if not scalars:
        return attempt(arguments)
    others = dict.fromkeys(tensor.dtype for tensor in flat if type(tensor) not in SCALARS)
    others |= dict.fromkeys(value for value in attrs.field_values().values() if isinstance(value, np.dtype))
    errors = []
    for dtype in [*(dtype for dtype in others if any(_array(scalar, dtype) is not None for scalar in scalars)), None]:
        try:
            return attempt(map_tensors(partial(_typed, dtype=dtype), arguments))
        except (DTypeError, RuleError) as error:
            errors.append(error)
    raise errors[0]


def holds(dtype: np.dtype[Any], scalar: Any) -> bool:
    """Say whether a Python scalar may take a dtype: a float is rounded, but an integer must fit."""
    kind = dtype_kind(dtype)
    try:
        with np.errstate(all="ignore"):
            return type(scalar) in _HOLDS[kind] and (np.array(scalar, dtype).item() == scalar or "int" not in kind)
    except (OverflowError, TypeError):
        return False


def _typed(tensor: Any, dtype: np.dtype[Any] | None) -> Any:
    if type(tensor) not in SCALARS:
        return tensor
    if (array := _array(tensor, dtype)) is None and (array := _array(tensor, None)) is None:
        raise DTypeError(f"{brief(tensor)} fits no dtype of the other inputs, nor int64")
    return array


def _array(scalar: Any, dtype: np.dtype[Any] | None) -> np.ndarray | None:
    """Return a scalar as a frozen array of a dtype, or of its default one. None if it does not fit."""
    return _cached_array(scalar, "" if scalar else repr(scalar), dtype)


@lru_cache(maxsize=256, typed=True)
def _cached_array(scalar: Any, zero: str, dtype: np.dtype[Any] | None) -> np.ndarray | None:
    """`zero` keeps 0.0 and -0.0 apart, which are one key otherwise."""
    dtype = np.dtype(SCALARS[type(scalar)]) if dtype is None else dtype
    with np.errstate(all="ignore"):
        return freeze(np.array(scalar, dtype), copy=False) if holds(dtype, scalar) else None
