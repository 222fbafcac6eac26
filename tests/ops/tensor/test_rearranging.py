"""Ops that make tensors or move their elements, against plain loops and worked cases."""

import itertools

import numpy as np
import pytest
import scipy.signal
from numpy.testing import assert_allclose, assert_array_equal

import opreg
import opreg_ops as ops
from support.arrays import built, counting

M = counting(2, 3)

WORKED = [
    (lambda: ops.reshape(M, shape=(0, -1, 1), allowzero=False), [[[1], [2], [3]], [[4], [5], [6]]]),
    (lambda: ops.reshape_like(M, np.zeros((7, 3, 1)), lhs_begin=-1, rhs_begin=-2), [[[1], [2], [3]], [[4], [5], [6]]]),
    (lambda: ops.expand_dims(M[0], axis=(-1, 0), num_newaxis=2), [[[[[1]], [[2]], [[3]]]]]),
    (lambda: ops.squeeze(M[None, :1], axis=-2), [[1, 2, 3]]),
    (lambda: ops.flatten(np.array(7)), [7]),
    (lambda: ops.permute_dims(M, axes=(-1, 0)), [[1, 4], [2, 5], [3, 6]]),
    (lambda: ops.flip(M, axis=-1), [[3, 2, 1], [6, 5, 4]]),
    (lambda: ops.tile(M[0], repeats=(2, 2)), [[1, 2, 3, 1, 2, 3]] * 2),
    (lambda: ops.repeat(M, repeats=2, axis=-1), [[1, 1, 2, 2, 3, 3], [4, 4, 5, 5, 6, 6]]),
    (lambda: ops.stack([M[0], M[1]], axis=-1), [[1, 4], [2, 5], [3, 6]]),
    (lambda: ops.meshgrid([M[0], np.array(9)], indexing="xy")[1], [[9, 9, 9]]),
    (lambda: ops.reverse_sequence(M.T, np.array([2, 9]), seq_axis=0, batch_axis=1), [[2, 6], [1, 5], [3, 4]]),
    (lambda: ops.reverse_sequence(M, np.array([0, -1])), M.tolist()),
    (lambda: ops.strided_slice(M, axes=(0, 1), begin=(1, -2), end=(-1, 1), slice_mode="size"), [[5]]),
    (lambda: ops.slice_like(M, np.zeros(1)), [[1, 2, 3]]),
    (lambda: ops.slice_scatter(M, -M[:, :1], start=-2, end=-1, step=1, axis=1), [[1, -1, 3], [4, -4, 6]]),
    (lambda: ops.sequence_mask(M, np.array([1.5, 0]), mask_value=-1, axis=1), [[1, 2, -1], [-1, -1, -1]]),
    (lambda: ops.nn.fifo_buffer(-M[:, :1], M, axis=-1), [[2, 3, -1], [5, 6, -4]]),
    (lambda: ops.nn.dilate(M, strides=(1, 2), dilation_value=9), [[1, 9, 2, 9, 3], [4, 9, 5, 9, 6]]),
    (lambda: ops.nn.pad(M[0], pad_width=(-4, 3), pad_value=2**62 + 1), [2**62 + 1] * 2),
    (lambda: ops.tril(M, k=1), [[1, 2, 0], [4, 5, 6]]),
    (lambda: ops.triu(M, k=-(2**63)), M.tolist()),
    (lambda: ops.eye(n=2, k=-1), [[0, 0], [1, 0]]),
    (lambda: ops.eye_like(M, k=2**63 - 1), [[0, 0, 0]] * 2),
    (lambda: ops.full_like(M[0], 2.5), [2, 2, 2]),
    (lambda: ops.arange(start=3), [0, 1, 2]),
    (lambda: ops.arange(start=5, end=0, step=-2), [5, 3, 1]),
    (lambda: ops.arange(start=5, end=0), []),
    (lambda: ops.arange(start=2**62, end=2**62 + 2), [2**62, 2**62 + 1]),
    (lambda: ops.arange(start=1, end=0, step=-0.375), [1, 0.625, 0.25]),
    (lambda: ops.one_hot(np.array([1, -1, 2]), on_value=5, off_value=1, depth=2, axis=-2), [[1, 1, 1], [5, 1, 1]]),
    (lambda: ops.sparse_to_dense(np.array([2, 0]), np.array(7), output_shape=4), [7, 0, 7, 0]),
]


@pytest.mark.parametrize(("call", "wanted"), WORKED)
def test_worked_case(call, wanted):
    assert call().tolist() == wanted


