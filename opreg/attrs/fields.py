"""Declares fields, and describes them."""

import enum
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np

from opreg.attrs.annotations import KindBuilder, is_late
from opreg.attrs.kinds import SIGNS, Kind
from opreg.attrs.structural import Subgraph
from opreg.shapes.types import TensorType

MISSING: Any = attrs.NOTHING


class Declaration(NamedTuple):
    default: Any = MISSING
    doc: str = ""
    options: Mapping[str, Any] = {}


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

    @classmethod
    def declared(cls, name: str, annotation: Any, declaration: Declaration) -> "FieldInfo":
        kind = KindBuilder(declaration.options).finish(annotation)
        default = MISSING if declaration.default is MISSING else kind.convert(declaration.default)
        return cls(name, kind, declaration.doc, default, declaration.options.get("bounds", {}), is_late(annotation))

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
