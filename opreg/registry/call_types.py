"""What a type checker knows of an op call: its tensors by number, its keywords, and what it returns.

A ParamSpec cannot follow `*tensors`, so there is an overload for each number of tensors. An overload applies if the
op's own function can be called with that many.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeAlias, overload

import numpy as np
from typing_extensions import ParamSpec, TypeVar

P = ParamSpec("P", default=...)
Function = TypeVar("Function", default=Callable[..., Any], covariant=True)
"""The op's compute, or a composite's function."""
Results = TypeVar("Results", default=tuple[Any, Any, Any], covariant=True)
"""What a call gives: in a graph, on arrays, and from `infer`."""

if TYPE_CHECKING:
    from opreg.graph.values import Value
    from opreg.shapes.dims import Dim
    from opreg.shapes.types import TensorType

    V = TypeVar("V")
    N = TypeVar("N")
    T = TypeVar("T")
    One: TypeAlias = tuple[Value, np.ndarray, TensorType]
    Many: TypeAlias = tuple[tuple[Value, ...], tuple[np.ndarray, ...], tuple[TensorType, ...]]

    class _HasArray(Protocol):
        def __array__(self) -> Any: ...

    Eager: TypeAlias = _HasArray | complex | Sequence[_HasArray | complex | list[Any] | tuple[Any, ...]] | None
    Lazy: TypeAlias = Value | Dim | Eager | Sequence[Value | _HasArray | complex]
    Typed: TypeAlias = TensorType | _HasArray | Sequence[TensorType | _HasArray] | None

    Takes0: TypeAlias = Callable[[Any], Any]
    Takes1: TypeAlias = Callable[[Any, Any], Any]
    Takes2: TypeAlias = Callable[[Any, Any, Any], Any]
    Takes3: TypeAlias = Callable[[Any, Any, Any, Any], Any]
    Takes4: TypeAlias = Callable[[Any, Any, Any, Any, Any], Any]
    Takes5: TypeAlias = Callable[[Any, Any, Any, Any, Any, Any], Any]


class Calls(Generic[P, Function, Results]):
    """The signatures of `op(...)`, `op.node(...)` and `op.infer(...)`. Op implements them."""

    if TYPE_CHECKING:

        @overload
        def __call__(self: "Calls[P, Takes0, tuple[V, N, T]]", /, *_: P.args, **attrs: P.kwargs) -> N: ...
        @overload
        def __call__(self: "Calls[P, Takes1, tuple[V, N, T]]", a: Eager, /, *_: P.args, **attrs: P.kwargs) -> N: ...
        @overload
        def __call__(self: "Calls[P, Takes1, tuple[V, N, T]]", a: Lazy, /, *_: P.args, **attrs: P.kwargs) -> V: ...
        @overload
        def __call__(
            self: "Calls[P, Takes2, tuple[V, N, T]]", a: Eager, b: Eager, /, *_: P.args, **attrs: P.kwargs
        ) -> N: ...
        @overload
        def __call__(
            self: "Calls[P, Takes2, tuple[V, N, T]]", a: Lazy, b: Lazy, /, *_: P.args, **attrs: P.kwargs
        ) -> V: ...
        @overload
        def __call__(
            self: "Calls[P, Takes3, tuple[V, N, T]]", a: Eager, b: Eager, c: Eager, /, *_: P.args, **attrs: P.kwargs
        ) -> N: ...
        @overload
        def __call__(
            self: "Calls[P, Takes3, tuple[V, N, T]]", a: Lazy, b: Lazy, c: Lazy, /, *_: P.args, **attrs: P.kwargs
        ) -> V: ...
        @overload
        def __call__(
            self: "Calls[P, Takes4, tuple[V, N, T]]",
            a: Eager,
            b: Eager,
            c: Eager,
            d: Eager,
            /,
            *_: P.args,
            **attrs: P.kwargs,
        ) -> N: ...
        @overload
        def __call__(
            self: "Calls[P, Takes4, tuple[V, N, T]]",
            a: Lazy,
            b: Lazy,
            c: Lazy,
            d: Lazy,
            /,
            *_: P.args,
            **attrs: P.kwargs,
        ) -> V: ...
        @overload
        def __call__(
            self: "Calls[P, Takes5, tuple[V, N, T]]",
            a: Eager,
            b: Eager,
            c: Eager,
            d: Eager,
            e: Eager,
            /,
            *_: P.args,
            **attrs: P.kwargs,
        ) -> N: ...
        @overload
        def __call__(
            self: "Calls[P, Takes5, tuple[V, N, T]]",
            a: Lazy,
            b: Lazy,
            c: Lazy,
            d: Lazy,
            e: Lazy,
            /,
            *_: P.args,
            **attrs: P.kwargs,
        ) -> V: ...
        # fmt: off
        @overload
        def __call__(
            self: "Calls[P, Any, tuple[V, N, T]]", a: Eager, b: Eager, c: Eager, d: Eager, e: Eager, f: Eager,
            g: Eager = ..., h: Eager = ..., i: Eager = ..., j: Eager = ..., k: Eager = ..., m: Eager = ..., /,
            *_: P.args, **attrs: P.kwargs,
        ) -> N: ...
        @overload
        def __call__(
            self: "Calls[P, Any, tuple[V, N, T]]", a: Lazy, b: Lazy, c: Lazy, d: Lazy, e: Lazy, f: Lazy,
            g: Lazy = ..., h: Lazy = ..., i: Lazy = ..., j: Lazy = ..., k: Lazy = ..., m: Lazy = ..., /,
            *_: P.args, **attrs: P.kwargs,
        ) -> V: ...
        def __call__(*tensors: Any, **attrs: Any) -> Any: ...

        def node(
            self: "Calls[P, Any, tuple[V, N, T]]", a: Lazy = ..., b: Lazy = ..., c: Lazy = ..., d: Lazy = ...,
            e: Lazy = ..., f: Lazy = ..., g: Lazy = ..., h: Lazy = ..., i: Lazy = ..., j: Lazy = ..., k: Lazy = ...,
            m: Lazy = ..., /, *_: P.args, **attrs: P.kwargs,
        ) -> V: ...
        # fmt: on

        def infer(self: "Calls[P, Any, tuple[V, N, T]]", /, *types: Typed, **attrs: Any) -> T: ...
