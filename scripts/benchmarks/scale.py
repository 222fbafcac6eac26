"""A graph of 100,000 nodes beside one of 10,000, each in a new process."""

import json
import pickle
import tempfile
import time

import numpy as np

import opreg
import opreg_ops as ops
from benchmarks.timing import in_new_process, resident, row


def chain(nodes):
    y = x = opreg.input("x", ("n", 16), "float32")
    add, relu = ops.add, ops.nn.relu
    for _ in range(nodes // 2):
        y = relu(add(y, x))
    return opreg.Graph([x], {"y": y})


def measure(nodes):
    times = {}

    def timed(name, work):
        start = time.perf_counter()
        result = work()
        times[name] = time.perf_counter() - start
        return result

    chain(2)
    graph = timed("build", lambda: chain(nodes))
    timed("print", lambda: str(graph))
    with tempfile.TemporaryDirectory() as folder:
        timed("save", lambda: graph.save(f"{folder}/g.opreg"))
        loaded = timed("load", lambda: opreg.load(f"{folder}/g.opreg"))
    timed("pickle", lambda: pickle.loads(pickle.dumps(graph)))
    assert timed("compare", lambda: graph == loaded)
    timed("run", lambda: graph.run({"x": np.ones((2, 16), "float32")}))
    print(json.dumps([times, resident()]))


def best(nodes):
    runs = [json.loads(in_new_process(f"from benchmarks.scale import measure; measure({nodes})")) for _ in range(3)]
    return {name: min(times[name] for times, _ in runs) for name in runs[0][0]}, max(peak for _, peak in runs)


def main():
    (small, _), (large, peak) = best(10_000), best(100_000)
    for name in large:
        row(name, large[name], small[name], "10,000 nodes", 15)
    print(f"  peak memory of the process: {peak:.0f} MB (target 500)")
