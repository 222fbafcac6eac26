"""Every exportable op, on drawn calls: the model passes ONNX's checker and gives the same results in onnxruntime."""

import itertools
import re
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import opreg
import opreg_onnx
from opreg_onnx.export.writer import CONVERTERS
from support.drawn_calls import describe, graph_of_call, stream_calls
from support.draws import draws
from support.onnx_models import assert_same, run_onnxruntime
from support.refusals import listed_reason

DTYPES = ("float32", "int64", "int32", "bool", "uint8", "float16")
MOST_DRAWS = 300

# Drawn calls do not suit these, whose numbers are random or whose arguments must make sense. test_export.py has them.
APART = {"onnx.fresh_seed", "onnx.random_normal", "onnx.random_uniform", "onnx.multinomial", "onnx.dropout"}
APART |= {"onnx.mel_weight_matrix", "onnx.non_max_suppression", "qnn.conv2d"}
# onnxruntime does not know the opset of these yet, so ONNX's reference evaluator runs them.
TOO_NEW = "Opset 29 is under development"
# What onnxruntime says of valid models that it cannot run.
BEYOND_ONNXRUNTIME = re.compile(
    "NOT_IMPLEMENTED|No corresponding Numpy type|Pad reflect|data_rank > 0|'(Cubic|Linear)' mode only supports"
    "|size_ % 2|in 4-D cases|must be 4D|Only 4-D or 5-D|IsScalarOr1ElementVector|RoiAlign node.*overflow"
    "|RotaryEmbedding node|inconsistent total_sequence_length|STFT node|(alpha|beta|scale)_ > 0"
    "|must be less than max.stride|block_size must be 0 for per-tensor|TensorScatter: write_indices"
    "|IsBQuantParamSupported|QuantizeLinear only supports precision"
)
# The calls that the exporter may refuse: the ops, what the refusal says, and why it does no better.
WINDOWS = r"nn.(conv\dd(_transpose)?|(global_|adaptive_)?(avg|max)_pool\dd)|cker.\w+_pool|tidl.(conv|pooling)"
RESAMPLING = r"image.(resize\dd|grid_sample)|nn.upsampling(3d)?"
REFUSALS = [
    (
        rf"{WINDOWS}|vision.roi_pool|onnx.(max_pool|max_unpool)",
        r"(Conv|ConvTranspose|Pool|Unpool) is not defined for these attributes on u?int",
        "ONNX's windows take few integers",
    ),
    (
        "nn.relu|power|onnx.(accumulate|gemm|prelu|reduce)",
        "is not defined for these attributes on uint8",
        "ONNX's operator takes no uint8",
    ),
    ("onnx.tensor_scatter", "is not defined for these attributes on int32", "ONNX's write indices are int64"),
    (
        rf"{WINDOWS}|{RESAMPLING}|nn.(depth_to_space|space_to_depth)",
        r"layout='\w*\d\w+' has no exact counterpart",
        "ONNX has no blocked layouts",
    ),
    (WINDOWS, "padding must be shorter than the kernel", "onnxruntime pools no window that lies wholly in the padding"),
    (r"nn.adaptive_\w+", "must divide the sizes", "ONNX's windows are all of one size"),
    (RESAMPLING, "method='.*(linear|cubic)' has no exact counterpart on integers", "ONNX rounds otherwise"),
    (r"image.resize\dd", "coordinate_transformation_mode='tf_", "no ONNX form is written for these two modes"),
    (
        "expand_dims|max|mean|min|prod|std|sum|variance|onnx.accumulate",
        "axis must be known before the run",
        "the nodes that are written depend on the axis",
    ),
    ("onnx.(gru|lstm|rnn)", "the hidden size must be known before the run", "in ONNX it is an attribute"),
    ("onnx.attention", "needs q, k and v of one rank", "ONNX splits the heads of all three or of none"),
    ("reshape", "codes=True .* only a run knows", "Relay's codes are resolved when the model is written"),
    (r"(nn.)?(batch_)?matmul|nn.dense", "out_dtype=.* for floats", "ONNX gives no integer sum of floats"),
    ("quantize", r"out_dtype=dtype\('?float8", "only integers are written, as a division, a rounding and a clip"),
    ("nn.layer_norm", r"axes=\(\)", "ONNX normalises at least one axis"),
    ("take", r"batch_dims=-?\d|mode='nan'", "ONNX's Gather has no such option"),
    ("scatter_elements", "reduction='mean'", "ONNX has no such reduction"),
    ("vision.roi_align", "mode='max' .* unless sample_ratio is positive", "each sample is written as a bin"),
    ("tidl.pad", "PER_CHANNEL", "ONNX pads with one value"),
    ("tidl.soft_max", "an input's rank is unknown", "TIDL's axis is counted from the rank"),
]
# Calls that cannot be compared: ONNX leaves the result open, or onnxruntime or the checker gets it wrong.
AT_FAULT = {
    "nn.lrn": lambda attrs, x, *_: attrs.bias <= 0,
    # The checker adds output_padding to a size that SAME padding already fixes.
    "onnx.conv_transpose": lambda attrs, x, *_: attrs.output_shape is not None or (attrs.same and attrs.output_padding),
    # A lone aligned cell is at -1 in ONNX's reference, and at 1 in onnxruntime.
    "onnx.affine_grid": lambda attrs, x, *_: attrs.align_corners and 1 in attrs.size[2:],
    # ONNX's reference drops the bins that the length has no use for, and onnxruntime reads them.
    "onnx.dft": lambda attrs, x, *_: attrs.inverse and attrs.onesided and has_spare_bins(attrs, x),
    "onnx.cast": lambda attrs, x, *_: attrs.to.isbuiltin != 1 or (attrs.to.kind == "u" and (x < 0).any()),
    "astype": lambda attrs, x: below_unsigned(x, attrs.dtype),
    "full": lambda attrs, fill: below_unsigned(fill, attrs.dtype or fill.dtype),
    "full_like": lambda attrs, x, fill: below_unsigned(fill, attrs.dtype or x.dtype),
    "onnx.resize": lambda attrs, x, *_: attrs.mode != "nearest" and x.dtype.kind != "f",
}


