"""What opreg adds around the arithmetic: an eager call on a tiny array, and loading a model."""

import gc
from functools import partial

import numpy as np

import opreg
import opreg_ops as ops
from benchmarks.models import MODELS
from benchmarks.timing import medians, row, session
from support.models import model_path

CALL_SECONDS, LOAD_RATIO = 8e-6, 1.5
# One call is too short for the clock.
CALLS = 1000


def many(call):
    for _ in range(CALLS):
        call()


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def eager_calls():
    a, b = np.random.default_rng(0).standard_normal((2, 4, 4), "float32")
    for title, mine, theirs in [
        ("add", partial(ops.add, a, b), partial(np.add, a, b)),
        ("nn.relu", partial(ops.nn.relu, a), partial(np.maximum, a, 0)),
        ("sum", partial(ops.sum, a, axis=1), partial(np.sum, a, axis=1)),
        ("matmul", partial(ops.matmul, a, b), partial(np.matmul, a, b)),
        ("reshape", partial(ops.reshape, a, shape=(2, 8)), partial(a.reshape, (2, 8))),
        ("concat", partial(ops.concat, [a, b]), partial(np.concatenate, [a, b])),
        ("nn.softmax", partial(ops.nn.softmax, a), partial(softmax, a)),
    ]:
        np.testing.assert_allclose(mine(), theirs(), atol=1e-6)
        ours, numpy = (seconds / CALLS for seconds in medians(partial(many, mine), partial(many, theirs)))
        row(f"eager {title} (4, 4), in {CALL_SECONDS * 1e6:g} µs", ours, numpy, "NumPy", CALL_SECONDS / numpy)


def loads():
    for title, name, *_ in MODELS:
        path = model_path(name)
        # A session is freed at once and a graph by the collector, and memory that is new to a process is slow.
        times = medians(partial(opreg.load, path), partial(session, path), rounds=3, before=gc.collect)
        row(f"load {title}", *times, "onnxruntime", LOAD_RATIO)


def main():
    eager_calls()
    loads()
