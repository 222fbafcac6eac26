"""Makes the data that tests feed to ops."""

import numpy as np


def floats(*shape, rng=None):
    """Return normal float32 numbers. Without a generator, one shape always gives the same ones."""
    rng = np.random.default_rng(shape) if rng is None else rng
    return np.asarray(rng.standard_normal(shape), "float32")


def integers(rng, dtype, *shape):
    """Return integers from the whole range of a dtype."""
    limits = np.iinfo(dtype)
    return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def counting(*shape):
    return np.arange(1, np.prod(shape, dtype=int) + 1).reshape(shape)


def built(shape, element):
    return np.array([element(*place) for place in np.ndindex(*shape)]).reshape(shape)
