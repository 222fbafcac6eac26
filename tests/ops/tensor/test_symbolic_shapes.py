"""Shapes that a graph computes stay exact, and hold in every run that succeeds."""

import itertools

import numpy as np
import pytest

import opreg
import opreg_ops as ops

n, m = opreg.Dim("n"), opreg.Dim("m")
X = opreg.input("x", ("n", "m"), "float32")
SHAPE = ops.shape_of(X)
N, M = (ops.take(SHAPE, np.array(at)) for at in (0, -1))


def vector(*entries):
    return ops.stack([np.array(entry) if isinstance(entry, int) else entry for entry in entries])


def sliced(begin, end, stride=1, **attrs):
    return ops.strided_slice(X, axes=0, begin=vector(begin), end=vector(end), strides=vector(stride), **attrs)


CONTENTS = [
    (lambda: ops.strided_slice(SHAPE, axes=0, begin=-1, end=-9, strides=-1), (m, n)),
    (lambda: ops.dynamic_strided_slice(SHAPE, vector(1), vector(2), vector(1)), (m,)),
    (lambda: ops.concat([ops.expand_dims(M, axis=0), np.array([-1])]), (m, -1)),
    (lambda: ops.squeeze(ops.split(SHAPE, indices_or_sections=2)[1]), (m,)),
    (lambda: ops.flatten(ops.permute_dims(ops.broadcast_to(SHAPE, shape=(2, 2)))), (n, n, m, m)),
    (lambda: ops.tile(ops.flip(SHAPE, axis=0), repeats=2), (m, n, m, n)),
    (lambda: ops.nn.pad(N, pad_width=()), (n,)),
    (lambda: ops.repeat(SHAPE, repeats=2), (n, n, m, m)),
    (lambda: ops.nn.pad(SHAPE, pad_width=(1, -1), pad_value=1), (1, n)),
    (lambda: ops.gather_elements(SHAPE, np.array([1, 1])), (m, m)),
    (lambda: ops.gather_nd(SHAPE, np.array([[1], [0]])), (m, n)),
    (lambda: ops.scatter_nd(SHAPE, np.array([[0]]), vector(-M)), (-m, m)),
    (lambda: ops.scatter_elements(SHAPE, np.array([-1]), np.array([3])), (n, 3)),
    (lambda: ops.full(ops.size(X), shape=ops.shape_of(SHAPE)), (m * n, m * n)),
    (lambda: ops.ones_like(SHAPE), (1, 1)),
    (lambda: ops.arange(start=N, end=N + 2), (n, n + 1)),
]


@pytest.mark.parametrize(("build", "wanted"), CONTENTS)
def test_contents_travel(build, wanted):
    assert build().type.contents == wanted


