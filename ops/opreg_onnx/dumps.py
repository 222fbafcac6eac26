"""What `opreg compare` needs of ONNX: tensors in `.pb` files, and every tensor of a live onnxruntime run."""

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx

import opreg
from opreg_onnx.external import external_tensors, locate
from opreg_onnx.model import read_model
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
    graph: opreg.Graph, feeds: Mapping[str, np.ndarray], source: Path | None, threads: int | None
) -> dict[str, np.ndarray]:
    """Run the ONNX file that a graph came from, or else the graph's export, and return the tensors that both have."""
    try:
        import onnxruntime
    except ImportError:
        raise opreg.PluginError("comparing with onnxruntime needs it installed: pip install onnxruntime") from None
    options = onnxruntime.SessionOptions()
    if source is not None and source.suffix.lower() == ".onnx":
        with opreg.about_file(source):
            model = read_model(source)
            folder = _resolve_external_data(model, source)
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
    else:
        from opreg_onnx import to_onnx

        model = to_onnx(graph)
    made = [name for node in model.graph.node if node.op_type != "Constant" for name in node.output]
    made += [output.name for output in model.graph.output]
    # onnxruntime cannot hand bfloat16 and its kin to NumPy.
    names = [name for name in dict.fromkeys(made) if name in graph.tensors and graph[name].dtype.isbuiltin == 1]
    declared = {output.name for output in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in declared)
    # The graph may have been loaded for other shapes than the file declares.
    del model.graph.value_info[:]
    for value in (*model.graph.input, *model.graph.output):
        if value.name in graph.inputs or value.name in graph.outputs:
            value.type.tensor_type.ClearField("shape")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = threads or 0, 4
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        return dict(zip(names, session.run(names, dict(feeds))))
    except Exception as error:  # onnxruntime's errors share no base class.
        raise opreg.UnsupportedError(f"onnxruntime could not run the model: {error}") from None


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
            entries = {"location": span.path.relative_to(folder), "offset": span.offset, "length": span.length}
            for key, value in entries.items():
                tensor.external_data.add(key=key, value=str(value))
    return folder
