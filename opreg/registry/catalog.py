"""Registers ops, and looks them up."""

import inspect
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypedDict, TypeVar, Unpack, overload

import numpy as np

from opreg.attrs.base import Attrs, classes
from opreg.base import tables
from opreg.base.errors import ArgumentError, NotFoundError, RegistrationError, brief, located, suggest
from opreg.registry import plugins
from opreg.registry.op import AnyOp, Example, Op, forget_definitions, namespace_of
from opreg.registry.signature import check_takes, read_inputs
from opreg.runtime.configured import Split

if TYPE_CHECKING:
    from opreg.graph.values import Value
    from opreg.registry.call_types import Many, One

P = ParamSpec("P")
Q = ParamSpec("Q")
A = TypeVar("A", bound=Attrs)
# With plain types in place of these variables, mypy finds the overloads ambiguous for anything that returns an array.
Single = TypeVar("Single", bound="np.ndarray | Value")
Several = TypeVar("Several", bound="Sequence[np.ndarray | Value]")
Either = TypeVar("Either")

_ops: tables.Table[str, AnyOp] = tables.Table()
_NAME = re.compile(r"[A-Za-z_]\w*(\.\w+)*", re.ASCII)


class OpOptions(TypedDict, total=False):
    """What `register_op` and `composite` both take. `register_op` describes each."""

    doc: str | None
    arguments: Mapping[str, str] | None
    mirrors: Iterable[str]
    siblings: Mapping[str, str] | None
    support_level: int
    check_data: Callable[..., None] | None
    split: Split | None
    unknown_rank: bool
    stateful: bool
    examples: Callable[[], Sequence[Example]] | Sequence[Example]
    strategy: Callable[[], Any] | None


class Registration(Generic[P, A]):
    """The decorator that makes an op of a function."""

    def __init__(
        self, name: str, schema: object, options: OpOptions, finish: Callable[[AnyOp, Callable[..., Any]], None]
    ) -> None:
        """`finish` gets the op, which has the function as its rule and its compute, and puts that right."""
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise RegistrationError(
                f"an op's name is identifiers joined by dots, such as 'acme.scale', got {brief(name)}"
            )
        known = OpOptions.__annotations__
        if strays := [option for option in options if option not in known]:
            raise ArgumentError(f"{name}: there is no option {strays[0]!r}{suggest(strays[0], known)}")
        self.name, self.schema, self.options, self.finish = name, schema, options, finish

    @overload
    def __call__(self, function: Callable[Q, Single]) -> "Op[P, A, Callable[Q, Any], One]": ...
    @overload
    def __call__(self, function: Callable[Q, Several]) -> "Op[P, A, Callable[Q, Any], Many]": ...
    @overload
    def __call__(self, function: Callable[Q, Either]) -> Op[P, A, Callable[Q, Any]]: ...
    def __call__(self, function: Callable[..., Any]) -> Any:
        with located(self.name):
            op = self._make(function)
        op.__doc__ = f"{op.doc}\n\n{op.attrs.doc_string()}".strip()
        origin = tables.Origin.here(function)
        # The owner of the namespace goes first, so that a clash is this op's error and does not break that plugin.
        if not any(plugin.owns(origin) for plugin in plugins.discover() if plugin.namespace == op.namespace):
            plugins.load_namespace(op.namespace)
        replaces = _ops.get(op.name) is not None
        _ops.add(op.name, op, origin, f"the op {op.name}")
        if replaces:
            forget_definitions(op.name)
        return op

    def _make(self, function: Callable[..., Any]) -> AnyOp:
        if not isinstance(self.schema, type) or not issubclass(self.schema, Attrs):
            raise ArgumentError(f"attrs must be a subclass of opreg.Attrs, got {brief(self.schema)}")
        options: dict[str, Any] = dict(self.options)
        inputs = read_inputs(function, options.pop("arguments", None) or {})
        mirrors = options.pop("mirrors", ())
        op: AnyOp = Op(
            name=self.name,
            attrs=self.schema,
            doc=inspect.cleandoc(options.pop("doc", None) or function.__doc__ or ""),
            inputs=inputs,
            mirrors=_with_class_names([mirrors] if isinstance(mirrors, str) else list(mirrors)),
            own_siblings=dict(options.pop("siblings", None) or {}),
            rule=function,
            compute=function,
            **options,
        )
        self.finish(op, function)
        check_takes(op.rule, "the shape rule", inputs)
        if op.split is not None and (strays := [name for name in op.split.inputs if name not in inputs]):
            raise ArgumentError(f"split names {strays[0]!r}, which is not an input{suggest(strays[0], inputs)}")
        return op


