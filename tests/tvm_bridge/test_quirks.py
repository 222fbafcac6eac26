"""The values, sizes and attributes on which TVM's own kernels go wrong."""

import numpy as np
import pytest

import opreg
import opreg_ops as ops
from opreg import Graph
from opreg_tvm import to_relax
from support.arrays import floats
from support.tvm_peer import check_bridge, check_export, compiled, relax_ops_in

pytestmark = pytest.mark.full
nan, inf = np.nan, np.inf


def exactly(graph, *arrays, rtol=0):
    """Compare each element with its own tolerance, where `check_export` takes a share of the largest."""
    for ours, theirs in zip(graph(*arrays), compiled(to_relax(graph))(*arrays), strict=True):
        np.testing.assert_allclose(theirs, ours, rtol=rtol, strict=True)


def test_nan_and_infinities_spread():
    x, y = opreg.input("x", (3, 4)), opreg.input("y", (4,))
    outputs = [ops.nn.relu(x), ops.sign(x), ops.clip(x, min=-1, max=1), ops.maximum(x, y), ops.minimum(y, x)]
    outputs += [op(x, axis=1) for op in (ops.max, ops.min, ops.argmax, ops.argmin)]
    outputs += [x != y, x * 0, 0 / x, x / 0, ops.nn.max_pool1d(x[None], pool_size=2)]
    outputs += [ops.scatter_nd(x, np.array([[0], [2]]), ops.stack([y, y]), reduction=kind) for kind in ("max", "min")]
    lowest = np.finfo("float32").min
    data = np.float32([[1, nan, 0, nan], [-inf, -inf, lowest, -inf], [inf, inf, inf, inf]])
    graph = Graph([x, y], outputs)
    exactly(graph, data, np.float32([nan, 2, 0, -inf]))


def test_sorting_puts_nan_last_and_keeps_ties_in_order():
    x = opreg.input("x", ("n",))
    outputs = [op(x, descending=down) for op in (ops.sort, ops.argsort) for down in (False, True)]
    outputs += [*ops.topk(x, k=3), *ops.topk(x, k=3, largest=False), ops.median(x)]
    exactly(Graph([x], outputs), np.float32([nan, 1, inf, 1, -inf, nan, 0, inf, 1]))


def test_a_mended_call_stays_native_and_comes_back_as_it_was():
    x = opreg.input("x", ("n", "k"))
    graph = Graph([x], [ops.nn.relu(x), ops.sum(x, axis=1), ops.max(x, axis=0), x.astype("int8")])
    assert {"nn.relu", "sum", "max", "astype"} <= relax_ops_in(to_relax(graph))
    assert check_bridge(graph, {"x": floats(2, 3)}) == graph


