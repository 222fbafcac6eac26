import ml_dtypes
import numpy as np
import pytest
import scipy.special

import opreg
from opreg_ops.kernels import special
from opreg_ops.kernels.blockwise import blockwise, cut_into_tiles
from support import window_loops as loops

ELEMENTWISE = [
    (special.erf, scipy.special.erf),
    (special.sigmoid, scipy.special.expit),
    (special.gelu, lambda x: x * scipy.special.ndtr(x)),
    (special.gelu_tanh, lambda x: x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2),
]
TOLERANCES = [(np.float64, 1e-13), (np.float32, 1e-6), (np.float16, 1e-3), (ml_dtypes.bfloat16, 8e-3)]


@pytest.fixture(autouse=True)
def two_threads():
    with opreg.computing(2):
        yield


def test_float32_erf_keeps_its_stated_accuracy():
    x = np.concatenate([np.linspace(-6, 6, 1_000_001), np.logspace(-37, 38, 50_000)]).astype(np.float32)
    result, exact = special.erf(x), scipy.special.erf(x.astype(np.float64))
    np.testing.assert_allclose(result, exact, rtol=0, atol=2e-7)
    np.testing.assert_allclose(result, exact, rtol=4e-7)
    assert np.abs(result).max() == 1
    edges = special.erf(np.array([np.inf, -np.inf, np.nan, -0.0], np.float32))
    np.testing.assert_array_equal(edges, [1, -1, np.nan, 0])
    assert np.signbit(edges[3])


@pytest.mark.parametrize(("kernel", "reference"), ELEMENTWISE)
@pytest.mark.parametrize(("dtype", "tolerance"), TOLERANCES)
def test_elementwise_functions(kernel, reference, dtype, tolerance):
    for values in (np.linspace(-9, 9, 1001), [-1000, 1000, np.nan], 0.5, []):
        x = np.array(values).astype(dtype)
        result = kernel(x)
        assert (result.dtype, result.shape) == (x.dtype, x.shape)
        np.testing.assert_allclose(result.astype(float), reference(x.astype(float)), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize(("dtype", "tolerance"), TOLERANCES)
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_softmax(name, dtype, tolerance, axis):
    x = (np.random.default_rng(0).standard_normal((3, 200, 301)) * 3 + 500).astype(dtype)
    x[0, 0, 0] = -np.inf
    result = getattr(special, name)(x, axis)
    expected = getattr(scipy.special, name)(x.astype(float), axis)
    np.testing.assert_allclose(result.astype(float), expected, rtol=tolerance, atol=tolerance)
    assert result.dtype == dtype
    assert getattr(special, name)(loops.restrided(x)[0], axis).tobytes() == result.tobytes()
    assert getattr(special, name)(x[:, :0], axis).shape == (3, 0, 301)


@pytest.mark.parametrize("size", [1, 7, 30, 1000])
def test_blockwise_broadcasts_and_keeps_the_memory_order(size):
    scale = np.arange(3).reshape(3, 1, 1)
    for x in loops.restrided(np.arange(120.0).reshape(2, 3, 4, 5)):
        result = blockwise(np.multiply, scale, x, dtype=float, size=size)
        np.testing.assert_array_equal(result, scale * x, strict=True)
        assert result.strides == tuple(np.abs(x.strides))


@pytest.mark.parametrize("size", [0, 1, 4, 5, 12, 40, 105])
def test_boxes_cover_an_array_once_in_order(size):
    cells = np.arange(105).reshape(3, 7, 5)
    runs = [cells[box].ravel() for box in cut_into_tiles(cells.shape, size)]
    assert np.concatenate(runs).tolist() == list(range(105))
    assert max(map(len, runs)) <= max(size, 1)
