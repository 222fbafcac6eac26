"""Random numbers."""

import numpy as np

import opreg
import opreg_ops as ops
from opreg import AnyOp, Attrs, Value
from opreg_onnx import Emitter, register_exporter

_DRAWS: dict[AnyOp, tuple[str, str]] = {
    ops.onnx.random_normal: ("RandomNormal", "RandomNormalLike"),
    ops.onnx.random_uniform: ("RandomUniform", "RandomUniformLike"),
}


@register_exporter(ops.onnx.fresh_seed)
def fresh_seed(emit: Emitter[Attrs]) -> Value:
    return emit("RandomUniform", shape=[], high=2.0**53, dtype=np.dtype("float64"))


def _seed(emit: Emitter[Attrs], seed: Value) -> int | None:
    """Return the attribute for a seed. Without one, each node draws numbers of its own."""
    if seed.data is not None:
        return int(seed.data)
    if seed.producer is None or seed.producer.op is not ops.onnx.fresh_seed or len(emit.graph.users(seed)) > 1:
        raise opreg.UnsupportedError("the seed must be known before the run, or be a fresh one of this node alone")
    return None


def _float_seed(emit: Emitter[Attrs], seed: Value) -> float | None:
    """Return a seed as a float32, in which different seeds stay different."""
    whole = _seed(emit, seed)
    if whole is None or abs(whole) <= 2**24:
        return whole
    # An imported seed with a fraction is held as its bits.
    fraction = float(np.int64(whole).view("float64"))
    exact = [x for x in (fraction, whole) if 2**-126 < abs(x) < 2**32 and float(np.float32(x)) == x]
    return exact[0] if exact else whole % (2**24 - 3)


@register_exporter(*_DRAWS)
def draw(emit: Emitter[ops.onnx.RandomNormalAttrs | ops.onnx.RandomUniformAttrs], seed: Value) -> tuple[Value, ...]:
    of_shape, of_tensor = _DRAWS[emit.node.op]
    if emit.result.static_shape is not None and not emit.node.late:
        return emit.same(of_shape, shape=emit.result.shape, seed=_float_seed(emit, seed))
    return emit.same(of_tensor, ops.full(np.float32(0), shape=emit.vector("shape")), seed=_float_seed(emit, seed))


@register_exporter(ops.onnx.multinomial)
def multinomial(emit: Emitter[Attrs], logits: Value, seed: Value) -> tuple[Value, ...]:
    return emit.same("Multinomial", logits, seed=_float_seed(emit, seed))


@register_exporter(ops.onnx.dropout)
def dropout(emit: Emitter[Attrs], x: Value, seed: Value) -> tuple[Value, ...]:
    ratio, is_training = emit.scalar("ratio", "float32"), emit.scalar("training_mode", "bool")
    return emit.same("Dropout", x, ratio, is_training, seed=_seed(emit, seed))
