"""The adapters, each of which turns one ONNX operator into op calls."""

import importlib
import inspect
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, TypeVar

import opreg

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")
Shapes = Mapping[str, Sequence[opreg.DimLike | str | None]]


@dataclass(frozen=True)
class NodeInfo:
    """What an adapter gets for its keyword `node`."""

    op_type: str
    opset: int
    """The version of the operator's domain that the model imports."""
    outputs: tuple[str, ...]
    """The names of the node's outputs, with "" for one that is left out."""

    def wants(self, index: int) -> bool:
        """Say whether the model asks for an optional output."""
        return index < len(self.outputs) and bool(self.outputs[index])


@dataclass(frozen=True)
class Adapter:
    since: int
    function: Callable[..., Any]

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @cached_property
    def keywords(self) -> dict[str, inspect.Parameter]:
        """The parameters that an attribute can be passed to."""
        return {
            n: p for n, p in self.signature.parameters.items() if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD)
        }

    @cached_property
    def takes_any_keyword(self) -> bool:
        return any(p.kind == p.VAR_KEYWORD for p in self.signature.parameters.values())


_adapters: dict[tuple[str, str], dict[int, Adapter]] = {}


def plain_domain(domain: str) -> str:
    """Return a domain's name, which is "" for the default one under either of its spellings."""
    return "" if domain == "ai.onnx" else domain


def register_adapter(op_type: str, *, domain: str = "", since: int = 1) -> Callable[[F], F]:
    """Make the decorated function the adapter of an operator, from an opset up to that of the next adapter.

    The function takes the node's inputs by position, as graph values or None, and its attributes by keyword. It
    returns a value or an array, or a tuple of them. A keyword named `node` gets a NodeInfo.
    """
    if not isinstance(op_type, str) or not isinstance(domain, str) or type(since) is not int:
        given = opreg.brief((op_type, domain, since))
        raise opreg.ArgumentError(f"register_adapter needs an operator's name, a domain and an opset, got {given}")

    def register(function: F) -> F:
        versions = _adapters.setdefault((plain_domain(domain), op_type), {})
        # A module that is reloaded, or a notebook cell that is run again, replaces its own adapter.
        if since in versions and (first := _origin(versions[since].function)) != _origin(function):
            raise opreg.RegistrationError(f"{op_type} already has an adapter from opset {since}: {first}")
        versions[since] = Adapter(since, function)
        return function

    return register


def _origin(function: Callable[..., Any]) -> str:
    return f"{getattr(function, '__module__', '')}.{getattr(function, '__qualname__', '')}"


@cache
def _load_own() -> None:
    package = importlib.import_module("opreg_onnx.adapters")
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{package.__name__}.{module.name}")


def find_adapter(domain: str, op_type: str, opset: int) -> Adapter | None:
    """Return the adapter that covers an opset, among those registered so far."""
    _load_own()
    versions = _adapters.get((domain, op_type), {})
    return versions.get(max((since for since in versions if since <= opset), default=-1))


def chosen(name: str, value: object, options: Mapping[Any, T]) -> T:
    """Return what an attribute's value stands for, or raise an error that lists the values it can have."""
    if value not in options:
        raise opreg.InvalidValueError(f"{name} must be {' or '.join(map(repr, options))}, got {opreg.brief(value)}")
    return options[value]
