"""The ops whose names have no namespace."""

from opreg_ops.tensor.binary import *
from opreg_ops.tensor.join import *
from opreg_ops.tensor.reshape import *
from opreg_ops.tensor.search import *
