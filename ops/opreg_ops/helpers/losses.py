"""What the negative log-likelihood loss and its gradient share."""

import numpy as np

import opreg
import opreg_ops as ops
from opreg import DimLike, Example, TensorType, Value, rules
from opreg_ops.helpers.dtypes import widened
from opreg_ops.helpers.formulas import along, indices

ARGUMENTS = {
    "predictions": "Log-probabilities, (classes,) or (batch, classes, ...).",
    "targets": "The right classes, with the shape of the predictions less the axis of the classes.",
    "weights": "A weight for each class, 1 by default.",
}


def class_axis(rank: int) -> int:
    """Return the axis of the classes in predictions of this rank."""
    return min(rank - 1, 1)


def loss_shape(predictions: TensorType, targets: TensorType, weights: TensorType | None) -> tuple[DimLike, ...]:
    """Check the inputs of the loss, and return its shape before any reduction."""
    rules.check_dtype(predictions, "predictions", "float")
    rules.check_dtype(targets, "targets", "integer")
    rules.same_dtype(predictions=predictions, weights=weights)
    rules.check_rank(predictions, "predictions", at_least=1)
    axis = class_axis(predictions.rank)
    shape = predictions.shape[:axis] + predictions.shape[axis + 1 :]
    rules.check_shape(targets, "targets", shape)
    if weights is not None:
        rules.check_shape(weights, "weights", [predictions.shape[axis]])
    return shape


def check_targets(ignore_index: int, predictions: np.ndarray, targets: np.ndarray) -> None:
    """Refuse a target that is neither a class nor ignored."""
    wide, classes = widened(targets), predictions.shape[class_axis(predictions.ndim)]
    if (outside := ((wide < 0) | (wide >= classes)) & (wide != ignore_index)).any():
        place = np.argwhere(outside)[0].tolist()
        raise opreg.DataIndexError(f"targets{place} is {wide[tuple(place)]}, but there are {classes} classes")


def counted_targets(
    ignore_index: int, predictions: np.ndarray, targets: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, tuple[np.ndarray, ...], np.ndarray]:
    """Return a mask of the targets that are not ignored, their index in the predictions, and their weights."""
    counted = np.asarray(widened(targets) != ignore_index)
    places = np.nonzero(counted) if targets.ndim else ()
    chosen = widened(targets)[counted].astype(np.intp)
    factors = np.ones(len(chosen), predictions.dtype) if weights is None else weights[chosen]
    return counted, (*places[:1], chosen, *places[1:]), widened(factors)


def loss_examples(*leading: TensorType) -> list[Example]:
    """Return valid calls of the loss, after any leading inputs."""
    predictions, weights = TensorType((2, 3, 2), "float32"), TensorType((3,), "float32")
    return [Example(*leading, predictions, np.array([[0, 2], [1, 0]]), weights, ignore_index=1)]


def chosen_classes(ignore_index: int, predictions: Value, targets: Value, weights: Value | None) -> tuple[Value, Value]:
    """Return a mask of the predictions whose class is a target that counts, and the weights, shaped to broadcast."""
    axis, rank = class_axis(predictions.ndim), predictions.ndim
    classes = along(indices(predictions.shape[axis]), axis, rank)
    chosen = (ops.expand_dims(targets.astype("int64"), axis=axis) == classes) & (classes != ignore_index)
    return chosen, opreg.constant(1, predictions.dtype) if weights is None else along(weights, axis, rank)
