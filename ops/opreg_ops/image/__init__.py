"""Image resampling."""

from opreg_ops.image.resizing import *
