"""Names for TVM's objects, which come without type annotations."""

from typing import Any, TypeAlias

BlockBuilder: TypeAlias = Any
"""A `relax.BlockBuilder`."""
Expr: TypeAlias = Any
"""A Relax expression, such as a variable, a constant or a call."""
IRModule: TypeAlias = Any
"""A `tvm.IRModule`."""
PrimExpr: TypeAlias = Any
"""A scalar expression, such as a size."""
RelaxType: TypeAlias = Any
"""The type of a Relax expression."""
TvmObject: TypeAlias = Any
"""Any other object of TVM's, such as a call's attrs."""
