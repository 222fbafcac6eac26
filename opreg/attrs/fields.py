"""Declares fields, and describes them."""

import enum
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import attrs
import numpy as np

from opreg.attrs.annotations import KindBuilder, is_late
from opreg.attrs.kinds import SIGNS, Kind
from opreg.attrs.structural import Subgraph, key_of
from opreg.base.errors import ArgumentError, InvalidValueError, OpregError, UndecidedError
from opreg.shapes.types import TensorType

MISSING: Any = attrs.NOTHING
_ATTRS_FIELD: Any = type(attrs.field())


class Declaration(NamedTuple):
    default: Any = MISSING
    doc: str = ""
    options: Mapping[str, Any] = {}
    attribute: Any = None

    @classmethod
    def of(cls, name: str, given: Any) -> "Declaration":
        """Read what a class body holds for a field: an `opreg.field`, an `attrs.field`, or a default."""
        if not is_declaration(given):
            return cls(given)
        if isinstance(given, cls):
            return given
        [attribute] = attrs.fields(attrs.make_class("Field", {name: given}))
        if not attribute.init or attribute.alias != name:
            raise ArgumentError("cannot have init=False or an alias: every field is given by its own name")
        default = attribute.default
        if isinstance(default, attrs.Factory):  # type: ignore[arg-type]
            if default.takes_self:
                raise ArgumentError("cannot have a default that depends on other fields; let None stand for it")
            default = default.factory()
        if isinstance(attribute.converter, attrs.Converter):
            raise ArgumentError("needs a plain function of the value as its converter")
        return cls(default, attribute.metadata.get("doc", ""), {}, attribute)


def is_declaration(value: object) -> bool:
    return isinstance(value, Declaration | _ATTRS_FIELD)


def field(
    *,
    default: Any = MISSING,
    doc: str = "",
    ge: float | None = None,
    gt: float | None = None,
    le: float | None = None,
    lt: float | None = None,
    lengths: Sequence[int] | None = None,
    dtypes: Sequence[str] | None = None,
    layout_of: str | None = None,
) -> Any:
    """Declare a field of an Attrs class. Without a default it is required.

    The bounds hold for every number in the field. `lengths` lists the lengths that a tuple may be given with; a
    shorter one repeats up to the longest. `dtypes` lists the choices of a dtype field. `layout_of="NCHW"` holds a
    string to the layouts of those axes.
    """
    bounds = {key: bound for key, bound in {"ge": ge, "gt": gt, "le": le, "lt": lt}.items() if bound is not None}
    return Declaration(default, doc, {"bounds": bounds, "lengths": lengths, "dtypes": dtypes, "layout_of": layout_of})


class FieldInfo(NamedTuple):
    """What an Attrs class knows of one field."""

    name: str
    kind: Kind
    description: str
    default: Any
    """`attrs.NOTHING` if the field is required."""
    bounds: Mapping[str, float]
    """Keyed `ge`, `gt`, `le` and `lt`."""
    late: bool
    """Whether an op takes a graph value for it."""
    attribute: Any = None
    """What attrs knows of a field that `attrs.field` declares: its converter and its validator."""

    @classmethod
    def declared(cls, name: str, annotation: Any, declaration: Declaration) -> "FieldInfo":
        kind = KindBuilder(declaration.options).finish(annotation)
        bounds = declaration.options.get("bounds", {})
        info = cls(name, kind, declaration.doc, MISSING, bounds, is_late(annotation), declaration.attribute)
        return info if declaration.default is MISSING else info._replace(default=info.convert(declaration.default))

    def convert(self, given: Any) -> Any:
        """Return a value as the field holds it, after its converter if it has one."""
        if self.attribute is None or (converter := self.attribute.converter) is None:
            return self.kind.convert(given)
        with _as_opreg_error("cannot be converted"):
            value = self.kind.convert(converter(given))
        # Loading a file, or rewriting a graph, builds the attrs again from the values that they hold.
        with _as_opreg_error(f"needs a converter that takes its own result, {format_value(value)}"):
            again = self.kind.convert(converter(value))
        if key_of(again) != key_of(value):
            changes = f"{format_value(value)} to {format_value(again)}"
            raise ArgumentError(f"needs a converter that leaves its own result as it is, but it changes {changes}")
        return value

    def validate(self, instance: object) -> None:
        """Call the field's validator on the value that some attrs hold."""
        # A symbolic dim is checked once a run gives it a value.
        with _as_opreg_error("is not valid"), suppress(UndecidedError):
            self.attribute.validator(instance, self.attribute, getattr(instance, self.name))

    @property
    def required(self) -> bool:
        return self.default is MISSING

    @property
    def choices(self) -> tuple[Any, ...] | None:
        """The values of a Literal or an Enum, or the dtypes that the field is held to."""
        return self.kind.choices

    @property
    def type_info(self) -> str:
        """The type, bounds and default, as in `int, >= 1, default=1`."""
        parts = [self.kind.name, *(f"{SIGNS[key]} {bound}" for key, bound in self.bounds.items())]
        if self.late:
            parts.append("late")
        return ", ".join(parts if self.required else [*parts, f"default={format_value(self.default)}"])

    def json_schema(self) -> dict[str, Any]:
        described = {**self.kind.schema(), "description": self.description}
        return described if self.required else {**described, "default": self.kind.encode(self.default)}


@contextmanager
def _as_opreg_error(problem: str) -> Iterator[None]:
    try:
        yield
    except OpregError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        kind = InvalidValueError if isinstance(error, LookupError | ValueError) else ArgumentError
        raise kind(f"{problem}: {error.args[0] if error.args else type(error).__name__}") from error


def format_value(value: Any) -> str:
    """Write an attribute's value on one line."""
    if isinstance(value, tuple):
        return f"({', '.join(map(format_value, value))}{',' * (len(value) == 1)})"
    if isinstance(value, np.dtype | enum.Enum):
        return repr(value.name)
    if isinstance(value, np.ndarray):
        elements = f" {value.ravel().tolist()}" if value.size <= 8 else ""
        return f"<{TensorType(value.shape, value.dtype)}{elements}>"
    return "<graph>" if is_subgraph(value) else repr(value)


def is_subgraph(value: object) -> bool:
    """A quicker `isinstance(value, Subgraph)`."""
    return hasattr(type(value), Subgraph.positional_structure.__name__)
