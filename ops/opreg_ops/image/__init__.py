"""Image resampling."""

from opreg_ops.helpers.exports import hide_modules
from opreg_ops.image.dilation import *
from opreg_ops.image.resizing import *
from opreg_ops.image.sampling import *

hide_modules(__name__)