@overload
def register_op(name: str, *, infer: Callable[..., Any], **options: Unpack[OpOptions]) -> "Registration[[], Attrs]": ...
@overload
def register_op(
    name: str, *, infer: Callable[..., Any], attrs: Callable[P, A], **options: Unpack[OpOptions]
) -> Registration[P, A]: ...
def register_op(
    name: str, *, infer: Callable[..., Any], attrs: Callable[..., Attrs] = Attrs, **options: Unpack[OpOptions]
) -> Registration[..., Any]:
    """Make an op of the decorated compute function, which takes the attrs and then the input arrays.

    Args:
        name: `namespace.op`.
        infer: The shape rule. It takes the attrs and the inputs' types, and returns the outputs' types.
        attrs: The schema, an Attrs class.
        doc: The description, if not the function's docstring.
        arguments: A description of each input.
        mirrors: The upstream ops and attrs classes that the op stands for. A type key brings its class's name.
        siblings: Ops to try in this one's place, each with how it differs. `register_siblings` works both ways.
        support_level: A rank for listings, as in TVM, where 1 is the most basic. It changes no behaviour.
        check_data: Gets the attrs and the arrays before each compute, and raises to refuse their values. A target that
            compiles the op's decomposition calls it too.
        split: How the outputs can be computed in windows.
        unknown_rank: Pass the rule types of unknown rank. Otherwise the core tries it on each rank.
        stateful: Equal inputs may give different results, so the op is never folded or merged.
        examples: Valid calls for `check_op`, or a function that returns them.
        strategy: A function that returns a Hypothesis strategy of Examples, which `check_op` then draws from.
    """

    def finish(op: AnyOp, compute: Callable[..., Any]) -> None:
        op.rule = infer

    return Registration(name, attrs, options, finish)


def _with_class_names(mirrors: list[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(mirrors + [key.rpartition(".")[2] for key in mirrors if key.endswith("Attrs")]))


def get_op(name: str) -> AnyOp:
    """Return the op of this name, loading its namespace's plugin if need be."""
    if not isinstance(name, str):
        raise ArgumentError(f"an op's name is a string, got {brief(name)}")
    found = plugins.load_namespace(namespace_of(name))
    if (op := _ops.get(name)) is not None:
        return op
    for plugin in found:
        if plugin.error is not None:
            raise plugin.failure().at(name)
    plugins.list_plugins()
    if (op := _ops.get(name)) is not None:
        return op
    raise NotFoundError(f"no op is named {brief(name)}{suggest(name, dict(_ops.items()))}")


def ops_revision() -> int:
    """Return what changes whenever an op is registered, replaced or taken back."""
    return _ops.revision


def list_ops(namespace: str | None = None) -> list[str]:
    """Return the names of all ops, or of one namespace's, sorted. Each broken plugin gets a line on stderr."""
    for plugin in plugins.list_plugins() if namespace is None else plugins.load_namespace(namespace):
        if plugin.error is not None:
            print(f"opreg: {' '.join(str(plugin.failure()).split())}", file=sys.stderr)
    return sorted(name for name, op in _ops.items() if namespace in (None, op.namespace))


def get_attrs(type_key: str) -> type[Attrs]:
    """Return the attrs class with this type key, or that of the first op that mirrors an upstream class of that key."""
    if (cls := classes.get(type_key)) is not None:
        return cls
    plugins.list_plugins()
    mirroring = (op.attrs for _, op in sorted(_ops.items()) if type_key in op.mirrors)
    if (cls := classes.get(type_key) or next(mirroring, None)) is None:
        raise NotFoundError(f"no attrs class has the type key {brief(type_key)}{suggest(type_key, list_attrs())}")
    return cls


def list_attrs() -> list[str]:
    """Return the type keys of all attrs classes, sorted."""
    plugins.list_plugins()
    return sorted(key for key, _ in classes.items())


def package_of(op: AnyOp) -> str | None:
    """Return the installed package that an op comes from, if it does."""
    _, origin = _ops.entries.get(op.name, (None, None))
    return next((plugin.package for plugin in plugins.discover() if origin and plugin.owns(origin)), None)


def registry_scope() -> AbstractContextManager[None]:
    """Undo, after the `with` block, what it registers: ops, attrs classes, and all that can be attached to them.

    Installed plugins that load meanwhile stay, as their modules do.
    """
    return tables.restoring(lambda origin: any(plugin.owns(origin) for plugin in plugins.discover()))
