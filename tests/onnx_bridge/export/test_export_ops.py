"""Every exportable op, on drawn calls: the model passes ONNX's checker and gives the same results in onnxruntime."""

import re

import hypothesis
import numpy as np
import onnx
import pytest
from hypothesis import strategies as st

import opreg
import opreg_onnx
from opreg.testing import calls
from opreg_onnx.export.writer import CONVERTERS
from support.onnx_models import assert_same, run_onnxruntime

DTYPES = ("float32", "int64", "int32", "bool", "uint8", "float16")

# Drawn calls do not suit these, whose numbers are random or whose arguments must make sense. test_export.py has them.
APART = {"onnx.fresh_seed", "onnx.random_normal", "onnx.random_uniform", "onnx.multinomial", "onnx.dropout"}
APART |= {"onnx.mel_weight_matrix", "onnx.non_max_suppression", "qnn.conv2d"}
# onnxruntime does not know the opset of these yet, so they are read back instead.
TOO_NEW = "Opset 29 is under development"
# What onnxruntime says of valid models that it cannot run.
BEYOND_ONNXRUNTIME = re.compile(
    "NOT_IMPLEMENTED|No corresponding Numpy type|Pad reflect|data_rank > 0|'(Cubic|Linear)' mode only supports"
    "|size_ % 2|in 4-D cases|must be 4D|Only 4-D or 5-D|IsScalarOr1ElementVector|RoiAlign node.*overflow"
    "|RotaryEmbedding node|inconsistent total_sequence_length|STFT node|(alpha|beta|scale)_ > 0"
    "|must be less than max.stride|block_size must be 0 for per-tensor|TensorScatter: write_indices"
    "|IsBQuantParamSupported|QuantizeLinear only supports precision"
)
# Calls that cannot be compared: ONNX leaves the result open, or onnxruntime or the checker gets it wrong.
AT_FAULT = {
    "nn.lrn": lambda attrs, x: attrs.bias <= 0,
    # The checker adds output_padding to a size that SAME padding already fixes.
    "onnx.conv_transpose": lambda attrs, x: attrs.output_shape is not None or (attrs.same and attrs.output_padding),
    # A lone aligned cell is at -1 in ONNX's reference, and at 1 in onnxruntime.
    "onnx.affine_grid": lambda attrs, x: attrs.align_corners and 1 in attrs.size[2:],
    "onnx.cast": lambda attrs, x: attrs.to.isbuiltin != 1 or (attrs.to.kind == "u" and (x < 0).any()),
    "astype": lambda attrs, x: attrs.dtype.kind == "u" and x.dtype.kind == "f" and (x < 0).any(),
    "onnx.resize": lambda attrs, x: attrs.mode != "nearest" and x.dtype.kind != "f",
}


def graph_of(op, example, form):
    """Return a graph of one call and its feeds: with static shapes, symbolic ones, or late attributes as inputs."""
    feeds, inputs = {}, []

    def fed(array, symbolic):
        if not isinstance(array, np.ndarray):
            return array and [fed(entry, symbolic) for entry in array]
        feeds[name := f"x{len(feeds)}"] = array
        inputs.append(opreg.input(name, [None] * array.ndim if symbolic else array.shape, array.dtype))
        return inputs[-1]

    tensors, keywords = [fed(array, form == "symbolic") for array in example.inputs], dict(example.attrs)
    for field in op.late_fields if form == "late" else ():
        if (value := getattr(op.make_attrs(example.attrs), field)) not in (None, ()):
            keywords[field] = fed(np.array(value), False)
    return opreg.Graph(inputs, op.node(*tensors, **keywords)), feeds


def compare(op, example, form):
    """Check one call, and say whether results were compared."""
    try:
        graph, feeds = graph_of(op, example, form)
        expected = list(graph.run(feeds).values())
    except opreg.OpregError:
        return False
    # onnxruntime refuses many empty results.
    if any(not array.size for array in expected):
        return False
    if op.name in AT_FAULT and AT_FAULT[op.name](op.make_attrs(example.attrs), example.inputs[0]):
        return False
    try:
        model = opreg_onnx.to_onnx(graph)
    except opreg.UnsupportedError as error:
        assert op.name in str(error)
        return False
    if all(value.type.has_rank for value in graph.outputs.values()):
        onnx.checker.check_model(model, full_check=True)
    try:
        actual = run_onnxruntime(model, feeds)
    except Exception as error:
        if BEYOND_ONNXRUNTIME.search(str(error)):
            return False
        if TOO_NEW not in str(error):
            raise
        actual = list(opreg_onnx.from_onnx(model).run(feeds).values())
    narrow = any(array.dtype == np.float16 for array in (*feeds.values(), *expected))
    assert_same(actual, expected, *((2e-2, 2e-2) if narrow else (1e-4, 1e-4)))
    return True


@pytest.mark.parametrize("name", sorted(set(CONVERTERS) - APART))
def test_drawn_calls(name):
    op, compared = opreg.get_op(name), []

    @hypothesis.seed(0)
    @hypothesis.settings(
        max_examples=25,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(calls(op, dtypes=DTYPES), st.sampled_from(["static", "symbolic", "late"]))
    def drawn(example, form):
        compared.append(compare(op, example, form))

    drawn()
    assert any(compared)
