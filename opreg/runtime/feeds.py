"""Checks the arrays given to a run against a graph's inputs, and finds the values of their dims."""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from opreg.base.errors import ArgumentError, DTypeError, OpregError, ShapeError, brief, suggest
from opreg.graph.values import Value
from opreg.registry.scalars import holds
from opreg.shapes.algebra import substitute_dim
from opreg.shapes.arrays import as_array, read_only, row_major
from opreg.shapes.bounds import interval
from opreg.shapes.dims import Bounds, Dim, DimLike
from opreg.shapes.ranges import format_range, with_bounds
from opreg.shapes.types import TensorType, format_shape

Size = TypeVar("Size", int, DimLike)
_Axis = tuple[str, int, DimLike, int]
"""An input's name, an axis, its dim and its size."""


def take_feeds(inputs: Mapping[str, Value], feeds: Mapping[str, Any]) -> list[np.ndarray]:
    """Return the inputs' arrays, row-major and read-only, so that how they were stored changes no result."""
    if not isinstance(feeds, Mapping):
        raise ArgumentError(f"a run needs a dict of arrays by input name ({', '.join(inputs)}), got {brief(feeds)}")
    for name in feeds:
        if name not in inputs:
            raise ArgumentError(f"the graph has no input {brief(name)}; it has {list(inputs)}{suggest(name, inputs)}")
    arrays = []
    for name, value in inputs.items():
        if name not in feeds:
            raise ArgumentError(f'input "{name}" is missing; it needs {value.type}')
        try:
            array = conformed(feeds[name], value.type)
        except OpregError as error:
            raise error.at(f'input "{name}"') from None
        arrays.append(read_only(row_major(array) if array.flags.aligned else array.copy()))
    return arrays


def conformed(given: Any, wanted: TensorType) -> np.ndarray:
    """Return an array of a type's dtype and rank. Python's numbers take the dtype if they fit it."""
    array = as_array(given)
    if array.dtype != wanted.dtype:
        plain = type(given) in (list, tuple, int, float)
        if not plain or not all(holds(wanted.dtype, number) for number in array.ravel().tolist()):
            name = wanted.dtype.name
            raise DTypeError(f'needs {name}, got {array.dtype.name}; convert it with .astype("{name}")')
        array = array.astype(wanted.dtype)
    if wanted.has_rank and array.ndim != wanted.rank:
        raise ShapeError(f"needs shape {format_shape(wanted.shape)}, got {array.shape}")
    return array


def bind_dims(
    types: Mapping[str, TensorType], shapes: Mapping[str, tuple[int, ...]], bounds: Bounds | None = None
) -> dict[str, int]:
    """Return the value of each dim name that these shapes of these tensors fix.

    It raises where they disagree, or lie outside `bounds`.
    """
    values: dict[str, int] = {}
    sources: dict[str, str] = {}
    axes = [
        (name, axis, dim, size)
        for name, shape in shapes.items()
        for axis, (dim, size) in enumerate(zip(types[name].shape or (), shape))
    ]
    while axes:
        waiting = []
        for entry in axes:
            name, axis, dim, size = entry
            left = substitute_dim(dim, values)
            if isinstance(left, Dim):
                if (solved := solve(left, size)) is None:
                    waiting.append(entry)
                    continue
                values[left.names[0]], sources[left.names[0]] = max(solved, 0), f'axis {axis} of "{name}"'
                if substitute_dim(dim, values) != size:
                    raise ShapeError(f'input "{name}": axis {axis} is {size}, which {dim} cannot be')
            elif left != size and isinstance(dim, Dim):
                origin = " and ".join(sources[used] for used in dim.names if used in sources)
                problem = f'input "{name}": axis {axis} is {size}, but {dim} = {left} was set by {origin}'
                raise ShapeError(problem + _cure(types, shapes))
            elif left != size:
                raise ShapeError(f'input "{name}": needs shape {format_shape(types[name].shape)}, got {shapes[name]}')
        if len(waiting) == len(axes):
            break
        axes = waiting
    if bounds:
        _check_bounds(bounds, values, sources, axes)
    return values


def _cure(types: Mapping[str, TensorType], shapes: Mapping[str, tuple[int, ...]]) -> str:
    """Suggest shapes to load a model with, in which each axis that contradicts an earlier one has a dim of its own."""
    sizes: dict[Dim, int] = {}
    cured = {}
    for name, shape in shapes.items():
        declared = list(types[name].shape or ())
        own = list(declared)
        for axis, (dim, size) in enumerate(zip(declared, shape)):
            if isinstance(dim, Dim) and dim.name and sizes.setdefault(dim, size) != size:
                own[axis] = Dim(f"{name}.{axis}")
        if own != declared:
            cured[name] = tuple(dim if isinstance(dim, int) else dim.name or None for dim in own)
    return f"; if they may differ, load the model with --shape, or with shapes={cured}" if cured else ""


def _check_bounds(bounds: Bounds, values: Mapping[str, int], sources: Mapping[str, str], unsolved: list[_Axis]) -> None:
    for name, (least, most) in bounds.items():
        if name in values and (values[name] < least or (most is not None and values[name] > most)):
            wanted = format_range(Dim(name), least, most)
            raise ShapeError(f"the graph needs {wanted}, but {sources[name]} makes it {values[name]}")
    for name, axis, dim, size in unsolved:
        low, high = interval(with_bounds(dim, bounds))
        if not low <= size <= high:
            raise ShapeError(f'the graph needs {format_range(dim, low, high)}, but axis {axis} of "{name}" is {size}')


def solve(dim: Dim, size: Size) -> Size | None:
    """Solve `dim == size`, rounding down, if the dim is `a*name + b`."""
    if dim.name:
        return size
    offset = dim.terms.get((), 0)
    factor = next(iter(dim.terms.values()))
    rest: DimLike = dim - offset
    return (size - offset) // factor if rest == factor * Dim(dim.names[0]) else None
