"""Lowers products of bytes and constant weights, which processors have instructions for."""

import math
from collections.abc import Callable, Hashable
from functools import partial

import numpy as np

import opreg
from opreg_llvm import arithmetic
from opreg_llvm.arithmetic import FLOAT32, INT32, UINT8, apply, cast, fits
from opreg_llvm.ir import Access, Expr, accessors, is_scalar, with_loops
from opreg_llvm.lowering.codings import coding_of, scaled_integers
from opreg_llvm.lowering.elementwise import combined
from opreg_llvm.lowering.storing import Memory, is_constant, is_weights, placed
from opreg_llvm.lowering.tensors import Tensor, Walk
from opreg_llvm.sizes import same, varies

_INT8 = np.dtype("int8")
# So many outputs are worth one more sum, of the data that they share.
_OUTPUTS = 16


def dequantized_product(memory: Memory, factors: list[Tensor], shape: tuple[int, ...], summed: range) -> Tensor | None:
    """Write `sum((a * s) * (b * t))` as `sum(a * b) * s * t`. The sum of integers is exact, as one of floats is not."""
    data, weights = sorted(factors, key=lambda factor: is_weights(factor.expr))
    of_data, of_weights = scaled_integers(data.expr), scaled_integers(weights.expr)
    if not of_data or not of_weights or not is_weights(weights.expr) or not coding_of([data.expr]):
        return None
    loops = _summed_loops(weights, summed)
    if not all(same(load.detail.strides[loop], 0) for load in accessors([of_weights[1]]) for loop in loops):
        return None
    largest = math.prod(max(map(abs, steps.bounds or ())) for steps, _ in (of_data, of_weights))
    if largest * math.prod(shape[summed.start :]) >= 2**31 or (whole := _as_one_load(memory, of_weights[0])) is None:
        return None
    sums = byte_product(memory, [data._replace(expr=of_data[0]), weights._replace(expr=whole)], shape, summed)
    if sums is None:
        return None
    scales = weights._replace(expr=of_weights[1]).view(weights.axes()[: summed.start])
    parts = memory.together([sums, scales], sums.shape)
    scaled = apply("multiply", cast(parts[0].expr, FLOAT32), of_data[1])
    return combined(parts, apply("multiply", scaled, parts[1].expr))


def _as_one_load(memory: Memory, steps: Expr) -> Expr | None:
    """Fold the bytes of weights and one zero point into a constant of int32."""
    is_shifted = steps.op == "add" and steps.args[1].op == "const"
    cast_load, shift = (steps.args[0], steps.args[1].detail) if is_shifted else (steps, 0)
    if cast_load.op != "cast" or not is_constant(load := cast_load.args[0]) or load.dtype.itemsize != 1:
        return None
    access: Access = load.detail
    assert access.buffer.constant is not None
    type_ = opreg.TensorType(access.buffer.constant.shape, INT32)
    wide = memory.constants.derived(("int32", shift), access.buffer.constant, type_, lambda x: x.astype(INT32) + shift)
    strides = tuple(4 * stride for stride in access.strides)
    return arithmetic.load(Access(memory.buffer_of(wide), 4 * access.offset, strides), INT32, steps.bounds)


def byte_product(memory: Memory, factors: list[Tensor], shape: tuple[int, ...], summed: range) -> Tensor | None:
    """Write `sum((bytes + shift) * weights)` as `sum(bytes * weights) + shift * sum(weights)`.

    Weights that are unsigned bytes less a zero point give up a middle in the same way, which takes `sum(bytes)`.
    """
    weights = next((factor for factor in factors if is_constant(factor.expr)), None)
    if weights is None or not fits(weights.expr.bounds, np.dtype("int16")):
        return None
    data = factors[factors[0] is weights]
    if any(weights.shape[axis] != shape[axis] for axis in summed):
        return None
    data, shift = _unshifted(data)
    if coding_of([data.expr]) is None:
        return None
    if not _is_byte(data.expr):
        data, offset = _unshifted(memory.store(data) if data.repeated else memory.copy_narrow(data))
        shift = apply("add", shift, offset)
    signed, middles = _as_signed_bytes(memory, weights, data, summed)
    wide = memory.together([data, signed], shape)
    product = apply("multiply", wide[0].expr, wide[1].expr)
    sums = Tensor(shape, wide[0].sizes, product, (memory.node,)).reduced("add", summed)
    if middles is not None:
        sums = _plus_product(memory, sums, memory.copy(data.reduced("add", summed)), middles)
    if shift.bounds != (0, 0):
        shifts = Tensor((), (), with_loops(shift, 0))
        sums = _plus_product(memory, sums, shifts, _for_each_output(memory, weights, summed, _sums))
    return sums


