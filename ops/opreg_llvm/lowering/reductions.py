"""Lowers reductions and contractions."""

import math
from collections.abc import Sequence

import numpy as np

import opreg_ops as ops
from opreg import Node
from opreg_llvm.arithmetic import BOOL, FLOAT16, FLOAT32, FLOAT64, INT32, apply, cast
from opreg_llvm.ir import accessors
from opreg_llvm.lowering.factors import channels_last, laid_out
from opreg_llvm.lowering.integers import byte_product, dequantized_product
from opreg_llvm.lowering.storing import Memory
from opreg_llvm.lowering.table import lowers
from opreg_llvm.lowering.tensors import Tensor, Walk
from opreg_llvm.sizes import hint, sure_factor, varies
from opreg_ops.helpers.subscripts import spelled_out

_COMBINED_BY = {ops.sum: "add", ops.prod: "multiply", ops.max: "maximum", ops.min: "minimum"}
# Past so many terms in each lane, or so many products, a float32 sum would drift, and is kept in float64.
_LONG_SUM, _LONG_PRODUCT = 1 << 8, 1 << 15


@lowers(*_COMBINED_BY)
def _(memory: Memory, node: Node[ops.StatisticalAttrs], x: Tensor) -> Tensor:
    x, op, dtype = memory.without_reduction(x), _COMBINED_BY[node.op], x.expr.dtype
    axes = node.attrs.axes_of(len(x.shape))
    if dtype == BOOL:
        op = "maximum" if op in ("add", "maximum") else "minimum"
    most = _LONG_SUM * memory.machine.lanes
    long = _is_long(math.prod(x.shape[axis] for axis in axes), most)
    x = x._replace(nodes=(memory.node, *x.nodes))
    if long and (parts := _in_parts(x, axes, most)) is not None:
        x = memory.copy(parts._replace(expr=cast(parts.expr, _working(dtype, False))).reduced(op, [len(x.shape)]))
    result = x._replace(expr=cast(x.expr, _working(dtype, long and op == "add"))).reduced(op, axes)
    return result._replace(shape=memory.shape_of(node), expr=cast(result.expr, dtype))


def _in_parts(x: Tensor, axes: Sequence[int], most: int) -> Tensor | None:
    """Move the innermost steps of a long reduction to a new last axis. Threads can then share the parts."""
    x = x.joined()
    walks, strides = x.axes(), next((load.detail.strides for load in accessors([x.expr])), x.sizes)
    loops = sorted(
        ((axis, walk) for axis in axes for walk in walks[axis]), key=lambda each: abs(hint(strides[each[1].loop or 0]))
    )
    part: list[Walk] = []
    for axis, walk in loops:
        room = most // math.prod(inner.size for inner in part)
        whole = sure_factor(walk.size)
        size = next(size for size in range(min(room, whole), 0, -1) if whole % size == 0)
        part.insert(0, Walk(size, walk.loop))
        walks[axis][walks[axis].index(walk)] = Walk(walk.size // size, walk.loop, size)
        if size < walk.size:
            break
    return x.view([*walks, part]) if math.prod(walk.size for walk in part) >= 64 else None


def _is_long(count: int, most: int) -> bool:
    # What is done for long sums is right for all, so a count that varies and comes near needs no second variant.
    return (varies(count) and hint(count) > most // 16) or count > most


def _working(dtype: np.dtype, long: bool) -> np.dtype:
    return FLOAT64 if long and dtype.kind == "f" else FLOAT32 if dtype == FLOAT16 else dtype


def _is_one_product(node: Node) -> bool:
    terms, _ = spelled_out(node.fixed_attrs["subscripts"], [value.ndim for value in node.operands])
    return len(terms) <= 2 and node.outputs[0].dtype != BOOL and all(len({*term}) == len(term) for term in terms)


@lowers(ops.einsum, takes=_is_one_product)
def _(memory: Memory, node: Node[ops.EinsumAttrs], operands: Sequence[Tensor]) -> Tensor:
    terms, kept = spelled_out(node.attrs.subscripts, [len(operand.shape) for operand in operands])
    letters = "".join(dict.fromkeys(kept + "".join(terms)))
    factors = [_along(operand, term, letters) for operand, term in zip(operands, terms)]
    shape = tuple(map(max, zip(*(factor.shape for factor in factors))))
    summed = range(len(kept), len(letters))
    factors = [channels_last(memory, factor, summed) for factor in factors]
    dtype = node.outputs[0].dtype
    of_integers = byte_product if dtype == INT32 else dequantized_product
    if dtype in (INT32, FLOAT32) and len(factors) == 2 and (result := of_integers(memory, factors, shape, summed)):
        return result
    working = _working(dtype, _is_long(math.prod(shape[len(kept) :]), _LONG_PRODUCT))
    factors = laid_out(memory, factors, len(kept))
    wide = memory.together(factors, shape)
    product = cast(wide[0].expr, working)
    for factor in wide[1:]:
        product = apply("multiply", product, cast(factor.expr, working))
    result = Tensor(shape, wide[0].sizes, product, (memory.node,)).reduced("add", summed)
    return result._replace(expr=cast(result.expr, dtype))


def _along(tensor: Tensor, term: str, letters: str) -> Tensor:
    """Give an operand an axis for each letter."""
    axes = dict(zip(term, tensor.axes()))
    return tensor.view([axes.get(letter, []) for letter in letters])
