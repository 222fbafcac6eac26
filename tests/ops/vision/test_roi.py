"""The ROI ops: Arm's recorded results, windows, layouts, dtypes and bad rows."""

import numpy as np
import pytest

import opreg
import opreg_ops as ops
from support import vectors

DATA = np.random.default_rng(0).normal(size=(2, 256, 9, 11)).astype("float32")
CORNERS = np.random.default_rng(1).integers(0, 12, (300, 4))
ROIS = np.c_[np.arange(300) % 2, CORNERS].astype("float32")
POOLED = {"pooled_size": 7, "spatial_scale": 0.75}
ARM = {"pooled_width": 7, "pooled_height": 7, "spatial_scale": 0.75}

CALLS = {
    "vision.roi_align": lambda data, rois: ops.vision.roi_align(data, rois, **POOLED),
    "vision.roi_pool": lambda data, rois: ops.vision.roi_pool(data, rois, **POOLED),
    "onnx.roi_align": lambda data, rois: ops.onnx.roi_align(
        data, rois[:, 1:], rois[:, 0].astype(int), output_height=7, output_width=7
    ),
    "onnx.max_roi_pool": lambda data, rois: ops.onnx.max_roi_pool(data, rois, pooled_shape=7),
    "acl.roi_pool": lambda data, rois: ops.acl.roi_pool(data, rois.astype("uint16"), **ARM),
    "acl.roi_align": lambda data, rois: ops.acl.roi_align(data, rois, **ARM),
}


@pytest.mark.parametrize("case", vectors.read("edge/acl-roi-pool.json"), ids=lambda case: case["name"])
def test_acl_matches_the_library_to_the_bit(case):
    got = ops.acl.roi_pool(*map(vectors.tensor, case["inputs"]), **case["params"])
    wanted = vectors.tensor(case["outputs"][0])
    assert (got.shape, got.tobytes()) == (wanted.shape, wanted.tobytes())


@pytest.mark.parametrize(
    ("cells", "wanted"),
    [([9, np.nan, 1, 2], 2), ([9, 1, 2, np.nan], np.nan), ([-np.inf] * 4, np.finfo("float32").min)],
)
def test_acl_restarts_at_a_nan_and_starts_from_the_lowest_float(cells, wanted):
    data, box = np.float32(cells).reshape(1, 1, 2, 2), np.uint16([0, 0, 0, 2, 2])
    got = ops.acl.roi_pool(data, box, pooled_width=1, pooled_height=1, spatial_scale=1)
    np.testing.assert_array_equal(got, np.float32([[[[wanted]]]]), strict=True)


def test_acl_takes_only_its_own_dtypes():
    with pytest.raises(opreg.DTypeError, match="rois needs a dtype that is uint16"):
        ops.acl.roi_pool(DATA, ROIS, **ARM)
    with pytest.raises(opreg.DTypeError, match="data needs a dtype that is float32"):
        ops.acl.roi_pool(DATA.astype("float16"), ROIS.astype("uint16"), **ARM)


def test_acl_runs_a_window_at_a_time():
    rois = ROIS.astype("uint16")
    types = [opreg.TensorType(array.shape, array.dtype) for array in (DATA, rois)]
    kernel = ops.acl.roi_pool.configure(*types, **ARM)
    parts = [kernel.run_window(window, DATA, rois) for window in kernel.windows]
    assert len(parts) > 1
    np.testing.assert_array_equal(np.concatenate(parts), kernel.run(DATA, rois, threads=2))


@pytest.mark.parametrize("name", CALLS)
def test_a_box_does_not_depend_on_the_others(name):
    np.testing.assert_array_equal(CALLS[name](DATA, ROIS)[[5, 290]], CALLS[name](DATA, ROIS[[5, 290]]))
    assert CALLS[name](DATA, ROIS[:0]).shape == (0, 256, 7, 7)


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("index", [-1, 2])
def test_a_bad_batch_index_is_named_by_its_row(name, index):
    rois = ROIS.astype(int) if name == "acl.roi_pool" else ROIS.copy()
    rois[290, 0] = index
    with pytest.raises(opreg.DataIndexError, match=r"row 290 needs a batch index in \[0, 2\)"):
        CALLS[name](DATA, rois)


@pytest.mark.parametrize("name", [name for name in CALLS if name != "acl.roi_pool"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_box_that_is_not_finite_is_named_by_its_row(name, value):
    rois = ROIS.copy()
    rois[290, 3] = value
    with pytest.raises(opreg.InvalidValueError, match="rois row 290 needs finite values"):
        CALLS[name](DATA, rois)


@pytest.mark.parametrize("op", [ops.vision.roi_align, ops.vision.roi_pool])
def test_channels_last_is_the_same_result_transposed(op):
    got = op(DATA.transpose(0, 2, 3, 1), ROIS, layout="NHWC", **POOLED)
    np.testing.assert_array_equal(got, op(DATA, ROIS, **POOLED).transpose(0, 2, 3, 1))


@pytest.mark.parametrize("op", [ops.vision.roi_align, ops.vision.roi_pool])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_floats_are_computed_in_float32(op, dtype):
    data, rois = (array.astype(opreg.as_dtype(dtype)) for array in (DATA[:, :3], ROIS))
    wanted = op(data.astype("float32"), ROIS, **POOLED).astype(data.dtype)
    assert op(data, rois, **POOLED).tobytes() == wanted.tobytes()


def test_an_empty_grid_gives_zero():
    assert not ops.vision.roi_align(DATA, np.float32([[0, 3, 3, 3, 5], [0, 5, 1, 2, 4]]), aligned=True, **POOLED).any()