def _as_signed_bytes(memory: Memory, weights: Tensor, data: Tensor, summed: range) -> tuple[Tensor, Tensor | None]:
    """Return weights less a number for each output that makes int8 of them, and those numbers, if that pays."""
    outputs = math.prod(size for size, own in zip(weights.shape[: summed.start], data.shape) if same(own, 1))
    terms = math.prod(weights.shape[summed.start :])
    access: Access = weights.expr.detail
    if fits(weights.expr.bounds, _INT8) or any(map(varies, (access.offset, *access.strides, *weights.sizes))):
        return weights, None
    if not memory.machine.is_x86 or outputs < _OUTPUTS or terms % 4 or terms != math.prod(data.shape[summed.start :]):
        return weights, None
    loops = _summed_loops(weights, summed)

    def centred(array: np.ndarray) -> np.ndarray:
        return np.asarray(array - np.expand_dims(_middles(array, loops), loops))

    signed = _derived(memory, weights, ("centred", loops), weights, centred)
    if not fits(signed.expr.bounds, _INT8):
        return weights, None
    return signed, _for_each_output(memory, weights, summed, _middles)


def _plus_product(memory: Memory, total: Tensor, first: Tensor, second: Tensor) -> Tensor:
    parts = memory.together([total, first, second], total.shape)
    return combined(parts, apply("add", parts[0].expr, apply("multiply", parts[1].expr, parts[2].expr)))


def _is_byte(expr: Expr) -> bool:
    return expr.op == "cast" and expr.args[0].op == "load" and not expr.args[0].args and expr.args[0].dtype == UINT8


def _unshifted(tensor: Tensor) -> tuple[Tensor, Expr]:
    """Split off what is added to all of a tensor's elements alike."""
    expr, shift = tensor.expr, arithmetic.const(0, INT32)
    while expr.op in ("add", "subtract") and is_scalar(expr.args[1]):
        if coding_of(expr.args[:1]) is None:
            break
        expr, shift = expr.args[0], apply(expr.op, shift, expr.args[1])
    return tensor._replace(expr=expr), shift


def _sums(array: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    return np.asarray(array.sum(axes, dtype=INT32))


def _middles(array: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    return np.asarray(array.min(axes) + 128)


def _summed_loops(weights: Tensor, summed: range) -> tuple[int, ...]:
    return tuple(walk.loop or 0 for axis in summed for walk in weights.axes()[axis])


def _for_each_output(memory: Memory, weights: Tensor, summed: range, reduce: Callable[..., np.ndarray]) -> Tensor:
    loops = _summed_loops(weights, summed)
    like = weights.view([[Walk(walk.size) for walk in walks] for walks in weights.axes()[: summed.start]])
    return _derived(memory, weights, (reduce, loops), like, partial(reduce, axes=loops))


def _derived(
    memory: Memory, weights: Tensor, key: Hashable, like: Tensor, function: Callable[[np.ndarray], np.ndarray]
) -> Tensor:
    """Return a constant with the loops of `like`. The function takes the weights, with an axis for each loop."""
    access: Access = weights.expr.detail
    found = memory.constants.of_view(key, access, weights.sizes, opreg.TensorType(like.sizes, INT32), function)
    return placed(memory.buffer_of(found), like._replace(expr=arithmetic.load(access, INT32, found.bounds)))
