import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.commands import printed, refusal
from support.paths import ROOT


def call(*words, code=0, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert done.returncode == code, done.stdout + done.stderr
    return done


def test_a_new_plugins_tests_pass_as_written():
    printed("new-plugin", "my-npu")
    assert "5 passed" in call(sys.executable, "-m", "pytest", cwd="my-npu").stdout
    assert "not empty" in refusal("new-plugin", "my-npu")


@pytest.mark.parametrize("name", ["2fast", "a.b", "class", "nn", "a b", "$x"])
def test_new_plugin_refuses_a_name(name):
    assert name in refusal("new-plugin", name)
    assert os.listdir() == []


def test_a_broken_plugin_breaks_only_itself():
    Path("bad-1.dist-info").mkdir()
    Path("bad-1.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: bad-package\nVersion: 1\n")
    Path("bad-1.dist-info/entry_points.txt").write_text("[opreg.ops]\nbad = bad_ops\n")
    Path("bad_ops.py").write_text("raise RuntimeError('no driver')")
    opreg = sys.executable, "-m", "opreg"
    rows = {row["namespace"]: row for row in json.loads(call(*opreg, "plugins", "--json").stdout)}
    assert (rows["bad"]["package"], rows["bad"]["error"]) == ("bad-package", "RuntimeError: no driver")
    assert rows["vision"]["ops"] > 1 and rows["vision"]["error"] is None
    listing = call(*opreg, "list")
    assert "vision.roi_align" in listing.stdout and len(listing.stderr.splitlines()) == 1
    assert re.search("bad-package.*no driver", call(*opreg, "show", "bad.op", code=2).stderr)


@pytest.mark.full
def test_the_tutorials_plugin_works_from_a_wheel_in_a_clean_environment(monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    printed("new-plugin", "acme")
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "plugins.md").read_text(), re.DOTALL)
    with Path("acme/src/acme_opreg/__init__.py").open("a") as file:
        file.write("\n\n".join(blocks[:3]))
    for project in (ROOT, "acme"):
        call(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", Path("wheels").absolute(), cwd=project)
    call(sys.executable, "-m", "venv", "clean")
    python, opreg = Path("clean/bin/python").absolute(), Path("clean/bin/opreg").absolute()
    plugin, core = sorted(Path("wheels").iterdir())
    call(python, "-m", "pip", "install", "--no-compile", f"{core}[testing]", plugin)

    assert re.search("acme +acme-opreg +acme_opreg +2 ops", call(opreg, "plugins").stdout)
    infer = call(opreg, "infer", "acme.ps_roi_pool", "float32[n,490,h,w]", "float32[k,5]", "size=7")
    assert infer.stdout == "float32[k, 10, 7, 7]\n"
    use = "import numpy as np, opreg; ps_roi_pool = opreg.get_op('acme.ps_roi_pool')"
    save = "graph.save('g.opreg'); np.savez('in.npz', data=maps, rois=box)"
    call(python, "-c", "\n".join([use, *blocks[3:5], save]))
    assert "[0.5, 102.5, 200.5, 302.5]" in call(opreg, "run", "g.opreg", "-i", "in.npz", "--dump", "d").stdout
    call(opreg, "compare", "g.opreg", "-i", "in.npz", "--against", "d", "--html", "report.html")
    assert "onnx" in call(opreg, "compare", "g.opreg", "-i", "in.npz", "--against", "onnxruntime", code=2).stderr
    assert "6 passed" in call(python, "-m", "pytest", "-o", "pythonpath=", cwd="acme").stdout
    call(opreg, "docs", "--namespace", "acme")
    assert "Bins along each side of a box." in Path("docs/reference/acme.md").read_text()
    call(opreg, "new-plugin", "second")