def test_floats_saturate_in_an_integer_dtype():
    x = opreg.input("x", (9,))
    graph = Graph([x], [x.astype(dtype) for dtype in ("uint8", "int8", "int32", "uint32", "int64", "uint64")])
    exactly(graph, np.float32([nan, inf, -inf, 300, -300, -0.5, 2**31, 1e19, 1e30]))


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_integers_at_their_limits(dtype):
    a, b = opreg.input("a", (4,), dtype), opreg.input("b", (4,), dtype)
    least = np.iinfo(dtype).min
    graph = Graph([a, b], [a / b, a // b, a % b, ops.mod(a, b), a << abs(b), a >> abs(b)])
    exactly(graph, np.array([least, least, 5, -7], dtype), np.array([-1, 3, 64, 100], dtype))


def test_remainders_of_large_floats():
    a, b = opreg.input("a", (4,)), opreg.input("b", (4,))
    exactly(Graph([a, b], [a % b, ops.mod(a, b)]), np.float32([1e9, -1e9, 1e30, 5]), np.float32([7, 7, -3, inf]))


def test_formulas_that_overflow_or_cancel():
    x = opreg.input("x", (8,))
    outputs = [ops.nn.softplus(x, threshold=inf), ops.log_add_exp(x, x), ops.onnx.log1p(abs(x)), ops.onnx.expm1(x)]
    exactly(Graph([x], outputs), np.float32([100, -80, 1e-9, -1e-9, 0, 0.5, -inf, inf]), rtol=1e-6)


def test_norms_of_large_numbers():
    x, ones = opreg.input("x", (1, 1, 4)), np.ones(1, "float32")
    given = {"channel_axis": 1, "axes": (2,)}
    outputs = [ops.nn.group_norm(x, ones, ones, num_groups=1, **given), ops.nn.instance_norm(x, ones, ones, **given)]
    check_bridge(Graph([x], outputs), {"x": np.float32([[[1, 2, 3, 4]]]) + 10000})


def test_attention_to_scores_far_below_0_and_to_no_key():
    x, bias = opreg.input("x", (1, 2, 1, 2)), np.float32([[[[-inf, -inf], [0, 0]]]])
    outputs = [ops.nn.attention(x, -x, x, causal_mask="TopLeft"), ops.nn.attention_bias(x, x, x, bias)]
    check_bridge(Graph([x], outputs), {"x": np.float32([[[[20, 21]], [[22, 20]]]])})


def test_bounds_that_the_dtype_cannot_hold():
    x, low, high = opreg.input("x", ("n",), "uint8"), opreg.input("low", ()), opreg.input("high", (), "int64")
    outputs = [ops.clip(x, min=low, max=high), ops.clip(x, min=-5, max=300), ops.clip(x, min=0, max=x.shape[0] * 100)]
    feeds = {"x": np.uint8([1, 100, 200]), "low": np.array(-3, "float32"), "high": np.array(300)}
    check_bridge(Graph([x, low, high], outputs), feeds)


def test_an_axis_that_turns_out_empty():
    x = opreg.input("x", (4, "k"))
    outputs = [op(x, axis=1) for op in (ops.sum, ops.prod, ops.mean, ops.variance)]
    outputs += [x @ x.T, ops.einsum([x, x], subscripts="ik,jk->ij"), ops.any(x > 0, axis=1), ops.all(x > 0, axis=1)]
    check_bridge(Graph([x], outputs), *({"x": floats(4, size)} for size in (3, 0, 1)))


@pytest.mark.parametrize("shape", [(4,), ("n",)])
def test_padding_that_crops_or_is_wider_than_the_axis(shape):
    x, widths = opreg.input("x", shape), opreg.input("widths", (2,), "int64")
    modes = "constant", "reflect", "replicate", "circular"
    outputs = [ops.nn.pad(x, pad_width=given, pad_mode=mode) for given in ((-1, 2), (5, 9), widths) for mode in modes]
    sizes = (4, 2) if shape == ("n",) else (4,)
    check_bridge(Graph([x, widths], outputs), *({"x": floats(n), "widths": np.array([6, -1])} for n in sizes))


def test_padding_with_an_integer_that_no_float_holds():
    x = opreg.input("x", (1,), "int64")
    exactly(Graph([x], ops.nn.pad(x, pad_width=(1, 1), pad_value=2**62 + 1) - 2**62), np.array([2**62]))


def test_slices_of_a_symbolic_axis_in_both_directions():
    x = opreg.input("x", ("m",))
    outputs = [ops.onnx.slice(x, starts=(-1,), ends=(-(2**63) + 1,), axes=(0,), steps=(-1,))]
    outputs += [x[::-2], x[3:0:-1], x[-2:], x[1:-1][::-1][1:], x[2 : 2**63 - 1]]
    check_bridge(Graph([x], outputs), *({"x": floats(size)} for size in (5, 2, 1, 0)))


def test_a_transposed_convolution_whose_output_padding_exceeds_its_stride():
    x = opreg.input("x", (1, 1, 3))
    y = ops.onnx.conv_transpose(x, floats(1, 1, 2), dilations=(2,), output_padding=(1,))
    check_bridge(Graph([x], y), {"x": floats(1, 1, 3)})


def test_tiles_as_many_as_a_dim():
    x = opreg.input("x", ("b", 5))
    graph = Graph([x], x + ops.tile.node(floats(1, 5), repeats=(x.shape[0], 1)))
    check_bridge(graph, *({"x": floats(size, 5)} for size in (3, 1, 0)))


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_quantised_model(dtype):
    x, scale, zero = opreg.input("x", ("n", 9)), np.array(0.5, "float32"), np.array(3, dtype)
    stored = ops.onnx.quantize_linear(x, scale, zero)
    weight = ops.onnx.dequantize_linear(
        np.arange(18, dtype=dtype).reshape(9, 2), np.float32([0.5, 2]), np.ones(2, dtype)
    )
    graph = Graph([x], [stored, ops.onnx.dequantize_linear(stored, scale, zero) @ weight, ops.quantize(x, scale, zero)])
    check_export(graph, {"x": np.float32([[0.25, 0.75, 1.25, -0.25, -0.75, 1000, -1000, inf, nan]])})


def test_narrow_dtypes_are_taken_in_constants_alone():
    x, weight = opreg.input("x", (100,)), (np.arange(100) % 8).astype(opreg.as_dtype("int4"))
    scaled = ops.onnx.dequantize_linear.node(weight, np.array(0.5, "float32"))
    check_bridge(Graph([x], x * scaled), {"x": floats(100)})
    with pytest.raises(opreg.UnsupportedError, match="astype: TVM lacks float8_e4m3fn, or converts it wrongly"):
        to_relax(Graph([x], x.astype("float8_e4m3fn")))


def test_suppression_keeps_a_box_whose_overlap_is_the_threshold():
    boxes, scores = opreg.input("boxes", (1, "n", 4)), opreg.input("scores", (1, 1, "n"))
    kept = ops.onnx.non_max_suppression(boxes, scores, max_output_boxes_per_class=9, iou_threshold=0.5)
    corners = np.float32([[[0, 0, 2, 2], [0, 0, 1, 2], [0, 0, 2, 2], [5, 5, 6, 6]]])
    [found] = compiled(to_relax(Graph([boxes, scores], kept)))(corners, np.float32([[[3, 2, 3, -inf]]]))
    assert found[:, 2].tolist() == [0, 1, 3]


def test_an_infinite_transposed_weight_meets_no_zeros():
    x = opreg.input("x", (1, 1, "n"))
    graph = Graph([x], ops.nn.conv1d_transpose(x, np.float32([[[1, inf, 2]]]), strides=2))
    assert compiled(to_relax(graph))(np.float32([[[1, -3]]]))[0].tolist() == [[[1, inf, -1, -inf, -6]]]


def in_tvm(op, *arrays, **attrs):
    inputs = [opreg.input(f"x{at}", x.shape, x.dtype) for at, x in enumerate(arrays)]
    return compiled(to_relax(Graph(inputs, op(*inputs, **attrs))))(*arrays)[0]


def test_a_window_of_padding_alone_is_not_one_of_infinities():
    pooled = in_tvm(ops.nn.max_pool1d, np.float32([[[-inf, 1]]]), pool_size=2, padding=(2, 0))
    assert pooled.tolist() == [[[np.finfo("float32").min, -inf, 1]]]


def test_a_box_of_nan_or_infinities():
    x, rois = np.float32([[[[-inf, -inf, nan, 1, 2, 3]]]]), np.float32([[0, 0, 0, 5, 0]])
    pooled = in_tvm(ops.vision.roi_pool, x, rois, pooled_size=(1, 3), spatial_scale=1)
    np.testing.assert_array_equal(pooled.ravel(), [-inf, nan, 3])


def test_factors_and_terms_take_the_results_dtype_first():
    # In float16, 2049 is 2048.
    assert in_tvm(ops.matmul, np.float32([2049, -2048]), np.float32([1, 1]), out_dtype="float16") == 0
    assert in_tvm(ops.cumsum, np.float32([-3, 300]), dtype="uint8").tolist() == [0, 255]


def test_float16_gelu_keeps_its_small_results():
    # -3 times the normal distribution's share below -3.
    np.testing.assert_allclose(in_tvm(ops.nn.gelu, np.float16([-3])), [-0.00404969], rtol=1e-3)


@pytest.mark.parametrize("dtype", ["float64", "int32"])
def test_a_resize_keeps_digits_that_float32_lacks(dtype):
    x = np.full((1, 1, 1, 1), 2**24 + 1, dtype)
    assert in_tvm(ops.image.resize2d, x, size=(1, 2), method="nearest_neighbor").ravel().tolist() == [2**24 + 1] * 2


def test_empty_and_single_operands():
    x = np.float32([[1, 2]])
    assert in_tvm(ops.collapse_sum_to, x[:0], shape=(1, 2)).tolist() == [[0, 0]]
    assert in_tvm(ops.scatter_nd, x, np.zeros((0, 1), "int64"), x[:0]).tolist() == [[1, 2]]
    assert in_tvm(lambda row: ops.meshgrid([row]), x[0]).tolist() == [1, 2]


def test_a_transposed_convolution_of_no_cells():
    spread = in_tvm(ops.nn.conv1d_transpose, np.zeros((1, 1, 0), "float32"), np.ones((1, 1, 4), "float32"), strides=2)
    assert spread.tolist() == [[[0, 0]]]


def test_a_slope_of_0_keeps_nan():
    np.testing.assert_array_equal(in_tvm(ops.nn.leakyrelu, np.float32([nan, -1, 2]), alpha=0), [nan, 0, 2])


def test_a_slice_that_is_promised_to_be_inside_counts_from_the_end():
    assert in_tvm(ops.strided_slice, np.arange(4), axes=0, begin=1, end=-1, assume_inbound=True).tolist() == [1, 2]


def test_boxes_with_scores_below_0_are_suppressed():
    def kept(boxes, scores):
        return ops.vision.all_class_non_max_suppression(boxes, scores, 9, 0.5, -0.75)

    assert in_tvm(kept, np.float32([[[0, 0, 1, 1]] * 2]), np.float32([[[-0.5, -0.25]]])).tolist() == [[0, 0, 1]]


@pytest.mark.parametrize("dtype", ["uint32", "uint64"])
def test_unsigned_numbers_wrap_around_a_constant(dtype):
    x, most = np.array([1, 5], dtype), np.iinfo(dtype).max
    assert in_tvm(ops.negative, x).tolist() == [most, most - 4]
    assert in_tvm(lambda x: x + np.array(most, dtype), x).tolist() == [0, 4]
