"""Targets: other ways to run a graph, each a list of passes and of kernels for some ops."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from opreg.base.errors import ArgumentError, NotFoundError, RegistrationError, brief, suggest
from opreg.base.tables import Table
from opreg.registry import plugins

if TYPE_CHECKING:
    from opreg.graph.graph import Graph

Pass = Callable[["Graph"], "Graph"]

kernels: Table[tuple[str, str], Callable[..., Any]] = Table()
_passes: Table[str, tuple[Pass, ...]] = Table()
current: ContextVar[str | None] = ContextVar("target", default=None)
"""The target of the run under way. A subgraph or a composite inside it uses that target's kernels."""


def _check_name(target: object) -> None:
    if not isinstance(target, str) or not target:
        raise RegistrationError(f"a target's name is a string that is not empty, got {brief(target)}")


def register_target(name: str, *, passes: Iterable[Pass] = ()) -> None:
    """Give a target passes, which `graph.run(..., target=name)` applies once, in order, before it runs the result.

    A target that only has kernels needs no such call: `op.register_kernel(name)` is enough.
    """
    _check_name(name)
    steps = tuple(passes)
    if not all(map(callable, steps)):
        raise ArgumentError(f"a target's passes are functions from a graph to a graph, got {brief(steps)}")
    _passes.register(name, steps, f"the target {name!r}")


def add_kernel(op: str, target: str, kernel: Callable[..., Any]) -> None:
    _check_name(target)
    kernels.register((op, target), kernel, f"a kernel for the target {target!r}")


def list_targets() -> list[str]:
    """Return the targets that have passes, or a kernel for some op."""
    plugins.list_plugins()
    return sorted({target for (_, target), _ in kernels.items()} | {target for target, _ in _passes.items()})


def passes_of(target: str) -> tuple[Pass, ...]:
    """Return a target's passes, or raise if there is no such target."""
    if target not in (known := list_targets()):
        raise NotFoundError(f"no op has a kernel for the target {brief(target)}{suggest(target, known)}")
    return _passes.get(target) or ()


def revision() -> tuple[int, int]:
    """Return what changes whenever any target does."""
    return kernels.revision, _passes.revision


@contextmanager
def on_target(target: str | None) -> Iterator[None]:
    """Make a target, or the reference for None, that of what runs inside the `with` block."""
    token = current.set(target)
    try:
        yield
    finally:
        current.reset(token)
