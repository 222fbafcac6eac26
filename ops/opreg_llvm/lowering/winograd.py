"""Rewrites sums over windows of 3 by 3 by Winograd's transform, which takes under half of the multiplications."""

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

import opreg
from opreg_llvm import arithmetic
from opreg_llvm.arithmetic import FLOAT32, apply
from opreg_llvm.blocking import abreast
from opreg_llvm.ir import Access, Buffer, Expr, Kernel, Stage, accessors, make, moved
from opreg_llvm.lowering.tensors import Tensor
from opreg_llvm.sizes import hint, sure_factor, varies
from opreg_ops.helpers.winograd_matrices import transform

if TYPE_CHECKING:
    from opreg_llvm.lowering.storing import Memory

# With fewer channels, or fewer places, the transforms cost more than they save.
_CHANNELS, _PLACES = 32, 100
# The transformed tiles of one round stay within this many bytes, and so in the cache, if the weights do.
_ROUND = 1 << 20
# Larger weights are read again for each round, which so has at least this many tiles.
_TILES = 128
# The share of the time that tiles of each side save.
_SAVINGS = {4: 0.6, 2: 0.48}


class _Convolution(NamedTuple):
    """A reduction that is a convolution. `batch`, `y`, `x` and `output` are loops of the kernel, the rest its own."""

    data: Access
    weights: Access
    batch: list[int]
    y: int
    x: int
    output: int
    channel: int
    taps: tuple[int, int]


def staged(kernel: Kernel, nodes: tuple[str, ...], memory: "Memory") -> list[Stage]:
    """Return the stages that do a convolution's work, if this kernel is one that gains by it."""
    kernel = _with_outputs_joined(kernel)
    reduction = kernel.reduction
    if reduction is None or (found := _convolution(kernel.sizes, reduction)) is None:
        return []
    height, width, outputs = (kernel.sizes[loop] for loop in (found.y, found.x, found.output))
    channels = reduction.detail.sizes[found.channel]
    if channels < _CHANNELS or outputs < 16 or not (tile := _tile(height, width, channels * outputs)):
        return []
    # The last rows and columns, which fill no tile, are summed directly.
    below, beside = (0, 0) if varies(height * width) else (height % tile, width % tile)
    down, across = height - below, width - beside
    rests = [(down, 0, below, width), (0, across, down, beside)]
    whole = _in_tiles(_part(kernel, found, 0, 0, down, across), found, tile, memory)
    direct = [Stage((_part(kernel, found, *rest),), nodes) for rest in rests if 0 not in map(hint, rest[2:])]
    return [whole._replace(nodes=nodes), *direct]


def _with_outputs_joined(kernel: Kernel) -> Kernel:
    """Join the neighbouring loops that weights move with, which a norm over groups of channels leaves apart."""
    loads = accessors(kernel.reduction.args) if kernel.reduction else []
    weights = next((load.detail for load in loads if load.detail.buffer.constant), None)
    if weights is None or len(weights.inner) != 3:
        return kernel
    shape: list[int] = []
    for moves, loops in itertools.groupby(zip(weights.strides, kernel.sizes), key=lambda loop: bool(loop[0])):
        sizes = [size for _, size in loops]
        shape += [math.prod(sizes)] if moves else sizes
    joined = Tensor(tuple(shape), kernel.sizes, kernel.stores[0]).joined()
    return Kernel(joined.sizes, (joined.expr,))


def _tile(height: int, width: int, pairs: int) -> int | None:
    """Return the side of the best tile, given how many pairs of channels the weights have."""
    places = height * width
    # Where sizes vary, each remainder takes a variant of the program, which only a large image is worth.
    if hint(places) < _PLACES * (10 if varies(places) else 1):
        return None
    # What is left over reads the weights again.
    if varies(places) or pairs > 128 * places:
        return next((tile for tile in _SAVINGS if not (height % tile or width % tile)), None)
    saved = {tile: share * (height - height % tile) * (width - width % tile) for tile, share in _SAVINGS.items()}
    best = max(saved, key=saved.__getitem__)
    return best if saved[best] else None


