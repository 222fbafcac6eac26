"""Each TIDL layer against its standard equivalent in onnxruntime, or a plain loop."""

import itertools

import numpy as np
import pytest

import opreg
from opreg_ops import tidl
from support.arrays import floats
from support.onnx_models import assert_same, run_node

X = floats(2, 4, 5, 7)
AXES = [(0, 0), (3, 1), (4, 2), (5, 3)]


def ort(op_type, *inputs, **attributes):
    return run_node(op_type, *inputs, opset=19, **attributes)[0]


def same(got, wanted):
    assert_same([got], [wanted])


def test_there_is_an_op_for_each_member_of_the_union():
    ops = [opreg.get_op(name) for name in opreg.list_ops("tidl")]
    assert {op.attrs for op in ops} == set(tidl.LayerParams.__args__)
    assert len({op.mirrors[0] for op in ops if op.mirrors[0].startswith("sTIDL_")}) == 23


@pytest.mark.parametrize(("groups", "stride", "transposed"), list(itertools.product([1, 2, 4], [1, 2], [0, 1])))
def test_conv(groups, stride, transposed):
    weight, bias = floats(4, 4 // groups, 2, 3), floats(4)
    standard = {"group": groups, "strides": [stride, 1], "dilations": [1, 2], "pads": [1, 2, 1, 0]}
    given = {
        "num_groups": groups,
        "stride_h": stride,
        "dilation_w": 2,
        "pad_h": 1,
        "pad_l": 2,
        "transposed": transposed,
    }
    name = "ConvTranspose" if transposed else "Conv"
    same(tidl.conv(X, weight, bias, kernel_w=3, **given), ort(name, X, weight, bias, **standard))
    same(tidl.conv(X, weight, bias, enable_bias=0, **given), ort(name, X, weight, **standard))


def test_conv_fusions_and_six_axes():
    weight = floats(8, 4, 2, 2)
    plain = ort("Conv", X, weight)
    same(tidl.conv(X, weight, enable_pooling=True), ort("MaxPool", plain, kernel_shape=[2, 2], strides=[2, 2]))
    spread = ort("DepthToSpace", plain, blocksize=2, mode="CRD")
    same(tidl.conv(X, weight, enable_depth_to_space=True, upscale_factor=2), spread)
    same(tidl.conv(X[:, None, None], weight), plain[:, None, None])
    same(tidl.conv(X[0], weight), plain[0])


@pytest.mark.parametrize(
    ("use_ceil", "pads"), list(itertools.product([0, 1], [(0, 0, 0, 0), (1, 1, 1, 1), (2, 0, 1, 1)]))
)
def test_pooling(use_ceil, pads):
    given = {"kernel_h": 3, "kernel_w": 2, "stride_h": 2, "stride_w": 3, "use_ceil": use_ceil}
    given |= dict(zip(("pad_t", "pad_l", "pad_b", "pad_r"), pads))
    maxima, means = tidl.pooling(X, **given), tidl.pooling(X, pooling_type=1, **given)
    spans = np.array([5 + pads[0] + pads[2] - 3, 7 + pads[1] + pads[3] - 2]) / [2, 3]
    assert means.shape[2:] == tuple((np.ceil if use_ceil else np.floor)(spans) + 1)
    for y, x in np.ndindex(means.shape[2:]):
        top, left = 2 * y - pads[0], 3 * x - pads[1]
        bottom, right = min(top + 3, 5), min(left + 2, 7)
        cells = X[..., max(top, 0) : bottom, max(left, 0) : right]
        same(maxima[..., y, x], cells.max((2, 3), initial=np.finfo("float32").min))
        same(means[..., y, x], cells.sum((2, 3)) / max((bottom - top) * (right - left), 1))


def test_global_pooling():
    same(tidl.pooling(X, kernel_h=0, kernel_w=0), ort("GlobalMaxPool", X))
    same(tidl.pooling(X, kernel_h=0, kernel_w=0, pooling_type="AVERAGE"), ort("GlobalAveragePool", X))
    same(tidl.pooling(X[0], kernel_h=0, kernel_w=0, pooling_type=1, avg_dims=1), ort("GlobalAveragePool", X[0]))


def test_elt_wise():
    tensors = [X, floats(4, 1, 1), floats(1, 4, 5, 7)]
    same(tidl.elt_wise(tensors, elt_wise_type=0), ort("Mul", ort("Mul", *tensors[:2]), tensors[2]))
    same(tidl.elt_wise(tensors, elt_wise_type=1, num_in_data=3), ort("Sum", *tensors))
    same(tidl.elt_wise(tensors, elt_wise_type=2, num_channels=4), ort("Max", *tensors))


@pytest.mark.parametrize(("first", "second"), list(itertools.product([0, 1], [0, 1])))
def test_inner_product(first, second):
    a, b, bias = floats(*(3, 5)[:: 1 - 2 * first]), floats(*(5, 2)[:: 1 - 2 * second]), floats(2)
    result = tidl.inner_product(a, b, bias, input_a_transpose=first, input_b_transpose=second, num_in_cols=5)
    same(result, ort("Gemm", a, b, bias, transA=first, transB=second))
    same(tidl.inner_product(X, floats(7, 2), bias, is_bias=0, num_batches=8), ort("MatMul", X, floats(7, 2)))


def test_channel_layers():
    weight, bias, zeros, ones = floats(2, 4)[0], floats(4), np.zeros(4, "float32"), np.ones(4, "float32")
    same(tidl.data(X, num_channels=4), ort("Identity", X))
    same(tidl.bias(X, bias), ort("Add", X, bias.reshape(4, 1, 1)))
    same(tidl.batch_norm(X, weight, bias), ort("BatchNormalization", X, weight, bias, zeros, ones, epsilon=0.0))
    same(tidl.arg_max(X.round()), ort("ArgMax", X.round(), axis=1).astype("int32"))
    same(
        tidl.depth_to_space(floats(1, 18, 2, 3), block_size=3),
        ort("DepthToSpace", floats(1, 18, 2, 3), blocksize=3, mode="CRD"),
    )
    assert tidl.shuffle(np.arange(6).reshape(6, 1, 1), num_groups=2).ravel().tolist() == [0, 3, 1, 4, 2, 5]


@pytest.mark.parametrize(("axis", "place"), AXES)
def test_layers_with_an_axis(axis, place):
    same(tidl.soft_max(X, axis=axis), ort("Softmax", X, axis=place))
    same(tidl.soft_max(X, axis=axis, out_transpose=1), ort("Softmax", X, axis=place).swapaxes(2, 3))
    same(tidl.concat([X, -X], axis=axis), ort("Concat", X, -X, axis=place))
    parts = [ort("Slice", X, [start], [stop], [place]) for start, stop in ((1, 1), (1, 2))]
    assert_same(tidl.slice(X, axis=axis, slice_points=(1, 1, 2)), parts)
    for (number, name), keep in itertools.product(enumerate(["ReduceMax", "ReduceMin", "ReduceMean"]), [0, 1]):
        same(tidl.reduce(X, axis=axis, ops=number, keep_dims=keep), ort(name, X, [place], keepdims=keep))


@pytest.mark.parametrize("axis", range(6))
def test_six_axes_count_from_the_batch(axis):
    data = floats(2, 3, 2, 3, 2, 3)
    same(tidl.soft_max(data, axis=axis), ort("Softmax", data, axis=axis))


def test_crop_and_pad():
    expected = ort("Slice", X, [1, 2], [4, 4], [2, 3])
    same(tidl.crop(X, floats(1, 1, 3, 2), offset_h=1, offset_w=2), expected)
    same(tidl.crop(X, offset_h=1, offset_w=2, out_height=3, out_width=2), expected)
    same(tidl.crop(X, offset_w=2), ort("Slice", X, [2], [7], [3]))
    sides, pads, values = {"pad_t": 1, "pad_b": 2, "pad_l": 3}, [0, 0, 1, 3, 0, 0, 2, 0], floats(4)
    same(tidl.pad(X, **sides), ort("Pad", X, pads))
    same(tidl.pad(X, pad_type=1, pad_const_value=7, **sides), ort("Pad", X, pads, np.float32(7)))
    same(
        tidl.pad(X, values, pad_type=2, **sides), np.hstack([ort("Pad", X[:, [c]], pads, values[c]) for c in range(4)])
    )


@pytest.mark.parametrize(("mode", "ratios"), list(itertools.product([0, 1], [(2, 4), (0.5, 1.5), (1.7, 0.7)])))
def test_resize(mode, ratios):
    standard = {"mode": ["nearest", "linear"][mode], "nearest_mode": "round_prefer_ceil"}
    expected = ort("Resize", X, None, np.float32([1, 1, *ratios]), **standard)
    same(tidl.resize(X, mode=mode, resize_ratio=(1, 1, 1, 1, *ratios)), expected)
    same(tidl.resize(X, mode=mode, resize_ratio=(-8, -3)), ort("Resize", X, None, None, [2, 4, 8, 3], **standard))


def test_roi_pooling_resizes_a_crop():
    boxes = np.float32([[0, 0, 1, 1], [0.3, 0.25, 0.8, 0.7], [0.5, 0.5, 0.5, 0.2], [-1, 2, 0.6, 3]])
    crops = [X[:1, :, 0:4, 0:6], X[:1, :, 1:3, 2:5], X[:1, :, 2:3, 3:4], X[:1, :, 4:5, 0:4]]
    expected = np.concatenate([ort("Resize", crop, None, None, [1, 4, 3, 4], mode="linear") for crop in crops])
    same(tidl.roi_pooling(X[:1], boxes, out_height=3, out_width=4), expected)
    detections = np.hstack([np.float32([[0, 1, 1], [1, 1, 1], [2, 1, 1], [-1, -1, 0]]), boxes])
    expected[3] = 0
    same(tidl.roi_pooling(X[:1], detections, out_height=3, out_width=4), expected)


def test_data_convert():
    given = {"out_layout": "NHWC", "out_scale": 64, "out_zero_point": 100, "out_dtype": "uint8"}
    stored = tidl.data_convert(X, **given)
    same(stored, ort("QuantizeLinear", X, np.float32(1 / 64), np.uint8(100)).transpose(0, 2, 3, 1))
    back = tidl.data_convert(stored, layout=1, in_scale=64, in_zero_point=100, out_dtype="float32")
    same(back, ort("DequantizeLinear", stored, np.float32(1 / 64), np.uint8(100)).transpose(0, 3, 1, 2))
    assert tidl.data_convert(np.float32([-2.5, -0.5, 0.5, 2.5, 999]), out_dtype="int8").tolist() == [-3, -1, 1, 3, 127]


@pytest.mark.parametrize(("number", "reduction"), list(enumerate(["add", "max", "min", "none"])))
def test_scatter_elements(number, reduction):
    indices, updates = np.random.default_rng(0).integers(0, 2, (2, 3, 4, 4)), floats(2, 3, 4, 4)
    for axis, place in AXES:
        expected = ort("ScatterElements", X, indices, updates, axis=place, reduction=reduction)
        same(tidl.scatter_elements(X, indices, updates, axis=axis, reduction=number), expected)
    rows, updates = np.array([[0, 3], [1, 2]]), floats(2, 5, 7)
    expected = ort("ScatterND", X, rows, updates, reduction=reduction)
    same(tidl.scatter_elements(X, rows, updates, axis=-1, reduction=number), expected)


@pytest.mark.parametrize(
    "call",
    [
        tidl.data,
        tidl.arg_max,
        lambda x: tidl.batch_norm(x, floats(4), floats(4)),
        lambda x: tidl.elt_wise([x, x], elt_wise_type="MAX"),
        lambda x: tidl.inner_product(x, floats(5, 2), floats(2), input_a_transpose=True),
    ],
)
def test_a_layer_decomposes_without_a_rank(call):
    x = opreg.input("x", None)
    graph = opreg.passes.decompose(opreg.Graph([x], {"y": call(x)}), keep=lambda node: "tidl" not in node.op.name)
    assert not any("tidl" in node.op.name for node in graph.nodes)
    same(graph.run({"x": X})["y"], call(X))


def test_integer_sums_saturate():
    assert tidl.scatter_elements(np.int8([100, 1]), np.int32([0, 0]), np.int8([20, 20]), axis=5).tolist() == [127, 1]


def test_custom():
    same(tidl.custom([X], custom_layer_type="nn.softmax", op_attrs={"axis": 1}), ort("Softmax", X, axis=1))
    with opreg.get_op("concat").temp_attr("tidl.custom_layer_type", 7):
        same(tidl.custom([X, X], custom_layer_type=7), ort("Concat", X, X, axis=0))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tidl.custom([X], custom_layer_type=8), "one op needs"),
        (lambda: tidl.concat([X], axis="DIM1"), "rank 4 has no axis DIM1"),
        (lambda: tidl.data(X, num_channels=3), "num_channels is 3, but the inputs have 4"),
        (lambda: tidl.conv(X, floats(1, 4, 1, 1), enable_bias=1), "bias is missing"),
        (lambda: tidl.conv(X, floats(1, 4, 1, 1), pad_w=1, pad_l=2), "pad_w needs 0 or the larger"),
        (lambda: tidl.elt_wise([X, X[:1]], elt_wise_type=1, is_broadcast=0), "needs shape"),
        (lambda: tidl.crop(X, offset_h=3, out_height=3), "does not fit"),
        (lambda: tidl.resize(X, resize_ratio=(1, 2, 2, 2)), "four 1s"),
        (lambda: tidl.pad(X, pad_const_value=1), "needs pad_type NON_ZERO_CONSTANT"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(opreg.OpregError, match=message):
        call()
