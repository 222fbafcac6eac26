"""The phrases of attention's decompositions."""

import opreg
import opreg_ops as ops
from opreg import DimLike, Value
from opreg_ops.helpers.formulas import indices, scalar
from opreg_ops.helpers.op_types import Tensor


def shared_heads(x: Value, heads: DimLike, axis: int) -> Value:
    """Repeat each head of the keys or the values for the neighbouring query heads that share it."""
    if x.shape[axis] == heads:
        return x
    sharing = heads // opreg.dim_max(x.shape[axis], 1)
    return ops.take(x, indices(heads) // opreg.dim_max(sharing, 1), axis=axis)


def scaled_query(query: Value, scale: float | None) -> Value:
    """Multiply queries by a scale, which by default is 1 over the root of the size of their last axis."""
    return query / ops.sqrt(scalar(query.shape[-1], query.dtype)) if scale is None else query * scale


def out_of_reach(
    ahead: Tensor, most_ahead: Tensor | DimLike | None, most_behind: Tensor | DimLike | None
) -> Tensor | None:
    """Say which keys a query cannot see, from how far each is ahead of it. None is no bound, and no mask."""
    too_late = None if most_ahead is None else ahead > most_ahead
    if most_behind is None:
        return too_late
    too_early = -ahead > most_behind
    return too_early if too_late is None else too_early | too_late
