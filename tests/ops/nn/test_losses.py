"""Losses against onnxruntime, and their gradient against differences."""

import numpy as np
import pytest

import opreg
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


def test_an_ignored_target_reads_no_prediction():
    assert ops.nn.nll_loss(np.array([[-np.inf, np.nan], [-1, -2]]), np.array([0, 1]), ignore_index=0) == 2


@pytest.mark.parametrize("target", [-1, 3])
def test_a_target_out_of_range_is_named(target):
    with pytest.raises(opreg.DataIndexError, match=rf"targets\[2\] is {target}, but there are 3 classes"):
        ops.nn.nll_loss(np.zeros((3, 3)), np.array([-100, 0, target]))


@pytest.mark.parametrize(("shape", "wanted"), [((8,), 28), ((2, 4), 14), ((4, 1, 2), 7)])
def test_cross_entropy_divides_by_the_batch(shape, wanted):
    assert ops.nn.cross_entropy_with_logits(-np.arange(8.0).reshape(shape), np.ones(shape)) == wanted
