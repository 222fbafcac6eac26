"""The ONNX operators whose conventions no other op has."""

from opreg_ops.onnx.aliases import *
from opreg_ops.onnx.nms import *
from opreg_ops.onnx.resizing import *
from opreg_ops.onnx.roi import *
from opreg_ops.onnx.sampling import *
