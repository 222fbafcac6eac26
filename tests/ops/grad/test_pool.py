"""The pools' gradients against plain loops, in shuffled and blocked layouts."""

import numpy as np

import opreg_ops as ops
from support import window_loops as loops
from support.drawn_pools import drawn_pools


def test_gradients():
    for rng, data, attrs, shape, windows in drawn_pools(2):
        grad, to_max, to_all = rng.standard_normal((2, 2, *shape)), np.zeros_like(data), np.zeros_like(data)
        for at, (cells, divisor) in windows.items():
            for cell in cells:
                to_all[..., *cell] += grad[..., *at] / divisor
            for plane in np.ndindex(2, 2) if cells else ():
                to_max[*plane, *max(cells, key=data[plane].__getitem__)] += grad[*plane, *at]
        attrs["layout"], data = loops.random_layout(rng, data, "NCHW")
        attrs["out_layout"], grad = loops.random_layout(rng, grad, "NCHW")
        for op, expected in (ops.grad.max_pool2d_backward, to_max), (ops.grad.avg_pool2d_backward, to_all):
            expected = loops.laid_out(expected, "NCHW", attrs["layout"])
            np.testing.assert_allclose(op(grad, data, **attrs), expected, atol=1e-12, strict=True)
