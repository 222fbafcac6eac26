"""Rewrites, in opreg's own ops, the calls that TVM 0.27 gets wrong. Each module fills the tables in `table`."""

from opreg_tvm.lowering import dtypes, faults, indexing, networks, special_values, tensors

__all__ = ["dtypes", "faults", "indexing", "networks", "special_values", "tensors"]
