"""Builds a graph from a list of layer descriptions."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import opreg
from opreg import Attrs, Value, field
from opreg.frontend import Names, located
from opreg_ops.tidl import arithmetic, arrange, conversion, detection, reformat, resampling, scatter, user, windows
from opreg_ops.tidl.activation import ActParams, activated
from opreg_ops.tidl.convolution import ConvParams

__all__ = ["Layer", "LayerParams", "from_layers", "load_layers"]

LayerParams = (
    ConvParams
    | arithmetic.EltWiseParams
    | windows.PoolingParams
    | arithmetic.InnerProductParams
    | arrange.DataLayerParams
    | arithmetic.ArgMaxParams
    | arithmetic.SoftMaxParams
    | arrange.CropParams
    | arrange.ConcatParams
    | detection.DetectOutputParams
    | arithmetic.BiasParams
    | arithmetic.BatchNormParams
    | arrange.ShuffleLayerParams
    | arrange.SliceLayerParams
    | resampling.ResizeLayerParams
    | resampling.RoiPoolingLayerParams
    | arrange.DepthToSpaceParams
    | arrange.PadLayerParams
    | reformat.OdOutputReformatLayerParams
    | conversion.DataConvertParams
    | user.CustomParams
    | arithmetic.ReduceParams
    | scatter.ScatterElementsParams
)
"""The members of `sTIDL_LayerParams_t`, as a field's type. In JSON, the entry `type_key` says which."""


class Layer(Attrs, type_key="tidl.Layer"):
    """One layer of a network. A data layer is an input if it has a shape, and else an output."""

    name: str = field(doc="The name of the layer's result. Several results are `name:0`, `name:1` and so on.")
    params: LayerParams = field(doc="The kind of layer, and its attributes.")
    inputs: opreg.Several[str] = field(default=(), doc="The names of earlier results.")
    weights: tuple[np.ndarray, ...] = field(default=(), doc="Constants, which the op takes after the inputs.")
    act_params: ActParams = field(default=ActParams(), doc="The activation that the layer ends with.")
    shape: opreg.OptionalSeveral[opreg.DimLike] = field(default=None, doc="The shape of an input of the network.")
    dtype: opreg.OptionalDType = field(default=None, doc="The dtype of an input of the network. None is float32.")

    def __attrs_post_init__(self) -> None:
        is_input = isinstance(self.params, arrange.DataLayerParams) and not self.inputs and not self.weights
        if is_input and self.shape is None:
            raise opreg.ArgumentError("a data layer needs a shape, to be an input, or inputs, to be an output")
        if not is_input and (self.shape is not None or self.dtype is not None):
            raise opreg.ArgumentError("shape and dtype are for a data layer with no inputs")


def load_layers(path: str | os.PathLike[str]) -> opreg.Graph:
    """Read a JSON file that holds a list of layers, and return its graph."""
    with opreg.about_file(path) as file:
        opreg.check_file(file)
        return from_layers(opreg.parse_json(file.read_bytes()))


def from_layers(layers: Sequence[Layer | Mapping[str, Any]]) -> opreg.Graph:
    """Return the graph of some layers, each a `Layer` or its JSON, which come after those that they read.

    The outputs are the data layers that have an input or, if there are none, the results that no layer reads.
    """
    if not isinstance(layers, list | tuple) or not layers:
        raise opreg.FormatError(f"a network is a list of at least one layer, got {opreg.brief(layers)}")
    ops = {op.attrs: op for op in map(opreg.get_op, opreg.list_ops("tidl"))}
    values = Names()
    inputs: list[Value] = []
    marked: list[str] = []
    read: set[str] = set()
    for index, entry in enumerate(layers):
        place = f"layer {index}"
        if isinstance(entry, Mapping | Layer) and (name := _name_of(entry)) is not None:
            place += f" ({opreg.brief(name)})"
        with located(place):
            layer = entry if isinstance(entry, Layer) else _decoded(entry)
            if layer.shape is not None:
                inputs.append(_input(layer))
                results = {layer.name: inputs[-1]}
            else:
                results = _results(layer, ops[type(layer.params)], [values[name] for name in layer.inputs])
                marked += results if isinstance(layer.params, arrange.DataLayerParams) else ()
            for name, value in results.items():
                values.define(name, value)
        read.update(layer.inputs)
    outputs = marked or [name for name in values if name not in read]
    return opreg.Graph(inputs=inputs, outputs={name: values[name] for name in outputs})


def _name_of(entry: Layer | Mapping[str, Any]) -> Any:
    return entry.name if isinstance(entry, Layer) else entry.get("name")


def _decoded(entry: Mapping[str, Any]) -> Layer:
    """Do `Layer.from_dict`, but also take a weight as nested lists of numbers."""
    if not isinstance(entry, Mapping) or not isinstance(weights := entry.get("weights"), list):
        return Layer.from_dict(entry)
    fields = Layer.decode_fields({**entry, "weights": []})
    fields["weights"] = list(map(_weight, weights))
    return Layer(**fields)


def _weight(given: Any) -> np.ndarray:
    if isinstance(given, np.ndarray):
        return given
    if isinstance(given, dict):
        [array] = Layer.decode_fields({"weights": [given]})["weights"]
        return np.asarray(array)
    try:
        if (array := np.array(given)).dtype.kind in "if":
            return np.asarray(array, np.float32)
    except ValueError:
        pass
    raise opreg.FormatError(f"a weight is a tensor, or nested lists of numbers of one shape, got {opreg.brief(given)}")


def _input(layer: Layer) -> Value:
    if layer.act_params != ActParams():
        raise opreg.ArgumentError("an input of the network takes no activation")
    value = opreg.input(layer.name, layer.shape, "float32" if layer.dtype is None else layer.dtype)
    arrange.data.infer(value.type, **layer.params.field_values())
    return value


def _results(layer: Layer, op: opreg.AnyOp, inputs: list[Value]) -> dict[str, Value]:
    params, keywords, after = layer.params, layer.params.field_values(), None
    if isinstance(params, ConvParams):
        # TIDL activates a convolution's sums before it pools or spreads them.
        after = params.fused_step()
        keywords = keywords | {"enable_pooling": False, "enable_depth_to_space": False}
    if isinstance(params, detection.DetectOutputParams):
        arguments: Sequence[Any] = [inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :], *layer.weights]
    else:
        arguments = user.arguments_for(op, [*inputs, *layer.weights])
    made = op.node(*arguments, **keywords)
    results = [activated(layer.act_params, value) for value in (made if isinstance(made, tuple) else (made,))]
    if after is not None:
        results = [after[0](results[0], **after[1])]
    names = [layer.name] if len(results) == 1 else [f"{layer.name}:{index}" for index in range(len(results))]
    return dict(zip(names, results))
