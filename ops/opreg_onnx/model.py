"""Converts a whole model."""

import os
from pathlib import Path
from typing import Any

import onnx

import opreg
from opreg import FormatError, brief
from opreg.frontend import Shapes, check_shapes, located
from opreg_onnx import dependencies, operators
from opreg_onnx.files import RawData, read_apart
from opreg_onnx.protos import declared_type, text_of
from opreg_onnx.pruning import Pruner
from opreg_onnx.registry import plain_domain
from opreg_onnx.scope import Scope
from opreg_onnx.sequences.layouts import kind_of
from opreg_onnx.tensors import TensorReader


def convert_file(path: str | os.PathLike[str], shapes: Shapes | None) -> opreg.Graph:
    proto, raw = read_apart(Path(path))
    return convert_model(proto, shapes, Path(path), raw)


def convert_model(proto: onnx.ModelProto, shapes: Shapes | None, path: Path | None, raw: RawData) -> opreg.Graph:
    if not isinstance(proto, onnx.ModelProto):
        raise opreg.ArgumentError(f"from_onnx needs an onnx.ModelProto, got {brief(proto)}; opreg.load takes a path")
    graph = proto.graph
    if not graph.output or not (proto.opset_import or proto.ir_version < 3):
        raise FormatError("is not an ONNX model, or is damaged or truncated: it lacks outputs or opsets")
    # onnxruntime runs its own domain, which has one version, even in a model that does not import it.
    opsets = {"com.microsoft": 1} | (operators.opsets_of(proto.opset_import) or {"": 1})
    pruner = Pruner({(plain_domain(f.domain), f.name, f.overload): f for f in proto.functions})
    nodes = pruner.needed(graph.node, [output.name for output in graph.output])
    operators.check_operators(nodes, opsets, pruner.functions)
    scope = Scope(TensorReader(proto, path, raw), pruner.functions, opsets)
    inputs = _declare_inputs(graph, scope, shapes or {})
    dims = [dim for value in inputs for dim in value.type.shape or () if isinstance(dim, opreg.Dim)]
    scope.dims |= {opreg.Dim(name): opreg.Dim(name) for dim in dims for name in dim.names}
    scope.add_graph(graph, nodes)
    outputs = {text_of(output.name): _output(scope, output.name) for output in graph.output}
    converted = _with_plain_attributes(opreg.Graph(inputs, outputs, fixed_sizes=bool(scope.sized_operators)))
    # A 0 in Reshape's shape copies a size, which leaves such a term wherever an entry is not known to be positive.
    sizes = {dim for value in converted.tensors.values() for dim in value.shape or ()}
    return opreg.passes.infer_bounds(converted) if any(" or " in str(dim) for dim in sizes) else converted


def _output(scope: Scope, name: str) -> opreg.Value:
    if not isinstance(held := scope[name], opreg.Value):
        raise opreg.UnsupportedError(f"output {brief(name)}: {kind_of(held)} types are not supported, only tensors")
    return held


def _with_plain_attributes(graph: opreg.Graph) -> opreg.Graph:
    """Make numbers of the constants that are only read as attributes, as most bounds of Clip are."""
    attributes: set[str | None] = set()
    tensors: set[str | None] = set()

    def note(node: opreg.Node) -> None:
        attributes.update(value.name for value in node.late.values() if value.is_constant)
        tensors.update(value.name for value in node.operands[: len(node.operands) - len(node.late)])

    def with_numbers(node: opreg.Node) -> Any:
        numbers = {field: x.data for field, x in node.late.items() if x.is_constant and x.name not in tensors}
        return node.op.node(*node.inputs, **node.keywords | numbers) if numbers else None

    opreg.passes.visit(graph, note)
    return graph if attributes <= tensors else opreg.passes.rewrite(graph, with_numbers)


def _declare_inputs(graph: onnx.GraphProto, scope: Scope, shapes: Shapes) -> list[opreg.Value]:
    """Define the inputs. One with an initializer is a constant, unless `shapes` names it."""
    names = [text_of(info.name) for info in graph.input]
    check_shapes(shapes, names)
    if len(set(names)) < len(names):
        raise FormatError(f"an input is listed twice: {brief(names)}")
    bounds = opreg.bounds_of(dim for name in shapes for dim in opreg.input(name, shapes[name]).shape or ())
    inputs, constants = [], dependencies.initialized(graph)
    for name, info in zip(names, graph.input):
        if name in shapes or info.name not in constants:
            with located(f"input {brief(name)}"):
                declared = declared_type(info)
            shape = opreg.input(name, shapes.get(name, declared.shape)).shape
            inputs.append(opreg.input(name, shape and [opreg.with_bounds(n, bounds) for n in shape], declared.dtype))
            scope.define(info.name, inputs[-1])
    return inputs
