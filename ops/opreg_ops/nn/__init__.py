"""Neural network layers."""

from opreg_ops.nn.activations import *
from opreg_ops.nn.norms import *
