"""Correlation against a plain loop."""

import itertools

import numpy as np
import pytest

import opreg
import opreg_ops as ops
from support import window_loops as loops


@pytest.mark.parametrize(
    ("size", "reach", "stride1", "stride2"), list(itertools.product([1, 3], [0, 1, 3], [1, 2], [1, 2]))
)
@pytest.mark.parametrize("multiply", [True, False])
def test_correlation(size, reach, stride1, stride2, multiply):
    data = np.random.default_rng(0).standard_normal((2, 2, 3, 8, 7))
    first, second = np.pad(data, [(0, 0)] * 3 + [(1, 2), (3, 0)])
    steps = [step * stride2 for step in range(-(reach // stride2), reach // stride2 + 1)]
    ys, xs = (range(reach, length - reach - size + 1, stride1) for length in first.shape[2:])
    expected = []
    for dy, dx, y, x in itertools.product(steps, steps, ys, xs):
        a, b = first[..., y:, x:][..., :size, :size], second[..., y + dy :, x + dx :][..., :size, :size]
        expected.append((a * b if multiply else abs(a - b)).mean((1, 2, 3)))
    expected = np.transpose(expected).reshape(2, -1, len(ys), len(xs))
    attrs = {"kernel_size": size, "max_displacement": reach, "stride1": stride1, "stride2": stride2}
    for layout in ("NCHW", "HNWC"):
        inputs = [loops.laid_out(x, "NCHW", layout) for x in data]
        result = ops.nn.correlation(*inputs, padding=(1, 3, 2, 0), is_multiply=multiply, layout=layout, **attrs)
        np.testing.assert_allclose(result, loops.laid_out(expected, "NCHW", layout), atol=1e-12, strict=True)


def test_the_kernel_must_be_odd():
    image = np.ones((1, 1, 5, 5))
    with pytest.raises(opreg.InvalidValueError, match="kernel_size must be odd, got 2"):
        ops.nn.correlation(image, image, kernel_size=2)
