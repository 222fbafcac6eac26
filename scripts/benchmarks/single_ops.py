"""Models of one node on the NumPy reference, beside onnxruntime. Weights are constants, as in a whole model."""

from functools import partial

import numpy as np

import opreg_onnx
from benchmarks.timing import THREADS, medians, row, session
from support.onnx_models import assert_same, one_node

RATIO = 6
# A title, and the numbers of boxes, classes, objects that the boxes gather around, candidates, and boxes to keep.
DETECTIONS = [
    ("6,000 boxes, 1,000 kept", 6000, 1, 6000, 6000, 1000),
    ("8,400 x 80, 9,000 candidates", 8400, 80, 8400, 9000, 300),
    ("8,400 x 80, 300 candidates", 8400, 80, 8400, 300, 300),
    ("6,000 boxes around 20 objects", 6000, 1, 20, 6000, 1000),
    ("1,917 x 90, all candidates", 1917, 90, 1917, 1917 * 90, 100),
]
MAPS = (8, 64, 112, 112)
IMAGE, FEATURES, TOKENS, SHORT_ROWS = (1, 3, 480, 640), (1, 96, 56, 56), (8, 128, 768), (65536, 16)

rng = np.random.default_rng(0)


class Constant(np.ndarray):
    """Marks an input as an initializer."""


def constant(values, dtype=None):
    return np.asarray(values, dtype).view(Constant)


def floats(*shape, dtype="float32"):
    return rng.standard_normal(shape, "float32").astype(dtype)


def weights(*shape, dtype="float32"):
    return constant(floats(*shape) / np.sqrt(np.prod(shape) / shape[0]), dtype)


def integers(*shape, below=256, dtype="uint8"):
    return rng.integers(0, below, shape, dtype)


def small_weights(*shape):
    """Return int8 of 7 bits, whose products onnxruntime adds up without saturating on any processor."""
    return constant(rng.integers(-64, 64, shape, "int8"))


def case(title, op_type, *inputs, outputs=1, **attributes):
    places = [place for place, array in enumerate(inputs) if isinstance(array, Constant)]
    return title, *one_node(op_type, inputs, 21, outputs, places, **attributes)


def detections(count, classes, objects, candidates):
    """Return boxes in an image of side 640, and scores of which about `candidates` are above 0."""
    which = np.arange(count) % objects
    sides = rng.uniform(16, 160, (objects, 2))[which] * rng.uniform(0.85, 1.15, (count, 2))
    centres = rng.uniform(0, 640, (objects, 2))[which] + rng.normal(0, 0.05, (count, 2)) * sides
    boxes = np.concatenate([centres - sides / 2, centres + sides / 2], axis=1)
    scores = rng.random((classes, count)) - 1 + candidates / (classes * count)
    return boxes[None].astype("float32"), scores[None].astype("float32")


def suppression():
    for title, *sizes, limit in DETECTIONS:
        limits = constant([limit]), constant([0.5], "float32"), constant([0], "float32")
        yield case(f"NMS, {title}", "NonMaxSuppression", *detections(*sizes), *limits)


