"""Draws calls of the pools, with the cells that each window holds."""

import numpy as np

from support import window_loops as loops


def drawn_pools(rank):
    """Yield a generator, data, attributes, the output shape, and for each output its real cells and its divisor."""
    rng = np.random.default_rng(rank)
    for _ in range(60 // rank):
        sizes, *geometry = loops.random_geometry(rng, rank)
        attrs = dict(zip(["pool_size", "strides", "dilation", "padding"], geometry))
        attrs["ceil_mode"], attrs["count_include_pad"] = rng.random(2) < 0.5
        shape, windows = loops.positions(sizes, *geometry, attrs["ceil_mode"])
        for at, taps in windows.items():
            real = [cell for _, cell in taps if loops.inside(cell, sizes)]
            padded = [cell for _, cell in taps if np.less(cell, np.add(sizes, attrs["padding"][rank:])).all()]
            windows[at] = real, max(len(padded if attrs["count_include_pad"] else real), 1)
        yield rng, rng.integers(-4, 4, (2, 2, *sizes)).astype(float), attrs, shape, windows
