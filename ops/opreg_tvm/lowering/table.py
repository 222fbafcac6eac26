"""The table of lowerings, and the few phrases that they share."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import opreg
import opreg_ops as ops
from opreg import DimLike, Node, Value, rules

F = TypeVar("F", bound=Callable[..., Any])

_LOWERINGS: dict[str, list[Callable[..., Any]]] = defaultdict(list)
_FINAL: set[int] = set()


def lowers(*names: str) -> Callable[[F], F]:
    """Register a function of a node, its attrs and its inputs, which returns other values for its outputs or None.

    What it returns is lowered in turn, so each function deals with one matter.
    """

    def register(function: F) -> F:
        for name in names:
            _LOWERINGS[name].append(function)
        return function

    return register


def lower(node: Node) -> tuple[Value, ...] | None:
    """Return values that equal a node's outputs and are nearer to what TVM gets right, or None if it is there."""
    if node.serial in _FINAL:
        _FINAL.remove(node.serial)
        return None
    # TVM refuses many calls whose results are empty.
    if node.op is not ops.zeros and not node.fresh and all(0 in value.type.shape for value in node.outputs):
        return tuple(ops.zeros.node(shape=value.type.shape, dtype=value.dtype) for value in node.outputs)
    for function in _LOWERINGS.get(node.op.name, ()):
        try:
            result = function(node, node.attrs, *node.inputs)
        except opreg.UndecidedError as error:
            raise opreg.UnsupportedError(f"Relax needs more than is known when it builds: {error}") from error
        except (opreg.DTypeError, opreg.ShapeError) as error:
            raise opreg.UnsupportedError(f"Relax's ops do not take these types: {error}") from error
        if result is not None:
            return tuple(result) if isinstance(result, tuple | list) else (result,)
    return None


def open_fields(node: Node) -> list[str]:
    """List the late fields that neither constants nor shapes decide."""
    return [name for name, value in node.late.items() if value.data is None and None in (value.type.contents or [None])]


def require_known(node: Node) -> None:
    """Refuse a node with an attribute that only a run knows."""
    if fields := open_fields(node):
        raise opreg.UnsupportedError(f"Relax needs {' and '.join(fields)} when it builds, but a run computes it")


def refuse_if(condition: Any, reason: str) -> None:
    """Refuse the node if the condition holds."""
    if condition:
        raise opreg.UnsupportedError(reason)


def again(node: Node, *inputs: Any, **changes: Any) -> Any:
    """Call a node's op with some attributes changed, and on other inputs if any are given."""
    return node.op.node(*(inputs or node.inputs), **node.keywords | changes)


def as_it_is(node: Node) -> Any:
    """Call a node's op again, for a lowering that mends TVM's result. That call is not lowered."""
    made = again(node)
    _FINAL.add((made if node.single else made[0]).producer.serial)
    return made


def cast(x: Value, dtype: Any) -> Any:
    """Return a tensor in a dtype."""
    return x if x.dtype == dtype else ops.astype(x, dtype=dtype)


def shaped(x: Value, shape: Sequence[DimLike]) -> Any:
    """Return a tensor in a shape."""
    if x.type.shape == tuple(shape):
        return x
    if all(opreg.prove_le(0, size) for size in shape):
        return ops.reshape(x, shape=shape)
    # reshape would allow for a size that turns out -1, and so lose the expression.
    return ops.reshape_like(x, ops.zeros.node(shape=shape, dtype="bool"))


def along(vector: Value, axis: int, rank: int) -> Any:
    """Return a vector in a shape that broadcasts along one axis."""
    return shaped(vector, vector.type.shape + (1,) * (rank - 1 - rules.axis(axis, rank)))


def result_shape(node: Node) -> tuple[DimLike, ...]:
    """Return the shape of a node's first output, which must not depend on data."""
    refuse_if(node.fresh, "Relax needs the result's shape when it builds, but it depends on data")
    return node.outputs[0].type.shape


def permuted(x: Value, axes: Sequence[int]) -> Any:
    """Return a tensor with its axes in another order."""
    return x if list(axes) == sorted(axes) else ops.permute_dims(x, axes=axes)


def unpacked(x: Value, layout: rules.Layout) -> Any:
    """Return a tensor of a layout in the plain one."""
    return shaped(permuted(x, layout.order), layout.unpack_shape(x.type.shape))


def packed(x: Value, layout: rules.Layout) -> Any:
    """Return a tensor of the plain layout in another."""
    sizes, order = layout.pack_shape(x.type.shape), layout.order
    return permuted(shaped(x, [sizes[axis] for axis in order]), [order.index(axis) for axis in range(len(order))])


def run_time_shape(sizes: Value) -> Any:
    """Return a vector of sizes that a run computes as one whose entries are dims, which attributes can hold."""
    return ops.shape_of(ops.zeros.node(shape=cast(sizes, "int64"), dtype="bool"))


def counting(count: Value | DimLike) -> Any:
    """Return the int64 numbers from 0 up to a count that is not negative."""
    return ops.arange.node(start=run_time_shape(shaped(count, (1,))) if isinstance(count, Value) else count)
