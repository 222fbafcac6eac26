"""Real models give onnxruntime's values, and every shape is inferred."""

import numpy as np
import pytest

import opreg
import opreg_ops as ops
from support.models import CLASSIFIERS, model_path
from support.onnx_models import assert_same, check_types, run_onnxruntime

pytestmark = pytest.mark.full


def image(*shape):
    return lambda rng: {"x": rng.uniform(-1, 1, shape).astype("float32")}


def tokens(*shape):
    def feeds(rng):
        mask = np.ones(shape, "int64")
        mask[0, -3:] = 0
        return {"input_ids": rng.integers(0, 30000, shape), "attention_mask": mask, "token_type_ids": 0 * mask}

    return feeds


def phonemes(count):
    # With no noise the speech is the same in every run.
    scales = np.array([0, 1, 0], "float32")
    return lambda rng: {"input": rng.integers(1, 100, (1, count)), "input_lengths": np.array([count]), "scales": scales}


def file_bytes(batch):
    return lambda rng: {"bytes": rng.integers(0, 257, (batch, 2048), "int32")}


def audio(batch, samples, rate):
    return lambda rng: {
        "input": rng.uniform(-1, 1, (batch, samples)).astype("float32"),
        "state": rng.uniform(-1, 1, (2, batch, 128)).astype("float32"),
        "sr": np.array(rate),
    }


FEEDS = {
    "ocr-det": [image(1, 3, 160, 224), image(2, 3, 96, 64)],
    "ocr-rec": [image(1, 3, 48, 320), image(2, 3, 48, 100)],
    "ocr-cls": [image(1, 3, 48, 192), image(3, 3, 48, 77)],
    "minilm": [tokens(2, 128), tokens(1, 7)],
    "magika": [file_bytes(1), file_bytes(3)],
    "silero-vad": [audio(1, 576, 16000), audio(2, 288, 8000)],
}


@pytest.mark.parametrize("name", FEEDS)
def test_one_import_runs_at_two_sizes(name):
    graph = opreg.load(model_path(name))
    for make in FEEDS[name]:
        feeds = make(np.random.default_rng(0))
        expected = run_onnxruntime(model_path(name), feeds)
        assert_same(list(graph.run(feeds).values()), expected, rtol=1e-3, atol=1e-4)
        assert check_types(graph, feeds) == []


@pytest.mark.parametrize("name", ["ocr-det", "ocr-rec", "ocr-cls", "minilm"])
def test_a_model_keeps_its_values_and_shapes_in_the_librarys_spelling_and_in_primitives(name):
    graph = opreg.load(model_path(name))
    canonical, primitives = opreg.passes.canonicalize(graph), opreg.passes.decompose(graph)
    assert {node.op.name for node in canonical.nodes if node.op.get_attr("spelling")} == set()
    assert sum(map(ops.nn.conv2d.matches, canonical.nodes)) == sum(map(ops.onnx.conv.matches, graph.nodes))
    assert {node.op.name for node in primitives.nodes if not node.op.is_primitive} == set()
    for make in FEEDS[name]:
        feeds = make(np.random.default_rng(0))
        expected = run_onnxruntime(model_path(name), feeds)
        for changed in (canonical, primitives):
            assert [y.type for y in changed.outputs.values()] == [y.type for y in graph.outputs.values()]
            assert_same(list(changed.run(feeds).values()), expected, rtol=1e-3, atol=1e-4)
            assert check_types(changed, feeds) == []


def test_speech_whose_length_depends_on_data():
    graph = opreg.load(model_path("piper"))
    for count in (3, 25):
        feeds = phonemes(count)(np.random.default_rng(0))
        assert_same(list(graph.run(feeds).values()), run_onnxruntime(model_path("piper"), feeds), 1e-3, 1e-3)
        assert "output" in check_types(graph, feeds)


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_classifier(name):
    graph = opreg.load(model_path(name))
    [(key, value)] = graph.inputs.items()
    feeds = {key: np.random.default_rng(0).uniform(-1, 1, value.type.shape).astype("float32")}
    assert_same(list(graph.run(feeds).values()), run_onnxruntime(model_path(name), feeds), rtol=1e-3, atol=1e-3)
    assert check_types(graph, feeds) == []


@pytest.mark.parametrize(("samples", "rate"), [(576, 16000), (288, 8000)])
def test_silero_with_fixed_shapes_that_suit_one_branch_alone(samples, rate, tmp_path):
    feeds = audio(1, samples, rate)(np.random.default_rng(0))
    graph = opreg.load(model_path("silero-vad"), shapes={name: array.shape for name, array in feeds.items()})
    graph.save(tmp_path / "vad.opreg")
    again = opreg.load(tmp_path / "vad.opreg")
    assert again == graph
    assert_same(list(again.run(feeds).values()), run_onnxruntime(model_path("silero-vad"), feeds), 1e-3, 1e-4)
