"""The annotations that fields use, and the kind that each stands for."""

import enum
import types
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Generic, Literal, Protocol, TypeAlias, TypeVar, Union, overload
from typing import get_args as arguments_of
from typing import get_origin as origin_of

import numpy as np
from numpy.typing import DTypeLike

from opreg.attrs import containers, kinds
from opreg.attrs.structural import Subgraph
from opreg.attrs.tensors import TensorKind
from opreg.base.errors import ArgumentError
from opreg.shapes.dims import Dim, DimLike
from opreg.shapes.types import TensorType

T = TypeVar("T")
SPREAD, LATE = "a single item stands for a tuple", "takes a graph value"

if TYPE_CHECKING:
    Stored = TypeVar("Stored")
    Given = TypeVar("Given")

    class _Field(Generic[Stored, Given]):
        """Lets a type checker accept one type for a field and read back another."""

        def __get__(self, instance: object, owner: object) -> Stored: ...
        def __set__(self, instance: object, value: Given) -> None: ...

    class _Edge(Protocol):
        @property
        def type(self) -> TensorType: ...

    class Late(Generic[T]):
        """`Late[T]` is a field that also takes a graph value, which a run computes."""

        @overload
        def __get__(self: "Late[_Field[Stored, Given]]", instance: object, owner: object) -> Stored: ...
        @overload
        def __get__(self, instance: object, owner: object) -> T: ...
        def __get__(self, instance: object, owner: object) -> Any: ...
        def __set__(
            self, instance: object, value: T | _Edge | np.ndarray | float | Dim | Sequence[Any] | None
        ) -> None: ...

    Pair: TypeAlias = _Field[tuple[T, T], T | Sequence[T]]
    """Two items, for which a single one may stand."""
    Several: TypeAlias = _Field[tuple[T, ...], T | Sequence[T]]
    """Any number of items, or a single one."""
    OptionalSeveral: TypeAlias = _Field[tuple[T, ...] | None, T | Sequence[T] | None]
    """`Several`, or None."""
    Shape: TypeAlias = _Field[tuple[DimLike, ...], DimLike | str | Sequence[DimLike | str]]
    """Several dims, of which a string names one."""
    DType: TypeAlias = _Field[np.dtype[Any], DTypeLike]
    """A dtype, which may be given by its name."""
    OptionalDType: TypeAlias = _Field[np.dtype[Any] | None, DTypeLike | None]
    """A dtype, or None."""
else:
    # Reflection reads these.
    Late = Annotated[T, LATE]
    Pair = Annotated[tuple[T, T], SPREAD]
    Several = Annotated[tuple[T, ...], SPREAD]
    OptionalSeveral = Several[T] | None
    Shape = Several[DimLike]
    DType = np.dtype
    OptionalDType = np.dtype | None


def is_late(annotation: Any) -> bool:
    if origin_of(annotation) is Annotated:
        return LATE in arguments_of(annotation)[1:]
    return origin_of(annotation) in (Union, types.UnionType) and any(map(is_late, arguments_of(annotation)))


class KindBuilder:
    """Chooses a field's kind from its annotation and the options of `field`, which reach inside tuples and unions."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.options = options
        self.unused = {name for name, value in options.items() if value}

    def option(self, name: str) -> Any:
        self.unused.discard(name)
        return self.options.get(name)

    def finish(self, annotation: Any) -> kinds.Kind:
        kind = self.build(annotation)
        if self.unused:
            raise ArgumentError(f"is {kind.name}, which cannot have {min(self.unused)}")
        return kind

    def build(self, annotation: Any, spread: bool = False) -> kinds.Kind:
        origin, args = origin_of(annotation), arguments_of(annotation)
        if origin is Annotated:
            return self.build(args[0], spread or SPREAD in args[1:])
        if origin in (Union, types.UnionType):
            return self.union(args)
        if origin is Literal:
            return kinds.ChoiceKind(args)
        if origin is tuple:
            if args[-1:] == (...,):
                lengths = self.option("lengths") if "lengths" in self.unused else None
                return containers.TupleKind(self.build(args[0]), lengths, spread)
            if len(set(args)) == 1:
                return containers.TupleKind(self.build(args[0]), (len(args),), spread)
            return containers.RecordKind([self.build(arg) for arg in args])
        return self.single(origin or annotation)

    def single(self, cls: Any) -> kinds.Kind:
        if cls in (int, float, Dim):
            return {int: kinds.IntKind, float: kinds.FloatKind, Dim: kinds.DimKind}[cls](self.option("bounds") or {})
        if cls is np.dtype:
            return kinds.DTypeKind(self.option("dtypes"))
        if cls is str and (axes := self.option("layout_of")):
            return kinds.LayoutKind(axes)
        if cls in (bool, str, np.ndarray):
            return {bool: kinds.BoolKind, str: kinds.StrKind, np.ndarray: TensorKind}[cls]()
        if isinstance(cls, type):
            if issubclass(cls, enum.Enum):
                return kinds.EnumKind(cls)
            if hasattr(cls, "type_key"):
                return containers.NestedKind(cls)
            if issubclass(cls, Subgraph):
                return containers.GraphKind(cls)
        raise ArgumentError(
            f"cannot be {cls!r}; a field is a bool, int, float, str, Literal, Enum, dtype, dim, ndarray, Attrs or "
            "Graph, or a tuple or union of those"
        )

    def union(self, args: Sequence[Any]) -> kinds.Kind:
        # A dim covers an int, and an int goes before a float so that it stays one.
        options = [arg for arg in args if arg is not types.NoneType and not (arg is int and Dim in args)]
        members = [self.build(arg) for arg in sorted(options, key=lambda arg: arg not in (int, Dim))]
        nested = [member for member in members if isinstance(member, containers.NestedKind)]
        if len(nested) > 1:
            members = [member for member in members if member not in nested] + [containers.TaggedKind(nested)]
        kind = members[0] if len(members) == 1 else containers.UnionKind(members)
        return containers.OptionalKind(kind) if types.NoneType in args else kind
