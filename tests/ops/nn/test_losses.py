"""The corners of the losses. Their values are compared beside their gradient, in grad/."""

import numpy as np
import pytest

import opreg
import opreg_ops as ops


def test_an_ignored_target_reads_no_prediction():
    assert ops.nn.nll_loss(np.array([[-np.inf, np.nan], [-1, -2]]), np.array([0, 1]), ignore_index=0) == 2


@pytest.mark.parametrize("target", [-1, 3])
def test_a_target_out_of_range_is_named(target):
    with pytest.raises(opreg.DataIndexError, match=rf"targets\[2\] is {target}, but there are 3 classes"):
        ops.nn.nll_loss(np.zeros((3, 3)), np.array([-100, 0, target]))


@pytest.mark.parametrize(("shape", "wanted"), [((8,), 28), ((2, 4), 14), ((4, 1, 2), 7)])
def test_cross_entropy_divides_by_the_batch(shape, wanted):
    assert ops.nn.cross_entropy_with_logits(-np.arange(8.0).reshape(shape), np.ones(shape)) == wanted
