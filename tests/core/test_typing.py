"""What a type checker sees of the public API."""

import subprocess
import sys

PROGRAM = """\
import numpy as np
import opreg
import opreg_ops as ops

x = np.ones((1, 1, 4, 4), "float32")
attrs = ops.vision.ROIAlignAttrs(pooled_size=7, spatial_scale=1)
size: tuple[int, int] = attrs.pooled_size
ops.vision.roi_align(x, x, pooled_size=(7, 7), spatial_scale=0.25, mode="max")
ops.reshape(x, shape=ops.shape_of(opreg.input("y", ("n",))))
ops.sum(ops.add(x, x), axis=1)
ops.vision.roi_align(x, x, pooled_size=7, spatial_scale=1, sample_ration=2)
ops.vision.roi_align(x, x, pooled_size=7)
ops.vision.roi_align(x, x, pooled_size=7, spatial_scale=1, mode="mean")
ops.vision.ROIAlignAttrs(pooled_size="7", spatial_scale=1)
attrs.spatial_scale = 2.0
"""


def test_mypy_rejects_bad_attributes_and_nothing_else(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "program.py"], cwd=tmp_path, capture_output=True, text=True
    )
    errors = {
        int(line.split(":")[1]): line
        for line in reversed(done.stdout.splitlines())
        if line.startswith("program.py") and ": error:" in line
    }
    assert sorted(errors) == [11, 12, 13, 14, 15], done.stdout
    assert 'Unexpected keyword argument "sample_ration"' in errors[11]
    assert 'Missing named argument "spatial_scale"' in errors[12]
