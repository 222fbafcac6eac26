"""What `opreg compare` needs of ONNX: tensors in `.pb` files, and every tensor of a live onnxruntime run."""

import os
import tempfile
from collections.abc import Mapping
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx

import opreg
from opreg_onnx.export.writer import write_model
from opreg_onnx.external import external_tensors, locate
from opreg_onnx.files import read_model
from opreg_onnx.protos import dtype_of

_SMALL_TENSOR = 4096


def read_tensor(path: Path) -> tuple[str | None, np.ndarray]:
    """Return the name and the elements of the TensorProto in a file."""
    opreg.check_limit("memory", path.stat().st_size, "the tensor's size")
    data = path.read_bytes()
    try:
        tensor = onnx.TensorProto.FromString(data)
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            raise ValueError("its data is in another file")
        if min(tensor.dims, default=0) < 0 or np.prod(tensor.dims, dtype=float) > 8 * len(data):
            raise ValueError(f"the shape {list(tensor.dims)} does not fit its data")
        array = onnx.numpy_helper.to_array(tensor)
        return tensor.name or None, array.astype(opreg.as_dtype(array.dtype), copy=False)
    except Exception as error:  # protobuf and onnx raise many types on damaged bytes.
        raise opreg.FormatError(f"is damaged, or is no ONNX tensor of numbers ({error})") from None


def run_onnxruntime(
    graph: opreg.Graph,
    feeds: Mapping[str, np.ndarray],
    source: Path | None,
    threads: int | None,
    option: str | None = None,
) -> dict[str, np.ndarray]:
    """Run the ONNX file that a graph came from, or else the graph's export, and return the tensors that both have.

    With the option "optimized", those are the tensors that are left after all of onnxruntime's optimisations.
    """
    if option not in (None, "optimized"):
        raise opreg.InvalidValueError(f"onnxruntime takes only :optimized, got {opreg.brief(option)}")
    if find_spec("onnxruntime") is None:
        raise opreg.PluginError("comparing with onnxruntime needs it installed: pip install onnxruntime")
    with tempfile.TemporaryDirectory(prefix="opreg-") as scratch:
        if source is not None and source.suffix.lower() == ".onnx":
            with opreg.about_file(source):
                model = read_model(source)
                folder = _resolve_external_data(model, source)
        else:
            model, folder = _exported(graph, Path(scratch, "weights")), scratch
        # The graph may have been loaded for other shapes than the file declares.
        del model.graph.value_info[:]
        for value in model.graph.output:
            value.type.tensor_type.ClearField("shape")
        for value in model.graph.input:
            if value.name in graph.inputs:
                # Most fusions need to know shapes.
                shape = feeds[value.name].shape if option else None
                value.type.CopyFrom(onnx.helper.make_tensor_type_proto(value.type.tensor_type.elem_type, shape))
        # onnxruntime takes no bfloat16, int4 or their kin from NumPy, so those go in as their inputs' defaults.
        held = {name: array for name, array in feeds.items() if array.dtype.isbuiltin != 1}
        model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in held.items())
        feeds = {name: array for name, array in feeds.items() if name not in held}
        try:
            if option:
                model, folder = _optimized(model, folder, Path(scratch), threads), scratch
            names = _expose(model, graph)
            return dict(zip(names, _session(model, folder, threads).run(names, feeds)))
        except Exception as error:  # onnxruntime's errors share no base class.
            raise opreg.UnsupportedError(f"onnxruntime could not run the model: {error}") from None


def _exported(graph: opreg.Graph, path: Path) -> onnx.ModelProto:
    """Return a graph's model, whose large constants are written to a file."""
    try:
        with path.open("wb") as weights:
            return write_model(graph, partial(_initializer, weights))
    except OSError as error:
        raise opreg.FileError(f"{path}: {error.strerror or error}") from None


def _session(model: onnx.ModelProto, folder: str, threads: int | None, optimized: Path | None = None) -> Any:
    """Load a model whose external data is in a folder. It is optimised only if a path is given to save that to."""
    import onnxruntime

    options, levels = onnxruntime.SessionOptions(), onnxruntime.GraphOptimizationLevel
    # On several threads some of its results depend on how the work is shared, as DynamicQuantizeLSTM's do.
    options.intra_op_num_threads, options.log_severity_level = threads or 1, 4
    options.graph_optimization_level = levels.ORT_ENABLE_ALL if optimized else levels.ORT_DISABLE_ALL
    entries = {"model_external_initializers_file_folder_path": folder}
    if optimized:
        options.optimized_model_filepath = str(optimized)
        entries["optimized_model_external_initializers_file_name"] = f"{optimized.name}.data"
        entries["optimized_model_external_initializers_min_size_in_bytes"] = str(_SMALL_TENSOR)
        entries["disable_prepacking"] = "1"
    for key, value in entries.items():
        options.add_session_config_entry(f"session.{key}", value)
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def _optimized(model: onnx.ModelProto, folder: str, scratch: Path, threads: int | None) -> onnx.ModelProto:
    """Return the model as onnxruntime rewrites it. To ask for inner tensors before that would prevent its fusions."""
    _session(model, folder, threads, path := scratch / "optimized.onnx")
    return onnx.load(path, load_external_data=False)


def _expose(model: onnx.ModelProto, graph: opreg.Graph) -> list[str]:
    """Make outputs of the tensors that a model and a graph both compute, and return their names."""
    declared = [output.name for output in model.graph.output]
    made = [name for node in model.graph.node if node.op_type != "Constant" for name in node.output]
    shared = [name for name in dict.fromkeys(made + declared) if name in graph.tensors]
    # onnxruntime cannot hand bfloat16 and its kin to NumPy.
    names = [name for name in shared if graph[name].dtype.isbuiltin == 1]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in declared)
    return names


def _initializer(weights: BinaryIO, array: np.ndarray, name: str) -> onnx.TensorProto:
    """Return a constant's initializer. A large one has its data in `weights`, since a proto holds 2 GB at most."""
    tensor = onnx.numpy_helper.from_array(array, name)
    if array.nbytes <= _SMALL_TENSOR:
        return tensor
    # Aligned, so that onnxruntime can use the file in place.
    offset = weights.seek(-weights.tell() % _SMALL_TENSOR, os.SEEK_CUR)
    length = weights.write(tensor.raw_data)
    outside = onnx.TensorProto(name=name, dims=tensor.dims, data_type=tensor.data_type)
    _point_at(outside, Path(weights.name).name, offset, length)
    return outside


def _point_at(tensor: onnx.TensorProto, location: str, offset: int, length: int) -> None:
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, "offset": offset, "length": length}.items():
        tensor.external_data.add(key=key, value=str(value))


def _resolve_external_data(model: onnx.ModelProto, path: Path) -> str:
    """Make a model's external tensors name their real files, and return the folder that those names start from.

    Large tensors stay in their files, since a proto holds 2 GB at most. Small ones move into the model, because
    onnxruntime's shape inference reads no files.
    """
    tensors = list(external_tensors(model))
    spans = [locate(tensor, dtype_of(tensor.data_type).itemsize, path) for tensor in tensors]
    folder = os.path.commonpath([span.path.parent for span in spans] or [path.parent.resolve()])
    for tensor, span in zip(tensors, spans):
        del tensor.external_data[:]
        if span.length <= _SMALL_TENSOR:
            tensor.data_location, tensor.raw_data = onnx.TensorProto.DEFAULT, span.read()
        else:
            _point_at(tensor, str(span.path.relative_to(folder)), span.offset, span.length)
    return folder
