"""The geometry of a window that slides over any number of spatial axes."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

import opreg
from opreg import rules

Tile = tuple[slice, ...]

# An int or, in a shape rule, a symbolic dim.
Size = Any

# Sums of a few distances below this one stay within int64.
_FAR = 2**61


class Slide(NamedTuple):
    """How a window moves along one axis: at output `o`, tap `t` reads cell `o*stride + t*dilation - begin`.

    `begin` and `end` are the padding; a negative one crops. With `ceil_mode` a last window may hang over the end
    padding, unless it would start beyond the data. (For a ceiling with no such proviso, add `stride - 1` to `end`.)
    """

    kernel: Size
    stride: int = 1
    dilation: int = 1
    begin: Size = 0
    end: Size = 0
    ceil_mode: bool = False

    @property
    def span(self) -> Size:
        """The distance from the first tap to the last, both included."""
        return (self.kernel - 1) * self.dilation + 1

    def output_size(self, size: Size) -> Size:
        """Return the number of window positions, or raise ShapeError if the window is over a stride too long."""
        if any(isinstance(length, int) and length > _FAR for length in (self.span, self.begin, self.end)):
            raise opreg.ShapeError(f"a window of {self.span} with padding {self.begin} and {self.end} is too long")
        # TVM and ONNX give an empty result where their formula comes to 0, as it does for an empty image.
        excess = self.span - self.begin - self.end - self.ceil_mode * (self.stride - 1) - size
        return 0 if isinstance(excess, int) and 0 < excess <= self.stride else rules.window_count(size, *self)

    def without_ceil_mode(self, size: Size) -> "Slide":
        """Return a slide with the same positions, whose end padding holds the last of them."""
        if not self.ceil_mode:
            return self
        end = self.resized(self.output_size(size), size).end
        return self._replace(end=opreg.dim_max(end, 0), ceil_mode=False)

    def resized(self, count: Size, size: Size) -> "Slide":
        """Return the slide whose end padding, which may be negative, ends just where `count` positions do."""
        return self._replace(end=self.end + self.transposed_size(count) - size, ceil_mode=False)

    def transposed_size(self, size: Size) -> Size:
        """Return the smallest input size that has `size` window positions."""
        return (size - 1) * self.stride + self.span - self.begin - self.end

    def taps(self, size: int) -> Iterator[tuple[int, slice, slice]]:
        """Yield each tap that meets the data, with the outputs at which it does and the cells that it reads there."""
        count = self.output_size(size)
        tried: Sequence[int] = range(self.kernel)
        if self.kernel > count * size:
            # Most taps only ever read padding.
            starts = (output * self.stride - self.begin for output in range(count))
            runs = (tried[max(-(at // self.dilation), 0) : max(-((at - size) // self.dilation), 0)] for at in starts)
            tried = sorted(set().union(*runs))
        for tap in tried:
            offset = tap * self.dilation - self.begin
            first, stop = max(-(offset // self.stride), 0), min((size - 1 - offset) // self.stride + 1, count)
            if first < stop:
                cells = slice(first * self.stride + offset, (stop - 1) * self.stride + offset + 1, self.stride)
                yield tap, slice(first, stop), cells

    def taps_between(self, size: int, low: int, high: int) -> tuple[np.ndarray, np.ndarray]:
        """Return, for each output, the first cell in `range(low, high)` that it reads and how many of them it reads."""
        # A step that is cut here is never taken.
        stride, dilation = min(self.stride, 3 * _FAR), min(self.dilation, 3 * _FAR)
        starts = np.arange(self.output_size(size)) * stride - self.begin
        first = np.maximum(-((starts - low) // dilation), 0)
        stop = np.minimum(-((starts - high) // dilation), self.kernel)
        return starts + first * dilation, np.maximum(stop - first, 0)

    def part(self, size: int, outputs: slice) -> tuple[slice, "Slide"]:
        """Return the cells that a run of outputs reads, and the slide that gives just those outputs from them."""
        low = outputs.start * self.stride - self.begin
        length = (outputs.stop - outputs.start - 1) * self.stride + self.span
        start = max(low, 0)
        held = max(min(low + length, size) - start, 0)
        begin = min(start - low, length)
        return slice(start, start + held), Slide(self.kernel, self.stride, self.dilation, begin, length - held - begin)


class Window(NamedTuple):
    """A `Slide` for each spatial axis. The methods that give shapes take symbolic sizes too.

    >>> Window.of((3, 3), strides=(2, 2), padding=(1, 1, 1, 1)).output_shape((224, 7))
    (112, 4)
    """

    slides: tuple[Slide, ...]

    @classmethod
    def of(
        cls,
        kernel: Sequence[Size],
        strides: Sequence[int] | None = None,
        dilation: Sequence[int] | None = None,
        padding: Sequence[Size] | None = None,
        ceil_mode: bool = False,
    ) -> "Window":
        """Make a window; `padding` lists every axis's beginning and then every end, as in ONNX and TVM."""
        rank = len(kernel)
        ones, padding = (1,) * rank, padding or (0,) * (2 * rank)
        axes = zip(kernel, strides or ones, dilation or ones, padding[:rank], padding[rank:], strict=True)
        return cls(tuple(Slide(*axis, ceil_mode) for axis in axes))

    @property
    def kernel(self) -> tuple[Size, ...]:
        """The number of taps along each axis."""
        return tuple(slide.kernel for slide in self.slides)

    @property
    def strides(self) -> tuple[int, ...]:
        """How far it moves along each axis."""
        return tuple(slide.stride for slide in self.slides)

    @property
    def dilation(self) -> tuple[int, ...]:
        """The distance between its taps along each axis."""
        return tuple(slide.dilation for slide in self.slides)

    @property
    def tap_axes(self) -> tuple[int, ...]:
        """The axes of the taps in a tensor of windows, which are its last."""
        return tuple(range(-len(self.slides), 0))

    @property
    def padding(self) -> tuple[Size, ...]:
        """The padding in the form that `of` takes."""
        return (*(slide.begin for slide in self.slides), *(slide.end for slide in self.slides))

    def dense_axes(self) -> list[int]:
        """List the axes with several taps, if it goes cell by cell along all, as Winograd's transform needs."""
        if any(slide.stride != 1 or slide.dilation != 1 for slide in self.slides):
            return []
        return [axis for axis, slide in enumerate(self.slides) if slide.kernel != 1]

    def output_shape(self, sizes: Sequence[Size]) -> tuple[Size, ...]:
        """Return the number of window positions along each axis."""
        return tuple(slide.output_size(size) for slide, size in zip(self.slides, sizes, strict=True))

    def fitted_shape(self, sizes: Sequence[Size]) -> tuple[Size, ...]:
        """Return `output_shape`, but raise ShapeError for any window that does not fit."""
        return tuple(rules.window_count(size, *slide) for slide, size in zip(self.slides, sizes, strict=True))

    def same_shape(self, sizes: Sequence[Size]) -> tuple[Size, ...]:
        """Return the `output_shape` after `same`, which the strides alone decide."""
        return tuple(opreg.ceil_div(size, slide.stride) for slide, size in zip(self.slides, sizes, strict=True))

    def transposed_shape(self, sizes: Sequence[Size]) -> tuple[Size, ...]:
        """Return the smallest input shape whose `output_shape` is `sizes`."""
        return tuple(slide.transposed_size(size) for slide, size in zip(self.slides, sizes, strict=True))

    def with_positions_as_taps(self, counts: Sequence[Size], sizes: Sequence[Size]) -> "Window":
        """Return the window over `sizes` whose taps are this one's `counts` positions, and its positions the taps."""
        slides = zip(map(Slide.resized, self.slides, counts, sizes), counts)
        return Window(tuple(Slide(count, s.dilation, s.stride, s.begin, s.end) for s, count in slides))

    def same(self, sizes: Sequence[Size], *, lower: bool = False) -> "Window":
        """Pad this window to give `ceil(size / stride)` outputs; an odd cell goes last, or first if `lower`."""
        slides = []
        for slide, size in zip(self.slides, sizes, strict=True):
            less, more = rules.same_padding(size, slide.kernel, slide.stride, slide.dilation)
            slides.append(Slide(slide.kernel, slide.stride, slide.dilation, *((more, less) if lower else (less, more))))
        return Window(tuple(slides))

    def taps(self, sizes: Sequence[int]) -> Iterator[tuple[tuple[int, ...], Tile, Tile]]:
        """Yield `(tap, outputs, cells)` in row-major order of taps: `cells` is what `tap` reads for `outputs`.

        Padding is left out, so neither tile reaches into it.
        """
        for axes in itertools.product(*(slide.taps(size) for slide, size in zip(self.slides, sizes, strict=True))):
            tap, outputs, cells = zip(*axes)
            yield tap, outputs, cells

    def positions(self, sizes: Sequence[int]) -> Iterator[tuple[Tile, Tile]]:
        """Yield `(output, cells)` in row-major order, for each window position that meets the data."""
        axes = []
        for slide, size in zip(self.slides, sizes, strict=True):
            runs = enumerate(zip(*(array.tolist() for array in slide.taps_between(size, 0, size))))
            step = slide.dilation
            axes.append([(slice(at, at + 1), slice(first, first + n * step, step)) for at, (first, n) in runs if n])
        for pairs in itertools.product(*axes):
            output, cells = zip(*pairs)
            yield output, cells

    def counts(self, sizes: Sequence[int], *, begin: bool = False, end: bool = False) -> np.ndarray:
        """Count the cells of each window position, with those in the `begin` and `end` padding if asked.

        What `ceil_mode` lets hang over the end padding never counts.
        """
        along = [
            slide.taps_between(size, -slide.begin * begin, size + slide.end * end)[1]
            for slide, size in zip(self.slides, sizes, strict=True)
        ]
        if math.prod(int(counts.max(initial=0)) for counts in along) > _FAR:
            raise opreg.ShapeError(f"a window of {self.kernel} has too many cells to count")
        return np.asarray(math.prod(np.ix_(*along)))

    def part(self, sizes: Sequence[int], outputs: Tile) -> tuple[Tile, "Window"]:
        """Return the cells that a tile of outputs reads, and the window that gives just those outputs from them."""
        cells, slides = zip(*map(Slide.part, self.slides, sizes, outputs))
        return cells, Window(slides)

    def compact(self, data: np.ndarray, axis: int) -> tuple[np.ndarray, "Window"]:
        """Return data and a window that read the same values, without vast padding that the window steps over."""
        slides = list(self.slides)
        for index, slide in enumerate(self.slides, axis):
            size, padding = data.shape[index], max(slide.begin, 0) + max(slide.end, 0)
            if padding > size and padding > size + (length := slide.output_size(size) * slide.kernel):
                before, source = (slice(None),) * index, data
                data = _zeros([*data.shape[:index], length, *data.shape[index + 1 :]], data.dtype)
                for tap, outputs, cells in slide.taps(size):
                    data[*before, tap :: slide.kernel][*before, outputs] = source[*before, cells]
                slides[index - axis] = Slide(slide.kernel, slide.kernel)
        return data, Window(tuple(slides))

    def pad(self, data: np.ndarray, axis: int, dtype: np.dtype) -> np.ndarray:
        """Return row-major data of `dtype`, its spatial axes (from `axis` on) padded with zeros. Nothing is cropped."""
        if not any(slide.begin or slide.end for slide in self.slides):
            return np.ascontiguousarray(data, dtype)
        shape, inside = list(data.shape), [slice(None)] * data.ndim
        for index, slide in enumerate(self.slides, axis):
            inside[index] = slice(slide.begin, slide.begin + shape[index])
            shape[index] += slide.begin + slide.end
        padded = _zeros(shape, dtype)
        padded[tuple(inside)] = data
        return padded

    def view(self, padded: np.ndarray, axis: int) -> np.ndarray:
        """View the spatial axes (from `axis` on) of row-major, padded data as `(*outputs, *taps)`."""
        shape, steps, stop = list(padded.shape), list(padded.strides), axis + len(self.slides)
        for index, slide in enumerate(self.slides, axis):
            shape.insert(stop, slide.kernel)
            # A step past the data is never taken, and might not fit in 64 bits.
            steps.insert(stop, steps[index] * min(slide.dilation, shape[index]))
            steps[index] *= min(slide.stride, shape[index])
            shape[index] = (shape[index] - slide.span) // slide.stride + 1
            stop += 1
        return np.ndarray(shape, padded.dtype, padded, strides=steps) if padded.size else np.empty(shape, padded.dtype)


def _zeros(shape: list[int], dtype: np.dtype) -> np.ndarray:
    opreg.check_limit("memory", math.prod(shape) * dtype.itemsize, "the size of the padded data, in bytes,")
    return np.zeros(shape, dtype)
