"""Detection: regions of interest, anchors and suppression."""

from opreg_ops.vision.anchors import *
from opreg_ops.vision.nms import *
from opreg_ops.vision.roi import *
from opreg_ops.vision.yolo import *
