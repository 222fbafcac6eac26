"""Whole models."""

from functools import partial

import numpy as np

import opreg
from benchmarks.timing import THREADS, medians, row, session
from support.models import model_path

MODELS = [
    ("ResNet-50", "resnet50", (1, 3, 224, 224), 2),
    ("MiniLM", "minilm", (2, 128), 1.7),
    ("PP-OCRv4 det", "ocr-det", (1, 3, 320, 448), 3),
    ("PP-OCRv4 rec", "ocr-rec", (1, 3, 48, 320), 3.5),
]


def feeds_for(graph, shape):
    rng = np.random.default_rng(0)
    text = {
        "input_ids": rng.integers(1000, 20000, shape),
        "attention_mask": np.ones(shape),
        "token_type_ids": np.zeros(shape),
    }
    return {name: text.get(name, rng.uniform(-1, 1, shape)).astype(value.dtype) for name, value in graph.inputs.items()}


def main():
    for title, name, shape, target in MODELS:
        graph, peer = opreg.load(model_path(name)), session(model_path(name))
        feeds = feeds_for(graph, shape)
        mine, theirs = partial(graph.run, feeds, threads=THREADS), partial(peer.run, None, feeds)
        for got, wanted in zip(mine().values(), theirs()):
            np.testing.assert_allclose(got, wanted, rtol=1e-3, atol=1e-3)
        row(f"{title} {shape}", *medians(mine, theirs, rounds=7, repeats=5), "onnxruntime", target)
