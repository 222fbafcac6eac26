"""Draws calls of an op, and makes graphs of them."""

import hypothesis
import numpy as np

import opreg
from opreg.testing import calls


def draw_calls(op, count, seed=0, **options):
    """Return up to `count` different calls that an op computes, each with its results."""
    drawn = {}

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        phases=[hypothesis.Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=hypothesis.HealthCheck,
    )
    @hypothesis.given(calls(op, **options))
    def collect(call):
        try:
            results = op(*call.inputs, **call.attrs)
        except opreg.OpregError:
            hypothesis.reject()
        drawn.setdefault(describe(call), (call, results if isinstance(results, tuple) else (results,)))

    collect()
    # The first is the simplest call, whatever the seed.
    return list(drawn.values())[1:]


def arrays_of(call):
    """List a call's input arrays."""
    return [x for given in call.inputs if given is not None for x in (given if isinstance(given, tuple) else [given])]


def describe(call):
    return f"{[opreg.TensorType(x.shape, x.dtype) for x in arrays_of(call)]} {call.attrs}"


def graph_of(op, call, form="static"):
    """Return the graph of one call, and its feeds.

    In the form "symbolic" each size above 1 is a dim named after it. In "constant" only the first tensor is fed.
    """
    inputs, feeds = [], {}

    def declare(given):
        if not isinstance(given, np.ndarray):
            return given and [declare(x) for x in given]
        if feeds and form == "constant":
            return given
        feeds[name := f"x{len(feeds)}"] = given
        inputs.append(
            opreg.input(name, [f"d{n}" if form == "symbolic" and n > 1 else n for n in given.shape], given.dtype)
        )
        return inputs[-1]

    results = op.node(*map(declare, call.inputs), **call.attrs)
    return opreg.Graph(inputs, results), feeds
