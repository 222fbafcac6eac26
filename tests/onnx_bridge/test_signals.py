"""Signal operators against onnxruntime, and random ones against their distributions."""

import numpy as np
import pytest
from scipy import stats

import opreg_onnx
from support.draws import seeds
from support.onnx_models import check_node, one_node


@seeds(8, 32)
def test_dft(seed):
    rng = np.random.default_rng(seed)
    inverse, onesided, sized, late = (seed >> bit & 1 for bit in range(4))
    x = rng.standard_normal((2, *rng.integers(2, 9, 2), 1 + (inverse if onesided else rng.integers(2)))).astype(
        "float32"
    )
    length, axis = np.array(rng.integers(2, 12)) if sized else None, int(rng.choice([1, 2, -2, -3]))
    if sized and inverse and onesided:
        # onnxruntime neither cuts nor pads a one-sided spectrum properly.
        length = np.array(2 * (x.shape[axis] - 1) + length % 2)
    inputs, given = ([x, length, np.array(axis)], {}) if late else ([x, length], {"axis": axis})
    check_node("DFT", inputs, 20 if late else 17, inverse=inverse, onesided=onesided, atol=1e-4, **given)


@pytest.mark.parametrize(("windowed", "sized"), [(True, True), (True, False), (False, True)])
@pytest.mark.parametrize(("parts", "onesided"), [(1, 1), (1, 0), (2, 0)])
def test_stft(parts, onesided, windowed, sized):
    rng = np.random.default_rng(0)
    signal, window = rng.standard_normal((2, 30, parts)).astype("float32"), rng.random(7, "float32")
    inputs = [signal, np.array(3), window if windowed else None, np.array(7) if sized else None]
    check_node("STFT", inputs, 17, constant=[1] * sized, onesided=onesided, atol=1e-4)


@pytest.mark.parametrize("op_type", ["HannWindow", "HammingWindow", "BlackmanWindow"])
@pytest.mark.parametrize("periodic", [0, 1])
@pytest.mark.parametrize("size", [2, 9, 400])
def test_windows(op_type, periodic, size):
    check_node(op_type, [np.array(size)], 17, periodic=periodic, constant=[0] * periodic)


@pytest.mark.parametrize("given", [(8, 16, 8192, 0, 4096), (80, 400, 16000, 20, 7600), (40, 511, 22050, 300, 8000)])
def test_mel_weight_matrix(given):
    check_node("MelWeightMatrix", [*map(np.int64, given[:3]), *map(np.float32, given[3:])], 17)


def test_det():
    check_node("Det", [np.random.default_rng(0).standard_normal((2, 3, 4, 4)).astype("float32")], 11)


def runs(op_type, inputs, outputs=1, **given):
    model, feeds = one_node(op_type, inputs, 22, outputs, constant=[1, 2], **given)
    graph = opreg_onnx.from_onnx(model)
    return [graph.run(feeds)["y0"] for _ in range(2)]


ONES = np.ones((2, 3000), "float32")
DRAWS = [
    ("RandomNormal", [], {"shape": ONES.shape, "mean": 2.0, "scale": 3.0}, stats.norm(2, 3)),
    ("RandomNormalLike", [ONES], {}, stats.norm()),
    ("RandomUniform", [], {"shape": ONES.shape, "low": -1.0, "high": 3.0}, stats.uniform(-1, 4)),
    ("RandomUniformLike", [ONES], {}, stats.uniform()),
    ("Bernoulli", [ONES * 0.2], {}, stats.bernoulli(0.2)),
    ("Multinomial", [np.log(np.float32([[1, 2, 1]] * 2))], {"sample_size": 3000}, stats.binom(2, 0.5)),
    ("Dropout", [ONES * 0.75, np.float32(0.25), np.True_], {}, stats.bernoulli(0.75)),
]


@pytest.mark.parametrize(("op_type", "inputs", "given", "law"), DRAWS, ids=[draw[0] for draw in DRAWS])
def test_random_draws_follow_their_law_and_repeat_only_if_seeded(op_type, inputs, given, law):
    first, second = runs(op_type, inputs, seed=3 if op_type == "Dropout" else 3.5, **given)
    assert first.shape == ONES.shape
    assert (first == second).all()
    points = law.ppf(np.linspace(0.05, 0.95, 10))
    np.testing.assert_allclose([(first <= point).mean() for point in points], law.cdf(points), atol=0.025)
    first, second = runs(op_type, inputs, **given)
    assert (first != second).any()


def test_uniform_stays_below_its_bound_in_a_narrow_dtype():
    assert runs("RandomUniformLike", [np.ones(50_000, "float16")], seed=0.0)[0].max() < 1


@pytest.mark.parametrize("opset", [7, 10, 13])
def test_dropout_passes_through_outside_training(opset):
    check_node("Dropout", [ONES], opset, ratio=0.3 if opset < 12 else None)
