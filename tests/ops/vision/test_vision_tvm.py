"""The vision and image ops against live TVM, over attribute values that the recorded cases lack."""

import numpy as np
import pytest

import opreg
from support.arrays import pick
from support.vectors import outputs

pytestmark = [pytest.mark.full, pytest.mark.parametrize("seed", range(8))]


def check(name, *arrays, constants=(), atol=1e-5, **attrs):
    """Compare an op with the Relax op of its name. `constants` are further inputs, which TVM sees as such."""
    import tvm
    from tvm import relax

    namespace, function = name.split(".")
    inputs = [relax.Var(f"x{i}", relax.TensorType(a.shape, a.dtype.name)) for i, a in enumerate(arrays)]
    builder = relax.BlockBuilder()
    with builder.function("main", inputs):
        call = getattr(getattr(relax.op, namespace), function)(*inputs, *map(relax.const, constants), **attrs)
        builder.emit_func_output(builder.emit(call))
    machine = relax.VirtualMachine(tvm.compile(builder.get(), "llvm"), tvm.cpu())
    result = machine["main"](*map(tvm.runtime.tensor, arrays))
    expected = [result] if hasattr(result, "numpy") else result
    for got, wanted in zip(outputs(opreg.get_op(name)(*arrays, *constants, **attrs)), expected, strict=True):
        np.testing.assert_allclose(got, wanted.numpy(), rtol=1e-5, atol=atol, strict=True)


def image(rng, rank=2):
    return rng.normal(size=(2, *rng.integers(2, 9, rank + 1))).astype("float32")


def rois(rng):
    corners = rng.integers(-6, 14, (12, 2)) / 2
    return np.c_[rng.integers(0, 2, 12), corners, corners + rng.integers(1, 20, (12, 2)) / 2].astype("float32")


def detections(rng):
    """Return rows of class, score and corners, with equal scores, flipped boxes and overlaps at thresholds."""
    columns = rng.integers(-1, 2, (2, 20, 1)), rng.integers(-2, 9, (2, 20, 1)) / 8, rng.integers(0, 5, (2, 20, 4))
    return np.concatenate(columns, axis=2).astype("float32")


@pytest.mark.parametrize("mode", ["avg", "max"])
def test_roi_align(seed, mode):
    rng = np.random.default_rng(seed)
    check(
        "vision.roi_align",
        image(rng),
        rois(rng),
        pooled_size=pick(rng, 1, 2, (4, 2)),
        spatial_scale=pick(rng, 1.0, 0.5, 0.3),
        sample_ratio=pick(rng, -1, 0, 1, 3),
        aligned=pick(rng, False, True),
        layout=pick(rng, "NCHW", "NHWC"),
        mode=mode,
    )


def test_roi_pool(seed):
    rng = np.random.default_rng(seed)
    size, scale = pick(rng, 1, 3, (7, 2)), pick(rng, 1.0, 0.5, 0.3)
    check("vision.roi_pool", image(rng), rois(rng), pooled_size=size, spatial_scale=scale)


