"""The target llvm: whole models, ROI ops, first runs, and new input sizes."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from onnxruntime import quantization

import opreg
import opreg_ops as ops
from benchmarks import roi
from benchmarks.comparing import with_random_weights
from benchmarks.models import feeds_for
from benchmarks.timing import THREADS, duration, medians, row, session
from support.models import model_path
from support.onnx_models import one_node

MODELS = [
    ("PP-OCRv4 det", "ocr-det", (1, 3, 320, 448), 0.4),
    ("PP-OCRv4 rec", "ocr-rec", (2, 3, 48, 200), 0.5),
    ("PP-OCR cls", "ocr-cls", (3, 3, 48, 192), 0.5),
    ("ResNet-50", "resnet50", (1, 3, 224, 224), 0.8),
    ("MiniLM", "minilm", (2, 128), 0.85),
    ("MiniLM int8", "minilm-int8", (2, 128), 0.85),
    ("Magika", "magika", (1, 2048), 1),
    ("Silero VAD", "silero-vad", (1, 576), 1.5),
]
FIRST_RUN = """
import sys, time, numpy as np, opreg
graph, feeds = opreg.load(sys.argv[1]), dict(np.load(sys.argv[2]))
start = time.perf_counter()
graph.run(feeds, target="llvm")
print(time.perf_counter() - start)
"""
timed = partial(medians, rounds=7, repeats=15)


def path_of(name, folder):
    if name == "minilm-int8":
        return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    if name == "resnet50":
        onnx.save(with_random_weights(onnx.load(model_path(name))), folder / "resnet50.onnx")
        return folder / "resnet50.onnx"
    return model_path(name)


def compiled(graph, feeds):
    return partial(graph.run, feeds, target="llvm", threads=THREADS)


def first_runs(path, feeds, folder):
    """Time the first run in a process, imports included, with an empty cache and then with what that left."""
    np.savez(folder / "feeds.npz", **feeds)
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-c", FIRST_RUN, path, folder / "feeds.npz"]
        cold, warm = (
            float(subprocess.check_output(command, env=os.environ | {"OPREG_LLVM_CACHE": cache})) for _ in "ab"
        )
    for what, seconds, most in ("first run", cold, 3), ("first run, from the cache", warm, 0.5):
        print(f"  {what:42} {duration(seconds):>9}  {'met' if seconds < most else 'MISSED'} ({most} s)")


def models(folder):
    for title, name, shape, target in MODELS:
        path = path_of(name, folder)
        graph, peer = opreg.load(path), session(path)
        feeds = feeds_for(graph, shape)
        if name == "silero-vad":
            feeds |= {"state": np.zeros((2, 1, 128), "float32"), "sr": np.array(16000)}
        mine, theirs = compiled(graph, feeds), partial(peer.run, None, feeds)
        # A last bit can round an int8 code the other way.
        for got, wanted in zip(mine().values(), theirs()):
            np.testing.assert_allclose(got, wanted, rtol=1e-3, atol=0.5 if "int8" in name else 1e-3)
        row(f"{title} {shape}", *timed(mine, theirs), "onnxruntime", target)
        first_runs(path, feeds, folder)


def new_widths():
    graph, peer = opreg.load(model_path("ocr-rec")), session(model_path("ocr-rec"))
    widths, times = np.random.default_rng(0).permutation(np.arange(160, 640))[:60], ([], [])
    lines = [feeds_for(graph, (1, 3, 48, width)) for width in widths]
    for run, taken in zip((lambda feeds: compiled(graph, feeds)(), partial(peer.run, None)), times):
        for feeds in lines:
            start = time.perf_counter()
            run(feeds)
            taken.append(time.perf_counter() - start)
    row("PP-OCRv4 rec, each line of a new width", *map(statistics.median, times), "onnxruntime", 1)
    print(f"  {sum(seconds > 0.05 for seconds in times[0])} of {len(lines)} lines were compiled for")


def rois():
    rng = np.random.default_rng(0)
    data, many, few = rng.standard_normal((1, 256, 100, 152), "float32"), roi.boxes(rng, 1000), roi.boxes(rng, 300)
    for op, boxes, attributes, theirs in [
        (ops.vision.roi_align, many, {"sample_ratio": 2}, roi.align_peer(data, many)),
        (ops.vision.roi_pool, few, {}, roi.pool_peer(data, few)),
    ]:
        inputs = [opreg.input("data", data.shape), opreg.input("boxes", boxes.shape)]
        graph = opreg.Graph(inputs, {"y": op(*inputs, pooled_size=7, spatial_scale=0.125, **attributes)})
        mine = compiled(graph, {"data": data, "boxes": boxes})
        np.testing.assert_allclose(mine()["y"], theirs(), atol=1e-4)
        row(f"{op.name}, {len(boxes):,} boxes", *medians(mine, theirs), "onnxruntime", 0.15)


def other_kinds(folder):
    """Time what none of the models above has: recurrent layers, long attention and a QDQ model."""
    rng = np.random.default_rng(0)

    def normal(*shape):
        return rng.standard_normal(shape, "float32") / 16

    def layer(title, op_type, x, *weights, **options):
        constant = () if op_type == "Attention" else (1, 2)
        model, feeds = one_node(op_type, [x, *weights], 23, constant=constant, **options)
        onnx.save(model, folder / "layer.onnx")
        both(title, folder / "layer.onnx", feeds, 1e-3)

    def both(title, path, feeds, tolerance):
        mine, theirs = compiled(opreg.load(path), feeds), partial(session(path).run, None, feeds)
        np.testing.assert_allclose(next(iter(mine().values())), theirs()[0], atol=tolerance)
        row(title, *timed(mine, theirs), "onnxruntime", 1)

    lstm = normal(64, 1, 128), normal(2, 1024, 128), normal(2, 1024, 256)
    layer("LSTM of 256, both ways, 64 steps", "LSTM", *lstm, hidden_size=256, direction="bidirectional")
    layer(
        "GRU of 128, batch 8, 100 steps",
        "GRU",
        normal(100, 8, 64),
        normal(1, 384, 64),
        normal(1, 384, 128),
        hidden_size=128,
    )
    layer("attention, 6 heads, 1,500 tokens", "Attention", *(normal(1, 6, 1500, 64) for _ in "qkv"))

    onnxruntime.set_default_logger_severity(3)
    source, image = path_of("resnet50", folder), rng.uniform(-1, 1, (1, 3, 224, 224)).astype("float32")
    feeds = dict.fromkeys(opreg.load(source).inputs, image)
    reader = SimpleNamespace(get_next=partial(next, iter([feeds]), None))
    quantization.quantize_static(source, folder / "qdq.onnx", reader, activation_type=quantization.QuantType.QUInt8)
    both("ResNet-50 in QDQ form", folder / "qdq.onnx", feeds, 0.1)


def mobilenet(path):
    from ai_edge_litert.interpreter import Interpreter

    graph = opreg.passes.with_kernel_set(opreg.load(path), "xnnpack")
    [(name, value)], [result] = graph.inputs.items(), graph.outputs.values()
    image = np.random.default_rng(0).integers(0, 256, (1, 224, 224, 3)).astype(value.dtype)
    peer = Interpreter(model_path=str(path), num_threads=THREADS)
    peer.allocate_tensors()
    peer.set_tensor(value.index, image)
    mine = compiled(graph, {name: image})
    times = timed(mine, peer.invoke)
    np.testing.assert_array_equal(*mine().values(), peer.get_tensor(result.index))
    row("int8 MobileNetV2", *times, "LiteRT XNNPACK", 1.5)


def main():
    with tempfile.TemporaryDirectory() as folder:
        models(Path(folder))
        other_kinds(Path(folder))
    new_widths()
    rois()
    if folder := os.environ.get("OPREG_TFLITE_MODELS"):
        mobilenet(Path(folder, "tf2_mobilenet_v2_1.0_224_ptq.tflite"))
