"""Mutants that prove that each of check_op's checks can fail."""

import threading

import numpy as np
import pytest
from hypothesis import strategies as st

import opreg
from opreg import TensorType, rules
from opreg.testing import check_op


class StepAttrs(opreg.Attrs):
    step: int = opreg.field(default=1, ge=1)


def right_rule(attrs, data):
    return TensorType((opreg.ceil_div(data.shape[0], attrs.step), *data.shape[1:]), data.dtype)


def right_compute(attrs, data):
    return data[:: attrs.step]


def every(rule=right_rule, compute=right_compute, attrs=StepAttrs, **options):
    return opreg.register_op("mutant.every", attrs=attrs, infer=rule, **options)(compute)


def infer_vector(attrs, data):
    rules.check_dtype(data, "data", "float32")
    rules.check_rank(data, "data", 1)
    return data


def test_a_right_op_passes():
    check_op(every())


def test_the_failure_is_shrunk_and_pasteable():
    op = every(lambda attrs, data: TensorType((data.shape[0] // attrs.step, *data.shape[1:]), data.dtype))
    with pytest.raises(AssertionError, match=r"promises float32\[0\].*gave float32\[1\]") as caught:
        check_op(op)
    code = str(caught.value).split("\n\n")[-1]
    assert "step=2" in code
    with pytest.raises(AssertionError, match="promises"):
        exec(code, {})


def writes(attrs, data):
    data[...] = 0
    return data


def unlocks_and_writes(attrs, data):
    data.flags.writeable = True
    data += 1
    return data - 1


def reads_memory_order(attrs, data):
    return data.ravel("K").reshape(data.shape) * (1 if data.flags.c_contiguous else 2)


ROWS = opreg.Split(axis=0, inputs={"data": 0})
MUTANTS = {
    "dtype": (infer_vector, lambda attrs, data: data.astype("float64"), {}, "gave float64"),
    "symbolic": (
        lambda a, d: TensorType([n if type(n) is int else n + 1 for n in d.shape], d.dtype),
        lambda a, d: d,
        {},
        "symbolic inference disagrees",
    ),
    "undecided": (
        lambda a, d: TensorType([min(d.shape[0], 2), *d.shape[1:]], d.dtype),
        lambda a, d: d[:2],
        {},
        "symbolic inference refuses",
    ),
    "contents": (
        lambda a, d: TensorType(d.shape, d.dtype, d.contents),
        lambda a, d: np.ones_like(d),
        {},
        "with contents",
    ),
    "writes": (infer_vector, writes, {}, "must not change its inputs"),
    "unlocks": (infer_vector, unlocks_and_writes, {}, "changed its inputs"),
    "empty": (infer_vector, lambda attrs, data: data - data.max(), {}, "on an empty input"),
    "strided": (infer_vector, reads_memory_order, {}, "strided inputs change"),
    "windows": (infer_vector, lambda attrs, data: np.cumsum(data), {"split": ROWS}, "do not add up"),
    "threads": (
        infer_vector,
        lambda a, data: data + (threading.current_thread().name.startswith("ThreadPool")),
        {"split": ROWS},
        "thread count",
    ),
    "random": (infer_vector, lambda a, d: np.random.default_rng().random(d.shape, "float32"), {}, "second run"),
}


@pytest.mark.parametrize("name", MUTANTS)
def test_mutants_are_caught(name):
    rule, compute, options, words = MUTANTS[name]
    with pytest.raises(AssertionError, match=words):
        check_op(every(rule, compute, opreg.Attrs, **options))


def test_a_kernel_that_disagrees():
    op = every()
    op.register_kernel("sim")(lambda attrs, data: data[:: attrs.step][::-1])
    with pytest.raises(AssertionError, match="'sim' disagrees"):
        check_op(op)


def test_attrs_that_do_not_survive():
    class Forgetful(StepAttrs):
        def to_dict(self):
            return {}

    with pytest.raises(AssertionError, match="do not survive saving: step"):
        check_op(every(attrs=Forgetful))


def test_a_graph_that_does_not_survive():
    with opreg.registry_scope():
        op = every()
    with pytest.raises(AssertionError, match="one-node graph does not survive"):
        check_op(op)


def test_constrained_inputs_need_examples_or_a_strategy():
    def picky(attrs, data):
        rules.check_shape(data, "data", (1001,))
        return data

    op = every(picky, lambda attrs, data: data, opreg.Attrs)
    with pytest.raises(AssertionError, match="no valid case"):
        check_op(op)
    example = opreg.Example(TensorType((1001,), "int8"))
    check_op(op, examples=[example], max_examples=5)
    check_op(op, strategy=st.just(example), max_examples=5)
