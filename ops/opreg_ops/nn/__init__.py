"""Neural network layers."""

from opreg_ops.nn.activations import *
from opreg_ops.nn.norms import *
from opreg_ops.nn.padding import *
from opreg_ops.nn.rearrange import *
from opreg_ops.nn.upsample import *
