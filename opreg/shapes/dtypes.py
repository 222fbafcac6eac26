"""Element types: NumPy's numbers, and the narrow ones of ml_dtypes."""

from functools import cache
from typing import Any, Literal

import numpy as np

from opreg.base.errors import DTypeError, brief, suggest

Kind = Literal["bool", "int", "uint", "float", "complex"]

_NATIVE = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
_NATIVE += ["bool", "float16", "float32", "float64", "complex64", "complex128"]
_NARROW = ["bfloat16", "int2", "int4", "uint2", "uint4", "float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn"]
_NARROW += [f"float8_{form}" for form in "e3m4 e4m3 e4m3b11fnuz e4m3fn e4m3fnuz e5m2 e5m2fnuz e8m0fnu".split()]  # noqa: SIM905
NAMES = (*_NATIVE, *_NARROW)

_known: dict[Any, np.dtype[Any]] = {name: np.dtype(name) for name in _NATIVE}
_known |= {dtype: dtype for dtype in _known.values()}


def as_dtype(spec: object) -> np.dtype[Any]:
    """Return the dtype, in native byte order, that a name, a scalar type or a dtype stands for.

    >>> as_dtype("bfloat16").itemsize
    2
    """
    if isinstance(spec, str | np.dtype | type):
        if (dtype := _known.get(spec)) is not None:
            return dtype
        name = spec if isinstance(spec, str) else np.dtype(spec).name
        if name in _NARROW:
            import ml_dtypes

            _known[name] = np.dtype(getattr(ml_dtypes, name))
        if name in _known:
            return _known.setdefault(spec, _known[name])
    raise DTypeError(f"{brief(spec)} is not a tensor dtype{suggest(spec, NAMES)}")


@cache
def dtype_kind(dtype: np.dtype[Any]) -> Kind:
    """Return "bool", "int", "uint", "float" or "complex". Unlike `dtype.kind`, it knows bfloat16 and int4."""
    kinds: tuple[Kind, ...] = ("bool", "uint", "int", "float", "complex")
    return next(kind for kind in kinds if kind in as_dtype(dtype).name)


@cache
def dtype_name(dtype: np.dtype[Any]) -> str:
    """Return `dtype.name`, which NumPy works out anew each time."""
    return dtype.name
