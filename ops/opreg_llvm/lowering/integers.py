"""Lowers products of bytes and constant weights, which processors have instructions for."""

import math

import numpy as np

import opreg
from opreg_llvm import arithmetic
from opreg_llvm.arithmetic import FLOAT32, INT32, UINT8, apply, cast, fits
from opreg_llvm.constants import strided
from opreg_llvm.ir import Access, Expr, accessors, moved, reduce_in
from opreg_llvm.lowering.codings import coding_of, scaled_integers
from opreg_llvm.lowering.elementwise import combined
from opreg_llvm.lowering.storing import Memory, is_constant, is_weights, placed
from opreg_llvm.lowering.tensors import Tensor, Walk
from opreg_llvm.sizes import same


def dequantized_product(memory: Memory, factors: list[Tensor], shape: tuple[int, ...], summed: range) -> Tensor | None:
    """Write `sum((a * s) * (b * t))` as `sum(a * b) * s * t`. The sum of integers is exact, as one of floats is not."""
    data, weights = sorted(factors, key=lambda factor: is_weights(factor.expr))
    of_data, of_weights = scaled_integers(data.expr), scaled_integers(weights.expr)
    if not of_data or not of_weights or not is_weights(weights.expr) or not coding_of([data.expr]):
        return None
    loops = [walk.loop for axis in summed for walk in weights.axes()[axis]]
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
    """Write `sum((bytes + shift) * weights)` as `sum(bytes * weights) + shift * sum(weights)`."""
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
        data, offset = _unshifted(memory.store(data) if data.repeats else memory.copy_narrow(data))
        shift = apply("add", shift, offset)
    data, wide = memory.together([data, weights], shape)
    sums = Tensor(shape, data.sizes, apply("multiply", data.expr, wide.expr), (memory.node,)).reduced("add", summed)
    if shift.bounds == (0, 0):
        return sums
    shifts = Tensor((), (), moved(shift, lambda access: access._replace(strides=())))
    parts = memory.together([sums, shifts, _sums_of(memory, weights, summed)], sums.shape)
    return combined(parts, apply("add", parts[0].expr, apply("multiply", parts[1].expr, parts[2].expr)))


def _is_byte(expr: Expr) -> bool:
    return expr.op == "cast" and expr.args[0].op == "load" and not expr.args[0].args and expr.args[0].dtype == UINT8


def _unshifted(tensor: Tensor) -> tuple[Tensor, Expr]:
    """Split off what is added to all of a tensor's elements alike."""
    expr, shift = tensor.expr, arithmetic.const(0, INT32)
    while expr.op in ("add", "subtract") and _is_scalar(expr.args[1]):
        if coding_of(expr.args[:1]) is None:
            break
        expr, shift = expr.args[0], apply(expr.op, shift, expr.args[1])
    return tensor._replace(expr=expr), shift


def _is_scalar(expr: Expr) -> bool:
    return reduce_in(expr) is None and not any(any(load.detail.strides) for load in accessors([expr]))


def _sums_of(memory: Memory, weights: Tensor, summed: range) -> Tensor:
    access: Access = weights.expr.detail
    axes = weights.axes()
    loops = tuple(walk.loop or 0 for axis in summed for walk in axes[axis])
    kept = [[Walk(walk.size) for walk in walks] for walks in axes[: summed.start]]
    like = weights.view(kept)

    def add_up(data: np.ndarray) -> np.ndarray:
        return np.asarray(strided(data, access.offset, weights.sizes, access.strides).sum(loops, dtype=INT32))

    assert access.buffer.constant is not None
    key = "sums", access.offset, access.strides, weights.sizes, loops
    sums = memory.constants.derived(key, access.buffer.constant, opreg.TensorType(like.sizes, INT32), add_up)
    return placed(memory.buffer_of(sums), like._replace(expr=arithmetic.load(access, INT32, sums.bounds)))
