"""What the release wrote still opens, and the programs in its manual still run."""

import subprocess
import sys

import numpy as np
import pytest

import opreg
from support.pages import program
from support.paths import DATA, ROOT

RELEASE = "a31e37c"
PAGES = [
    "README.md",
    *(f"docs/{page}.md" for page in ["attributes", "cli", "debugging", "edge-runtimes", "from-tvm", "graphs", "onnx"]),
    *(f"docs/{page}.md" for page in ["onnx-export", "ops", "plugins", "same-name-different-numbers"]),
]


def test_a_saved_call_of_every_op_computes_the_same():
    graph, recorded = opreg.load(DATA / "every-op-v1.opreg"), np.load(DATA / "every-op-v1.npz")
    assert len({node.op for node in graph.nodes}) == 358
    for name, result in graph.run({name: recorded[name] for name in graph.inputs}).items():
        if result.dtype.kind in "fc":
            np.testing.assert_allclose(result, recorded[name], rtol=1e-4, atol=1e-5, err_msg=name, strict=True)
        else:
            np.testing.assert_array_equal(result, recorded[name], err_msg=name, strict=True)


@pytest.mark.full
@pytest.mark.parametrize("page", PAGES)
def test_a_page_of_the_released_manual_runs(page, tmp_path):
    shown = subprocess.run(["git", "show", f"{RELEASE}:{page}"], cwd=ROOT, capture_output=True, text=True)
    if shown.returncode:
        pytest.skip("this copy has no git history")
    assert program(shown.stdout)
    (tmp_path / "page.py").write_text(program(shown.stdout))
    done = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
