"""Symbolic dims, dtypes and tensor types."""

# dims, algebra and bounds need each other, and only this order of loading works.
from opreg.shapes import dims as dims
