"""An op that is configured once for concrete types, and then run, whole or a window at a time."""

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import attrs as attrs_library
import numpy as np

from opreg.attrs.base import Attrs
from opreg.base.errors import ComputeError, InvalidValueError, MemoryLimitError, OpregError, ShapeError, brief, located
from opreg.base.limits import check_limit
from opreg.registry.inference import apply_rule, as_tuple
from opreg.registry.signature import Arguments, arrange, flatten, map_tensors
from opreg.runtime import targets
from opreg.runtime.threads import computing, parallel, windows
from opreg.shapes.arrays import as_array, read_only, row_major
from opreg.shapes.bounds import prove_eq
from opreg.shapes.types import TensorType

if TYPE_CHECKING:
    from opreg.registry.op import AnyOp

# Smaller blocks than this are reused by the allocator as it is.
_LARGE = 2**17


@attrs_library.frozen(kw_only=True)
class Split:
    """Says that an op's outputs can be computed in windows along one axis."""

    axis: int
    """The outputs' axis."""
    inputs: Mapping[str, int]
    """The inputs that are cut the same way, each with its axis. The others go whole to every window."""
    size: int | Callable[..., int] = 64
    """The most entries in a window, or a function of the attrs and the input types that returns it."""
    prepare: Callable[..., Sequence[Any]] | None = None
    """Gets the attrs and the whole inputs once, and returns the inputs to use: for checks and shared work."""


class Configured:
    """An op with its attributes and input types fixed. `op.configure` makes one."""

    __slots__ = ("attrs", "input_types", "nbytes", "op", "output_types", "single", "windows")

    def __init__(self, op: "AnyOp", attrs: Attrs, types: Arguments[TensorType]) -> None:
        self.op, self.attrs, self.input_types = op, attrs, types
        inferred = apply_rule(op, attrs, types)
        self.single = not isinstance(inferred, tuple)
        self.output_types: tuple[TensorType, ...] = as_tuple(inferred)
        self.nbytes = sum(math.prod(shape) * t.dtype.itemsize for t in self.output_types if (shape := t.static_shape))
        self.check_memory(0)
        if self.nbytes > _LARGE:
            _let_freed_memory_be_reused()
        for tensor in (*flatten(types), *self.output_types):
            if tensor.has_rank and 0 in tensor.shape:
                # It takes no memory itself, but a compute makes indices and sums along its other axes.
                extent = math.prod(size for size in tensor.shape if type(size) is int and size)
                check_limit("memory", extent * tensor.dtype.itemsize, f"the size of {tensor} without its empty axes")
        self.windows = [slice(None)]
        """Slices of the outputs' split axis. An op that declares no split has one window, of everything."""
        if (split := op.split) is not None and self.nbytes:
            size = split.size if isinstance(split.size, int) else split.size(attrs, *types)
            self.windows = windows(int(self.output_types[0].shape[split.axis]), int(size))

    def check_memory(self, held: int) -> None:
        """Refuse outputs that would not fit beside `held` bytes."""
        try:
            check_limit("memory", held + self.nbytes, "the memory needed, in bytes,")
        except OpregError as error:
            raise error.at(f"the result {', '.join(map(str, self.output_types))} is too large") from None

    def run(self, *tensors: Any, threads: int | None = None, target: str | None = None) -> Any:
        """Compute the whole result, with the kernel for `target` if the op has one."""
        return deliver(self, self._taken(tensors), threads, target)

    def run_window(self, window: slice, *tensors: Any) -> Any:
        """Compute the part of the result that one of `windows` covers, from the whole inputs."""
        if window not in self.windows:
            raise InvalidValueError(f"{self.op.name}: {window} is not one of the windows {brief(self.windows)}")
        if self.op.split is None or window == slice(None):
            return self.run(*tensors)
        return deliver(self, self._taken(tensors), 1, targets.current.get(), window)

    def _taken(self, tensors: Sequence[Any]) -> Arguments[np.ndarray]:
        with located(self.op.name):
            arrays = arrange(self.op.inputs, tensors, lambda tensor: read_only(as_array(tensor)))
            if (types := map_tensors(array_type, arrays)) != self.input_types:
                raise ShapeError(f"was configured for {flatten(self.input_types)}, got {flatten(types)}")
        return arrays

    def execute(self, arrays: Arguments[np.ndarray], target: str | None) -> Sequence[np.ndarray]:
        """Compute from read-only arrays of the configured types, inside `computing`, and check the results."""
        kernel = None if target is None else self.op.kernel(target)
        split = self.op.split
        if kernel is not None:
            # A device's buffer may be written again by its next call.
            return [_copy(result) for result in self._checked(self._call(kernel, arrays), self.output_types)]
        arrays = self._prepared(arrays)
        if split is None or len(self.windows) == 1:
            return _unshared(self._checked(self._call(self.op.compute, arrays), self.output_types))
        outputs = self._call(lambda _: [np.empty(t.shape, t.dtype) for t in self.output_types], ())

        def work(window: slice) -> None:
            for output, part in zip(outputs, self._window(split, arrays, window)):
                _cut(output, split.axis, window)[...] = part

        parallel(work, self.windows)
        return list(outputs)

    def _prepared(self, arrays: Arguments[np.ndarray]) -> Arguments[np.ndarray]:
        op = self.op
        if op.check_data is not None:
            self._call(op.check_data, arrays)
        if op.split is None or op.split.prepare is None:
            return arrays
        return map_tensors(read_only, self._call(op.split.prepare, arrays))

    def _window(self, split: Split, arrays: Arguments[np.ndarray], window: slice) -> list[np.ndarray]:
        parts = list(arrays)
        for name, axis in split.inputs.items():
            index = self.op.inputs.index(name)
            [parts[index]] = map_tensors(partial(_cut, axis=axis, window=window), [parts[index]])
        types = []
        for whole in self.output_types:
            shape = list(whole.shape)
            shape[split.axis] = window.stop - window.start
            types.append(TensorType(shape, whole.dtype))
        return self._checked(self._call(self.op.compute, parts), types)

    def _call(self, function: Callable[..., Any], arrays: Sequence[Any]) -> Any:
        try:
            return function(self.attrs, *arrays)
        except OpregError:
            raise
        except MemoryError as error:
            raise MemoryLimitError(f"ran out of memory: {error}") from None
        except Exception as error:
            hint = "; a compute must not change its inputs" if "read-only" in str(error) else ""
            failure = _ComputeValueError if isinstance(error, ValueError) else ComputeError
            raise failure(f"the compute raised {type(error).__name__}: {error}{hint}") from error

    def _checked(self, result: Any, types: Sequence[TensorType]) -> list[np.ndarray]:
        results = [result] if self.single else list(result) if isinstance(result, tuple | list) else []
        if len(results) != len(types):
            raise ComputeError(f"the rule promises a tuple of {len(types)}, but the compute gave {brief(result)}")
        for index, wanted in enumerate(types):
            array = results[index]
            if type(array) is not np.ndarray:
                if not isinstance(array, np.ndarray | np.generic):
                    raise ComputeError(f"the rule promises {wanted}, but the compute gave {brief(array)}")
                array = results[index] = np.asarray(array)
            if array.dtype != wanted.dtype or (array.shape != wanted.shape and not _fits(array.shape, wanted)):
                came = f"{array.dtype}{list(array.shape)}"
                raise ComputeError(f"the rule promises {wanted} for output {index}, but the compute gave {came}")
        return results


