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

    Q = ParamSpec("Q")
    Takes = TypeVar("Takes")
    V = TypeVar("V")
    N = TypeVar("N")
    T = TypeVar("T")
    One: TypeAlias = tuple[Value, np.ndarray, TensorType]
    Many: TypeAlias = tuple[tuple[Value, ...], tuple[np.ndarray, ...], tuple[TensorType, ...]]

    class _HasArray(Protocol):
        def __array__(self) -> Any: ...

    Eager: TypeAlias = _HasArray | complex | Sequence[_HasArray | complex | list[Any] | tuple[Any, ...]] | None
    Mixed: TypeAlias = Sequence[Value | _HasArray | complex]
    Lazy: TypeAlias = Value | Dim | Eager | Mixed
    Values: TypeAlias = Value | Sequence[Value]
    """Each arity tries this first, so that an argument of an unknown type gives a result of one."""
    Typed: TypeAlias = TensorType | _HasArray | Sequence[TensorType | _HasArray] | None

    # With plain types in place of these variables, mypy finds the overloads ambiguous for an array.
    E1 = TypeVar("E1", bound=Eager)
    E2 = TypeVar("E2", bound=Eager)
    E3 = TypeVar("E3", bound=Eager)
    E4 = TypeVar("E4", bound=Eager)
    E5 = TypeVar("E5", bound=Eager)
    L1 = TypeVar("L1", bound=Lazy)
    L2 = TypeVar("L2", bound=Lazy)
    L3 = TypeVar("L3", bound=Lazy)
    L4 = TypeVar("L4", bound=Lazy)
    L5 = TypeVar("L5", bound=Lazy)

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
        def __call__(self: "_Op[P, Takes0, V, N]", /, *_: P.args, **attrs: P.kwargs) -> N: ...
        @overload
        def __call__(self: "_Op[P, Takes1, V, N]", a: Values, /, *_: P.args, **attrs: P.kwargs) -> V: ...
        @overload
        def __call__(self: "_Op[P, Takes1, V, N]", a: E1, /, *_: P.args, **attrs: P.kwargs) -> N: ...
        @overload
        def __call__(self: "_Op[P, Takes1, V, N]", a: Mixed, /, *_: P.args, **attrs: P.kwargs) -> V: ...
        @overload
        def __call__(self: "_Op[P, Takes1, V, N]", a: L1, /, *_: P.args, **attrs: P.kwargs) -> V: ...
        @overload
        def __call__(self: "_Op[P, Takes2, V, N]", a: Values, b: L2, /, *_: P.args, **attrs: P.kwargs) -> V: ...
        @overload
        def __call__(self: "_Op[P, Takes2, V, N]", a: E1, b: E2, /, *_: P.args, **attrs: P.kwargs) -> N: ...
        @overload
        def __call__(self: "_Op[P, Takes2, V, N]", a: L1, b: L2, /, *_: P.args, **attrs: P.kwargs) -> V: ...
        @overload
        def __call__(self: "_Op[P, Takes3, V, N]", a: Values, b: L2, c: L3, /, *_: P.args, **attrs: P.kwargs) -> V: ...
        @overload
        def __call__(self: "_Op[P, Takes3, V, N]", a: E1, b: E2, c: E3, /, *_: P.args, **attrs: P.kwargs) -> N: ...
        @overload
        def __call__(self: "_Op[P, Takes3, V, N]", a: L1, b: L2, c: L3, /, *_: P.args, **attrs: P.kwargs) -> V: ...
        @overload
        def __call__(
            self: "_Op[P, Takes4, V, N]", a: Values, b: L2, c: L3, d: L4, /, *_: P.args, **attrs: P.kwargs
        ) -> V: ...
        @overload
        def __call__(
            self: "_Op[P, Takes4, V, N]", a: E1, b: E2, c: E3, d: E4, /, *_: P.args, **attrs: P.kwargs
        ) -> N: ...
        @overload
        def __call__(
            self: "_Op[P, Takes4, V, N]", a: L1, b: L2, c: L3, d: L4, /, *_: P.args, **attrs: P.kwargs
        ) -> V: ...
        @overload
        def __call__(
            self: "_Op[P, Takes5, V, N]", a: Values, b: L2, c: L3, d: L4, e: L5, /, *_: P.args, **attrs: P.kwargs
        ) -> V: ...
        @overload
        def __call__(
            self: "_Op[P, Takes5, V, N]", a: E1, b: E2, c: E3, d: E4, e: E5, /, *_: P.args, **attrs: P.kwargs
        ) -> N: ...
        @overload
        def __call__(
            self: "_Op[P, Takes5, V, N]", a: L1, b: L2, c: L3, d: L4, e: L5, /, *_: P.args, **attrs: P.kwargs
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


if TYPE_CHECKING:
    _Op: TypeAlias = Calls[Q, Takes, tuple[V, N, Any]]
