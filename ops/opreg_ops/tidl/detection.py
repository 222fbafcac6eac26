"""The detection output layer: SSD-style box decoding and suppression."""

import enum
from collections.abc import Sequence

import numpy as np

import opreg
from opreg import Attrs, DimLike, Example, TensorType, field, rules
from opreg_ops.helpers.boxes import decode_boxes
from opreg_ops.helpers.traits import set_pattern
from opreg_ops.kernels import special
from opreg_ops.kernels.boxes import best_first, greedy_nms
from opreg_ops.tidl.common import Flag, check_sizes, size_field

__all__ = ["CodeType", "DataLayout", "DetectOutputParams", "ScoreConverter", "detect_output"]


class CodeType(enum.Enum):
    """What a box's four predictions are, each times its variance."""

    CORNER = 1
    CENTER_SIZE = 2
    CORNER_SIZE = 3
    CENTER_SIZE_YX = 5


class ScoreConverter(enum.Enum):
    """How confidences become scores."""

    LINEAR = 0
    SIGMOID = 1
    SOFTMAX = 2


class DataLayout(enum.Enum):
    """The order of a head's channels."""

    GROUPED = 0
    INTERLEAVED = 1


class DetectOutputParams(Attrs, type_key="tidl.DetectOutputParams"):
    """Attributes of a detection output layer."""

    num_classes: int = field(ge=1, doc="The number of classes, with any background.")
    background_label_id: int = field(default=-1, ge=-1, doc="The class that is never reported, or -1.")
    code_type: CodeType = field(
        default=CodeType.CENTER_SIZE,
        doc="CORNER moves the anchor's corners, and CORNER_SIZE does so in anchor sizes. CENTER_SIZE moves its centre "
        "in anchor sizes and scales it by exp; CENTER_SIZE_YX has y before x in the predictions and variances.",
    )
    conf_threshold: float = field(default=0.0, ge=0, le=1, doc="The least score of a candidate.")
    nms_threshold: float = field(default=0.5, ge=0, le=1, doc="The IoU with a kept box above which a box goes.")
    eta: float = field(default=1.0, gt=0, le=1, doc="What each kept box multiplies a threshold above 0.5 by.")
    top_k: int = field(default=-1, ge=-1, doc="How many of each class's best candidates go on, or -1 for all.")
    top_k_all_classes: int = field(default=-1, ge=-1, doc="How many of all the best candidates go on, or -1 for all.")
    keep_top_k: int = field(ge=1, doc="The most detections, and so the rows of the result.")
    variance_encoded: Flag = field(default=False, doc="Whether the predictions already include the variances.")
    num_heads: int | None = size_field("The number of heads")
    score_converter: ScoreConverter = field(default=ScoreConverter.LINEAR, doc="How confidences become scores.")
    data_layout: DataLayout = field(
        default=DataLayout.GROUPED, doc="Whether a head's channels run anchor by anchor, or take the anchors in turn."
    )

    def __attrs_post_init__(self) -> None:
        if self.background_label_id >= self.num_classes:
            raise opreg.InvalidValueError(
                f"background_label_id {self.background_label_id} needs more than {self.num_classes} classes"
            )


