"""ONNX's backend API. The module itself can be handed to `onnx.backend.test.BackendTest`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend.base import Backend, BackendRep, namedtupledict

import opreg
from opreg_onnx import from_onnx


def _by_name(inputs: Any, names: Sequence[str]) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    listed = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(listed) != len(names):
        raise opreg.ArgumentError(f"needs {len(names)} inputs ({', '.join(names)}), got {len(listed)}")
    return dict(zip(names, listed))


class Prepared(BackendRep):
    """An imported model."""

    def __init__(self, graph: opreg.Graph, outputs: Sequence[str]) -> None:
        self.graph, self._outputs = graph, outputs
        self._result = namedtupledict("Outputs", outputs)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Run on a list or a dict of arrays. The outputs can be read by position or by name."""
        results = self.graph.run(_by_name(inputs, list(self.graph.inputs)), **kwargs)
        return self._result(*(results[name] for name in self._outputs))


class OpregBackend(Backend):
    """Runs ONNX models on the CPU."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            cls.prepare(model, device, **kwargs)
        except opreg.UnsupportedError:
            return False
        return True

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> Prepared:
        """Import a model. Of the keywords, which ONNX's runner also uses for itself, `shapes` goes to `from_onnx`."""
        if not cls.supports_device(device):
            raise opreg.UnsupportedError(f"opreg runs on the CPU, not on {device!r}")
        return Prepared(from_onnx(model, kwargs.get("shapes")), [output.name for output in model.graph.output])

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """Run one node, at `opset_version` or else the newest opset. Its output types are inferred."""
        feeds = {name: np.asarray(x) for name, x in _by_name(inputs, [name for name in node.input if name]).items()}
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(opreg.as_dtype(x.dtype)), x.shape)
            for name, x in feeds.items()
        ]
        graph = helper.make_graph([node], "node", declared, [onnx.ValueInfoProto(name=n) for n in node.output if n])
        opset = helper.make_opsetid(node.domain, kwargs.get("opset_version", onnx.defs.onnx_opset_version()))
        return cls.prepare(helper.make_model(graph, opset_imports=[opset]), device).run(feeds)


is_compatible = OpregBackend.is_compatible
prepare = OpregBackend.prepare
run_model = OpregBackend.run_model
run_node = OpregBackend.run_node
supports_device = OpregBackend.supports_device
