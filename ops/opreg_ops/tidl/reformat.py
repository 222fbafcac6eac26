"""The layer that lays detections out as other frameworks do."""

import enum

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Attrs, Example, TensorType, Value, field, rules
from opreg_ops.helpers.traits import set_pattern

__all__ = ["OdOutputReformatLayerParams", "OdOutputType", "od_output_reformat"]


class OdOutputType(enum.Enum):
    """Which framework's output to make."""

    BOXES_TFLITE = 0
    CLASSES_TFLITE = 1
    SCORES_TFLITE = 2
    NUM_DETECTIONS_TFLITE = 3
    BOXES_SSD = 4
    CLASSES_SSD = 5
    SCORES_SSD = 6
    BOXES_AND_SCORES_MMDETECTION = 7
    CLASSES_MMDETECTION = 8
    BOXES_SCORES_LABELS_YOLOV5 = 9
    BOXES_SCORES_LABELS_EFFICIENTDET = 10
    DETECTION_3D = 11


_ROW = ("id", "label", "score", "xmin", "ymin", "xmax", "ymax")
_UNUSED = np.array([0, -1, 0, -1, -1, -1, -1], np.float32)
_XY, _YX = "xmin ymin xmax ymax", "ymin xmin ymax xmax"
# The columns of each table of boxes. Those from 7 on give pixels.
_TABLES = {0: _YX, 4: _XY, 7: f"{_XY} score", 9: f"{_XY} score label", 10: f"id {_YX} score label"}
_VECTORS = {1: "label", 2: "score", 5: "label", 6: "score", 8: "label"}
_LABEL_SHIFTS = {1: -1, 10: 1}


class OdOutputReformatLayerParams(Attrs, type_key="tidl.OdOutputReformatLayerParams"):
    """Attributes of a detection reformatting layer."""

    layer_type: OdOutputType = field(doc="Which framework's output to make.")
    in_width_od_network: int = field(default=1, ge=1, lt=2**31, doc="The image's width, for outputs in pixels.")
    in_height_od_network: int = field(default=1, ge=1, lt=2**31, doc="The image's height, for outputs in pixels.")


@opreg.composite(
    "tidl.od_output_reformat",
    attrs=OdOutputReformatLayerParams,
    arguments={"detections": "The rows of `tidl.detect_output` or, for DETECTION_3D, rows of ten with the id first."},
    mirrors=["sTIDL_odOutputReformatLayerParams_t"],
    examples=[Example(TensorType((3, 10 if kind == 11 else 7), "float32"), layer_type=kind) for kind in range(12)],
)
def od_output_reformat(attrs: OdOutputReformatLayerParams, detections: Value) -> Value:
    """Return the boxes, labels, scores or count of detections, as another framework has them.

    TFLite's and EfficientDet's boxes have y first. MMDetection's, YOLOv5's and EfficientDet's are in pixels. TFLite's
    labels are 1 lower and EfficientDet's 1 higher. A row with a negative id is unused: it gives -1, or a score of 0.
    """
    rules.check_dtype(detections.type, "detections", "float32")
    width = 10 if attrs.layer_type is OdOutputType.DETECTION_3D else 7
    rules.check_shape(detections.type, "detections", ("k", width))
    kind, count = attrs.layer_type.value, detections.shape[0]
    detections = detections.reshape(count, width)
    used = detections[:, :1] >= 0
    if attrs.layer_type is OdOutputType.NUM_DETECTIONS_TFLITE:
        return ops.sum(used.astype("float32"), axis=0)
    if attrs.layer_type is OdOutputType.DETECTION_3D:
        return ops.where(used, detections[:, 1:], -1)
    # EfficientDet starts each row with the number of its image.
    image = ops.zeros.node(shape=(count, 1), dtype="float32")
    label, score, corners = detections[:, 1:2] + _LABEL_SHIFTS.get(kind, 0), detections[:, 2:3], detections[:, 3:]
    if kind >= 7:
        corners = corners * np.array([attrs.in_width_od_network, attrs.in_height_od_network] * 2, np.float32)
    rows = ops.where(used, ops.concat([image, label, score, corners], axis=1), _UNUSED)
    if kind in _VECTORS:
        return rows[:, _ROW.index(_VECTORS[kind])]
    return ops.take(rows, np.array([_ROW.index(name) for name in _TABLES[kind].split()]), axis=1)


set_pattern("opaque", od_output_reformat)
