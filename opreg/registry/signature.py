"""An op's inputs, read from its compute function, and the arguments that fill them."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self, TypeAlias, TypeVar

from opreg.attrs.base import Attrs
from opreg.attrs.dict_attrs import DictAttrs
from opreg.base.errors import ArgumentError, OpregError, suggest

T = TypeVar("T")
Arguments: TypeAlias = tuple[T | tuple[T, ...] | None, ...]
"""One entry an input: a tensor, a tuple of them for a list input, or None for an absent one."""

_LIST = re.compile(r"(<class ')?([\w.]*\.)?(Optional\[([\w.]*\.)?)?(list|List|tuple|Tuple|Sequence)\b")


class Input(str):
    """The name of an op's input, with what the op says of it."""

    optional: bool
    variadic: bool
    """Whether it takes a list of tensors."""
    doc: str

    def __new__(cls, name: str, optional: bool = False, variadic: bool = False, doc: str = "") -> Self:
        self = super().__new__(cls, name)
        self.optional, self.variadic, self.doc = optional, variadic, doc
        return self

    @property
    def name(self) -> str:
        return str(self)


def read_inputs(compute: Callable[..., Any], docs: Mapping[str, str]) -> tuple[Input, ...]:
    """Return the inputs that a compute function's parameters stand for."""
    parameters = _parameters(compute, "the compute function")
    for parameter in parameters:
        if parameter.kind not in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            raise ArgumentError(
                f"the compute function cannot have the parameter {parameter}: its parameters are the attrs and then "
                "the tensors, by position; annotate a list of tensors as Sequence[np.ndarray]"
            )
        if parameter.default is not None and parameter.default is not parameter.empty:
            raise ArgumentError(f"the input {parameter.name} can only default to None; make it an attribute")
    inputs = tuple(
        Input(p.name, p.default is None, bool(_LIST.match(str(p.annotation))), docs.get(p.name, ""))
        for p in parameters[1:]
    )
    for name in docs.keys() - set(inputs):
        raise ArgumentError(f"arguments describes {name!r}, which is not an input{suggest(name, inputs)}")
    return inputs


def check_takes(function: Callable[..., Any], role: str, inputs: Sequence[str]) -> None:
    """Refuse a rule or kernel that cannot be called with the attrs and these inputs."""
    parameters = inspect.Signature(_parameters(function, role))
    try:
        parameters.bind("attrs", *inputs)
    except TypeError:
        shown = ", ".join(parameters.parameters)
        raise ArgumentError(f"{role} must take ({', '.join(['attrs', *inputs])}), but takes ({shown})") from None
    theirs = list(parameters.parameters)[1 : len(inputs) + 1]
    if theirs != list(inputs) and sorted(theirs) == sorted(inputs):
        raise ArgumentError(f"{role} must take its inputs in the order {', '.join(inputs)}, not {', '.join(theirs)}")


def call_signature(inputs: Sequence[Input], schema: type[Attrs]) -> inspect.Signature:
    """Return how an op is called: its tensors by position, and then its attributes by keyword."""
    keywords = inspect.signature(schema).parameters
    tensors = [
        inspect.Parameter(
            f"{given}_" if given in keywords else given.name,
            inspect.Parameter.POSITIONAL_ONLY,
            default=None if given.optional else inspect.Parameter.empty,
        )
        for given in inputs
    ]
    any_others = [inspect.Parameter("attrs", inspect.Parameter.VAR_KEYWORD)] if issubclass(schema, DictAttrs) else []
    return inspect.Signature([*tensors, *keywords.values(), *any_others])


def _parameters(function: Callable[..., Any], role: str) -> list[inspect.Parameter]:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        raise ArgumentError(f"{role} must be a Python function, got {function!r}") from None
    first = parameters[0] if parameters else None
    if (
        not first
        or first.name in ("data", "x")
        or re.search(r"ndarray|NDArray|TensorType|\bValue\b", str(first.annotation))
    ):
        raise ArgumentError(f"{role} must take the attrs first, as in (attrs, data), even if the op has none")
    return parameters


def arrange(inputs: Sequence[Input], tensors: Sequence[Any], convert: Callable[[Any], T]) -> Arguments[T]:
    """Match a call's tensors to the inputs, and convert each."""
    if len(tensors) > len(inputs):
        raise ArgumentError(
            f"takes {len(inputs)} input{'s' * (len(inputs) != 1)} ({', '.join(inputs)}), got {len(tensors)}; "
            "attributes go by keyword"
        )
    arranged: list[Any] = []
    for index, wanted in enumerate(inputs):
        given = tensors[index] if index < len(tensors) else None
        if given is None and not wanted.optional:
            raise ArgumentError(f"the input {wanted} is missing; tensors go by position ({', '.join(inputs)})")
        if given is not None and wanted.variadic and not isinstance(given, list | tuple):
            raise ArgumentError(f"the input {wanted} needs a list of tensors, got {type(given).__name__}")
        try:
            arranged.append(
                given if given is None else tuple(map(convert, given)) if wanted.variadic else convert(given)
            )
        except OpregError as error:
            raise error.at(wanted) from error.__cause__
    return tuple(arranged)


def flatten(arguments: Arguments[T]) -> list[T]:
    """List the tensors among some arguments."""
    flat: list[Any] = []
    for argument in arguments:
        if type(argument) is tuple:
            flat += argument
        elif argument is not None:
            flat.append(argument)
    return flat


def map_tensors(convert: Callable[[Any], T], arguments: Iterable[Any]) -> Arguments[T]:
    """Convert each tensor among some arguments, keeping their arrangement."""
    return tuple([a if a is None else tuple(map(convert, a)) if type(a) is tuple else convert(a) for a in arguments])
