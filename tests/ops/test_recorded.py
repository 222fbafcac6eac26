"""Every op against the outputs that TVM recorded."""

import numpy as np
import pytest

import opreg
from support import vectors

CASES = [
    pytest.param(case, id=f"{source}-{case['op']}-{index}")
    for source in ("relax", "relay")
    for index, case in enumerate(vectors.read(f"tvm/{source}-vectors.json"))
]


@pytest.mark.parametrize("case", CASES)
def test_recorded_case(case):
    name, inputs, attrs = case["op"].removeprefix("relax."), vectors.tensor(case["inputs"]), case["attrs"]
    if name == "dyn.expand_dims":
        # What Relay's dyn ops take as a last input is a late field of the plain op.
        name, attrs = "expand_dims", attrs | {"axis": inputs.pop()}
    results = vectors.outputs(opreg.get_op(name)(*inputs, **attrs))
    assert len(results) == len(case["outputs"])
    for got, wanted in zip(results, map(vectors.tensor, case["outputs"])):
        if wanted.dtype.kind != "f":
            np.testing.assert_array_equal(got, wanted, strict=True)
        elif "class" in case:
            # Relay's floats were recorded to 7 digits.
            atol = 1e-5 * np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
            np.testing.assert_allclose(got, wanted, rtol=0, atol=atol, strict=True)
        else:
            np.testing.assert_allclose(got, wanted, rtol=2e-5, atol=2e-6, strict=True)
