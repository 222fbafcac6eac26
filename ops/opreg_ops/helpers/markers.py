"""Makes markers: ops that carry attributes for a compiler, and leave their tensor as it is."""

from collections.abc import Callable
from typing import Any

import opreg
from opreg import Attrs, Value, field
from opreg_ops.helpers.op_types import A, P, UnaryOp
from opreg_ops.helpers.traits import set_pattern


def hint_field(doc: str, **options: Any) -> Any:
    """Declare a field that only a compiler reads."""
    return field(doc=f"{doc} It has no effect on the result.", **options)


def marker(name: str, attrs: Callable[P, A], doc: str) -> UnaryOp[P, A]:
    """Register an identity op that carries attributes."""

    @opreg.composite(
        name,
        attrs=attrs,
        doc=f"{doc} The result is the input.",
        arguments={"data": "Any tensor."},
        mirrors=[f"relay.{name}", f"relay.attrs.{attrs.__name__}"],
    )
    def identity(attrs: Attrs, data: Value) -> Value:
        return data

    # A compiler must not fuse across it.
    set_pattern("opaque", identity)
    return identity


class VirtualDevice(Attrs, type_key="VirtualDevice"):
    """Where a tensor lives and its op runs. A field at its default is left open."""

    device_type_int: int = field(default=-1, ge=-1, doc="The DLPack device type, such as 1 for CPU and 2 for CUDA.")
    virtual_device_id: int = field(default=-1, ge=-1, doc="Which device of that type.")
    target: str | None = field(default=None, doc='The target to compile for, such as "llvm".')
    memory_scope: str = field(default="", doc='The memory area, such as "global".')


class OnDeviceAttrs(Attrs, type_key="relay.attrs.OnDeviceAttrs"):
    """Attributes of on_device."""

    virtual_device: VirtualDevice | str = hint_field("The device, or a name for it.", default="unconstrained")
    constrain_result: bool = hint_field("Whether the marker's result must be on the device.", default=False)
    constrain_body: bool = hint_field("Whether the marker's input must be on the device.", default=True)
