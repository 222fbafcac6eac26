"""Normalisation and losses against onnxruntime, on drawn attributes and opsets."""

import numpy as np
import pytest

import opreg_onnx
from support.onnx_models import assert_same, check_node, one_node

seeded = pytest.mark.parametrize("seed", range(16))


def draw(seed, least_rank=2):
    """Return a generator, a function that makes positive or signed floats, and some data."""
    rng = np.random.default_rng(seed)

    def floats(*shape, positive=False):
        return np.asarray(rng.uniform(0.5, 2, shape) if positive else rng.standard_normal(shape), "float32")

    return rng, floats, floats(*rng.integers(2, 5, rng.integers(least_rank, 6)))


@seeded
@pytest.mark.parametrize("opset", [7, 9, 14, 15])
def test_batch_normalization(opset, seed):
    _, floats, x = draw(seed)
    given = {"spatial": seed % 2} if opset == 7 else {"training_mode": seed % 2} if opset >= 14 else {}
    shape = x.shape[1:2] if given.get("spatial", 1) else x.shape[1:]
    inputs = [x, floats(*shape), floats(*shape), floats(*shape), floats(*shape, positive=True)]
    outputs = 3 if given.get("training_mode") else 1
    check_node("BatchNormalization", inputs, opset, outputs, epsilon=0.01, momentum=0.7, atol=1e-4, **given)


def test_batch_normalization_of_mixed_dtypes():
    _, floats, x = draw(0)
    x, (scale, bias, mean, var) = x.astype("float16"), floats(4, x.shape[1], positive=True)
    model, feeds = one_node("BatchNormalization", [x, scale, bias, mean, var], 15)
    expected = ((x.swapaxes(1, -1) - mean) / np.sqrt(var + 1e-5) * scale + bias).swapaxes(1, -1).astype("float16")
    assert_same(list(opreg_onnx.from_onnx(model).run(feeds).values()), [expected], rtol=2e-3, atol=1e-3)


@seeded
@pytest.mark.parametrize(("op_type", "opset"), [("LayerNormalization", 17), ("RMSNormalization", 23)])
def test_trailing_axes(op_type, opset, seed):
    rng, floats, x = draw(seed)
    axis = int(rng.integers(-x.ndim, x.ndim))
    shape = x.shape[-1:] if seed % 4 == 3 else x.shape[axis:]
    layer = op_type == "LayerNormalization"
    inputs = [x, floats(*shape), floats(*shape)][: 2 + (layer and seed % 2)]
    outputs = 3 if layer and seed % 3 == 0 else 1
    graph = check_node(op_type, inputs, opset, outputs, constant=[1, 2], axis=axis, epsilon=0.01, atol=1e-4)
    assert len(graph.nodes) == 1


@seeded
def test_instance_normalization(seed):
    _, floats, x = draw(seed, 3)
    check_node("InstanceNormalization", [x, *floats(2, x.shape[1])], [7, 22][seed % 2], epsilon=0.01, atol=1e-4)


@seeded
@pytest.mark.parametrize("opset", [18, 21])
def test_group_normalization(opset, seed):
    _, floats, x = draw(seed, 3)
    groups, x = x.shape[1], floats(len(x), 3 * x.shape[1], *x.shape[2:])
    scale, bias = floats(2, groups if opset == 18 else 3 * groups)
    rows = x.reshape(len(x), groups, -1)
    rows = (rows - rows.mean(2, keepdims=True)) / np.sqrt(rows.var(2, keepdims=True) + 0.01)
    expected = (rows.reshape(len(x), len(scale), -1) * scale[:, None] + bias[:, None]).reshape(x.shape)
    model, feeds = one_node(
        "GroupNormalization", [x, scale, bias], opset, 1, (), seed % 2, num_groups=groups, epsilon=0.01
    )
    assert_same(list(opreg_onnx.from_onnx(model).run(feeds).values()), [expected], atol=1e-4)


@seeded
def test_lp_normalization(seed):
    rng, _, x = draw(seed)
    x[0] = 0
    check_node("LpNormalization", [x], 13, axis=int(rng.integers(-x.ndim, x.ndim)), p=seed % 2 + 1)


@seeded
def test_mean_variance_normalization(seed):
    rng, floats, _ = draw(seed)
    axes = sorted(rng.permutation(4)[: rng.integers(2, 5)].tolist()) if seed else None
    check_node("MeanVarianceNormalization", [floats(3, 4, 5, 3)], [9, 13][seed % 2], axes=axes, atol=1e-4)


@pytest.mark.parametrize("size", [1, 3, 5, 9])
def test_lrn(size):
    check_node("LRN", [draw(size)[1](2, 6, 3, 3)], 13, size=size, alpha=0.5, beta=0.6, bias=1.5)


@seeded
@pytest.mark.parametrize(("op_type", "outputs"), [("NegativeLogLikelihoodLoss", 1), ("SoftmaxCrossEntropyLoss", 2)])
def test_losses(op_type, outputs, seed):
    rng, floats, x = draw(seed)
    targets, ignored = rng.integers(0, x.shape[1], (len(x), *x.shape[2:])), [None, -1][seed // 2 % 2]
    if ignored:
        targets.flat[0] = ignored
    inputs = [x, targets, floats(x.shape[1], positive=True)][: 2 + seed % 2]
    check_node(
        op_type, inputs, 13, outputs, reduction=["mean", "sum", "none"][seed % 3], ignore_index=ignored, atol=1e-4
    )
