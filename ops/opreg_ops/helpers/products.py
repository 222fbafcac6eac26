"""The shape of a product of matrices."""

from opreg import DimLike, TensorType, rules


def product_shape(**factors: TensorType) -> tuple[DimLike, ...]:
    """Return the shape that `matmul` gives for two named inputs."""
    for name, factor in factors.items():
        rules.check_rank(factor, name, at_least=1)
    (left, a), (right, b) = factors.items()
    rules.same_dim(a.shape[-1], b.shape[-min(b.rank, 2)], f"the columns of {left} and the rows of {right}")
    return (*rules.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *b.shape[1:][-1:])
