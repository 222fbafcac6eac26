"""Keeps narrow weights narrow. A product then turns each into a float as it reads it, and reads far fewer bytes."""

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
_MOST_NODES = 24


def unfolded(memory: Memory, expansion: Expansion, value: Value, however_few: bool) -> Tensor | None:
    """Return many weights as the arithmetic that they were folded from, if that reads far fewer bytes."""
    whole = expansion.known.get(value)
    if not isinstance(whole, Constant) or whole.dtype.kind != "f" or value.producer is None:
        return None
    if whole.size < _MANY and not however_few:
        return None

    opened: list[Value] = []

    def tensor_of(value: Value) -> Tensor:
        constant = expansion.known[value]
        assert isinstance(constant, Constant)
        if constant.dtype not in DTYPES:
            constant = _as_bytes(memory, constant)
        # Scales and zero points are few, and stay folded.
        elif 8 * constant.size >= whole.size and len(opened) < _MOST_NODES:
            opened.append(value)
            if (use := expansion.recipe(value)) and use.node.op in _CHEAP and all(map(_is_loadable, use.operands)):
                return lowered(memory, use.node, use.operands, tensor_of)
        return memory.of_constant(constant)

    with memory.looping() as kernels:
        tensor = tensor_of(value)
    if kernels or not is_weights(tensor.expr):
        return None
    read = sum(load.detail.buffer.size for load in accessors([tensor.expr]))
    return tensor if read <= whole.size * whole.dtype.itemsize * 0.6 else None


def _is_loadable(value: Value) -> bool:
    return value.dtype in DTYPES or opreg.dtype_kind(value.dtype) in ("int", "uint")


def _as_bytes(memory: Memory, constant: Constant) -> Constant:
    """Give each of some integers of 2 or 4 bits a byte."""
    wider = opreg.TensorType(constant.shape, "int8")
    return memory.constants.derived("int8", constant, wider, lambda data: data.astype(np.int8))
