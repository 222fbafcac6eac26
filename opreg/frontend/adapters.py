"""Adapters, each of which turns one operator of a format into op calls, and the table that holds a format's."""

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from opreg.base.errors import FormatError, OpregError
from opreg.base.tables import Table
from opreg.graph.values import Value

F = TypeVar("F", bound=Callable[..., Any])


class Adapter:
    """A function of a node's inputs, by position, and of its attributes, by keyword."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    @cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    def names(self, keyword: str) -> bool:
        """Say whether the function has a parameter that a keyword of this name fills."""
        found = self._signature.parameters.get(keyword)
        return found is not None and found.kind in (found.KEYWORD_ONLY, found.POSITIONAL_OR_KEYWORD)

    def takes(self, keyword: str) -> bool:
        """Say whether the function accepts a keyword, by its name or among any."""
        return self.names(keyword) or any(p.kind is p.VAR_KEYWORD for p in self._signature.parameters.values())

    def __call__(
        self, inputs: Sequence[Value | None], keywords: Mapping[str, Any]
    ) -> Sequence[Value | np.ndarray | None]:
        """Return the node's outputs. Absent inputs at the end are left to the function's defaults."""
        while inputs and inputs[-1] is None:
            inputs = inputs[:-1]
        try:
            self._signature.bind(*inputs, **keywords)
        except TypeError as error:
            raise FormatError(f"its inputs and attributes do not fit the operator: {error}") from None
        try:
            results = self.function(*inputs, **keywords)
        except OpregError:
            raise
        except Exception as error:
            # Adapters are written for valid nodes, and leave it to this line to report the others.
            raise FormatError(f"cannot be converted with these inputs and attributes: {error!r}") from error
        return results if isinstance(results, tuple | list) else [results]


class AdapterTable:
    """A format's adapters, by operator and version. `registry_scope` undoes all but those of the package `owner`."""

    def __init__(self, owner: str) -> None:
        self._adapters: Table[tuple[Hashable, int], Adapter] = Table(owner)
        self._versions: dict[Hashable, set[int]] = {}

    def register(self, operator: Hashable, since: int, what: str) -> Callable[[F], F]:
        """Make the decorated function an operator's adapter, from a version up to that of its next adapter."""

        def register(function: F) -> F:
            self._adapters.register((operator, since), Adapter(function), what, defined=function)
            self._versions.setdefault(operator, set()).add(since)
            return function

        return register

    def find(self, operator: Hashable, version: int) -> Adapter | None:
        """Return the adapter that covers a version of an operator, among those registered so far."""
        earlier = sorted((since for since in self._versions.get(operator, ()) if since <= version), reverse=True)
        return next(filter(None, (self._adapters.get((operator, since)) for since in earlier)), None)
