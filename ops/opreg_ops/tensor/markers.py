"""Markers for Relay's compiler passes, which leave their tensor as it is."""

from opreg import Attrs, field
from opreg_ops.helpers.markers import OnDeviceAttrs, VirtualDevice, hint_field, marker

__all__ = ["DebugAttrs", "DeviceCopyAttrs", "OnDeviceAttrs", "VirtualDevice", "debug", "device_copy", "on_device"]


class DeviceCopyAttrs(Attrs, type_key="relay.attrs.DeviceCopyAttrs"):
    """Attributes of device_copy."""

    src_virtual_device: VirtualDevice | str = hint_field("The device that holds the input, or a name for it.")
    dst_virtual_device: VirtualDevice | str = hint_field("The device that holds the result, or a name for it.")


class DebugAttrs(Attrs, type_key="relay.attrs.DebugAttrs"):
    """Attributes of debug."""

    debug_func: str | None = field(
        default=None, doc="The name of the function that Relay's interpreter would call. opreg calls nothing."
    )


on_device = marker("on_device", OnDeviceAttrs, "Mark the device that a tensor belongs on.")
device_copy = marker("device_copy", DeviceCopyAttrs, "Mark a copy between devices.")
debug = marker("debug", DebugAttrs, "Mark a breakpoint.")