def quantized():
    scale, zero, no_zero = constant(0.02, "float32"), constant(121, "uint8"), constant(0, "int8")
    channels = constant(rng.uniform(0.01, 0.03, MAPS[1]), "float32"), small_weights(MAPS[1])
    yield case("quantise", "QuantizeLinear", floats(*MAPS), scale, zero)
    yield case("quantise by channel", "QuantizeLinear", floats(*MAPS), *channels)
    yield case("quantise dynamically", "DynamicQuantizeLinear", floats(*MAPS), outputs=3)
    yield case("dequantise", "DequantizeLinear", integers(*MAPS), scale, zero)
    for title, group in ("3x3", 1), ("depthwise 3x3", 96):
        w, bias = small_weights(96, 96 // group, 3, 3), constant(integers(96), "int32")
        inputs = integers(*FEATURES), scale, zero, w, scale, no_zero, constant(0.5, "float32"), zero, bias
        yield case(f"QLinearConv {title}", "QLinearConv", *inputs, group=group, pads=[1] * 4)
    for rows in 1, 256:
        inputs = integers(rows, 768), small_weights(768, 3072), zero
        yield case(f"MatMulInteger ({rows}, 768) by 3,072", "MatMulInteger", *inputs)


def half_floats():
    half = partial(floats, dtype="float16")
    yield case("cast to float16", "Cast", floats(*TOKENS), to=10)
    yield case("cast from float16", "Cast", half(*TOKENS), to=1)
    yield case("float16 add", "Add", half(*TOKENS), half(*TOKENS))
    yield case("float16 matmul", "MatMul", half(256, 768), weights(768, 768, dtype="float16"))
    yield case("float16 conv 3x3", "Conv", half(*FEATURES), weights(96, 96, 3, 3, dtype="float16"), pads=[1] * 4)


def rows():
    last = constant([-1])
    yield case("maximum of rows of 16", "ReduceMax", floats(*SHORT_ROWS), last)
    yield case("softmax of rows of 16", "Softmax", floats(*SHORT_ROWS))
    yield case("softmax of rows of 768", "Softmax", floats(*TOKENS))
    yield case("mean of rows of 768", "ReduceMean", floats(*TOKENS), last)
    yield case("layer norm", "LayerNormalization", floats(*TOKENS), weights(768), weights(768))
    yield case("argmax of 96 channels", "ArgMax", floats(*FEATURES), axis=1)
    yield case("top 50 of 50,257", "TopK", floats(8, 50257), constant([50]), outputs=2)
    yield case("cumulative sum", "CumSum", floats(*TOKENS), constant(1))


def windows():
    x = floats(*FEATURES)
    yield case("conv 3x3", "Conv", x, weights(96, 96, 3, 3), pads=[1] * 4)
    yield case("depthwise 7x7", "Conv", x, weights(96, 1, 7, 7), group=96, pads=[3] * 4)
    yield case("average pool 3x3", "AveragePool", x, kernel_shape=[3, 3], pads=[1] * 4)
    yield case("max pool 3x3, stride 2", "MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2])
    for mode in "nearest", "linear":
        yield case(f"resize, {mode}", "Resize", x, None, constant([1, 1, 2, 2], "float32"), mode=mode)
    yield case("grid sample of 3 channels", "GridSample", floats(*IMAGE), floats(1, *IMAGE[2:], 2) / 2)


def recurrent():
    for op_type, gates in ("GRU", 3), ("LSTM", 4):
        w, r = (constant(weights(gates * 128, 128)[None]) for _ in range(2))
        inputs = floats(200, 1, 128), w, r, weights(1, 2 * gates * 128)
        yield case(f"{op_type}, 200 steps at batch 1", op_type, *inputs, hidden_size=128)


def movement():
    x, some = floats(*TOKENS), integers(*TOKENS, below=TOKENS[-1], dtype="int64")
    yield case("transpose to channels last", "Transpose", floats(*MAPS), perm=[0, 2, 3, 1])
    yield case("transpose a matrix", "Transpose", floats(2048, 2048))
    yield case("gather elements", "GatherElements", x, some, axis=2)
    yield case("scatter elements, adding", "ScatterElements", x, some, x, axis=2, reduction="add")
    yield case("where", "Where", x > 0, x, -x)
    yield case("pad by reflection", "Pad", floats(*FEATURES), constant([0, 0, 1, 1] * 2), mode="reflect")


def contenders(model, feeds):
    """Return a call of each side, once they have given the same results."""
    ours = partial(opreg_onnx.from_onnx(model).run, feeds, threads=THREADS)
    theirs = partial(session(model.SerializeToString()).run, None, feeds)
    expected = theirs()
    tolerance = 1e-2 if expected[0].dtype == "float16" else 1e-3
    assert_same(list(ours().values()), expected, tolerance, tolerance)
    return ours, theirs


FAMILIES = suppression, quantized, half_floats, rows, windows, recurrent, movement


def main():
    for family in FAMILIES:
        for title, model, feeds in family():
            row(title, *medians(*contenders(model, feeds)), "onnxruntime", RATIO)
