"""Normalisation layers, against onnxruntime and their formulas in float64."""

import itertools

import numpy as np
import pytest

import opreg
from opreg_ops import nn
from support.arrays import floats
from support.onnx_models import assert_same, run_node

RNG = np.random.default_rng(0)
FLAGS = list(itertools.product((False, True), repeat=2))


@pytest.fixture(params=[(2, 3, 5), (2, 130, 120)], ids=["small", "in windows"])
def images(request):
    """The same tensor of 12 channels, in row-major order and as a channels-last view."""
    view = (floats(*request.param, 12, rng=RNG) * 3 + 5).transpose(0, 3, 1, 2)
    return np.ascontiguousarray(view), view


def affine(center, scale, *shape):
    """Return gamma and beta as the op gets them, and as they should act."""
    gamma, beta = floats(*shape, rng=RNG), floats(*shape, rng=RNG)
    return (gamma, beta), (gamma if scale else np.ones_like(gamma), beta if center else np.zeros_like(beta))


@pytest.mark.parametrize(("center", "scale"), FLAGS)
def test_batch_norm(images, center, scale):
    (given, acting), moving = affine(center, scale, 12), (floats(12, rng=RNG), floats(12, rng=RNG) ** 2)
    attrs = {"epsilon": 0.01, "momentum": 0.8}
    inferred = [*run_node("BatchNormalization", images[0], *acting, *moving, **attrs), *moving]
    trained = run_node("BatchNormalization", images[0], *acting, *moving, outputs=3, training_mode=1, **attrs)
    for x, (training, wanted) in itertools.product(images, [(False, inferred), (True, trained)]):
        got = nn.batch_norm(x, *given, *moving, axis=-3, center=center, scale=scale, training=training, **attrs)
        assert_same(got, wanted, atol=5e-5)


@pytest.mark.parametrize(("center", "scale"), FLAGS)
def test_instance_and_group_norm(images, center, scale):
    given, acting = affine(center, scale, 12)
    attrs = {"center": center, "scale": scale, "epsilon": 0.5}
    for op, op_type, groups in [
        (nn.instance_norm, "InstanceNormalization", {}),
        (nn.group_norm, "GroupNormalization", {"num_groups": 3}),
    ]:
        [wanted] = run_node(op_type, images[0], *acting, epsilon=0.5, **groups)
        for x in images:
            first = op(x, *given, channel_axis=1, axes=(2, 3), **attrs, **groups)
            last = op(x.transpose(0, 2, 3, 1), *given, channel_axis=-1, axes=(2, 1), **attrs, **groups)
            assert_same([first, last.transpose(0, 3, 1, 2)], [wanted] * 2, atol=1e-4)


@pytest.mark.parametrize("axes", [(3,), (1,), (2, 3), (3, 1), (2, 0, 1)])
def test_layer_and_rms_norm_over_any_axes(images, axes):
    # onnxruntime normalises the last axes, so these are moved there.
    ends = range(-len(axes), 0)
    moved = np.ascontiguousarray(np.moveaxis(images[0], axes, ends), "float64")
    for center, scale in FLAGS:
        given, acting = affine(center, scale, *moved.shape[ends[0] :])
        [wanted] = run_node("LayerNormalization", moved, *np.array(acting, "float64"), axis=ends[0])
        for x in images:
            got = nn.layer_norm(x, *given, axes=axes, center=center, scale=scale)
            assert_same([np.moveaxis(got, axes, ends)], [wanted.astype("float32")], atol=1e-4)
    wanted = moved / np.sqrt((moved**2).mean(tuple(ends), keepdims=True) + 0.25) * given[0]
    for x in images:
        assert_same(
            [np.moveaxis(nn.rms_norm(x, given[0], axes=axes, epsilon=0.25), axes, ends)], [wanted.astype("float32")]
        )


@pytest.mark.parametrize(
    ("dtype", "offset", "tolerance"), [("float32", 1e4, 1e-3), ("float16", 3e3, 2e-3), ("bfloat16", 300, 1e-2)]
)
def test_a_large_mean_neither_cancels_nor_overflows(dtype, offset, tolerance):
    x = (floats(3, 500, rng=RNG) * 10 + offset).astype(opreg.as_dtype(dtype))
    exact, ones = x.astype("float64"), np.ones(500, x.dtype)
    wanted = (exact - exact.mean(1, keepdims=True)) / exact.std(1, keepdims=True) + 1
    assert_same([nn.layer_norm(x, ones, ones, axes=1)], [wanted.astype(x.dtype)], tolerance, tolerance)


def test_bad_norms():
    x, vector = floats(2, 4, 3, rng=RNG), floats(4, rng=RNG)
    with pytest.raises(opreg.ShapeError, match="3 must divide the 4 channels"):
        nn.group_norm(x, vector, vector, num_groups=3, channel_axis=1, axes=2)
    with pytest.raises(opreg.InvalidValueError, match="cannot include channel_axis"):
        nn.instance_norm(x, vector, vector, channel_axis=1, axes=(-2, -1))
    with pytest.raises(opreg.ShapeError, match=r"gamma needs shape \(3,\), got \(4,\)"):
        nn.layer_norm(x, vector, vector, axes=-1)


@pytest.mark.parametrize("size", [1, 2, 3, 4, 5, 15])
def test_lrn(size):
    x = floats(2, 6, 3, rng=RNG)
    wanted = np.empty_like(x)
    for c in range(6):
        squares = x[:, max(c - (size - 1) // 2, 0) : c + size // 2 + 1] ** 2
        wanted[:, c] = x[:, c] / (1.5 + 0.7 / size * squares.sum(1)) ** 0.6
    assert_same([nn.lrn(x, size=size, axis=-2, bias=1.5, alpha=0.7, beta=0.6)], [wanted])


def test_l2_normalize():
    x = floats(2, 6, 3, rng=RNG)
    assert_same([nn.l2_normalize(x, eps=1e-12, axis=1)], run_node("LpNormalization", x, axis=1))
    assert nn.l2_normalize(np.array([[3.0, 4], [0, 0]]), eps=100).tolist() == [[0.3, 0.4], [0, 0]]
