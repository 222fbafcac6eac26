"""What anyone may attach to an op after it is registered: values with priority levels, and kernels for targets."""

from collections.abc import Callable
from typing import Any

from opreg.base.errors import InvalidValueError, RegistrationError
from opreg.base.tables import Origin, Table, lock

_Slot = tuple[str, str]
# Every level is kept, so that taking back a failed plugin's value uncovers the one that it beat.
_levels: Table[tuple[str, str, int], Any] = Table()
_used_levels: dict[_Slot, set[int]] = {}

kernels: Table[_Slot, Callable[..., Any]] = Table()


def _keys(op: str, key: str) -> list[tuple[str, str, int]]:
    """List the entries for an op's key, lowest level first."""
    with lock:
        return [(op, key, n) for n in sorted(_used_levels.get((op, key), ())) if (op, key, n) in _levels.entries]


def set_attr(op: str, key: str, value: Any, plevel: int) -> None:
    if type(plevel) is not int or plevel <= 0:
        raise InvalidValueError(f"{op}: plevel must be an integer above 0, got {plevel!r}")
    if value is None:
        raise InvalidValueError(f"{op}: the attribute {key!r} cannot be None; reset_attr removes it")
    with lock:
        if not any(level > plevel for _, _, level in _keys(op, key)):
            _levels.add((op, key, plevel), value, Origin.here(), f"{op}: the attribute {key!r} at plevel {plevel}")
            _used_levels.setdefault((op, key), set()).add(plevel)


def get_attr(op: str, key: str, default: Any) -> Any:
    with lock:
        keys = _keys(op, key)
        return _levels.get(keys[-1]) if keys else default


def take_attr(op: str, key: str) -> dict[Any, Any]:
    with lock:
        return {entry: _levels.entries.pop(entry) for entry in _keys(op, key)}


def put_back(taken: dict[Any, Any]) -> None:
    with lock:
        _levels.entries.update(taken)


def add_kernel(op: str, target: str, kernel: Callable[..., Any]) -> None:
    if not isinstance(target, str) or not target:
        raise RegistrationError(f"{op}: a target's name is a string that is not empty, got {target!r}")
    kernels.add((op, target), kernel, Origin.here(kernel), f"{op}: a kernel for the target {target!r}")
