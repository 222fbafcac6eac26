"""Relay's quantised arithmetic."""

from opreg_ops.helpers.exports import hide_modules
from opreg_ops.qnn.arithmetic import *
from opreg_ops.qnn.linear import *
from opreg_ops.qnn.simulated import *

hide_modules(__name__)
