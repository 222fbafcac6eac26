"""An executable specification of tensor operators."""

from opreg.errors import DataIndexError, InvalidValueError, OpregError, ShapeError
from opreg.frozen import freeze, packed
from opreg.threads import computing, parallel, windows

__all__ = [
    "DataIndexError",
    "InvalidValueError",
    "OpregError",
    "ShapeError",
    "computing",
    "freeze",
    "packed",
    "parallel",
    "windows",
]
