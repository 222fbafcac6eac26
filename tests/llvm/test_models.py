"""Real models on the target, beside their own runtimes."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest

import opreg
from benchmarks.comparing import with_random_weights
from onnx_bridge.microsoft.test_generation import generate, llama
from onnx_bridge.test_real_models import FEEDS, image, phonemes
from support.deployed import deployed
from support.models import model_path
from support.onnx_models import assert_same, run_onnxruntime
from support.tflite_models import KERNELS, run_peer

# The table of embeddings has 4 bits.
LEFT = {None, "only its check of the data is", "uint4 is not compiled"}


def check(path, graph, feeds):
    """Hold the outputs to onnxruntime's, and every tensor, logits among them, to the reference's."""
    assert_same(list(graph.run(feeds, target="llvm").values()), run_onnxruntime(path, feeds), rtol=1e-3, atol=2e-4)
    assert [step for step in graph.profile(feeds, target="llvm").steps if step.left] == []
    found = opreg.compare(graph, feeds, against="target:llvm")
    assert found.ok, found


@pytest.mark.full
@pytest.mark.parametrize("name", FEEDS)
def test_a_model(name):
    graph = opreg.load(model_path(name))
    for make in FEEDS[name]:
        check(model_path(name), graph, make(np.random.default_rng(0)))


@pytest.mark.full
@pytest.mark.parametrize("name", ["resnet50", "shufflenet"])
def test_a_classifier(name, tmp_path):
    onnx.save(with_random_weights(onnx.load(model_path(name))), path := tmp_path / "model.onnx")
    graph, [array] = opreg.load(path), image(1, 3, 224, 224)(np.random.default_rng(0)).values()
    check(path, graph, dict.fromkeys(graph.inputs, array))


@pytest.mark.full
def test_lines_of_many_widths_take_few_programs():
    graph, rng = opreg.load(model_path("ocr-rec")), np.random.default_rng(0)
    for width in rng.integers(140, 500, 12):
        feeds = image(1, 3, 48, width)(rng)
        expected = run_onnxruntime(model_path("ocr-rec"), feeds)
        assert_same(list(graph.run(feeds, target="llvm").values()), expected, rtol=1e-3, atol=2e-4)
    assert len(graph._program("llvm").engine._planner.variants) <= 4


@pytest.mark.full
def test_speech_whose_length_depends_on_data():
    graph = opreg.load(model_path("piper"))
    for count in (20, 25, 30, 35):
        feeds = phonemes(count)(np.random.default_rng(0))
        expected = run_onnxruntime(model_path("piper"), feeds)
        assert_same(list(graph.run(feeds, target="llvm").values()), expected, 1e-3, 1e-3)
    assert not graph.profile(feeds, target="llvm").steps[-1].left


@pytest.mark.parametrize("recipe", ["basic", pytest.param("4bit+extended", marks=pytest.mark.full)])
def test_a_language_model_generates_onnxruntimes_tokens(recipe, tmp_path):
    onnx.save(llama(), tmp_path / "llama.onnx")
    graph = opreg.load(path := deployed(tmp_path / "llama.onnx", recipe, None, tmp_path))
    tokens, feeds, _ = generate(lambda feeds: list(graph.run(feeds, target="llvm").values()))
    assert tokens.tolist() == generate(lambda feeds: run_onnxruntime(path, feeds))[0].tolist()
    assert {step.left for step in graph.profile(feeds, target="llvm").steps} <= LEFT
    assert len(graph._program("llvm").engine._planner.variants) < tokens.shape[0] // 2


@pytest.mark.full
@pytest.mark.skipif("OPREG_TFLITE_MODELS" not in os.environ, reason="needs a folder of TFLite models")
@pytest.mark.parametrize("kernels", [name for name in KERNELS if name in ("reference", "xnnpack")])
@pytest.mark.parametrize("name", ["tf2_mobilenet_v2_1.0_224_ptq", "mobilenet_v1_0.25_128_quant", "kws_ref_model"])
def test_a_quantised_model_has_literts_bits(name, kernels):
    path = Path(os.environ["OPREG_TFLITE_MODELS"], f"{name}.tflite")
    graph, rng = opreg.passes.with_kernel_set(opreg.load(path), kernels), np.random.default_rng(0)
    shapes = {key: [size if isinstance(size, int) else 1 for size in x.shape] for key, x in graph.inputs.items()}
    feeds = {key: rng.integers(0, 256, shapes[key]).astype(x.dtype) for key, x in graph.inputs.items()}
    expected = run_peer(path.read_bytes(), feeds, kernels)
    for key, array in graph.run(feeds, target="llvm").items():
        np.testing.assert_array_equal(array, expected[key])
    assert opreg.compare(graph, feeds, against="target:llvm", exact=True).ok
