"""What drawn cases reach, counted here from the cases themselves."""

import itertools
import os
import subprocess
import sys
from typing import Literal

import numpy as np
import pytest
from hypothesis import given, settings

import opreg
import opreg_ops as ops
from opreg import TensorType, rules
from opreg.cases.generating import Generator
from opreg.testing import calls
from support.draws import cases


class BlurAttrs(opreg.Attrs):
    radius: int = opreg.field(default=1, ge=0, le=5)
    edge: Literal["zero", "wrap", "mirror"] = "zero"
    weight: float = opreg.field(default=0.5, gt=0, le=2)
    twice: bool = False


def blur_op():
    def infer(attrs, data, bias=None):
        rules.check_dtype(data, "data", "float32", "int8")
        rules.check_rank(data, "data", 2)
        if bias is not None:
            rules.check_dtype(bias, "bias", "int32")
            rules.check_shape(bias, "bias", data.shape[1:])
        return data

    @opreg.register_op("acme.blur", attrs=BlurAttrs, infer=infer)
    def blur(attrs, data, bias=None):
        return np.roll(data, attrs.radius, 1)

    return blur


def test_a_new_op_gets_every_choice_and_bound_and_their_pairs():
    drawn = opreg.draw_cases(blur_op())
    assert len(drawn) == 100
    seen = {(case.attrs.radius, case.attrs.edge, case.attrs.twice) for case in drawn}
    assert {(radius, edge) for radius, edge, _ in seen} >= set(itertools.product((0, 5), ("zero", "wrap", "mirror")))
    assert {(edge, twice) for _, edge, twice in seen} == set(
        itertools.product(("zero", "wrap", "mirror"), (False, True))
    )
    weights = [case.attrs.weight for case in drawn]
    assert max(weights) == 2 and 0 < min(weights) < 0.01
    assert {(case.inputs[0].dtype.name, case.inputs[1] is None) for case in drawn} == set(
        itertools.product(("float32", "int8"), (False, True))
    )


def test_sizes_and_values():
    data = [case.inputs[0] for case in opreg.draw_cases(blur_op())]
    for axis in (0, 1):
        sizes = {x.shape[axis] for x in data}
        assert sizes >= {0, 1, 8, 9, 15, 16, 17} and max(sizes) > 100
    floats = [x for x in data if x.dtype == "float32" and x.size > 8]
    assert any((x < 0).all() for x in floats) and any(abs(x).max() > 100 for x in floats)
    assert any(np.unique(x).size <= 4 and (x % 1 == 0.5).any() for x in floats)
    assert all(np.isfinite(x).all() for x in floats)
    assert any({-128, 127} <= set(x.flat) for x in data if x.dtype == "int8")


def test_non_finite_numbers_come_when_asked_for_or_needed():
    assert any(np.isnan(case.inputs[0]).any() for case in opreg.draw_cases(ops.exp, 30, non_finite=True))
    assert any(case.results[0].any() for case in opreg.draw_cases(ops.isnan, 30))
    assert all(np.isfinite(case.results[0]).all() for case in opreg.draw_cases(ops.acosh, 30))


@pytest.mark.parametrize("name", cases(["tflite.fully_connected", "onnx.qlinear_conv", "tflite.conv_2d"], 1))
def test_quantised_results_spread_over_their_range(name):
    drawn = opreg.draw_cases(name, 60)
    results = [y for case in drawn if (y := case.results[0]).size > 8 and y.itemsize == 1]
    saturated = [np.isin(y, [np.iinfo(y.dtype).min, np.iinfo(y.dtype).max]).mean() > 0.5 for y in results]
    constant = [np.unique(y).size == 1 for y in results]
    assert len(results) > 15 and np.mean(saturated) < 0.2 and np.mean(constant) < 0.2
    assert {case.inputs[0].dtype.name for case in drawn} >= {"int8", "uint8"}


def test_a_scale_is_found_by_its_effect_whatever_its_name():
    class GainAttrs(opreg.Attrs):
        gain: float = opreg.field(default=1.0, gt=0)

    @opreg.composite("acme.square", attrs=GainAttrs)
    def square(attrs, x):
        rules.check_dtype(x.type, "x", "int8")
        real = x.astype("float32")
        return ops.clip(ops.round(real * abs(real) * attrs.gain), min=-128, max=127).astype("int8")

    results = [case.results[0] for case in opreg.draw_cases(square, 40) if case.values == "ordinary"]
    assert np.mean([np.isin(y, [-128, 127]).mean() < 0.3 for y in results if y.size > 8]) > 0.7


