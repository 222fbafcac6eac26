"""Peers of each kind, and what becomes of their failures."""

import os
import shlex
import signal
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest

import opreg
import opreg_ops as ops
from opreg.testing import assert_conforms
from support.kernel_faults import FAULTS


def relu(attrs, x):
    return np.maximum(x, np.zeros((), x.dtype))


def test_a_right_kernel_passes():
    found = opreg.conform(ops.nn.relu, relu, count=20)
    assert (found.ok, found.outcome, found.failures, dict(found.ops[0].counts)) == (True, "passed", [], {"passed": 20})
    assert found.coverage["nn.relu"].cases == 20
    assert_conforms("nn.relu", relu, count=5)


def test_a_failure_shrinks_to_what_it_needs():
    [failure] = opreg.conform(*FAULTS["nn.relu: skips the tail after whole vectors"], timeout=None).failures
    [x] = failure.case.inputs
    assert failure.kind == "wrong" and failure.count > 1
    # 17 elements are the fewest, and the search for sizes goes axis by axis.
    assert 17 <= x.size <= 24 and x.reshape(-1)[16:].min() < 0


def test_a_failure_keeps_only_its_fields_and_is_explained():
    [failure] = opreg.conform(*FAULTS["nn.avg_pool2d: always counts the padding"], dtypes=["float32"]).failures
    assert "padding" in failure.case.attrs.non_default_values() and failure.case.inputs[0].size == 1
    assert set(failure.case.attrs.non_default_values()) == {"padding", "pool_size"}
    assert "count_include_pad=True" in " ".join(failure.explanations)


def test_two_faults_are_two_failures():
    def kernel(attrs, data):
        result = ops.cumsum(data, **attrs.field_values())
        return result + 1 if attrs.exclusive or data.dtype == "int8" else result

    found = opreg.conform(ops.cumsum, kernel, dtypes=["float32", "int8"], timeout=None)
    needs = {(failure.case.attrs.exclusive, failure.case.inputs[0].dtype.name) for failure in found.failures}
    assert needs == {(True, "float32"), (False, "int8")}


@pytest.mark.parametrize(
    ("kernel", "words"),
    [
        (lambda attrs, x: relu(attrs, x).astype("float64"), "should be float32"),
        (lambda attrs, x: relu(attrs, x)[None], "should be float32"),
        (lambda attrs, x: (relu(attrs, x),) * 2, "2 results"),
        (lambda attrs, x: None, "no array"),
        (lambda attrs, x: relu(attrs, x).astype("float16").astype("float32"), "beyond the tolerance"),
    ],
)
def test_other_types_and_fewer_digits_are_wrong(kernel, words):
    with pytest.raises(AssertionError, match=words):
        assert_conforms(ops.nn.relu, kernel, count=5, dtypes=["float32"])


def test_a_stated_precision_allows_its_rounding_and_no_more():
    def halved(attrs, x):
        return np.tanh(x).astype("float16")

    options = {"count": 20, "dtypes": ["float32"], "precision": "float16", "timeout": None}
    assert opreg.conform(ops.tanh, halved, **options).ok
    assert not opreg.conform(ops.tanh, lambda attrs, x: halved(attrs, x) * np.float16(0.99), **options).ok


def test_a_tie_is_wrong_only_where_it_is_exact():
    def away(attrs, x, scale, zero_point):
        steps = x / scale
        return (np.sign(steps) * np.floor(abs(steps) + 0.5) + zero_point).astype("int8")

    def outcome(x, scale, **options):
        example = opreg.Example(np.float32(x), np.float32(scale), np.int8(0))
        return opreg.conform(ops.quantize, away, examples=[example], timeout=None, **options).outcome

    assert outcome([1.25, 1], 0.5) == "failed"
    assert outcome([1.25, 1], 0.5, allow_ties=True) == "passed"
    # 0.25 / 0.1 is 2.5 only once it has been rounded.
    assert outcome([0.25, 1], 0.1) == "passed"
    assert outcome([0.25, 1], 0.1, exact=True) == "failed"


def test_a_tie_in_fixed_point_is_wrong_where_the_scales_are_powers_of_two():
    def upward(attrs, x, scale, zero_point, new_scale, new_zero_point):
        return np.floor(x * scale / new_scale + 0.5).astype("int8")

    def outcome(x, scale):
        scales = np.float32(scale), np.int32(0), np.float32(1), np.int32(0)
        example = opreg.Example(np.int32(x), *scales, rounding="TONEAREST")
        return opreg.conform(ops.qnn.requantize, upward, examples=[example], timeout=None).outcome

    assert outcome([-3, 1, 4], 0.5) == "failed"
    assert outcome([3, 1, -4], 0.5) == "passed"
    assert outcome([-5, 1, 4], 0.1) == "passed"


