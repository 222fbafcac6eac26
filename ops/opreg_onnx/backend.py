"""ONNX's backend API. The module itself can be handed to `onnx.backend.test.BackendTest`."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend.base import Backend, BackendRep, namedtupledict

import opreg
from opreg.frontend import Shapes
from opreg_onnx import from_onnx
from opreg_onnx.protos import declared_type


def _by_name(inputs: Any, names: Sequence[str]) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    listed = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(listed) != len(names):
        raise opreg.ArgumentError(f"needs {len(names)} inputs ({', '.join(names)}), got {len(listed)}")
    return dict(zip(names, listed))


class Prepared(BackendRep):
    """An imported model."""

    def __init__(self, model: onnx.ModelProto, shapes: Shapes | None) -> None:
        self.graph = from_onnx(model, shapes)
        self._outputs = [output.name for output in model.graph.output]
        self._result = namedtupledict("Outputs", self._outputs)
        # From IR version 4, an initializer that is also an input is a default, which a run may replace.
        inputs = model.graph.input if model.ir_version >= 4 else ()
        self._defaults = {info.name: info for info in inputs if info.name not in self.graph.inputs}
        self._model, self._shapes = copy.deepcopy(model) if self._defaults else None, dict(shapes or {})
        self._graphs = {frozenset[str](): self.graph}

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Run on a list or a dict of arrays. The outputs can be read by position or by name."""
        feeds = _by_name(inputs, list(self.graph.inputs))
        results = self._replacing(frozenset(self._defaults.keys() & feeds.keys())).run(feeds, **kwargs)
        return self._result(*(results[name] for name in self._outputs))

    def _replacing(self, names: frozenset[str]) -> opreg.Graph:
        """Return the graph in which these initializers are inputs."""
        if self._model is not None and names not in self._graphs:
            declared = {name: declared_type(self._defaults[name]).shape for name in names}
            self._graphs[names] = from_onnx(self._model, self._shapes | declared)
        return self._graphs[names]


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
        return Prepared(model, kwargs.get("shapes"))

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