def test_windows_overhang_and_the_report_counts_them():
    generator = Generator(ops.nn.max_pool1d)
    past = 0
    for case in itertools.islice(generator, 80):
        a, size = case.attrs, case.inputs[0].shape[case.attrs.layout.index("W")]
        count = case.results[0].shape[(a.out_layout or a.layout).index("W")]
        end = (count - 1) * a.strides[0] + a.dilation[0] * (a.pool_size[0] - 1) + 1
        past += size > 0 and count > 0 and end > size + sum(a.padding)
    assert past >= 3
    assert generator.coverage.reached["window"]["overhangs past the padding"] == past
    assert "bool" in generator.coverage.refused["data: dtype"] or "bool" in generator.coverage.reached["data: dtype"]


def test_indices_reach_both_ends_of_each_axis():
    drawn = [case for case in opreg.draw_cases(ops.gather_nd, 80) if not case.attrs.batch_dims and case.inputs[1].size]
    ends = [(np.asarray(case.inputs[0].shape[: case.inputs[1].shape[-1]]), case.inputs[1]) for case in drawn]
    assert any(len(set(sizes)) > 1 and sizes.min() > 2 and (at == sizes.max() - 1).any() for sizes, at in ends)
    assert any((at < 0).any() for _, at in ends)


def test_data_is_such_that_the_op_is_defined():
    for case in opreg.draw_cases(ops.searchsorted, 20):
        assert (case.inputs[0][..., 1:] >= case.inputs[0][..., :-1]).all()


@pytest.mark.parametrize("op", [ops.add, ops.sum])
def test_wide_integers_are_large_but_do_not_overflow(op):
    drawn = [case for case in opreg.draw_cases(op, 150, dtypes=["int64"]) if not case.attrs.non_default_values()]
    exact = [sum(x.astype(object) if op is ops.add else x.astype(object).sum() for x in case.inputs) for case in drawn]
    assert all(np.array_equal(case.results[0].astype(object), wanted) for case, wanted in zip(drawn, exact))
    assert max(np.abs(wanted).max(initial=0) for wanted in map(np.atleast_1d, exact)) > 2**32


def test_only_what_a_device_takes():
    npu = opreg.Device("npu", dtypes=["float32"])

    @npu.constrain(ops.nn.conv2d, constant=["weight"])
    def _(attrs, data, weight):
        rules.require(attrs.data_layout == "NHWC" and attrs.kernel_layout == "OHWI", "needs channels last")
        rules.require(attrs.strides[0] == attrs.strides[1], "needs equal strides")
        rules.require(data.shape[3] % 8 == 0, "needs a multiple of 8 channels")

    drawn = opreg.draw_cases(ops.nn.conv2d, 40, device=npu)
    assert len(drawn) == 40 and all(npu.check(case.graph) == [] for case in drawn)
    assert len({case.attrs.strides for case in drawn}) > 1 and len({case.inputs[0].shape[3] for case in drawn}) > 1


def test_a_device_of_bytes_gets_constant_biases_and_multiples_of_channels():
    npu = opreg.Device("npu", dtypes=["int8"])

    @npu.constrain(ops.tflite.conv_2d, constant=["weight", "bias"])
    def _(attrs, data, weight, bias=None):
        rules.require(bias is not None and data.shape[0] == 1, "needs a bias, and one image")
        rules.require(data.shape[3] % 16 == 0 and weight.shape[0] % 32 == 0, "needs whole blocks of channels")

    drawn = opreg.draw_cases(ops.tflite.conv_2d, 40, device=npu)
    assert len(drawn) == 40 and all(npu.check(case.graph) == [] for case in drawn)
    assert len({case.inputs[1].shape for case in drawn}) > 5


