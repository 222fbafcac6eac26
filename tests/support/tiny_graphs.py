"""A two-node graph, and an op that records its runs, for the tests of the core."""

import weakref

import numpy as np

import opreg
from opreg import Graph

X = np.arange(6, dtype="float32").reshape(2, 3)


def affine(dim="n", inner="inner", factor=2):
    x = opreg.input("x", (dim, 3))
    return Graph([x], {"y": (x * factor).named(inner) + np.ones(3, "float32")})


def counter(name="acme.count", **options):
    calls = []

    @opreg.register_op(name, infer=lambda attrs, data: data, **options)
    def count(attrs, data):
        calls.append(weakref.ref(result := data + 1))
        return result

    return count, calls
