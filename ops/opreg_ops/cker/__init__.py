"""The pooling kernels of Samsung ONE."""

from opreg_ops.cker import train as train
from opreg_ops.cker.params import *
from opreg_ops.cker.pooling import *
from opreg_ops.helpers.exports import hide_modules

hide_modules(__name__, "train")
