"""ONNX's node cases. In tests/, `python -m support.node_cases PATTERN` runs those whose names match."""

import pickle
import re
import sys
import tomllib
import warnings
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

import opreg
import opreg_onnx
from support.models import CACHE
from support.onnx_models import assert_same, check_types

_GROUPS = tomllib.loads((Path(__file__).parents[1] / "onnx_bridge" / "expected_failures.toml").read_text())["group"]
EXPECTED_FAILURES = {name: group for group in _GROUPS for name in group["cases"]}


class Case(NamedTuple):
    model: bytes
    data_sets: list
    rtol: float
    atol: float


@cache
def load_cases():
    """Return the cases by name. They are slow to generate, so they are kept beside the downloaded models."""
    path = CACHE / f"node-cases-{onnx.__version__}.pickle"
    if not path.exists():
        from onnx.backend.test.loader import load_model_tests

        with warnings.catch_warnings(action="ignore"):
            generated = load_model_tests(kind="node")
        cases = {c.name: (c.model.SerializeToString(), c.data_sets, c.rtol, c.atol) for c in generated}
        CACHE.mkdir(parents=True, exist_ok=True)
        with opreg.atomic_write(path) as file:
            pickle.dump(cases, file)
    return {name: Case(*fields) for name, fields in pickle.loads(path.read_bytes()).items()}


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def _redeclared(model, feeds, form):
    """Import a model with its inputs in another form, and return the graph and the feeds that it still needs."""
    shapes = {}
    if form == "constant":
        for name in list(feeds)[1:]:
            model.graph.initializer.append(onnx.numpy_helper.from_array(feeds.pop(name), name))
    elif form != "declared":
        shapes = {name: [None] * array.ndim if form == "symbolic" else None for name, array in feeds.items()}
    return opreg_onnx.from_onnx(model, shapes), feeds


def tolerances(case, expected):
    """Return a case's rtol and atol. ONNX's own runner allows bfloat16 two units in the last place."""
    return max(case.rtol, 2**-6) if any(x.dtype.name == "bfloat16" for x in expected) else case.rtol, case.atol


def run_case(case, form="declared"):
    """Require the expected outputs, within the case's own tolerances, and the inferred types.

    The inputs are as "declared", or "symbolic" in every dim, or "unranked", or "constant" but for the first.
    """
    for inputs, outputs in case.data_sets:
        model = onnx.ModelProto.FromString(case.model)
        tensors = [(i.name, x) for i, x in zip(model.graph.input, inputs) if i.type.HasField("tensor_type")]
        graph, feeds = _redeclared(model, {name: as_array(value) for name, value in tensors}, form)
        expected = [as_array(value) for value in outputs]
        assert_same(list(graph.run(feeds).values()), expected, *tolerances(case, expected))
        check_types(graph, feeds)


def main(pattern="", form="declared"):
    chosen = {name: case for name, case in load_cases().items() if re.search(pattern, name)}
    passed = 0
    for name, case in chosen.items():
        try:
            run_case(case, form)
            passed += 1
        except Exception as error:
            print(f"{name}: {type(error).__name__}: {' '.join(str(error).split())[:260]}")
    print(f"{passed} of {len(chosen)} pass")


if __name__ == "__main__":
    main(*sys.argv[1:])
