"""The types of ops that a function makes, for the type checker."""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeAlias, TypeVar

import numpy as np

import opreg

P = ParamSpec("P")
A = TypeVar("A", bound=opreg.Attrs)

Tensor = TypeVar("Tensor", np.ndarray, opreg.Value)
"""What a function takes and gives that serves a compute, on arrays, and a decomposition, on graph values."""

_One: TypeAlias = tuple[opreg.Value, np.ndarray, opreg.TensorType]

NullaryOp: TypeAlias = opreg.Op[P, A, Callable[[Any], Any], _One]
UnaryOp: TypeAlias = opreg.Op[P, A, Callable[[Any, Any], Any], _One]
BinaryOp: TypeAlias = opreg.Op[P, A, Callable[[Any, Any, Any], Any], _One]

Conversion: TypeAlias = opreg.Example | tuple[opreg.Example, Callable[[np.ndarray], np.ndarray]] | None
"""What the `call` of an `opreg.Sibling` returns."""