@pytest.mark.parametrize("number", [0.1, 0.7, 40401])
def test_rows_of_equal_terms_may_all_drift_one_way(number):
    def outcome(gain):
        def in_sequence(attrs, x):
            return np.cumsum(x, 1, "float32")[:, -1] * np.float32(gain)

        examples = [opreg.Example(np.full((8, 1024), number, "float32"), axis=1)]
        return opreg.conform(ops.sum, in_sequence, examples=examples, timeout=None).outcome

    assert (outcome(1), outcome(1.001)) == ("passed", "failed")


def test_a_long_running_sum_may_be_more_exact_than_the_reference():
    def outcome(gain):
        def in_float64(attrs, x):
            return (np.cumsum(x, dtype="float64") * gain).astype("float32")

        examples = [opreg.Example(np.full(5000, 0.1, "float32"))]
        return opreg.conform(ops.cumsum, in_float64, examples=examples, timeout=None).outcome

    assert (outcome(1), outcome(1.01)) == ("passed", "failed")


@pytest.mark.parametrize(("x", "dtype"), [(-91, "float32"), (-711, "float64")])
def test_a_multiple_of_a_subnormal_number_may_be_zero_or_not(x, dtype):
    def in_logarithms(attrs, x):
        return (-np.exp(np.log(-x.astype("float64")) + x)).astype(dtype)

    assert opreg.conform(ops.nn.silu, in_logarithms, examples=[opreg.Example(np.array(x, dtype))], timeout=None).ok


def test_a_whole_number_is_judged_to_the_bit():
    examples = [opreg.Example(np.float32([0.49999997, -0.25, 3]))]
    assert not opreg.conform(ops.round, lambda attrs, x: np.floor(x + 0.5), examples=examples, timeout=None).ok
    assert opreg.conform(ops.round, lambda attrs, x: np.rint(x) + 0, examples=examples, timeout=None).ok


def test_a_crash_is_survived_and_shrunk():
    def kernel(attrs, x):
        if x.size > 5:
            os.write(2, b"out of bounds\n")
            os.kill(os.getpid(), signal.SIGSEGV)
        return relu(attrs, x)

    found = opreg.conform(ops.nn.relu, kernel, count=12)
    [failure] = found.failures
    assert failure.kind == "crashed" and "Segmentation fault" in failure.reason and "out of bounds" in failure.reason
    assert 6 <= failure.case.inputs[0].size <= 8 and found.ops[0].counts.total() == 12


def test_a_crash_leaves_no_temporary_file(monkeypatch, tmp_path):
    def kernel(attrs, x):
        tempfile.mkdtemp()
        os.kill(os.getpid(), signal.SIGKILL)

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert opreg.conform(ops.nn.relu, kernel, count=1).outcome == "failed"
    assert list(tmp_path.iterdir()) == []


def test_a_hang_is_survived(monkeypatch):
    monkeypatch.setitem(opreg.conformance.triage._TRIES, "hung", 0)

    def kernel(attrs, x):
        time.sleep(600 * (x.size == 3))
        return relu(attrs, x)

    examples = [opreg.Example(np.ones(size, "float32")) for size in (2, 3, 4)]
    found = opreg.conform(ops.nn.relu, kernel, examples=examples, timeout=3)
    assert [failure.kind for failure in found.failures] == ["hung"] and found.ops[0].counts["passed"] == 2


def test_what_is_unsupported_is_no_failure_and_is_soon_avoided():
    def kernel(attrs, data):
        if data.dtype != "int8" or attrs.layout != "NHWC":
            raise NotImplementedError("only int8 in NHWC")
        return ops.nn.max_pool2d(data, **attrs.field_values())

    found = opreg.conform(ops.nn.max_pool2d, kernel, count=60, timeout=None)
    [result] = found.ops
    assert found.ok and result.counts["passed"] == 60 and list(result.reasons) == ["only int8 in NHWC"]
    assert list(found.coverage["nn.max_pool2d"].reached["layout"]) == ["'NHWC'"]


