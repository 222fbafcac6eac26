"""No command replaces a file that it reads, and none depends on who reads its output."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import opreg
from support.commands import command, files_in, printed, refusal

X = np.float32([1, 2])
COMPARE = "compare m.opreg -i in.npz --against"


@pytest.fixture(autouse=True)
def files():
    x = opreg.input("x", (2,))
    graph = opreg.Graph([x], {"y": x + 1})
    graph.save("m.opreg")
    np.savez("in.npz", x=X)
    np.savez("device.npz", y=X + 1)
    np.savez("bad.npz", y=X)
    opreg.dump(graph, {"x": X}, "gold")
    opreg.dump(graph, {"x": X}, "noted")
    Path("noted/logs").mkdir()
    for name in ("names.json", "noted/logs/run.txt"):
        Path(name).write_text("{}")
    model = onnx.parser.parse_model('<opset_import: ["": 17]> g (float[2] x) => (float[2] y) { y = Add(x, w) }')
    model.graph.initializer.append(onnx.numpy_helper.from_array(X, "w"))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="weights.npz", size_threshold=0)


def linked(link):
    def spell(path, suffix):
        link(os.path.abspath(path), f"link{suffix}")
        return f"link{suffix}"

    return spell


@pytest.mark.parametrize("spell", [linked(os.symlink), linked(os.link)], ids=["symlink", "hard link"])
@pytest.mark.parametrize(
    ("words", "victim", "suffix"),
    [
        ("graph m.opreg -o", "m.opreg", ".dot"),
        ("graph m.onnx -o", "weights.npz", ".dot"),
        ("run m.opreg -i in.npz -o", "m.opreg", ".npz"),
        ("run m.opreg -i x=gold/x.npy -o", "gold/x.npy", ".npz"),
        ("run m.onnx -i in.npz --dump", "weights.npz", ".npz"),
        (f"{COMPARE} device.npz --html", "device.npz", ".html"),
        (f"{COMPARE} device.npz --names names.json --html", "names.json", ".html"),
        (f"{COMPARE} device.npz --quantization names.json --html", "names.json", ".html"),
        (f"{COMPARE} noted --html", "noted/logs/run.txt", ".html"),
        (f"{COMPARE} gold --html", "gold/manifest.json", ".html"),
        (f"{COMPARE} gold/y.npy --html", "gold/manifest.json", ".html"),
    ],
)
def test_a_link_to_an_input_is_no_output(words, victim, suffix, spell):
    assert_refused(f"{words} {spell(victim, suffix)}")


@pytest.mark.parametrize("form", ["{}", "./gold/../{}", "absent/../{}", "here/{}"])
@pytest.mark.parametrize(
    ("words", "output"),
    [
        ("run m.opreg -i in.npz -o", "in.npz"),
        ("run m.opreg -i in.npz --dump", "in.npz"),
        ("run m.opreg -i gold/x.npy --only y --dump", "gold"),
        (f"{COMPARE} gold --html", "gold/y.npy"),
        (f"{COMPARE} gold --html", "m.opreg"),
    ],
)
def test_no_spelling_of_an_input_is_an_output(words, output, form):
    os.symlink(".", "here")
    assert_refused(f"{words} {form.format(output)}")


def test_a_report_is_not_reduced_onto_itself():
    assert command(*f"{COMPARE} bad.npz --reduce bug".split()).code == 1
    assert_refused(f"{COMPARE} bug/actual.npz --reduce bug")


def assert_refused(line):
    before = files_in()
    code, out, err = command(*line.split())
    assert (code, out) == (2, "") and "is an input of this command" in err
    assert files_in() == before


def test_what_is_not_read_may_be_replaced():
    refusal("run", "m.opreg", "-o", "in.npz", "--seed", "wrong")
    printed("run", "m.opreg", "-i", "in.npz", "-o", "bad.npz", "--dump", "gold")
    assert np.load("bad.npz")["y"].tolist() == [2, 3]
    printed(*f"{COMPARE} gold --html gold/report.html".split())
    assert "both name" in refusal("run", "m.opreg", "--random", "-o", "new.npz", "--dump", "gold/../new.npz")


@pytest.mark.parametrize("words", ["new-plugin acme -o", "docs --namespace acl -o"])
def test_a_folder_is_checked_under_any_spelling(words):
    for name in ("README.md", "acl.md"):
        Path("noted", name).write_text("mine")
    before = files_in()
    refusal(*words.split(), "absent/../noted")
    assert files_in() == before


def test_docs_keeps_a_copy_of_a_page():
    printed("docs", "--namespace", "acl", "-o", "pages")
    os.rename("pages/acl.md", "pages/notes.md")
    printed("docs", "-o", "pages")
    assert Path("pages/notes.md").exists()


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize(
    ("line", "code"),
    [
        (f"{COMPARE} device.npz --html r.html >&- 2>&-", 0),
        (f"{COMPARE} device.npz --html r.html >/dev/full", 2),
        ("--help >&{unread}", 0),
        pytest.param(f"{COMPARE} bad.npz --html r.html >&-", 1, marks=pytest.mark.full),
        pytest.param(f"{COMPARE} bad.npz --html r.html >&{{unread}}", 1, marks=pytest.mark.full),
        pytest.param("--help >/dev/full", 2, marks=pytest.mark.full),
        pytest.param("--version >/dev/full 2>&1", 2, marks=pytest.mark.full),
        pytest.param("graph absent.opreg 2>&-", 2, marks=pytest.mark.full),
        pytest.param("graph absent.opreg 2>/dev/full", 2, marks=pytest.mark.full),
        pytest.param("graph --wrong 2>&{unread}", 2, marks=pytest.mark.full),
    ],
)
def test_exit_codes_with_broken_streams(line, code):
    reading, unread = os.pipe()
    os.close(reading)
    words = ["bash", "-c", f'"$0" -m opreg {line.format(unread=unread)}', sys.executable]
    done = subprocess.run(words, pass_fds=[unread], capture_output=True, text=True)
    os.close(unread)
    lost = "opreg: error: could not write to stdout: No space left on device\n" * line.endswith(" >/dev/full")
    assert (done.returncode, done.stderr) == (code, lost)
    assert Path("r.html").exists() == ("--html" in line)
