"""Registers ops, and looks them up."""

import inspect
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, ParamSpec

from opreg.attrs.base import Attrs, classes
from opreg.base import tables
from opreg.base.errors import ArgumentError, NotFoundError, OpregError, RegistrationError, brief, suggest
from opreg.registry import extras, plugins
from opreg.registry.op import AnyOp, Example, Op, namespace_of
from opreg.registry.signature import check_takes, read_inputs
from opreg.runtime.configured import Split

P = ParamSpec("P")

_ops: tables.Table[str, AnyOp] = tables.Table()
_NAME = re.compile(r"[A-Za-z_]\w*(\.\w+)*", re.ASCII)


def register_op(
    name: str,
    *,
    infer: Callable[..., Any],
    attrs: Callable[P, Attrs] = Attrs,  # type: ignore[assignment]
    doc: str | None = None,
    arguments: Mapping[str, str] | None = None,
    mirrors: Iterable[str] = (),
    siblings: Mapping[str, str] | None = None,
    support_level: int = 10,
    split: Split | None = None,
    unknown_rank: bool = False,
    stateful: bool = False,
    examples: Callable[[], Sequence[Example]] | Sequence[Example] = (),
    strategy: Callable[[], Any] | None = None,
) -> Callable[[Callable[..., Any]], Op[P]]:
    """Make an op of the decorated compute function, which takes the attrs and then the input arrays.

    Args:
        name: `namespace.op`.
        infer: The shape rule. It takes the attrs and the inputs' types, and returns the outputs' types.
        attrs: The schema, an Attrs class.
        doc: The description, if not the function's docstring.
        arguments: A description of each input.
        mirrors: The upstream ops and attrs classes that the op stands for. A type key brings its class's name.
        siblings: Ops that do the same job by another convention, each with how it differs.
        support_level: A rank for listings, as in TVM, where 1 is the most basic. It changes no behaviour.
        split: How the outputs can be computed in windows.
        unknown_rank: Pass the rule types of unknown rank. Otherwise the core tries it on each rank.
        stateful: Equal inputs may give different results, so the op is never folded or merged.
        examples: Valid calls for `check_op`, or a function that returns them.
        strategy: A function that returns a Hypothesis strategy of Examples, which `check_op` then draws from.
    """
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise RegistrationError(f"an op's name is identifiers joined by dots, such as 'acme.scale', got {brief(name)}")

    def register(compute: Callable[..., Any]) -> Op[P]:
        try:
            if not isinstance(attrs, type) or not issubclass(attrs, Attrs):
                raise ArgumentError(f"attrs must be a subclass of opreg.Attrs, got {brief(attrs)}")
            inputs = read_inputs(compute, arguments or {})
            check_takes(infer, "the shape rule", inputs)
            for stray in set(split.inputs if split else ()) - set(inputs):
                raise ArgumentError(f"split names {stray!r}, which is not an input{suggest(stray, inputs)}")
        except OpregError as error:
            raise error.at(name) from None
        op: Op[P] = Op(
            name=name,
            attrs=attrs,
            doc=inspect.cleandoc(doc or compute.__doc__ or ""),
            inputs=inputs,
            rule=infer,
            compute=compute,
            mirrors=_with_class_names([mirrors] if isinstance(mirrors, str) else list(mirrors)),
            siblings=dict(siblings or {}),
            support_level=support_level,
            split=split,
            unknown_rank=unknown_rank,
            stateful=stateful,
            examples=examples,
            strategy=strategy,
        )
        op.__doc__ = f"{op.doc}\n\n{op.attrs.doc_string()}".strip()
        origin = tables.Origin.here(compute)
        # The owner of the namespace goes first, so that a clash is this op's error and does not break that plugin.
        if not any(plugin.owns(origin) for plugin in plugins.discover() if plugin.namespace == op.namespace):
            plugins.load_namespace(op.namespace)
        _ops.add(name, op, origin, f"the op {name}")
        return op

    return register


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


def list_targets() -> list[str]:
    """Return the targets that some op has a kernel for."""
    plugins.list_plugins()
    return sorted({target for (_, target), _ in extras.kernels.items()})


def package_of(op: AnyOp) -> str | None:
    """Return the installed package that an op comes from, if it does."""
    _, origin = _ops.entries.get(op.name, (None, None))
    return next((plugin.package for plugin in plugins.discover() if origin and plugin.owns(origin)), None)


def registry_scope() -> AbstractContextManager[None]:
    """Undo, after the `with` block, what it registers: ops, attrs classes, op attributes and kernels.

    Installed plugins that load meanwhile stay, as their modules do.
    """
    return tables.restoring(lambda origin: any(plugin.owns(origin) for plugin in plugins.discover()))
