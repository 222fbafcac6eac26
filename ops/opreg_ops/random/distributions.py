"""Random values drawn from a Threefry key."""

import math

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Attrs, Example, TensorType, Value, field, rules
from opreg_ops.helpers.formulas import run_on_arrays
from opreg_ops.helpers.traits import set_pattern
from opreg_ops.random.threefry import KEY, KEY_DOC, check_key, threefry_generate

__all__ = ["MultinomialAttrs", "NormalAttrs", "UniformAttrs", "multinomial", "normal", "uniform"]

_SCALAR = TensorType((), "float32")


class UniformAttrs(Attrs, type_key="relay.attrs.UniformAttrs"):
    """Attributes of uniform."""

    out_shape: opreg.Several[int] = field(ge=0, doc="The shape of the random values.")
    out_dtype: opreg.OptionalDType = field(
        default=None, dtypes=["float32", "float64"], doc="The dtype of the random values. None is float32."
    )


class NormalAttrs(UniformAttrs, type_key="relay.attrs.NormalAttrs"):
    """Attributes of normal."""


def _dtype(attrs: UniformAttrs) -> np.dtype:
    return np.dtype(np.float32) if attrs.out_dtype is None else attrs.out_dtype


def _parameters(attrs: UniformAttrs, **given: Value) -> list[Value]:
    """Check a distribution's parameters, and give them the type of its values."""
    for name, parameter in given.items():
        rules.check_dtype(parameter.type, name, "real")
        rules.check_broadcasts_to(parameter.shape, attrs.out_shape, name)
    return [ops.broadcast_to(parameter.astype(_dtype(attrs)), shape=attrs.out_shape) for parameter in given.values()]


def _fractions(key: Value, shape: tuple[int, ...], dtype: np.dtype) -> tuple[Value, Value]:
    """Return the next key and values in [0, 1), whose digits are the top bits of words cut to the dtype's width."""
    key, words = threefry_generate(key, out_shape=shape)
    digits = np.finfo(dtype).nmant
    numerators = words.astype(f"uint{8 * dtype.itemsize}") >> (8 * dtype.itemsize - digits)
    return key, numerators.astype(dtype) * 2.0**-digits


@opreg.composite(
    "random.uniform",
    attrs=UniformAttrs,
    arguments={"key": KEY_DOC, "low": "The least value.", "high": "The end of the range."},
    mirrors=["relay.random.uniform", "relay.attrs.UniformAttrs"],
    examples=[Example(KEY, _SCALAR, _SCALAR, out_shape=(2, 3))],
)
def uniform(attrs: UniformAttrs, key: Value, low: Value, high: Value) -> tuple[Value, Value]:
    """Return the next key, and values spread evenly from `low` up to `high`."""
    check_key(key.type)
    low, high = _parameters(attrs, low=low, high=high)
    key, fractions = _fractions(key, attrs.out_shape, _dtype(attrs))
    return key, fractions * (high - low) + low


@opreg.composite(
    "random.normal",
    attrs=NormalAttrs,
    arguments={"key": KEY_DOC, "mean": "The centre of the distribution.", "scale": "Its standard deviation."},
    mirrors=["relay.random.normal", "relay.attrs.NormalAttrs"],
    examples=[Example(KEY, _SCALAR, _SCALAR, out_shape=(2, 3))],
)
def normal(attrs: UniformAttrs, key: Value, mean: Value, scale: Value) -> tuple[Value, Value]:
    """Return the next key, and normally distributed values from the sine half of the Box-Muller transform."""
    check_key(key.type)
    mean, scale = _parameters(attrs, mean=mean, scale=scale)
    key, fractions = _fractions(key, (2, *attrs.out_shape), _dtype(attrs))
    standard = ops.sqrt(-2 * ops.log(1 - fractions[0])) * ops.sin(2 * math.pi * fractions[1])
    return key, standard * scale + mean


class MultinomialAttrs(Attrs, type_key="relay.attrs.MultinomialAttrs"):
    """Attributes of multinomial."""

    num_samples: int = field(default=1, ge=0, doc="How many classes to draw from each row, with replacement.")


def infer_multinomial(attrs: MultinomialAttrs, key: TensorType, probs: TensorType) -> tuple[TensorType, TensorType]:
    check_key(key)
    rules.check_dtype(probs, "probs", "real")
    rules.check_rank(probs, "probs", at_least=1)
    rules.require(opreg.prove_le(1, probs.shape[-1]), "probs needs at least one class")
    return KEY, TensorType((*probs.shape[:-1], attrs.num_samples), "int32")


@opreg.register_op(
    "random.multinomial",
    attrs=MultinomialAttrs,
    infer=infer_multinomial,
    arguments={"key": KEY_DOC, "probs": "Weights (..., classes). They need not sum to 1; a negative one counts as 0."},
    mirrors=["relay.random.multinomial", "relay.attrs.MultinomialAttrs"],
    examples=lambda: [Example(KEY, np.array([[1, 2, 0], [3, 1, 4]], np.float32), num_samples=4)],
)
def multinomial(attrs: MultinomialAttrs, key: np.ndarray, probs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the next key, and class numbers drawn in proportion to their weights."""
    totals = np.maximum(probs.astype(np.float32), 0).cumsum(axis=-1)[..., -1]
    if (bad := totals[~(np.isfinite(totals) & (totals > 0))]).size:
        raise opreg.InvalidValueError(f"each row of probs needs a positive, finite sum, got {bad[0]}")
    key, drawn = run_on_arrays(_draw, attrs, key, probs)
    return key, drawn


@multinomial.register_decomposition
def _draw(attrs: MultinomialAttrs, key: Value, probs: Value) -> tuple[Value, Value]:
    weights = ops.maximum(probs.astype("float32"), 0)
    edges = ops.cumsum(weights / ops.cumsum(weights, axis=-1)[..., -1:], axis=-1)
    key, draws = _fractions(key, (*map(int, probs.shape[:-1]), attrs.num_samples), weights.dtype)
    drawn = ops.searchsorted(edges, draws, right=True)
    # Rounding can leave the last edge below a draw.
    return key, ops.minimum(drawn, ops.argmax(edges, axis=-1, keepdims=True).astype("int32"))


set_pattern("opaque", uniform, normal, multinomial)
