"""Turns LLVM's IR into functions of this process, through a cache of their machine code on disk."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import platformdirs

from opreg_llvm.codegen.kernels import kernel_text
from opreg_llvm.machines import Machine
from opreg_llvm.nests import Nest
from opreg_ops.helpers import polynomials

_DIGEST = hashlib.sha256().digest_size
_SUFFIX = ".opreg-code"
# Once in so many new files, the oldest beyond the other many go. A file has a few kilobytes.
_TIDY_EVERY, _MOST_FILES = 256, 10_000
# A file is named by what its IR is written from, and by the code that writes it. To write the IR would take longer.
_SOURCES = *sorted(Path(__file__).parent.glob("codegen/*.py")), Path(__file__), Path(polynomials.__file__)
_GENERATOR = hashlib.sha256(b"".join(map(Path.read_bytes, _SOURCES))).hexdigest()


@cache
def kernel_address(nest: Nest, machine: Machine) -> int:
    return function_address("kernel", repr(nest), partial(kernel_text, nest, machine), machine)


def function_address(name: str, about: str, write: Callable[[], str], machine: Machine) -> int:
    """Return where a function is, for as long as the process lasts. `about` has all that its IR is written from."""
    key = hashlib.sha256(f"{llvmlite.__version__} {_GENERATOR} {machine} {name} {about}".encode()).digest()
    if key not in _libraries:
        path = cache_folder() / f"{key.hex()}{_SUFFIX}"
        if (code := _read(path, key)) is None:
            code = machine_code(write(), machine)
            _write(path, hashlib.sha256(key + code).digest() + code)
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process().export_symbol(name)
        _libraries[key] = builder.link(_linker(), key.hex())
    return int(_libraries[key][name])


_libraries: dict[bytes, Any] = {}


def machine_code(text: str, machine: Machine) -> bytes:
    """Compile IR to an object file, for any machine."""
    target = _target(machine)
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(target.target_data)
    module.verify()
    return bytes(target.emit_object(module))


@cache
def _target(machine: Machine) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(machine.triple)
    return target.create_target_machine(machine.cpu, machine.features, opt=2, reloc="pic", codemodel="small")


@cache
def _linker() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler()


def cache_folder() -> Path:
    return Path(os.environ.get("OPREG_LLVM_CACHE") or platformdirs.user_cache_path("opreg") / "llvm")


def _read(path: Path, key: bytes) -> bytes | None:
    """Return a file's code, unless the file is missing, damaged, or that of another function."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    digest, code = content[:_DIGEST], content[_DIGEST:]
    return code if digest == hashlib.sha256(key + code).digest() else None


def _write(path: Path, content: bytes) -> None:
    # A cache that cannot be written costs time and nothing else.
    with contextlib.suppress(OSError):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(content)
        os.replace(file.name, path)
        if int(path.stem, 16) % _TIDY_EVERY == 0:
            for old in sorted(path.parent.glob(f"*{_SUFFIX}"), key=os.path.getmtime)[:-_MOST_FILES]:
                old.unlink()
