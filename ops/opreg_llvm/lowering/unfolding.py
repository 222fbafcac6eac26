"""Keeps narrow weights narrow. A product then turns each into a float as it reads it, and reads far fewer bytes."""

from contextlib import suppress

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Value
from opreg_llvm.constants import Constant
from opreg_llvm.ir import accessors
from opreg_llvm.lowering.expanding import DTYPES, Expansion
from opreg_llvm.lowering.storing import Memory, is_weights
from opreg_llvm.lowering.table import lowered
from opreg_llvm.lowering.tensors import Tensor

# Fewer weights stay in the cache anyway.
_MANY = 1 << 17
_CHEAP = {
    *(ops.astype, ops.add, ops.subtract, ops.multiply, ops.right_shift, ops.bitwise_and),
    *(ops.reshape, ops.permute_dims, ops.broadcast_to, ops.strided_slice, ops.take),
}
_DEEPEST = 24


class _NotWorthItError(Exception):
    pass


def unfolded(memory: Memory, expansion: Expansion, value: Value) -> Tensor | None:
    """Return a large constant as the arithmetic that it was folded from, if that reads far fewer bytes."""
    whole = expansion.known.get(value)
    if not isinstance(whole, Constant) or whole.dtype.kind != "f" or whole.size < _MANY or value.producer is None:
        return None

    def tensor_of(value: Value, depth: int = 0) -> Tensor:
        constant = expansion.known[value]
        assert isinstance(constant, Constant)
        # Scales and zero points are few, and stay folded.
        is_open = 8 * constant.size >= whole.size and constant.dtype in DTYPES and depth < _DEEPEST
        use = expansion.recipe(value) if is_open else None
        if use is None or use.node.op not in _CHEAP:
            return memory.of_constant(_loadable(memory, constant))
        return lowered(memory, use.node, use.operands, lambda operand: tensor_of(operand, depth + 1))

    with memory.looping() as kernels:
        tensor = None
        with suppress(_NotWorthItError):
            tensor = tensor_of(value)
    if tensor is None or kernels or not is_weights(tensor.expr):
        return None
    read = sum(load.detail.buffer.size for load in accessors([tensor.expr]))
    return tensor if read <= whole.size * whole.dtype.itemsize * 0.6 else None


def _loadable(memory: Memory, constant: Constant) -> Constant:
    if constant.dtype in DTYPES:
        return constant
    if "int" not in constant.dtype.name:
        raise _NotWorthItError
    wider = opreg.TensorType(constant.shape, "int8")
    return memory.constants.derived("int8", constant, wider, lambda data: data.astype(np.int8))
