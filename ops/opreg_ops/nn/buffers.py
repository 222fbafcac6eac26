"""Ops on buffers that keep the latest part of a stream."""

import opreg
import opreg_ops as ops
from opreg import Attrs, Value, field, rules
from opreg_ops.helpers.traits import set_pattern

__all__ = ["FIFOBufferAttrs", "fifo_buffer"]


class FIFOBufferAttrs(Attrs, type_key="relay.attrs.FIFOBufferAttrs"):
    """Attributes of nn.fifo_buffer."""

    axis: int = field(default=0, doc="The axis that the entries move along.")


@opreg.composite(
    "nn.fifo_buffer",
    attrs=FIFOBufferAttrs,
    arguments={"data": "The new entries.", "buffer": "The earlier entries, the oldest first."},
    mirrors=["relay.nn.fifo_buffer", "relay.attrs.FIFOBufferAttrs"],
)
def fifo_buffer(attrs: FIFOBufferAttrs, data: Value, buffer: Value) -> Value:
    """Return a buffer with new entries at its end, and without as many of its oldest."""
    rules.same_dtype(data=data.type, buffer=buffer.type)
    axis = rules.axis(attrs.axis, buffer.ndim)
    rules.check_shape(data.type, "data", [*buffer.shape[:axis], "k", *buffer.shape[axis + 1 :]])
    new, room = data.shape[axis], buffer.shape[axis]
    rules.require(opreg.prove_le(new, room), f"data has {new} entries, but buffer holds only {room}")
    kept = ops.strided_slice(buffer, axes=[axis], begin=[new], end=[room])
    return ops.concat([kept, data], axis=axis).reshape(buffer.shape)


set_pattern("opaque", fifo_buffer)