def infer_detect_output(
    attrs: DetectOutputParams,
    locations: Sequence[TensorType],
    confidences: Sequence[TensorType],
    anchors: TensorType,
    variances: TensorType | None = None,
) -> TensorType:
    rules.same_dim(len(locations), len(confidences), "the numbers of location and confidence heads")
    rules.require(len(locations) > 0, "locations needs at least one head")
    check_sizes(attrs, num_heads=len(locations))
    count: DimLike = 0
    for head, (location, confidence) in enumerate(zip(locations, confidences)):
        rules.check_shape(location, f"locations[{head}]", (1, "4 * anchors", "h", "w"))
        _, channels, *sizes = location.shape
        rules.require(opreg.prove_eq(channels % 4, 0), f"locations[{head}] needs 4 channels an anchor, got {channels}")
        rules.check_shape(confidence, f"confidences[{head}]", (1, channels // 4 * attrs.num_classes, *sizes))
        rules.same_dtype(anchors=anchors, locations=location, confidences=confidence, variances=variances)
        count += channels // 4 * opreg.dim_product(sizes)
    rules.check_dtype(anchors, "anchors", "float")
    rules.check_shape(anchors, "anchors", (count, 4))
    if variances is not None:
        rules.check_shape(variances, "variances", (4,) if variances.rank == 1 else (count, 4))
    return TensorType((attrs.keep_top_k, 7), "float32")


def _rows(heads: Sequence[np.ndarray], width: int, layout: DataLayout) -> np.ndarray:
    """Return `width` values for each anchor, in the order of heads, rows, columns and anchors."""
    rows = []
    for head in heads:
        _, channels, height, columns = head.shape
        if layout is DataLayout.GROUPED:
            cells = head.reshape(channels // width, width, height * columns).transpose(2, 0, 1)
        else:
            cells = head.reshape(width, channels // width, height * columns).T
        rows.append(cells.reshape(-1, width).astype(np.float32))
    return np.concatenate(rows)


def _scan_order(locations: Sequence[np.ndarray]) -> np.ndarray:
    """Return the numbers of the `_rows` as TIDL visits them, which decides ties: by head, anchor, row and column."""
    order: list[np.ndarray] = []
    for head in locations:
        _, channels, height, columns = head.shape
        numbers = np.arange(head.size // 4).reshape(height * columns, channels // 4)
        order.append(sum(map(len, order)) + numbers.T.ravel())
    return np.concatenate(order)


def _decoded(code: CodeType, anchors: np.ndarray, deltas: np.ndarray) -> np.ndarray:
    if code is CodeType.CORNER:
        return np.asarray(anchors + deltas)
    if code is CodeType.CORNER_SIZE:
        return np.asarray(anchors + deltas * np.tile(anchors[:, 2:] - anchors[:, :2], 2))
    return decode_boxes(anchors, deltas if code is CodeType.CENTER_SIZE else deltas[:, [1, 0, 3, 2]])


def _candidates(attrs: DetectOutputParams, scores: np.ndarray) -> np.ndarray:
    """Return which scores, given as (classes, anchors), pass the threshold and the limit over all classes."""
    chosen = scores >= attrs.conf_threshold
    if attrs.background_label_id >= 0:
        chosen[attrs.background_label_id] = False
    if attrs.top_k_all_classes >= 0:
        # TIDL drops the worst one by one, so of equal scores the last stay.
        places = np.flatnonzero(chosen)[::-1]
        chosen.flat[places[best_first(scores.flat[places])[attrs.top_k_all_classes :]]] = False
    return chosen


def _keep_best(found: np.ndarray, count: int) -> np.ndarray:
    """Fill `count` rows in turn. A further detection takes the place of the worst, unless it is worse still."""
    out = np.tile(np.array([-1, -1, 0, -1, -1, -1, -1], np.float32), (count, 1))
    out[: len(found)] = found[:count]
    for row in found[count:]:
        worst = out[:, 2].argmin()
        if row[2] >= out[worst, 2]:
            out[worst] = row
    return out


@opreg.register_op(
    "tidl.detect_output",
    attrs=DetectOutputParams,
    infer=infer_detect_output,
    arguments={
        "locations": "For each head, box predictions (1, 4 * anchors, height, width).",
        "confidences": "For each head, class confidences (1, num_classes * anchors, height, width).",
        "anchors": "Rows (xmin, ymin, xmax, ymax), in the order of heads, rows, columns and anchors.",
        "variances": "Factors for the four predictions: (4,), or a row for each anchor. Absent, they are 1.",
    },
    mirrors=["sTIDL_DetectOutputParams_t"],
    examples=[
        Example(
            [TensorType((1, 8, 2, 3), "float32")],
            [TensorType((1, 6, 2, 3), "float32")],
            TensorType((12, 4), "float32"),
            TensorType((4,), "float32"),
            num_classes=3,
            keep_top_k=5,
        )
    ],
)
def detect_output(
    attrs: DetectOutputParams,
    locations: Sequence[np.ndarray],
    confidences: Sequence[np.ndarray],
    anchors: np.ndarray,
    variances: np.ndarray | None = None,
) -> np.ndarray:
    """Decode boxes, suppress overlaps class by class, and return rows (id, label, score, xmin, ymin, xmax, ymax).

    Ids count the detections by class and then score, and rows come in that order until `keep_top_k` is reached.
    Unused rows have a score of 0 and -1 elsewhere. They stand in for the count in TIDL's header, which is left out.
    Equal scores go by head, anchor, row and column. Scores stay float32, where TIDL cuts them to 15 bits.
    """
    deltas = _rows(locations, 4, attrs.data_layout)
    if variances is not None and not attrs.variance_encoded:
        deltas *= variances.astype(np.float32)
    scores = _rows(confidences, attrs.num_classes, attrs.data_layout)
    if attrs.score_converter is not ScoreConverter.LINEAR:
        scores = (
            special.softmax(scores, 1) if attrs.score_converter is ScoreConverter.SOFTMAX else special.sigmoid(scores)
        )
    boxes = _decoded(attrs.code_type, anchors.astype(np.float32), deltas)
    order = _scan_order(locations)
    scores, boxes = scores[order], boxes[order]
    found = []
    for label, chosen in enumerate(_candidates(attrs, scores.T)):
        rows = np.flatnonzero(chosen)
        rows = rows[best_first(scores[rows, label])[: attrs.top_k if attrs.top_k >= 0 else None]]
        rows = rows[greedy_nms(boxes[rows], attrs.nms_threshold, eta=attrs.eta)]
        found.append(np.column_stack([np.full(len(rows), label), scores[rows, label], boxes[rows]]))
    detections = np.concatenate(found)
    return _keep_best(np.column_stack([np.arange(len(detections)), detections]), attrs.keep_top_k)


set_pattern("opaque", detect_output)