def test_the_convolutions_of_real_networks_are_common():
    plain = [case for case in opreg.draw_cases(ops.nn.conv2d, 250) if case.attrs.kernel_layout == "OIHW"]
    usual = [case for case in plain if case.inputs[1].shape[2:] == (3, 3) and case.attrs.padding == (1, 1, 1, 1)]
    assert {case.attrs.strides for case in usual} >= {(1, 1), (2, 2)}
    assert any(min(case.inputs[1].shape[:2]) >= 8 for case in usual)
    assert any(case.attrs.groups > 3 and case.inputs[1].shape[1] == 1 for case in usual)


def test_late_cases_pass_what_16_bits_hold():
    drawn = opreg.draw_cases(ops.argmax, 900)
    assert max(case.inputs[0].size for case in drawn[:400]) <= 8192
    assert any(case.results[0].max(initial=0) >= 2**15 for case in drawn)
    pools = [case for case in opreg.draw_cases(ops.nn.avg_pool2d, 150) if min(case.attrs.pool_size) > 16]
    assert any(case.inputs[0].itemsize <= 2 for case in pools)


def test_channels_are_mended_to_several_blocks():
    blocked = [case for case in opreg.draw_cases(ops.nn.depth_to_space, 80) if case.attrs.block_size > 1]
    channels = [case.results[0].shape[case.attrs.layout.index("C")] for case in blocked]
    assert np.mean(np.array(channels) > 1) > 1 / 3


def test_other_operands_have_the_shapes_of_real_networks():
    heads = {(case.inputs[0].shape[2], case.inputs[1].shape[2]) for case in opreg.draw_cases(ops.nn.attention, 150)}
    assert any(1 < keys < queries and queries >= 8 for queries, keys in heads)
    biases = [case.inputs[2] for case in opreg.draw_cases(ops.tflite.fully_connected) if case.inputs[2] is not None]
    assert any(bias.dtype == "int32" and abs(bias).max(initial=0) > 2**16 for bias in biases)


def test_only_the_dtypes_asked_for_but_indices_as_needed():
    assert {case.inputs[0].dtype.name for case in opreg.draw_cases(ops.take, 20, dtypes=["float16"])} == {"float16"}
    with pytest.raises(opreg.InvalidValueError, match="nn.layer_norm: no valid call.*int8"):
        opreg.draw_cases(ops.nn.layer_norm, dtypes=["int8"])


def test_an_op_that_no_guess_fits_needs_an_example():
    def infer(attrs, data):
        rules.require(data.size == 1001, "needs the right size")
        return data

    with pytest.raises(opreg.InvalidValueError, match="give the op an example: needs the right size"):
        opreg.draw_cases(opreg.register_op("acme.picky", infer=infer)(lambda attrs, data: data))
    examples = [opreg.Example(TensorType((1001,), "int8"))]
    op = opreg.register_op("acme.shown", infer=infer, examples=examples)(lambda attrs, data: data)
    assert len(opreg.draw_cases(op, 10)) == 10


def test_a_seed_gives_the_same_cases_in_any_process():
    program = """
import hashlib, sys, opreg
if sys.argv[1] == "1":
    opreg.draw_cases("nonzero", 5)
drawn = [case for name in ("nn.conv1d", "unique", "quantize") for case in opreg.draw_cases(name, 12, seed=3)]
print(hashlib.sha256("".join(case.source() for case in drawn).encode()).hexdigest())
"""
    command = [sys.executable, "-c", program]
    first, second = (subprocess.check_output([*command, n], env=os.environ | {"PYTHONHASHSEED": n}) for n in "12")
    assert first == second
    sources = ([case.source() for case in opreg.draw_cases("abs", 5, seed=seed)] for seed in (0, 1))
    assert set.isdisjoint(*map(set, sources))


def test_a_case_pastes_as_python():
    for case in opreg.draw_cases(ops.nn.pad, 25):
        example = eval(case.source())
        assert opreg.structural_equal(example.inputs, case.inputs)
        assert ops.nn.pad.make_attrs(example.attrs) == case.attrs


def test_calls_is_a_strategy_of_the_same_cases():
    known, seen = {case.inputs[0].tobytes() for case in opreg.draw_cases(ops.nn.relu, 30)}, []

    @settings(max_examples=20)
    @given(calls(ops.nn.relu, count=30))
    def collect(call):
        seen.append(call.inputs[0].tobytes())

    collect()
    assert len(set(seen)) > 10 and set(seen) <= known
