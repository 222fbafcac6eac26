"""Holds an op's registered gradient to finite differences of its compute."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opreg.base.errors import ComputeError, OpregError, brief
from opreg.graph.graph import Graph
from opreg.graph.values import Value, graph_input
from opreg.registry.inference import as_tuple
from opreg.registry.op import AnyOp
from opreg.registry.signature import Arguments, flatten, map_tensors

_STEPS = {np.dtype("float32"): 2**-7, np.dtype("float64"): 2**-16}


def gradient_fault(op: AnyOp, inputs: Arguments[np.ndarray], given: Mapping[str, Any]) -> str | None:
    """Say how the gradient is wrong near some inputs, if it is."""
    rng = np.random.default_rng(0)
    # Drawn data is full of ties and zeros, at which many ops have no derivative.
    inputs = map_tensors(lambda x: _moved(x, rng.uniform(0.02, 0.1, x.shape)) if x.dtype in _STEPS else x, inputs)
    try:
        results = as_tuple(op(*inputs, **given))
    except OpregError:
        return None
    if not all(result.dtype in _STEPS or result.dtype.kind in "biu" for result in results):
        return None
    weights = [np.asarray(rng.uniform(0.5, 1.5, result.shape)).astype(result.dtype) for result in results]
    arrays: list[np.ndarray] = flatten(inputs)

    def loss(changed: np.ndarray, moved: np.ndarray) -> float:
        outputs = as_tuple(op(*map_tensors(lambda x: moved if x is changed else x, inputs), **given))
        return sum(float(np.vdot(y.astype(float), w)) for y, w in zip(outputs, weights) if y.dtype in _STEPS)

    for index, (array, gradient) in enumerate(zip(arrays, _gradients(op, inputs, given, weights))):
        if gradient is None or array.dtype not in _STEPS:
            continue
        if (gradient.shape, gradient.dtype) != (array.shape, array.dtype):
            return f"for input {index}, {array.dtype}{list(array.shape)}, it is {gradient.dtype}{list(gradient.shape)}"
        direction, step = rng.uniform(0.5, 1.0, array.shape), _STEPS[array.dtype]
        try:
            below, here, above = (loss(array, _moved(array, k * step * direction)) for k in (-1, 0, 1))
        except (OpregError, ValueError):
            continue  # The op refuses the moved data, or gives another shape for it.
        terms = gradient * direction
        rounding = 8 * np.finfo(array.dtype).eps * sum(float(np.abs(y).sum()) for y in results) / step
        # A bend between the three points shows as a second difference.
        allowed = 0.01 * np.abs(terms).sum() + rounding + abs(above - 2 * here + below) / step
        if abs(terms.sum() - (slope := (above - below) / (2 * step))) > allowed:
            return f"along a direction of input {index} it gives the slope {terms.sum():.6g}, and the op {slope:.6g}"
    return None


def _moved(array: np.ndarray, by: np.ndarray) -> np.ndarray:
    return np.asarray(array + by).astype(array.dtype)


def _gradients(
    op: AnyOp, inputs: Arguments[np.ndarray], given: Mapping[str, Any], weights: Sequence[np.ndarray]
) -> list[np.ndarray | None]:
    """Return the gradient of each input array, for these gradients of the results."""
    feeds: dict[Value, np.ndarray] = {}

    def fed(array: np.ndarray) -> Value:
        feeds[value := graph_input(f"x{len(feeds)}", array.shape, array.dtype)] = array
        return value

    values = map_tensors(fed, inputs)
    result = op.node(*values, **given)
    incoming = tuple(map(fed, weights)) if isinstance(result, tuple) else fed(weights[0])
    assert op.gradient is not None
    entries = op.gradient(op.make_attrs(given), incoming, result, *values)
    if not isinstance(entries, tuple | list) or len(entries) != len(values):
        raise ComputeError(f"it must return a tuple with an entry for each input, got {brief(entries)}")
    flat: list[Value | None] = []
    for value, entry in zip(values, entries):
        flat += (entry or [None] * len(value)) if isinstance(value, tuple) else [] if value is None else [entry]
    outputs = {f"d{index}": entry for index, entry in enumerate(flat) if entry is not None}
    computed = Graph(feeds.keys(), outputs)(*feeds.values())
    return [dict(zip(outputs, computed)).get(f"d{index}") for index in range(len(flat))]
