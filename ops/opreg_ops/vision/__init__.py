"""Detection: regions of interest, anchors and suppression."""

from opreg_ops.vision.roi import *
