"""Plain loops for convolution and pooling, written from their definitions, and random windows to try them on."""

import itertools
import re

import numpy as np


def random_geometry(rng, rank, *, lowest_padding=0):
    """Draw spatial sizes and a kernel, strides, dilation and padding that fit them."""
    while True:
        sizes, kernel, strides, dilation = (rng.integers(1, top, rank) for top in (12 - 2 * rank, 5, 4, 4))
        padding = rng.integers(lowest_padding, 4, 2 * rank) * rng.integers(2)
        if (sizes + padding[:rank] + padding[rank:] > (kernel - 1) * dilation).all():
            return tuple(tuple(values.tolist()) for values in (sizes, kernel, strides, dilation, padding))


def positions(sizes, kernel, strides, dilation, padding, ceil_mode=False):
    """Return the output shape, and for each output the (tap, cell) pairs of its window, padding included."""
    shape = []
    for size, k, s, d, begin, end in zip(sizes, kernel, strides, dilation, padding, padding[len(sizes) :]):
        room = size + begin + end - (k - 1) * d - 1
        count = -(-room // s) + 1 if ceil_mode else room // s + 1
        shape.append(count - (ceil_mode and (count - 1) * s >= size + begin))
    windows = {
        at: [
            (tap, tuple(o * s + t * d - p for o, s, t, d, p in zip(at, strides, tap, dilation, padding)))
            for tap in np.ndindex(*kernel)
        ]
        for at in np.ndindex(*shape)
    }
    return tuple(shape), windows


def inside(cell, sizes):
    return all(0 <= i < size for i, size in zip(cell, sizes))


def conv(data, weight, strides, dilation, padding, groups=1, dtype=np.float64):
    data, weight = data.astype(dtype), weight.astype(dtype)
    shape, windows = positions(data.shape[2:], weight.shape[2:], strides, dilation, padding)
    out = np.zeros((len(data), len(weight), *shape), dtype)
    for at, taps in windows.items():
        for tap, cell in taps:
            if inside(cell, data.shape[2:]):
                pairs = zip(np.split(data[..., *cell], groups, 1), np.split(weight[..., *tap], groups))
                out[..., *at] += np.concatenate([x @ w.T for x, w in pairs], 1)
    return out


def conv_transpose(data, weight, strides, dilation, padding, sizes, groups=1):
    out = np.zeros((len(data), weight.shape[1] * groups, *sizes))
    for at, tap in itertools.product(np.ndindex(*data.shape[2:]), np.ndindex(*weight.shape[2:])):
        cell = tuple(i * s + t * d - p for i, s, t, d, p in zip(at, strides, tap, dilation, padding))
        if inside(cell, sizes):
            pairs = zip(np.split(data[..., *at], groups, 1), np.split(weight[..., *tap], groups))
            out[..., *cell] += np.concatenate([x.astype(np.float64) @ w for x, w in pairs], 1)
    return out


def adaptive_pool(reduce, data, sizes):
    out = np.zeros((*data.shape[:2], *sizes))
    for at in np.ndindex(*sizes):
        box = [slice(i * size // n, -(-(i + 1) * size // n)) for i, n, size in zip(at, sizes, data.shape[2:])]
        out[..., *at] = reduce(data[..., *box].astype(np.float64), axis=tuple(range(2, data.ndim)))
    return out


def restrided(array):
    """Return read-only arrays equal to this one: in Fortran order, channels last, and with negative strides."""
    views = [
        np.asfortranarray(array),
        np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1),
        np.flip(np.flip(array).copy()),
    ]
    for view in views:
        view.flags.writeable = False
    return views


def laid_out(array, plain, layout):
    """Move each element of an array whose axes are `plain` to its place in a layout such as NHWC or NCHW2c."""
    parts = re.findall(r"(\d*)(\D)", layout)
    blocks = {letter.upper(): int(size) for size, letter in parts if size}
    index = {}
    for letter, positions in zip(plain, np.indices(array.shape)):
        index[letter], index[letter.lower()] = divmod(positions, blocks.get(letter, 1))
    places = tuple(index[letter] for _, letter in parts)
    out = np.zeros([place.max() + 1 for place in places], array.dtype)
    out[places] = array
    return out


def random_layout(rng, array, plain):
    """Draw a layout, perhaps with blocks of two channels, and return it with the array in it."""
    blocks = [
        f"2{a.lower()}" for a, size in zip(plain, array.shape) if a in "COI" and size % 2 == 0 and rng.integers(2)
    ]
    layout = "".join(rng.permutation([*plain, *blocks]))
    return layout, laid_out(array, plain, layout)
