"""Holds what a rule or a compute gets and returns to its own annotations, with typeguard."""

import functools
import inspect
import typing
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import typeguard


def held_to_annotations(function: Callable[..., Any], role: str, faults: list[str]) -> Callable[..., Any]:
    """Wrap a function so that each argument or result that its annotation does not allow is added to `faults`."""
    signature, hints = inspect.signature(function), _hints(function) if isinstance(function, Hashable) else {}

    def check(name: str, value: Any) -> None:
        every_item = typeguard.CollectionCheckStrategy.ALL_ITEMS
        hint = hints.get(name, Any)
        for form in (value, _as_annotated(value, hint)):
            try:
                typeguard.check_type(form, hint, collection_check_strategy=every_item)
                return
            except typeguard.TypeCheckError as error:
                fault = f"{role} breaks its annotation of {'the result' if name == 'return' else name}: {error}"
        faults.append(fault)

    def checked(*arguments: Any) -> Any:
        for name, value in signature.bind(*arguments).arguments.items():
            for entry in value if signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL else [value]:
                check(name, entry)
        result = function(*arguments)
        check("return", result)
        return result

    return checked


@functools.lru_cache(maxsize=64)
def _hints(function: Callable[..., Any]) -> dict[str, Any]:
    try:
        return typing.get_type_hints(function)
    except (NameError, TypeError):
        # A name that only a type checker sees, or a callable with no annotations of its own.
        return {}


def _as_annotated(value: Any, hint: Any) -> Any:
    """Allow what the core does: a NumPy scalar for an array without axes, and a tuple for a list input."""
    if isinstance(value, np.generic):
        return np.asarray(value)
    if type(value) not in (tuple, list):
        return value
    entries = [_as_annotated(entry, Any) for entry in value]
    wants_list = any((typing.get_origin(option) or option) is list for option in (hint, *typing.get_args(hint)))
    return entries if wants_list else type(value)(entries)