@pytest.mark.parametrize("method", ["nearest_neighbor", "linear", "cubic"])
@pytest.mark.parametrize("rank", [2, 3])
def test_resize(seed, method, rank):
    rng = np.random.default_rng(seed)
    modes = ["half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn"]
    # In three dimensions TVM mixes up the axes of roi and of cubic_exclude.
    mode = pick(rng, *modes, *["tf_crop_and_resize"] * (rank == 2))
    layout = pick(rng, "NCHW", "NHWC", "NCHW2c") if rank == 2 else pick(rng, "NCDHW", "NDHWC")
    data = np.stack([image(rng)] * 2, axis=-1) if layout == "NCHW2c" else image(rng, rank)
    check(
        f"image.resize{rank}d",
        (data * 20 + 128).astype("uint8") if method != "cubic" and pick(rng, False, False, True) else data,
        # In these two modes, a size of 1 makes TVM divide by zero.
        size=rng.integers(1 + (mode in ("align_corners", "tf_crop_and_resize")), 15, rank).tolist(),
        roi=[*rng.uniform(-0.2, 0.5, rank).tolist(), *rng.uniform(0.5, 1.2, rank).tolist()],
        layout=layout,
        method=method,
        coordinate_transformation_mode=mode,
        rounding_method=pick(rng, "", "round", "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
        cubic_alpha=pick(rng, -0.5, -0.75),
        cubic_exclude=pick(rng, 0, int(rank == 2)),
        extrapolation_value=7.0,
    )


@pytest.mark.parametrize("method", ["nearest", "bilinear", "bicubic"])
def test_grid_sample(seed, method):
    rng = np.random.default_rng(seed)
    rank = 2 if method == "bicubic" else pick(rng, 2, 3)
    check(
        "image.grid_sample",
        image(rng, rank),
        (rng.integers(-28, 29, (2, rank, *[5] * rank)) / 8).astype("float32"),
        method=method,
        layout="NCHW" if rank == 2 else "NCDHW",
        # TVM takes up to half a minute to compile the other reflections.
        padding_mode=pick(rng, "zeros", "border", *["reflection"] * (rank == 2 and method == "nearest")),
        align_corners=pick(rng, False, True),
    )


def test_affine_grid(seed):
    rng = np.random.default_rng(seed)
    size, rank = pick(rng, (3, 2), ((2, 5), 2), ((3, 2, 4), 3))
    theta = rng.normal(size=(2, rank, rank + 1)).astype("float32")
    check("image.affine_grid", theta, size=size, align_corners=pick(rng, False, True))


def test_get_valid_counts(seed):
    rng = np.random.default_rng(seed)
    attrs = {"score_threshold": pick(rng, -0.125, 0.5), "id_index": pick(rng, -1, 0), "score_index": pick(rng, 1, 5)}
    check("vision.get_valid_counts", detections(rng), **attrs)


@pytest.mark.parametrize("sigma", [0.0, 0.5])
def test_non_max_suppression(seed, sigma):
    rng = np.random.default_rng(seed)
    check(
        "vision.non_max_suppression",
        detections(rng),
        np.int32([20, rng.integers(0, 20)]),
        rng.permutation(40).reshape(2, 20).astype("int32"),
        max_output_size=pick(rng, -1, 0, 4),
        iou_threshold=pick(rng, 0.0, 0.25, 0.5, 1.0),
        force_suppress=pick(rng, False, True),
        top_k=pick(rng, -1, 0, 9),
        id_index=pick(rng, -1, 0),
        return_indices=pick(rng, False, True),
        invalid_to_bottom=pick(rng, False, True),
        soft_nms_sigma=sigma,
        score_threshold=pick(rng, 0.0, 0.25),
    )


def test_all_class_non_max_suppression(seed):
    rng = np.random.default_rng(seed)
    # TVM never suppresses a box whose score is not positive.
    scores, above = (rng.integers(0, 9, (2, 3, 20)) / 8).astype("float32"), pick(rng, 0, 0.5)
    constants = np.array(pick(rng, 2, 20)), np.array(pick(rng, 0.25, 0.5, 1), "float32"), np.array(above, "float32")
    boxes, output_format = detections(rng)[..., 2:].copy(), pick(rng, "onnx", "tensorflow")
    check("vision.all_class_non_max_suppression", boxes, scores, constants=constants, output_format=output_format)


def test_multibox_transform_loc(seed):
    rng = np.random.default_rng(seed)
    check(
        "vision.multibox_transform_loc",
        *(rng.uniform(-1, 1, shape).astype("float32") for shape in [(2, 3, 5), (2, 20), (1, 5, 4)]),
        clip=pick(rng, False, True),
        threshold=pick(rng, -0.5, 0.0, 0.3),
        variances=rng.uniform(0.1, 1, 4).tolist(),
        keep_background=pick(rng, False, True),
        apply_softmax=pick(rng, False, True),
    )
