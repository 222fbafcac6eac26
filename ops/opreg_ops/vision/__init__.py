"""Detection: regions of interest, anchors and suppression."""

from opreg_ops.helpers.exports import hide_modules
from opreg_ops.vision.anchors import *
from opreg_ops.vision.nms import *
from opreg_ops.vision.roi import *
from opreg_ops.vision.yolo import *

hide_modules(__name__)
