"""Pooling against plain loops, in every rank and in shuffled and blocked layouts."""

import numpy as np
import pytest

import opreg
import opreg_ops as ops
from opreg import Dim, TensorType
from support import window_loops as loops
from support.drawn_pools import drawn_pools


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_max_and_avg(rank):
    plain = "NC" + "DHW"[-rank:]
    for rng, data, attrs, shape, windows in drawn_pools(rank):
        maxima, means = np.full((2, 2, *shape), np.finfo(float).min), np.zeros((2, 2, *shape))
        for at, (cells, divisor) in windows.items():
            for cell in cells:
                maxima[..., *at] = np.maximum(maxima[..., *at], data[..., *cell])
                means[..., *at] += data[..., *cell] / divisor
        attrs["layout"], data = loops.random_layout(rng, data, plain)
        for kind, expected in ("max", maxima), ("avg", means):
            attrs["out_layout"], expected = loops.random_layout(rng, expected, plain)
            result = opreg.get_op(f"nn.{kind}_pool{rank}d")(data, **attrs)
            np.testing.assert_allclose(result, expected, atol=1e-12, strict=True)


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize(("kind", "reduce"), [("max", np.max), ("avg", np.mean)])
def test_adaptive_and_global(rank, kind, reduce):
    rng, plain = np.random.default_rng(rank), "NC" + "DHW"[-rank:]
    adaptive = opreg.get_op(f"nn.adaptive_{kind}_pool{rank}d")
    for _ in range(8):
        data, sizes = rng.standard_normal((2, 4, *rng.integers(1, 14, rank))), rng.integers(1, 7, rank)
        calls = [(adaptive, {"output_size": sizes}, sizes), (adaptive, {"output_size": 2}, (2,) * rank)]
        calls += [(adaptive, {"output_size": same}, data.shape[2:]) for same in (None, [])]
        calls += [(opreg.get_op(f"nn.global_{kind}_pool2d"), {}, (1, 1))] * (rank == 2)
        layout, given = loops.random_layout(rng, data, plain)
        for op, attrs, shape in calls:
            out_layout, expected = loops.random_layout(rng, loops.adaptive_pool(reduce, data, shape), plain)
            result = op(given, layout=layout, out_layout=out_layout, **attrs)
            np.testing.assert_allclose(result, expected, atol=1e-12, strict=True)


@pytest.mark.parametrize("sizes", [(1, 1), (2, 3), (5, 4)])
def test_adaptive_maximum_of_bools(sizes):
    data = np.random.default_rng(0).random((2, 3, 4, 7)) < 0.1
    expected = loops.adaptive_pool(np.max, data.astype(float), sizes) > 0
    np.testing.assert_array_equal(ops.nn.adaptive_max_pool2d(data, output_size=sizes), expected, strict=True)


def test_adaptive_mean_of_an_empty_batch():
    assert ops.nn.adaptive_avg_pool1d(np.ones((0, 2, 4)), output_size=3).shape == (0, 2, 3)


def test_symbolic_shapes():
    n, h, w = map(Dim, "nhw")
    data = TensorType((n, 4, h, w), "float32")
    assert ops.nn.max_pool2d.infer(data, pool_size=(2, 3), strides=2, ceil_mode=True).shape == (
        n,
        4,
        (h + 1) // 2,
        w // 2,
    )
    assert ops.nn.adaptive_avg_pool2d.infer(data, output_size=7, out_layout="NHWC").shape == (n, 7, 7, 4)


@pytest.mark.parametrize("height", [0, 1])
@pytest.mark.parametrize("ceil_mode", [False, True])
def test_a_window_just_too_long_gives_an_empty_result(height, ceil_mode):
    data, attrs = np.ones((1, 2, height, 6)), {"pool_size": (height + 2, 2), "strides": 2, "ceil_mode": ceil_mode}
    for kind in ("max", "avg"):
        result = opreg.get_op(f"nn.{kind}_pool2d")(data, **attrs)
        assert result.shape == (1, 2, 0, 3)
        back = opreg.get_op(f"grad.{kind}_pool2d_backward")(result, data, **attrs)
        np.testing.assert_array_equal(back, 0 * data, strict=True)


def test_refusals():
    with pytest.raises(opreg.ShapeError, match="window of 5 does not fit in a size of 3"):
        ops.nn.max_pool1d(np.ones((1, 1, 3)), pool_size=5)
    with pytest.raises(opreg.ShapeError, match="at least one cell"):
        ops.nn.global_max_pool2d(np.ones((1, 1, 0, 3)))
    with pytest.raises(opreg.ShapeError, match=r"output_grad needs shape \(1, 1, 2, 2\)"):
        ops.grad.avg_pool2d_backward(np.ones((1, 1, 3, 3)), np.ones((1, 1, 3, 3)), pool_size=2)


@pytest.mark.parametrize("dtype", ["int4", "float8_e4m3fn", "float8_e5m2fnuz", "float4_e2m1fn"])
def test_maxima_of_narrow_dtypes_that_have_no_infinity(dtype):
    values = -np.random.default_rng(0).integers(1, 5, (1, 1, 4, 4))
    wanted = values.reshape(2, 2, 2, 2).max((1, 3)).tolist()
    data = values.astype("float32").astype(opreg.as_dtype(dtype))
    for result in (
        ops.nn.max_pool2d(data, pool_size=2, strides=2),
        ops.nn.adaptive_max_pool2d(data, output_size=2),
        ops.image.dilation2d(data, np.zeros((1, 2, 2), data.dtype), strides=2),
    ):
        assert result[0, 0].astype("float32").tolist() == wanted
