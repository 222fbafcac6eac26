"""The layers of TI's TIDL."""

from opreg_ops.helpers.exports import hide_modules
from opreg_ops.tidl.activation import *
from opreg_ops.tidl.arithmetic import *
from opreg_ops.tidl.arrange import *
from opreg_ops.tidl.common import *
from opreg_ops.tidl.conversion import *
from opreg_ops.tidl.convolution import *
from opreg_ops.tidl.detection import *
from opreg_ops.tidl.network import *
from opreg_ops.tidl.reformat import *
from opreg_ops.tidl.resampling import *
from opreg_ops.tidl.scatter import *
from opreg_ops.tidl.user import *
from opreg_ops.tidl.windows import *

# isort: split
from opreg_ops.tidl import arrange

slice = arrange.slice_  # noqa: A001

hide_modules(__name__)
