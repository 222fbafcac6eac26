"""The base class of all attributes."""

import inspect
import sys
import typing
from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self, TextIO, dataclass_transform

import attrs

from opreg.attrs.fields import MISSING, Declaration, FieldInfo, field, format_value, is_declaration, is_subgraph
from opreg.attrs.structural import key_of
from opreg.base.errors import ArgumentError, FrozenError, OpregError, RegistrationError, brief, suggest
from opreg.base.tables import Origin, Table, lock

classes: "Table[str, type[Attrs]]" = Table()


class FrozenAttrsError(FrozenError, attrs.exceptions.FrozenInstanceError):
    def __init__(self, message: str) -> None:
        self.args = (message,)


@dataclass_transform(kw_only_default=True, frozen_default=True, eq_default=False, field_specifiers=(field, attrs.field))
class Attrs:
    """A frozen, keyword-only record whose fields are checked, normalised and open to reflection.

    `attrs.field` declares a field too, with validators, a converter, and a description as `metadata={"doc": ...}`.
    A subclass may define `__attrs_post_init__` to check fields against each other.

    >>> class Scale(Attrs):
    ...     factor: float = field(default=1.0, gt=0, doc="What to multiply by.")
    >>> Scale(factor=2)
    Scale(factor=2.0)
    """

    type_key: ClassVar[str] = "opreg.Attrs"
    class_doc: ClassVar[str] = "No attributes."
    """The class's own docstring. `__doc__` adds the fields."""
    _fields: ClassVar[dict[str, FieldInfo]] = {}
    _converters: ClassVar[dict[str, Callable[[Any], Any]]] = {}
    _validated: ClassVar[list[FieldInfo]] = []
    _defaults: ClassVar[dict[str, Any]] = {}
    _check: ClassVar[Callable[[Any], None] | None] = None

    def __init_subclass__(cls, type_key: str | None = None) -> None:
        cls.type_key = type_key or f"{cls.__module__}.{cls.__qualname__}"
        inherited = (base._fields for base in reversed(cls.__mro__[1:]) if issubclass(base, Attrs))
        cls._fields = {name: info for fields in inherited for name, info in fields.items()} | _own_fields(cls)
        cls._converters = {
            name: info.convert if info.attribute else info.kind.convert for name, info in cls._fields.items()
        }
        cls._validated = [info for info in cls._fields.values() if info.attribute and info.attribute.validator]
        cls._defaults = {name: info.default for name, info in cls._fields.items() if not info.required}
        cls._check = getattr(cls, "__attrs_post_init__", None)
        cls.class_doc = inspect.cleandoc(cls.__doc__ or "")
        cls.__doc__ = f"{cls.class_doc}\n\n{cls.doc_string()}".strip()
        # attrs supplies reflection alone: compiling methods for each class would be most of the cost of an import.
        these = {name: _reflected(info) for name, info in cls._fields.items()}
        attrs.define(
            these=these, kw_only=True, slots=False, init=False, repr=False, eq=False, on_setattr=attrs.setters.NO_OP
        )(cls)
        _register(cls)

    if not TYPE_CHECKING:

        def __init__(self, /, *args, **given):
            if args:
                raise ArgumentError(f"{type(self).__name__} takes keywords only, got {brief(args)}")
            values, converters = self.__dict__, self._converters
            values.update(self._defaults)
            try:
                for name, value in given.items():
                    if name not in values or value is not values[name]:  # A default was checked already.
                        values[name] = converters[name](value)
            except (KeyError, OpregError):
                raise self._first_fault(given) from None
            if len(values) < len(converters):
                raise self._first_fault(given)
            for info in self._validated:
                try:
                    info.validate(self)
                except OpregError as error:
                    raise _in_field(error, type(self), info.name) from error.__cause__
            if self._check is not None:
                self._check()

        class _Signature:
            def __get__(self, instance, owner):
                empty, keyword = inspect.Parameter.empty, inspect.Parameter.KEYWORD_ONLY
                defaults = {name: empty if info.required else info.default for name, info in owner._fields.items()}
                return inspect.Signature(
                    [inspect.Parameter(name, keyword, default=defaults[name]) for name in defaults]
                )

        __signature__ = _Signature()

    @classmethod
    def partly_checked(cls, given: Mapping[str, Any], unchecked: Mapping[str, Any]) -> Self:
        """Build attrs for a shape rule, with some values left as they are, and no check across fields."""
        if fault := cls._first_fault(given, unchecked):
            raise fault
        self = cls.__new__(cls)
        self.__dict__.update(cls._defaults, **{name: cls._converters[name](given[name]) for name in given}, **unchecked)
        return self

    @classmethod
    def _first_fault(cls, given: Mapping[str, Any], unchecked: Container[str] = ()) -> OpregError | None:
        """Find what is wrong with some keywords: with the fields in order, as TVM does, and then any unknown key."""
        strays = [f"{brief(key)}{suggest(key, cls._fields)}" for key in given if key not in cls._fields][:1]
        for name, info in cls._fields.items():
            if name in given:
                try:
                    info.convert(given[name])
                except OpregError as error:
                    return _in_field(error, cls, name)
            elif info.required and name not in unchecked:
                hint = "".join(f"; there is no field {stray}" for stray in strays)
                return ArgumentError(f"{cls.__name__}.{name} is required ({info.type_info}){hint}")
        if not strays:
            return None
        return ArgumentError(f"{cls.__name__}({', '.join(cls._fields)}) has no field {strays[0]}")

    @classmethod
    def init_by_packed_args(cls, args: Sequence[Any], allow_unknown: bool = False) -> Self:
        """Build from a flat list of keys and values. A key given twice is an error."""
        keys = list(args[::2])
        if len(args) % 2 or not all(isinstance(key, str) for key in keys):
            raise ArgumentError(f"{cls.__name__} needs a string key before each value, got {brief(args)}")
        given = dict(zip(keys, args[1::2]))
        if len(given) < len(keys):
            raise ArgumentError(f"{cls.__name__} got {next(key for key in keys if keys.count(key) > 1)!r} twice")
        return cls(**{key: value for key, value in given.items() if not allow_unknown or cls._accepts(key)})

    @classmethod
    def _accepts(cls, name: str) -> bool:
        return name in cls._fields

    @classmethod
    def init_by_seq(cls, *args: Any) -> Self:
        """Build from keys and values in turn."""
        return cls.init_by_packed_args(args)

    @classmethod
    def list_field_info(cls) -> list[FieldInfo]:
        """Describe the fields, in order."""
        return list(cls._fields.values())

    @classmethod
    def doc_string(cls) -> str:
        """Return what `print_doc_string` writes."""
        return "".join(
            f"{info.name} : {info.type_info}\n" + (f"    {info.description}\n" if info.description else "")
            for info in cls._fields.values()
        )

    @classmethod
    def print_doc_string(cls, file: TextIO | None = None) -> None:
        """Print each field's name, type and description."""
        print(cls.doc_string(), end="", file=file)

    def field_values(self) -> dict[str, Any]:
        """Return the fields' values by name, in order."""
        return {name: self.__dict__[name] for name in self._fields}

    def non_default_values(self) -> dict[str, Any]:
        """Return the values of the fields that are required or differ from their defaults."""
        defaults, values = self._defaults, self.field_values().items()
        return {
            name: value for name, value in values if name not in defaults or key_of(value) != key_of(defaults[name])
        }

    def visit_attrs(self, visit: Callable[[str, Any], object]) -> None:
        """Call `visit(name, value)` for each field."""
        for name, value in self.field_values().items():
            visit(name, value)

    def visit_non_default_attrs(self, visit: Callable[[str, Any], object]) -> None:
        """Call `visit(name, value)` for each field that is required or differs from its default."""
        for name, value in self.non_default_values().items():
            visit(name, value)

    def to_dict(self) -> dict[str, Any]:
        """Return every field as a JSON value."""
        return {name: info.kind.encode(self.__dict__[name]) for name, info in self._fields.items()}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """Build from JSON values. A field that is left out takes its default."""
        return cls(**cls.decode_fields(data))

    @classmethod
    def decode_fields(cls, data: Mapping[str, Any]) -> dict[str, Any]:
        """Turn JSON values for some of the fields into keyword arguments."""
        if not isinstance(data, Mapping) or not all(isinstance(name, str) for name in data):
            raise ArgumentError(f"{cls.__name__} needs an object of fields, got {brief(data)}")
        given = dict(data)
        for name in given.keys() & cls._fields:
            try:
                given[name] = cls._fields[name].kind.decode(given[name])
            except OpregError as error:
                raise _in_field(error, cls, name) from None
        return given

    @classmethod
    def json_schema(cls) -> dict[str, Any]:
        """Return the JSON Schema (2020-12) of what `from_dict` takes."""
        return {
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "title": cls.type_key,
            "description": cls.class_doc,
            "type": "object",
            "properties": {name: info.json_schema() for name, info in cls._fields.items()},
            "required": [name for name, info in cls._fields.items() if info.required],
            "additionalProperties": False,
        }

    def structure(self) -> dict[str, Any]:
        """Return what structural comparison looks at."""
        return {"type_key": self.type_key} | {name: _positional(value) for name, value in self.field_values().items()}

    def structural_key(self) -> Hashable:
        if "__key" not in self.__dict__:
            self.__dict__["__key"] = key_of(self.structure())
        key: Hashable = self.__dict__["__key"]
        return key

    def __eq__(self, other: object) -> bool:
        return self.structural_key() == other.structural_key() if isinstance(other, Attrs) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.structural_key())

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={format_value(value)}" for name, value in self.field_values().items())
        return f"{type(self).__name__}({fields})"

    def _repr_html_(self) -> str:
        from opreg.attrs.display import to_html

        return to_html(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (type(self), self.field_values())

    def _refuse_change(self, name: str, value: object = None) -> NoReturn:
        raise FrozenAttrsError(f"{type(self).__name__} is frozen; attrs.evolve(a, {name}=...) makes a changed copy")

    if not TYPE_CHECKING:
        __setattr__ = __delattr__ = _refuse_change


attrs.define(these={}, slots=False, init=False, repr=False, eq=False, on_setattr=attrs.setters.NO_OP)(Attrs)
classes.add(Attrs.type_key, Attrs, Origin.here(Attrs), "Attrs")


def _reflected(info: FieldInfo) -> Any:
    parts = ("validator", "converter", "metadata") if info.attribute else ()
    return attrs.field(default=info.default, alias=info.name, **{part: getattr(info.attribute, part) for part in parts})


def _rebuild(cls: type[Attrs], values: dict[str, Any]) -> Attrs:
    return cls(**values)


def _positional(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_positional, value))
    return value.positional_structure() if is_subgraph(value) else value


