"""Compares each of Relax's tensor ops with live TVM, on drawn attributes and inputs.

A case goes to TVM through the bridge, is compiled and run, and comes back as a graph, which is run too. The bridge
refuses a call whose type TVM infers otherwise, and here that is a failure. OPREG_DRAWS=40 makes a longer search.
"""

import itertools
import os

import numpy as np
import pytest

import opreg
from support.drawn_calls import arrays_of, describe, draw_calls, graph_of
from support.tvm_peer import RELAX_OPS, Peer

pytestmark = pytest.mark.full

ENOUGH = int(os.environ.get("OPREG_DRAWS", 4))
# These are compared with what TVM computes for the other ops that the bridge writes them in.
REWRITTEN = {
    "dynamic_strided_slice": "TVM gives an empty slice a negative size",
    "ewise_fma": "TVM has no kernel",
    "log_add_exp": "TVM's kernel overflows",
    "nn.attention_var_len": "TVM has no kernel",
    "nn.pixel_shuffle": "TVM's lowering calls a function that does not exist",
}


def fault_on(name, call, results):
    """Name the fault that keeps TVM from giving a result for these values, if there is one."""
    arrays = arrays_of(call)
    if results[0].dtype.kind == "u" and any(x.dtype.kind == "f" and (x < 0).any() for x in arrays):
        return "TVM leaves it undefined what a negative float becomes in an unsigned dtype"
    if name in ("left_shift", "right_shift") and (arrays[1] >= 8 * arrays[0].itemsize).any():
        return "TVM leaves a shift by the whole width undefined"
    if name == "bucketize" and (np.diff(arrays[1]) < 0).any():
        return "TVM's result is undefined for boundaries that are not sorted"
    return None


def fault_in(outcome):
    """Name the fault behind an outcome other than agreement, if it is a known one."""
    if outcome.verdict == "refused" and "where opreg gives" not in outcome.detail:
        return outcome.detail  # The bridge names the fault, or quotes TVM's own refusal.
    if "CanProveDivisible" in outcome.detail:
        return "TVM's simplifier fails an internal check on some reshapes of symbolic sizes"
    return None


@pytest.fixture(scope="module")
def peer():
    yield (process := Peer())
    process.close()


def built(op, call, form):
    """Return a call's graph in a form, or the static one if the op's types need numbers."""
    try:
        graph, feeds = graph_of(op, call, form)
    except opreg.OpregError:
        return graph_of(op, call)
    return (graph, feeds) if all(value.type.has_rank for value in graph.outputs.values()) else graph_of(op, call)


@pytest.mark.parametrize("name", RELAX_OPS)
def test_op_agrees_with_tvm(name, peer):
    op = opreg.get_op(name)
    # TVM ignores this op's limit on boxes unless it is a constant.
    forms = ["constant"] if name == "vision.all_class_non_max_suppression" else ["static", "symbolic", "constant"]
    agreed, direct, excluded = 0, name in REWRITTEN, []
    drawn = itertools.chain.from_iterable(draw_calls(op, 2 * ENOUGH, seed) for seed in range(5))
    for form, (call, results) in zip(itertools.cycle(forms), drawn):
        if not any(np.size(result) for result in results):
            continue
        if (fault := fault_on(name, call, results)) is None:
            outcome = peer.compare(*built(op, call, form))
            if outcome.verdict == "agrees":
                agreed, direct = agreed + 1, direct or f"relax.{name}" in outcome.detail.split()
                if agreed >= ENOUGH and direct:
                    return
                continue
            fault = fault_in(outcome)
            assert fault, f"{form} {describe(call)} {outcome.verdict}: {outcome.detail}"
        excluded.append(fault)
    pytest.fail(f"{agreed} cases agreed, and TVM's own op ran in {'some' if direct else 'none'}; left out: {excluded}")
