"""The tables of lowerings and mends, and the few phrases that they share."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

import opreg
import opreg_ops as ops
from opreg import AnyOp, Node, Value
from opreg_tvm.calls import open_fields

Lowered: TypeAlias = Value | Sequence[Value] | None
L = TypeVar("L", bound=Callable[..., Lowered])
M = TypeVar("M", bound=Callable[[Node, Value], Value])

_LOWERINGS: dict[AnyOp, list[Callable[..., Lowered]]] = defaultdict(list)
_MENDS: dict[AnyOp, list[Callable[[Node, Value], Value]]] = defaultdict(list)


def lowers(*lowered_ops: AnyOp) -> Callable[[L], L]:
    """Register a function of a node, its attrs and its inputs, which deals with one of TVM's quirks.

    It returns None if the quirk does not touch the node, or other values for its outputs, which are lowered in turn.
    Or it refuses the node, which leaves it to the op's decomposition.
    """

    def register(function: L) -> L:
        for op in lowered_ops:
            _LOWERINGS[op].append(function)
        return function

    return register


def mends(*mended_ops: AnyOp) -> Callable[[M], M]:
    """Register a function of a node and TVM's result, which returns that or `where(wrong, right_value, result)`."""

    def register(function: M) -> M:
        for op in mended_ops:
            _MENDS[op].append(function)
        return function

    return register


def lower(node: Node) -> Sequence[Value] | None:
    """Return values that equal a node's outputs and are nearer to what TVM gets right, or None if it is there."""
    if node.operands and all(value.data is not None for value in node.outputs):
        return [opreg.constant(value.data) for value in node.outputs]
    # TVM refuses many calls whose results are empty.
    if node.op is not ops.zeros and not node.fresh and all(0 in value.shape for value in node.outputs):
        return [ops.zeros.node(shape=value.shape, dtype=value.dtype) for value in node.outputs]
    for function in (_sizes_from_run, *_LOWERINGS.get(node.op, ())):
        try:
            result = function(node, node.attrs, *node.inputs)
        except opreg.UndecidedError as error:
            raise opreg.UnsupportedError(f"Relax needs more than is known when it builds: {error}") from error
        except (opreg.DTypeError, opreg.ShapeError) as error:
            raise opreg.UnsupportedError(f"Relax's ops do not take these types: {error}") from error
        if result is not None:
            return [result] if isinstance(result, Value) else result
    return None


def mend(node: Node) -> Sequence[Value] | None:
    """Return a node's result with what TVM gets wrong in it put right, or None if there is nothing."""
    result = node.outputs[0]
    for function in _MENDS.get(node.op, ()):
        result = function(node, result)
    return None if result is node.outputs[0] else [result]


def _sizes_from_run(node: Node, attrs: opreg.Attrs, *inputs: Value) -> Lowered:
    """Relax takes a size that a run computes as a dim, which `zeros` alone can make of a tensor."""
    fields = [name for name in open_fields(node) if node.op.late_fields[name].bounds.get("ge") in (0, 1)]
    sizes = {name: node.late[name] for name in fields if node.late[name].dtype.kind in "iu"}
    if not sizes or (node.op is ops.zeros and sizes["shape"].dtype == "int64" and sizes["shape"].ndim == 1):
        return None
    return remade(node, **{name: as_dims(value) for name, value in sizes.items()})


def refuse_if(condition: object, reason: str) -> None:
    """Refuse the node if the condition holds."""
    if condition:
        raise opreg.UnsupportedError(reason)


def always_refuse(reason: str, *refused_ops: AnyOp) -> None:
    """Leave to their decompositions the ops whose kernels are missing, or are wrong for data that only a run sees."""
    lowers(*refused_ops)(lambda *_: refuse_if(True, reason))


def remade(node: Node, *inputs: object, **changes: object) -> tuple[Value, ...]:
    """Return the outputs of a node's op with some attributes changed, and on other inputs if any are given."""
    made = node.op.node(*(inputs or node.inputs), **node.keywords | changes)
    return (made,) if isinstance(made, Value) else tuple(made)


def changed(node: Node, *inputs: Value) -> Lowered:
    """Return the outputs of a node's op on other inputs, or None if they are the node's own."""
    return None if all(new is old for new, old in zip(inputs, node.inputs)) else remade(node, *inputs)


def as_dims(sizes: Value) -> Value:
    """Return a tensor of sizes that a run computes as one whose entries are dims."""
    # The last size keeps the tensor from taking memory.
    shape = ops.concat([sizes.astype("int64").reshape(int(sizes.type.size)), opreg.constant([0], "int64")])
    return ops.shape_of(ops.zeros.node(shape=shape, dtype="bool"))[:-1].reshape(sizes.shape)
