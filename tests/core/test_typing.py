"""What a type checker sees of the public API."""

import subprocess
import sys
from collections import defaultdict

PROGRAM = """\
from typing import assert_type

import attrs as attrs_library
import numpy as np
import opreg
import opreg_ops as ops

x: np.ndarray = np.ones((1, 1, 4, 4), "float32")
v = opreg.input("v", ("n", 1, 4, 4))
attrs = ops.vision.ROIAlignAttrs(pooled_size=7, spatial_scale=1)
size: tuple[int, int] = attrs.pooled_size
ops.vision.roi_align(x, x, pooled_size=(7, 7), spatial_scale=0.25, mode="max")
ops.reshape(x, shape=ops.shape_of(v))
ops.reshape(v, shape=(v.shape[0], -1))
assert_type(ops.sum(ops.add(x, x), axis=1), np.ndarray)
assert_type(ops.nn.relu(v), opreg.Value)
assert_type(ops.nn.conv2d(x, v, strides=2), opreg.Value)
assert_type(ops.where(x, 1, v), opreg.Value)
assert_type(ops.concat([v, v]), opreg.Value)
assert_type(ops.concat([x, v]), opreg.Value)
assert_type(ops.nn.dropout(v), tuple[opreg.Value, ...])
assert_type(ops.nn.relu.infer(v.type), opreg.TensorType)
assert_type(ops.nn.relu.node(x), opreg.Value)
assert_type((v == 0) & (v[0] < 1), opreg.Value)
for node in opreg.Graph([v], [v]).nodes:
    if node.op is ops.nn.conv2d:
        print(node.attrs.strides, node.inputs[0].type)
    if ops.nn.conv2d.matches(node):
        assert_type(node.attrs, ops.nn.Conv2DAttrs)
        print(node.attrs.stride)  # has no attribute "stride"


class GainAttrs(opreg.Attrs):
    gain: float = attrs_library.field(default=1.0)


@opreg.composite("acme.gain", attrs=GainAttrs)
def gain(attrs: GainAttrs, data: opreg.Value, bias: opreg.Value | None = None) -> opreg.Value:
    return data * attrs.gain


assert_type(gain(x), np.ndarray)
assert_type(gain(v, x, gain=2), opreg.Value)
gain(v, gains=2)  # Unexpected keyword argument "gains"
gain(v, v, v)  # No overload variant
ops.nn.conv2d(v)  # No overload variant
ops.nn.relu("a")  # "str"
ops.nn.relu(v).nmaed("y")  # has no attribute "nmaed"
ops.vision.roi_align(x, x, pooled_size=7, spatial_scale=1, sample_ration=2)  # keyword argument "sample_ration"
ops.vision.roi_align(x, x, pooled_size=7)  # No overload variant
ops.vision.roi_align(x, x, pooled_size=7, spatial_scale=1, mode="mean")  # "str"
ops.vision.ROIAlignAttrs(pooled_size="7", spatial_scale=1)  # incompatible type "str"
attrs.spatial_scale = 2.0  # read-only
"""


def test_mypy_gives_each_commented_line_its_error_and_no_other_line_any(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "program.py"], cwd=tmp_path, capture_output=True, text=True
    )
    errors = defaultdict(str)
    for line in done.stdout.splitlines():
        if line.startswith("program.py") and ": error:" in line:
            errors[int(line.split(":")[1])] += line
    wanted = {number: line.partition("  # ")[2] for number, line in enumerate(PROGRAM.splitlines(), 1) if "#" in line}
    assert sorted(errors) == sorted(wanted), done.stdout
    assert [errors[number] for number, words in wanted.items() if words not in errors[number]] == []
