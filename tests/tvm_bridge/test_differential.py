"""Compares each of Relax's tensor ops with live TVM, on drawn attributes and inputs.

A case goes to TVM through the bridge, is compiled and run, and comes back as a graph, which is run too. Each op
needs ENOUGH cases that agree, and a refusal that is not listed is a failure. OPREG_DRAWS=40 makes a longer search.
"""

import itertools
import os

import numpy as np
import pytest

import opreg
from support.drawn_calls import arrays_of, describe, graph_of_call, stream_calls
from support.refusals import listed_reason
from support.tvm_peer import RELAX_OPS, Peer
from support.vectors import outputs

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
# The calls that the bridge may refuse: the ops, what the refusal says, and why it cannot do better.
REFUSALS = [
    ("dynamic_strided_slice", "has no value until the graph runs", "the lowering needs the sizes as numbers"),
    ("full_like", "exceeds range of bool", "TVM makes no bool constant of another number than 0 or 1"),
    ("grad.(avg|max)_pool2d_backward", "takes no dilation", "TVM's kernel ignores the dilation"),
    ("grad.avg_pool2d_backward", "widens integers", "TVM's kernel gives another dtype than it infers"),
    ("grad.avg_pool2d_backward", "miscounts with ceil_mode|writes nothing for 2x2", "TVM's kernel is wrong"),
    ("take|grad.take_backward", "Relax has no (batch_dims|mode)", "only Relay had the option"),
    ("image.affine_grid", "greater than 1 when align_corners", "TVM aligns no lone cell"),
    ("index_put", "Cannot broadcast index shapes", "TVM's kernel broadcasts no symbolic sizes"),
    (r"nn.conv\dd_transpose", "must divide group size", "TVM cannot divide symbolic channels into groups"),
    ("nn.group_norm", "only support float32 and float16", "TVM has no kernel for the dtype"),
    ("one_hot", r"Index \d+ out of bounds", "TVM's kernel takes no axis that counts from the end but the last"),
    ("vision.all_class_non_max_suppression", "mismatched types", "TVM's kernel takes float32 alone"),
]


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


def fault_in(name, outcome):
    """Name the fault behind an outcome other than agreement, if it is a known one."""
    if outcome.verdict == "refused":
        return listed_reason(REFUSALS, name, outcome.detail)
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
        graph, feeds = graph_of_call(op, call, form)
    except opreg.OpregError:
        return graph_of_call(op, call)
    return (graph, feeds) if all(value.type.has_rank for value in graph.outputs.values()) else graph_of_call(op, call)


def computed_calls(op):
    """Yield drawn calls that an op computes, each with its results."""
    for call in stream_calls(op, batch=2 * ENOUGH, most=25 * ENOUGH):
        try:
            results = op(*call.inputs, **call.attrs)
        except opreg.OpregError:
            continue
        yield call, outputs(results)


@pytest.mark.parametrize("name", RELAX_OPS)
def test_op_agrees_with_tvm(name, peer):
    op = opreg.get_op(name)
    # TVM ignores this op's limit on boxes unless it is a constant.
    forms = ["constant"] if name == "vision.all_class_non_max_suppression" else ["static", "symbolic", "constant"]
    agreed, direct, excluded = 0, name in REWRITTEN, []
    for form, (call, results) in zip(itertools.cycle(forms), computed_calls(op)):
        if not any(np.size(result) for result in results):
            continue
        if (fault := fault_on(name, call, results)) is None:
            outcome = peer.compare(*built(op, call, form))
            if outcome.verdict == "agrees":
                agreed, direct = agreed + 1, direct or f"relax.{name}" in outcome.detail.split()
                if agreed >= ENOUGH and direct:
                    return
                continue
            fault = fault_in(name, outcome)
            assert fault, f"{form} {describe(call)} {outcome.verdict}: {outcome.detail}"
        excluded.append(fault)
    pytest.fail(f"{agreed} cases agreed, and TVM's own op ran in {'some' if direct else 'none'}; left out: {excluded}")
