"""Op attributes: values that anyone may attach to an op, with priority levels and, if declared, a type."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, get_args

import attrs

from opreg.base.errors import ArgumentError, InvalidValueError, brief
from opreg.base.tables import Origin, Table, lock
from opreg.registry import plugins

if TYPE_CHECKING:
    from opreg.registry.op import AnyOp


@attrs.frozen
class OpAttr:
    """A declared op attribute. `declare_op_attr` describes the fields."""

    key: str
    annotation: Any
    doc: str
    default: "Callable[[AnyOp], Any] | None"

    def check(self, op: str, value: Any) -> None:
        if type(value) is self.annotation or (type(value) is str and value in get_args(self.annotation)):
            return
        import typeguard

        every_item = typeguard.CollectionCheckStrategy.ALL_ITEMS
        try:
            typeguard.check_type(value, self.annotation, collection_check_strategy=every_item)
        except typeguard.TypeCheckError as error:
            raise ArgumentError(f"{op}: the attribute {self.key!r} cannot be {brief(value)}: {error}") from None


_declared: Table[str, OpAttr] = Table()
# Every level is kept, so that taking back a failed plugin's value uncovers the one that it beat.
_levels: Table[tuple[str, str, int], Any] = Table()
_used_levels: dict[tuple[str, str], set[int]] = {}


def declare_op_attr(
    key: str, annotation: Any, *, doc: str = "", default: "Callable[[AnyOp], Any] | None" = None
) -> OpAttr:
    """Give an op attribute a type, which typeguard holds every value to.

    Args:
        key: The attribute's name, as in `op.set_attr(key, value)`.
        annotation: The type of its values, such as `int` or `Literal["fast", "slow"]`.
        doc: What the values mean.
        default: A function that gives the value for an op that has none set, or None.
    """
    if not isinstance(key, str) or not key:
        raise ArgumentError(f"an op attribute's key is a string that is not empty, got {brief(key)}")
    declared = OpAttr(key, annotation, doc, default)
    for (op, other_key, _), value in _levels.items():
        if other_key == key:
            declared.check(op, value)
    _declared.register(key, declared, f"the op attribute {key!r}")
    return declared


def list_op_attrs() -> list[OpAttr]:
    """Return the declared op attributes, sorted by key."""
    plugins.list_plugins()
    return [declared for _, declared in sorted(_declared.items())]


def _declaration(key: str) -> OpAttr | None:
    if _declared.get(key) is None:
        # The library declares its attributes when any of its namespaces loads.
        plugins.load_namespace(plugins.ROOT_NAMESPACE)
    return _declared.get(key)


def _entries(op: str, key: str) -> list[tuple[str, str, int]]:
    """List the entries for an op's key, lowest level first."""
    with lock:
        return [(op, key, n) for n in sorted(_used_levels.get((op, key), ())) if (op, key, n) in _levels.entries]


def set_attr(op: str, key: str, value: Any, plevel: int) -> None:
    if type(plevel) is not int or plevel <= 0:
        raise InvalidValueError(f"{op}: plevel must be an integer above 0, got {plevel!r}")
    if value is None:
        raise InvalidValueError(f"{op}: the attribute {key!r} cannot be None; reset_attr removes it")
    if (declared := _declaration(key)) is not None:
        declared.check(op, value)
    store_attr(op, key, value, plevel)


def store_attr(op: str, key: str, value: Any, plevel: int) -> None:
    """Set a value unchecked, and so without loading the library for its declarations."""
    with lock:
        if not any(level > plevel for _, _, level in _entries(op, key)):
            _levels.add((op, key, plevel), value, Origin.here(), f"{op}: the attribute {key!r} at plevel {plevel}")
            _used_levels.setdefault((op, key), set()).add(plevel)


def get_attr(op: "AnyOp", key: str) -> Any:
    with lock:
        if entries := _entries(op.name, key):
            return _levels.get(entries[-1])
    declared = _declaration(key)
    if declared is None or declared.default is None or (value := declared.default(op)) is None:
        return None
    declared.check(op.name, value)
    return value


def take_attr(op: str, key: str) -> dict[Any, Any]:
    with lock:
        return {entry: _levels.entries.pop(entry) for entry in _entries(op, key)}


def put_back(taken: dict[Any, Any]) -> None:
    with lock:
        _levels.entries.update(taken)
