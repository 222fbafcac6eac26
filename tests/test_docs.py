"""Runs the code in the README and the docs: each page's Python blocks and `opreg` commands, from top to bottom."""

import doctest
import importlib
import re
import runpy
import subprocess
import sys

import pytest

import opreg
from support.pages import BLOCK, program
from support.paths import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def case(page):
    return pytest.param(
        page, id=page.name, marks=[pytest.mark.full] if "opreg_tvm" in program(page.read_text()) else []
    )


@pytest.mark.parametrize("page", [case(page) for page in PAGES if program(page.read_text())])
def test_page_runs(page, tmp_path):
    (tmp_path / "page.py").write_text(program(page.read_text()))
    done = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", BLOCK.sub("", page.read_text()))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_api_reference_is_fresh():
    written = runpy.run_path(ROOT / "scripts" / "api_reference.py")["page"]()
    assert written == (ROOT / "docs" / "api.md").read_text("utf-8"), "run scripts/api_reference.py"
    assert [name for name in opreg.__all__ if f"# `opreg.{name}`" not in written] == []


def test_demo():
    printed = subprocess.check_output([sys.executable, ROOT / "docs" / "examples" / "roi_head.py"], text=True)
    assert "pooled: float32[k, 256, 7, 7] = vision.roi_align(data, rois" in printed


def has_examples(path):
    return ">>> " in path.read_text() and "plugin_template" not in path.parts


SOURCES = [path for folder in ("opreg", "ops") for path in sorted((ROOT / folder).rglob("*.py")) if has_examples(path)]


@pytest.mark.parametrize("path", SOURCES, ids=lambda path: str(path.relative_to(ROOT)))
def test_docstring_examples(path):
    name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removeprefix("ops.").removesuffix(".__init__")
    with opreg.registry_scope():
        failed, attempted = doctest.testmod(importlib.import_module(name))
    assert (failed, attempted > 0) == (0, True)