def below_unsigned(x, dtype):
    return dtype.kind == "u" and x.dtype.kind == "f" and (x < 0).any()


def has_spare_bins(attrs, x):
    return attrs.dft_length is not None and x.shape[attrs.axis] > attrs.dft_length // 2 + 1


def compare(op, call, form):
    """Check one call. Return None if its results were compared, or else the reason why not."""
    try:
        graph, feeds = graph_of_call(op, call, form)
        expected = list(graph.run(feeds).values())
    except opreg.OpregError:
        return "the op refuses the call"
    if any(not array.size for array in expected):
        return "onnxruntime refuses many empty results"
    if op.name in AT_FAULT and AT_FAULT[op.name](op.make_attrs(call.attrs), *call.inputs):
        return "ONNX leaves the result open, or gets it wrong"
    try:
        model = opreg_onnx.to_onnx(graph)
    except opreg.UnsupportedError as error:
        assert op.name in str(error)
        reason = listed_reason(REFUSALS, op.name, str(error))
        assert reason, f"a refusal that is not listed, of {form} {describe(call)}: {error}"
        return reason
    if all(value.type.has_rank for value in graph.outputs.values()):
        onnx.checker.check_model(model, full_check=True)
    try:
        actual = run_onnxruntime(model, feeds)
    except Exception as error:
        if said := BEYOND_ONNXRUNTIME.search(str(error)):
            return f"onnxruntime says {said[0]}"
        if TOO_NEW not in str(error):
            raise
        with np.errstate(all="ignore"):
            actual = ReferenceEvaluator(model).run(None, feeds)
    narrow = any(array.dtype == np.float16 for array in (*feeds.values(), *expected))
    assert_same(actual, expected, *((2e-2, 2e-2) if narrow else (1e-4, 1e-4)))
    return None


@pytest.mark.parametrize("name", sorted(set(CONVERTERS) - APART))
def test_drawn_calls(name):
    op, floor = opreg.get_op(name), draws(3, 20)
    compared, left_out = 0, Counter()
    drawn = stream_calls(op, batch=draws(4, 25), most=MOST_DRAWS, dtypes=DTYPES)
    for count, (form, call) in enumerate(zip(itertools.cycle(["static", "unknown sizes", "late"]), drawn), 1):
        if reason := compare(op, call, form):
            left_out[reason] += 1
        else:
            compared += 1
        if compared >= floor and count >= draws(3, 25):
            return
    pytest.fail(f"only {compared} calls were compared, and {floor} are needed; left out: {dict(left_out)}")
