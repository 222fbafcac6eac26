"""Writes a new plugin package from the files in `plugin_template`."""

import keyword
import re
from pathlib import Path
from string import Template

from opreg.base.errors import FileError, InvalidValueError, brief
from opreg.base.files import about_file
from opreg.base.outputs import real_path
from opreg.registry.plugins import discover

_FILES = {
    "pyproject.toml": "pyproject.toml.txt",
    "README.md": "README.md.txt",
    "src/$module/__init__.py": "ops.py.txt",
    "tests/test_ops.py": "test_ops.py.txt",
}


def write(name: str, folder: Path) -> list[Path]:
    """Make the package in a new or empty folder, and return its files."""
    namespace = name.replace("-", "_")
    if not re.fullmatch("[A-Za-z][A-Za-z0-9]*(_[A-Za-z0-9]+)*", namespace) or keyword.iskeyword(namespace):
        raise InvalidValueError(f"a plugin's name is a word such as acme or my_npu, got {brief(name)}")
    module = f"{namespace.lower()}_opreg"
    for plugin in discover():
        if plugin.namespace == namespace and plugin.module != module:
            raise InvalidValueError(f"the namespace {namespace!r} belongs to the package {plugin.package}")
    words = {"namespace": namespace, "module": module, "package": module.replace("_", "-")}
    files = {folder / Template(file).substitute(words): template for file, template in _FILES.items()}
    with about_file(folder):
        if (real := real_path(folder)).exists() and any(real.iterdir()):
            raise FileError("already exists and is not empty")
        for path, template in files.items():
            text = (Path(__file__).parent / "plugin_template" / template).read_text("utf-8")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(Template(text).substitute(words), "utf-8")
    return list(files)