def _part(kernel: Kernel, found: _Convolution, top: int, left: int, height: int, width: int) -> Kernel:
    def move(access: Access) -> Access:
        return access._replace(offset=access.offset + top * access.strides[found.y] + left * access.strides[found.x])

    sizes = tuple({found.y: height, found.x: width}.get(loop, size) for loop, size in enumerate(kernel.sizes))
    return Kernel(sizes, (moved(kernel.stores[0], move),))


def _in_tiles(kernel: Kernel, found: _Convolution, tile: int, memory: "Memory") -> Stage:
    """Return the three kernels that transform the tiles, multiply them by the weights, and transform them back."""
    reduction = kernel.reduction
    assert reduction is not None
    height, width, outputs = (kernel.sizes[loop] for loop in (found.y, found.x, found.output))
    channels = reduction.detail.sizes[found.channel]
    side, matrices = tile + 2, transform(tile, 3)
    columns = width // tile
    rows = _rows_in_a_round(height // tile, hint(columns), side * side * 4, channels, outputs)
    rounds = (*(kernel.sizes[loop] for loop in found.batch), height // (tile * rows))
    still = (0,) * len(rounds)

    def at_tiles(access: Access, cell: Sequence[int], lane: int | None = None) -> Access:
        """Return where one cell of each tile is, by the rounds, the tiles' rows and columns, and the channels."""
        y, x = access.strides[found.y], access.strides[found.x]
        lane = access.strides[found.output] if lane is None else lane
        strides = *(access.strides[loop] for loop in found.batch), y * tile * rows, y * tile, x * tile, lane
        return Access(access.buffer, access.offset + cell[0] * y + cell[1] * x, strides)

    cells, sums = _Planes(side, rows * columns, channels), _Planes(side, rows * columns, outputs)
    square = itertools.product(range(side), repeat=2)
    loaded = [arithmetic.load(at_tiles(found.data, place, 4), FLOAT32) for place in square]
    spread = [
        make("store", FLOAT32, (value,), cells.plane(at, still, columns))
        for at, value in enumerate(_both_ways(matrices.data, loaded))
    ]

    weights = _transformed(memory, found, outputs, channels, matrices.weight)
    left = Access(cells.buffer, 0, (*still, cells.stride, channels * 4, 0), (4,))
    right = Access(weights, 0, (*still, channels * outputs * 4, 0, 4), (outputs * 4,))
    term = apply("multiply", arithmetic.load(left, FLOAT32), arithmetic.load(right, FLOAT32))
    total = Access(sums.buffer, 0, (*still, sums.stride, sums.width * 4, 4))
    product = make("store", FLOAT32, (arithmetic.reduce("add", (channels,), term),), total)

    values = _both_ways(
        matrices.output, [arithmetic.load(sums.plane(at, still, columns), FLOAT32) for at in range(side**2)]
    )
    values[-1] = _checked_finite(values)
    finished = [
        moved(kernel.stores[0], partial(at_tiles, cell=at), {reduction: value})
        for at, value in zip(itertools.product(range(tile), repeat=2), values)
    ]
    kernels = (
        Kernel((*rounds, rows, columns, channels), tuple(spread)),
        Kernel((*rounds, side * side, rows * columns, outputs), (product,)),
        Kernel((*rounds, rows, columns, outputs), tuple(finished)),
    )
    return abreast(Stage(kernels, (), rounds), [cells.buffer, sums.buffer])


def _rows_in_a_round(rows: int, columns: int, cell_bytes: int, channels: int, outputs: int) -> int:
    """`cell_bytes` are those of one channel of a transformed tile."""
    counts = [count for count in range(1, sure_factor(rows) + 1) if sure_factor(rows) % count == 0]
    if cell_bytes * channels * outputs >= _ROUND:
        return next((count for count in counts if count * columns >= _TILES), rows)
    most = max(_ROUND // (cell_bytes * columns * (channels + outputs)), 1)
    return max(count for count in counts if count <= most) if hint(rows) > most else rows


class _Planes:
    """A temporary that has, for each cell of a transformed tile, a matrix of tiles by channels."""

    def __init__(self, side: int, tiles: int, width: int) -> None:
        # The gap keeps the planes out of each other's cache lines.
        self.width, self.stride = width, tiles * width * 4 // 128 * 128 + 192
        self.buffer = Buffer(side * side * self.stride)

    def plane(self, at: int, rounds: tuple[int, ...], columns: int) -> Access:
        return Access(self.buffer, at * self.stride, (*rounds, columns * self.width * 4, self.width * 4, 4))


def _convolution(sizes: tuple[int, ...], reduction: Expr) -> _Convolution | None:
    term, inner = reduction.args[0], reduction.detail.sizes
    if (reduction.detail.op, term.op, term.dtype, len(inner)) != ("add", "multiply", FLOAT32, 3):
        return None
    if any(factor.op != "load" or factor.args for factor in term.args):
        return None
    data, weights = sorted((factor.detail for factor in term.args), key=lambda a: a.buffer.constant is not None)
    outputs = [loop for loop, stride in enumerate(weights.strides) if stride]
    if weights.buffer.constant is None or len(outputs) != 1 or data.strides[outputs[0]]:
        return None
    for channel, down, right in itertools.permutations(range(3)):
        slides = data.inner[down], data.inner[right]
        if data.inner[channel] == 4 and inner[down] == inner[right] == 3 and slides[0] > slides[1] > 0:
            if not {*slides} <= {*data.strides}:
                return None
            y, x = map(data.strides.index, slides)
            batch = [loop for loop in range(len(sizes)) if loop not in (y, x, *outputs)]
            return _Convolution(data, weights, batch, y, x, outputs[0], channel, (down, right))
    return None


def _transformed(memory: "Memory", found: _Convolution, outputs: int, channels: int, matrix: np.ndarray) -> Buffer:
    """Return the weights by a tile's cell, the channel and the output."""
    access = found.weights
    strides = *(access.inner[loop] for loop in (*found.taps, found.channel)), access.strides[found.output]
    type_ = opreg.TensorType((len(matrix) ** 2, channels * outputs), FLOAT32)

    def compute(taps: np.ndarray) -> np.ndarray:
        return np.asarray(np.kron(matrix, matrix).astype(FLOAT32) @ taps.reshape(9, -1))

    key, view = ("winograd", len(matrix)), access._replace(strides=strides)
    return memory.buffer_of(memory.constants.of_view(key, view, (3, 3, channels, outputs), type_, compute))


def _both_ways(matrix: np.ndarray, cells: Sequence[Expr]) -> list[Expr]:
    """Return `matrix @ cells @ matrix.T`, for a square of cells that is given row by row."""
    side = math.isqrt(len(cells))
    across = [[_dot(row, cells[at * side : (at + 1) * side]) for row in matrix] for at in range(side)]
    return [_dot(row, column) for row in matrix for column in zip(*across)]


def _dot(factors: np.ndarray, cells: Sequence[Expr]) -> Expr:
    terms = sorted(
        ((float(f), cell) for f, cell in zip(factors, cells) if abs(f) > 1e-9), key=lambda term: term[0] != 1
    )
    total = apply("multiply", terms[0][1], terms[0][0])
    for factor, cell in terms[1:]:
        total = apply("add", total, cell) if factor == 1 else apply("multiply_add", cell, factor, total)
    return total


def _checked_finite(values: Sequence[Expr]) -> Expr:
    """Return the last value, and fail the run if any is not finite: the transform spreads NaN where a sum does not."""
    total = values[0]
    for value in values[1:]:
        total = apply("add", total, value)
    return arithmetic.check(apply("less", apply("abs", total), math.inf), values[-1])
