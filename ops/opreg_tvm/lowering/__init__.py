"""Rewrites, in opreg's own ops, the calls that Relax lacks or that TVM 0.27 gets wrong."""

from opreg_tvm.lowering import attention, dtypes, foreign, indexing, networks, tensors
from opreg_tvm.lowering.table import lower, open_fields

__all__ = ["attention", "dtypes", "foreign", "indexing", "lower", "networks", "open_fields", "tensors"]