@pytest.mark.parametrize(
    ("codes", "wanted"),
    [
        ((4, 0, 2), (4, 3, 2)),
        ((-2, 1, 1), (2, 3, 4, 1, 1)),
        ((2, -2), (2, 3, 4)),
        ((0, -3), (2, 12)),
        ((-3, -2), (6, 4)),
        ((-4, 1, 2, -2), (1, 2, 3, 4)),
        ((-1, 0, -4, -1, 2), (2, 3, 2, 2)),
    ],
)
def test_relays_reshape_codes(codes, wanted):
    x = counting(2, 3, 4)
    np.testing.assert_array_equal(ops.reshape(x, shape=codes, allowzero=False, codes=True), counting(*wanted))
    mirrored = ops.contrib_reverse_reshape(counting(4, 3, 2), newshape=codes[::-1])
    np.testing.assert_array_equal(mirrored, counting(*wanted[::-1]))


def test_reshape_codes_keep_symbolic_sizes():
    n = opreg.Dim("n")
    x = opreg.TensorType((n, 3, 4 * n), "int8")
    assert ops.reshape.infer(x, shape=(-3, -4, -1, 2), codes=True).shape == (3 * n, 2 * n, 2)
    assert ops.contrib_reverse_reshape.infer(x, newshape=(-1, 0)).shape == (3 * n, 4 * n)


def test_a_layout_may_cut_an_axis_twice():
    layouts = {"src_layout": "OI", "dst_layout": "OI2i2o3i"}
    x = counting(4, 12)
    wanted = built((2, 2, 2, 2, 3), lambda o, i, a, b, c: x[2 * o + b, 6 * i + 3 * a + c])
    np.testing.assert_array_equal(ops.layout_transform(x, **layouts), wanted)
    np.testing.assert_array_equal(ops.layout_transform(wanted, src_layout="OI2i2o3i", dst_layout="OI"), x)
    np.testing.assert_array_equal(opreg.rules.Layout("OI2i2o3i", "OI").pack(x), wanted)
    assert ops.layout_transform(M[:1, :2], **layouts).shape == (1, 1, 2, 2, 3)


REFUSED = [
    (lambda: ops.reshape(M, shape=(-2,)), "unless codes is set"),
    (lambda: ops.reshape(M, shape=(2, -3), codes=True), "-3 finds too few axes"),
    (lambda: ops.reshape(M, shape=(2, -4, 2, -1), codes=True), "-4 cannot split 3"),
    (lambda: ops.reshape(M, shape=(2, -4, -1, -1), codes=True), "two sizes after it"),
    (lambda: ops.squeeze(M, axis=0), "axis 0 of x needs size 1, got 2"),
    (lambda: ops.reshape(M, shape=(4, -1)), r"\(2, 3\) cannot become \(4, -1\)"),
    (lambda: ops.reshape(M, shape=(0, -1)), "allowzero=False"),
    (lambda: ops.split(M, indices_or_sections=(2, 1)), "must not fall"),
    (lambda: ops.split(M, indices_or_sections=opreg.input("n", (), "int64")), "number of outputs"),
    (lambda: ops.strided_slice(M, axes=1, begin=0, end=4, assume_inbound=True), "end 4 lies outside"),
    (lambda: ops.strided_slice(M, axes=1, begin=0, end=4, strides=0), "cannot be 0"),
    (lambda: ops.dynamic_strided_slice(M, M[0, :2], M[0, :2], 0 * M[0, :2]), "0"),
    (lambda: ops.nn.pad(M, pad_width=(0, 0, -2, -2)), "too short to crop"),
    (lambda: ops.nn.pad(M[:0], pad_width=(1, 0, 0, 0), pad_mode="reflect"), "no element left"),
    (lambda: ops.nn.pad(M.astype("uint8"), pad_width=(1, 1, 1, 1), pad_value=-1), "pad_value must fit in uint8"),
    (lambda: ops.nn.space_to_depth(counting(1, 1, 3, 2), block_size=2), "height must be a multiple of 2"),
    (lambda: ops.arange(start=300, dtype="int8"), "must fit in int8"),
    (lambda: ops.arange(start=0, end=1, step=0), "step not 0"),
    (lambda: ops.arange(start=1e300), "too large"),
    (lambda: ops.layout_transform(M), "either index_map"),
    (lambda: ops.auto_scheduler_layout_transform(M, src_layout="2i3j", dst_layout="2j2i"), "j has size 3"),
]


@pytest.mark.parametrize(("call", "message"), REFUSED)
def test_refused(call, message):
    with pytest.raises(opreg.OpregError, match=message):
        call()


@pytest.mark.parametrize(
    ("given", "wanted"), [(4, [[1, 2], [3, 4], [5], []]), ((0, 2, 9), [[], [1, 2], [3, 4, 5], []])]
)
def test_split_may_leave_parts_empty(given, wanted):
    assert [part.tolist() for part in ops.split(counting(5), indices_or_sections=given)] == wanted


