"""Makes elementwise ops of one tensor."""

from collections.abc import Callable

import numpy as np

import opreg
from opreg import Attrs, DimLike, TensorType, rules
from opreg_ops.helpers.op_types import UnaryOp


def unary_op(
    name: str,
    doc: str,
    kernel: Callable[[np.ndarray], np.ndarray],
    dtypes: tuple[str, ...] = ("float",),
    on_dims: Callable[[DimLike], DimLike] | None = None,
    result: str | None = None,
) -> UnaryOp[[], Attrs]:
    """Register an elementwise op with no attributes. `on_dims` is what it does to symbolic contents."""

    def infer(attrs: Attrs, x: TensorType) -> TensorType:
        rules.check_dtype(x, "x", *dtypes)
        if result:
            return TensorType(x.shape, result)
        if on_dims is None or x.contents is None:
            return x
        return rules.map_contents(TensorType(x.shape, x.dtype), on_dims, x)

    @opreg.register_op(name, infer=infer, doc=doc, mirrors=[f"relax.{name}"], unknown_rank=True)
    def compute(attrs: Attrs, x: np.ndarray) -> np.ndarray:
        return kernel(x)

    return compute