def _in_field(error: OpregError, cls: type, name: str) -> OpregError:
    joint = " " if str(error).startswith(("needs ", "must ", "cannot ", "is ")) else ": "
    error.args = (f"{cls.__name__}.{name}{joint}{error}",)
    return error


def _own_fields(cls: type[Attrs]) -> dict[str, FieldInfo]:
    annotations = inspect.get_annotations(cls)
    if any(isinstance(annotation, str) for annotation in annotations.values()):
        # The frame that holds the class statement also sees what a function has defined locally.
        frame = sys._getframe(2)
        holder = type("Holder", (), {"__annotations__": annotations})
        try:
            annotations = typing.get_type_hints(holder, frame.f_globals, dict(frame.f_locals), include_extras=True)
        except NameError as error:
            raise ArgumentError(f"{cls.__name__} has an annotation that cannot be resolved: {error}") from None
    for name, value in vars(cls).items():
        if name not in annotations and (is_declaration(value) or name in cls._fields):
            raise ArgumentError(f"{cls.__name__}.{name} needs a type annotation")
    fields = {}
    for name, annotation in annotations.items():
        if ClassVar in (annotation, typing.get_origin(annotation)):
            continue
        if name.startswith("_") or hasattr(Attrs, name):
            raise ArgumentError(f"{cls.__name__}.{name}: Attrs keeps that name for itself")
        given = vars(cls).get(name, MISSING)
        try:
            fields[name] = FieldInfo.declared(name, annotation, Declaration.of(name, given))
        except OpregError as error:
            raise _in_field(error, cls, name) from None
        if given is not MISSING:
            delattr(cls, name)
    return fields


def _register(cls: type[Attrs]) -> None:
    origin = Origin.here(cls)
    with lock:
        # The same class statement may run again: in a reloaded module, a notebook cell or a function.
        earlier = classes.entries.get(cls.type_key)
        if earlier and earlier[1].definition != origin.definition:
            raise RegistrationError(f"the type key {cls.type_key!r} is already registered, at {earlier[1].place}")
        classes.entries[cls.type_key] = cls, origin
