"""Runs one node by its NumPy compute."""

from collections.abc import Iterable, Sequence
from functools import cache, partial
from typing import Any, TypeVar

import numpy as np

import opreg
from opreg_llvm.sizes import Dims, follows_from

TARGET = "llvm"
T = TypeVar("T")


def arranged(node: opreg.Node, operands: Iterable[T]) -> tuple[list[Any], dict[str, T]]:
    """Divide what stands for a node's operands into its inputs and its late attributes."""
    left = iter(operands)

    def take(given: Any) -> Any:
        if isinstance(given, tuple | list):
            return tuple(next(left) for _ in given)
        return None if given is None else next(left)

    return [*map(take, node.inputs)], dict(zip(node.late, left))


def configure(node: opreg.Node, arrays: Sequence[Any], dims: Dims) -> opreg.Configured:
    inputs, late = arranged(node, arrays)
    return node.op.configure(*inputs, **node.attrs_for(dims), **late)


def check_sizes(nodes: Iterable[opreg.Node], dims: Dims) -> None:
    """Run some nodes' shape rules for values of the dims."""
    sized = cache(partial(_sized, dims=dims))
    for node in nodes:
        if are_settled(node.late.values(), dims):
            late = {name: contents(x.type, dims) if x.data is None else x.data for name, x in node.late.items()}
            node.op.infer(*arranged(node, [sized(x.type) for x in node.operands])[0], **node.attrs_for(dims), **late)


def are_settled(values: Iterable[opreg.Value], dims: Dims) -> bool:
    """Say whether each of some values is a constant, or has elements that the dims decide."""
    return all(value.data is not None or has_contents(value, dims) for value in values)


def has_contents(value: opreg.Value, dims: Dims) -> bool:
    """Say whether some dims decide a value's elements."""
    return value.type.contents is not None and follows_from(value.type.contents, dims)


def contents(type_: opreg.TensorType, dims: Dims) -> np.ndarray:
    """Return the array of a type that knows its elements."""
    numbers = [opreg.evaluate_dim(entry, dims) for entry in type_.contents or () if entry is not None]
    return np.array(numbers, np.int64).astype(type_.dtype).reshape(type_.static_shape)


def run(node: opreg.Node, configured: opreg.Configured, arrays: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
    """Return a node's outputs, which may be views. A kernel that the op has for this target replaces its compute."""
    return configured.execute(_inputs(node, arrays), TARGET)


def apart(node: opreg.Node) -> opreg.Graph:
    """Return the graph of a node's decomposition. Its inputs are the node's operands."""
    inputs = [opreg.input(f"x{at}", value.shape, value.dtype) for at, value in enumerate(node.operands)]
    results = node.op.node(*arranged(node, inputs)[0], **node.keywords)
    graph = opreg.Graph(inputs, results)
    return opreg.passes.decompose(graph, keep=lambda part: part.op is not node.op)


def checked_places(node: opreg.Node) -> list[int]:
    """Return the places of the operands whose elements an op's `check_data` reads."""
    inputs, late = arranged(node, range(len(node.operands)))
    names = node.op.get_attr("checked_inputs") or node.op.inputs
    read = [given for name, given in zip(node.op.inputs, inputs) if name in names and given is not None]
    return [at for given in read for at in (given if isinstance(given, tuple) else [given])] + [*late.values()]


def check(node: opreg.Node, arrays: Sequence[np.ndarray], dims: Dims) -> None:
    """Let an op refuse the values of its inputs. `arrays` are the operands at `checked_places`."""
    assert node.op.check_data is not None
    every = [np.broadcast_to(np.zeros((), x.dtype), _sized(x.type, dims).static_shape or ()) for x in node.operands]
    for at, array in zip(checked_places(node), arrays):
        every[at] = array
    attrs = node.op.make_attrs(node.attrs_for(dims) | arranged(node, every)[1])
    try:
        with opreg.computing():
            node.op.check_data(attrs, *_inputs(node, every))
    except Exception as error:
        raise opreg.InvalidValueError(f"{node.op.name} refuses its data") from error


def compute(node: opreg.Node, arrays: Sequence[np.ndarray], dims: Dims) -> Sequence[np.ndarray]:
    with opreg.computing():
        return run(node, configure(node, arrays, dims), arrays)


def _sized(type_: opreg.TensorType, dims: Dims) -> opreg.TensorType:
    return opreg.TensorType([opreg.substitute_dim(size, dims) for size in type_.shape], type_.dtype)


def _inputs(node: opreg.Node, arrays: Sequence[np.ndarray]) -> tuple[Any, ...]:
    views = [array.view() if array.flags.writeable else array for array in arrays]
    for view in views:
        view.flags.writeable = False
    return tuple(arranged(node, views)[0])
