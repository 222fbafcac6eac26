"""The pools and convolutions that decompositions share, against plain loops."""

import numpy as np
import pytest

import opreg
from opreg_ops.helpers import sliding
from opreg_ops.helpers.window import Window
from support import window_loops as loops
from support.draws import draws

CASES = [(rank, seed) for rank in (1, 2, 3, 4) for seed in range(draws(3, 12))]


def run(phrase, data, geometry, symbolic, ceil_mode=False):
    """Run a phrase, decomposed to primitives. Symbolic padding is written in terms of the data's sizes."""
    sizes, kernel, strides, dilation, padding = geometry
    dims = [opreg.Dim(f"s{axis}") for axis in range(len(sizes))] if symbolic else sizes
    padding = [width + dim - size for width, dim, size in zip(padding, 2 * dims, 2 * sizes)]
    x = opreg.input("x", (*data.shape[:2], *dims), data.dtype)
    graph = opreg.Graph([x], {"y": phrase(x, Window.of(kernel, strides, dilation, padding, ceil_mode))})
    return opreg.passes.decompose(graph).run({"x": data})["y"]


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize(("rank", "seed"), CASES)
def test_convolutions(rank, seed, symbolic):
    rng = np.random.default_rng(seed)
    geometry = sizes, kernel, strides, dilation, padding = loops.random_geometry(rng, rank, lowest_padding=-2)
    data, weight = rng.standard_normal((2, 4, *sizes)), rng.standard_normal((4, 2, *kernel))
    filters = opreg.constant(weight)
    result = run(lambda x, window: sliding.convolve(x, filters, window, 2), data, geometry, symbolic)
    np.testing.assert_allclose(result, loops.conv(data, weight, strides, dilation, padding, 2), atol=1e-12, strict=True)

    axes = zip(sizes, kernel, strides, dilation, padding, padding[rank:])
    spread = [(size - 1) * s + (k - 1) * d + 1 - begin - end for size, k, s, d, begin, end in axes]
    if min(spread) >= 0:
        result = run(lambda x, w: sliding.convolve_transposed(x, filters, w, 2), data, geometry, symbolic)
        wanted = loops.conv_transpose(data, weight, strides, dilation, padding, spread, 2)
        np.testing.assert_allclose(result, wanted, atol=1e-12, strict=True)


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize(("rank", "seed"), CASES)
def test_pools(rank, seed, symbolic):
    rng = np.random.default_rng(seed)
    geometry, ceil_mode = loops.random_geometry(rng, rank), bool(seed % 2)
    sizes = geometry[0]
    data = rng.choice([-np.inf, -1.0, 2.0], sizes)
    shape, windows = loops.positions(*geometry, ceil_mode)
    maxima, means, places = np.full(shape, np.finfo(float).min), np.zeros(shape), np.full(shape, data.size)
    for at, taps in windows.items():
        if cells := [cell for _, cell in taps if loops.inside(cell, sizes)]:
            values = [data[cell] for cell in cells]
            maxima[at], means[at] = max(values), np.mean(values)
            places[at] = np.ravel_multi_index(cells[np.argmax(values)], sizes)
    for phrase, wanted in (sliding.max_pool, maxima), (sliding.avg_pool, means), (sliding.argmax_pool, places):
        result = run(phrase, data[None, None], geometry, symbolic, ceil_mode)
        np.testing.assert_allclose(result, wanted[None, None], strict=True)


@pytest.mark.parametrize("symbolic", [False, True])
def test_ceil_mode_drops_a_last_window_that_starts_in_the_padding(symbolic):
    data = np.array([[[1.0, 2.0, 3.0, 4.0]]])
    assert run(sliding.sum_pool, data, ((4,), (2,), (2,), (1,), (0, 2)), symbolic, True).tolist() == [[[3, 7]]]
