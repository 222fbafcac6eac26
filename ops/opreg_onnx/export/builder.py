"""Collects ONNX nodes, checking each against its schema and finding the oldest opset that has it."""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

import opreg
from opreg import Dim, DimLike, TensorType, UnsupportedError, rules
from opreg_onnx.protos import dtype_of
from opreg_ops.helpers.dtypes import working_dtype

# onnxruntime has no kernels for later versions of the ROI and random operators.
LEAST_OPSET = 21


def code_of(dtype: np.dtype) -> int:
    """Return the TensorProto data type for a dtype."""
    try:
        return helper.np_dtype_to_tensor_dtype(dtype)
    except (KeyError, ValueError):
        raise UnsupportedError(f"ONNX has no {dtype.name}") from None


def _operator(op_type: str, reflected: bool = False) -> Callable[["Tensor", Any], "Tensor"]:
    def apply(tensor: "Tensor", other: Any) -> "Tensor":
        return tensor.builder.op(op_type, *((other, tensor) if reflected else (tensor, other)))

    return apply


class Tensor:
    """A tensor of the model. Only one that stands for a value of the graph has a known shape."""

    def __init__(self, builder: "Builder", name: str, type: TensorType) -> None:
        self.builder, self.name, self.type, self.dtype = builder, name, type, type.dtype
        self.is_float = opreg.dtype_kind(self.dtype) == "float"

    __add__, __radd__ = _operator("Add"), _operator("Add", True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", True)
    __lt__, __gt__, __and__, __or__ = _operator("Less"), _operator("Greater"), _operator("And"), _operator("Or")

    @property
    def shape(self) -> tuple[DimLike, ...]:
        if not self.type.has_rank:
            raise UnsupportedError("an input's rank is unknown")
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    def to(self, op_type: str, *others: Any, **attributes: Any) -> "Tensor":
        """Apply an operator to this tensor and any others."""
        return self.builder.op(op_type, self, *others, **attributes)

    def astype(self, dtype: DTypeLike) -> "Tensor":
        wanted = opreg.as_dtype(dtype)
        if wanted == self.dtype:
            return self
        cast = self.to("Cast", to=wanted, saturate=not wanted.name.startswith("float8"))
        return Tensor(self.builder, cast.name, TensorType(self.type.shape, wanted))

    def wide(self) -> "Tensor":
        """Return the tensor in the dtype that opreg computes it in, so that several steps round only once."""
        return self.astype(working_dtype(self.dtype))

    def numeric(self) -> "Tensor":
        """Return bools as uint8, for the operators that take only numbers."""
        return self.astype("uint8") if self.dtype == bool else self

    def transposed(self, order: Iterable[int]) -> "Tensor":
        order = [int(axis) for axis in order]
        if order == sorted(order):
            return self
        shape = [self.shape[axis] for axis in order] if self.type.has_rank else None
        return Tensor(self.builder, self.to("Transpose", perm=order).name, TensorType(shape, self.dtype))

    def reshaped(self, shape: "Sequence[DimLike] | Tensor") -> "Tensor":
        return self.to("Reshape", shape, allowzero=1)

    def along(self, axis: int, other: "Tensor") -> "Tensor":
        """Shape this vector so that it broadcasts along one axis of another tensor."""
        after = -1 - axis if axis < 0 else other.rank - 1 - axis
        return self.to("Unsqueeze", list(range(1, after + 1))) if after else self

    def counted(self) -> "Tensor":
        """Return the integers from 0 to below this one."""
        return self.builder.op("Range", 0, self.reshaped([]), 1)

    def size(self, axis: int) -> "Tensor":
        """Return the size of an axis, as a vector of one."""
        return self.to("Shape", start=axis, end=axis + 1 or None)


class Model:
    """What a model's graph and subgraphs share."""

    def __init__(self, names: Iterable[str]) -> None:
        self.taken = set(names)
        self.counter = itertools.count()
        self.opset = LEAST_OPSET
        self.problems: dict[tuple[str, str], str] = {}
        """For each op and reason that it cannot be exported, the first node concerned."""

    def require(self, opset: int) -> None:
        """Make the model's opset at least this one."""
        self.opset = max(self.opset, opset)

    def unique(self, wish: str) -> str:
        name = wish
        while name in self.taken:
            name = f"{wish}_{next(self.counter)}"
        self.taken.add(name)
        return name


@functools.cache
def _schemas(op_type: str) -> list[onnx.defs.OpSchema]:
    opsets = [n for n in range(LEAST_OPSET, onnx.defs.onnx_opset_version() + 1) if onnx.defs.has(op_type, n)]
    if not opsets:
        raise UnsupportedError(f"the installed onnx has no {op_type}")
    return list({(schema := onnx.defs.get_schema(op_type, n)).since_version: schema for n in opsets}.values())


def _attribute(schema: onnx.defs.OpSchema, name: str, value: Any) -> onnx.AttributeProto | None:
    """Return an attribute, or None if it is absent or has its default value."""
    if value is None or (name != "shape" and isinstance(value, tuple | list) and not value):
        return None
    declared: Any = schema.attributes.get(name)
    if declared is None:
        if not value:
            return None
        raise UnsupportedError(f"ONNX's {schema.name} has no {name}")
    if isinstance(value, np.dtype | bool):
        value = code_of(value) if isinstance(value, np.dtype) else int(value)
    elif declared.type == onnx.defs.OpSchema.AttrType.FLOAT:
        value = float(value)
    made = helper.make_attribute(name, value, attr_type=int(declared.type))
    return None if made == declared.default_value else made


class Builder:
    """The nodes and constants of one graph."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self.prefix = ""
        """The name of the node being converted, after which its inner tensors are named."""
        self._holders: dict[str, tuple[Tensor, int]] = {}

    def constant(self, data: Any, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
        array = np.asarray(data, dtype)
        code_of(array.dtype)
        self.initializers.append(numpy_helper.from_array(array, name or self.model.unique(f"{self.prefix}/constant")))
        return Tensor(self, self.initializers[-1].name, TensorType(array.shape, array.dtype))

    def op(self, op_type: str, *inputs: Any, **attributes: Any) -> Tensor:
        """Add a node with one output. See `several`."""
        return self.several(1, op_type, *inputs, **attributes)[0]

    def several(self, wanted: int | Sequence[int], op_type: str, *inputs: Any, **attributes: Any) -> list[Tensor]:
        """Add a node with a number of outputs, or with those at some positions.

        An input may be None, a sequence of dims, or a number, which takes the last tensor's dtype.
        """
        like = next((given.dtype for given in reversed(inputs) if isinstance(given, Tensor)), None)
        tensors = [
            self.dims(x) if isinstance(x, tuple | list) else self.constant(x, like) if isinstance(x, int | float) else x
            for x in inputs
        ]
        while tensors and tensors[-1] is None:
            tensors.pop()
        places = range(wanted) if isinstance(wanted, int) else wanted
        outputs = [
            self.model.unique(f"{self.prefix}/{op_type}") if at in places else "" for at in range(max(places) + 1)
        ]
        node = helper.make_node(op_type, [tensor.name if tensor else "" for tensor in tensors], outputs)
        node.attribute.extend(filter(None, (_attribute(_schemas(op_type)[-1], *entry) for entry in attributes.items())))
        dtypes = self._check(node, [tensor for tensor in tensors if tensor])
        self.nodes.append(node)
        return [Tensor(self, name, TensorType(None, dtype)) for name, dtype in zip(filter(None, outputs), dtypes)]

    def _check(self, node: onnx.NodeProto, inputs: Sequence[Tensor]) -> list[np.dtype]:
        """Raise the model's opset to one that accepts a node, and return the dtypes of its outputs."""
        types = {tensor.name: helper.make_tensor_type_proto(code_of(tensor.dtype), None) for tensor in inputs}
        types[""] = onnx.TypeProto()
        for schema in _schemas(node.op_type):
            try:
                inferred = onnx.shape_inference.infer_node_outputs(schema, node, types)
            except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
                failure = error
                continue
            self.model.require(schema.since_version)
            return [dtype_of(inferred[name].tensor_type.elem_type) for name in node.output if name]
        dtypes = " and ".join(dict.fromkeys(tensor.dtype.name for tensor in inputs))
        raise UnsupportedError(f"ONNX's {node.op_type} is not defined for these attributes on {dtypes}") from failure

    def hold_dims(self, tensor: Tensor) -> None:
        """Note that the named dims of a tensor can be read from its shape."""
        for axis, dim in enumerate(tensor.type.shape or ()):
            if isinstance(dim, Dim) and dim.name:
                self._holders.setdefault(dim.name, (tensor, axis))

    def dims(self, dims: Sequence[DimLike]) -> Tensor:
        """Return a vector of int64, computing symbolic entries from the shapes of earlier tensors."""
        if rules.known(*dims):
            # Beyond int64 a bound means no more than its limit does.
            return self.constant([min(max(int(dim), -(2**63)), 2**63 - 1) for dim in dims], "int64")
        parts = [self._computed(dim) if isinstance(dim, Dim) else self.dims([dim]) for dim in dims]
        return self.op("Concat", *parts, axis=0) if len(parts) > 1 else parts[0]

    def _computed(self, dim: Dim) -> Tensor:
        terms = []
        for atoms, factor in dim.terms.items():
            factors = [*map(self._atom, atoms), *([] if atoms and factor == 1 else [self.dims([factor])])]
            terms.append(functools.reduce(Tensor.__mul__, factors))
        return functools.reduce(Tensor.__add__, terms)

    def _atom(self, atom: Any) -> Tensor:
        if atom.kind == "name":
            if atom.name not in self._holders:
                raise UnsupportedError(f"no tensor has an axis of size {atom.name}")
            tensor, axis = self._holders[atom.name]
            return tensor.size(axis)
        return functools.reduce(_DIM_FUNCTIONS[atom.kind], (self.dims([argument]) for argument in atom.args))


_DIM_FUNCTIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "floordiv": lambda a, b: (a - a.to("Mod", b)) / b,
    "mod": _operator("Mod"),
    "min": _operator("Min"),
    "max": _operator("Max"),
    "broadcast": lambda a, b: a.to("Equal", 1).to("Where", b, a),
    "or": lambda a, b: a.to("Equal", 0).to("Where", b, a),
}