def test_nothing_judged_is_no_pass():
    def refusing(attrs, *arrays):
        raise NotImplementedError

    assert opreg.conform(ops.nn.relu, refusing, timeout=None).outcome == "inconclusive"
    assert "random numbers" in opreg.conform("onnx.random_normal", refusing).verdict


def test_a_target_is_never_held_to_itself():
    ops.nn.relu.register_kernel("sim")(relu)
    assert [result.op for result in opreg.conform(against="target:sim", count=3).ops] == ["nn.relu"]
    found = opreg.conform(["nn.relu", "abs"], "target:sim", count=3)
    assert found.outcome == "inconclusive" and "no kernel" in found.verdict
    assert opreg.conform(["nn.relu", "acos*"], "target:sim", count=3).ok


def test_a_composite_runs_on_the_kernels_of_its_parts():
    ops.exp.register_kernel("sim")(lambda attrs, x: np.exp(x) * x.dtype.type(1.01))
    double = opreg.composite("acme.exp2x")(lambda attrs, x: ops.exp(x + x))
    assert opreg.conform(double, "target:sim", count=5).outcome == "failed"


HARNESS = """
import json, pathlib, sys
import numpy as np
folder = pathlib.Path(sys.argv[-1])
assert not list(folder.glob("expected*"))
[given] = json.loads((folder / "manifest.json").read_text())["inputs"]
x = np.fromfile(folder / given["file"], given["dtype"])
if sys.argv[1] == "refuse":
    print("no such kernel")
    sys.exit(77)
if sys.argv[1] == "fail":
    sys.exit("the board is off")
if sys.argv[1] != "silent":
    (np.maximum(x, 0) if sys.argv[1] == "right" else x).tofile(folder / "actual_0.bin")
"""


@pytest.mark.parametrize(
    ("mode", "outcome", "words"),
    [
        ("right", "passed", "1 case"),
        ("copy", "failed", "beyond the tolerance"),
        ("refuse", "inconclusive", "no such kernel"),
        ("fail", "failed", "status 1; it said: the board is off"),
        ("silent", "failed", "no file actual_0"),
    ],
)
def test_a_command(mode, outcome, words, monkeypatch):
    monkeypatch.setattr("opreg.conformance.triage._TRIES", {"wrong": 0, "crashed": 0})
    Path("my harness.py").write_text(HARNESS)
    against = f"command:{shlex.join([sys.executable, 'my harness.py', mode])}"
    found = opreg.conform("nn.relu", against, examples=[opreg.Example(np.float32([[-1, 2]]))], formats="raw")
    assert found.outcome == outcome and words in repr(found)


def test_a_command_that_hangs_is_killed_with_what_it_started(monkeypatch):
    monkeypatch.setitem(opreg.conformance.triage._TRIES, "hung", 0)
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    against = "command:sh -c 'exec 3>pipe; sleep 600 & sleep 600'"
    found = opreg.conform("nn.relu", against, examples=[opreg.Example(np.float32([1]))], timeout=1)
    assert [failure.kind for failure in found.failures] == ["hung"]
    # The pipe ends only once nothing holds it open.
    os.set_blocking(reader, True)
    assert os.read(reader, 1) == b""
    os.close(reader)


def test_onnxruntime():
    assert opreg.conform(["nn.relu", "nn.softmax"], "onnxruntime", count=8).ok


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"against": "onnxruntim"}, "Did you mean 'onnxruntime'"),
        ({"against": "onnxruntime:fast"}, "takes only :optimized"),
        ({"against": "target:none"}, "no op has a kernel"),
        ({"against": "command:no-such-program"}, "names no program"),
        ({"against": "command:'open"}, "cannot read the command"),
        ({"against": "no/folder"}, "is no folder"),
        ({"against": None}, "against needs"),
        ({"ops": None}, "name the ops"),
        ({"ops": "nn.rleu"}, "Did you mean"),
        ({"ops": "zz.*"}, "no op's name matches"),
        ({"ops": []}, "names no op"),
        ({"count": 0}, "count needs"),
        ({"timeout": 0}, "timeout needs"),
        ({"precision": "half"}, "precision needs"),
        ({"formats": "csv"}, "a format is one of"),
        ({"dtypes": ["float33"]}, "not a tensor dtype"),
        ({"device": "none"}, "no device is named"),
        ({"examples": [opreg.Example(np.ones(2, bool))]}, "nn.relu: "),
    ],
)
def test_bad_arguments(options, words):
    with pytest.raises(opreg.OpregError, match=words):
        opreg.conform(**{"ops": "nn.relu", "against": relu} | options)