def deliver(
    call: Configured,
    arrays: Arguments[np.ndarray],
    threads: int | None,
    target: str | None,
    window: slice | None = None,
) -> Any:
    """Compute a caller's result, or one window of it, from read-only arrays of the configured types."""
    # Every eager call comes through here, where `on_target` and `located` would each cost as much as a small compute.
    token = targets.current.set(target)
    try:
        with computing(threads):
            if window is None or (split := call.op.split) is None:
                results = independent_arrays(call.execute(arrays, target))
            else:
                results = independent_arrays(_unshared(call._window(split, call._prepared(arrays), window)))
    except OpregError as error:
        raise error.at(call.op.name) from error.__cause__
    finally:
        targets.current.reset(token)
    return results[0] if call.single else tuple(results)


@cache
def _let_freed_memory_be_reused() -> None:
    # glibc gives freed blocks back to the system, and faults them in again, until it has seen one as large freed.
    # Showing it one, which is never touched, lets computes reuse its dead buffers.
    np.empty(30 * 2**20, np.uint8)


class _ComputeValueError(ComputeError, ValueError):
    """Lets callers catch a compute's own ValueError as one."""


def _fits(shape: tuple[int, ...], wanted: TensorType) -> bool:
    if not wanted.has_rank:
        return True
    return len(shape) == wanted.rank and all(prove_eq(a, b) is not False for a, b in zip(shape, wanted.shape))


def _cut(array: np.ndarray, axis: int, window: slice) -> np.ndarray:
    return array[(slice(None),) * (axis % array.ndim) + (window,)]


def array_type(array: np.ndarray) -> TensorType:
    return TensorType(array.shape, array.dtype)


def _copy(array: np.ndarray) -> np.ndarray:
    try:
        return array.copy() if array.flags.c_contiguous else row_major(array)
    except MemoryError as error:
        raise MemoryLimitError(f"ran out of memory: {error}") from None


def _references(results: list[np.ndarray], index: int) -> tuple[int, int]:
    """Count the references to a result, and to the array whose memory it views. Foreign memory counts -1."""
    owner = results[index].base
    if owner is None:
        return sys.getrefcount(results[index]), 0
    return sys.getrefcount(results[index]), sys.getrefcount(owner) if _owns_memory(owner) else -1


def _owns_memory(owner: object) -> bool:
    return isinstance(owner, np.ndarray) and owner.flags.owndata


# The counts for a new array and for a view of one are measured, since they differ between versions of Python.
_UNSHARED = _references([np.empty(1)], 0), _references([np.empty(1)[:]], 0)


def _unshared(results: list[np.ndarray]) -> list[np.ndarray]:
    """Copy the results that something else still holds and could write to, such as a compute's scratch buffer."""
    for index in range(len(results)):
        if _references(results, index) not in _UNSHARED and results[index].flags.writeable:
            results[index] = results[index].copy("K")
    return results


def independent_arrays(results: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return results as writable, row-major arrays that share memory with nothing.

    Computes get read-only inputs, so a result that can be written to is no view of one.
    """
    owners: set[int] = set()
    arrays = []
    for result in results:
        owner = result if result.base is None else result.base
        flags = result.flags
        if flags.writeable and flags.c_contiguous and id(owner) not in owners:
            owners.add(id(owner))
            arrays.append(result)
        else:
            arrays.append(_copy(result))
    return arrays