def test_slices_are_pythons():
    x = counting(4)
    for begin, end, step in itertools.product(
        [-9, -5, -4, -1, 0, 2, 4, 2**63 - 1], [-(2**63), -5, -1, 0, 3, 9], [2, -1]
    ):
        wanted = x.tolist()[begin:end:step]
        assert ops.strided_slice(x, axes=-1, begin=begin, end=end, strides=step).tolist() == wanted
        assert ops.dynamic_strided_slice(x, *np.array([[begin], [end], [step]])).tolist() == wanted


@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize("size", [0, 1, 2, 9])
def test_hamming_window(size, periodic):
    got = ops.hamming_window(window_size=size, periodic=periodic, alpha=0.6, beta=0.4, dtype="float64")
    assert_allclose(got, scipy.signal.windows.general_hamming(size, 0.6, sym=not periodic))


@pytest.mark.parametrize(("k1", "k2"), [(-2, -2), (-2, -1), (-1, 2), (1, 3), (0, 0)])
@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize("lower", [False, True])
def test_matrix_set_diag(k1, k2, upper, lower):
    data = counting(2, 3, 4)
    cells = {k: [(i, i + k) for i in range(3) if 0 <= i + k < 4] for k in range(k2, k1 - 1, -1)}
    longest = max(map(len, cells.values()))
    new, wanted = -counting(2, len(cells), longest), data.copy()
    for row, (k, places) in enumerate(cells.items()):
        for at, (i, j) in enumerate(places, (longest - len(places)) * (upper if k >= 0 else lower)):
            wanted[:, i, j] = new[:, row, at]
    attrs = {"k1": k1, "k2": k2, "super_diag_right_align": upper, "sub_diag_right_align": lower}
    assert_array_equal(ops.matrix_set_diag(data, new[:, 0] if k1 == k2 else new, **attrs), wanted)


@pytest.mark.parametrize(
    ("text", "place", "shape"),
    [
        ("lambda i, j: [j, i]", lambda i, j: (j, i), (3, 2)),
        ("lambda i, j: (j // 4, i, j % 4)", lambda i, j: (0, i, j), (1, 2, 4)),
        ("lambda i, j: 3 * i + j", lambda i, j: 3 * i + j, (6,)),
        ("lambda a, b: ((a*3 + b + 1) // 4, (a*3 + b + 1) % 4)", lambda i, j: divmod(3 * i + j + 1, 4), (2, 4)),
        ("lambda i, j: (-i + 1, 0, (i + j) % (1 + 2))", lambda i, j: (1 - i, 0, (i + j) % 3), (2, 1, 3)),
    ],
)
def test_index_maps(text, place, shape):
    wanted = np.full(shape, -1)
    for i, j in np.ndindex(M.shape):
        wanted[place(i, j)] = M[i, j]
    assert_array_equal(ops.layout_transform(M, index_map=text, pad_value=-1), wanted, strict=True)
    assert_array_equal(ops.meta_schedule_layout_transform(M, index_map=text), wanted.clip(0))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("i, j", "text of a lambda"),
        ("lambda i, j: (", "text of a lambda"),
        ("lambda *i: i", "plain parameter"),
        ("lambda i, j: (abs(i), j)", "may use only"),
        ("lambda i, j: (i.real, k)", "may use only"),
        ("lambda i, j: (i, 9**9**9)", "may use only"),
        ("lambda i, j: (i * j, j)", "multiply by a number"),
        ("lambda i, j: (i // 0, j)", "positive number"),
        (f"lambda i, j: (i, j * {2**70} % 3)", "too large"),
        (f"lambda i, j: (i, {'-' * 900}j)", "too deeply"),
        ("lambda i, j: (i + j,)", "two elements"),
        ("lambda i, j: (i, j - 1)", "negative index"),
        ("lambda i: (i,)", "takes 1 axes"),
    ],
    ids=lambda text: text[:32],
)
def test_bad_index_maps(text, message):
    with pytest.raises(opreg.OpregError, match=message):
        ops.layout_transform(M, index_map=text)


def test_layouts_by_name():
    blocked = counting(2, 3, 2, 2)
    wanted = built((2, 2, 2, 4), lambda n, w, c, b: blocked[n, 2 * c + b // 2, w, b % 2] if 4 * c + b < 6 else 0)
    assert_array_equal(ops.layout_transform(blocked, src_layout="NCW2c", dst_layout="NWC4c"), wanted)


def test_auto_scheduler_tiles():
    data = counting(4, 6)
    got = ops.auto_scheduler_layout_transform(data, src_layout="4ax6j", dst_layout="3j2ax1k2j2ax")
    assert_array_equal(got, built((3, 2, 1, 2, 2), lambda j, i, _, jj, ii: data[2 * i + ii, 2 * j + jj]))
