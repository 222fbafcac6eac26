"""Ops on buffers that keep the latest part of a stream."""

import numpy as np

import opreg
from opreg import Attrs, TensorType, field, rules

__all__ = ["FIFOBufferAttrs", "fifo_buffer"]


class FIFOBufferAttrs(Attrs, type_key="relay.attrs.FIFOBufferAttrs"):
    """Attributes of nn.fifo_buffer."""

    axis: int = field(default=0, doc="The axis that the entries move along.")


def infer_fifo_buffer(attrs: FIFOBufferAttrs, data: TensorType, buffer: TensorType) -> TensorType:
    rules.same_dtype(data=data, buffer=buffer)
    axis = rules.axis(attrs.axis, buffer.rank)
    rules.check_shape(data, "data", [*buffer.shape[:axis], "k", *buffer.shape[axis + 1 :]])
    new, room = data.shape[axis], buffer.shape[axis]
    rules.require(opreg.prove_le(new, room), f"data has {new} entries, but buffer holds only {room}")
    return buffer


@opreg.register_op(
    "nn.fifo_buffer",
    attrs=FIFOBufferAttrs,
    infer=infer_fifo_buffer,
    arguments={"data": "The new entries.", "buffer": "The earlier entries, the oldest first."},
    mirrors=["relay.nn.fifo_buffer", "relay.attrs.FIFOBufferAttrs"],
)
def fifo_buffer(attrs: FIFOBufferAttrs, data: np.ndarray, buffer: np.ndarray) -> np.ndarray:
    """Return a buffer with new entries at its end, and without as many of its oldest."""
    _, kept = np.split(buffer, [data.shape[attrs.axis]], attrs.axis)
    return np.concatenate([kept, data], attrs.axis)
