"""Rewrites a product of windows that lie mostly in padding, as widely dilated ones do, to leave the padding out."""

import itertools
import math
from collections.abc import Callable, Sequence

import opreg
import opreg_ops as ops
from opreg import Node, Value, rules
from opreg_ops.helpers.subscripts import spelled_out
from opreg_ops.helpers.window import Slide

# Each tap takes a product and a pass over the result. That pays for few taps that sum many terms and skip much.
_TAPS, _TERMS, _LIVE_SHARE = 27, 64, 2 / 3

_Tap = tuple[int, slice, slice]
"""What `Slide.taps` yields."""


def without_padding(product: Node, is_finite: Callable[[Value], bool]) -> list[Node] | None:
    """Return the nodes that give an einsum of zero-padded windows and weights as a sum over taps, if that saves much.

    `is_finite` says whether weights are sure to give zero where they meet the padding.
    """
    if len(product.operands) != 2 or product.outputs[0].dtype != "float32":
        return None
    windows, weights = product.operands
    if (found := _taps_of(windows)) is None:
        return None
    x, axes = found
    rank = len(axes)
    (left, right), kept = spelled_out(product.fixed_attrs["subscripts"], [windows.ndim, weights.ndim])
    places, taps = left[-2 * rank : -rank], left[-rank:]
    is_convolution = kept.endswith(places) and right.endswith(taps) and not ({*places} & {*right} or {*taps} & {*kept})
    if not is_convolution or weights.type.static_shape is None or weights.shape[-rank:] != windows.shape[-rank:]:
        return None
    terms = math.prod(int(size) for letter, size in zip(right[:-rank], weights.shape) if letter not in kept)
    live = math.prod(sum(outputs.stop - outputs.start for _, outputs, _ in axis) for axis in axes)
    whole = math.prod(map(int, windows.shape[-2 * rank :]))
    if terms < _TERMS or math.prod(map(len, axes)) > _TAPS or not 0 < live <= whole * _LIVE_SHARE:
        return None
    if not is_finite(weights):
        return None

    def term(tap: Sequence[_Tap]) -> Value:
        at, outputs, cells = zip(*tap)
        part = ops.einsum([x[..., *cells], weights[..., *at]], subscripts=f"{left[:-rank]},{right[:-rank]}->{kept}")
        widths = [0, 0] * (part.ndim - rank)
        for reached, count in zip(outputs, windows.shape[-2 * rank :]):
            widths += [reached.start, int(count) - reached.stop]
        return ops.nn.pad(part, pad_width=widths)

    first, *others = map(term, itertools.product(*axes))
    return opreg.passes.nodes_between([sum(others, first)], [x, weights])


def _taps_of(windows: Value) -> tuple[Value, list[list[_Tap]]] | None:
    """Return the data that was padded with zeros for some windows, and for each of their axes the taps that meet it."""
    sliding = windows.producer
    if sliding is None or sliding.op is not ops.sliding_window or sliding.late or sliding.attr_dims:
        return None
    pad = sliding.operands[0].producer
    if pad is None or pad.op is not ops.nn.pad or pad.late or pad.attr_dims:
        return None
    [x], attrs, widths = pad.operands, sliding.attrs, pad.attrs.pad_width
    first, rank = rules.axis(attrs.axis, x.ndim), len(attrs.strides)
    if (pad.attrs.pad_mode, pad.attrs.pad_value) != ("constant", 0) or any(widths[: 2 * first]):
        return None
    if first + rank != x.ndim or not all(isinstance(size, int) for size in x.shape[first:]):
        return None
    dilation, before, after = attrs.dilation or [1] * rank, widths[2 * first :: 2], widths[2 * first + 1 :: 2]
    slides = map(Slide, attrs.window_shape, attrs.strides, dilation, before, after)
    return x, [list(slide.taps(int(size))) for slide, size in zip(slides, x.shape[first:])]