PLAIN = [
    (lambda: ops.reshape(X, shape=vector(M, -1)), (m, n)),
    (lambda: ops.reshape(X, shape=vector(0, M, 1), allowzero=False), (n, m, 1)),
    (lambda: ops.broadcast_to(X, shape=vector(2, N, M)), (2, n, m)),
    (lambda: ops.zeros(shape=SHAPE * 2, dtype="bool"), (2 * n, 2 * m)),
    (lambda: ops.arange(start=N), (n,)),
    (lambda: ops.arange(start=0.0, end=N, step=2.0), ((n + 1) // 2,)),
    (lambda: ops.tile(X, repeats=vector(M, 2)), (m * n, 2 * m)),
    (lambda: ops.nn.pad(X, pad_width=vector(0, M, -1, 0)), (n + m, m - 1)),
    (lambda: ops.split(ops.concat([X, X, X]), indices_or_sections=3)[2], (n, m)),
    (lambda: ops.topk(X, k=ops.minimum(M, 100))[0], (n, opreg.dim_min(m, 100))),
    (lambda: sliced(0, M), (opreg.dim_min(n, m), m)),
    (lambda: sliced(0, M, assume_inbound=True), (m, m)),
    (lambda: sliced(0, 2**63 - 1), (n, m)),
]


@pytest.mark.parametrize(("build", "wanted"), PLAIN)
def test_shapes_are_plain(build, wanted):
    assert build().type.shape == wanted


# Each takes an integer whose sign may depend on the sizes.
USES = {
    "begin": lambda v: sliced(v, 2**63 - 1),
    "end": lambda v: sliced(1, v, 2),
    "begin backwards": lambda v: sliced(v, -(2**63), -1),
    "end backwards": lambda v: sliced(-1, v, -2),
    "inbound": lambda v: sliced(v, N, assume_inbound=True),
    "inbound backwards": lambda v: sliced(-1, v, -1, assume_inbound=True),
    "sized begin": lambda v: sliced(v, 2, slice_mode="size"),
    "sized length": lambda v: sliced(1, v, slice_mode="size"),
    "arange": lambda v: ops.arange(start=v, end=-1, step=-2),
    "arange step": lambda v: ops.arange(start=1, end=N, step=v),
    "reshape": lambda v: ops.reshape(X, shape=vector(v, M)),
    "reshape beside -1": lambda v: ops.reshape(X, shape=vector(v, -1), allowzero=False),
    "reshape copying": lambda v: ops.reshape(X, shape=vector(N, v), allowzero=False),
    "pad": lambda v: ops.nn.pad(X, pad_width=vector(v, 1, 0, 0), pad_mode="replicate"),
    "topk": lambda v: ops.topk(X, k=v, ret_type="values"),
    "split": lambda v: ops.split(X, indices_or_sections=vector(v))[1],
    "tile": lambda v: ops.tile(X, repeats=vector(v)),
}


@pytest.mark.parametrize("use", USES)
def test_shapes_follow_from_the_sizes(use):
    runs = 0
    for value in (N - 1, M - 1, M - 2, N - M, -M, M):
        result = USES[use](value)
        graph = opreg.Graph(inputs=[X], outputs={"y": result})
        for rows, columns in itertools.product(range(4), repeat=2):
            try:
                got = graph.run({"x": np.zeros((rows, columns), "float32")})["y"]
            except (opreg.ShapeError, opreg.InvalidValueError):
                continue
            runs += 1
            sizes = {"n": rows, "m": columns}
            assert tuple(opreg.evaluate_dim(dim, sizes) for dim in result.type.shape) == got.shape, (value, sizes)
    assert runs > 20


def test_unknown_attributes_keep_what_they_do_not_touch():
    late = opreg.input("late", (1,), "int64")
    assert ops.strided_slice(X, axes=0, begin=late, end=late, strides=late).type.shape[1] == m
    assert ops.reshape(ops.concat([X, X]), shape=ops.concat([late, np.array([2])])).type.shape == (m * n, 2)
    assert ops.expand_dims(X, axis=late).type.rank == 3
    assert ops.squeeze(X, axis=late).type.rank == 1
    assert not ops.squeeze(X).type.has_rank


def test_a_bad_constant_index_waits_for_the_run():
    graph = opreg.Graph(inputs=[X], outputs={"y": ops.take(SHAPE, np.array(2))})
    with pytest.raises(opreg.DataIndexError):
        graph.run({"x": np.zeros((1, 1), "float32")})


@pytest.mark.parametrize("shape", [(0, 3), (2, 0), (0, 0)])
def test_empty_tensors(shape):
    x, none = np.zeros(shape, "float32"), np.zeros((0, 0), "int64")
    assert ops.gather_elements(x, none).shape == (0, 0)
    assert ops.scatter_elements(x, none, none.astype("float32"), reduction="mean").shape == shape
    assert ops.topk(x, k=0)[0].shape == ops.sort(x).shape == ops.tril(x).shape == shape
    assert ops.unique(x).shape == (0,)
    assert ops.unique(x, axis=0).shape == (min(shape[0], 1), shape[1])
    assert ops.nn.batch_flatten(x).shape == ops.nn.dilate(x, strides=(1, 1)).shape == shape
    assert ops.layout_transform(x, index_map="lambda i, j: (i, j // 4, j % 4)").shape == (
        shape[0],
        -(-shape[1] // 4),
        4,
    )
    assert ops.nn.depth_to_space(x.reshape(1, 1, *shape)).shape == (1, 1, *shape)
