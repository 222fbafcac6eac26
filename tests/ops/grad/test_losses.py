"""The negative log likelihood against onnxruntime, and its gradient against differences."""

import numpy as np
import pytest

import opreg_ops as ops
from support.onnx_models import assert_same, one_node, run_onnxruntime

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("shape", [(6, 4), (2, 4, 3, 2)])
@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize("ignore_index", [-100, 1, 9])
@pytest.mark.parametrize("weighted", [False, True])
def test_nll_loss_and_its_gradient(shape, reduction, ignore_index, weighted):
    predictions, targets = RNG.standard_normal(shape, "float32"), RNG.integers(0, 4, shape[:1] + shape[2:])
    targets.flat[:2] = ignore_index, 0
    rest = [targets, *[RNG.random(4, "float32") + 0.5] * weighted]
    attrs = {"reduction": reduction, "ignore_index": ignore_index}
    [wanted] = run_onnxruntime(*one_node("NegativeLogLikelihoodLoss", [predictions, *rest], 21, **attrs))
    assert_same([ops.nn.nll_loss(predictions, *rest, **attrs)], [wanted])

    # The loss is linear in the predictions, so its value at each unit tensor is an entry of the gradient.
    above = np.asarray(RNG.standard_normal(wanted.shape, "float32"))
    units = np.eye(predictions.size, dtype="float32").reshape(-1, *shape)
    slopes = np.reshape([(ops.nn.nll_loss(unit, *rest, **attrs) * above).sum() for unit in units], shape)
    assert_same([ops.grad.nll_loss_backward(above, predictions, *rest, **attrs)], [slopes])


def test_one_sample():
    predictions, target, weights = np.array([-1.0, -2, -3]), np.array(1, "uint8"), np.array([1.0, 5, 1])
    assert ops.nn.nll_loss(predictions, target, weights, reduction="none") == 10
    assert ops.nn.nll_loss(predictions, target, weights) == 2
    assert ops.grad.nll_loss_backward(np.array(2.0), predictions, target, weights, reduction="sum").tolist() == [
        0,
        -10,
        0,
    ]
    assert np.isnan(ops.nn.nll_loss(predictions, target, ignore_index=1))
    assert ops.grad.nll_loss_backward(np.array(2.0), predictions, target, ignore_index=1).tolist() == [0, 0, 0]
