"""Attributes of Relay's lowered programs. They describe memory and calls, so no op computes with them."""

import numpy as np

import opreg
from opreg import Attrs, DictAttrs, field
from opreg_ops.helpers.markers import VirtualDevice

__all__ = ["AllocStorageAttrs", "AllocTensorAttrs", "CallLoweredAttrs", "ReshapeTensorAttrs", "ShapeFuncAttrs"]


class AllocStorageAttrs(Attrs, type_key="relay.attrs.AllocStorageAttrs"):
    """Attributes of a request for raw memory."""

    dtype: opreg.DType = field(default="float32", doc="The dtype that the memory is likely to hold.")
    virtual_device: VirtualDevice | str = field(doc="The device to allocate on, or a name for it.")


class AllocTensorAttrs(Attrs, type_key="relay.attrs.AllocTensorAttrs"):
    """Attributes of a tensor placed in allocated memory."""

    dtype: opreg.DType = field(default="float32", doc="The tensor's dtype.")
    const_shape: np.ndarray | None = field(doc="The shape as a constant vector, or None if it is computed.")
    assert_shape: opreg.Shape = field(doc="The shape that type inference takes the tensor to have.")


class CallLoweredAttrs(Attrs, type_key="relay.attrs.CallLoweredAttrs"):
    """Attributes of a call to a function that is already lowered."""

    metadata: DictAttrs = field(default=DictAttrs(), doc="Anything that later passes should know about the call.")


class ReshapeTensorAttrs(Attrs, type_key="relay.attrs.ReshapeTensorAttrs"):
    """Attributes of the virtual machine's reshape."""

    newshape: opreg.Shape = field(doc="The shape of the result.")


class ShapeFuncAttrs(Attrs, type_key="relay.attrs.ShapeFuncAttrs"):
    """Attributes of a function that computes a shape at run time."""

    is_input: tuple[int, ...] = field(ge=0, le=1, doc="For each argument, 1 to pass its data and 0 to pass its shape.")
