"""Image resampling."""

from opreg_ops.image.dilation import *
from opreg_ops.image.resizing import *
from opreg_ops.image.sampling import *
